"""From sheets and a price list to a table that is ready for training, with an account of how it was read."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cwcf_jax.data.dataset import Table
from cwcf_jax.data.tables import (
    copies,
    features,
    in_memory,
    kinds,
    limits,
    numeric_labels,
    partition,
    prices,
    privacy,
    rows,
    targets,
    voters,
)
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.data.tables.prices import Say
from cwcf_jax.data.tables.sheet import ROW_NAMES, Sheet, unnamed
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.column import Column
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.quantity import NUMBER, Quantity
from cwcf_jax.problem.schema import Schema
from cwcf_jax.problem.target import Target
from cwcf_jax.problem.votes import Votes

FACTORS = {"weights": "weight", "stakes": "stakes"}  # the flag of each


class _Encoded(NamedTuple):
    """The features of all sheets, under a schema that was fitted on one split's training rows."""

    values: np.ndarray  # [rows, columns]
    target: Target
    schema: Schema
    descriptions: dict[str, str]
    identities: dict[str, np.ndarray]
    warnings: list[str]
    notes: list[str]


def read(
    config: TableConfig, say: Say, objects: Mapping[str, Any] = {}, held_out: Sequence[str] = ("validation", "test")
) -> Table:
    """Reads the files that the flags name, or the `objects` that stand for some of them, by flag name."""
    is_file = config.costs and "costs" not in objects
    entries = in_memory.price_list(config.costs, (), config.decimal, say) if is_file else None
    expected = [
        str(config.label),
        *numeric_labels.parts(str(config.label)),
        *(entry.feature for entry in entries or ()),
    ]
    sheets = in_memory.sheets_of(config, objects, expected)
    if "label" in objects:
        config = dataclasses.replace(config, label=numeric_labels.joined(in_memory.label_names(objects["label"])))
    if "costs" in objects:
        roles = filter(None, (config.group_by, config.time_by, config.weight, config.stakes))
        unused = {
            *map(sheets["train"].names.get, roles),
            *numeric_labels.columns_of(sheets["train"], str(config.label)),
        }
        names = [name for name in sheets["train"].columns if name not in unused]
        entries = in_memory.price_list(objects["costs"], names, config.decimal, say)
    table = assemble(sheets, config, entries, say, held_out)
    del sheets
    pa.default_memory_pool().release_unused()  # the text is several times the size of the numbers
    nameless: dict[str, Any] = {
        role: None for role in ("label", "stakes") if getattr(table.schema, role) == in_memory.PLACEHOLDERS[role]
    }
    return dataclasses.replace(table, schema=dataclasses.replace(table.schema, **nameless))


