"""A table from a policy's logs, in which a test that was not bought is no gap.

Only a case whose purchases did not depend on its values can score another policy. Those cases become whole rows. The
others become prefixes, which teach the belief along the paths that they took.
"""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.data.dataset import PREFIXES, Table
from cwcf_jax.data.tables import copies, limits, log_labels, prices, privacy, reading, rows, sources, splits
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.data.tables.prices import Say
from cwcf_jax.data.tables.sheet import Sheet
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.problem import Label
from cwcf_jax.problem.schema import Schema
from cwcf_jax.runtime import logs

LABEL, WEIGHT = "(label)", "(weight)"
LEAST_EXPLORED = 50  # cases, to train on and to score with
MOST_LACKING = 0.2  # the share of them that may lack a column, as after an outage


class _Case(NamedTuple):
    number: int  # of its line
    line: logs.Line
    values: dict[str, Any]  # by column, in the order that they came
    free: frozenset[str]
    label: Any  # None while it has none


class _Log(NamedTuple):
    origin: str
    cases: list[_Case]
    warnings: list[str]  # Each step of the reading adds its own.


def alone(config: TableConfig, entries: Sequence[prices.Entry] | None, say: Say, held_out: Sequence[str]) -> Table:
    """Returns the table of the logged cases. Without `entries`, the logs give the prices."""
    log = _with_unified_labels(_read(config), config)
    labelled = _labelled(log.cases)
    logged = list(dict.fromkeys(column for case in labelled for column in case.values))
    ignored = {text.Names(logged).get(name) for name in config.ignore or ()}
    explored = [case for case in log.cases if case.line.get("explored")]
    if len(_labelled(explored)) >= LEAST_EXPLORED:
        basis, most_lacking = explored, MOST_LACKING
    else:  # Without an outage, whether every case bought a test cannot have depended on its values.
        basis = [case for case in log.cases if not (case.line["unavailable"] or case.line.get("stopped"))]
        basis, most_lacking = basis if _labelled(basis) else log.cases, 0
    learned = _common(_labelled(basis), most_lacking) - ignored
    if not learned:
        raise CwcfError(
            f"{log.origin} has {len(_labelled(explored))} explored cases and no column that every case has, so it "
            f"cannot show what another policy would do; log at least {LEAST_EXPLORED} with explore=0.05, or add --data"
        )
    entries = _with_logged_tests(entries, labelled, learned, ignored, say)
    columns = list(
        dict.fromkeys([*(entry.feature for entry in entries), *(name for name in logged if name in ignored)])
    )

    eligible = [case for case in basis if learned <= case.values.keys()]
    whole, weights = _labelled(eligible), _weights(log, eligible, config)
    more = {} if weights is None else {WEIGHT: weights}
    flags = {field.name: getattr(config, field.name) for field in dataclasses.fields(TableConfig)}
    flags |= {"logs": None, "label": LABEL, "weight": WEIGHT if more else None}
    flags["categorical"] = tuple(name for name in config.categorical or () if name != "label" or name in columns)
    sheets = {"train": _sheet(log.origin, whole, columns, learned, more)}
    table = reading.assemble(
        sheets, TableConfig(**flags), entries, lambda line: None if "no value" in line else say(line), held_out
    )
    unlearned = [test.name for test in table.problem.tests if test.price and not set(test.columns) <= learned]
    if unlearned:
        remedy = "too few explored cases have them" if basis is explored else "log cases with explore=0.05"
        log.warnings.append(
            f"the logs cannot show what {text.listing(unlearned, 20)} would bring, so none is ever bought; {remedy}"
        )
    table = dataclasses.replace(
        table,
        problem=dataclasses.replace(table.problem, unlearned=tuple(unlearned)),
        schema=dataclasses.replace(table.schema, label=None),
        warnings=tuple(warning for warning in table.warnings if "has no value in any row" not in warning),
    )
    return _extended(table, log, eligible, config, say)


