"""Round thresholds in the columns' own units, and the rows sorted into the bins between them."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from cwcf_jax.methods import LEAST_SHARED, Task

QUANTILES = 48  # of the rows, and as many again of the distinct values


class Grid(NamedTuple):
    """Thresholds [columns, most], padded with infinity, and each row's bin. The last bin is for gaps."""

    raw: np.ndarray
    scaled: np.ndarray
    bins: np.ndarray  # [rows, columns]


def roundest(low: float, high: float) -> float:
    """Returns the number with the fewest digits from `low` up to, but not at, `high`."""
    slack = 1e-3 * (high - low)  # Both have been through a float32 and a scaling.
    for digits in itertools.count(-math.ceil(math.log10(max(abs(low), abs(high))))):
        if (number := round(math.ceil((low - slack) * 10.0**digits) / 10.0**digits, digits)) < high - slack:
            return number + 0.0
    raise AssertionError


def grid(task: Task, values: np.ndarray, columns: np.ndarray) -> Grid:
    """Returns it for the given columns of scaled rows."""
    raw, scaled = np.full((2, len(columns), 2 * QUANTILES + 2), np.inf)
    bins = np.full((len(values), len(columns)), raw.shape[1] + 1, np.int32)
    for slot, column in enumerate(columns.tolist()):
        known = ~np.isnan(values[:, column])
        if not known.any():
            continue
        own = values[known, column]
        marks, is_shared = _marks(own)
        quantity = task.schema.quantities.get(task.problem.columns[column])
        offset = quantity.offset if quantity else 0.0
        ends, first = np.unique(task.scaling.invert(marks[:, None], [column])[:, 0] + offset, return_index=True)
        # The search starts past a value that few rows have, so that the threshold is not that value.
        starts = np.where(is_shared[first[:-1]], ends[:-1], ends[:-1] + np.diff(ends) / 4)
        found = np.array(list(map(roundest, starts.tolist(), ends[1:].tolist()))) - offset
        raw[slot, : len(found)] = found
        scaled[slot, : len(found)] = task.scaling.apply(found.astype(np.float32)[:, None], [column])[:, 0]
        bins[known, slot] = np.searchsorted(scaled[slot], own)
    return Grid(raw, scaled.astype(np.float32), bins)


def _marks(known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rising values between which thresholds lie, and whether several rows share each.

    A rare value is a mark only if several rows lie since the last one, so that a threshold singles out no row.
    """
    distinct, counts = np.unique(known, return_counts=True)
    shares = np.linspace(0, 1, QUANTILES + 1)
    quantiles = np.union1d(*(np.quantile(some, shares, method="nearest") for some in (known, distinct)))
    rows_below = np.cumsum(counts) - counts
    is_shared = counts >= LEAST_SHARED
    kept = [0]
    for place in np.searchsorted(distinct, quantiles[1:]).tolist():
        if is_shared[place] or rows_below[place] - rows_below[kept[-1]] >= LEAST_SHARED:
            kept.append(place)
    return distinct[kept], is_shared[kept]
