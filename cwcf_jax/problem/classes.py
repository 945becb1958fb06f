"""Classes, with a cost for each kind of error."""

import dataclasses
import math
from typing import Any

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem.constraints import Array
from cwcf_jax.problem.scores import Record, Score, probability_scores, standard_error, wilson
from cwcf_jax.problem.target import Label, Target

SHARPNESS = 3  # In a softened score, an answer with twice the risk of the best is drawn an eighth as often.


@dataclasses.dataclass(frozen=True)
class Classes(Target):
    """A label is a position in `classes`. So is a prediction, or one past the last for a referral.

    Attributes:
      error_costs: indexed [true class][predicted class]; None is 1 for every error.
      refer_cost: the error cost of handing a case to a person, if that is a way to end.
      positive: the position of the class that sensitivity is about.
    """

    name = "classes"

    classes: tuple[Label, ...]
    error_costs: tuple[tuple[float, ...], ...] | None = None
    refer_cost: float | None = None
    positive: int | None = None

    def __post_init__(self) -> None:
        size = len(self.classes)
        if size < 2:
            raise CwcfError("a problem needs at least two classes")
        if self.error_costs is None:
            return
        if [len(row) for row in self.error_costs] != [size] * size:
            raise CwcfError(f"error costs must have {size} rows of {size}, one for each class")
        if not all(0 <= cost < math.inf for row in self.error_costs for cost in row):  # No reward may be positive.
            raise CwcfError("error costs must be finite and at least 0")

    def __str__(self) -> str:
        return f"{len(self.classes)} classes"

    @property
    def head_size(self) -> int:
        return len(self.classes)

    @property
    def ending_count(self) -> int:
        return len(self.classes) + (self.refer_cost is not None)

    @property
    def largest_error(self) -> float:
        return 1.0 if self.error_costs is None else max(map(max, self.error_costs))

    @property
    def is_plain(self) -> bool:
        """Whether every error costs 1, and no case can be referred."""
        return self.error_costs is None and self.refer_cost is None

    @property
    def error_matrix(self) -> np.ndarray:
        return 1.0 - np.eye(len(self.classes)) if self.error_costs is None else np.array(self.error_costs, float)

    @property
    def decision_costs(self) -> np.ndarray:
        """[classes, endings]: the error matrix and, if a case can be referred, a last column for that."""
        if self.refer_cost is None:
            return self.error_matrix
        return np.pad(self.error_matrix, ((0, 0), (0, 1)), constant_values=self.refer_cost)

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.int32)

    def prior(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return (counts := np.bincount(labels, weights, len(self.classes))) / counts.sum()

    def belief(self, logits: Array) -> Array:
        xp = logits.__array_namespace__()
        logits = logits.astype(np.float64) if xp is np else logits
        odds = xp.exp(logits - logits.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def logits(self, belief: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(np.maximum(belief, 1e-300, dtype=float)))

    def risks(self, belief: Array) -> Array:
        return abs(1 - belief) if self.is_plain else belief @ self.decision_costs.astype(belief.dtype)

    def best_ending(self, belief: Array) -> Array:
        return belief.argmax(axis=-1) if self.is_plain else super().best_ending(belief)

    def prediction(self, ending: np.ndarray, belief: np.ndarray) -> np.ndarray:
        return ending

    def errors(self, record: Record) -> np.ndarray:
        return np.asarray(self.decision_costs[record.labels, record.prediction])

    def positions(self, prediction: np.ndarray, belief: np.ndarray) -> np.ndarray:
        """Returns the predictions, with the best guess in place of each referral."""
        if self.refer_cost is None:
            return prediction
        return np.where(prediction == len(self.classes), (belief @ self.error_matrix).argmin(axis=1), prediction)

    def answers(self, prediction: np.ndarray, belief: np.ndarray | None = None) -> list[Any]:
        names = *self.classes, None
        return [names[one] for one in (prediction if belief is None else self.positions(prediction, belief)).tolist()]

    def is_referred(self, prediction: np.ndarray) -> np.ndarray | None:
        return None if self.refer_cost is None else prediction == len(self.classes)

    def is_flagged(self, prediction: np.ndarray) -> np.ndarray:
        """A referred case counts as flagged, since a person looks at it."""
        return np.asarray((prediction == self.positive) | (prediction == len(self.classes)))

    def softened_errors(self, record: Record) -> np.ndarray:
        """Returns them as if a near tie between answers were drawn by lot."""
        risks = self.risks(self.belief(record.logits)) + 1e-30
        chances = (risks.min(axis=1, keepdims=True) / risks) ** SHARPNESS
        return np.asarray((chances * self.decision_costs[record.labels]).sum(axis=1) / chances.sum(axis=1))

    def scores(self, record: Record, full: bool) -> Score:
        right = record.prediction == record.labels
        found = {"accuracy": record.mean(right)}
        if not full:
            return found
        counts = np.bincount(record.labels, record.weights)
        hits = np.bincount(record.labels, right if record.weights is None else right * record.weights)
        found["balanced_accuracy"] = float(np.mean(hits[counts > 0] / counts[counts > 0]))
        found["accuracy_se"] = standard_error(right, record.weights)
        found |= probability_scores(record)
        if (referred := self.is_referred(record.prediction)) is not None:
            found["referred"] = record.mean(referred)
            found |= {} if referred.all() else {"error_rate_unreferred": record.mean(~right, ~referred)}
        return found if self.positive is None else found | self._screening(record)

    def _screening(self, record: Record) -> Score:
        """Returns sensitivity, specificity and the predictive values that have a case behind them, with intervals."""
        ill, flagged, found = record.labels == self.positive, self.is_flagged(record.prediction), Score()
        groups = {"sensitivity": ill, "specificity": ~ill, "ppv": flagged, "npv": ~flagged}
        for name, among in ((name, among) for name, among in groups.items() if among.any()):
            weights = np.ones(among.sum()) if record.weights is None else record.weights[among] + 1e-30
            share = record.mean(ill == flagged, among)
            low, high = wilson(share, float(weights.sum() ** 2 / (weights.astype(float) ** 2).sum()))
            found |= {name: share, f"{name}_low": low, f"{name}_high": high}
        return found
