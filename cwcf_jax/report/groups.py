"""Groups of weighted rows, large enough that a figure of theirs shows no single row."""

import numpy as np

from cwcf_jax.problem.scaling import LEAST_SHARED
from cwcf_jax.problem.scores import Record

BIN_ROWS = 20
MOST_BINS = 10


def weights_of(record: Record) -> np.ndarray:
    return np.ones(len(record.labels)) if record.weights is None else record.weights.astype(np.float64)


def effective_rows(weights: np.ndarray) -> float:
    """Returns how many rows of equal weight would tell as much."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def is_enough(weights: np.ndarray) -> bool:
    return effective_rows(weights) > LEAST_SHARED - 1e-6


def take(record: Record, rows: np.ndarray) -> Record:
    return Record(*(None if field is None else field[rows] for field in record))  # type: ignore[arg-type]


def quantiles(values: np.ndarray, weights: np.ndarray, shares: np.ndarray | list[float]) -> np.ndarray:
    """Returns the least of the values that so large a share of the weight does not pass."""
    return np.asarray(np.quantile(values, shares, method="inverted_cdf", weights=weights if weights.any() else None))


def bins(values: np.ndarray, weights: np.ndarray, most: int = MOST_BINS) -> list[np.ndarray]:
    """Returns the rows of bins of about equal weight, by rising value. Equal values stay together."""
    count = int(np.clip(effective_rows(weights) // BIN_ROWS, 1, most))
    places = np.searchsorted(quantiles(values, weights, np.arange(1, count) / count), values)
    found = (np.flatnonzero((places == place) & (weights > 0)) for place in range(count))
    return [rows for rows in found if is_enough(weights[rows])]
