"""Checks for what would make scores too good: ids, copies of the label, and copies of rows."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from cwcf_jax.data.tables.cells import Words

LEAST_ROWS = 20
MOST_ROWS = 20_000
LEAST_COPIED_SHARE = 0.005  # of the held-out rows; fewer change no score that matters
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
    """Whether rows in the order of the column come class by class. They must be given in a random order."""
    values, labels = values[:MOST_ROWS], labels[:MOST_ROWS]
    shares = np.bincount(labels) / len(labels)
    changes = np.count_nonzero(np.diff(labels[np.argsort(values, kind="stable")])) - np.count_nonzero(shares) + 1
    by_chance = len(labels) * (1 - shares @ shares)
    return bool(by_chance >= LEAST_ROWS / 2 and changes <= 0.05 * by_chance)


def copied_rows(columns: Sequence[np.ndarray], train: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Returns the held-out rows that equal a training row, if there are many more than chance would give."""

    def copies(of: Iterable[np.ndarray]) -> np.ndarray:
        hashes = np.zeros(len(columns[0]), np.uint64)
        for column in of:
            hashes ^= np.nan_to_num(column.astype(np.float32), nan=np.inf).view(np.uint32)
            hashes *= np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(32)
        return held_out[np.isin(hashes[held_out], hashes[train])]

    found = copies(columns)
    if len(found) < max(2, LEAST_COPIED_SHARE * len(held_out)):
        return found[:0]
    # Columns with few values repeat by chance, and then do so as often when each is shuffled on its own.
    random = np.random.RandomState(0)
    by_chance = len(copies(random.permutation(column) for column in columns))
    return found if len(found) > 3 * by_chance + 1 else found[:0]
