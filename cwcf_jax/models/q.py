"""A trained Q-network as plain arrays."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.models import layers as dense
from cwcf_jax.models.model import Moves, View
from cwcf_jax.problem.rules import Rules

KIND = "q_network"


@dataclasses.dataclass(frozen=True, eq=False)
class QModel:
    """Dense layers with ReLU between them. A dueling head is linear, so it is folded into the last one."""

    lambda_: float
    layers: dense.Layers

    @property
    def lambdas(self) -> tuple[float, ...]:
        return (self.lambda_,)

    def moves(self, rules: Rules, view: View, lambda_: float) -> Moves:
        problem, values, action_values = rules.problem, view.values, self.action_values(view.features(rules))
        if not np.isfinite(action_values).all():
            column = problem.columns[np.nanargmax(np.abs(values)) % len(problem.columns)]
            raise CwcfError(f"the value of {column!r} is far outside the range of the training data")
        class_values, test_values = action_values[:, : len(problem.classes)], action_values[:, problem.terminal_count :]
        kernel, bias = belief_map(problem.error_costs, len(problem.classes))
        probabilities = np.maximum(class_values @ kernel + bias, 0)
        gains = test_values - class_values.max(axis=1, keepdims=True) + lambda_ * rules.money(rules.prices(view.paid))
        action = np.where(view.legal, action_values, -np.inf).argmax(axis=1)
        return Moves(action, probabilities / probabilities.sum(axis=1, keepdims=True), test_values, gains)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"kind": KIND, "lambda": self.lambda_, "layers": len(self.layers)}, dense.to_arrays(self.layers)

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        return cls(entry["lambda"], dense.from_arrays(arrays))

    def action_values(self, observation: np.ndarray) -> np.ndarray:
        return np.asarray(dense.apply(self.layers, observation))


@functools.lru_cache(maxsize=8)
def belief_map(error_costs: tuple[tuple[float, ...], ...] | None, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias from Q to the distribution p that best explains Q(s, c) = −Σ p(y) × cost(y, c)."""
    costs, uniform = 1 - np.eye(count) if error_costs is None else np.array(error_costs), np.full(count, 1 / count)
    inverse = np.linalg.pinv((np.eye(count) - 1 / count) @ costs, rcond=1e-9)  # its shifts keep the sum at 1
    return -inverse, uniform - uniform @ costs @ inverse
