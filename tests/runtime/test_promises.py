"""Rules and terms are drawn together, and the promise and the bill must hold under all of them."""

import dataclasses
import json
import math

import numpy as np
import onnxruntime
import pytest

from cwcf_jax import CwcfError, Policy, Promise, Unavailable
from cwcf_jax.cli import main
from cwcf_jax.models.protocol import ProtocolModel
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.runtime import onnx_export, rollout, storage
from cwcf_jax.runtime.promises import Spend
from cwcf_jax.runtime.saved import SavedPolicy
from tests.helpers import ROOT, random_policy, random_problem, random_split, slow_but, with_rules

FLOOR = Promise(0.01, True, 0.95, 0.9, "exact")
SEEDS = [0, 1, 2, 3, 5, 9, 10, 16, 17, 19, 21, 27]


def draw(seed, promise, rows=25):
    problem = with_rules(random_problem(seed), seed)
    values = random_split(problem, rows, seed).values
    return dataclasses.replace(random_policy(problem, seed), promise=promise), values


def draw_terms(problem, random):
    priced = [test for test in problem.tests if test.price]
    prices = {test.name: random.uniform(0.01, 4) for test in priced if random.random() < 0.4}
    return {
        "prices": prices or None,
        "budget": random.uniform(0, 6) if random.random() < 0.5 else None,
        "unavailable": [column for column in problem.columns if random.random() < 0.05],
    }


def is_flagged(decision):
    return decision.referred or decision.label == "b"


def assert_billed_as_listed(decision, tests, budget):
    listed, set_up = {test.name: test for test in tests}, set()
    for name, charge in decision.bill.items():
        assert charge == (listed[name].later_price if listed[name].group in set_up else listed[name].price)
        set_up |= {listed[name].group} - {None}
    assert decision.cost == pytest.approx(math.fsum(decision.bill.values()), rel=1e-12)
    assert decision.cost <= budget


def interrupted(policy, exports, fetch, **terms):
    """Goes through JSON after every answer, each time under another export."""
    session = policy.start(**terms)
    for number in range(100):
        session = exports[number % len(exports)].resume(session.to_json())
        if session.decision:
            return session.decision
        try:
            answer = {column: fetch(column) for column in session.question.columns}
        except Unavailable:
            session.skip()
        else:
            is_empty = policy._saved.problem.missing == "unavailable" and np.isnan(list(answer.values())).all()
            session.skip() if is_empty and session.question.price else session.answer(answer)


@pytest.mark.parametrize("seed", slow_but([3, 27], SEEDS))
def test_a_case_is_answered_as_certified_or_flagged_whatever_the_terms(seed):
    (saved, values), random = draw(seed, FLOOR), np.random.default_rng(seed)
    policy, problem, plain = Policy(saved), saved.problem, Policy(dataclasses.replace(saved, promise=None))
    exports = [policy, Policy(saved.capped(0.5).repriced({"t3": 9.0})), plain]
    reasons = set()
    for row in values:
        case, terms = dict(zip(problem.columns, row.tolist(), strict=True)), draw_terms(problem, random)
        certified = plain.predict(row[None])
        certified_flag = certified.label[0] == "b" or (problem.has_referral and certified.referred[0])
        known = {column: value for column, value in case.items() if value == value and random.random() < 0.1}
        if problem.missing == "unavailable":
            known |= {column: None for column, value in case.items() if value != value}
        down = {column for test in problem.tests if random.random() < 0.1 for column in test.columns}

        def fetch(column, case=case, down=down):
            if column in down:
                raise Unavailable
            return case[column]

        decision = policy.classify(fetch, known=known, **terms)
        reasons.add(decision.reason and decision.reason.split()[-1])
        if decision.reason:
            assert is_flagged(decision) and json.loads(decision.to_json())["reason"] == decision.reason
        else:
            assert (decision.label, is_flagged(decision)) == (certified.label[0], certified_flag)
        assert set(decision.tests) <= set(certified.tests[0]) and len(decision.rounds) <= (problem.rounds or 9)
        budget = min(limit for limit in (problem.budget, terms["budget"], math.inf) if limit is not None)
        assert_billed_as_listed(decision, saved.repriced(terms["prices"]).problem.tests, budget)

        resumed = interrupted(policy, exports, fetch, known=known, **terms)
        assert resumed == dataclasses.replace(decision, probabilities=pytest.approx(decision.probabilities, abs=1e-5))

        table = policy.predict(row[None], **terms)
        table_flag = table.label[0] == "b" or (problem.has_referral and table.referred[0])
        assert table_flag == (certified_flag or table.reason[0] is not None) and table.cost[0] <= budget
    assert len(reasons) > 1


