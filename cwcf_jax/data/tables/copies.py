"""Telling copies of a row from the repeats that columns of few values give by chance.

A copy on the other side of a split makes a score too good. A repeat by chance does not, since new cases repeat too.
"""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import special

from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.problem import text

LEAST_DIFFERENT = 20  # rows; a table with fewer lists the cases that there are
UNLIKELY = 10  # times the repeats that chance gives a row
MODEL_ERROR = 3  # times the repeats that chance gives the table, as its columns depend on each other in unknown ways
FALSE_ALARMS = 1e-3
COMMONER = 3  # times the rows of a variation, in the case that it varies
MANY = 10  # repeats of one row
COMMON_SHARE = 0.02  # of the table, from which one row is a common case, such as that of all zeros
MOST_COMMON = 4  # rows like that; more are a sign of oversampling


def identities(cells: Cells, column: str, values: np.ndarray) -> np.ndarray:
    """Returns [rows] that are equal where a column's cells mean the same.

    That is its encoded `values`, except for categories, whose codes depend on the split and may coincide.
    """
    if column not in cells.schema.categories or cells.schema.categories[column].boolean:
        return values
    spellings, index = cells.distinct(cells.sheet.find(column, "a feature"))
    keys = [text.key(spelling) for spelling in spellings]
    hashes = np.array([zlib.crc32(str(text.TRUTH.get(key, key)).encode()) for key in keys], np.uint32)
    return np.where(np.isnan(values), np.uint32(0), hashes[index])


def label_codes(labels: np.ndarray) -> np.ndarray:
    """Returns [rows] of integers that are equal where a `Table`'s labels are."""
    return labels if labels.ndim == 1 else np.unique(labels, axis=0, return_inverse=True)[1].ravel()


