"""`lasso`: a logistic or linear regression along an L1 path, with each test's price as its penalty."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from cwcf_jax.methods import AUTO, LOSSES, Candidate, Context, Task, setting
from cwcf_jax.methods.baselines import plans, regression, search
from cwcf_jax.methods.baselines.search import Search
from cwcf_jax.models.layers import softmax
from cwcf_jax.models.plan import PlanModel, planned_features

MOST_CELLS = 10_000_000
PATH_RATIO = 0.93  # from one penalty to the next, unless that would take in several tests at once
PATH_END = 1e-3  # of the penalty at which nothing is selected
TOLERANCE = 1e-4
SOFTNESS = 0.1  # in standard units: errors below it count as squares, so that the absolute loss has a slope


def slope(loss: str, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Returns the gradient by the outputs of a multiple of the loss, whose curvature is at most a half."""
    if loss == "squared":
        return (outputs - truth) / 2
    if loss == "absolute":
        return np.asarray(np.clip(outputs - truth, -SOFTNESS, SOFTNESS) / 2)
    return np.asarray(softmax(outputs) - truth)


class Regression:
    """Minimises the mean loss + Σ penalty[group] × the norm of the group's weights, by FISTA."""

    def __init__(
        self, inputs: np.ndarray, truth: np.ndarray, groups: np.ndarray, join_classes: bool, loss: str = "error"
    ) -> None:
        """`inputs` [rows, n] are centred, `truth` one-hot or numbers, and `groups` [n]. The last weights are biases."""
        self.inputs = np.concatenate([inputs, np.ones((len(inputs), 1), np.float32)], axis=1)
        self._truth, self._groups, self._join_classes = truth, groups, join_classes
        self._loss = loss
        direction = np.sin(np.arange(1, inputs.shape[1] + 2, dtype=np.float32))
        for _ in range(20):  # the power method, for the curvature that bounds the step
            direction = self.inputs.T @ (self.inputs @ (direction / np.linalg.norm(direction))) / len(inputs)
        self._rate = 1.8 / float(np.linalg.norm(direction))

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(self.inputs.T @ slope(self._loss, self.inputs @ weights, self._truth) / len(self.inputs))

    def norms(self, weights: np.ndarray) -> np.ndarray:
        """[groups, 1 or classes]."""
        squares = np.zeros((self._groups.max() + 1, weights.shape[1]))
        np.add.at(squares, self._groups, weights[:-1] ** 2)
        return np.sqrt(squares.sum(axis=1, keepdims=True) if self._join_classes else squares)

    def solve(self, weights: np.ndarray, penalty: np.ndarray, steps: int) -> np.ndarray:
        ahead, streak = weights, 0
        for _ in range(steps):
            moved = ahead - self._rate * self.gradient(ahead)
            moved[:-1] *= np.maximum(1 - self._rate * penalty[:, None] / (self.norms(moved) + 1e-30), 0)[self._groups]
            if np.abs(moved - ahead).max() < TOLERANCE * self._rate:
                return moved
            streak = 0 if np.vdot(ahead - moved, moved - weights) > 0 else streak + 1  # restarts after overshooting
            ahead, weights = moved + np.float32(streak / (streak + 3)) * (moved - weights), moved
        return weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lasso(Search):
    """A logistic or linear regression along an L1 path. Every case buys the same tests."""

    presets = ("default", "paper")
    losses = LOSSES

    steps: int = 200
    join_classes: bool = setting(
        "Select a test for all classes or numbers at once (a group lasso), not for each.", AUTO
    )
    refit: bool = setting("Also try each selection with its weights freed from the penalty.", AUTO)

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        return dict.fromkeys(("join_classes", "refit"), context.preset != "paper")

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        rules, problem = task.rules, task.problem
        train, columns = task.train.head(MOST_CELLS // len(problem.columns)), np.arange(len(problem.columns))
        used = np.concatenate([columns, *[len(columns) + len(problem.tests) + columns] * problem.has_gaps])
        inputs = planned_features(rules, np.arange(len(problem.tests)), train.values)[:, used]
        mean, deviation = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), 0.1)
        groups = np.tile(rules.test_of_column, 1 + problem.has_gaps)
        truth = np.eye(len(problem.classes), dtype=np.float32)[train.labels] if problem.classes else train.labels
        solver = Regression((inputs - mean) / deviation, truth, groups, self.join_classes, problem.target.loss)

        def model(weights: np.ndarray, order: np.ndarray) -> PlanModel:
            if not problem.classes:
                known = np.append((rules.free | plans.mask(rules, order))[groups], True)
                spreads = np.zeros((len(weights), 3 * truth.shape[1]), np.float32)
                errors = truth - solver.inputs @ weights
                spreads[known] = regression.error_kernel(solver.inputs[:, known], errors, problem.target.loss)
                weights = np.hstack([weights, spreads])
            kernel = np.zeros((problem.observation_size, problem.target.head_size), np.float32)
            kernel[used] = weights[:-1] / deviation[:, None]
            return PlanModel(order, ((kernel, weights[-1] - mean @ kernel[used]),))

        prices = search.relative_prices(task)
        weights = np.zeros((len(used) + 1, truth.shape[1]), np.float32)
        weights = solver.solve(weights, np.where(rules.free, 0, 1e9), self.steps)
        pulls = solver.norms(solver.gradient(weights)).max(axis=1)
        highest = np.max(pulls / np.where(rules.free, np.inf, prices))
        risk, order = problem.guess_risk(task.prior), plans.ordered(rules, [])
        yield Candidate(model(weights, order), {"tests": 0})
        strength, ratio, repeats = highest, PATH_RATIO, 0
        while strength > PATH_END * highest:
            solved = solver.solve(weights, ratio * strength * prices, self.steps)
            selected = solver.norms(solved).max(axis=1) > 0
            wider = plans.ordered(rules, np.flatnonzero(selected).tolist())
            if len(wider) > 1.1 * len(order) + 1 and ratio < 0.998:
                ratio **= 0.5
                continue
            if not plans.affordable(rules, wider) or plans.least_charge(task, wider) > risk:
                return
            repeats = repeats + 1 if np.array_equal(wider, order) else 0
            weights, order, strength, ratio = solved, wider, ratio * strength, PATH_RATIO
            settings = {"tests": len(order), "penalty": float(f"{strength:.3g}")}
            if repeats % 5 == 0 or not self.refit:
                yield Candidate(model(weights, order), settings)
            if self.refit and not repeats:
                relaxed = solver.solve(weights, np.where(selected, PATH_END * highest * prices, 1e9), self.steps)
                yield Candidate(model(relaxed, order), settings | {"refit": True})
