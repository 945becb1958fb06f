"""What the training rows say about a column's size: its range, and whether it needs an offset."""

import dataclasses

import numpy as np

from cwcf_jax.problem.quantity import DATE, Quantity

SAMPLE_ROWS = 20_000
REACH = 3  # times the distance from the median to the end of the range, beyond that end
NORMAL_TAIL = 4  # about how much further out a normal sample ends than its quartile lies
MOST_WIDENING = 30


def fit(quantity: Quantity, values: np.ndarray) -> Quantity:
    """Adds the range, fences and offset of the training rows' values, which must be in a random order."""
    known = values[~np.isnan(values)]
    if not len(known):
        return quantity
    low, high = float(known.min()), float(known.max())
    # Quartiles of the different values, so that a column of mostly zeros still has some.
    lower, median, upper = np.quantile(np.unique(known[:SAMPLE_ROWS]), [0.25, 0.5, 0.75]).tolist()
    least = (high - low) / 2 if high > low else max(abs(high), 1)
    fences = (
        low - max(_margin(median - low, median - lower), least),
        high + max(_margin(high - median, upper - median), least),
    )
    offset = float(np.quantile(known[:SAMPLE_ROWS], 0.5, method="lower"))
    if quantity.kind != DATE and not _needs_offset(known, offset, max(-low, high), high - low):
        offset = 0.0
    return dataclasses.replace(quantity, range=(low, high), fences=fences, offset=offset)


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
