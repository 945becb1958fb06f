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

from cwcf_jax.data import folds
from cwcf_jax.data.dataset import PREFIXES, Table
from cwcf_jax.data.tables import (
    copies,
    limits,
    log_labels,
    numeric_labels,
    prices,
    privacy,
    reading,
    rows,
    sources,
    splits,
)
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.data.tables.prices import Say
from cwcf_jax.data.tables.sheet import Sheet
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.numbers import NUMBER_LOSSES
from cwcf_jax.problem.probabilities import PROBABILITY_LOSSES
from cwcf_jax.problem.quantity import PLAIN
from cwcf_jax.problem.schema import Schema
from cwcf_jax.runtime import logs

LABEL, WEIGHT = "(label)", "(weight)"
LEAST_EXPLORED = 50  # cases, to train on and to score with
MOST_LACKING = 0.2  # the share of them that may lack a column, as after an outage
MOST_PRICES = 4  # of one test in the lines of one policy, whose older exports did not log their prices


class _Case(NamedTuple):
    number: int  # of its line
    line: logs.Line
    values: dict[str, Any]  # by column, in the order that they came
    free: frozenset[str]
    label: Any  # None while it has none; of numbers, a tuple in the order of `_Log.numbers`


class _Log(NamedTuple):
    origin: str
    cases: list[_Case]
    warnings: list[str]  # Each step of the reading adds its own.
    numbers: tuple[str, ...]  # the names of the labels, if they are numbers


def alone(config: TableConfig, entries: Sequence[prices.Entry] | None, say: Say, held_out: Sequence[str]) -> Table:
    """Returns the table of the logged cases. Without `entries`, the logs give the prices."""
    log = _read(config)
    loss = config.loss or ("squared" if log.numbers else None if _has_open_answers(log) else "error")
    log = log if log.numbers or _has_open_answers(log) else _with_unified_labels(log, config)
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
    for name in (name for name in log.numbers if name in columns):
        raise CwcfError(f"in {log.origin}, {name!r} is both a label and a feature; rename one of them")
    more = {} if weights is None else {WEIGHT: weights}
    flags = {field.name: getattr(config, field.name) for field in dataclasses.fields(TableConfig)}
    flags |= {"logs": None, "label": _label_flag(log), "loss": loss, "weight": WEIGHT if more else None}
    flags["categorical"] = tuple(name for name in config.categorical or () if name != "label" or name in columns)
    sheets = {"train": _sheet(log.origin, whole, columns, learned, _label_columns(log, whole) | more)}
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
        schema=dataclasses.replace(table.schema, label=_label_flag(log) if len(log.numbers) > 1 else None),
        warnings=tuple(warning for warning in table.warnings if "has no value in any row" not in warning),
    )
    return _extended(table, log, eligible, config, say)


def beside(table: Table, config: TableConfig, say: Say) -> Table:
    """Returns the table with the logged cases added."""
    log, needed = _read(config, table.schema.completed(table.problem)), set(table.problem.columns)
    if not needed & (seen := {column for case in log.cases for column in case.values}):
        raise CwcfError(f"{log.origin} has none of the table's columns; it has {text.listing(sorted(seen))}")
    eligible = [case for case in log.cases if case.line.get("explored") and needed <= case.values.keys()]
    return _extended(table, log, eligible, config, say)


