"""Prices for each case and deadlines: the rules under NumPy, JAX and a trace, batches and sessions all agree."""

import dataclasses
import json
import math
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cwcf_jax import CwcfError, Policy
from cwcf_jax.core import environment  # noqa: F401 (it registers `Case` with JAX)
from cwcf_jax.models.model import Choice, Model, whole_round
from cwcf_jax.models.tracing import Replayed
from cwcf_jax.problem.meters import Meter
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.rules import Rules, order, step
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.ledger import Ledger
from cwcf_jax.runtime.promises import Promise
from cwcf_jax.runtime.saved import SavedPolicy

TOKENS = Meter("tokens", typical=350.0, largest=2.0**17, scale=512.0)
MEGABYTES = Meter("megabytes", typical=1.3, largest=64.0, scale=2.0)
COLUMNS = ("tokens", "megabytes", *"abcdef")


def exact(number):
    return Decimal(str(number))


def services(seed):
    """Groups, prerequisites and times. The seed's bits switch rounds, a budget and a deadline."""
    random = np.random.RandomState(seed)
    tests = [Test("tokens", ("tokens",), 0.0), Test("megabytes", ("megabytes",), 0.0)]
    for number, name in enumerate("abcdef"):
        per, unit = [("tokens", "25e-9"), ("megabytes", "1e-4"), (None, "1e-4")][number % 3]
        price, group = random.randint(1, 60), [None, "vendor", "vendor", "other"][random.randint(4)]
        later = float(random.randint(price + 1) * exact(unit)) if group else None
        requires = tuple(other for other in "abcdef"[:number] if random.rand() < 0.15)
        seconds = random.randint(8) / 10
        tests.append(Test(name, (name,), float(price * exact(unit)), group, later, requires, per, seconds))
    budget, rounds = 0.008 if seed & 2 else None, 2 + seed % 2 if seed & 1 else None
    problem = Problem(COLUMNS, tuple(tests), (0, 1), budget, rounds=rounds, meters=(TOKENS, MEGABYTES))
    return problem.with_deadline(0.9 if seed & 4 else None)


def raw_rows(count, seed=0):
    random = np.random.RandomState(seed)
    raw = random.normal(size=(count, len(COLUMNS)))
    raw[:, 0], raw[:, 1] = random.randint(2000, size=count), random.randint(400, size=count) / 100
    raw[:2, :2] = [[0, 0], [TOKENS.largest, MEGABYTES.largest]]
    return raw


@dataclasses.dataclass(frozen=True, eq=False)
class Spender(Model):
    """Buys whatever is legal, in an order that depends on the case."""

    def decide(self, case, lambda_):
        ranking = 2 + np.sin(1e3 * np.nan_to_num(case.values[:, :1]) + np.arange(case.seen.shape[1]))
        first = np.where(case.legal_tests, ranking, 0).argmax(axis=1)
        action = np.where(case.legal_tests.any(axis=1), case.rules.problem.terminal_count + first, 0)
        tests = whole_round(case, ranking) if case.rules.problem.rounds else None
        return Choice(action, np.full((len(action), 2), 0.5), tests=tests)


def spender(problem):
    scales = {meter.column: meter.scale for meter in problem.meters}
    deviation = np.array([scales.get(column, 1) for column in problem.columns], np.float32)
    return SavedPolicy(problem, Scaling(0 * deviation, deviation), {(0.1,): Spender()})


def plain_bill(problem, row, rounds):
    """The bill of some rounds of tests, in exact decimals."""
    total, set_up = Decimal(0), set()
    for tests in rounds:
        set_ups = {}
        for test in (problem.tests[number] for number in tests):
            amount = exact(row[COLUMNS.index(test.per)]) if test.per else 1
            total += exact(test.later_price) * amount
            set_ups.setdefault(test.group, []).append((exact(test.price) - exact(test.later_price)) * amount)
        total += sum(min(costs) for group, costs in set_ups.items() if group not in set_up)
        set_up |= set_ups.keys()
    return total


def plain_time(problem, rounds):
    return sum((max(exact(problem.tests[number].seconds) for number in tests) for tests in rounds), Decimal(0))


def served(saved, row, terms, failing=()):
    """Takes a ledger through one case, as a session does, and returns it."""
    ledger = Ledger(saved, saved.rules.case(np.zeros((1, len(row)), np.float32)).replace(terms=terms))
    for number in saved.free_tests:
        ledger.enter(number, {COLUMNS[number]: row[number]})
    while (tests := rollout.ordered(ledger.case, rollout.decide(Spender(), ledger.case, 0.1))).any():
        ledger.order(np.flatnonzero(tests[0]).tolist())
        for number in ledger.pending[::-1]:
            ledger.enter(number, None if number in failing else {COLUMNS[number]: row[number]})
    return ledger


@pytest.mark.parametrize("seed", range(16))
def test_batches_and_ledgers_match_exact_sums_and_keep_every_limit(seed):
    saved, raw = spender(problem := services(seed)), raw_rows(10, seed)
    budget, deadline = (0.006, 0.6) if seed & 8 else (problem.budget, problem.deadline)
    results = rollout.classify(saved, raw.astype(np.float32), budget=budget, deadline=deadline)
    assert results.cost.any()
    for number, row in enumerate(raw):
        for failing in ((), (2 + number % 6, 2 + seed % 6)):
            ledger = served(saved, row, saved.terms(budget, deadline), failing)
            bought = [[test for test in tests if test not in failing] for tests in ledger.orders]
            cost, seconds = plain_bill(problem, row, bought), plain_time(problem, ledger.orders)
            assert sum(map(exact, ledger.bill.values())) == cost <= exact(budget or math.inf)
            assert exact(ledger.seconds) == seconds <= exact(deadline or math.inf)
            if not failing:
                assert (exact(results.cost[number]), exact(results.seconds[number])) == (cost, seconds)
                assert set(np.flatnonzero(results.purchases(problem)[number])) == set().union(*bought)


@pytest.mark.parametrize("explore", [0, 1])
@pytest.mark.parametrize("seed", [2, 3, 4, 7])
def test_a_resumed_session_keeps_its_terms_and_counts_a_time_out(seed, explore):
    saved, terms = spender(services(seed)), {"budget": 0.006, "deadline": 0.8, "prices": {"d": 2e-6}}
    policy, problem, raw = Policy(saved), saved.repriced(terms["prices"]).problem, raw_rows(6, seed)
    table = policy.predict(raw, **terms)
    for number, row in enumerate(raw):
        for failing in (None, *table.tests[number][:1]):
            session = policy.start(explore=explore, **terms)
            while question := session.question:
                session.skip() if question.test == failing else session.answer(row[COLUMNS.index(question.test)])
                session = policy.resume(session.to_json())
            state, decision = json.loads(session.to_json()), session.decision
            orders = [[COLUMNS.index(name) for name in names] for names in state["orders"]]
            bought = [[COLUMNS.index(name) for name in names] for names in decision.rounds]
            assert exact(decision.seconds) == plain_time(problem, orders) <= exact(0.8)
            assert exact(decision.cost) == plain_bill(problem, row, bought) <= exact(0.006)
            if not (failing or explore):
                assert (decision.cost, decision.seconds) == (table.cost[number], table.seconds[number])


@pytest.mark.parametrize("terms", [{"known": {"tokens": None}}, {"unavailable": ["tokens"]}, {"known": {"tokens": -1}}])
def test_a_session_does_not_start_without_a_price(terms):
    with pytest.raises(CwcfError, match="priced per 'tokens'"):
        Policy(spender(services(0))).start(**terms)


def test_a_refused_value_leaves_the_session_open():
    session = Policy(spender(services(0))).start(known={"megabytes": 1})
    for call in (session.skip, lambda: session.answer(None), lambda: session.answer("many")):
        with pytest.raises(CwcfError, match="'tokens'"):
            call()
    session.answer("1200")
    assert session.question.price > 0


@pytest.mark.parametrize("seed", [6, 7])
def test_jax_finds_the_same_ticks_and_masks_under_each_lanes_own_terms(seed):
    saved, random = spender(services(seed)), np.random.RandomState(seed)
    rules, values = saved.rules, saved.scaling.apply(raw_rows(64))
    values[32:, :2] = 3 * random.rand(32, 2)
    factors = random.uniform(0.2, 2, (64, 8))
    terms = rules.terms._replace(
        price=(rules.terms.price * factors).astype(np.int32),
        later_price=(rules.terms.later_price * factors).astype(np.int32),
        budget=random.randint(2 * rules.terms.budget, size=64).astype(np.int32),
        deadline=random.randint(2 * rules.terms.deadline, size=64).astype(np.int32),
    )

    def play(values, terms, first, second):
        case = step(rules.case(values).replace(terms=terms), first, values)
        case = order(case, second & case.remaining)
        whole = case.ticks, case.bill(case.remaining), case.spent, case.legal_tests, case.used["deadline"]
        return whole, (case.relative_prices, rules.deadline.inputs(case))

    masks = random.rand(2, 64, 8) < 0.2
    (whole, floats), compiled = play(values, terms, *masks), jax.jit(play)(jnp.asarray(values), terms, *masks)
    np.testing.assert_equal(jax.device_get(compiled[0]), whole)
    for ours, theirs in zip(floats, compiled[1], strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-5)
    assert whole[0].min() == 0 and whole[3].any()
    for lane in (slice(1, 2), slice(40, 41)):
        alone = play(values[lane], terms.take(lane), *masks[:, lane])[0]
        np.testing.assert_equal(alone, tuple(part[lane] for part in whole))
    batch = rules.case(values).replace(terms=terms)
    np.testing.assert_equal(batch.take(np.array([9, 4])).legal_tests, batch.legal_tests[[9, 4]])


def test_a_trace_follows_the_values_and_tells_which_are_refused():
    rules = Rules(services(2))

    def prices(_, arrays):
        case = rules.case(arrays[0])
        return case.ticks, case.legal_tests, case.listed_prices, rules.meters.are_refused(arrays[0])

    replayed = Replayed(prices)
    for tokens, is_refused in [(7, False), (1234, False), (0, False), (-1, True), (math.nan, True), (1e12, True)]:
        values = np.array([[tokens / 512, 0.25, 0, 0, 0, 0, 0, 0]], np.float32)
        for ours, expected in zip(replayed((), (values,)), prices((), (values,)), strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-14)
        assert ours.tolist() == [is_refused] and rules.case(values).ticks.min() >= 0


def metered(prices, meter=TOKENS):
    tests = [Test(f"s{number}", (f"s{number}",), price, per=meter.column) for number, price in enumerate(prices)]
    tests.insert(0, Test(meter.column, (meter.column,), 0.0))
    return Problem(tuple(test.name for test in tests), tuple(tests), (0, 1), meters=(meter,))


