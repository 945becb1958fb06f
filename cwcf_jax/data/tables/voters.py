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
LEAST_PLAIN_SHARE = 0.25  # of the columns that are named alike, for the others to vote too
SEVERAL_CLASSES = 5  # from which near misses tell a scale from a vote
LEAST_PEAK = 3  # times as much above chance as its near misses are, for a vote's hits
LEAST_PEAK_BESIDE_PLAIN = 2
LEAST_RIGHT = 0.05  # the share of open answers
COMMON_SHARE = 0.05  # of the rows, from which a value such as 0 is too common for agreement on it to mean much
GAP = -1


class Agreement(NamedTuple):
    """How a column compares with the label, on the rows in which it names a class."""

    kappa: float  # Cohen's
    sigmas: float  # by which that exceeds 0, with the variance of Fleiss, Cohen and Everitt (1969)
    reach: float  # the share of all rows whose class it names somewhere
    peak: float  # hits over misses by one place in the order of the classes, each relative to chance

    @classmethod
    def of(cls, said: np.ndarray, truth: np.ndarray, size: int) -> Self:
        """Takes [rows] of positions among `size` classes. In `said`, a negative number is no class."""
        reach = np.isin(truth, said).mean()
        said, truth = said[said >= 0], truth[said >= 0]
        own, true = (np.bincount(one, minlength=size) / len(said) for one in (said, truth))
        hits, chance = np.mean(said == truth), own @ true
        variance = len(said) * (chance + chance**2 - (own * true) @ (own + true))
        near, near_chance = np.mean(abs(said - truth) == 1), own[1:] @ true[:-1] + own[:-1] @ true[1:]
        return cls(
            (hits - chance) / max(1 - chance, 1e-9),
            (hits - chance) * len(said) / np.sqrt(variance + 1),
            reach,
            hits * near_chance / max(near * chance, 1e-12),
        )

    @property
    def is_beyond_chance(self) -> bool:
        return self.sigmas >= LEAST_SIGMAS and self.kappa >= LEAST_KAPPA and self.reach > 0.5

    @property
    def is_plain(self) -> bool:
        return self.is_beyond_chance and self.kappa >= PLAIN_KAPPA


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
            if _strays(said) < np.count_nonzero(said >= 0):
                found[name] = Agreement.of(said, labels[rows[:MOST_ROWS]], len(classes))
    return found


def of_classes(
    cells: Cells, columns: Sequence[str], classes: Sequence[Label], labels: np.ndarray, rows: np.ndarray
) -> list[str]:
    """Returns the columns that vote, going by `rows` alone.

    Where the classes have names of their own, all columns that hold them vote, if one agrees with the label beyond
    chance. But ordinary features are written as yes and no, numbers or letters too. With such classes a voter agrees
    plainly, or is named like those that do, or hits far more often than it misses narrowly, unlike a related scale.
    """
    found = agreements(cells, columns, classes, labels, rows)
    keys = [text.key(label) for label in classes]
    if 2 * sum(key in text.TRUTH or bool(re.fullmatch(r"-?[\d.]+|\w", key)) for key in keys) <= len(keys):
        return list(found) if any(one.is_beyond_chance for one in found.values()) else []
    plain = [name for name, one in found.items() if one.is_plain]
    alike = _named_like(plain, list(found), columns) if plain else []
    has_peaks = len(classes) >= (3 if plain else SEVERAL_CLASSES)
    least_peak = LEAST_PEAK_BESIDE_PLAIN if plain else LEAST_PEAK
    return [
        name
        for name, one in found.items()
        if one.is_plain or name in alike or (has_peaks and one.is_beyond_chance and one.peak >= least_peak)
    ]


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


def _strays(said: np.ndarray) -> int:
    """Counts the values that are no class, but for gaps and the commonest other, which is how a service abstains."""
    counts = np.unique(said[said < GAP], return_counts=True)[1]
    return int(counts.sum() - counts.max(initial=0))


def _named_like(plain: Sequence[str], candidates: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Returns the candidates with a word that all `plain` voters have in their names, such as `says`."""
    # A word that other columns have too, such as `feature`, marks no voter. `model_a_score` is no other than `model_a`.
    own = tuple(candidates)
    words = set.intersection(*map(_words, plain)).difference(*(_words(one) for one in columns if not one.startswith(own)))
    alike = [name for name in candidates if words & _words(name)]
    return alike if len(plain) >= LEAST_PLAIN_SHARE * len(alike) else []


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{3,}", name.casefold()))
