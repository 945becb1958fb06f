"""`cascade`: one order of tests for every case, and a threshold on the risk for stopping after each."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from cwcf_jax.methods import AUTO, LOSSES, Candidate, Context, Method, Task, most_folds, setting
from cwcf_jax.methods.baselines import forward, panels, plans
from cwcf_jax.models.cascade import CascadeModel

SELECTION_ROWS, MOST_ROWS = 5000, 100_000
SHORTLIST = 6
LAMBDA_RATIO = 1.15  # between neighbouring values that get thresholds
LAMBDA_REACH = 10  # the factor beyond the run's values to which they go, for stakes and new prices
LABEL_SHARE = 0.5  # of the error that thresholds are fitted to; the rest is the stated risk, which is less noisy


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cascade(Method):
    """Tests in one order, a blend of predictors after each, and a stop once the risk is low."""

    weighs_rows = True
    losses = LOSSES
    obeys = ("prerequisites", "referral", "stakes", "open answers")

    horizon: int = setting("The most tests in the order.", 14, at_least=1)
    folds: int = setting("Folds of the rows, for the blends and the thresholds.", AUTO, at_least=2, at_most=64)

    @property
    def cross_validation(self) -> tuple[int, int]:
        return self.folds, self.folds

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        return {"folds": max(min(5 if len(task.train) < 5000 else 3, most_folds(task.train)), 2)}

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        rules, train, order = task.rules, task.train.head(MOST_ROWS), self._order(task, context.seed)
        lambdas, target = _lambdas(task), task.problem.target
        risks, errors = np.zeros((2, len(order) + 1, len(train)))
        predictors = []
        for count in range(len(order) + 1):
            fitted = panels.fit(task, train, plans.columns(rules, order[:count]), self.folds, context.seed)
            risks[count] = target.risks(fitted.held_out).min(axis=1)
            errors[count] = target.errors(panels.record(task.problem, train, fitted.held_out))
            predictors.append(fitted.stored())
        prices = rules.money(np.diff([plans.ticks(rules, order[:count]) for count in range(len(order) + 1)]))
        losses = risks + LABEL_SHARE * (errors - risks)
        weights = np.ones(len(train)) if train.weights is None else train.weights
        limits = np.array([thresholds(risks, losses, weights, lambda_ * prices) for lambda_ in lambdas])
        model, *held_out = (
            CascadeModel(np.array(order, np.int32), stages, prices, lambdas, limits)
            for stages in zip(*predictors, strict=True)
        )
        yield Candidate(model, {"tests": len(order)}, held_out=held_out)

    def _order(self, task: Task, seed: int) -> list[int]:
        order, risk = list[int](), task.problem.guess_risk(task.prior) * task.stakes[1]
        for addition in forward.selection(task, SELECTION_ROWS, SHORTLIST, seed):
            order += addition.tests
            if len(order) >= self.horizon or plans.least_charge(task, order) > risk:
                break
        return order[: self.horizon]


def thresholds(risks: np.ndarray, losses: np.ndarray, weights: np.ndarray, charges: np.ndarray) -> np.ndarray:
    """Returns the risk above which a case goes on at each stage, by backward induction on [stages, rows]."""
    limits, later = np.zeros(len(charges)), losses[-1]
    for stage in reversed(range(len(charges))):
        order = np.argsort(-risks[stage], kind="stable")
        ranked, savings = risks[stage, order], (weights * (losses[stage] - later - charges[stage]))[order].cumsum()
        edges = np.append(np.flatnonzero(ranked[:-1] > ranked[1:] * (1 + 1e-6)), len(ranked) - 1)
        if not stage and np.ptp(ranked) < 0.05 * ranked[0]:  # Nothing is known, and only the folds differ.
            edges = edges[-1:]
        last = edges[savings[edges].argmax()]
        below = (ranked[last] + ranked[last + 1]) / 2 if last + 1 < len(ranked) else -1.0
        limits[stage] = below if savings[last] > 0 else np.finfo(np.float32).max
        later = np.where(risks[stage] > limits[stage], later + charges[stage], losses[stage])
    return limits


def _lambdas(task: Task) -> np.ndarray:
    high = max(task.lambdas) / min(task.stakes[0], 1 / LAMBDA_REACH) + 1e-12
    low = max(min(task.lambdas) / max(task.stakes[1], LAMBDA_REACH), high * 1e-8)
    return np.union1d(np.geomspace(low, high, round(np.log(high / low) / np.log(LAMBDA_RATIO)) + 1), task.lambdas)
