"""Regression trees whose splits pay for a test the first time that any tree uses it (Xu et al., 2012).

No library lets two ensembles share what has been paid for, so the trees are grown here, on histograms.
"""

from typing import Any

import numpy as np

from cwcf_jax.methods import Task, ensembles
from cwcf_jax.models.trees import Trees

BINS = 32
TREE_CELLS = 500_000  # of the rows that are drawn for one tree
LEAST_TREE_ROWS = 2000
L2 = 5.0  # on a leaf's value


class Grower:
    def __init__(self, task: Task, values: np.ndarray, depth: int, seed: int) -> None:
        self._depth, self._random = depth, np.random.default_rng(seed)
        self._test_of_column = task.rules.test_of_column
        self._edges = np.zeros((values.shape[1], BINS - 1), np.float32)
        self._bins = np.zeros(values.shape, np.uint8)  # a gap gets the bin after the last
        for number, column in enumerate(values.T):
            if len(known := column[~np.isnan(column)]):
                distinct, shares = np.unique(known), np.arange(1, BINS) / BINS
                # Half at quantiles of the rows and half of the distinct values, so that rare values get edges too.
                edges = [np.quantile(part, shares[n::2], method="lower") for n, part in enumerate((known, distinct))]
                self._edges[number] = ensembles.between_values(np.sort(np.concatenate(edges)), known)
            self._bins[:, number] = np.where(np.isnan(column), BINS, np.searchsorted(self._edges[number], column))

    def grow(
        self, gradient: np.ndarray, hessian: np.ndarray, tolls: np.ndarray, rate: float
    ) -> tuple[Trees, np.ndarray]:
        """A Newton step for `gradient` [rows, outputs] and `hessian` [rows], and its value for each row.

        A split must lower the mean loss by more than its test's toll, which is then set to 0 in `tolls` [tests].
        """
        count, columns = len(self._bins), len(self._edges)
        drawn = self._random.permutation(count)[: max(TREE_CELLS // columns, LEAST_TREE_ROWS)]
        bins, sums = self._bins[drawn], np.concatenate([gradient[drawn], hessian[drawn, None]], axis=1)
        cells = bins + np.arange(columns) * (BINS + 1)

        def histogram(rows: np.ndarray) -> np.ndarray:
            flat = cells[rows].ravel()
            parts = [np.bincount(flat, np.repeat(part, columns), columns * (BINS + 1)) for part in sums[rows].T]
            return np.stack(parts, axis=1).reshape(columns, BINS + 1, -1)

        nodes = [(0, np.arange(len(drawn)), np.arange(count), histogram(np.arange(len(drawn))))]
        fields, outputs = list[tuple[Any, ...]](), np.zeros(gradient.shape, np.float32)
        for depth, rows, everyone, totals in nodes:  # children are appended on the way
            total = totals[0].sum(axis=0)
            value = -rate * total[:-1] / (total[-1] + L2)
            split = self._best_split(totals, tolls, len(drawn)) if depth < self._depth else None
            if split is None:
                fields.append((-1, 0.0, False, (0, 0), value))
                outputs[everyone] = value
                continue
            gap_left, column, edge = split
            tolls[self._test_of_column[column]] = 0
            fields.append((column, self._edges[column, edge], gap_left, (len(nodes), len(nodes) + 1), value))
            goes_left = np.append(np.arange(BINS) <= edge, bool(gap_left))
            left, all_left = goes_left[bins[rows, column]], goes_left[self._bins[everyone, column]]
            mostly_left = 2 * left.sum() > len(left)
            smaller = histogram(rows[left != mostly_left])
            for side in (True, False):
                own = totals - smaller if side == mostly_left else smaller
                nodes.append((depth + 1, rows[left == side], everyone[all_left == side], own))
        return ensembles.tree(*zip(*fields, strict=True)), outputs

    def _best_split(self, totals: np.ndarray, tolls: np.ndarray, count: int) -> tuple[int, int, int] | None:
        def score(sums: np.ndarray) -> np.ndarray:
            return np.asarray((sums[..., :-1] ** 2).sum(axis=-1) / (sums[..., -1] + L2) / (2 * count))

        below, whole = np.cumsum(totals[:, : BINS - 1], axis=1), totals[0].sum(axis=0)
        left = np.stack([below, below + totals[:, BINS:]])
        gains = score(left) + score(whole - left) - score(whole) - tolls[self._test_of_column][:, None]
        gap_left, column, edge = map(int, np.unravel_index(gains.argmax(), gains.shape))
        return (gap_left, column, edge) if gains.max() > 1e-9 else None
