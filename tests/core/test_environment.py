"""Seeded property tests: random play on random problems, beside a plain-Python ledger."""

import dataclasses
import itertools
import shutil
from fractions import Fraction

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cwcf_jax.core.environment import Environment
from cwcf_jax.problem.constraints import Constraint
from cwcf_jax.problem.problem import Problem
from cwcf_jax.training.checkpoints import Checkpoint, Checkpoints
from tests.helpers import ROOT, random_problem, random_split, rows_of, slow_but

LAMBDA = 0.1


class Ledger:
    def __init__(self, problem, values):
        self.problem, self.orders = problem, []
        self.gaps = {column for column, value in zip(problem.columns, values, strict=True) if np.isnan(value)}

    def bill(self, orders):
        total, groups = Fraction(), set()
        for test in orders:
            total += Fraction(str(test.discounted_price if test.group and test.group in groups else test.price))
            groups.add(test.group)
        return total

    def remaining(self):
        known_gaps = self.gaps if self.problem.missing == "unavailable" else set()
        wanted = [test for test in self.problem.tests if test.price and test not in self.orders]
        return [test for test in wanted if set(test.columns) - known_gaps]

    def everything(self):
        return min(([*self.orders, *rest] for rest in itertools.permutations(self.remaining())), key=self.bill)

    def legal(self):
        def affordable(orders):
            return self.problem.budget is None or self.bill(orders()) <= Fraction(str(self.problem.budget))

        external = [affordable(self.everything)] if self.problem.has_external else []
        tests = [t in self.remaining() and affordable(lambda t=t: [*self.orders, t]) for t in self.problem.tests]
        return [True] * len(self.problem.classes) + external + tests

    def seen(self):
        tests = [test for test in self.problem.tests if test in self.orders or not test.price]
        return np.isin(self.problem.columns, [column for test in tests for column in test.columns])


@pytest.mark.parametrize("seed", slow_but([0, 7, 10], range(12)))
def test_random_play_agrees_with_the_ledger(seed):
    problem, random = random_problem(seed), np.random.RandomState(seed)
    split, env = random_split(problem, 24, seed), Environment(problem)
    rows = rows_of(split)
    observe = jax.jit(jax.vmap(env.observe, (None, 0)))
    step = jax.jit(jax.vmap(env.step, (None, 0, 0, None)))
    states = jax.vmap(env.reset)(jnp.arange(len(split)))
    ledgers = [Ledger(problem, values) for values in split.values]
    returns = np.zeros(len(split))

    for _ in range(len(problem.tests) + 2):
        case = observe(rows, states)
        features, legal = np.array(case.features), np.array(case.legal)
        running = np.flatnonzero(~np.array(states.done))
        for row in running:
            assert legal[row].tolist() == ledgers[row].legal()

        # Nothing unbought reaches the observation: not a value, not a label, and in blank mode not a gap.
        seen = np.array([ledger.seen() for ledger in ledgers])
        hidden = ~seen & ~(np.isnan(split.values) & (problem.missing == "unavailable"))
        other = rows._replace(values=np.where(hidden, 77, split.values), labels=0 * rows.labels)
        np.testing.assert_array_equal(np.array(observe(other, states).features)[running], features[running])
        np.testing.assert_array_equal(np.array(observe(other, states).values)[running], case.values[running])
        np.testing.assert_array_equal(features[running, :9], np.nan_to_num(split.values * seen)[running])
        if problem.has_gaps:
            np.testing.assert_array_equal(features[running, -9:], (np.isnan(split.values) & ~hidden)[running])

        keenness = np.where(np.arange(problem.action_count) < 3, 0.1, 1) * legal
        actions = np.array([random.choice(len(row), p=row / row.sum()) for row in keenness])
        for row in running:
            if actions[row] >= problem.terminal_count:
                ledgers[row].orders.append(problem.tests[actions[row] - problem.terminal_count])
            elif actions[row] == 3:
                ledgers[row].orders = ledgers[row].everything()
        expected = np.where(states.done, states.prediction, np.where(actions == 3, split.external, actions))
        states, rewards = step(rows, states, actions, jnp.float32(LAMBDA))
        np.testing.assert_array_equal(states.prediction, np.where(states.done, expected, -1))
        returns += rewards

    assert states.done.all()
    bills = np.array([float(ledger.bill(ledger.orders)) for ledger in ledgers])
    np.testing.assert_array_equal(env.rules.money(np.array(states.spent)), bills)
    assert 0 < bills.max() <= (problem.budget or problem.total_price)
    errors = problem.error_matrix[split.labels, states.prediction]
    np.testing.assert_allclose(returns, -errors - LAMBDA * bills, rtol=1e-5)


def test_an_illegal_second_purchase_is_not_charged():
    problem = random_problem(0)
    env, rows = Environment(problem), rows_of(random_split(problem, 1))
    action, lambda_ = jnp.int32(problem.terminal_count + 1), jnp.float32(1)
    once, first = env.step(rows, env.reset(jnp.int32(0)), action, lambda_)
    twice, second = env.step(rows, once, action, lambda_)
    assert first == pytest.approx(-problem.tests[1].price)
    assert (second, twice.spent) == (0, once.spent)


@dataclasses.dataclass(frozen=True)
class NoNeighbour(Constraint):
    """No test may follow the one before it in the list. What a case has bought does not say which was the last."""

    name = "no neighbour"

    def start(self, case):
        return case.xp.zeros_like(case.seen)

    def after(self, case, tests):
        return tests

    def allows(self, case):
        return ~case.xp.roll(case.used[self.name], 1, axis=-1)


def played(env, rows, tests):
    state = env.reset(1)
    for test in tests:
        state, _ = env.step(rows, state, env.problem.terminal_count + test, 0.0)
    return state


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_constraint_keeps_its_own_state_through_steps_and_checkpoints(tmp_path, is_stored):
    problem = dataclasses.replace(Problem.one_test_per_column(list("abcd"), (0, 1)), constraints=(NoNeighbour(),))
    env, rows = Environment(problem), rows_of(random_split(problem, 2))
    states = [played(env, rows, tests) for tests in ((0, 2), (2, 0))]
    if is_stored:
        shutil.copytree(ROOT / "tests/samples/format2_checkpoint", tmp_path, dirs_exist_ok=True)
    else:
        Checkpoints(tmp_path).save({}, states)
    for some in (states, Checkpoints(tmp_path).latest(pytest.fail).fill([env.reset(0)] * 2)):
        assert [env.observe(rows, state).legal_tests.tolist() for state in some] == [[0, 1, 0, 0], [0, 0, 0, 1]]
        np.testing.assert_array_equal(env.observe(rows, some[0]).values, rows.values[1] * np.array([1, 0, 1, 0]))


@pytest.mark.parametrize("seed", [4, 9])
def test_a_state_from_a_checkpoint_of_format_1_shows_the_same_case(seed):
    problem = random_problem(seed)
    env, rows = Environment(problem), rows_of(random_split(problem, 2))
    state = played(env, rows, (1, 4))
    arrays = {f"own.{name}": np.asarray(getattr(state, name)) for name in ("row", "bought", "spent", "prediction")}
    restored = Checkpoint({}, arrays).fill({"own": env.reset(0)})["own"]
    assert restored.spent > 0 and restored.row == 1 and not restored.done
    chex.assert_trees_all_equal(env.observe(rows, restored), env.observe(rows, state))