def beside(table: Table, config: TableConfig, say: Say) -> Table:
    """Returns the table with the logged cases added."""
    log, needed = _read(config, table.problem.columns, table.problem.classes), set(table.problem.columns)
    if not needed & (seen := {column for case in log.cases for column in case.values}):
        raise CwcfError(f"{log.origin} has none of the table's columns; it has {text.listing(sorted(seen))}")
    eligible = [case for case in log.cases if case.line.get("explored") and needed <= case.values.keys()]
    return _extended(table, log, eligible, config, say)


def _read(config: TableConfig, columns: Sequence[str] = (), classes: Sequence[Label] = ()) -> _Log:
    """Reads the cases, under the names of `columns` where those match. A label such as `NA` counts if it is a class."""
    path, remarks = Path(str(config.logs)).expanduser(), list[str]()
    limits.check("bytes", path.stat().st_size, str(path))
    lines = list(logs.read(path, remarks.append))
    # A policy of an older release asked for tidied names, so one log may spell a column in two ways.
    logged = dict.fromkeys(column for _, line in lines for column in logs.values_of(line))
    written, names = {text.tidy(column): column for column in logged}, text.Names(columns)
    name_of = {column: names.get(column) or written[text.tidy(column)] for column in logged}
    answers = dict.fromkeys([*classes, *(line["prediction"] for _, line in lines)])
    schema = Schema(missing_values=config.missing_values or (), classes=tuple(answers))
    cases = []
    for number, line in lines:
        values = {name_of[column]: value for column, value in logs.values_of(line).items()}
        label = line["label"] if schema.is_label(line.get("label")) else None
        cases.append(_Case(number, line, values, frozenset(name_of[name] for name in line["free"]), label))
    warnings = [remark.removeprefix("note: ") for remark in remarks]
    if not (count := len(_labelled(cases))):
        raise CwcfError(f"no line of {path} has the key 'label'; add it once a case's true class is known")
    if count < len(cases):
        warnings.append(
            f"{len(cases) - count:,} of the {len(cases):,} lines of {path} have no label, and were passed over; "
            "scores are biased if one class is likelier to get its label"
        )
    return _Log(str(path), cases, warnings)


def _labelled(cases: Iterable[_Case]) -> list[_Case]:
    return [case for case in cases if case.label is not None]


def _with_unified_labels(log: _Log, config: TableConfig) -> _Log:
    """Letter case tells classes apart under --categorical=label, and where it did for the logged policy."""
    labelled = _labelled(log.cases)
    answers = {case.line["prediction"] for case in log.cases}
    keys = {text.key(answer) for answer in answers}
    exact = (
        "label" in (config.categorical or ())
        or len(keys) < len({*map(text.spelling, answers)})
        or keys & text.CODE_LIKE
    )
    given = [case.label for case in labelled]
    sheet = dataclasses.replace(_sheet(log.origin, labelled, (), (), {"label": given}), in_memory=False)
    unified = log_labels.unified(Cells(sheet), "label", given, bool(exact))
    label_of = {case.number: label for case, label in zip(labelled, unified, strict=True)}
    cases = [case._replace(label=label_of.get(case.number)) for case in log.cases]
    return _Log(log.origin, cases, log.warnings + sheet.warnings)


def _selection_weights(log: _Log, cases: Sequence[_Case]) -> np.ndarray | None:
    answers = ["referred" if case.line.get("referred") else f"called {case.line['prediction']!r}" for case in cases]
    return log_labels.weights(answers, np.array([case.label is not None for case in cases], bool), log.origin)


def _weights(log: _Log, cases: Sequence[_Case], config: TableConfig) -> np.ndarray | None:
    """Returns the weights of the labelled ones among `cases`, if having a label depends on the policy's answer."""
    if (weights := _selection_weights(log, cases)) is None:
        return None
    fault = f"in {log.origin}, the share of cases that have a label depends on the policy's answer"
    if getattr(config, "sensitivity", None):
        raise CwcfError(f"{fault}, but --sensitivity is certified by counting cases; label a random sample of all")
    log.warnings.append(f"{fault}, so each labelled case is weighted to stand for the others with its answer")
    return weights


