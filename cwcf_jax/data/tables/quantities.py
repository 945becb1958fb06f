"""Reading a column of numbers, dates or durations: deciding its `Quantity` in training, and applying it later."""

import collections
import contextlib
import dataclasses
import functools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cwcf_jax.data.tables import kinds, privacy
from cwcf_jax.data.tables.cells import DECIMAL_MARKS, PLAIN_GAPS, Cells
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import numerals, quantity, text, times
from cwcf_jax.problem.numerals import Numeral
from cwcf_jax.problem.quantity import DATE, DURATION, NUMBER, Ambiguous, Quantity, Unreadable

_AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_CONVENTIONS = {".": "a decimal point", ",": "a decimal comma", "day_first": "the day first"}
_CONVENTIONS |= {"month_first": "the month first"}


class Spelled(NamedTuple):
    """One of a column's different spellings."""

    cell: Any
    numeral: Numeral
    rows: int


def fit(
    cells: Cells, name: str, kind: str, advice: str = "", holders: privacy.Holders = privacy.ANY
) -> tuple[Quantity, np.ndarray]:
    """Decides how a column of the training table is written. Its values are float64, with NaN for a gap."""
    if plain := _plain(cells, name, kind):
        return Quantity(kind, plain[1]), _checked(cells, name, kind, plain[0])
    spelled, index = _parse(cells, name, Quantity(kind))
    filled = [one for one in spelled if one and one.numeral.values]
    convention = _convention(cells, name, kind, filled) or _assumed_point(cells, name, kind, filled)
    fitted = _with_percent_scale(cells, name, Quantity(kind, convention, _unit(filled)), filled)
    fitted = _with_limits(cells, name, fitted, spelled, index, holders)
    values = _values(cells, name, fitted, spelled, index, advice)
    _check_times(cells, name, fitted, filled)
    return fitted, values


def read(cells: Cells, name: str, stored: Quantity) -> np.ndarray:
    """Returns a later file's column as training read its own, but by another convention where the file proves one."""
    if stored.unit != "%" and name not in cells.sheet.mixed and (plain := _plain(cells, name, stored.kind)):
        values, convention = _checked(cells, name, stored.kind, plain[0]), plain[1]
        matters = convention not in (None, stored.convention) and _has(cells.text(name), _AMBIGUOUS)
    else:
        spelled, index = _parse(cells, name, stored)
        filled = [one for one in spelled if one and one.numeral.values]
        convention = _convention(cells, name, stored.kind, filled, stored.convention)
        convention = convention or (None if stored.convention else _assumed_point(cells, name, stored.kind, filled))
        values = _values(cells, name, dataclasses.replace(stored, convention=convention), spelled, index)
        matters = any(one.numeral.is_ambiguous for one in filled)
    if matters and convention and stored.convention not in (None, convention):
        cells.sheet.warnings.append(
            f"{cells.sheet.origin}: {name!r} was read with {_CONVENTIONS[convention]}, "
            f"though the training table had {_CONVENTIONS[str(stored.convention)]}"
        )
    return values


def money(cells: Cells, name: str) -> np.ndarray:
    """Returns a column of prices or error costs, in which no decimal mark is assumed and `free` is 0."""
    if plain := _plain(cells, name, NUMBER):
        return _checked(cells, name, NUMBER, plain[0])
    spelled, index = _parse(cells, name, Quantity())
    for number, one in enumerate(spelled):
        if one and text.key(one.cell) == "free":
            spelled[number] = one._replace(numeral=numerals.parse("0"))
        elif one and (one.numeral.unit == "%" or one.numeral.bound):
            fault = "a limit" if one.numeral.bound else "a percentage, which could be a share or a reduction"
            raise _refusal(cells, name, index == number, one.cell, f"{fault}; write the amount itself")
    filled = [one for one in spelled if one and one.numeral.values]
    return _values(
        cells, name, Quantity(NUMBER, _convention(cells, name, NUMBER, filled), _unit(filled)), spelled, index
    )


