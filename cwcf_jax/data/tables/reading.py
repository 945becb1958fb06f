"""From sheets and a price list to a table that is ready for training, with an account of how it was read."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cwcf_jax.data.dataset import Table
from cwcf_jax.data.tables import (
    copies,
    features,
    kinds,
    labels,
    limits,
    partition,
    prices,
    privacy,
    quantities,
    sheet,
    sources,
)
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.data.tables.prices import Say
from cwcf_jax.data.tables.sheet import Sheet
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.quantity import NUMBER, Quantity
from cwcf_jax.problem.schema import Categories, Schema

FACTORS = {"weights": "weight", "stakes": "stakes"}  # the flag of each


class _Encoded(NamedTuple):
    """The features of all sheets, under a schema that was fitted on one split's training rows."""

    values: np.ndarray  # [rows, columns]
    schema: Schema
    descriptions: dict[str, str]
    identities: dict[str, np.ndarray]
    warnings: list[str]
    notes: list[str]


def read(config: TableConfig, say: Say) -> Table:
    """The files that the flags name."""
    assert config.data and config.label
    entries = prices.read(Path(config.costs).expanduser(), config.decimal, say) if config.costs else None
    expected = [config.label, *(entry.feature for entry in entries or ())]
    paths = {"train": config.data, "validation": config.validation_data, "test": config.test_data}
    sheets = {
        name: sources.read(Path(path).expanduser(), expected, config.sheet) for name, path in paths.items() if path
    }
    table = assemble(sheets, config, entries, say)
    del sheets
    pa.default_memory_pool().release_unused()  # the text is several times the size of the numbers
    return table


def assemble(
    sheets: dict[str, Sheet],
    config: TableConfig,
    entries: Sequence[prices.Entry] | None,
    say: Say,
    held_out: Sequence[str] = ("validation", "test"),
) -> Table:
    """A split in `held_out` that has no sheet is drawn from that of `train`. Rows are numbered through all sheets."""
    assert config.label
    main, schema = sheets["train"], Schema(missing_values=config.missing_values or ())
    limits.check("rows", sum(map(len, sheets.values())), "the data")
    readers = {name: Cells(one, schema, config.decimal, config.date_order) for name, one in sheets.items()}
    label = main.find(config.label, "--label")
    group = main.find(config.group_by, "--group_by") if config.group_by else None
    time = main.find(config.time_by, "--time_by") if config.time_by else None
    forced = {main.find(name, "--categorical") for name in config.categorical or ()}
    factors = {kind: main.find(name, f"--{flag}") for kind, flag in FACTORS.items() if (name := getattr(config, flag))}
    priced = {main.names.get(entry.feature) for entry in entries or ()} - {factors.get("weights")}
    columns = _features(readers["train"], config, {label, group, time, *(set(factors.values()) - priced)})
    unused_prices: list[str] = []
    if entries is None:
        tests = tuple(Test(column, (column,), 1.0) for column in columns)
    else:
        used = set(columns)
        tests = prices.tests(
            entries, columns, [name for name in main.columns if name not in used], unused_prices.append
        )
    classes = labels.classes_of(readers["train"], label, label in forced)
    targets = np.concatenate(
        [labels.positions(cells, cells.sheet.find(label, "--label"), classes) for cells in readers.values()]
    )
    extras = {
        kind: np.concatenate([factor(cells, name, FACTORS[kind]) for cells in readers.values()])
        for kind, name in factors.items()
    }

    def encoded_for(split: partition.Partition) -> _Encoded:
        # With both safeguards off, the codes take no account of groups, so an older run's codes stay what they were.
        groups = split.groups if config.group_copies or config.least_rows > 1 else None
        holders = privacy.Holders.of(config.least_rows, None if groups is None else groups[: len(main)])
        rows = features.Rows(targets, split.rows["train"], holders, extras.get("weights"))
        return _encoded(readers, columns, forced, rows)

    # Copies show only once the cells have been read, and the schema must then be fitted on the new split.
    split = partition.draw(readers, targets, group, time, held_out, config.split_seed, group in forced)
    encoded = encoded_for(split)
    originals = copies.find(list(encoded.identities.values()), targets, split.groups)
    if originals is not None and config.group_copies:
        del encoded  # before its successor takes up memory
        split = split.keeping_together(originals)
        encoded = encoded_for(split)
    elif originals is not None:
        split = split.warning_of(originals)
    if split.groups is not None:
        extras["groups"] = split.groups
    for name, rows in split.rows.items():
        if "weights" in extras and not extras["weights"][rows].any():
            raise CwcfError(f"every row of the {name} split has a weight of zero")
    if lost := [classes[number] for number in np.setdiff1d(targets, targets[split.rows["train"]])]:
        where = "the latest rows, which --time_by holds out" if time else "rows whose copies are held out"
        raise CwcfError(f"the class {text.listing(lost)} is only in {where}")

    problem = Problem(tuple(columns), tests, Classes(classes))
    counts = np.bincount(targets[: len(main)])
    say(f"{main.origin}: {len(main):,} rows, {len(columns):,} features; the label {label!r} has the classes")
    say("  " + ", ".join(f"{name!r} ({count:,})" for name, count in list(zip(classes, counts, strict=True))[:20]))
    for line in features.account(problem, encoded.descriptions):
        say(line)
    say("split: " + ", ".join(f"{len(rows):,} {name}" for name, rows in split.rows.items()) + " rows")
    for note in [*(note for one in sheets.values() for note in one.notes), *encoded.notes]:
        say(f"note: {note}")
    if entries is None:
        say("note: there is no price list, so each column costs 1")
    warnings = [*encoded.warnings, *(warning for one in sheets.values() for warning in one.warnings)]
    warnings += [*(line.removeprefix("warning: ") for line in unused_prices), *split.warnings]
    if rare := [name for name, count in zip(classes, counts, strict=True) if count < 5]:
        warnings.append(f"the class {text.listing(rare)} has fewer than 5 rows; is it misspelled?")
    for warning in warnings:
        say(f"warning: {warning}")
    return Table(
        problem,
        encoded.values,
        targets,
        split.rows,
        schema=dataclasses.replace(encoded.schema, label=label, stakes=factors.get("stakes")),
        default_lambda=None,
        row_numbers=np.concatenate([one.row_numbers for one in sheets.values()]),
        warnings=tuple(map(privacy.shared, warnings)),
        extras=extras,
        may_pool="validation" not in sheets and not time,
        identities=encoded.identities,
    )


