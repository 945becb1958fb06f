"""A trained Q-network as plain arrays."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from cwcf_jax.models import layers as dense
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.models.serialisation import Stored
from cwcf_jax.models.waves import NO_WAVES, Waves
from cwcf_jax.problem.rules import Array, Case, Rules


@dataclasses.dataclass(frozen=True, eq=False)
class QModel(Model):
    """Dense layers with ReLU between them. A dueling head is linear, so it is folded into the last one."""

    kind = "q_network"
    traceable = True

    layers: dense.Layers
    horizon: int = 0  # the most tests that a case buys; 0 is no limit
    waves: Waves = NO_WAVES

    def decide(self, case: Case, lambda_: Array) -> Choice:
        return choose(within(case, self.horizon), dense.apply(self.layers, self.waves.widen(case.features)), lambda_)

    def to_stored(self) -> Stored:
        return {"horizon": self.horizon} if self.horizon else {}, dense.to_arrays(self.layers) | self.waves.to_arrays()

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        return cls(dense.from_arrays(arrays), entry.get("horizon", 0), Waves.from_arrays(arrays))


def within(case: Case, horizon: int) -> Case:
    """Returns the case with no test legal once it has bought so many. A hand-over stays as it was."""
    if not horizon:
        return case
    bought = case.paid.sum(axis=-1) - int(case.rules.free.sum())
    return case.replace(rounds=bought, terms=case.terms._replace(rounds=np.int32(horizon)))


def choose(case: Case, action_values: Array, lambda_: Array) -> Choice:
    """Returns the legal action with the highest of the values [cases, actions], and the belief that they imply."""
    xp, problem = action_values.__array_namespace__(), case.rules.problem
    class_values, test_values = action_values[:, : len(problem.classes)], action_values[:, problem.terminal_count :]
    kernel, bias = belief_map(problem.error_costs, len(problem.classes))
    belief = xp.maximum(class_values @ kernel + bias[None], 0)
    gains = test_values - class_values.max(axis=1, keepdims=True) + lambda_ * case.prices
    action = xp.where(case.legal, action_values, -xp.inf).argmax(axis=1)
    return Choice(action, belief / belief.sum(axis=1, keepdims=True), class_values, test_values, gains)


@functools.lru_cache(maxsize=8)
def belief_map(error_costs: tuple[tuple[float, ...], ...] | None, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias from Q to the distribution p that best explains Q(s, c) = −Σ p(y) × cost(y, c)."""
    costs, uniform = 1 - np.eye(count) if error_costs is None else np.array(error_costs), np.full(count, 1 / count)
    inverse = np.linalg.pinv((np.eye(count) - 1 / count) @ costs, rcond=1e-9)  # its shifts keep the sum at 1
    return -inverse, uniform - uniform @ costs @ inverse