def _plain(cells: Cells, name: str, kind: str) -> tuple[np.ndarray, str | None] | None:
    """The quick way, for typed columns, ISO dates and bare numbers. Also returns the decimal mark that they prove."""
    column = cells.sheet.columns[name]
    if kinds.of_type(column.type) == kind or (kind == NUMBER and pa.types.is_boolean(column.type)):
        return _typed(column, kind), None
    if kind == DURATION:
        return None
    column = pc.utf8_trim_whitespace(cells.text(name))
    column = pc.if_else(pc.is_in(column, pa.array(PLAIN_GAPS)), None, column)
    if kind == DATE:
        for zone in (None, "UTC"):
            with contextlib.suppress(pa.ArrowInvalid):
                return _typed(column.cast(pa.timestamp("us", zone)), kind), None
        return None
    marks = [mark for mark in ".," if pc.any(pc.match_substring(column, mark)).as_py()]
    if len(marks) > 1 or (marks and not any(_proves(chunk, marks[0]) for chunk in column.chunks)):
        return None
    try:
        column = pc.replace_substring(column, ",", ".") if marks == [","] else column
        return _typed(column, kind), min(marks, default=None)
    except pa.ArrowInvalid:
        return None


def _typed(column: pa.ChunkedArray, kind: str) -> np.ndarray:
    if kind == NUMBER:
        return np.asarray(column.cast(pa.float64(), safe=False).fill_null(math.nan))
    unit = (
        pa.timestamp("us") if kind == DATE else pa.time64("us") if pa.types.is_time(column.type) else pa.duration("us")
    )
    microseconds = _typed(column.cast(unit, safe=False).cast(pa.int64()), NUMBER)
    return microseconds / (1e6 * times.DAY if kind == DATE else 1e6)


def _proves(chunk: pa.Array, mark: str) -> bool:
    """Whether some cell has the mark where it cannot stand for thousands."""
    unmistakable = pc.invert(pc.match_substring_regex(chunk, _AMBIGUOUS))
    return bool(pc.any(pc.and_(pc.match_substring(chunk, mark), unmistakable)).as_py())


def _has(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(pc.utf8_trim_whitespace(column), pattern)).as_py())


def _parse(cells: Cells, name: str, reading: Quantity) -> tuple[list[Spelled | None], np.ndarray]:
    """Returns the column's different spellings, of which a gap is None, and each row's position among them."""
    distinct: list[Any]
    distinct, index = cells.distinct(name)
    if kinds.of_type(cells.sheet.columns[name].type) == NUMBER:  # 1.234 is then not open to doubt
        distinct = [float(cell) if cell else None for cell in distinct]
    counts = np.bincount(index).tolist()
    return [
        None if cells.is_gap(cell) else Spelled(cell, reading.parse(cell), count)
        for cell, count in zip(distinct, counts, strict=True)
    ], index


def _values(
    cells: Cells, name: str, reading: Quantity, spelled: Sequence[Spelled | None], index: np.ndarray, advice: str = ""
) -> np.ndarray:
    values = np.full(len(spelled), np.nan)
    for number, one in enumerate(spelled):
        try:
            values[number] = reading.value(one.numeral) if one else np.nan
        except Unreadable as fault:
            assert one
            if isinstance(fault, Ambiguous):
                flags = ("date_order", *times.DATE_ORDERS) if reading.kind == DATE else ("decimal", "point", "comma")
                advice = "; give --{0}={1} or --{0}={2}".format(*flags)
            raise _refusal(cells, name, index == number, one.cell, f"{fault}{advice}") from None
    return _checked(cells, name, reading.kind, values[index])


def _checked(cells: Cells, name: str, kind: str, values: np.ndarray) -> np.ndarray:
    """Makes gaps of the user's own marks, and refuses what a float32 cannot hold."""
    if marks := quantity.gap_values(kind, cells.schema.missing_values):
        values = np.where(np.isin(values, marks), np.nan, values)
    if len(huge := np.flatnonzero(np.abs(values) > np.finfo(np.float32).max)):
        raise CwcfError(f"{cells.sheet.where(huge[0])}: {name!r} is {values[huge[0]]}, too large to be a value")
    return values


