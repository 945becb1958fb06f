"""The column of classes."""

import collections
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cwcf_jax.data.tables import kinds, limits
from cwcf_jax.data.tables.cells import Cells, Words
from cwcf_jax.data.tables.sheet import decoded
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text, vocabulary
from cwcf_jax.problem.problem import Label, Problem
from cwcf_jax.problem.quantity import NUMBER

MOST_FRACTIONAL_CLASSES = 100
_AS_A_NUMBER = "--loss=squared or --loss=absolute predicts it as a number"


def classes_of(cells: Cells, name: str, exact: bool = False) -> tuple[Label, ...]:
    """Returns the sorted classes. A file's are integers if every one is written as one, and otherwise text.

    With `exact`, letter case tells classes apart. It always does in a table from memory.
    """
    owner = f"the label {name!r} of {cells.sheet.origin}"
    classes = _as_given(cells, name) if cells.sheet.in_memory else _as_written(cells, name, exact)
    is_dense = are_too_many(len(classes), len(cells.sheet))
    if len(classes) > 20 and kinds.of_column(cells, name) == NUMBER:
        count = f"{owner} has {len(classes):,} different numbers in {len(cells.sheet):,} rows"
        if is_dense or len(classes) > limits.LIMITS["classes"]:
            raise CwcfError(f"{count}, so it looks like a measurement; {_AS_A_NUMBER}")
        if sum("." in text.key(label) for label in classes) > MOST_FRACTIONAL_CLASSES:
            cells.sheet.warnings.append(f"{count}, and each was taken as a class; {_AS_A_NUMBER}")
    limits.check("classes", len(classes), owner, "; is it the right column?")
    if len(classes) < 2:
        raise CwcfError(f"{owner} is always {classes[0]!r}, which is one class; at least two classes are needed")
    if is_dense:
        raise CwcfError(
            f"{owner} has {len(classes)} different values in {len(cells.sheet)} rows, "
            "so it looks like a measurement or an id and not a class"
        )
    return classes


def are_too_many(classes: int, rows: int) -> bool:
    return classes > max(20, rows / 3)


def positions(cells: Cells, name: str, classes: Sequence[Label]) -> np.ndarray:
    """Returns each row's class, as a position in `classes`."""
    (spellings, index), known = _distinct(cells, name), vocabulary.Vocabulary(classes)
    found = [None if spelling is None else known.find(spelling) for spelling in spellings]
    if None in found:
        filled(cells, name, "label")
        number = found.index(None)
        word = text.tidy(str(spellings[number]))
        raise CwcfError(
            f"{cells.sheet.where(np.argmax(index == number))}: the label {word[:40]!r} is not a class of "
            f"the training data; {text.Names(map(str, classes)).hint(word)}"
        )
    return np.array(found, np.int32)[index]


def positive_class(problem: Problem, name: str | None, labels: np.ndarray) -> int | None:
    """Returns the position of the named class. Of two, the default is the one that means yes, or else the rarer."""
    if name is not None:
        if (position := vocabulary.Vocabulary(problem.classes).find(name)) is None:
            raise CwcfError(f"--positive={name} is not a class; {text.Names(map(str, problem.classes)).hint(name)}")
        return position
    if len(problem.classes) > 2:
        return None
    truths = [text.TRUTH.get(text.key(label)) for label in problem.classes]
    return truths.index(1) if set(truths) == {0, 1} else int(np.bincount(labels, minlength=2).argmin())


def filled(cells: Cells, name: str, role: str, exact: bool = False) -> Words:
    """Returns the categories of a column that may have no gap."""
    words = cells.words(name, exact)
    refuse_gaps(cells, name, role, words.of_row < 0)
    return words


def refuse_gaps(cells: Cells, name: str, role: str, is_gap: np.ndarray) -> None:
    if len(gaps := np.flatnonzero(is_gap)):
        cell = cells.sheet.columns[name][int(gaps[0])].as_py()
        raise CwcfError(
            f"{cells.sheet.where(gaps[0])}: the {role} {name!r} is {repr(cell) + ', which means ' if cell else ''}"
            f"missing, as in {len(gaps):,} row(s) in all; fill them in or remove them"
        )


def _as_written(cells: Cells, name: str, exact: bool) -> tuple[Label, ...]:
    words = filled(cells, name, "label", exact)
    for first, second in [pair for pair in words.merged if len({*map(text.spelling, pair)}) > 1][:1]:
        cells.sheet.warnings.append(
            f"the label {name!r} has {first!r} and {second!r}, which were read as one class; "
            f"--categorical={text.tidy(name)} keeps them apart"
        )
    keys = set(words.keys)
    for key in [key for key in words.keys if key[-1] in ".,;" and key[:-1] in keys][:1]:
        cells.sheet.warnings.append(f"the label {name!r} has {key[:-1]!r} and {key!r}, which were read as two classes")
    spellings = [text.spelling(word) for word in words.names]
    if not all(re.fullmatch(r"-?[0-9]{1,18}", key) for key in words.keys):
        return tuple(words.names)
    if spellings == words.keys:
        return tuple(sorted(map(int, words.keys)))
    return tuple(sorted(spellings, key=int))  # codes with leading zeros


def _as_given(cells: Cells, name: str) -> tuple[Label, ...]:
    """Returns Python's own values in NumPy's order. Of several spellings of yes or no, the commonest stands for all."""
    values, index = _distinct(cells, name)
    refuse_gaps(cells, name, "label", np.array([value is None for value in values])[index])
    counts = collections.Counter(dict(zip(values, np.bincount(index).tolist(), strict=True)))
    keys = {text.key(value) for value in values}
    has_synonyms = vocabulary.has_yes_and_no(keys) and any(len(key) > 1 for key in keys & text.TRUTH.keys())
    classes: dict[tuple[str, Any], Any] = {}
    for value, _ in counts.most_common():
        truth = text.TRUTH.get(text.key(value)) if has_synonyms else None
        classes.setdefault(("value", value) if truth is None else ("truth", truth), value)
    found = sorted(classes.values())
    return tuple(map(int, found) if all(isinstance(one, float) and one.is_integer() for one in found) else found)


def _distinct(cells: Cells, name: str) -> tuple[list[Any], np.ndarray]:
    """Like `Cells.distinct`, but a table from memory keeps its numbers and booleans, and None is its only gap."""
    if not cells.sheet.in_memory:
        return cells.distinct(name)
    column = decoded(cells.sheet.columns[name])
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type)):
        column = pc.if_else(column.is_null(), None, cells.text(name))
    distinct = column.unique()
    return distinct.to_pylist(), np.asarray(pc.index_in(column, distinct))
