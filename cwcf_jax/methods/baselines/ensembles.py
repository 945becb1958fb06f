"""Building the arrays of an ensemble."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cwcf_jax.models.trees import Trees


def tree(column: Any, threshold: Any, gap_goes_left: Any, children: Any, value: Any) -> Trees:
    """One tree, with its root first and each node before its children."""
    exact = np.asarray(threshold, np.float64).clip(-3e38, 3e38)
    rounded = exact.astype(np.float32)  # down, so that every float32 stays on its side
    rounded = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    indices = np.zeros(1, np.int32), np.maximum(column, -1).astype(np.int32)
    return Trees(*indices, rounded, np.array(gap_goes_left, bool), np.array(children, np.int32), np.array(value, "f"))


def constant(value: np.ndarray) -> Trees:
    return tree([-1], [0], [False], [[0, 0]], [value])


def joined(parts: Sequence[Trees]) -> Trees:
    starts = np.cumsum([0, *(len(part.column) for part in parts[:-1])]).tolist()
    moved = [
        part._replace(roots=part.roots + start, children=part.children + start)
        for part, start in zip(parts, starts, strict=True)
    ]
    return Trees(*map(np.concatenate, zip(*moved, strict=True)))


def layers_of(trees: Trees) -> list[np.ndarray]:
    """The inner nodes at each depth."""
    layers, nodes = [], trees.roots
    while len(nodes := nodes[trees.column[nodes] >= 0]):
        layers.append(nodes)
        nodes = trees.children[nodes].ravel()
    return layers


def cut(trees: Trees, splits: np.ndarray) -> Trees:
    """Only the nodes in `splits`, which holds the ancestors of each, keep their children."""
    kept = np.zeros(len(splits), bool)
    kept[trees.roots] = kept[trees.children[splits]] = True
    number = (np.cumsum(kept) - 1).astype(np.int32)
    trees = trees._replace(column=np.where(splits, trees.column, -1), children=number[trees.children] * splits[:, None])
    return Trees(number[trees.roots], *(field[kept] for field in trees[1:]))
