"""Telling whether a column holds numbers, dates, durations or categories."""

import collections
import re
from collections.abc import Iterable

import pyarrow as pa

from cwcf_jax.data.tables.cells import SAMPLE_ROWS, Cells
from cwcf_jax.data.tables.privacy import Quoting
from cwcf_jax.data.tables.sheet import holds_text
from cwcf_jax.problem import numerals, text, times
from cwcf_jax.problem.numerals import Numeral
from cwcf_jax.problem.quantity import DATE, DURATION, NUMBER

TEXT = "text"
NEARLY_ALL = 0.9
MANY = 20  # different values, more than a set of codes or levels is likely to have
_BARE = re.compile(r"-?[0-9]+([.,][0-9]+)?")
_DECORATED = re.compile(r"[^\w<>≤≥]{0,3}\d[\d.,]*[kKM]?\W{0,3}")  # ~5, 3+ or $5k


def of_type(kind: pa.DataType) -> str | None:
    """Returns the kind of a typed column, or None if its cells must tell."""
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return NUMBER
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return DATE
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return DURATION
    return TEXT if pa.types.is_dictionary(kind) else None


def of_column(cells: Cells, name: str) -> str:
    """Returns `number`, `date`, `duration` or `text`: what most of the column is."""
    column = cells.sheet.columns[name]
    if pa.types.is_dictionary(column.type) and holds_text(column) and not cells.sheet.in_memory:
        # A file's writer may encode any text as a dictionary, so many different amounts or dates are no categories.
        sample = cells.sample(name)
        if len(sample) > MANY and not all(map(str.isdecimal, sample)):
            return of_cells(cells, name)
    return of_type(column.type) or of_cells(cells, name)


def of_cells(cells: Cells, name: str) -> str:
    """Returns the kind that the column's text shows, whatever its type."""
    sample = cells.sample(name)
    if all(map(_BARE.fullmatch, sample)):
        return NUMBER
    counts = {cell: count for cell, count in sample.items() if not cells.is_gap(cell)}
    if not counts:
        return TEXT

    def share(part: Iterable[str]) -> float:
        return sum(counts[cell] for cell in part) / sum(counts.values())

    parsed = {cell: numeral for cell in counts if (numeral := numerals.parse(cell)).values}
    plain = [cell for cell, numeral in parsed.items() if not numeral.bound and not numerals.is_measure(numeral.unit)]
    if share(plain) > 0.5 or 2 * len({*map(text.key, plain)}) > max(len({*map(text.key, counts)}), MANY):
        return NUMBER
    dates = [cell for cell in counts if times.days(cell)]
    if len(dates) == len(counts) or share(cell for cell in dates if not times.is_month(cell)) > 0.5:
        return DATE
    measured = _measurements(parsed)
    units = {parsed[cell].unit for cell in measured} - {None}
    if len(units) != 1 or share(measured) <= NEARLY_ALL:
        is_timed = len(parsed) < len(counts) or (units and units <= times.SECONDS.keys())  # 5 m and 3D alone are not
        if is_timed and share(cell for cell in counts if times.seconds(cell) is not None) > NEARLY_ALL:
            return DURATION
    is_levels = len(units) > 1 and bool(units & {"month", "year"}) and len(counts) <= MANY  # 6 months, 1 year
    return NUMBER if share(measured) > NEARLY_ALL and not is_levels else TEXT


def is_truth(cells: Cells, name: str) -> bool:
    """Whether a column of numbers holds nothing but ways to write yes and no."""
    column = cells.sheet.columns[name]
    return all(
        all(text.key(cell) in text.TRUTH or cells.is_gap(cell) for cell in part.unique().to_pylist())
        for part in (column[:SAMPLE_ROWS], column)
    )


def doubt(cells: Cells, name: str, kind: str) -> str | None:
    """Returns a warning if the column may be of another kind than it was read as."""
    column = cells.sheet.columns[name]
    if (of_type(column.type) and not holds_text(column)) or kind not in (NUMBER, TEXT):
        return None
    if kind == TEXT and pa.types.is_dictionary(column.type) and of_cells(cells, name) != TEXT:
        is_fine = len(cells.sample(name)) <= MANY
        return None if is_fine else "is stored as categories, though it holds many numbers or dates; see --categorical"
    if kind == NUMBER:
        first = cells.text(name)[:SAMPLE_ROWS].unique().to_pylist()
        padded = [cell for cell in first if re.fullmatch(r"0\d{2,}", cell)]
        warning = "was read as numbers, but {} looks like a code; see --categorical".format
        return Quoting(warning(repr(padded[0])), warning("a cell with leading zeros")) if padded else None
    counts = cells.sample(name)
    parsed = {cell: numeral for cell in counts if (numeral := numerals.parse(cell)).values}
    measured = _measurements(parsed)
    numeric = {*measured, *(cell for cell in counts if _DECORATED.fullmatch(cell.strip()))}
    is_numeric = 2 * sum(counts[cell] for cell in numeric) > counts.total()
    with_digits = [cell for cell in counts if re.match(r"[^\w\[(]{0,3}\d", cell.strip())]
    if is_numeric or len(with_digits) > max(0.8 * len(counts), MANY / 2):
        odd = [cell for cell in counts if cell not in measured] or counts
        opening = "was read as categories, though most cells look like numbers or dates"
        remedy = "mend them, or confirm it with --categorical"
        return Quoting(f"{opening}, because of {text.listing(odd, 3)}; {remedy}", f"{opening}; {remedy}")
    decimals = [cell for cell in counts if re.fullmatch(r"-?\d*\.\d+", text.key(cell))]
    if len(decimals) >= 3:
        opening = "was read as categories, since most cells are text, but has"
        return Quoting(f"{opening} the numbers {text.listing(decimals, 3)}", f"{opening} some numbers")
    return None


def _measurements(parsed: dict[str, Numeral]) -> list[str]:
    """Returns the cells that are amounts and not codes such as `2nd`, `4G` or `12b`. Limits alone are only bands."""
    units = collections.Counter(numeral.unit for numeral in parsed.values() if numerals.is_measure(numeral.unit))

    def is_amount(cell: str, unit: str | None) -> bool:
        if unit not in units:
            return True
        is_spaced = bool(re.search(r"\d\s+(\D|10[*^])", cell.strip()))
        if numerals.is_common_unit(str(unit)):
            return is_spaced or len(str(unit)) > 1 or len(parsed) > MANY / 2
        return is_spaced and (len(units) == 1 or units[unit] > MANY / 2)

    amounts = [cell for cell, numeral in parsed.items() if is_amount(cell, numeral.unit)]
    return amounts if any(not parsed[cell].bound for cell in amounts) else []
