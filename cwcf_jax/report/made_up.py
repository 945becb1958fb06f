"""Made-up cases, which are typical of a group of rows and show no value that belongs to one of them."""

import collections
from collections.abc import Sequence

import numpy as np

from cwcf_jax.data.dataset import Split
from cwcf_jax.methods.protocol.thresholds import roundest
from cwcf_jax.problem.scaling import LEAST_SHARED
from cwcf_jax.problem.votes import Answers
from cwcf_jax.runtime.saved import SavedPolicy

MIDDLES = ((0.4, 0.6), (0.5, 0.7), (0.3, 0.5), (0.25, 0.75))  # quantiles, between which a round value is sought


def cases(saved: SavedPolicy, groups: Sequence[Split], everyone: Sequence[Split]) -> Split:
    """Returns one case for each of the `groups`. Each value is one that no row of `everyone` has, or that many have."""
    values = np.zeros((len(groups), len(saved.problem.columns)), np.float32)
    answers = [saved.position[name] for name, column in saved.schema.columns.items() if isinstance(column, Answers)]
    for column in (column for column in range(values.shape[1]) if column not in answers):
        whole = np.concatenate([split.values[:, column] for split in everyone])
        values[:, column] = [_typical(saved, column, _own(group, column, whole), whole) for group in groups]
    for case, group in zip(values, groups if answers else (), strict=False):
        case[answers] = saved.scaling.apply(
            _agreement(saved.scaling.invert(group.values[:, answers], answers)), answers
        )
    labels = np.zeros_like(groups[0].labels[[0] * len(groups)])
    external = np.array([np.bincount(group.external).argmax() for group in groups])
    stakes = [np.median(group.stakes) for group in groups if group.stakes is not None]
    return Split(values, labels, external, np.arange(len(groups)), stakes=np.array(stakes) if stakes else None)


def _own(group: Split, column: int, whole: np.ndarray) -> np.ndarray:
    """Returns a group's values of a column. Where a gap is a test that nobody ordered, a case in service has none."""
    own = group.values[:, column]
    if group.propensities is None:
        return own
    own = own if np.count_nonzero(~np.isnan(own)) >= LEAST_SHARED else whole
    return np.asarray(own[~np.isnan(own)])


def _agreement(codes: np.ndarray) -> np.ndarray:
    """Returns new codes [voters] with the commonest pattern of agreement among open answers [rows, voters]."""
    first_alike = (codes[:, :, None] == codes[:, None, :]).argmax(axis=2)
    patterns = np.where(np.isnan(codes), 0, 1 + first_alike).tolist()
    commonest = np.array(collections.Counter(map(tuple, patterns)).most_common(1)[0][0])
    return np.where(commonest > 0, commonest, np.nan)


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
