"""A flowchart: order these tests, and go one way or the other by one result."""

import dataclasses
from typing import Any, Self

import numpy as np

from cwcf_jax.models import serialisation
from cwcf_jax.models.model import Choice, Model, whole_round
from cwcf_jax.models.trees import Trees
from cwcf_jax.problem.rules import Case, Rules


@dataclasses.dataclass(frozen=True, eq=False)
class ProtocolModel(Model):
    """Each array has one entry per node. The root is the first, and a node comes before its children."""

    kind = "protocol"
    uses_lambda = False

    orders: np.ndarray  # [nodes, tests]: what is ordered on arrival
    column: np.ndarray  # −1 at a leaf
    threshold: np.ndarray  # scaled; a value at or below it goes left
    raw_threshold: np.ndarray  # the same in the column's own units, less any offset
    gap_goes_left: np.ndarray  # so does a result that could not be had
    children: np.ndarray  # [nodes, 2]
    counts: np.ndarray  # [nodes, classes]: the training rows that arrive
    answer: np.ndarray

    def decide(self, case: Case, lambda_: Any) -> Choice:
        problem, node = case.rules.problem, self._walk(case)[0]
        wanted = self.orders[node] & case.legal_tests
        order = None if case.terms.rounds is None else whole_round(case, wanted.astype(float))
        action = np.where(wanted.any(axis=1), problem.terminal_count + wanted.argmax(axis=1), self.answer[node])
        smoothed = self.counts[node] + self.counts[0] / self.counts[0].sum()
        return Choice(action, smoothed / smoothed.sum(axis=1, keepdims=True), tests=order)

    def columns_read(self, case: Case) -> np.ndarray:
        """Returns the mask [cases, columns] of the questions that each case has passed."""
        return self._walk(case)[1]

    def _walk(self, case: Case) -> tuple[np.ndarray, np.ndarray]:
        """Returns the node [cases] at which each case waits or ends, and the columns that led it there."""
        each, legal, tree = np.arange(len(case.values)), case.legal_tests, self._tree
        node = np.zeros(len(each), np.int32)
        read = np.zeros(case.values.shape, bool)
        values = np.where(case.known, case.values, np.float32(np.nan))
        while (moves := (self.column[node] >= 0) & ~(self.orders[node] & legal).any(axis=1)).any():
            read[each, self.column[node]] |= moves
            node = np.where(moves, tree.child(node, values[each, self.column[node]]), node)
        return node, read

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        model = cls(**serialisation.restore_fields(entry, arrays, rules))
        model._tree.checked()
        return model

    @property
    def _tree(self) -> Trees:
        return Trees(np.zeros(1, np.int32), self.column, self.threshold, self.gap_goes_left, self.children, self.counts)
