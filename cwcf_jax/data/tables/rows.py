"""Reading rows under a schema that is known: a later file, a table in memory, or logged cases."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.data.tables import labels, privacy, quantities, sources, targets
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.prices import Say
from cwcf_jax.data.tables.sheet import Sheet
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.quantity import NUMBER, Quantity
from cwcf_jax.problem.schema import Schema


class Rows(NamedTuple):
    sheet: Sheet  # with the notes and warnings of the reading
    values: np.ndarray  # [rows, columns], encoded and not scaled
    unavailable: list[str]  # the columns that were not read, and are gaps
    labels: np.ndarray  # as in a `Table`; empty unless they were asked for
    weights: np.ndarray | None
    stakes: np.ndarray | None

    def answers(self, schema: Schema) -> np.ndarray:
        """Returns the open answers [rows, voters] as they were given, with None for a gap."""
        found = np.full((len(self.sheet), len(schema.voters)), None, object)
        for number, name in enumerate(schema.voters):
            if len(filled := np.flatnonzero(~np.isnan(self.values[:, list(schema.columns).index(name)]))):
                found[filled, number] = self.sheet.columns[self.sheet.find(name, "a voter")].take(filled).to_pylist()
        return found


def read(
    source: Any,
    schema: Schema,
    *,
    label: str | None = None,
    weight: str | None = None,
    stakes: str | None = None,
    unavailable: Iterable[str] = (),
    sheet: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    say: Say = lambda _: None,
) -> Rows:
    """Reads a path, a table in memory or a `Sheet`. The keywords are the flags of `cwcf evaluate`.

    Columns are matched by name, and those of a matrix by position. `say` gets each note and warning.
    """
    lacking = [schema.find(name, "unavailable") for name in unavailable]
    found = sources.sheet_of(source, schema.columns, sheet)
    if not sources.has_names(source):
        if len(found.columns) != len(schema.columns):
            raise CwcfError(f"X has {len(found.columns)} columns, but the policy has {len(schema.columns)}")
        found = found.renamed(schema.columns)
    cells = Cells(found, schema, decimal, date_order)
    stakes = stakes or schema.stakes
    rows = Rows(
        found,
        values(cells, lacking),
        lacking,
        targets.read(cells, label) if label else np.zeros(0, np.int32),
        factor(cells, weight, "weight") if weight else None,
        factor(cells, stakes, "stakes") if stakes else None,
    )
    for line in [*(f"note: {note}" for note in found.notes), *(f"warning: {warning}" for warning in found.warnings)]:
        say(line)
    return rows


def values(cells: Cells, unavailable: Collection[str] = ()) -> np.ndarray:
    """Returns the features [rows, columns], and adds a line to the sheet's warnings for each strange column."""
    encoded = np.full((len(cells.sheet), len(cells.schema.columns)), np.nan, np.float32, order="F")
    for number, name in enumerate(cells.schema.columns):
        if name not in unavailable:
            encoded[:, number] = _feature(cells, name)
    return encoded


def factor(cells: Cells, name: str, flag: str) -> np.ndarray:
    """Returns a column of weights or stakes."""
    name = cells.sheet.find(name, f"--{flag}")
    values = quantities.fit(cells, name, NUMBER, f"; --{flag} needs a column of numbers")[1]
    labels.refuse_gaps(cells, name, flag, np.isnan(values))
    for row in np.flatnonzero(values < 0)[:1]:
        raise CwcfError(f"{cells.sheet.where(row)}: the {flag} {name!r} is {values[row]:g}, and must be at least 0")
    return np.asarray(values, np.float64)


def _feature(cells: Cells, name: str) -> np.ndarray:
    column, heading = cells.schema.columns[name], cells.sheet.find(name, "a feature in training")
    if isinstance(column, Quantity):  # It may have another value in every row, so it is read as a whole.
        encoded = quantities.read(cells, heading, column) - column.offset
        is_strange = column.are_strange(encoded)
    else:
        spellings, index = cells.distinct(heading)
        codes = np.array([cells.schema.encode(name, spelling) for spelling in spellings])
        encoded = codes[index]
        is_strange = (~np.isnan(codes) & list(map(column.is_strange, spellings, codes)))[index]
    if len(strange := np.flatnonzero(is_strange)):
        cell = text.tidy(cells.text(heading)[strange[0]].as_py())
        _, doubt = column.doubt(cell, encoded[strange[0]])
        summary = f"{cells.sheet.origin}: {heading!r} is unlike training in {len(strange):,} of {len(encoded):,} rows"
        example = f"row {cells.sheet.row_numbers[strange[0]]} has {cell[:40]!r}, {doubt}"
        cells.sheet.warnings.append(privacy.Quoting(f"{summary}; {example}", summary))
    return np.asarray(encoded)
