"""What a finished policy should expect in service, at each of its values of λ."""

import dataclasses
from typing import Any

import numpy as np

from cwcf_jax.data.dataset import Dataset, Split
from cwcf_jax.runtime import expectations
from cwcf_jax.runtime.replay import Conditions
from cwcf_jax.runtime.saved import SavedPolicy

MOST_ROWS, ROWS_ELSEWHERE = 5000, 1500  # at the chosen λ, and at each of the others


def of(saved: SavedPolicy, dataset: Dataset, points: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Returns a summary for each λ. Test rows come first, and only they give the errors."""
    if saved.problem.has_external:
        return None
    many, few = (_held_out(dataset.as_drawn.splits, most) for most in (MOST_ROWS, ROWS_ELSEWHERE))
    summaries = {
        way: expectations.summarise(saved, way, many if way.lambda_ == saved.chosen_lambda else few)
        for point in points
        for way in expectations.ways_to_meet_gaps(saved, Conditions(point["lambda"]))
    }
    return expectations.Expectations(expectations.columns_of(saved, many), summaries).to_json()


def _held_out(splits: dict[str, Split], most: int) -> expectations.Rows:
    train = splits["train"]
    group_size = 1.0 if train.groups is None else len(train) / len(np.unique(train.groups))
    rows = _grouped(splits["validation"], group_size, 0)
    if fresh := len(splits.get("test", ())):
        rows = _grouped(splits["test"], group_size, len(rows)).joined(rows)
    # Evenly spread, since a file's test rows may be sorted.
    chosen = np.linspace(0, fresh - 1, most).astype(int) if fresh > most else np.arange(min(len(rows), most))
    rows = rows.take(chosen)
    assert rows.groups is not None
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    labels = np.where(chosen < fresh, rows.labels, -1)
    return expectations.Rows(rows.values, labels, weights, rows.groups, rows.stakes, group_size)


def _grouped(split: Split, group_size: float, first: int) -> Split:
    """Numbers the groups of a split that has no numbers, as if they were as large as those of the training rows."""
    if split.groups is not None and np.ptp(split.groups):
        return split
    return dataclasses.replace(split, groups=-1 - first - (np.arange(len(split)) // group_size).astype(int))
