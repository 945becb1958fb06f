"""CSV and its relatives."""

import codecs
import contextlib
import csv
import dataclasses
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cwcf_jax.data.tables import limits, sheet
from cwcf_jax.data.tables.sheet import Sheet
from cwcf_jax.errors import CwcfError

SEPARATORS = (",", ";", "\t", "|")
HEAD_BYTES = 4 << 20


def read(origin: str, content: bytes, expected: Collection[str]) -> Sheet:
    content, note = as_utf8(origin, content)
    lines = content[:HEAD_BYTES].splitlines(keepends=True)[: 2 * sheet.HEADER_ROWS]
    heads = {separator: _head(lines, separator) for separator in (*SEPARATORS, " ")}
    headers = {separator: sheet.find_header(rows, expected) for separator, (rows, _) in heads.items()}
    separator = max(SEPARATORS, key=headers.__getitem__)
    if not headers[separator].matches and headers[" "].matches and headers[" "].filled > headers[separator].filled:
        separator = " "
    (rows, ends), position = heads[separator], headers[separator].position
    if not headers[separator].filled:
        raise CwcfError(f"{origin} is empty")

    header = _as_written(rows[position], lines[ends[position - 1] if position else 0 : ends[position]], separator)
    below = [row for row in rows[position + 1 :] if "".join(row).strip()]
    limits.check("columns", len(header), origin)
    if below and all(len(row) == len(below[0]) and not "".join(row[len(header) :]).strip() for row in below):
        # One of the two, header or rows, may end in a separator.
        while len(header) > len(below[0]) and not header[-1].strip():
            header = header[:-1]
        header = header + [""] * (len(below[0]) - len(header))
    elif _has_row_names(header, below, lines[ends[position] :], separator):
        header = [sheet.ROW_NAMES, *header]
    start = sum(map(len, lines[: ends[position]]))
    if content.count(b"\n", start) > limits.LIMITS["rows"] + sheet.HEADER_ROWS:
        limits.check("rows", content.count(b"\n", start), origin)
    if f'{separator} "'.encode() in content:
        content, start = _without_space_before_quotes(content[start:], separator), 0

    columns, numbers = _parse(origin, pa.py_buffer(content).slice(start), separator, len(header), position + 1)
    if b'"' in content:
        _refuse_open_quotes(origin, columns, numbers, separator)
    found = dataclasses.replace(sheet.assemble(origin, header, columns, numbers), separator=separator)
    sheet.note_title(found, rows[:position])
    found.notes.extend(note)
    return found


def as_utf8(origin: str, content: bytes) -> tuple[bytes, list[str]]:
    """Without a byte-order mark, and with a note if the encoding had to be assumed."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-32" if content.startswith(codecs.BOM_UTF32_LE) else "utf-16").encode()
    content = content.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    if b"\0" in content:
        raise CwcfError(f"{origin} is not CSV in a known encoding, Parquet, xlsx or NPZ; save it as UTF-8 CSV")
    try:
        _ = content.isascii() or content.decode()
    except UnicodeDecodeError as error:
        if re.search(rb"[\xc2-\xc5][\x80-\xbf]", content):
            line = content.count(b"\n", 0, error.start) + 1
            raise CwcfError(
                f"{origin} mixes encodings: line {line} is not UTF-8, but others are; save it as UTF-8"
            ) from None
        try:
            return content.decode("cp1252").encode(), [f"{origin} is not UTF-8, and was read as Windows-1252"]
        except UnicodeDecodeError:
            raise CwcfError(f"{origin} is neither UTF-8 nor Windows-1252; save it as UTF-8") from None
    return content, []


def _as_written(header: list[str], lines: list[bytes], separator: str) -> list[str]:
    """Returns the headings with their outer spaces, unless a space after every separator shows that they are padding.

    Args:
      header: the cells of `lines`, without their leading spaces.
    """
    written = next(csv.reader((line.decode() for line in lines), delimiter=separator))
    if len(written) != len(header):
        return header
    pairs = list(zip(written, header, strict=True))
    if len(pairs) > 1 and all(raw != bare for raw, bare in pairs[1:] if bare):
        return [name.strip(" ") for name in header]
    return [raw if raw.lstrip(" ") == bare else bare for raw, bare in pairs]


def _without_space_before_quotes(body: bytes, separator: str) -> bytes:
    """Arrow takes `, "a"` for a cell that is not quoted. Each quoted cell is matched whole, so its text is kept."""
    return re.sub(rf'(?<![^{separator}\r\n]) *+("[^"]*+(?:""[^"]*+)*+")'.encode(), rb"\1", body)


def _has_row_names(header: list[str], below: list[list[str]], lines: list[bytes], separator: str) -> bool:
    """Whether the header is one short because each row begins with its name, as R writes tables."""
    if len(below) < 2 or any(len(row) != len(header) + 1 for row in below):
        return False
    # Between commas, an unquoted decimal comma would give each row one more cell too.
    return len({row[0] for row in below}) == len(below) and (separator != "," or lines[0].startswith(b'"'))


def _head(lines: list[bytes], separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and how many lines have gone by at the end of each."""
    reader = csv.reader((line.decode(errors="replace") for line in lines), delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    with contextlib.suppress(csv.Error):  # a wrong separator can make one huge field
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    return rows, ends


def _parse(
    origin: str, body: pa.Buffer, separator: str, width: int, rows_above: int
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    spacing, ragged = [], []

    def misfit(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f' \t\xa0"{separator}'):
            ragged.append(row)
            return "error"
        spacing.append(row.number - 1)
        return "skip"

    names = [str(number) for number in range(width)]
    if not body.size:
        return [pa.chunked_array([], pa.string())] * width, np.arange(0)
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            # Only one thread knows a row's number.
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=HEAD_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=misfit
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise CwcfError(
            f"{origin}, row {rows_above + row.number} has {row.actual_columns} cell(s) and the header in row "
            f"{rows_above} has {width}: {row.text[:60]!r}; is it cut short, a footer, or is a {separator!r} or a "
            "quotation mark astray?"
        ) from None
    return table.columns, rows_above + 1 + np.delete(np.arange(len(table) + len(spacing)), spacing)


def _refuse_open_quotes(origin: str, columns: list[pa.ChunkedArray], numbers: np.ndarray, separator: str) -> None:
    """A quotation that is never closed swallows the rows after it without any other sign."""
    for column in columns:
        for position in np.flatnonzero(pc.match_substring(column, "\n")).tolist():
            cell = column[position].as_py()
            if cell.count(separator) >= max(len(columns) - 1, 1) * cell.strip().count("\n") > 0:
                raise CwcfError(
                    f"{origin}, row {numbers[position]}: a quotation mark seems to be left open, as the cell "
                    f"{cell[:40]!r} runs on over further rows"
                )