def _prefixes(log: _Log, cases: Sequence[_Case], is_needed: bool) -> list[_Case]:
    """Returns the labelled ones among `cases`. Prefixes have no weights, so there are none if they would need them."""
    try:
        if _selection_weights(log, cases) is None:
            return _labelled(cases)
    except log_labels.TooFewLabels:
        pass
    fault = f"whether the unexplored cases of {log.origin} have a label depends on the policy's answer"
    if is_needed:
        raise CwcfError(f"{fault}, so they would mislead; label cases that were logged with explore=0.05")
    log.warnings.append(f"{fault}, so they were left out")
    return []


def _with_logged_tests(
    entries: Sequence[prices.Entry] | None,
    cases: Sequence[_Case],
    learned: set[str],
    ignored: Collection[str | None],
    say: Say,
) -> list[prices.Entry]:
    """Returns the price list under the logs' spelling of each column or, without one, the one that the logs imply."""
    spelled = {text.tidy(column): column for column in {column for case in cases for column in case.values}}
    implied: dict[str, prices.Entry] = {}
    for case in cases:
        for purchase in [{"test": None, "price": 0.0, "values": case.line["free"]}, *case.line["bought"]]:
            for column in (spelled[text.tidy(name)] for name in purchase["values"]):
                if column not in implied or purchase["price"] > (implied[column].cost or 0):
                    implied[column] = prices.Entry("the logs", column, purchase["price"], purchase["test"])
    if entries is None:
        if unpriced := sorted(learned - implied.keys()):
            raise CwcfError(
                f"the logs have {text.listing(unpriced)} only as known values, at no price; give --costs, or --ignore"
            )
        say("note: each price is the highest in the logs; give --costs for today's, with groups and prerequisites")
        return list(implied.values())
    names = text.Names(spelled.values())
    entries = [dataclasses.replace(entry, feature=names.get(entry.feature) or entry.feature) for entry in entries]
    if unpriced := sorted((learned | implied.keys()) - {entry.feature for entry in entries} - set(ignored)):
        raise CwcfError(
            f"the price list has no price for {text.listing(unpriced)}, which the logs have; add one, or use --ignore"
        )
    return entries


def _common(cases: Sequence[_Case], most_lacking: float) -> set[str]:
    counts = collections.Counter(column for case in cases for column in case.values)
    return {column for column, count in counts.items() if count >= (1 - most_lacking) * len(cases)}


def _sheet(
    origin: str, cases: Sequence[_Case], columns: Sequence[str], kept: Collection[str], more: dict[str, Any]
) -> Sheet:
    cells = {column: [case.values.get(column) if column in kept else None for case in cases] for column in columns}
    sheet = sources.from_memory(origin, cells | {LABEL: [case.label for case in cases]} | more)
    return dataclasses.replace(sheet, row_numbers=np.array([case.number for case in cases]))


def _extended(table: Table, log: _Log, eligible: Sequence[_Case], config: TableConfig, say: Say) -> Table:
    """Adds the log's warnings and its labelled cases: `eligible` ones beside --data as rows, and others as prefixes."""
    free = {column for test in table.problem.tests if not test.price for column in test.columns}
    numbers = {case.number for case in eligible}
    others = [case for case in log.cases if case.number not in numbers and free <= case.values.keys()]
    whole, weights = (_labelled(eligible), _weights(log, eligible, config)) if config.data else ([], None)
    partial = _prefixes(log, others, bool(config.data and not whole))
    if whole or partial:
        table = _with_cases(table, log, whole, weights, partial, config, say)
    for warning in log.warnings:
        say(f"warning: {warning}")
    return dataclasses.replace(table, warnings=(*table.warnings, *map(privacy.shared, log.warnings)))


