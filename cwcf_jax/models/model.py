"""What a policy asks of a trained model."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Array, Rules


class View(NamedTuple):
    """All that a model may see of a batch of cases."""

    values: Array  # [cases, columns], scaled: NaN for a gap that shows, and 0 for what has not been seen
    seen: Array  # [cases, tests]: free, bought, or known beforehand
    paid: Array  # [cases, tests]: free or bought. Only these have paid a group's set-up
    legal: Array  # [cases, actions]
    explain: bool = False  # whether probabilities are wanted for the cases that go on, too
    notes: np.ndarray | None = None  # from the cases' last moves. They only save work, and may always be left out

    def features(self, rules: Rules) -> Array:
        """The observations. A network that has no input for a gap gets the training mean in its place."""
        xp = self.values.__array_namespace__()
        return rules.observe(
            self.values if rules.problem.has_gaps else xp.where(xp.isnan(self.values), 0, self.values), self.seen
        )


class Moves(NamedTuple):
    action: np.ndarray  # [cases], legal
    probabilities: np.ndarray  # [cases, classes], from what is known so far
    # [cases, tests] each, from a model that weighs the tests against each other:
    ranking: np.ndarray | None = None  # higher is preferred
    gains: np.ndarray | None = None  # the error cost that buying a test, and going on from there, should save
    notes: np.ndarray | None = None  # [cases, ...]


def cheapest_class(problem: Problem, probabilities: Array) -> Array:
    """[cases]: the answer with the least expected error cost."""
    if problem.error_costs is None:
        return probabilities.argmax(axis=1)
    return (probabilities @ problem.error_matrix.astype(probabilities.dtype)).argmin(axis=1)


class Model(Protocol):
    @property
    def lambdas(self) -> tuple[float, ...]:
        """It serves these, and every λ between them."""

    def moves(self, rules: Rules, view: View, lambda_: float) -> Moves:
        """The next action in each case."""

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its entry in a policy file's header, with its `kind`, and its arrays."""