def _read(config: TableConfig, known: Schema | None = None) -> _Log:
    """Reads the cases, under the names and labels of a `known` table. A label such as `NA` counts if it is a class."""
    path, remarks = Path(str(config.logs)).expanduser(), list[str]()
    limits.check("bytes", path.stat().st_size, str(path))
    lines = list(logs.read(path, remarks.append))
    # A policy of an older release asked for tidied names, so one log may spell a column in two ways.
    logged = dict.fromkeys(column for _, line in lines for column in logs.values_of(line))
    written, names = {text.tidy(column): column for column in logged}, text.Names(known.columns if known else ())
    name_of = {column: names.get(column) or written[text.tidy(column)] for column in logged}
    schema = _reading_of_labels(config, known, [line for _, line in lines])
    cases = []
    for number, line in lines:
        values = {name_of[column]: value for column, value in logs.values_of(line).items()}
        try:
            label = _label(schema, line.get("label"))
        except CwcfError as error:
            raise CwcfError(f"{path}, line {number}: {error}") from None
        cases.append(_Case(number, line, values, frozenset(name_of[name] for name in line["free"]), label))
    warnings = [remark.removeprefix("note: ") for remark in remarks]
    if not (count := len(_labelled(cases))):
        raise CwcfError(f"no line of {path} has the key 'label'; add it once a case's truth is known")
    if count < len(cases):
        warnings.append(
            f"{len(cases) - count:,} of the {len(cases):,} lines of {path} have no label, and were passed over; "
            "scores are biased if one class is likelier to get its label"
        )
    return _Log(str(path), cases, warnings, tuple(schema.numbers))


def _reading_of_labels(config: TableConfig, known: Schema | None, lines: Sequence[logs.Line]) -> Schema:
    """Returns a schema that tells labels from gaps. Without a table or --loss, they are what the policy predicted."""
    if known and not known.classes:
        return known
    schema = Schema(missing_values=config.missing_values or ())
    of_numbers = [line for line in lines if "interval" in line]
    if not (known or config.loss) and 0 < len(of_numbers) < len(lines):
        raise CwcfError(f"{config.logs} has lines of policies for numbers and for classes; give --loss to say which")
    if not known and (config.loss in NUMBER_LOSSES or (of_numbers and not config.loss)):
        return dataclasses.replace(schema, numbers=dict.fromkeys(log_labels.numbers(lines) or [LABEL], PLAIN))
    answers = [line["prediction"] for line in lines if "interval" not in line and line["prediction"] is not None]
    return dataclasses.replace(schema, classes=tuple(dict.fromkeys([*(known.classes if known else ()), *answers])))


def _label(schema: Schema, raw: Any) -> Any:
    if not schema.numbers and isinstance(raw, dict | list):
        raise CwcfError("its label holds several values, so it needs --loss=squared or --loss=absolute")
    if not schema.is_label(raw):
        return None
    if len(schema.numbers) == len(parts := logs.parts_of(raw)) == 1:
        return tuple(parts)
    return tuple(schema.each_number(raw)) if schema.numbers else raw


def _has_open_answers(log: _Log) -> bool:
    return any("voter" in case.line for case in log.cases)


def _label_flag(log: _Log) -> str:
    return numeric_labels.joined(log.numbers or [LABEL])


def _label_columns(log: _Log, cases: Sequence[_Case]) -> dict[str, list[Any]]:
    if not log.numbers:
        return {LABEL: [case.label for case in cases]}
    return {name: [case.label[number] for case in cases] for number, name in enumerate(log.numbers)}


def _labelled(cases: Iterable[_Case]) -> list[_Case]:
    return [case for case in cases if case.label is not None]


def _with_unified_labels(log: _Log, config: TableConfig) -> _Log:
    """Letter case tells classes apart under --categorical=label, and where it did for the logged policy."""
    labelled = _labelled(log.cases)
    answers = {case.line["prediction"] for case in log.cases if "interval" not in case.line}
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
    return log._replace(cases=cases, warnings=log.warnings + sheet.warnings)


def _selection_weights(log: _Log, cases: Sequence[_Case], config: TableConfig) -> np.ndarray | None:
    answers = log_labels.answers_of([case.line for case in cases], config.loss in PROBABILITY_LOSSES)
    return log_labels.weights(answers, np.array([case.label is not None for case in cases], bool), log.origin)


def _weights(log: _Log, cases: Sequence[_Case], config: TableConfig) -> np.ndarray | None:
    """Returns the weights of the labelled ones among `cases`, if having a label depends on the policy's answer."""
    if (weights := _selection_weights(log, cases, config)) is None:
        return None
    fault = f"in {log.origin}, the share of cases that have a label depends on the policy's answer"
    if getattr(config, "sensitivity", None):
        raise CwcfError(f"{fault}, but --sensitivity is certified by counting cases; label a random sample of all")
    log.warnings.append(f"{fault}, so each labelled case is weighted to stand for the others with its answer")
    return weights


