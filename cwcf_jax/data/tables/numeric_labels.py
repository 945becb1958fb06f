"""Labels that are numbers, in one column or several."""

import csv
import dataclasses
import io
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from cwcf_jax.data.tables import kinds, labels, privacy, quantities
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.sheet import Sheet
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.quantity import DURATION, NUMBER, Quantity

_INFINITE = r"(?i)^\s*[+-]?(inf|infinity|∞)\s*$"


def joined(names: Sequence[str]) -> str:
    """Returns the value of --label that names these columns."""
    line = io.StringIO()
    csv.writer(line).writerow(names)
    return names[0] if len(names) == 1 else line.getvalue().removesuffix("\r\n")


def parts(label: str) -> list[str]:
    """The inverse of `joined`, for several names."""
    return next(csv.reader(io.StringIO(label, newline=""), skipinitialspace=True), [label])


def columns_of(sheet: Sheet, label: str) -> list[str]:
    """Returns the columns that a value of --label names: the one of that very name, or else those of a comma list."""
    wanted = parts(label)
    if sheet.names.get(label) or not any(map(sheet.names.get, wanted)):
        wanted = [label]
    names = [sheet.find(name, "--label") for name in wanted]
    for name in (name for name in names if names.count(name) > 1):
        raise CwcfError(f"--label names {name!r} twice")
    return names


def fit(cells: Cells, name: str, holders: privacy.Holders = privacy.ANY) -> tuple[Quantity, np.ndarray]:
    """Decides how a label of the training table is written, and returns its values [rows]."""
    _refuse_infinity(cells, name)
    kind = DURATION if kinds.of_column(cells, name) == DURATION else NUMBER
    advice = "; this label is read as numbers, so mend the cell or, if it is one column of classes, give --loss=error"
    reading, values = quantities.fit(cells, name, kind, advice, holders)
    labels.refuse_gaps(cells, name, "label", np.isnan(values))
    return reading, values


def read(cells: Cells, label: str) -> np.ndarray:
    """Returns a later sheet's labels [rows, numbers]. Columns with other names than in training go by position."""
    readings = cells.schema.numbers
    names = columns_of(cells.sheet, label)
    if len(names) != len(readings):
        raise CwcfError(f"--label names {len(names)} column(s), but the policy predicts {text.listing(readings)}")
    as_trained = [text.Names(names).get(name) or "" for name in readings]
    columns = []
    for name, reading in zip(as_trained if all(as_trained) else names, readings.values(), strict=True):
        _refuse_infinity(cells, name)
        columns.append(quantities.read(cells, name, reading))
        labels.refuse_gaps(cells, name, "label", np.isnan(columns[-1]))
    return np.column_stack(columns)


def has_fractions(cells: Cells, name: str) -> bool:
    """Whether a column of numbers is written with any. Neither `45%` nor `>3` is one. Raises as `fit` does."""
    silent = dataclasses.replace(cells, sheet=dataclasses.replace(cells.sheet, notes=[], warnings=[]))
    reading, values = fit(silent, name)
    written = np.round(100 * values, 9) if reading.unit == "%" else values
    is_limit = np.asarray(pc.match_substring_regex(cells.text(name), "[<>≤≥]"))
    return bool((written % 1)[~is_limit].any())


def _refuse_infinity(cells: Cells, name: str) -> None:
    for row in np.flatnonzero(pc.match_substring_regex(cells.text(name), _INFINITE))[:1]:
        raise CwcfError(f"{cells.sheet.where(row)}: the label {name!r} is infinite, and must be a finite number")
