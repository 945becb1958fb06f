"""From sheets and a price list to a table that is ready for training, with an account of how it was read."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from cwcf_jax.data.dataset import Table
from cwcf_jax.data.tables import features, kinds, labels, leakage, limits, prices, quantities, sheet, sources, splits
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.data.tables.prices import Say
from cwcf_jax.data.tables.sheet import Sheet
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text, vocabulary
from cwcf_jax.problem.encoding import Categories, Encoding
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.quantity import NUMBER, Quantity

FACTORS = {"weights": "weight", "stakes": "stakes"}  # the flag of each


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
    main, encoding = sheets["train"], Encoding(missing_values=config.missing_values or ())
    limits.check("rows", sum(map(len, sheets.values())), "the data")
    readers = {name: Cells(one, encoding, config.decimal, config.date_order) for name, one in sheets.items()}
    label = main.find(config.label, "--label")
    group = main.find(config.group_by, "--group_by") if config.group_by else None
    time = main.find(config.time_by, "--time_by") if config.time_by else None
    forced = {main.find(name, "--categorical") for name in config.categorical or ()}
    factors = {kind: main.find(name, f"--{flag}") for kind, flag in FACTORS.items() if (name := getattr(config, flag))}
    priced = {main.names.get(entry.feature) for entry in entries or ()} - {factors.get("weights")}
    columns = _features(readers["train"], config, {label, group, time, *(set(factors.values()) - priced)})
    if entries is None:
        tests = tuple(Test(column, (column,), 1.0) for column in columns)
    else:
        used = set(columns)
        tests = prices.tests(entries, columns, [name for name in main.columns if name not in used], say)
    classes = labels.classes_of(readers["train"], label, label in forced)
    targets = [labels.positions(cells, cells.sheet.find(label, "--label"), classes) for cells in readers.values()]
    extras = {
        kind: np.concatenate([factor(cells, name, FACTORS[kind]) for cells in readers.values()])
        for kind, name in factors.items()
    }
    split_rows, groups = _split(readers, targets[0], group, time, held_out, config.split_seed)
    if groups is not None:
        extras["groups"] = np.pad(groups, (0, sum(map(len, targets[1:]))))
    for name in (
        name for name, rows in split_rows.items() if "weights" in extras and not extras["weights"][rows].any()
    ):
        raise CwcfError(f"every row of the {name} split has a weight of zero")
    if late := [classes[number] for number in np.setdiff1d(targets[0], targets[0][split_rows["train"]])]:
        raise CwcfError(f"the class {text.listing(late)} is only in the latest rows, which --time_by holds out")

    values = np.empty((sum(map(len, targets)), len(columns)), np.float32, order="F")
    readings, descriptions, warnings, deployed = {}, {}, [], list(values.T)
    for number, name in enumerate(columns):
        column = features.read(readers["train"], name, name in forced, targets[0], split_rows["train"])
        values[: len(main), number], readings[name], descriptions[name] = (
            column.values,
            column.reading,
            column.description,
        )
        warnings += [f"{name!r} {warning}" for warning in column.warnings]
        if column.deployed is not None:
            deployed[number] = np.resize(column.deployed.astype(np.float32), len(values))
    encoding = dataclasses.replace(_encoding(encoding, label, readings), stakes=factors.get("stakes"))
    for name in list(sheets)[1:]:
        values[split_rows[name]] = encode(readers[name], columns, encoding)
    for number, column_values in enumerate(deployed):
        column_values[len(main) :] = values[len(main) :, number]
    numbers = np.concatenate([one.row_numbers for one in sheets.values()])
    warnings += [warning for one in sheets.values() for warning in one.warnings]
    warnings += _copies(deployed, split_rows, sheets, numbers)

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
    return Table(
        problem,
        values,
        np.concatenate(targets),
        split_rows,
        encoding=encoding,
        default_lambda=None,
        row_numbers=numbers,
        warnings=tuple(warnings),
        extras=extras,
        may_pool="validation" not in sheets and not time,
    )


def encode(cells: Cells, columns: Sequence[str], encoding: Encoding, unavailable: Sequence[str] = ()) -> np.ndarray:
    """Returns [rows, columns] of new rows, matched by name, and adds a line to `sheet.warnings` for a strange column.

    The `unavailable` columns are gaps, and need not be there.
    """
    values = np.full((len(cells.sheet), len(columns)), np.nan, np.float32, order="F")
    cells = cells.under(encoding)
    for number, column in enumerate(columns):
        if column not in unavailable:
            name = cells.sheet.find(column, "a feature in training")
            values[:, number] = (_codes if column in encoding.categories else _amounts)(cells, name, column)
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
    (spellings, index), encoding = cells.distinct(name), cells.encoding
    codes = np.array([encoding.encode(column, spelling) for spelling in spellings])
    is_unseen = ~np.isnan(codes) & [not encoding.knows(column, spelling) for spelling in spellings]
    if unseen := [text.tidy(spellings[number]) for number in np.flatnonzero(is_unseen)]:
        nearest = encoding.categories[column].nearest(unseen[0])
        cells.sheet.warnings.append(
            f"{cells.sheet.origin}: {name!r} has unseen categories: {text.listing(unseen, 3)}, in "
            f"{np.count_nonzero(is_unseen[index]):,} of {len(index):,} rows"
            + (f"; is {unseen[0][:40]!r} meant to be {nearest!r}?" if nearest else "")
        )
    return codes[index]


def _amounts(cells: Cells, name: str, column: str) -> np.ndarray:
    stored = cells.encoding.quantities.get(column, Quantity())
    values = quantities.read(cells, name, stored)
    if stored.range and len(far := np.flatnonzero(stored.is_far(values))):
        cells.sheet.warnings.append(
            f"{cells.sheet.where(far[0])}: {name!r} is {stored.text(values[far[0]])}, far outside the training range "
            f"of {' to '.join(map(stored.text, stored.range))}, as in {len(far):,} of {len(values):,} rows"
        )
    return values - stored.offset


def _encoding(marks: Encoding, label: str, readings: dict[str, Categories | Quantity]) -> Encoding:
    """Gathers the columns' readings. One that shows no decimal mark gets that of the others, if they agree."""
    amounts = {name: one for name, one in readings.items() if isinstance(one, Quantity)}
    conventions = {one.convention for one in amounts.values() if one.kind == NUMBER} - {None}
    for name, one in amounts.items():
        if len(conventions) == 1 and one.kind == NUMBER:
            amounts[name] = dataclasses.replace(one, convention=next(iter(conventions)))
    categories = {name: one for name, one in readings.items() if isinstance(one, Categories)}
    return Encoding(categories, marks.missing_values, label, amounts)