def _prefixes(log: _Log, cases: Sequence[_Case], config: TableConfig, is_needed: bool) -> list[_Case]:
    """Returns the labelled ones among `cases`. Prefixes have no weights, so there are none if they would need them."""
    try:
        if _selection_weights(log, cases, config) is None:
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
        _refuse_prices_by_case(cases)
        say("note: each price is the highest in the logs; give --costs for today's, with groups, times and the rest")
        return list(implied.values())
    names = text.Names(spelled.values())
    entries = [dataclasses.replace(entry, feature=names.get(entry.feature) or entry.feature) for entry in entries]
    if unpriced := sorted((learned | implied.keys()) - {entry.feature for entry in entries} - set(ignored)):
        raise CwcfError(
            f"the price list has no price for {text.listing(unpriced)}, which the logs have; add one, or use --ignore"
        )
    return entries


def _refuse_prices_by_case(cases: Sequence[_Case]) -> None:
    """Under the same terms a test has one price, or two in a group, unless it is priced per some column."""
    seen = collections.defaultdict[tuple[str, ...], set[float]](set)
    for case in cases:
        for purchase in case.line["bought"]:
            own = seen[purchase["test"], case.line["policy"], repr(case.line.get("prices"))]
            own.add(purchase["price"])
            if len(own) > MOST_PRICES:
                raise CwcfError(
                    f"the logged price of {purchase['test']!r} differs from case to case; give --costs, with `per`"
                )


def _common(cases: Sequence[_Case], most_lacking: float) -> set[str]:
    counts = collections.Counter(column for case in cases for column in case.values)
    return {column for column, count in counts.items() if count >= (1 - most_lacking) * len(cases)}


def _sheet(
    origin: str, cases: Sequence[_Case], columns: Sequence[str], kept: Collection[str], more: dict[str, Any]
) -> Sheet:
    cells = {column: [case.values.get(column) if column in kept else None for case in cases] for column in columns}
    sheet = sources.from_memory(origin, cells | more)
    return dataclasses.replace(sheet, row_numbers=np.array([case.number for case in cases]))


def _extended(table: Table, log: _Log, eligible: Sequence[_Case], config: TableConfig, say: Say) -> Table:
    """Adds the log's warnings and its labelled cases: `eligible` ones beside --data as rows, and others as prefixes."""
    free = {column for test in table.problem.tests if not test.price for column in test.columns}
    numbers = {case.number for case in eligible}
    others = [case for case in log.cases if case.number not in numbers and free <= case.values.keys()]
    whole, weights = (_labelled(eligible), _weights(log, eligible, config)) if config.data else ([], None)
    partial = _prefixes(log, others, config, bool(config.data and not whole))
    if not config.data and table.problem.classes:
        partial = _of_known_classes(log, partial, table.schema.completed(table.problem))
    if whole or partial:
        table = _with_cases(table, log, whole, weights, partial, config, say)
    for warning in log.warnings:
        say(f"warning: {warning}")
    return dataclasses.replace(table, warnings=(*table.warnings, *map(privacy.shared, log.warnings)))


def _of_known_classes(log: _Log, cases: Sequence[_Case], schema: Schema) -> list[_Case]:
    """Returns the cases whose class some whole row has. Among many classes, a few explored cases lack some."""
    kept = [case for case in cases if schema.class_names.find(case.label) is not None]
    if lost := len(cases) - len(kept):
        log.warnings.append(f"{lost:,} cases of {log.origin} have a class that no whole case has, and were left out")
    return kept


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
    sheet = _sheet(log.origin, cases, problem.columns, problem.columns, _label_columns(log, cases))
    found = rows.read(sheet, table.schema, label=_label_flag(log), decimal=config.decimal, date_order=config.date_order)
    values, targets = found.values, np.concatenate([table.labels, found.labels])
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
        strata = folds.strata(targets[new_whole])
        for name, own in splits.draw(strata, originals[new_whole], drawn, config.split_seed).items():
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
    columns.append(copies.label_codes(targets))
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
