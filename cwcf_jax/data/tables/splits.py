"""Splits that keep each group's rows together: seeded ones that keep the classes' shares, or by time."""

import numpy as np

HELD_OUT_SHARE = 0.2
MOST_HELD_OUT = 50_000  # rows in a split; more would slow every evaluation and sharpen no figure that matters


def draw(labels: np.ndarray, groups: np.ndarray | None, held_out: list[str], seed: int) -> dict[str, np.ndarray]:
    """Row numbers for `train`, shuffled, and for each split in `held_out`, in order. Every class has a training row."""
    random = np.random.RandomState(seed)
    # By first appearance, so that the split does not depend on how groups are spelled.
    _, first_rows, groups = np.unique(
        np.arange(len(labels)) if groups is None else groups, return_index=True, return_inverse=True
    )
    groups = np.argsort(np.argsort(first_rows))[groups]
    sizes, rarity = np.bincount(groups), np.argsort(np.argsort(np.bincount(labels), kind="stable"))
    strata = np.full(len(sizes), len(rarity))  # a group belongs to its rarest class
    np.minimum.at(strata, groups, rarity[labels])

    edges = _edges(len(labels), len(held_out))
    split_of, order = np.zeros(len(sizes), int), random.permutation(len(sizes))
    order = order[np.argsort(strata[order], kind="stable")]
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        middles = (np.cumsum(sizes[members]) - sizes[members] / 2) / sizes[members].sum()
        split_of[members[1:]] = np.searchsorted(edges, middles[1:])
    return _rows(split_of[groups], held_out, random)


def by_time(times: np.ndarray, groups: np.ndarray | None, held_out: list[str], seed: int) -> dict[str, np.ndarray]:
    """Like `draw`, but `held_out` takes the latest rows. Equal times stay together, and a group goes by its latest."""
    if groups is not None:
        latest = np.full(groups.max() + 1, -np.inf)
        np.maximum.at(latest, groups, times)
        times = latest[groups]
    _, moments, sizes = np.unique(times, return_inverse=True, return_counts=True)
    starts = np.searchsorted((np.cumsum(sizes) - sizes / 2) / len(times), _edges(len(times), len(held_out)), "right")
    # Each split gets a time of its own, even where a few times have most of the rows.
    steps = np.arange(len(held_out))
    starts = np.maximum.accumulate(np.maximum(np.minimum(starts - steps, len(sizes) - len(held_out)), 1)) + steps
    return _rows(np.searchsorted(starts, moments, "right"), held_out, np.random.RandomState(seed))


def _edges(count: int, splits: int) -> np.ndarray:
    """Returns the shares of the rows at which each held-out split begins."""
    return 1 - min(HELD_OUT_SHARE, MOST_HELD_OUT / count) * np.arange(splits, 0, -1)


def _rows(split_of: np.ndarray, held_out: list[str], random: np.random.RandomState) -> dict[str, np.ndarray]:
    train, *rest = (np.flatnonzero(split_of == number) for number in range(1 + len(held_out)))
    return {"train": random.permutation(train)} | dict(zip(held_out, rest, strict=True))
