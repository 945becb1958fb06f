"""A fixed list of tests for every case, and a classifier on their results."""

import dataclasses
from typing import Any, Self

import numpy as np

from cwcf_jax.models import layers as dense
from cwcf_jax.models.model import GreedyModel
from cwcf_jax.models.serialisation import Stored
from cwcf_jax.problem.rules import Case, Rules


@dataclasses.dataclass(frozen=True, eq=False)
class PlanModel(GreedyModel):
    kind = "plan"
    uses_lambda = False

    order: np.ndarray  # the numbers of the tests
    layers: dense.Layers  # from an observation, or from its likeness to `centres`, to class logits
    centres: np.ndarray | None = None  # [centres, observation_size]: the support vectors of an RBF machine
    gamma: float = 0.0

    @property
    def holds_rows(self) -> bool:
        return self.centres is not None

    def predict(self, case: Case) -> np.ndarray:
        """Returns the logits. A planned test that could not be had counts as a gap, unless gaps show beforehand."""
        lacking = np.float32(0 if case.rules.gaps_are_known else np.nan)
        features = planned_features(case.rules, self.order, np.where(case.known, case.values, lacking))
        if self.centres is not None:
            features = likeness(features, self.centres, self.gamma)
        return np.asarray(dense.apply(self.layers, features))

    def acquire(self, case: Case, lambda_: float) -> np.ndarray:
        return priorities(self.order, case)

    def to_stored(self) -> Stored:
        centres = {} if self.centres is None else {"centres": self.centres}
        return {"gamma": self.gamma}, {"order": self.order} | dense.to_arrays(self.layers) | centres

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        return cls(arrays["order"], dense.from_arrays(arrays), arrays.get("centres"), entry["gamma"])


def priorities(order: np.ndarray, case: Case) -> np.ndarray:
    """Returns scores [cases, tests] under which a greedy model buys the tests in `order`, and no other."""
    priority = np.full(len(case.rules.free), -np.inf, np.float32)
    priority[order] = np.arange(len(order), 0, -1)
    return np.broadcast_to(priority, case.seen.shape)


def planned_features(rules: Rules, order: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the observations of rows `values` once the tests in `order` have been bought."""
    planned = np.tile(rules.free | np.isin(np.arange(len(rules.free)), order), (len(values), 1))
    return np.asarray(rules.features(values, planned))


def likeness(features: np.ndarray, centres: np.ndarray, gamma: float) -> np.ndarray:
    distances = (features**2).sum(axis=1)[:, None] - 2 * features @ centres.T + (centres**2).sum(axis=1)
    return np.asarray(np.exp(-gamma * np.maximum(distances, 0)))
