"""From sheets and a price list to a table that is ready for training, with an account of how it was read."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from cwcf_jax.data.dataset import Table
from cwcf_jax.data.tables import features, labels, limits, prices, sheet, sources, splits
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.data.tables.prices import Say
from cwcf_jax.data.tables.sheet import Sheet
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.encoding import Encoding
from cwcf_jax.problem.problem import Problem, Test


def read(config: TableConfig, say: Say) -> Table:
    """The files that the flags name."""
    assert config.data and config.label
    entries = prices.read(Path(config.costs).expanduser(), config.decimal, say) if config.costs else None
    expected = [config.label, *(entry.feature for entry in entries or ())]
    paths = {"train": config.data, "validation": config.validation_data, "test": config.test_data}
    sheets = {name: sources.read(Path(path).expanduser(), expected) for name, path in paths.items() if path}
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
    main, encoding = sheets["train"], Encoding(missing_values=config.missing_values or ())
    limits.check("rows", sum(map(len, sheets.values())), "the data")
    readers = {name: Cells(one, encoding, config.decimal) for name, one in sheets.items()}
    label = main.find(config.label, "--label")
    group = main.find(config.group_by, "--group_by") if config.group_by else None
    columns = _features(readers["train"], config, label, group)
    if entries is None:
        tests = tuple(Test(column, (column,), 1.0) for column in columns)
    else:
        used = set(columns)
        tests = prices.tests(entries, columns, [name for name in main.columns if name not in used])
    classes = labels.classes_of(readers["train"], label)
    targets = [labels.positions(cells, cells.sheet.find(label, "--label"), classes) for cells in readers.values()]
    split_rows = _split(readers, targets[0], group, held_out, config.split_seed)

    values = np.empty((sum(map(len, targets)), len(columns)), np.float32, order="F")
    forced = {main.find(name, "--categorical") for name in config.categorical or ()}
    fitted, descriptions, warnings = {}, {}, []
    for number, name in enumerate(columns):
        column = features.read(readers["train"], name, name in forced, targets[0], split_rows["train"])
        values[: len(main), number], descriptions[name] = column.values, column.description
        warnings += [f"{name!r} {warning}" for warning in column.warnings]
        if column.categories:
            fitted[name] = column.categories
    encoding = dataclasses.replace(encoding, categories=fitted, label=label)
    for name in list(sheets)[1:]:
        values[split_rows[name]] = encode(readers[name], columns, encoding)

    problem = Problem(tuple(columns), tests, classes)
    counts = np.bincount(targets[0])
    say(f"{main.origin}: {len(main):,} rows, {len(columns):,} features; the label {label!r} has the classes")
    say("  " + ", ".join(f"{name!r} ({count:,})" for name, count in list(zip(classes, counts, strict=True))[:20]))
    for line in features.account(problem, descriptions):
        say(line)
    say("split: " + ", ".join(f"{len(rows):,} {name}" for name, rows in split_rows.items()) + " rows")
    for note in [note for one in sheets.values() for note in one.notes]:
        say(f"note: {note}")
    if entries is None:
        say("note: there is no price list, so each column costs 1")
    if rare := [name for name, count in zip(classes, counts, strict=True) if count < 5]:
        warnings.append(f"the class {text.listing(rare)} has fewer than 5 rows; is it misspelled?")
    for warning in warnings:
        say(f"warning: {warning}")
    numbers = np.concatenate([one.row_numbers for one in sheets.values()])
    return Table(
        problem,
        values,
        np.concatenate(targets),
        split_rows,
        encoding=encoding,
        default_lambda=None,
        row_numbers=numbers,
        warnings=tuple(warnings),
    )


def encode(cells: Cells, columns: Sequence[str], encoding: Encoding, unavailable: Sequence[str] = ()) -> np.ndarray:
    """[rows, columns] of new rows, matched by name. The `unavailable` columns are gaps, and need not be there."""
    values = np.full((len(cells.sheet), len(columns)), np.nan, np.float32, order="F")
    for number, column in enumerate(columns):
        if column not in unavailable:
            values[:, number] = cells.encoded(cells.sheet.find(column, "a feature in training"), column, encoding)
    return values


def _features(cells: Cells, config: TableConfig, label: str, group: str | None) -> list[str]:
    main, index = cells.sheet, sheet.unnamed(1)
    unused = {label, group, *(main.find(name, "--ignore") for name in config.ignore or ())}
    if index in main.columns and index not in unused:
        words = cells.words(index)
        if len(words.keys) == len(main) and cells.kind(index) == "numeric" and all(map(str.isdecimal, words.keys)):
            main.notes.append(f"{main.origin}: the first column has no name and numbers the rows, so it is left out")
            unused.add(index)
    if not (columns := [name for name in main.columns if name not in unused]):
        raise CwcfError(f"{main.origin} has no column left to be a feature")
    return columns


def _split(
    readers: dict[str, Cells], targets: np.ndarray, group: str | None, held_out: Sequence[str], seed: int
) -> dict[str, np.ndarray]:
    groups, owners = None, dict[str, str]()
    for cells in reversed(readers.values()) if group else ():
        words = labels.filled(cells, cells.sheet.find(str(group), "--group_by"), "group")
        groups = words.of_row  # last of all, that of the main sheet
        if shared := [name for key, name in zip(words.keys, words.names, strict=True) if key in owners]:
            raise CwcfError(
                f"{group!r} {text.listing(shared, 3)} has rows both in {cells.sheet.origin} and in "
                f"{owners[text.key(shared[0])]}, though --group_by asks for one split"
            )
        owners |= dict.fromkeys(words.keys, cells.sheet.origin)
    rows = splits.draw(targets, groups, [name for name in held_out if name not in readers], seed)
    ends = np.cumsum([len(cells.sheet) for cells in readers.values()])
    rows |= {name: np.arange(start, end) for name, start, end in zip(list(readers)[1:], ends, ends[1:], strict=False)}
    for name in held_out:
        if not len(rows[name]):
            too_few = f"too few values of {group!r}" if group else "too few rows"
            raise CwcfError(f"{readers['train'].sheet.origin} has {too_few} to spare any for the {name} split")
    return {name: rows[name] for name in ("train", *held_out)}
