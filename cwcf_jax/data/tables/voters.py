"""Telling the columns that hold another model's answer: votes for the label's classes, or open answers."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.problem import text, votes
from cwcf_jax.problem.target import Label
from cwcf_jax.problem.vocabulary import Vocabulary

FIRST_ROWS = 200  # on which most columns are ruled out
MOST_ROWS = 20_000
LEAST_SIGMAS = 4  # by which agreement must exceed chance
PLAIN_KAPPA = 0.6  # Cohen's, from which a column votes however its values are spelled
LEAST_KAPPA = 0.05
SEVERAL_CLASSES = 4  # from which near misses alone tell a vote from a related scale
LEAST_PEAK = 3
MOST_NEARNESS = 1.1
LEAST_SURE_SHARE = 0.25  # of the columns that are named alike, for the others to vote too
MOST_STRAYS = 0.05  # for each vote, in a column that counts as a voter only by its name
LEAST_RIGHT = 0.05  # the share of open answers
COMMON_SHARE = 0.05  # of the rows, from which a value such as 0 is too common for agreement on it to mean much
GAP = -1


class Agreement(NamedTuple):
    """How a column compares with the label, on the rows in which it names a class."""

    kappa: float  # Cohen's
    sigmas: float  # by which that exceeds 0, with the variance of Fleiss, Cohen and Everitt (1969)
    reach: float  # the share of all rows whose class it names somewhere
    share: float  # of its values, those that are classes
    strays: float  # for each of those, the other values but for the commonest
    peak: float  # hits over misses by one place in the order of the classes, each relative to chance
    nearness: float  # those near misses over all misses, in the same way

    @classmethod
    def of(cls, said: np.ndarray, truth: np.ndarray, size: int) -> Self:
        """Takes [rows] of positions among `size` classes. In `said`, a negative number is no class."""
        reach = np.isin(truth, said).mean()
        count, filled, strays = np.count_nonzero(said >= 0), np.count_nonzero(said != GAP), _strays(said)
        said, truth = said[said >= 0], truth[said >= 0]
        own, true = (np.bincount(one, minlength=size) / count for one in (said, truth))
        hits, chance = np.mean(said == truth), own @ true
        variance = count * (chance + chance**2 - (own * true) @ (own + true))
        near, near_chance = np.mean(abs(said - truth) == 1), own[1:] @ true[:-1] + own[:-1] @ true[1:]
        return cls(
            (hits - chance) / max(1 - chance, 1e-9),
            (hits - chance) * count / np.sqrt(variance + 1),
            reach,
            float(count / filled),
            float(strays / count),
            hits * near_chance / max(near * chance, 1e-12),
            near * (1 - chance) / max(near_chance * (1 - hits), 1e-12),
        )

    @property
    def is_beyond_chance(self) -> bool:
        return self.sigmas >= LEAST_SIGMAS and self.kappa >= LEAST_KAPPA and self.reach > 0.5

    @property
    def is_plain(self) -> bool:
        return self.is_beyond_chance and self.kappa >= PLAIN_KAPPA and self.share > 0.5


def agreements(
    cells: Cells, columns: Sequence[str], classes: Sequence[Label], labels: np.ndarray, rows: np.ndarray
) -> dict[str, Agreement]:
    """Compares the label with each column whose values are mostly classes, in `rows`, which are in a random order."""
    vocabulary, others = Vocabulary(classes), itertools.count(GAP - 1, -1)

    @functools.cache
    def position(cell: str) -> int:
        if (found := vocabulary.find(cell)) is not None:
            return found
        return GAP if text.key(cell) in cells.schema.gap_keys else next(others)

    found = {}
    for name in columns:
        first = _mapped(cells, name, rows[:FIRST_ROWS], position)
        if _strays(first) <= 2 * np.count_nonzero(first >= 0):
            said = _mapped(cells, name, rows[:MOST_ROWS], position)
            if _strays(said) < len(named := said[said >= 0]) and np.ptp(named):
                found[name] = Agreement.of(said, labels[rows[:MOST_ROWS]], len(classes))
    return found


def of_classes(
    cells: Cells, columns: Sequence[str], classes: Sequence[Label], labels: np.ndarray, rows: np.ndarray
) -> list[str]:
    """Returns the columns that vote, going by `rows` alone.

    Where the classes have names of their own, all columns that hold them vote, if one agrees with the label beyond
    chance. But ordinary features too are written as numbers, or as yes and no. With such classes a voter agrees
    plainly, or hits far more often than it misses narrowly, unlike a related scale. Beside such a voter, it is enough
    to be named like it, or to agree beyond chance and not to favour near misses.
    """
    found = agreements(cells, columns, classes, labels, rows)
    telling = {name: one for name, one in found.items() if one.is_beyond_chance}
    if not _are_generic(classes):
        return list(found) if telling else []
    has_peaks = len(classes) >= SEVERAL_CLASSES
    sure = [name for name, one in telling.items() if one.is_plain or (has_peaks and one.peak >= LEAST_PEAK)]
    if not sure:
        return []
    alike = _named_like(
        sure, [name for name, one in found.items() if name in sure or one.strays <= MOST_STRAYS], columns
    )
    even = [name for name, one in telling.items() if len(classes) > 2 and one.nearness <= MOST_NEARNESS]
    return [name for name in found if name in (*sure, *alike, *even)]


def of_answers(cells: Cells, columns: Sequence[str], label: str) -> dict[str, float]:
    """Returns the columns that often equal the label, with how often they do where the label is no common value."""
    code = functools.cache(lambda cell: GAP if text.key(cell) in cells.schema.gap_keys else votes.answer_code(cell))
    rows = np.random.RandomState(0).permutation(len(cells.sheet))[:MOST_ROWS]
    truth = _mapped(cells, label, rows, code)
    _, index, counts = np.unique(truth, return_inverse=True, return_counts=True)
    is_telling = (counts[index] <= max(COMMON_SHARE * len(rows), 2)) & (truth != GAP)
    rows, truth = rows[is_telling], truth[is_telling]
    found = {}
    for name in columns:
        first = _mapped(cells, name, rows[:FIRST_ROWS], code)
        if (first == truth[:FIRST_ROWS]).any() or 2 * np.count_nonzero(first == GAP) > len(first):
            said = _mapped(cells, name, rows, code)
            filled = np.count_nonzero(said != GAP)
            hits, chance = np.count_nonzero(said == truth), np.count_nonzero(said == np.roll(truth, 1))
            if hits >= max(LEAST_RIGHT * filled, 3 * chance + LEAST_SIGMAS):
                found[name] = float(hits / filled)
    return found


def _mapped(cells: Cells, name: str, rows: np.ndarray, function: Callable[[str], int]) -> np.ndarray:
    """Returns a function of the text in some rows of a column. One that has no text is all gaps."""
    try:
        column = cells.sheet.columns[name].take(rows).cast(pa.string()).fill_null("")
    except pa.ArrowException:
        return np.full(len(rows), GAP)
    encoded = column.combine_chunks().dictionary_encode()
    return np.array([*map(function, encoded.dictionary.to_pylist())], np.int64)[np.asarray(encoded.indices)]


def _are_generic(classes: Sequence[Label]) -> bool:
    """Whether most classes are spelled as any column might be: as numbers, as yes and no, or as two letters."""
    keys = [text.key(label) for label in classes]
    generic = [key in text.TRUTH or re.fullmatch(r"-?[\d.]+", key) or (len(key), len(keys)) == (1, 2) for key in keys]
    return 2 * sum(map(bool, generic)) > len(keys)


def _strays(said: np.ndarray) -> int:
    """Counts the values that are no class, but for gaps and the commonest other, which is how a service abstains."""
    counts = np.unique(said[said < GAP], return_counts=True)[1]
    return int(counts.sum() - counts.max(initial=0))


def _named_like(sure: Sequence[str], candidates: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Returns the candidates with a word that all `sure` voters have in their names, such as `says`."""
    # A word that other columns have too, such as `feature`, marks no voter. A voter's `model_a_score` may.
    own = tuple(candidates)
    words = set.intersection(*map(_words, sure)).difference(
        *(_words(one) for one in columns if not one.startswith(own))
    )
    alike = [name for name in candidates if words & _words(name)]
    return alike if len(sure) >= LEAST_SURE_SHARE * len(alike) else []


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{3,}", name.casefold()))