@pytest.mark.parametrize(
    ("prices", "meter", "amounts"),
    [
        ((7.5e-8, 1.5e-7, 2.5e-6, 1e-5, 1.5e-5), TOKENS, [1, 333, 1001, 99_999, 131_071]),
        ((1.5e-7, 3e-6), Meter("tokens", 81_000.0, 2.0**22, 2.0**16), [50_003, 4_194_303]),
        ((0.3, 7.0), MEGABYTES, [0.37, 0.0001, 1.1, 63.99]),
        ((1.0, 1.0), Meter("dollars", 0.0012, 0.0625, 2.0**-10), [0.000123, 0.0000345, 0.03]),
        ((0.002, 0.01), Meter("bytes", 1e8, 2.0**32, 128.0, offset=1e8), [100_000_000, 100_010_000]),
    ],
)
def test_a_budget_of_the_price_buys_the_test_and_the_least_bit_less_does_not(prices, meter, amounts):
    rules = Rules(metered(prices, meter))
    rules.check_spread()
    for amount in amounts:
        case = rules.case(np.full((1, 1 + len(prices)), (amount - meter.offset) / meter.scale, np.float32))
        for number, price in enumerate(prices, 1):
            bill = float(exact(price) * exact(amount))
            assert case.listed_prices[0, number] == bill
            for budget in (bill, bill * (1 - 1e-12)):
                assert case.replace(terms=rules.terms_within(budget)).legal_tests[0, number] == (budget == bill)


def test_a_value_of_many_digits_is_billed_as_it_is_and_rounded_up_for_the_budget():
    rules = Rules(metered([0.3], MEGABYTES))
    assert rules.case(np.array([3.14159 / 2, 0], np.float32)).listed_prices[1] == 0.942477
    values = np.random.RandomState(0).uniform(0, 32, (20_000, 2)).astype(np.float32)
    case = rules.case(values)
    np.testing.assert_allclose(case.listed_prices[:, 1], 0.6 * values[:, 0].astype(float), rtol=3e-7)
    excess = case.prices[:, 1] - case.listed_prices[:, 1]
    assert excess.min() >= 0 and excess.max() < 0.3 * MEGABYTES.typical / 4000