def _copies(
    columns: Sequence[np.ndarray], split_rows: dict[str, np.ndarray], sheets: dict[str, Sheet], numbers: np.ndarray
) -> list[str]:
    """Returns a warning if held-out rows repeat training rows."""
    held_out = np.concatenate([rows[:0] if name == "train" else rows for name, rows in split_rows.items()])
    if not len(copies := leakage.copied_rows(columns, split_rows["train"], held_out)):
        return []
    first = copies.min()
    origin = next(sheets.get(name, sheets["train"]).origin for name, rows in split_rows.items() if first in rows)
    return [
        f"{len(copies):,} of the {len(held_out):,} held-out rows are copies of training rows ({origin}, row "
        f"{numbers[first]}, for one), so scores may be too good; remove the duplicates, or use --group_by"
    ]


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


def _split(
    readers: dict[str, Cells],
    targets: np.ndarray,
    group: str | None,
    time: str | None,
    held_out: Sequence[str],
    seed: int,
) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    groups, owners = None, dict[str, str]()
    for cells in reversed(readers.values()) if group else ():
        words = labels.filled(cells, cells.sheet.find(str(group), "--group_by"), "group")
        groups = words.of_row  # last of all, that of the main sheet
        if shared := [name for name in words.names if vocabulary.caseless(name) in owners]:
            raise CwcfError(
                f"{group!r} {text.listing(shared, 3)} has rows both in {cells.sheet.origin} and in "
                f"{owners[vocabulary.caseless(shared[0])]}, though --group_by asks for one split"
            )
        owners |= dict.fromkeys(map(vocabulary.caseless, words.names), cells.sheet.origin)
    drawn = [name for name in held_out if name not in readers]
    if time:
        rows = splits.by_time(_times(readers["train"], time), groups, drawn, seed)
    else:
        rows = splits.draw(targets, groups, drawn, seed)
    ends = np.cumsum([len(cells.sheet) for cells in readers.values()])
    rows |= {name: np.arange(start, end) for name, start, end in zip(list(readers)[1:], ends, ends[1:], strict=False)}
    for name in held_out:
        if not len(rows[name]):
            too_few = f"too few values of {time or group!r}" if time or group else "too few rows"
            raise CwcfError(f"{readers['train'].sheet.origin} has {too_few} to spare any for the {name} split")
    return {name: rows[name] for name in ("train", *held_out)}, groups


def _times(cells: Cells, name: str) -> np.ndarray:
    kind = kinds.of_column(cells, name)
    if kind == kinds.TEXT and (kind := kinds.of_cells(cells, name)) == kinds.TEXT:
        cell = text.listing(cells.sample(name), 2)
        raise CwcfError(f"--time_by needs dates or numbers, but {name!r} of {cells.sheet.origin} has {cell}")
    values = quantities.fit(cells, name, kind)[1]
    labels.refuse_gaps(cells, name, "time", np.isnan(values))
    return values