def _with_cases(
    table: Table,
    log: _Log,
    whole: list[_Case],
    weights: np.ndarray | None,
    partial: list[_Case],
    config: TableConfig,
    say: Say,
) -> Table:
    problem, first, cases = table.problem, len(table.labels), whole + partial
    sheet = _sheet(log.origin, cases, problem.columns, problem.columns, {})
    found = rows.read(sheet, table.schema, label=LABEL, decimal=config.decimal, date_order=config.date_order)
    values, targets = found.values, np.append(table.labels, found.labels)
    log.warnings.extend(sheet.warnings)
    known = np.array([[column in case.values for column in problem.columns] for case in cases])
    originals, is_new = np.arange(first + len(whole)), np.ones(len(cases), bool)
    if config.group_copies:
        originals, is_new = _copies(table, Cells(sheet, table.schema), values, targets, known, len(whole))
    if copied := np.count_nonzero(~is_new):
        log.warnings.append(
            f"{copied:,} cases of {log.origin} are copies of rows that are there already, and were left out"
        )
    values[~known] = 0  # It is never read, and is no gap.

    split, added = dict(table.split_rows), first + np.flatnonzero(is_new)
    new_whole, new_partial = added[added < len(originals)], added[added >= len(originals)]
    drawn = [name for name in list(split)[1:] if not getattr(config, f"{name}_data")]
    if len(new_whole):
        for name, own in splits.draw(targets[new_whole], originals[new_whole], drawn, config.split_seed).items():
            split[name] = np.random.RandomState(config.split_seed).permutation(np.append(split[name], new_whole[own]))
    split |= {PREFIXES: new_partial} if len(new_partial) else {}
    say(f"{log.origin}: {len(new_whole):,} more whole rows, and {len(new_partial):,} cases that teach only their paths")

    extras = {"script": _scripts(table, partial, len(originals))}
    if "groups" in table.extras or (originals[new_whole] != new_whole).any():
        own_groups = np.append(originals[first:], np.arange(len(originals), len(targets)))
        extras["groups"] = np.append(table.extras.get("groups", np.arange(first)), own_groups)
    if "weights" in table.extras or weights is not None:
        parts = [table.extras.get("weights", np.ones(first)), np.ones(len(whole)) if weights is None else weights]
        extras["weights"] = np.concatenate([*parts, np.ones(len(partial))])
    numbers = np.arange(1, first + 1) if table.row_numbers is None else table.row_numbers
    return dataclasses.replace(
        table,
        values=np.concatenate([table.values, values]),
        labels=targets,
        split_rows=split,
        row_numbers=np.append(numbers, sheet.row_numbers),
        extras=extras,
        identities={},
    )


def _copies(
    table: Table, cells: Cells, values: np.ndarray, targets: np.ndarray, known: np.ndarray, whole: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the original of each whole row, and a mask of the logged cases that repeat no row of the table.

    A prefix that repeats a whole logged case is masked too.

    Args:
      values: [cases, columns], the logged cases, of which the first `whole` are whole.
      targets: [table's rows + cases].
      known: [cases, columns], boolean.
    """
    first, positions = len(table.labels), [table.problem.columns.index(name) for name in table.identities]
    columns = [
        np.append(own, copies.identities(cells, name, values[:, position]))
        for (name, own), position in zip(table.identities.items(), positions, strict=True)
    ]
    end = first + whole
    originals = copies.find([column[:end] for column in columns], targets[:end]) if whole else None
    originals = np.arange(end) if originals is None else originals
    columns.append(targets)
    shown = np.pad(known[whole:, positions], ((0, 0), (0, 1)), constant_values=True)
    is_copy = copies.among([column[:end] for column in columns], [column[end:] for column in columns], shown)
    return originals, np.append(originals[first:] >= first, ~is_copy)


def _scripts(table: Table, cases: Sequence[_Case], rows_before: int) -> np.ndarray:
    """Returns [rows before + cases, steps]: each case's tests in order, up to the first that cannot be replayed."""
    tests = table.problem.tests
    owners = {column: number for number, test in enumerate(tests) for column in test.columns}

    def replayable(case: _Case) -> list[int]:
        def can_replay(column: str) -> bool:
            test = tests[owners[column]] if column in owners else None
            return bool(test and test.name not in table.problem.unlearned and case.values.keys() >= set(test.columns))

        columns = itertools.takewhile(can_replay, (column for column in case.values if column not in case.free))
        return list(dict.fromkeys(owners[column] for column in columns if tests[owners[column]].price))

    orders = [replayable(case) for case in cases]
    script = np.full((rows_before + len(cases), max(map(len, orders), default=0) + 1), -1, np.int16)
    for row, order in enumerate(orders, rows_before):
        script[row, : len(order)] = order
    return script
