"""Named columns of raw cells, from whatever source, and how the header is found among a file's first rows."""

import collections
import dataclasses
import decimal
import functools
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cwcf_jax.data.tables import limits
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import numerals, text

HEADER_ROWS = 100  # searched for the header
ROW_NAMES = "(row names)"  # the name of a first column that labels the rows
REMARK_CELLS = 3  # the most that a column with a heading, set apart from the table, has if it is a remark
_FRACTIONAL = (float, np.floating, decimal.Decimal)


@dataclasses.dataclass(frozen=True, eq=False)
class Sheet:
    origin: str
    columns: dict[str, pa.ChunkedArray]  # by their names as written, which need `text.tidy` before they are shown
    row_numbers: np.ndarray  # as a spreadsheet would show them
    notes: list[str] = dataclasses.field(default_factory=list)  # on whatever was assumed or passed over
    separator: str | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)  # on values that may have been misread
    in_memory: bool = False  # its labels are then Python's values, and not text to be read
    mixed: frozenset[str] = frozenset()  # the columns of text in which some cells were numbers, and got a point

    def __len__(self) -> int:
        return len(self.row_numbers)

    @functools.cached_property
    def names(self) -> text.Names:
        return text.Names(self.columns)

    def find(self, wanted: str, source: str) -> str:
        """The column that `source` means."""
        return self.names.find(wanted, f"{self.origin} has no column {wanted!r} ({source})")

    def renamed(self, names: Collection[str]) -> "Sheet":
        new = dict(zip(self.columns, names, strict=True))
        mixed = frozenset(new[name] for name in self.mixed & new.keys())
        return dataclasses.replace(self, columns={new[name]: one for name, one in self.columns.items()}, mixed=mixed)

    def where(self, position: Any) -> str:
        return f"{self.origin}, row {self.row_numbers[position]}"


class _Mixed(NamedTuple):
    texts: pa.Array  # of which some were floats


class Header(NamedTuple):
    """A row that may be the header. The better one compares greater."""

    matches: int  # with the names that the caller expects
    filled: int  # cells
    earliness: int

    @property
    def position(self) -> int:
        return -self.earliness


def find_header(rows: Sequence[Sequence[Any]], expected: Collection[str]) -> Header:
    keys = {text.name_key(text.key(name)) for name in expected}
    best = Header(0, 0, 0)
    for position, row in enumerate(rows[:HEADER_ROWS]):
        cells = [text.name_key(text.key(cell)) for cell in row]
        filled = sum(map(bool, cells))
        corner = bool(filled) and not cells[0]  # empty above row names
        matches = keys.intersection(cell if cell in keys else without_unit(cell) for cell in cells)
        best = max(best, Header(len(matches), filled + corner, -position))
    return best


def without_unit(key: str) -> str:
    """Returns the key of a heading without its unit or currency: `cost ($)` and `cost in eur` give `cost`."""
    stem, _, last = key.rpartition(" ")
    if stem and numerals.is_currency(last):
        return re.sub(r"( in| /|,)$", "", stem)
    return re.sub(r" ?[(\[][^()\[\]]*[)\]]$", "", key)