@pytest.mark.parametrize("seed", SEEDS)
def test_without_a_promise_bills_are_exact_and_a_resumed_session_decides_alike(seed):
    (saved, values), random = draw(seed, None, 8), np.random.default_rng(seed)
    policy, problem = Policy(saved), saved.problem
    for row in values:
        case, terms = dict(zip(problem.columns, row.tolist(), strict=True)), draw_terms(problem, random)
        decision = policy.classify(case.get, **terms)
        assert_billed_as_listed(decision, saved.repriced(terms["prices"]).problem.tests, terms["budget"] or math.inf)
        resumed = interrupted(policy, [Policy(saved.repriced({"t3": 9.0}))], case.get, **terms)
        assert resumed == dataclasses.replace(decision, probabilities=pytest.approx(decision.probabilities, abs=1e-5))
        if problem.missing == "blank":
            assert policy.predict(row[None], **terms).cost[0] == pytest.approx(decision.cost, rel=1e-12)


def with_mean_budget(seed):
    saved, values = draw(seed, None, 200)
    spends = []
    for lambda_ in (1e-4, 0.01, 0.03, 0.1):
        results = rollout.classify(saved, values, lambda_)
        shares = results.purchases(saved.problem).mean(axis=0).tolist()
        spends.append(Spend(lambda_, results.cost.mean(), results.cost.std() / 200**0.5, 200, shares))
    promise = Promise(1e-4, True, mean_budget=1.2 * spends[0].mean, spends=tuple(spends))
    return dataclasses.replace(saved, promise=promise, chosen_lambda=1e-4), values


@pytest.mark.slow
def test_a_mean_budget_is_met_anew_under_other_prices_or_they_are_refused():
    outcomes = set()
    for seed in SEEDS:
        (saved, values), random = with_mean_budget(seed), np.random.default_rng(seed)
        for factor in (0.1, 1.3, 2, 30):
            prices = {test.name: test.price * factor * random.uniform(0.8, 1) for test in saved.problem.tests}
            try:
                spend = Policy(saved).predict(values, prices=prices).cost.mean()
            except CwcfError as error:
                assert "mean budget" in str(error)
                outcomes.add("refused")
                continue
            assert spend <= saved.promise.mean_budget
            outcomes.add(saved.repriced(prices).promised(None)[0] > 1e-4)
            assert Policy(saved).predict(values, prices=prices, budget=1.5).cost.max() <= 1.5
    assert outcomes == {"refused", True, False}


def test_stakes_that_would_void_a_promise_are_refused_but_not_at_another_lambda():
    (floor, values), (budget, _) = draw(0, FLOOR), with_mean_budget(0)
    own = dataclasses.replace(floor, promise=dataclasses.replace(FLOOR, has_stakes=True))
    for saved, stakes in ((floor, 0.5), (floor, 2), (budget, 2), (own, None)):
        for call in (Policy(saved).start, lambda saved=saved, **terms: Policy(saved).predict(values, **terms)):
            with pytest.raises(CwcfError, match=r"promises .* stakes"):
                call(stakes=stakes)
            assert call(lambda_=0.02, stakes=stakes)
    assert Policy(budget).start(stakes=0.5) and Policy(floor).start(stakes=1) and Policy(own).start(stakes=2)
    with pytest.raises(CwcfError, match="own stakes"):
        Policy(own).predict(values, stakes=2)


@pytest.mark.parametrize("seed", [0, 2, 4, 8, 10])
def test_onnx_walks_the_certified_path_as_the_policy_does(seed):
    saved, values = draw(seed, FLOOR, 60)
    saved = saved.capped(5.0).repriced({"t3": 1 / 3})
    graph, first = onnxruntime.InferenceSession(onnx_export.export(saved)), saved.problem.terminal_count
    down = np.arange(len(saved.problem.tests)) == 2
    expected = rollout.classify(saved, values, unavailable=saved.problem.tests[2].columns)
    for row, prediction, cost, reason in zip(values, expected.prediction, expected.cost, expected.reasons, strict=True):
        row = np.where(saved.rules.columns_of(down), np.float32(0), row)
        inputs = {"values": row[None], "bought": np.zeros((1, len(down)), bool), "unavailable": down[None]}
        spent = np.zeros(1)
        while (outputs := graph.run(["action", "price", "off_path"], inputs | {"spent": spent}))[0][0] >= first:
            inputs["bought"][0, outputs[0][0] - first] = True
            spent += outputs[1]
        assert (outputs[0][0], spent[0], outputs[2][0]) == (prediction, pytest.approx(cost), reason is not None)


def test_onnx_keeps_a_mean_budget_by_the_purchases_of_training():
    saved = with_mean_budget(0)[0].repriced({"t3": 0.01})
    assert b'"mean_budget"' in onnx_export.export(saved)  # It is written only once onnxruntime has agreed.