def _refusal(cells: Cells, name: str, rows: np.ndarray, cell: Any, fault: str) -> CwcfError:
    return CwcfError(f"{cells.sheet.where(np.argmax(rows))}: {name!r} is {str(cell).strip()[:40]!r}, {fault}")


def _convention(cells: Cells, name: str, kind: str, filled: Sequence[Spelled], stored: str | None = None) -> str | None:
    """Returns the decimal mark or order of dates, going by the column, the user, the other columns and training."""
    # A float's point says nothing of how the text beside it is written.
    silent = cells.sheet.mixed if stored else ()
    proofs = {one.numeral.proves: one.cell for one in filled if one.numeral.proves and name not in silent}
    if len(proofs) == 1:
        return next(iter(proofs))
    if kind == DATE and proofs:
        raise CwcfError(
            f"{cells.sheet.origin}: {name!r} has the day first in {proofs['day_first']!r}, "
            f"but the month first in {proofs['month_first']!r}"
        )
    if kind != NUMBER:
        return (cells.date_order or stored) if kind == DATE else None
    if cells.decimal or proofs or not any(one.numeral.is_ambiguous for one in filled):
        return DECIMAL_MARKS.get(cells.decimal or "", stored)
    trained = {column: one.convention for column, one in cells.schema.quantities.items()}
    features = text.Names(trained)
    proven = [
        (trained.get(features.get(one) or "", "other"), mark) for one, mark in cells.proven_marks if one not in silent
    ]
    if stored and any(own != "other" for own, _ in proven):
        # A feature that is written as it was in training is no sign of a change, whichever mark it has.
        marks = {stored if own == mark else mark for own, mark in proven if own != "other"}
    else:
        marks = {mark for _, mark in proven}
    return None if len(marks) > 1 else min(marks, default=stored)


def _assumed_point(cells: Cells, name: str, kind: str, filled: Sequence[Spelled]) -> str | None:
    """Returns the point, where nothing shows the decimal mark and nothing suggests that it stands for thousands."""
    doubtful = [one for one in filled if one.numeral.is_ambiguous]
    if not doubtful or not all(Quantity(kind).assumes_point(one.cell, one.numeral) for one in doubtful):
        return None
    if cells.sheet.separator == ";" or cells.proven_marks or any(one.numeral.proves for one in filled):
        return None
    # Three decimals in some cells and none in the others is how thousands look.
    if whole := [one.cell for one in filled if "." not in one.cell and any(one.numeral.values.values())]:
        if cells.sheet.separator not in (",", None) or numerals.is_currency(doubtful[0].numeral.unit):
            return None
        opening = f"{cells.sheet.origin}: {name!r} has"
        ending = "and was read with a decimal point; if the point stands for thousands, give --decimal=comma"
        cells.sheet.warnings.append(
            privacy.Quoting(
                f"{opening} {doubtful[0].cell!r} beside {whole[0]!r}, {ending}",
                f"{opening} three decimals in some cells and none in others, {ending}",
            )
        )
    return "."


def _unit(filled: Sequence[Spelled]) -> str | None:
    """Returns the commonest unit. One such as `kg` must be on most rows, or the bare numbers may have another."""
    rows: collections.Counter[str | None] = collections.Counter()
    for one in filled:
        rows[one.numeral.unit] += one.rows
    bare = rows.pop(None, 0)
    unit = max(rows, key=rows.__getitem__, default=None)
    return None if numerals.is_measure(unit) and bare > rows.total() else unit