def _encoded(readers: dict[str, Cells], columns: Sequence[str], forced: set[str], rows: features.Rows) -> _Encoded:
    """Fits the schema on the main sheet, and reads the others by it. Their notes and warnings stay as they are."""
    main, *others = (cells.afresh() for cells in readers.values())
    values = np.empty((len(rows.targets), len(columns)), np.float32, order="F")
    parts = np.split(values, np.cumsum([len(cells.sheet) for cells in readers.values()])[:-1])
    readings, descriptions, warnings, compared = {}, {}, [], []
    for number, name in enumerate(columns):
        column = features.read(main, name, name in forced, rows)
        parts[0][:, number] = column.values
        readings[name] = column.reading
        descriptions[name] = column.description
        warnings += column.warnings
        compared += [] if column.names_rows else [number]
    schema = _schema(main.schema, readings)
    for cells, part in zip(others, parts[1:], strict=True):
        part[:] = encode(cells, columns, schema)
        if empty := np.flatnonzero(np.isnan(part).all(axis=0) & ~np.isnan(parts[0]).all(axis=0)).tolist():
            names = text.listing(columns[number] for number in empty)
            cells.sheet.warnings.append(f"{cells.sheet.origin} has only gaps for {names}, unlike {main.sheet.origin}")

    identities = {}
    for number in compared:
        name = columns[number]
        identities[name] = values[:, number]
        if name in schema.categories:
            pairs = zip((main, *others), parts, strict=True)
            identities[name] = np.concatenate(
                [copies.identities(one, name, schema, part[:, number]) for one, part in pairs]
            )
    warnings += [warning for cells in (main, *others) for warning in cells.sheet.warnings]
    notes = [note for cells in (main, *others) for note in cells.sheet.notes]
    return _Encoded(values, schema, descriptions, identities, warnings, notes)


