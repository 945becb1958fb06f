"""Which λ to train for, and which one to recommend. Only validation rows have a say."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Rules
from cwcf_jax.problem.scores import Score, amount
from cwcf_jax.runtime.promises import BUDGET_MARGIN

POINTS = 8
BISECTIONS = 7
SAME_SPEND = 1.05
STEEP = 1.3  # a ratio between the spends at neighbouring values of λ


@dataclasses.dataclass(frozen=True)
class Choice:
    lambda_: float
    reason: str
    mean_budget_met: bool | None = None


def sensible_lambdas(
    problem: Problem, prior: np.ndarray, mean_budget: float | None, stakes: float = 1.0
) -> tuple[float, ...]:
    """From where buying everything costs a twentieth of a guess's risk, to where one cheap test costs half of it."""
    prices = sorted(test.price for test in problem.tests if test.price)
    risk = stakes * (problem.guess_risk(prior) or problem.target.largest_error)
    if not prices:
        return (0.0,)
    # Few policies gain from more than 50 tests, and a wider range is learned less well.
    most = min(Rules(problem).price_of_everything, 50 * sum(prices) / len(prices), problem.budget or math.inf)
    low, high = 0.05 * risk / max(most, min(prices)), 0.5 * risk / prices[len(prices) // 4]
    high = min(high, 1e4 * low)
    if mean_budget is not None:
        # No sound policy spends more than risk / λ, for it could guess instead.
        high = max(risk / max(mean_budget, min(prices) / 2) * 2, 10 * low)
    return tuple(float(f"{value:.2g}") for value in np.geomspace(low, high, POINTS))


def choose(
    validate: Callable[[float], Score], lambdas: Sequence[float], spans: bool, mean_budget: float | None
) -> Choice:
    """If the policy `spans` the range, a λ between the listed ones may be chosen."""
    scores = {lambda_: validate(lambda_) for lambda_ in sorted(lambdas)}
    if mean_budget is not None:
        return _within(mean_budget, scores, validate if spans else None)
    if len(scores) == 1:
        return Choice(lambdas[0], "the only λ that was trained")
    best = min(scores.values(), key=lambda score: score["error_cost"])
    good = [value for value in scores if scores[value]["error_cost"] <= best["error_cost"] + best["error_cost_se"]]
    if spans and len(scores) >= POINTS:
        # Where the spend falls steeply between two values, the least noise would tip it from one to the other.
        low = min(good, key=lambda value: scores[value]["mean_cost"])
        high = min((value for value in scores if value > low), default=low)
        while low and scores[low]["mean_cost"] > STEEP * scores[high]["mean_cost"] and high > 1.2 * low:
            middle = float(f"{math.sqrt(low * high):.3g}")
            scores[middle] = validate(middle)
            is_good = scores[middle]["error_cost"] <= best["error_cost"] + best["error_cost_se"]
            low, high, good = (middle, high, [*good, middle]) if is_good else (low, middle, good)
    return Choice(
        _steadiest(min(good, key=lambda value: scores[value]["mean_cost"]), good, scores),
        "the cheapest point whose validation error is within one standard error of the best",
    )


def _steadiest(chosen: float, allowed: Sequence[float], scores: dict[float, Score]) -> float:
    """The lowest λ that does about the same. At the highest, a test is only just worth its price, and the least
    change in a case, such as a value known beforehand, would make the policy do without it.
    """
    error = scores[chosen]["error_cost"] + scores[chosen]["error_cost_se"]
    spend = SAME_SPEND * scores[chosen]["mean_cost"]
    return min(
        value for value in allowed if scores[value]["error_cost"] <= error and scores[value]["mean_cost"] <= spend
    )


def _within(budget: float, scores: dict[float, Score], validate: Callable[[float], Score] | None) -> Choice:
    def is_safe(value: float) -> bool:
        """With a margin, since the point that just fits these rows would overspend on half of all others."""
        return scores[value]["mean_cost"] + BUDGET_MARGIN * scores[value]["mean_cost_se"] <= budget * (1 + 1e-9)

    high = next(filter(is_safe, scores), None)
    low = max((value for value in scores if high and value < high), default=None)
    for _ in range(BISECTIONS) if validate else ():
        if validate is None or high is None or low is None:
            break
        middle = float(f"{math.sqrt(low * high) if low else high / 4:.3g}")
        if not low < middle < high:
            break
        scores[middle] = validate(middle)
        low, high = (low, middle) if is_safe(middle) else (middle, high)

    fitting = list(filter(is_safe, scores)) or [value for value in scores if scores[value]["mean_cost"] <= budget]
    if not fitting:
        cheapest = min(scores, key=lambda value: scores[value]["mean_cost"])
        spend = amount(scores[cheapest]["mean_cost"])
        return Choice(
            cheapest,
            f"the mean budget of {budget:g} cannot be met: even the cheapest point spends {spend} on the validation "
            "rows; train with a higher --lambda, or cap each case with --budget",
            False,
        )
    chosen = min(fitting, key=lambda value: (scores[value]["error_cost"], scores[value]["mean_cost"]))
    chosen = _steadiest(chosen, fitting, scores)
    reason = f"the lowest validation error, within a standard error, that keeps the mean budget of {budget:g}"
    if scores[chosen]["mean_cost"] < 0.8 * budget:
        reason += "; spending more of it gained nothing"
    return Choice(chosen, reason, True)