def assemble(
    sheets: dict[str, Sheet],
    config: TableConfig,
    entries: Sequence[prices.Entry] | None,
    say: Say = lambda _: None,
    held_out: Sequence[str] = ("validation", "test"),
) -> Table:
    """A split in `held_out` that has no sheet is drawn from that of `train`. Rows are numbered through all sheets."""
    assert config.label
    main, schema = sheets["train"], Schema(missing_values=config.missing_values or ())
    limits.check("rows", sum(map(len, sheets.values())), "the data")
    readers = {name: Cells(one, schema, config.decimal, config.date_order) for name, one in sheets.items()}
    label_columns = numeric_labels.columns_of(main, config.label)
    group = main.find(config.group_by, "--group_by") if config.group_by else None
    time = main.find(config.time_by, "--time_by") if config.time_by else None
    forced = {main.find(name, "--categorical") for name in config.categorical or ()}
    factors = {kind: main.find(name, f"--{flag}") for kind, flag in FACTORS.items() if (name := getattr(config, flag))}
    priced = {main.names.get(entry.feature) for entry in entries or ()} - {factors.get("weights")}
    columns = _features(readers["train"], config, {*label_columns, group, time, *(set(factors.values()) - priced)})
    unused_prices: list[str] = []
    if entries is None:
        tests = tuple(Test(column, (column,), 1.0) for column in columns)
    else:
        used = set(columns)
        spare = [name for name in main.columns if name not in used]
        tests = prices.tests(entries, columns, spare, unused_prices.append)
    per = {test.per for test in tests}
    may_vote = [name for name in columns if name not in per and name not in factors.values()]
    truth = targets.decide(readers, config, label_columns, may_vote)
    labels, classes = truth.labels, truth.schema.classes
    extras = {
        kind: np.concatenate([rows.factor(cells, name, FACTORS[kind]) for cells in readers.values()])
        for kind, name in factors.items()
    }

    def encoded_for(split: partition.Partition) -> _Encoded:
        # With both safeguards off, the codes take no account of groups or weights, and are those of an older run.
        is_guarded = config.group_copies or config.least_rows > 1
        groups = split.groups[: len(main)] if is_guarded and split.groups is not None else None
        weights = extras.get("weights") if is_guarded else None
        holders = privacy.Holders.of(config.least_rows, groups)
        basis = features.Basis(labels, split.rows["train"], holders, weights, config.cluster_categories)
        target, known = targets.fitted(truth, config.loss, basis.train, extras.get("weights"), basis.holders)
        if classes and config.votes:
            found = voters.of_classes(readers["train"], may_vote, classes, labels, basis.train)
            known = dataclasses.replace(known, columns=dict.fromkeys(found, Votes(classes)))
        if not known.columns:
            limits.check(
                "classes without votes", len(classes), f"the label {known.label!r}", "; is it the right column?"
            )
        return _encoded(readers, columns, forced, per, basis, target, known)

    def weighed(split: partition.Partition) -> partition.Partition:
        for name, own in split.rows.items():
            if "weights" in extras and not extras["weights"][own].any():
                raise CwcfError(f"every row of the {name} split has a weight of zero")
        return split

    # Copies show only once the cells have been read, and the schema must then be fitted on the new split.
    split = partition.draw(readers, truth.strata(len(main)), group, time, held_out, config.split_seed, group in forced)
    encoded = encoded_for(weighed(split))
    originals = copies.find(list(encoded.identities.values()), labels, split.groups)
    if originals is not None and config.group_copies:
        del encoded  # before its successor takes up memory
        split = split.keeping_together(originals)
        encoded = encoded_for(weighed(split))
    elif originals is not None:
        split = split.warning_of(originals)
    if split.groups is not None:
        extras["groups"] = split.groups
    if classes and (lost := [classes[number] for number in np.setdiff1d(labels, labels[split.rows["train"]])]):
        where = "the latest rows, which --time_by holds out" if time else "rows whose copies are held out"
        raise CwcfError(f"the class {text.listing(lost)} is only in {where}")

    problem = Problem(tuple(columns), tests, encoded.target)
    opening, detail = targets.account(truth, encoded.target, len(main))
    say(f"{main.origin}: {len(main):,} rows, {len(columns):,} features; the label {truth.schema.label!r} {opening}")
    say(detail)
    for line in features.account(problem, encoded.descriptions):
        say(line)
    say("split: " + ", ".join(f"{len(own):,} {name}" for name, own in split.rows.items()) + " rows")
    for note in [*(note for one in sheets.values() for note in one.notes), *encoded.notes]:
        say(f"note: {note}")
    if voting := [name for name, column in encoded.schema.columns.items() if isinstance(column, Votes)]:
        say(f"note: read as votes for the label's classes, unless you give --novotes: {text.listing(voting, 20)}")
    if entries is None:
        say("note: there is no price list, so each column costs 1")
    warnings = [*encoded.warnings, *(warning for one in sheets.values() for warning in one.warnings)]
    warnings += [*(line.removeprefix("warning: ") for line in unused_prices), *split.warnings]
    counts = np.bincount(labels[: len(main)]) if classes else np.zeros(0)
    # Among many classes some are bound to be rare, and votes need no rows of them.
    if (rare := [classes[number] for number in np.flatnonzero(counts < 5)]) and not (
        voting and len(classes) > kinds.MANY
    ):
        warnings.append(f"the class {text.listing(rare)} has fewer than 5 rows; is it misspelled?")
    for warning in warnings:
        say(f"warning: {warning}")
    return Table(
        problem,
        encoded.values,
        labels,
        split.rows,
        schema=dataclasses.replace(encoded.schema, stakes=factors.get("stakes")),
        default_lambda=None,
        row_numbers=np.concatenate([one.row_numbers for one in sheets.values()]),
        warnings=tuple(map(privacy.shared, warnings)),
        extras=extras,
        may_pool="validation" not in sheets and not time,
        identities=encoded.identities,
    )


