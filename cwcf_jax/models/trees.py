"""Trees that buy a test when a case reaches a node that asks for it. A case pays for the union of its paths."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from cwcf_jax.models.layers import softmax
from cwcf_jax.models.model import Moves, View, cheapest_class
from cwcf_jax.problem.rules import Rules

KIND = "trees"


class Trees(NamedTuple):
    """An ensemble. Each field but the first has one entry per node."""

    roots: np.ndarray
    column: np.ndarray  # −1 at a leaf
    threshold: np.ndarray  # a value at or below it goes left
    gap_goes_left: np.ndarray
    children: np.ndarray  # [nodes, 2]
    value: np.ndarray  # [nodes, outputs], summed over the trees. An inner node's serves a case that cannot go on

    def child(self, node: np.ndarray, value: np.ndarray) -> np.ndarray:
        left = (value <= self.threshold[node]) | (np.isnan(value) & self.gap_goes_left[node])
        return np.asarray(self.children[node, 1 - left])

    def descend(self, nodes: np.ndarray, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Moves `nodes` [cases, trees] down, as far as the `known` [cases, columns] allow."""
        nodes, known = nodes.copy(), np.pad(known, ((0, 0), (0, 1)))  # a leaf's −1 is never known
        case, tree = np.nonzero(np.take_along_axis(known, self.column[nodes], axis=1))
        while len(case):
            node = nodes[case, tree]
            nodes[case, tree] = node = self.child(node, values[case, self.column[node]])
            going = known[case, self.column[node]]
            case, tree = case[going], tree[going]
        return nodes


@dataclasses.dataclass(frozen=True, eq=False)
class TreeModel:
    # One classifier; or a gate, the classifier for a gate at or below 0, and the classifier for a gate above it.
    ensembles: tuple[Trees, ...]
    gives_logits: bool  # or else probabilities
    lambdas: tuple[float, ...] = ()

    def moves(self, rules: Rules, view: View, lambda_: float) -> Moves:
        """The notes are each case's node in every tree."""
        problem, count = rules.problem, len(view.values)
        roots = [trees.roots for trees in self.ensembles]
        notes = np.tile(np.concatenate(roots), (count, 1)) if view.notes is None else view.notes.copy()
        nodes = np.split(notes, np.cumsum([len(part) for part in roots[:-1]]), axis=1)
        known = view.seen[:, rules.test_of_column] | (np.isnan(view.values) & rules.gaps_are_known)
        for_sale = np.pad(view.legal[:, problem.terminal_count + rules.test_of_column], ((0, 0), (0, 1)))
        wanted, outputs = np.full(count, -1), np.zeros((count, len(problem.classes)))

        def advance(number: int, rows: np.ndarray) -> None:
            trees = self.ensembles[number]
            nodes[number][rows] = reached = trees.descend(nodes[number][rows], view.values[rows], known[rows])
            asks = np.take_along_axis(for_sale[rows], trees.column[reached], axis=1)
            first = trees.column[reached[np.arange(len(rows)), asks.argmax(axis=1)]]
            wanted[rows] = np.where((wanted[rows] < 0) & asks.any(axis=1), first, wanted[rows])

        classifier = np.zeros(count, int)
        if len(self.ensembles) > 1:
            advance(0, np.arange(count))
            rows = np.flatnonzero((wanted < 0) | view.explain)
            classifier[:] = -1
            classifier[rows] = 1 + (self.ensembles[0].value[nodes[0][rows], 0].sum(axis=1) > 0)
        for number in np.unique(classifier[classifier >= 0]).tolist():
            advance(number, np.flatnonzero(classifier == number))
            rows = np.flatnonzero((classifier == number) & ((wanted < 0) | view.explain))
            outputs[rows] = self.ensembles[number].value[nodes[number][rows]].sum(axis=1)

        probabilities = softmax(outputs if self.gives_logits else np.log(np.maximum(outputs, 1e-12)))
        buying = problem.terminal_count + rules.test_of_column[wanted]
        return Moves(np.where(wanted < 0, cheapest_class(problem, probabilities), buying), probabilities, notes=notes)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        entry = {"kind": KIND, "lambdas": self.lambdas, "ensembles": len(self.ensembles), "logits": self.gives_logits}
        numbered = enumerate(self.ensembles)
        return entry, {
            f"{name}{number}": array for number, trees in numbered for name, array in trees._asdict().items()
        }

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        ensembles = [Trees(*(arrays[f"{name}{n}"] for name in Trees._fields)) for n in range(entry["ensembles"])]
        for trees in ensembles:
            inner = np.flatnonzero(trees.column >= 0)
            if (trees.children[inner] <= inner[:, None]).any():
                raise ValueError("one of its trees has a loop")
        return cls(tuple(ensembles), entry["logits"], tuple(entry["lambdas"]))
