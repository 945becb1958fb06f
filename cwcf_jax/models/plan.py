"""A fixed list of tests for every case, and a classifier on their results."""

import dataclasses
from typing import Any, Self

import numpy as np

from cwcf_jax.models import layers as dense
from cwcf_jax.models.model import Moves, View, cheapest_class
from cwcf_jax.problem.rules import Rules

KIND = "plan"


@dataclasses.dataclass(frozen=True, eq=False)
class PlanModel:
    order: np.ndarray  # the numbers of the tests
    layers: dense.Layers  # from an observation, or from its likeness to `centres`, to class logits
    centres: np.ndarray | None = None  # [centres, observation_size]: the support vectors of an RBF machine
    gamma: float = 0.0
    lambdas: tuple[float, ...] = ()

    def moves(self, rules: Rules, view: View, lambda_: float) -> Moves:
        problem = rules.problem
        wanted = view.legal[:, problem.terminal_count + self.order]
        buys = wanted.any(axis=1)
        probabilities = np.zeros((len(buys), len(problem.classes)))
        if len(rows := np.flatnonzero(~buys | view.explain)):
            probabilities[rows] = self._probabilities(rules, view.values[rows], view.seen[rows])
        action = cheapest_class(problem, probabilities)
        if buys.any():
            action[buys] = problem.terminal_count + self.order[wanted[buys].argmax(axis=1)]
        return Moves(action, probabilities)

    def _probabilities(self, rules: Rules, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """A planned test that could not be had counts as a gap."""
        values = np.where(seen[:, rules.test_of_column] | rules.gaps_are_known, values, np.nan)
        features = planned_features(rules, self.order, values)
        if self.centres is not None:
            features = likeness(features, self.centres, self.gamma)
        return np.asarray(dense.softmax(dense.apply(self.layers, features).astype(np.float64)))

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {"order": self.order} | dense.to_arrays(self.layers)
        centres = {} if self.centres is None else {"centres": self.centres}
        return {"kind": KIND, "lambdas": self.lambdas, "gamma": self.gamma}, arrays | centres

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        layers = dense.from_arrays(arrays)
        return cls(arrays["order"], layers, arrays.get("centres"), entry["gamma"], tuple(entry["lambdas"]))


def planned_features(rules: Rules, order: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The observations of rows `values` once the tests in `order` have been bought."""
    planned = np.tile(rules.free | np.isin(np.arange(len(rules.free)), order), (len(values), 1))
    return np.asarray(rules.observe(values if rules.problem.has_gaps else np.nan_to_num(values), planned))


def likeness(features: np.ndarray, centres: np.ndarray, gamma: float) -> np.ndarray:
    distances = (features**2).sum(axis=1)[:, None] - 2 * features @ centres.T + (centres**2).sum(axis=1)
    return np.asarray(np.exp(-gamma * np.maximum(distances, 0)))