def _encoded(
    readers: dict[str, Cells],
    columns: Sequence[str],
    forced: set[str],
    per: set[str | None],
    basis: features.Basis,
    target: Target,
    known: Schema,
) -> _Encoded:
    """Fits the schema on the main sheet, and reads the others by it. Their notes and warnings stay as they are.

    `known` has the readings of the label and of the voters. `forced` are categories, and `per` multiply prices.
    """
    fresh = [dataclasses.replace(cells.sheet, notes=[], warnings=[]) for cells in readers.values()]
    main = dataclasses.replace(readers["train"], sheet=fresh[0])
    with_voters = dataclasses.replace(main, schema=known)
    values = np.empty((len(basis.targets), len(columns)), np.float32, order="F")
    parts = np.split(values, np.cumsum([len(one) for one in fresh])[:-1])
    readings, descriptions, warnings, compared = {}, {}, [], []
    for number, name in enumerate(columns):
        if name in known.columns:
            column = features.read_voter(with_voters, name, basis)
        else:
            column = features.read(main, name, name in forced, basis, name in per)
        parts[0][:, number] = column.values
        readings[name] = column.reading
        descriptions[name] = column.description
        warnings += column.warnings
        compared += [] if column.names_rows else [number]
    marked = _with_one_decimal_mark(readings | known.numbers)
    numbers = {name: marked.pop(name) for name in known.numbers}
    schema = dataclasses.replace(known, columns=marked, numbers=numbers)
    main, *others = (dataclasses.replace(main, sheet=one, schema=schema) for one in fresh)
    for cells, part in zip(others, parts[1:], strict=True):
        part[:] = rows.values(cells)
        if empty := np.flatnonzero(np.isnan(part).all(axis=0) & ~np.isnan(parts[0]).all(axis=0)).tolist():
            names = text.listing(columns[number] for number in empty)
            cells.sheet.warnings.append(f"{cells.sheet.origin} has only gaps for {names}, unlike {main.sheet.origin}")

    identities = {}
    for number in compared:
        name = columns[number]
        identities[name] = values[:, number]
        if name in schema.categories:
            pairs = zip((main, *others), parts, strict=True)
            identities[name] = np.concatenate([copies.identities(one, name, part[:, number]) for one, part in pairs])
    warnings += [warning for one in fresh for warning in one.warnings]
    notes = [note for one in fresh for note in one.notes]
    return _Encoded(values, target, schema, descriptions, identities, warnings, notes)


def _with_one_decimal_mark(columns: dict[str, Column]) -> dict[str, Any]:
    """Gives a column of numbers that shows no decimal mark that of the others, if they agree."""
    numbers = {name: one for name, one in columns.items() if isinstance(one, Quantity) and one.kind == NUMBER}
    if len(marks := {one.convention for one in numbers.values()} - {None}) != 1:
        return columns
    return columns | {name: dataclasses.replace(one, convention=next(iter(marks))) for name, one in numbers.items()}


def _features(cells: Cells, config: TableConfig, unused: set[str | None]) -> list[str]:
    main, index = cells.sheet, unnamed(1)
    unused = unused | {main.find(name, "--ignore") for name in config.ignore or ()}
    if ROW_NAMES in main.columns:
        main.notes.append(f"{main.origin}: the header is one short, so the first column is left out as row names")
        unused.add(ROW_NAMES)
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
