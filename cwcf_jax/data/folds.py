"""Cross-validation folds, and drawing rows by their weights."""

import dataclasses

import numpy as np

from cwcf_jax.data.dataset import Dataset, Split

MOST_STRATA = 10
MOST_VALIDATED = 10_000  # out-of-fold rows; more would slow every evaluation and change no choice


def strata(labels: np.ndarray) -> np.ndarray:
    """Returns [rows] of small integers: the classes, or for labels [rows, n] quantile bins of their sum."""
    if labels.ndim == 1 and labels.dtype.kind != "f":
        return labels
    total = labels.reshape(len(labels), -1).sum(axis=1)
    count = int(np.clip(len(total) // 25, 1, MOST_STRATA))
    return np.unique(np.searchsorted(np.quantile(total, np.arange(1, count) / count), total), return_inverse=True)[1]


def assign(labels: np.ndarray, groups: np.ndarray | None, count: int) -> np.ndarray:
    """Returns each row's fold. Classes are dealt out evenly, and a group stays together."""
    _, first, group = np.unique(
        np.arange(len(labels)) if groups is None else groups, return_index=True, return_inverse=True
    )
    order = np.lexsort((np.random.RandomState(0).permutation(len(first)), strata(labels)[first]))
    return np.asarray((np.argsort(order) % count)[group], np.int32)


def most_folds(split: Split) -> int:
    """Returns how many folds can each have a row that counts."""
    counted = split if split.weights is None else split.take(split.weights > 0)
    return len(counted if counted.groups is None else np.unique(counted.groups))


def cross_validated(dataset: Dataset, count: int, held_out: int) -> Dataset:
    """Deals the training rows into folds, of which the first `held_out` each have a model that does not see them.

    Validation rows that were drawn at random join the training rows, and those folds take their place.
    """
    train = dataset.splits["train"]
    if dataset.may_pool:
        train = train.joined(dataset.splits["validation"])
        train = train.take(np.random.RandomState(0).permutation(len(train)))
    train = dataclasses.replace(train, folds=(folds := assign(train.labels, train.groups, count)))
    validation = train.take(folds < held_out).head(MOST_VALIDATED) if dataset.may_pool else dataset.splits["validation"]
    splits = dataset.splits | {"train": train, "validation": validation}
    return dataclasses.replace(dataset, splits=splits, source=dataset.as_drawn)


def by_weight(weights: np.ndarray, count: int) -> np.ndarray:
    """Returns `count` row numbers, each row as nearly in proportion to its weight as can be."""
    ends = np.cumsum(weights + 1e-30, dtype=np.float64)
    return np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])


def resampled(split: Split) -> Split:
    """Returns rows that repeat by their weights, for a method that knows of none."""
    if split.weights is None:
        return split
    rows = by_weight(split.weights, len(split) * int(np.clip(20_000 // len(split), 1, 4)))
    return dataclasses.replace(split.take(np.random.RandomState(0).permutation(rows)), weights=None)