def _with_percent_scale(cells: Cells, name: str, fitted: Quantity, filled: Sequence[Spelled]) -> Quantity:
    """Decides whether the bare numbers in a column of percentages are percentages or fractions."""
    if fitted.unit != "%":
        return fitted
    amounts = [
        (one, one.numeral.values.get(str(fitted.convention), min(one.numeral.values.values()))) for one in filled
    ]
    signed = {one.cell: value for one, value in amounts if one.numeral.unit == "%"}
    bare = {one.cell: value for one, value in amounts if one.numeral.unit is None and value}
    if not bare:
        return fitted
    fitting = functools.partial(
        quantity.fitting_divisors, bare.values(), (1, 100), (min(signed.values()), max(signed.values()))
    )
    divisors = fitting() or fitting(factor=5)
    if len(divisors) != 1:
        raise CwcfError(
            f"{cells.sheet.origin}: {name!r} has {next(iter(signed))!r} beside {next(iter(bare))!r}, which could be a "
            "percentage or a fraction; write the percent sign in every cell or in none"
        )
    fitted, (cell, value) = dataclasses.replace(fitted, bare_divisor=divisors[0]), next(iter(bare.items()))
    cells.sheet.notes.append(
        f"{cells.sheet.origin}: in {name!r}, {cell!r} was read as {fitted.text(value / divisors[0])}"
    )
    return fitted


def _with_limits(
    cells: Cells,
    name: str,
    fitted: Quantity,
    spelled: Sequence[Spelled | None],
    index: np.ndarray,
    holders: privacy.Holders,
) -> Quantity:
    """Places results such as `<0.1` and `>5000` beyond every measured value."""
    if not any(one and one.numeral.bound for one in spelled):
        return fitted
    values: dict[str | None, list[tuple[float, Spelled]]] = {"<": [], ">": []}
    measured = np.full(len(spelled), np.nan)
    gaps = quantity.gap_values(NUMBER, cells.schema.missing_values)
    for number, one in enumerate(spelled):
        with contextlib.suppress(Unreadable):  # reported later, with its row
            if one and one.numeral.bound:
                values[one.numeral.bound].append((fitted.value(one.numeral), one))
            elif one and (value := fitted.value(one.numeral)) not in gaps:
                measured[number] = value

    def storable(end: float, upwards: bool) -> float:
        return end if holders.are_enough(measured[index] == end) else privacy.rounded(end, upwards)

    low, high = float(np.fmin.reduce(measured, initial=math.inf)), float(np.fmax.reduce(measured, initial=-math.inf))
    if any(value >= low for value, _ in values["<"]):
        fitted = dataclasses.replace(fitted, below=quantity.just_below(storable(low, upwards=False)))
    if any(value <= high for value, _ in values[">"]):
        fitted = dataclasses.replace(fitted, above=quantity.just_above(storable(high, upwards=True)))
    for bound, side in (("<", "below"), (">", "above")):
        for _, one in values[bound][:1]:
            cells.sheet.notes.append(
                f"{cells.sheet.origin}: in {name!r}, {one.cell.strip()!r} was read as "
                f"{fitted.text(fitted.value(one.numeral))}, {side} every measured value"
            )
    return fitted


def _check_times(cells: Cells, name: str, fitted: Quantity, filled: Sequence[Spelled]) -> None:
    """Notes a century that was assumed, and refuses `59:30` beside `1:02:10`, which is unlikely to be 59 hours."""
    if fitted.kind == DATE:
        for one in [one for one in filled if not re.search(r"\d{4}", one.cell)][:1]:
            cells.sheet.notes.append(
                f"{cells.sheet.origin}: {name!r} has years of two digits, taken to be {times.LAST_SHORT_YEAR - 99} to "
                f"{times.LAST_SHORT_YEAR}; {one.cell!r} was read as {fitted.text(fitted.value(one.numeral))}"
            )
    elif fitted.kind == DURATION:
        short = [one.cell for one in filled if re.fullmatch(r"(2[4-9]|[3-5]\d):\d\d", one.cell.strip())]
        if short and (long := [one.cell for one in filled if one.cell.count(":") == 2]):
            raise CwcfError(
                f"{cells.sheet.origin}: {name!r} has {short[0]!r} beside {long[0]!r}, so it could be hours or minutes; "
                "write hours, minutes and seconds in every cell"
            )
