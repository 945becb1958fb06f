"""Growing a graph of promising questions, of which every small tree is a part.

Each state keeps its few best questions, and not only the best one, as in DPDT (Kohler et al., 2025). So a test can be
chosen for what the next question makes of it.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from cwcf_jax import Case, methods
from cwcf_jax.methods import LEAST_SHARED, Split, Task, whole_round
from cwcf_jax.methods.baselines import plans
from cwcf_jax.methods.protocol import thresholds

LEAST_LEAF = LEAST_SHARED  # rows, since the flowchart gives the count and the error rate of each leaf
LEAST_GAIN = 2.0  # nats over all rows of a state, which chance alone often brings
LOOKAHEAD_WORK, LOOKAHEAD_ROWS = 150, 3000  # The first bounds the columns to the power of the depth.
BUNDLES = (1, 2, 4, 7)  # further tests that may share a round with the one that is asked about


class Cut(NamedTuple):
    slot: int  # the column's place in the grid
    border: int  # the last bin that goes left
    gap_goes_left: bool


@dataclasses.dataclass(eq=False)
class Node:
    counts: np.ndarray  # [classes], by weight
    options: list["Option"]


class Option(NamedTuple):
    order: np.ndarray  # [tests]
    price: float
    cut: Cut
    children: tuple[Node, Node]


class Search:
    def __init__(self, task: Task, train: Split, columns: np.ndarray, breadths: Sequence[int]) -> None:
        """A state at depth d keeps `breadths[d]` questions, and is a leaf beyond the last."""
        self._rules, self._breadths, self._labels, self.columns = task.rules, breadths, train.labels, columns
        self.grid, self._tests = thresholds.grid(task, train.values, columns), task.rules.test_of_column[columns]
        self._weights = np.ones(len(train)) if train.weights is None else train.weights / train.weights.mean()
        # Questions are ranked as if the classes were more even, since a rare one is often what matters.
        prior = np.maximum(task.prior, 1e-9)
        emphasis = np.sqrt(task.problem.error_weights(prior)[1] / prior)
        self._emphasis = emphasis / (emphasis @ prior)
        self._blank = task.rules.blank[None]
        self._chains = [plans.with_prerequisites(task.rules, test, ()) for test in range(len(task.rules.free))]
        self.root = self._node(np.arange(len(train)), task.rules.case(self._blank), 0)

    def _node(self, rows: np.ndarray, case: Case, depth: int) -> Node:
        node = Node(np.bincount(self._labels[rows], self._weights[rows], len(self._emphasis)), [])
        if depth == len(self._breadths) or np.count_nonzero(node.counts) < 2 or len(rows) < 2 * LEAST_LEAF:
            return node
        for order, following, cut in self._questions(rows, case, depth):
            left = self._goes_left(rows, cut)
            children = self._node(rows[left], following, depth + 1), self._node(rows[~left], following, depth + 1)
            node.options.append(Option(order, float(self._rules.money(following.spent - case.spent)[0]), cut, children))
        return node

    def _questions(self, rows: np.ndarray, case: Case, depth: int) -> Iterator[tuple[np.ndarray, Case, Cut]]:
        """Yields in turn the best by gain, by gain for the price, and among what is known already."""
        gains, cuts = self._gains(rows)
        is_known, prices = case.seen[0, self._tests], case.relative_prices[0, self._tests]
        rankings = [gains / (0.3 + prices * ~is_known), gains, gains * is_known]
        queue = np.argsort(-np.array(rankings), axis=1, kind="stable").T.ravel().tolist()
        queue, breadth = [slot for slot in queue if gains[slot] > LEAST_GAIN], self._breadths[depth]
        if len(cuts) ** (depth + 1) <= LOOKAHEAD_WORK and depth + 1 < len(self._breadths) and breadth > 1:
            gate = self._gate(rows[:LOOKAHEAD_ROWS], cuts, 1 + prices * ~is_known)
            queue, breadth = [gate, *queue], breadth + (gate not in queue[:breadth])
        for slot in dict.fromkeys(queue):
            if not LEAST_LEAF <= self._goes_left(rows, cuts[slot]).sum() <= len(rows) - LEAST_LEAF:
                continue
            order = np.zeros_like(case.seen[0])
            order[self._chains[self._tests[slot]]] = True
            if (following := self._after(case, order := order & ~case.seen[0])) is None:
                continue
            yield order, following, cuts[slot]
            if order.any() and case.terms.rounds is not None:
                yield from self._bundles(rows, case, order, cuts[slot], breadth)
            if not (breadth := breadth - 1):
                return

    def _gate(self, rows: np.ndarray, cuts: list[Cut], prices: np.ndarray) -> int:
        """Returns the column that most raises the gain of the next question, though it may tell nothing itself."""
        sides = (self._goes_left(rows, cut) for cut in cuts)
        after = [sum(self._gains(rows[side])[0].max() for side in (left, ~left) if side.any()) for left in sides]
        return int(((np.array(after) - self._gains(rows)[0].max()) / prices).argmax())

    def _bundles(
        self, rows: np.ndarray, case: Case, order: np.ndarray, cut: Cut, breadth: int
    ) -> Iterator[tuple[np.ndarray, Case, Cut]]:
        """Yields the question again with more tests in its round, those that would help most after it."""
        left, tried = self._goes_left(rows, cut), {order.tobytes()}
        gains = self._gains(rows[left])[0] + self._gains(rows[~left])[0]
        ranked = self._tests[np.argsort(-gains / (0.3 + case.relative_prices[0, self._tests]), kind="stable")]
        others = [test for test in dict.fromkeys(ranked.tolist()) if not (order | case.seen[0])[test]]
        for count in sorted({min(count, len(others)) for count in (BUNDLES if breadth > 1 else BUNDLES[1:2])} - {0}):
            wider = order.copy()
            wider[[test for other in others[:count] for test in self._chains[other]]] = True
            # Also with only what those require, so that the next round can choose among them.
            keys = order | (wider & np.isin(np.arange(len(order)), self._rules.prerequisites.needed))
            for bundle in (wider & ~case.seen[0], keys & ~case.seen[0]):
                if bundle.tobytes() not in tried and (following := self._after(case, bundle)) is not None:
                    tried.add(bundle.tobytes())
                    yield bundle, following, cut

    def _after(self, case: Case, order: np.ndarray) -> Case | None:
        """Returns the case once it has the tests in a mask, if the rules allow that."""
        while (wanted := order[None] & ~case.seen).any():
            ready = wanted & case.legal_tests
            tests = ready & (ready.cumsum(axis=1) == 1) if case.terms.rounds is None else whole_round(case, ready * 1.0)
            if not tests.any():
                return None
            case = methods.receive(methods.order(case, tests), self._blank)
        return case

    def _goes_left(self, rows: np.ndarray, cut: Cut) -> np.ndarray:
        bins = self.grid.bins[rows, cut.slot]
        return np.asarray(np.where(bins > self.grid.raw.shape[1], cut.gap_goes_left, bins <= cut.border))

    def _gains(self, rows: np.ndarray) -> tuple[np.ndarray, list[Cut]]:
        """Returns each column's best fall in entropy, and the cut that brings it."""
        (slots, borders), classes = self.grid.raw.shape, len(self._emphasis)
        cells = (self._labels[rows, None] * slots + np.arange(slots)) * (borders + 2) + self.grid.bins[rows]
        counts = np.bincount(cells.ravel(), self._weights[rows].repeat(slots), classes * slots * (borders + 2))
        counts = counts.reshape(classes, slots, -1).astype(np.float32)
        present = counts[:, 0].any(axis=1)
        counts, emphasis = counts[present], self._emphasis[present, None, None, None].astype(np.float32)
        below, gaps, whole = counts[..., :borders].cumsum(axis=2), counts[..., -1:], counts.sum(axis=2, keepdims=True)
        left = np.stack([below, below + gaps] if gaps.any() else [below], axis=2)  # [classes, slots, sides, borders]
        right = np.maximum(whole[..., None] - left, 0)

        def entropy(part: np.ndarray) -> np.ndarray:
            weighted = part * emphasis
            return np.asarray(scipy.special.entr(weighted).sum(axis=0) - scipy.special.entr(weighted.sum(axis=0)))

        falls = entropy(whole[..., None]) - entropy(left) - entropy(right)
        sizes = left.sum(axis=0), right.sum(axis=0)
        falls = np.where((np.minimum(*sizes) >= LEAST_LEAF) & np.isfinite(self.grid.raw)[:, None], falls, 0)
        side, border = np.divmod(falls.reshape(slots, -1).argmax(axis=1), borders)
        # Where no row has a gap, one goes with the larger side.
        larger = (sizes[0] >= sizes[1])[np.arange(slots), side, border]
        sides = np.where(gaps.any(axis=(0, 2)), side, larger).astype(bool)
        return falls.max(axis=(1, 2)), list(map(Cut, range(slots), border.tolist(), sides.tolist()))