def assemble(
    origin: str, header: Sequence[Any], columns: Sequence[Any], row_numbers: np.ndarray | None = None
) -> Sheet:
    """Takes Arrow's columns or Python's. With `row_numbers`, the source is a page, whose empty rows are no cases."""
    limits.check("columns", len(columns), origin)
    columns = list(map(_column_of, columns))
    mixed = frozenset(heading(cell) for cell, one in zip(header, columns, strict=True) if isinstance(one, _Mixed))
    columns = [_without_views(column.texts if isinstance(column, _Mixed) else column) for column in columns]
    count, notes = len(columns[0]) if columns else 0, []
    limits.check("rows", count, origin)
    written = [heading(cell) for cell in header]
    names = [text.tidy(name) for name in written]
    if row_numbers is None:
        row_numbers = np.arange(1, count + 1)
    else:
        for number in _remarks(names, columns):
            remark = names[number] or columns[number][int(np.argmin(_blank(columns[number])))].as_py()
            notes.append(f"{origin}: passed over {text.listing([remark])} in column {number + 1}, beside the table")
            names[number], columns[number] = "", pa.chunked_array([pa.nulls(count)])
        empty = np.ones(count, bool)
        for column in columns:
            if empty.any():
                empty &= _blank(column)
        if empty.any():
            if inner := np.count_nonzero(empty[: np.flatnonzero(~empty).max(initial=0)]):
                notes.append(f"{origin}: passed over {inner:,} empty row(s)")
            columns, row_numbers = [column.filter(~empty) for column in columns], row_numbers[~empty]
    if not len(row_numbers):
        raise CwcfError(f"{origin} has no rows below its header")

    named = []
    if names and names[0].casefold() == "true" and names.count(names[0]) == 2:
        names[0] = written[0] = ROW_NAMES  # the corner of a matrix whose classes are true and false
    for number, (name, column) in enumerate(zip(names, columns, strict=True), 1):
        if name or not _blank(column).all():
            named.append((written[number - 1] if name else unnamed(number), column))
    for name, times in collections.Counter(text.tidy(name) for name, _ in named).items():
        if times > 1:
            raise CwcfError(f"{origin} has {times} columns named {name!r}; its header must name each column once")
    return Sheet(origin, dict(named), row_numbers, notes, mixed=mixed)


def heading(cell: Any) -> str:
    """Returns the name of the column under a header's cell, which may be a number."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _without_views(column: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns the column with ordinary strings for Polars' string views, which few of Arrow's functions take."""
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if pa.types.is_dictionary(column.type) and column.type.value_type == pa.string_view():
        return column.cast(pa.dictionary(pa.int32(), pa.large_string()))
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns the column with its values in place of any dictionary's indices."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def holds_text(column: pa.ChunkedArray) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return kind in (pa.string(), pa.large_string())


def _remarks(names: Sequence[str], columns: Sequence[pa.ChunkedArray]) -> list[int]:
    """Returns the columns that are notes in the margin: mostly empty, and without a heading or set apart."""
    found, is_apart = [], False
    for number, (name, column) in enumerate(zip(names, columns, strict=True)):
        if name and not is_apart:
            continue
        filled = len(column) - np.count_nonzero(_blank(column))
        if (name or filled) and 2 * filled < len(column) and (not name or filled <= REMARK_CELLS):
            found.append(number)
        is_apart |= not name and not filled and any(names[:number])
    return found


def unnamed(number: int) -> str:
    return f"unnamed column {number}"


def note_title(sheet: Sheet, rows: Sequence[Sequence[Any]]) -> None:
    if above := sum(any(str(cell).strip() for cell in row) for row in rows):
        sheet.notes.insert(0, f"{sheet.origin}: passed over {above} line(s) above the header")


def _column_of(values: Any) -> pa.Array | pa.ChunkedArray | _Mixed:
    """From an array, a Series or a list, whose cells may be of mixed types."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "iloc"):
        return pa.chunked_array(values)
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        has_fraction = any(isinstance(value, _FRACTIONAL) and value == value for value in values)
        return _Mixed(_as_texts(values)) if has_fraction else _as_texts(values)
    is_dictionary = pa.types.is_dictionary(column.type)
    if isinstance(column.type.value_type if is_dictionary else column.type, pa.BaseExtensionType):
        texts = _as_texts(values)  # pandas' intervals and periods
        return texts.dictionary_encode() if is_dictionary else texts
    # Arrow would cut datetimes down to the dates among them, and take a number for a count of microseconds.
    is_untyped = pa.types.is_temporal(column.type) and getattr(values, "dtype", object) == np.dtype(object)
    return _as_texts(values) if is_untyped and len({*map(type, values)} - {type(None)}) > 1 else column


def _as_texts(values: Any) -> pa.Array:
    return pa.array([_as_text(value) for value in values], pa.string())


def _as_text(value: Any) -> str | None:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return None
    # 1.234 could pass for a thousand and more; 1.2340 cannot.
    return f"{value!s}0" if isinstance(value, _FRACTIONAL) and numerals.parse(str(value)).is_ambiguous else str(value)


def _blank(column: pa.ChunkedArray) -> np.ndarray:
    if not holds_text(column):
        return np.asarray(column.is_null())
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(decoded(column)), "").fill_null(True))
