"""Telling the columns that hold another model's answer: votes for the label's classes, or open answers."""

import functools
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
SEVERAL_CLASSES = 5  # from which near misses tell a scale from a vote
LEAST_PEAK = 3  # times as much above chance as its near misses are, for a vote's hits
LEAST_RIGHT = 0.05  # the share of open answers
COMMON_SHARE = 0.05  # of the rows, from which a value such as 0 is too common for agreement on it to mean much
GAP, OTHER = -2, -1


class Agreement(NamedTuple):
    """How a column's values compare with the label, on the rows where it has any."""

    among_classes: float  # the share of values
    kappa: float  # Cohen's, of those values
    sigmas: float
    reach: float  # the share of rows whose class it names somewhere
    peak: float  # hits over misses by one place in the order of the classes, each relative to chance

    @classmethod
    def of(cls, said: np.ndarray, truth: np.ndarray, size: int) -> Self:
        """Takes [rows] of positions among `size` classes. `said` may also be GAP or OTHER."""
        filled = np.count_nonzero(said != GAP)
        said, truth = said[said >= 0], truth[said >= 0]
        if not (count := len(said)):
            return cls(0, 0, 0, 0, 0)
        own, true = (np.bincount(one, minlength=size) / count for one in (said, truth))
        hits, chance = np.mean(said == truth), own @ true
        near, near_chance = np.mean(abs(said - truth) == 1), own[1:] @ true[:-1] + own[:-1] @ true[1:]
        return cls(
            count / filled,
            (hits - chance) / max(1 - chance, 1e-9),
            (hits - chance) * count / np.sqrt(count * chance * (1 - chance) + 1),
            true[own > 0].sum(),
            hits * near_chance / max(near * chance, 1e-12),
        )

    @property
    def is_beyond_chance(self) -> bool:
        return self.among_classes > 0.5 and self.sigmas >= LEAST_SIGMAS and self.kappa >= LEAST_KAPPA

    @property
    def is_plain(self) -> bool:
        return self.is_beyond_chance and self.kappa >= PLAIN_KAPPA and self.reach > 0.5


def of_classes(
    cells: Cells, columns: Sequence[str], classes: Sequence[Label], labels: np.ndarray, rows: np.ndarray
) -> dict[str, Agreement]:
    """Returns the columns that vote, going by `rows` alone, which are in a random order.

    Most of a voter's values are classes, and it agrees with the label beyond chance. That settles it where the
    classes have names of their own. Ordinary features are also written as yes and no or as numbers, so with such
    classes it must agree plainly, or be named like those that do, or hit far more often than it misses narrowly.
    """
    vocabulary = Vocabulary(classes)

    @functools.cache
    def position(cell: str) -> int:
        if (found := vocabulary.find(cell)) is not None:
            return found
        return GAP if text.key(cell) in cells.schema.gap_keys else OTHER

    found = {}
    for name in columns:
        first = _mapped(cells, name, rows[:FIRST_ROWS], position)
        if np.count_nonzero(first == OTHER) <= 3 * np.count_nonzero(first >= 0) + 10:
            said = _mapped(cells, name, rows[:MOST_ROWS], position)
            found[name] = Agreement.of(said, labels[rows[:MOST_ROWS]], len(classes))
    found = {name: one for name, one in found.items() if one.is_beyond_chance}
    keys = [text.key(label) for label in classes]
    if 2 * sum(key in text.TRUTH or bool(re.fullmatch(r"-?[\d.]+|\w", key)) for key in keys) <= len(keys):
        return found
    plain = [name for name, one in found.items() if one.is_plain]
    family = set.intersection(*map(_words, plain)) if plain else set()
    # A word that columns of other values have too, such as `feature`, marks no voter.
    family -= {word for word in family if sum(word in _words(name) for name in columns if name not in found) > 1}
    return {
        name: one
        for name, one in found.items()
        if one.is_plain
        or family & _words(name)
        or (len(classes) >= SEVERAL_CLASSES and one.peak >= LEAST_PEAK and one.reach > 0.5)
    }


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


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{3,}", name.casefold()))
