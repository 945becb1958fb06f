import dataclasses
import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from cwcf_jax import CwcfError
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.rules import Rules, step
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.problem.scores import auroc
from tests.helpers import random_problem

PLAIN = Problem.one_test_per_column("xyz", "ab", [0.4, 0.4, 0.2])


def test_survives_json():
    problem = random_problem(15)
    assert Problem.from_json(json.loads(json.dumps(problem.to_json()))) == problem


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Test("t", ("x",), -1), "price of 't'"),
        (lambda: Test("t", ("x",), float("nan")), "price of 't'"),
        (lambda: Test("t", (), 1), "no column"),
        (lambda: Test("t", ("x",), 1, "g", 2), "discounted price"),
        (lambda: Test("t", ("x",), 1, None, 0.5), "no group"),
        (lambda: Problem.one_test_per_column("xy", "ab", [1]), "1 prices for 2 columns"),
        (lambda: Problem.one_test_per_column("xx", "ab"), "'x' appears 2 times"),
        (lambda: Problem.one_test_per_column("xy", "a"), "two classes"),
        (lambda: dataclasses.replace(PLAIN, tests=PLAIN.tests[:2]), "'z' has no price"),
        (lambda: dataclasses.replace(PLAIN, columns=("x", "y")), "'z', which is not a column"),
        (lambda: dataclasses.replace(PLAIN, budget=-1), "budget"),
        (lambda: PLAIN.with_target(error_costs=((0, 1),)), "2 rows of 2"),
        (lambda: PLAIN.with_target(error_costs=((0, 1), (-1, 0))), "at least 0"),
    ],
)
def test_refuses(build, message):
    with pytest.raises(CwcfError, match=message):
        build()


@pytest.mark.parametrize("unit", [1e-6, 1, 3, 1e9])
@pytest.mark.parametrize(("budget", "affordable"), [(1.0, True), (0.9999999, False), (1e12, True)])
def test_a_budget_is_exact_in_any_unit(unit, budget, affordable):
    problem = Problem.one_test_per_column("xyz", "ab", [0.4 * unit, 0.4 * unit, 0.2 * unit])
    rules = Rules(dataclasses.replace(problem, budget=budget * unit))
    case = step(rules.case(np.zeros(3)), np.array([True, True, False]), np.zeros(3))
    assert case.legal.tolist() == [True, True, False, False, affordable]


def test_prices_are_data_in_the_case():
    rules, second = Rules(dataclasses.replace(PLAIN, budget=0.5)), np.array([False, True, False])
    dearer = rules.terms.price * [1, 2, 1]
    case = rules.case(np.zeros(3)).replace(terms=rules.terms._replace(price=dearer, later_price=dearer))
    assert case.prices.tolist() == [0.4, 0.8, 0.2] and case.legal_tests.tolist() == [True, False, True]
    bought = step(case, second, np.array([7.0, 8, 9]))
    assert (rules.money(bought.spent), bought.values.tolist()) == (0.8, [0, 8, 0])


def test_scaling_ignores_gaps_and_survives_constant_columns():
    rows = np.tile(np.array([[1, 5, np.nan], [3, 5, np.nan], [np.nan, 5, np.nan]], np.float32), (5, 1))
    scaling = Scaling.fit(rows)
    np.testing.assert_allclose(scaling.mean, [2, 5, 0])
    np.testing.assert_allclose(scaling.deviation, [(10 / 9) ** 0.5, 1, 1])
    pooled = Scaling.fit(rows, pooled=True)
    np.testing.assert_allclose(pooled.mean, 3.8)
    np.testing.assert_allclose(pooled.deviation, np.std([1, 3, 5, 5, 5] * 5, ddof=1))


def test_a_weight_counts_in_the_auroc_as_repeated_rows_do():
    random = np.random.default_rng(0)
    values, positive, weights = random.integers(5, size=40), random.random(40) < 0.4, random.integers(4, size=40)
    repeated = values.repeat(weights), positive.repeat(weights)
    assert auroc(values, positive, weights) == pytest.approx(roc_auc_score(repeated[1], repeated[0]))
    assert auroc(values, positive, weights * positive) is None
