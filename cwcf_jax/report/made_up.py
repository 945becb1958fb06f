"""Made-up cases, which are typical of a group of rows and show no value that belongs to one of them."""

from collections.abc import Sequence

import numpy as np

from cwcf_jax.data.dataset import Split
from cwcf_jax.methods.protocol.thresholds import roundest
from cwcf_jax.problem.scaling import LEAST_SHARED
from cwcf_jax.runtime.saved import SavedPolicy

MIDDLES = ((0.4, 0.6), (0.5, 0.7), (0.3, 0.5), (0.25, 0.75))  # quantiles, between which a round value is sought


def cases(saved: SavedPolicy, groups: Sequence[Split], everyone: Sequence[Split]) -> Split:
    """Returns one case for each of the `groups`. Each value is one that no row of `everyone` has, or that many have."""
    values = np.zeros((len(groups), len(saved.problem.columns)), np.float32)
    for column in range(values.shape[1]):
        whole = np.concatenate([split.values[:, column] for split in everyone])
        values[:, column] = [_typical(saved, column, group.values[:, column], whole) for group in groups]
    labels = np.array([np.bincount(group.labels).argmax() for group in groups])
    external = np.array([np.bincount(group.external).argmax() for group in groups])
    stakes = [np.median(group.stakes) for group in groups if group.stakes is not None]
    return Split(values, labels, external, np.arange(len(groups)), stakes=np.array(stakes) if stakes else None)


def _typical(saved: SavedPolicy, column: int, own: np.ndarray, whole: np.ndarray) -> float:
    """Returns a scaled value for a group's rows `own` of a column, whose rows are `whole`. NaN is a blank."""
    known = np.sort(own[~np.isnan(own)])
    if len(known) < max(len(own) / 2, LEAST_SHARED):
        return np.nan
    reading = saved.schema.columns[saved.problem.columns[column]]
    median = known[len(known) // 2]
    if reading.levels is not None:
        codes, counts = np.unique(known, return_counts=True)
        commonest = codes[counts.argmax()]
        return float(commonest) if np.count_nonzero(whole == commonest) >= LEAST_SHARED else np.nan
    if np.count_nonzero(whole == median) >= LEAST_SHARED:
        return float(median)

    # The last resort is the gap above or below the median, in which there is no row.
    above = whole[whole > median].min(initial=np.inf)
    beside = above if np.isfinite(above) else whole[whole < median].max()
    for ends in [*np.quantile(known, MIDDLES), np.sort([median, beside])]:
        low, high = (saved.scaling.invert(ends[:, None], [column])[:, 0] + reading.offset).tolist()
        if low < high:
            scaled = saved.scaling.apply_to_one(roundest(low + (high - low) / 4, high) - reading.offset, column)
            if not 0 < np.count_nonzero(whole == scaled) < LEAST_SHARED:
                return float(scaled)
    return np.nan