def find(columns: Sequence[np.ndarray], labels: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray | None:
    """Returns for each row the first row that it is a copy of, or itself. None if chance explains the repeats.

    Args:
      columns: each [rows], from `identities`.
      labels: as in a `Table`. Only equal rows with equal labels count as evidence of copying.
      groups: [rows]. Repeats within one group do not count either.
    """
    count = len(labels)
    _, first, kind, sizes = np.unique(_hashes(columns, count), True, True, True)
    if not LEAST_DIFFERENT <= len(first) < count:
        return None
    labels = label_codes(labels)
    _, first_labelled, labelled = np.unique(kind * (labels.max() + 1) + labels, True, True)
    cases = labelled if groups is None else np.unique(labelled * (groups.max() + 1) + groups) // (groups.max() + 1)
    label_counts = np.bincount(kind[first_labelled])
    repeats = np.bincount(kind[first_labelled][cases]) - label_counts
    is_common = sizes > max(COMMON_SHARE * count, MANY)
    is_common &= np.count_nonzero(is_common) <= MOST_COMMON
    if not repeats[~is_common].any():
        return None

    # Many equal rows whose labels differ are different cases with one profile.
    is_profile = is_common | ((sizes > MANY) & (label_counts > 1))
    expected = count * _probabilities(column[first] for column in columns)
    is_unlikely = (repeats > UNLIKELY * expected) & ~is_profile
    is_unlikely[sizes > 1] &= ~_are_variations([column[first[sizes > 1]] for column in columns], sizes[sizes > 1])
    if 2 * repeats[is_unlikely].sum() <= repeats[~is_common].sum() or not _beyond_chance(is_unlikely, expected):
        return None
    return np.where(is_profile[kind], np.arange(count), first[kind])


def among(whole: Sequence[np.ndarray], partial: Sequence[np.ndarray], known: np.ndarray) -> np.ndarray:
    """Returns a mask of the partial rows that equal a whole row in all that they know, and not by chance.

    Args:
      whole: columns, each [whole rows], from `identities`. The label is one of them.
      partial: the same columns, each [partial rows].
      known: [partial rows, columns], boolean.
    """
    count = len(whole[0])
    expected = np.full(len(known), float(count))
    for number, columns in enumerate(zip(whole, partial, strict=True)):
        rows = known[:, number]
        expected[rows] *= _shares(np.concatenate([columns[0], columns[1][rows]]))[1][count:]
    is_copy = np.zeros(len(known), bool)
    telling = np.flatnonzero(UNLIKELY * expected < 1)
    patterns, pattern_of = np.unique(known[telling], axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        rows, shown = telling[pattern_of == number], np.flatnonzero(pattern).tolist()
        own = _hashes([partial[column][rows] for column in shown], len(rows))
        is_copy[rows] = np.isin(own, _hashes([whole[column] for column in shown], count))
    return is_copy & _beyond_chance(is_copy, expected)


def merged(groups: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Returns the groups [rows], with those that share a row's copies made one."""
    from scipy import sparse  # slow to import, and rarely needed

    size = groups.max() + 1
    links = sparse.coo_array((np.ones(len(groups), bool), (groups, groups[originals])), shape=(size, size))
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1][groups])


def _beyond_chance(is_found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether more rows were found to repeat than a Poisson count of the unlikely ones allows."""
    by_chance = MODEL_ERROR * expected[UNLIKELY * expected < 1].sum()
    return bool(is_found.any() and special.pdtrc(np.count_nonzero(is_found) - 1, by_chance) < FALSE_ALARMS)


def _are_variations(columns: Sequence[np.ndarray], sizes: np.ndarray) -> np.ndarray:
    """Returns a mask of the rows that differ in one column from a much commoner row, as symptoms of one disease do.

    Args:
      columns: each [different rows].
      sizes: [different rows], how often each occurs.
    """
    hashes, is_variation = _hashes(columns, len(sizes)), np.zeros(len(sizes), bool)
    for number, column in enumerate(columns):
        rest = np.unique(hashes - _hash(column, number), return_inverse=True)[1]
        commonest = np.zeros_like(sizes)
        np.maximum.at(commonest, rest, sizes)
        is_variation |= commonest[rest] >= COMMONER * sizes
    return is_variation


def _probabilities(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Returns the chance that a new case equals each of the rows, which all differ.

    Each value counts with its share of the column or, if that is higher, of the other rows that agree with its row
    so far. Columns that follow from earlier ones, as one-hot columns do, then make no row look rarer.
    """
    probability, prefix, alike = np.ones(1), np.zeros(1, np.int64), None
    for column in columns:
        codes, shares = _shares(column)
        if alike is None or alike.max() > 1:
            _, prefix, sizes = np.unique(prefix * len(codes) + codes, return_inverse=True, return_counts=True)
            shares = shares if alike is None else np.maximum(shares, (sizes[prefix] - 1) / alike)
            alike = sizes[prefix]
        probability = probability * shares
    return probability


def _shares(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's value as a number from 0, and the chance that a new case has that value."""
    values, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    shares = counts / len(column)
    if column.dtype.kind == "f" and len(amounts := values[~np.isnan(values)].astype(float)) >= LEAST_DIFFERENT:
        # A finely measured column could take far more values than the table has rows.
        finest = np.diff(amounts).min() / np.subtract(*np.quantile(amounts, [0.75, 0.25]))
        shares = np.where(counts == 1, np.minimum(shares, finest), shares)
    return codes, shares[codes]


def _hashes(columns: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Returns a hash of each row. It is a sum over the columns, so that one can be taken out again."""
    return sum((_hash(column, number) for number, column in enumerate(columns)), np.zeros(count, np.uint64))


def _hash(column: np.ndarray, number: int) -> np.ndarray:
    if column.dtype.kind == "f":  # Adding zero makes −0.0 and 0.0 one value.
        column = np.nan_to_num(column + np.float32(0), nan=np.inf).view(np.uint32)
    hashes = column.astype(np.uint64) + np.uint64((number + 1) << 32)
    for _ in range(2):
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes
