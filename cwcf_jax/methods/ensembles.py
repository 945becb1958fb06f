"""Building the arrays of an ensemble."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cwcf_jax.models.trees import GAP, Trees


def tree(column: Any, threshold: Any, gap_goes_left: Any, children: Any, value: Any) -> Trees:
    """One tree, with its root first and each node before its children."""
    exact = np.asarray(threshold, np.float64).clip(-3e38, 3e38)
    rounded = exact.astype(np.float32)  # down, so that every float32 stays on its side
    rounded = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    indices = np.zeros(1, np.int32), np.maximum(column, -1).astype(np.int32)
    return Trees(*indices, rounded, np.array(gap_goes_left, bool), np.array(children, np.int32), np.array(value, "f"))


def of_forest(forest: Any, output_count: int) -> Trees:
    """Returns a forest of scikit-learn's, whose trees sum to the class probabilities or to the numbers."""
    parts = []
    for grown in (estimator.tree_ for estimator in forest.estimators_):
        value = grown.value[:, :, 0]
        if hasattr(forest, "classes_"):
            value, shares = np.zeros((grown.node_count, output_count)), grown.value[:, 0]
            value[:, forest.classes_] = shares / shares.sum(axis=1, keepdims=True)
        children = np.maximum(np.stack([grown.children_left, grown.children_right], axis=1), 0)
        value = value / len(forest.estimators_)
        parts.append(tree(grown.feature, grown.threshold, grown.missing_go_to_left, children, value))
    return joined(parts)


def between_rows(trees: Trees, values: np.ndarray) -> Trees:
    """Returns the trees with thresholds that tell no row's value. Each of `values` [rows, columns] keeps its path."""
    threshold = trees.threshold.copy()
    for column in np.unique(trees.column[trees.column >= 0]):
        nodes = trees.column == column
        threshold[nodes] = between_values(threshold[nodes], values[:, column])
    return trees._replace(threshold=threshold)


def between_values(thresholds: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Moves each threshold to a round binary number near the middle of the gap between values in which it lies.

    Learners split at a value, or halfway between two, and from a few such splits the values can be solved for.
    """
    distinct = np.unique(column[~np.isnan(column)])
    low = distinct[:-1].astype(np.float64)
    high = distinct[1:]
    step = np.ldexp(1.0, np.frexp(high - low)[1] - 2)  # from a quarter to a half of the gap
    inside = (np.round((low + high) / 2 / step) * step).astype(np.float32)
    inside = np.where(inside < high, inside, distinct[:-1])  # Neighbouring float32s leave no room.
    # A split beyond either end only tells blanks from values.
    below = np.searchsorted(distinct, thresholds, "right")
    return np.where(below > 0, np.append(inside, np.float32(-GAP))[below - 1], thresholds)


def constant(value: np.ndarray) -> Trees:
    return tree([-1], [0], [False], [[0, 0]], [value])


def joined(parts: Sequence[Trees]) -> Trees:
    starts = np.cumsum([0, *(len(part.column) for part in parts[:-1])]).tolist()
    moved = [
        part._replace(roots=part.roots + start, children=part.children + start)
        for part, start in zip(parts, starts, strict=True)
    ]
    return Trees(*map(np.concatenate, zip(*moved, strict=True)))


def cut(trees: Trees, splits: np.ndarray) -> Trees:
    """Only the nodes in `splits`, which holds the ancestors of each, keep their children."""
    kept = np.zeros(len(splits), bool)
    kept[trees.roots] = kept[trees.children[splits]] = True
    number = (np.cumsum(kept) - 1).astype(np.int32)
    trees = trees._replace(column=np.where(splits, trees.column, -1), children=number[trees.children] * splits[:, None])
    return Trees(number[trees.roots], *(field[kept] for field in trees[1:]))
