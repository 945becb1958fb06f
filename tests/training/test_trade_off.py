import numpy as np
import pytest

from cwcf_jax.problem.problem import Problem
from cwcf_jax.training import trade_off

LAMBDAS = (0.001, 0.01, 0.1, 1.0)


def validate(lambda_):
    """Spend is 1 / λ, and errors stop falling at a spend of 100."""
    return {"mean_cost": 1 / lambda_, "mean_cost_se": 0.5, "error_cost": max(lambda_, 0.01), "error_cost_se": 0.001}


def test_a_mean_budget_is_used_up_but_for_a_margin():
    choice = trade_off.choose(validate, LAMBDAS, True, 40)
    assert choice.mean_budget_met and 38 < 1 / choice.lambda_ <= 40 - 2.33 * 0.5
    assert trade_off.choose(validate, LAMBDAS, False, 40).lambda_ == 0.1


def test_a_mean_budget_that_cannot_be_met_or_need_not_be_spent_is_said_to_be():
    choice = trade_off.choose(validate, LAMBDAS, True, 0.5)
    assert (choice.lambda_, choice.mean_budget_met) == (1, False) and "cannot be met" in choice.reason
    choice = trade_off.choose(validate, LAMBDAS, True, 5000)
    assert choice.lambda_ == 0.01 and "spending more of it gained nothing" in choice.reason


def test_the_recommendation_is_the_cheapest_of_the_best():
    assert trade_off.choose(validate, (*LAMBDAS, 0.0108), True, None).lambda_ == 0.0108


@pytest.mark.parametrize("mean_budget", [None, 30])
def test_of_points_that_do_the_same_the_one_furthest_from_giving_up_is_chosen(mean_budget):
    spend = {0.001: 28, 0.01: 23.5, 0.1: 23, 1.0: 0}

    def plateau(lambda_):
        return validate(0.01 if spend[lambda_] else 1) | {"mean_cost": spend[lambda_]}

    assert trade_off.choose(plateau, LAMBDAS, False, mean_budget).lambda_ == 0.01


@pytest.mark.parametrize("mean_budget", [None, 0, 3, 1e9])
def test_the_range_follows_the_unit_of_the_prices(mean_budget):
    def lambdas(unit, **changes):
        problem = Problem.one_test_per_column("abc", (0, 1), [0, 2 * unit, 50 * unit])
        budget = mean_budget and mean_budget * unit
        return np.array(trade_off.sensible_lambdas(problem.with_target(**changes), np.array([0.8, 0.2]), budget))

    assert (np.diff(lambdas(1)) > 0).all() and lambdas(1)[0] * 52 < 0.02
    np.testing.assert_allclose(lambdas(1000) * 1000, lambdas(1))
    np.testing.assert_allclose(lambdas(1, error_costs=((0, 100), (100, 0))), lambdas(1) * 100)
    assert lambdas(0).tolist() == [0]


def test_over_a_whole_range_the_recommendation_does_not_jump_with_a_little_noise():
    def recommended(margin):
        lambdas = np.geomspace(1e-4, 1e3, 8).tolist()
        return trade_off.choose(lambda value: validate(value) | {"error_cost_se": margin}, lambdas, True, None).lambda_

    assert recommended(0.095) / recommended(0.085) < 1.5