def chart(refer_cost=None, **changes):
    """Orders `marker`, and says ill above 0. The free `age` is not asked about."""
    tests = Test("age", ("age",), 0), Test("marker", ("marker",), 20)
    problem = Problem(("age", "marker"), tests, Classes(("well", "ill"), None, refer_cost, 1), **changes)
    model = ProtocolModel(
        orders=np.array([[0, 1], [0, 0], [0, 0]], bool),
        column=np.array([1, -1, -1]),
        threshold=np.zeros(3, "f"),
        raw_threshold=np.zeros(3),
        gap_goes_left=np.ones(3, bool),
        children=np.array([[1, 2], [0, 0], [0, 0]]),
        counts=np.array([[50.0, 50], [50, 0], [0, 50]]),
        answer=np.array([0, 0, 1]),
    )
    scaling = Scaling(np.zeros(2, "f"), np.ones(2, "f"))
    return SavedPolicy(problem, scaling, {(0.01,): model, (0.1,): model}, chosen_lambda=0.01, promise=FLOOR)


@pytest.mark.parametrize(("refer_cost", "answer"), [(None, "answered as 'ill'"), (0.3, "referred")])
def test_the_decision_and_the_flowchart_say_what_happens_off_the_path(tmp_path, refer_cost, answer):
    policy, case = Policy(chart(refer_cost=refer_cost)), {"age": 1, "marker": -1}
    assert (policy.classify(case.get).label, policy.classify({"marker": -1}.get).reason) == ("well", None)
    assert policy.classify(case.get, budget=5).reason.startswith(f"{answer} under the sensitivity floor")
    assert "'marker', which the budget" in policy.classify(case.get, prices={"marker": 50}, budget=30).reason
    lacking = policy.classify({"age": 1}.get)
    assert "'marker', which gave no result" in lacking.reason and (lacking.cost, lacking.unavailable) == (
        0,
        ("marker",),
    )
    session = policy.start()
    session.stop()
    assert "stopped" in session.decision.reason
    assert policy.classify(case.get, 0.1, budget=5).reason is None

    policy.save(tmp_path / "policy.npz")
    main(["export", f"--model={tmp_path}", f"--protocol={tmp_path}/chart.svg"])
    drawn = "refer to a person" if refer_cost else "answer ill"
    assert f"Without a result: stop, and {drawn}." in (tmp_path / "chart.svg").read_text()


def test_a_floor_that_was_certified_with_known_gaps_must_be_told_them():
    saved = dataclasses.replace(chart(has_gaps=True, missing="unavailable"), gap_shares=(0.0, 0.2))
    with pytest.raises(CwcfError, match="told a case's gaps"):
        Policy(saved).start()
    assert Policy(saved).classify({"age": 1}.get, known={"marker": None}).label == "well"
    assert Policy(saved).classify({"age": 1}.get, known={}).label == "ill"


def test_an_export_keeps_the_promise_at_its_lambda_only(tmp_path):
    storage.write(tmp_path / "policy.npz", chart())
    for flag, promise in (("--budget=5", FLOOR), ("--lambda=0.1", None)):
        main(["export", f"--model={tmp_path}", f"--output={tmp_path}/export.npz", flag])
        policy = Policy.load(tmp_path / "export.npz")
        assert policy.promise == promise
        assert policy.classify({"age": 1, "marker": -1}.get).label == ("ill" if promise else "well")


def test_a_run_folder_of_format_2_takes_its_promise_from_its_result(tmp_path):
    (tmp_path / "policy.npz").write_bytes((ROOT / "tests/samples/format2/protocol.npz").read_bytes())
    chosen = {"lambda": Policy.load(tmp_path).chosen_lambda, "met": False, "sensitivity": 0.95}
    (tmp_path / "result.json").write_text(json.dumps({"chosen": chosen}))
    with pytest.warns(UserWarning, match="a sensitivity of 0.95, and did not meet that"):
        assert Policy.load(tmp_path).promise.sensitivity == 0.95


def test_an_empty_column_is_refused_unless_it_is_named_or_gaps_explain_it():
    saved = dataclasses.replace(chart(has_gaps=True), promise=None, gap_shares=(0.0, 0.2))
    table = {"age": [1.0] * 9, "marker": [None] * 9}
    with pytest.raises(CwcfError, match=r"no row has a value for 'marker'.*--unavailable"):
        Policy(saved).predict(table)
    assert not Policy(saved).predict(table, unavailable=["marker"]).cost.any()
    assert Policy(saved).predict({"age": [1, 2], "marker": [None, None]}).cost.tolist() == [20, 20]
    with pytest.warns(UserWarning, match="1 of 2 rows lack 'marker'"):
        complete = Policy(dataclasses.replace(saved, gap_shares=(0.0, 0.0)))
        assert complete.predict({"age": [1, 2], "marker": [None, 3]}).cost.tolist() == [0, 20]


@pytest.mark.parametrize(
    ("price", "cause"), [(np.ones(3), "not one for each row"), ([1, 2, 3], "not one for each row"), ("2", "not '2'")]
)
def test_a_price_must_be_one_number(price, cause):
    with pytest.raises(CwcfError, match=cause):
        Policy(chart()).start(prices={"marker": price})


def test_prices_too_far_apart_for_a_budget_are_refused():
    with pytest.raises(CwcfError, match=r"too far apart: beside 1e\+12 for 't3'"):
        draw(0, None)[0].repriced({"t3": 1e12})