def test_ticks_are_those_of_unbounded_integers():
    meter, random = Meter("tokens", 510_000.0, 2.0**24), np.random.RandomState(0)
    tokens, ticks = random.randint(2**24, size=(9999, 1)), random.randint(2**31 // 33, size=(9999, 1))
    values, ticks = np.tile(tokens, 2).astype(np.float32), np.tile(ticks, 2)
    found = Rules(metered([1.0], meter)).meters.ticks(ticks.astype(np.int32), values)
    assert found.dtype == np.int32
    np.testing.assert_equal(found, np.stack([ticks[:, 0], -(-ticks[:, 1] * tokens[:, 0] // 510_000)], axis=1))


def test_typical_prices_stand_for_a_case_and_the_largest_bound_it():
    problem = metered([1e-6, 3e-6])
    rules = Rules(problem)
    assert (problem.total_price, rules.price_of_everything) == pytest.approx((0.0014, 0.0014))
    assert [problem.tests_for(money) for money in (0.0003, 0.00035, 0.0014)] == [0, 1, 2]
    typical, largest = (rules.case(np.full(3, tokens / 512, np.float32)) for tokens in (350, TOKENS.largest))
    assert typical.relative_prices.tolist() == [0, 0.5, 1.5]
    assert largest.bill(~rules.free) == rules.most_ticks <= 1e9
    assert rules.money(rules.most_ticks) == pytest.approx(problem.most_spend)
    assert largest.replace(terms=rules.terms_within(100.0)).may_join(np.array([False, True, False]))[2]


def test_a_value_of_zero_costs_nothing_and_the_test_is_still_ordered():
    results = rollout.classify(spender(metered([1e-6, 3e-6])), np.zeros((1, 3), np.float32), budget=0)
    assert (results.cost.tolist(), results.rounds.tolist(), results.seconds) == ([0], [2], None)


@pytest.mark.parametrize(
    ("tokens", "fault"), [(math.nan, "every case needs a value"), (-3, "negative, but is -3"), (1e6, "at most 131072")]
)
def test_a_value_that_gives_no_price_is_refused(tokens, fault):
    saved, raw = spender(services(0)), raw_rows(3)
    raw[2, 0] = tokens
    with pytest.raises(CwcfError, match=f"case 3 of 3: tests are priced per 'tokens', so .*{fault}"):
        rollout.classify(saved, raw.astype(np.float32))
    with pytest.raises(CwcfError, match=fault):
        served(saved, raw[2], saved.rules.terms)


def test_a_round_takes_as_long_as_its_slowest_test_and_single_tests_add_up():
    tests = tuple(
        Test(name, (name,), 1.0, seconds=seconds) for name, seconds in zip("abc", (0.1, 0.2, 0.3), strict=True)
    )
    for rounds, may_join, seconds in [(None, [0, 1, 0], 0.3), (2, [0, 1, 1], 0.2)]:
        rules = Rules(Problem(tuple("abc"), tests, (0, 1), rounds=rounds).with_deadline(0.3))
        case = rules.case(values := np.zeros(3, np.float32))
        assert case.may_join(np.array([True, False, False])).tolist() == may_join
        case = step(case, np.array([True, True, False]), values)
        assert (rules.deadline.elapsed(case), case.legal_tests.any()) == (seconds, False)


def test_the_stored_problem_and_the_fingerprint_hold_both():
    problem = services(7)
    assert Problem.from_json(json.loads(json.dumps(problem.to_json()))) == problem
    variants = [{}, {"per": None}, {"seconds": 9.0}]
    lists = [(*problem.tests[:2], dataclasses.replace(problem.tests[2], **one), *problem.tests[3:]) for one in variants]
    assert len({spender(dataclasses.replace(problem, tests=tests)).fingerprint for tests in lists}) == 3


def test_new_prices_are_for_each_unit_and_an_export_keeps_its_deadline():
    saved, raw = spender(services(4)), raw_rows(12)
    today = saved.repriced({"a": 3e-4}).capped(None, 0.5)
    assert today.fingerprint == saved.fingerprint and saved.capped(None, 2.0) is saved
    assert [today.own_deadline(one) for one in (None, 0.2, 0.7)] == [0.5, 0.2, 0.5]
    results = rollout.classify(today, raw.astype(np.float32), deadline=0.7)
    assert results.seconds.max() <= 0.5 < rollout.classify(saved, raw.astype(np.float32)).seconds.max()
    assert today.rules.case(today.scaling.apply(raw)).listed_prices[:, 2] == pytest.approx(3e-4 * raw[:, 0])


@pytest.mark.parametrize("seed", [0, 1])
def test_under_a_floor_a_case_that_runs_out_of_time_gets_the_safe_answer(seed):
    saved, raw = spender(services(seed).with_target(positive=1)), raw_rows(12).astype(np.float32)
    certified = rollout.classify(saved, raw)
    deadline = float(certified.seconds.max()) - 0.05
    results = rollout.classify(dataclasses.replace(saved, promise=Promise(0.1, True, 0.9)), raw, deadline=deadline)
    is_late = certified.seconds > deadline
    assert is_late.any() and results.seconds.max() <= deadline
    assert results.prediction.tolist() == is_late.tolist()
    assert ["after the deadline" in str(reason) for reason in results.reasons] == is_late.tolist()


def test_a_mean_budget_is_not_promised_under_a_shorter_deadline():
    saved, raw = spender(services(4)), raw_rows(12).astype(np.float32)
    saved = dataclasses.replace(saved, promise=Promise(0.1, True, mean_budget=1.0))
    assert rollout.classify(saved.repriced({"a": 1e-9}), raw, deadline=0.9).seconds.max() <= 0.9
    for policy, deadline in [(saved, 0.8), (saved.capped(None, 0.8), None)]:
        with pytest.raises(CwcfError, match=r"mean budget .* shorter deadline"):
            rollout.classify(policy, raw, deadline=deadline)


@pytest.mark.parametrize("deadline", [-1, math.nan, "soon"])
def test_a_deadline_must_be_a_time(deadline):
    with pytest.raises(CwcfError, match="deadline must be a number of seconds"):
        spender(services(0)).terms(None, deadline)
