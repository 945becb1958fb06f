"""Checks for what would make scores too good: ids, and copies of the label."""

import re

import numpy as np

from cwcf_jax.data.tables.cells import Words

LEAST_ROWS = 20
MOST_ROWS = 20_000
LEAST_UNEXPLAINED = 0.01  # of the variance of a number's ranks, by a column that is no copy of it
LEAST_WRONG = 0.002  # the share of a real voter's answers
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|key|nr|no|mrn)([\W_]|$))|[a-z]I[dD]$")


def numbers_are_ids(name: str, values: np.ndarray) -> bool:
    """Whole numbers that count the rows, or that are many under a name like `patient_id`."""
    values = values[~np.isnan(values)]
    if len(values) < LEAST_ROWS or (values != np.round(values)).any():
        return False
    distinct = len(np.unique(values))
    counts_rows = distinct == len(values) and (np.ptp(values) < 1.5 * distinct or (np.diff(values) > 0).all())
    return bool(counts_rows or (_ID_NAME.search(name) and distinct > len(values) / 20 + 10))


def words_are_ids(name: str, words: Words) -> bool:
    filled = int(np.count_nonzero(words.of_row >= 0))
    return filled >= LEAST_ROWS and len(words.keys) > (filled / 20 + 10 if _ID_NAME.search(name) else 0.8 * filled)


def copies_label(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether rows in the order of the column come class by class, or with next to no step in some number.

    They must be given in a random order.
    """
    values, labels = values[:MOST_ROWS], labels[:MOST_ROWS]
    if labels.ndim == 2:
        return any(map(_is_smooth, labels[np.argsort(values, kind="stable")].T))
    shares = np.bincount(labels) / len(labels)
    changes = np.count_nonzero(np.diff(labels[np.argsort(values, kind="stable")])) - np.count_nonzero(shares) + 1
    by_chance = len(labels) * (1 - shares @ shares)
    return bool(by_chance >= LEAST_ROWS / 2 and changes <= 0.05 * by_chance)


def is_never_wrong(is_right: np.ndarray) -> bool:
    """Whether a voter is too good to be one, going by the rows in which it answers."""
    return len(is_right) >= LEAST_ROWS and bool(1 - is_right.mean() < LEAST_WRONG)


def _is_smooth(numbers: np.ndarray) -> bool:
    """Whether neighbours differ far less than two rows at random. It goes by ranks, so outliers do not count."""
    _, index, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[index]
    is_varied = len(numbers) - counts.max() >= LEAST_ROWS
    return bool(is_varied and np.mean(np.diff(ranks) ** 2) <= 2 * LEAST_UNEXPLAINED * ranks.var())
