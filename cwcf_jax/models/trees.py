"""Trees that buy a test when a case reaches a node that asks for it. A case pays for the union of its paths."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from cwcf_jax.models.layers import softmax
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.models.serialisation import Stored
from cwcf_jax.problem.rules import Array, Case, Rules

GAP = -1e13  # beyond any scaled value
NODES_AT_ONCE = 2**14  # so that the arrays of a walk stay in cache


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

    def outputs(self, values: Array) -> Array:
        """Returns the sum [cases, outputs] of the leaves that rows of `values` reach."""
        if not isinstance(values, np.ndarray):
            return self._outputs_by_level(values)
        is_inner = self.column >= 0
        if len(values) == 1:  # Asking every node at once takes fewer calls.
            value = values[0].take(self.column)
            left = (value <= self.threshold) | (np.isnan(value) & self.gap_goes_left)
            following, nodes = np.where(left, self.children[:, 0], self.children[:, 1]), self.roots
            while (going := is_inner.take(nodes)).any():
                nodes = np.where(going, following.take(nodes), nodes)
            return np.asarray(self.value.take(nodes, axis=0).sum(axis=0, keepdims=True))
        # A leaf leads to itself, and a node that sends gaps left reads a copy of the row in which they are −inf.
        following = np.where(is_inner[:, None], self.children[:, ::-1], np.arange(len(is_inner))[:, None])
        places = np.maximum(self.column, 0) + self.gap_goes_left * np.intp(values.shape[1])
        both, sums = np.hstack([values, np.where(np.isnan(values), -np.inf, values)]), []
        for rows in np.array_split(both, 1 + len(values) * len(self.roots) // NODES_AT_ONCE):
            nodes = np.tile(self.roots.astype(np.intp)[:, None], len(rows))  # Trees come first, for a quick sum.
            starts = np.arange(len(rows)) * both.shape[1]
            while is_inner.take(nodes).any():
                goes_left = rows.take(starts + places.take(nodes)) <= self.threshold.take(nodes)
                nodes = following.take(2 * nodes + goes_left)
            sums.append(self.value.take(nodes, axis=0).sum(axis=0))
        return np.concatenate(sums)

    def _outputs_by_level(self, values: Array) -> Array:
        """Takes as many steps as the deepest tree has, so that it can be traced. A leaf is its own child."""
        xp = values.__array_namespace__()
        children = np.where(self.column < 0, np.arange(len(self.column)), self.children.T)
        tables = np.maximum(self.column, 0), self.threshold, self.gap_goes_left, self.value, *children
        column, threshold, gap_goes_left, leaf, left, right = map(xp.asarray, tables)
        nodes = self.roots[None]
        for _ in range(max(len(self.layers()), 1)):
            value = xp.take_along_axis(values, column[nodes], axis=1)
            goes_left = (value <= threshold[nodes]) | (xp.isnan(value) & gap_goes_left[nodes])
            nodes = xp.where(goes_left, left[nodes], right[nodes])
        return leaf[nodes].sum(axis=1)

    def layers(self) -> list[np.ndarray]:
        """Returns the inner nodes at each depth."""
        layers, nodes = [], self.roots
        while len(nodes := nodes[self.column[nodes] >= 0]):
            layers.append(nodes)
            nodes = self.children[nodes].ravel()
        return layers

    def checked(self) -> "Trees":
        inner = np.flatnonzero(self.column >= 0)
        if (self.children[inner] <= inner[:, None]).any():
            raise ValueError("one of its trees has a loop")
        return self


def tree_inputs(case: Case) -> np.ndarray:
    """Returns the values for trees that see a case in any state: NaN is not known, and a gap is below every value."""
    return masked_inputs(case.values, case.known, case.rules.problem.has_gaps)


def masked_inputs(values: np.ndarray, known: np.ndarray, has_gaps: bool) -> np.ndarray:
    """`tree_inputs` for any columns of a case."""
    gaps = np.float32(GAP if has_gaps else np.nan)
    return np.where(known, np.where(np.isnan(values), gaps, values), np.float32(np.nan))


@dataclasses.dataclass(frozen=True, eq=False)
class TreeModel(Model):
    kind = "trees"
    uses_lambda = False

    # One classifier; or a gate, the classifier for a gate at or below 0, and the classifier for a gate above it.
    ensembles: tuple[Trees, ...]
    gives_logits: bool  # or else probabilities

    def start(self, case: Case) -> tuple[np.ndarray, ...]:
        """Returns, for each ensemble, each case's node in every tree."""
        return tuple(np.tile(trees.roots, (len(case.values), 1)) for trees in self.ensembles)

    def decide(self, case: Case, lambda_: float) -> Choice:
        rules, problem, count, known = case.rules, case.rules.problem, len(case.values), case.known
        nodes = tuple(part.copy() for part in case.cache or self.start(case))
        for_sale = np.pad(rules.columns_of(case.legal_tests), ((0, 0), (0, 1)))
        wanted, outputs = np.full(count, -1), np.zeros((count, len(problem.classes)))

        def advance(number: int, rows: np.ndarray) -> None:
            trees = self.ensembles[number]
            nodes[number][rows] = reached = trees.descend(nodes[number][rows], case.values[rows], known[rows])
            asks = np.take_along_axis(for_sale[rows], trees.column[reached], axis=1)
            first = trees.column[reached[np.arange(len(rows)), asks.argmax(axis=1)]]
            wanted[rows] = np.where((wanted[rows] < 0) & asks.any(axis=1), first, wanted[rows])

        classifier = np.zeros(count, int)
        if len(self.ensembles) > 1:
            advance(0, np.arange(count))
            rows = np.flatnonzero((wanted < 0) | (count == 1))
            classifier[:] = -1
            classifier[rows] = 1 + (self.ensembles[0].value[nodes[0][rows], 0].sum(axis=1) > 0)
        for number in np.unique(classifier[classifier >= 0]).tolist():
            advance(number, np.flatnonzero(classifier == number))
            rows = np.flatnonzero((classifier == number) & ((wanted < 0) | (count == 1)))
            outputs[rows] = self.ensembles[number].value[nodes[number][rows]].sum(axis=1)

        probabilities = softmax(outputs if self.gives_logits else np.log(np.maximum(outputs, 1e-12)))
        buying = problem.terminal_count + rules.test_of_column[wanted]
        return Choice(
            np.where(wanted < 0, problem.target.best_ending(probabilities), buying), probabilities, cache=nodes
        )

    def to_stored(self) -> Stored:
        entry = {"ensembles": len(self.ensembles), "logits": self.gives_logits}
        numbered = enumerate(self.ensembles)
        return entry, {f"{name}{n}": array for n, trees in numbered for name, array in trees._asdict().items()}

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        ensembles = [Trees(*(arrays[f"{name}{n}"] for name in Trees._fields)) for n in range(entry["ensembles"])]
        return cls(tuple(trees.checked() for trees in ensembles), entry["logits"])