def encode(cells: Cells, columns: Sequence[str], schema: Schema, unavailable: Sequence[str] = ()) -> np.ndarray:
    """Returns [rows, columns] of new rows, matched by name, and adds a line to `sheet.warnings` for a strange column.

    The `unavailable` columns are gaps, and need not be there.
    """
    values = np.full((len(cells.sheet), len(columns)), np.nan, np.float32, order="F")
    cells = cells.under(schema)
    for number, column in enumerate(columns):
        if column not in unavailable:
            name = cells.sheet.find(column, "a feature in training")
            values[:, number] = (_codes if column in schema.categories else _amounts)(cells, name, column)
    return values


def factor(cells: Cells, name: str, flag: str) -> np.ndarray:
    """Returns a column of weights or stakes."""
    name = cells.sheet.find(name, f"--{flag}")
    values = quantities.fit(cells, name, NUMBER, f"; --{flag} needs a column of numbers")[1]
    labels.refuse_gaps(cells, name, flag, np.isnan(values))
    for row in np.flatnonzero(values < 0)[:1]:
        raise CwcfError(f"{cells.sheet.where(row)}: the {flag} {name!r} is {values[row]:g}, and must be at least 0")
    return np.asarray(values, np.float64)


def _codes(cells: Cells, name: str, column: str) -> np.ndarray:
    (spellings, index), schema = cells.distinct(name), cells.schema
    codes = np.array([schema.encode(column, spelling) for spelling in spellings])
    is_unseen = ~np.isnan(codes) & [not schema.knows(column, spelling) for spelling in spellings]
    if unseen := [text.tidy(spellings[number]) for number in np.flatnonzero(is_unseen)]:
        categories = schema.categories[column]
        nearest = categories.nearest(unseen[0])
        opening = f"{cells.sheet.origin}: {name!r} has unseen{' or rare' * bool(categories.rare_share)} categories"
        extent = f"in {np.count_nonzero(is_unseen[index]):,} of {len(index):,} rows"
        hint = f"; is {unseen[0][:40]!r} meant to be {nearest!r}?" if nearest else ""
        cells.sheet.warnings.append(
            privacy.Quoting(f"{opening}: {text.listing(unseen, 3)}, {extent}{hint}", f"{opening} {extent}")
        )
    return codes[index]


def _amounts(cells: Cells, name: str, column: str) -> np.ndarray:
    stored = cells.schema.quantities.get(column, Quantity())
    values = quantities.read(cells, name, stored)
    if stored.range and len(far := np.flatnonzero(stored.is_far(values))):
        fault = f"far outside the training range of {' to '.join(map(stored.text, stored.range))}"
        extent = f"in {len(far):,} of {len(values):,} rows"
        cells.sheet.warnings.append(
            privacy.Quoting(
                f"{cells.sheet.where(far[0])}: {name!r} is {stored.text(values[far[0]])}, {fault}, as {extent}",
                f"{cells.sheet.origin}: {name!r} is {fault} {extent}",
            )
        )
    return values - stored.offset


def _schema(marks: Schema, readings: dict[str, Categories | Quantity]) -> Schema:
    """Gathers the columns' readings. One that shows no decimal mark gets that of the others, if they agree."""
    amounts = {name: one for name, one in readings.items() if isinstance(one, Quantity)}
    conventions = {one.convention for one in amounts.values() if one.kind == NUMBER} - {None}
    for name, one in amounts.items():
        if len(conventions) == 1 and one.kind == NUMBER:
            amounts[name] = dataclasses.replace(one, convention=next(iter(conventions)))
    categories = {name: one for name, one in readings.items() if isinstance(one, Categories)}
    return Schema(categories, marks.missing_values, quantities=amounts)


def _features(cells: Cells, config: TableConfig, unused: set[str | None]) -> list[str]:
    main, index = cells.sheet, sheet.unnamed(1)
    unused = unused | {main.find(name, "--ignore") for name in config.ignore or ()}
    if sheet.ROW_NAMES in main.columns:
        main.notes.append(f"{main.origin}: the header is one short, so the first column is left out as row names")
        unused.add(sheet.ROW_NAMES)
    if index in main.columns and index not in unused:
        words = cells.words(index)
        if (
            len(words.keys) == len(main)
            and kinds.of_column(cells, index) == NUMBER
            and all(map(str.isdecimal, words.keys))
        ):
            main.notes.append(f"{main.origin}: the first column has no name and numbers the rows, so it is left out")
            unused.add(index)
    if not (columns := [name for name in main.columns if name not in unused]):
        raise CwcfError(f"{main.origin} has no column left to be a feature")
    return columns
