"""A last row of totals, which is no case. Among numeric labels it would outweigh all the other rows."""

import dataclasses
import math

import pyarrow as pa
import pyarrow.compute as pc

from cwcf_jax.data.tables.sheet import Sheet, decoded, holds_text
from cwcf_jax.errors import CwcfError

LEAST_ROWS = 10  # above a footer. A few cases to answer may well end with such a word.
_TOTAL = r"(?i)^\s*((grand )?totals?|sum|summe|gesamt|totaa?le?)\s*:?\s*$"


def without_totals(sheet: Sheet) -> Sheet:
    """Drops a last row that is called a total and is one. Raises if it is only called so."""
    if len(sheet) <= LEAST_ROWS:
        return sheet
    columns = list(map(decoded, sheet.columns.values()))
    texts = [column for column in columns if holds_text(column) and column[-1].is_valid]
    worded = [column for column in texts if any(map(str.isalpha, column[-1].as_py()))]
    if len(worded) != 1 or pc.index(pc.match_substring_regex(worded[0], _TOTAL), True).as_py() != len(sheet) - 1:
        return sheet
    if not any(map(_ends_with_its_sum, columns)):
        raise CwcfError(
            f"{sheet.where(-1)} is called {worded[0][-1].as_py().strip()!r}, so it looks like a footer; "
            "remove it or, if it is a case, move it up"
        )
    notes = [*sheet.notes, f"{sheet.origin}: passed over the totals in row {sheet.row_numbers[-1]}"]
    rest = {name: column[:-1] for name, column in sheet.columns.items()}
    return dataclasses.replace(sheet, columns=rest, row_numbers=sheet.row_numbers[:-1], notes=notes)


def _ends_with_its_sum(column: pa.ChunkedArray) -> bool:
    try:
        numbers = column.cast(pa.float64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return False
    last = numbers[-1].as_py()
    return bool(last) and math.isclose(last, pc.sum(numbers[:-1]).as_py() or 0, rel_tol=1e-3)
