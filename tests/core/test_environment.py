"""Seeded property tests: random play on random problems, beside a plain-Python ledger."""

import itertools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cwcf_jax.core.environment import Environment
from tests.helpers import random_problem, random_split, rows_of, slow_but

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
