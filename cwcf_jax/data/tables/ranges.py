"""What the training rows say about a column's size: its range, and whether it needs an offset."""

import dataclasses
import math

import numpy as np

from cwcf_jax.data.tables import privacy
from cwcf_jax.problem.quantity import DATE, Quantity

SAMPLE_ROWS = 20_000
REACH = 3  # times the distance from the median to the end of the range, beyond that end
NORMAL_TAIL = 4  # about how much further out a normal sample ends than its quartile lies
MOST_WIDENING = 30
STEPS = 20  # the most, over a column's range, in the grid that a rare bound is rounded to
VALUES_IN_A_STEP = 5  # the fewest that the column's resolution allows, or a whole number could be read off its bound


def fit(quantity: Quantity, values: np.ndarray, holders: privacy.Holders) -> Quantity:
    """Adds the range, fences and offset of the training rows' values, which must be in a random order.

    None of them is a value that too few of the rows' `holders` have.
    """
    known = values[~np.isnan(values)]
    if not len(known):
        return quantity
    low, high = float(known.min()), float(known.max())
    distinct = np.unique(known[:SAMPLE_ROWS])
    # Quartiles of the different values, so that a column of mostly zeros still has some.
    lower, median, upper = np.quantile(distinct, [0.25, 0.5, 0.75]).tolist()
    least = (high - low) / 2 if high > low else max(abs(high), 1)
    resolution = float(np.diff(distinct).min()) if len(distinct) > 1 else least
    step = privacy.rounded(2 * least / STEPS, upwards=True)
    fences = (
        _beyond(low - max(_margin(median - low, median - lower), least), -step),
        _beyond(high + max(_margin(high - median, upper - median), least), step),
    )

    offset = float(np.quantile(known[:SAMPLE_ROWS], 0.5, method="lower"))
    if quantity.kind != DATE and not _needs_offset(known, offset, max(-low, high), high - low):
        offset = 0.0
    elif not holders.are_enough(values == offset):
        stride = privacy.rounded(max((upper - lower) / STEPS, VALUES_IN_A_STEP * resolution), upwards=True)
        offset = _beyond(offset, -stride)
        offset += resolution / 2 * bool((known == offset).any())

    step = max(step, privacy.rounded(VALUES_IN_A_STEP * resolution, upwards=True))
    low = low if holders.are_enough(values == low) else _beyond(low, -step)
    high = high if holders.are_enough(values == high) else _beyond(high, step)
    fences = min(fences[0], low), max(fences[1], high)
    return dataclasses.replace(quantity, range=(low, high), fences=fences, offset=offset)


def _beyond(value: float, step: float) -> float:
    """Returns the first multiple of `step` past the value: above it for a positive step, and otherwise below."""
    return float(f"{(math.floor(value / step + 1e-6) + 1) * step:.15g}") + 0.0


def _margin(to_end: float, to_quartile: float) -> float:
    """Returns how far past the end of the range a value may lie. It is further for a heavy tail."""
    heaviness = to_end / to_quartile / NORMAL_TAIL if to_quartile else 1
    return REACH * to_end * min(max(heaviness, 1), MOST_WIDENING)


def _needs_offset(known: np.ndarray, offset: float, size: float, span: float) -> bool:
    """Whether float32 merges whole numbers or blurs the column's range, and the offset cures that."""
    if size * 2**-23 < 1e-4 * span and (size <= 2**24 or (known != np.round(known)).any()):
        return False
    distinct = np.unique(known)
    lost, still_lost = (len(distinct) - len(np.unique((distinct - shift).astype(np.float32))) for shift in (0, offset))
    return lost > 10 * still_lost and abs(offset) > 4 * float(np.median(np.abs(known - offset)))
