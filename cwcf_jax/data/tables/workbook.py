"""Spreadsheet workbooks, and which of their sheets to read."""

import io
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import python_calamine

from cwcf_jax.data.tables import sheet
from cwcf_jax.data.tables.sheet import Header, Sheet
from cwcf_jax.errors import CwcfError, one_line
from cwcf_jax.problem import text

MUCH_LONGER = 3  # times the rows of a summary or a price list


class _Page(NamedTuple):
    name: str
    cells: python_calamine.CalamineSheet
    header: Header
    headings: list[object]


def read(origin: str, content: bytes, expected: Collection[str], wanted: str | None, is_list: bool) -> Sheet:
    """Reads the sheet `wanted`, or else the one whose header fits, so that a workbook can hold table and prices."""
    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    names = [one.name for one in book.sheets_metadata if one.visible == python_calamine.SheetVisibleEnum.Visible]
    if wanted:
        names = [text.Names(book.sheet_names).find(wanted, f"{origin} has no sheet {wanted!r} (--sheet)")]
    pages, faults = {}, []
    for name in [*names, *(name for name in book.sheet_names if not wanted and name not in names)]:
        try:
            cells = book.get_sheet_by_name(name)
            head = cells.to_python(skip_empty_area=False, nrows=sheet.HEADER_ROWS)
        except python_calamine.CalamineError as error:
            faults.append(f"{origin}: the sheet {name!r} cannot be read ({one_line(error)})")
            continue
        if (header := sheet.find_header(head, expected)).filled:
            pages[name] = _Page(name, cells, header, list(head[header.position]))
    most = max((page.header.matches for page in pages.values()), default=0)
    if faults and not most:
        raise CwcfError(faults[0])
    if not pages:
        raise CwcfError(f"{origin}: the sheet {names[0]!r} is empty" if wanted else f"{origin} is empty")
    fitting = [page for page in pages.values() if page.header.matches == most]
    page = _choose(origin, [page for page in fitting if page.name in names] or fitting, is_list)

    rows, position = page.cells.to_python(skip_empty_area=False), page.header.position
    body = rows[position + 1 :]
    columns = [[None if row[number] == "" else row[number] for row in body] for number in range(len(rows[position]))]
    place = f"{origin}, sheet {page.name!r}" if len(book.sheet_names) > 1 else origin
    numbers = position + 2 + np.arange(len(body))
    found = sheet.assemble(place, rows[position], columns, numbers)
    sheet.note_title(found, rows[:position])
    found.notes[:0] = [f"{origin}: read the sheet {page.name!r}"] * (len(pages) > 1) + faults
    return found


def _choose(origin: str, pages: list[_Page], is_list: bool) -> _Page:
    """Of sheets whose headers fit alike, returns a much longer one as the table, or a much shorter one as a list."""
    first, *others = sorted(pages, key=lambda page: page.cells.height, reverse=not is_list)
    if not others or not first.header.matches:
        return first
    short, long = sorted((first.cells.height, others[0].cells.height))
    if long >= MUCH_LONGER * short and all(first.headings != other.headings for other in others):
        return first
    remedy = "save the right one on its own" if is_list else "choose one with --sheet"
    raise CwcfError(f"{origin} has two sheets that fit, {first.name!r} and {others[0].name!r}; {remedy}")
