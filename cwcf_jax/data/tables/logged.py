"""A table from a policy's logs, in which a test that was not bought is no gap.

Only a case whose purchases did not depend on its values can score another policy. Those cases become whole rows. The
others become prefixes, which teach the belief along the paths that they took.
"""

import collections
import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from cwcf_jax.data.dataset import PREFIXES, Table
from cwcf_jax.data.tables import labels, limits, prices, reading, sources, splits
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.data.tables.prices import Say
from cwcf_jax.data.tables.sheet import Sheet
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.runtime import logs

LABEL = "(label)"
LEAST_EXPLORED = 50  # cases, to train on and to score with
MOST_LACKING = 0.2  # the share of them that may lack a column, as after an outage
Lines = list[tuple[int, logs.Line]]


def alone(config: TableConfig, entries: Sequence[prices.Entry] | None, say: Say, held_out: Sequence[str]) -> Table:
    path, lines = _read(config, say)
    entries = _with_logged_tests(entries, lines, say)
    columns = list(dict.fromkeys(entry.feature for entry in entries))
    explored = [line for line in lines if line[1].get("explored")]
    if len(explored) >= LEAST_EXPLORED:
        basis, learned = explored, _common(explored, MOST_LACKING)
    else:  # Without an outage, whether every case bought a test cannot have depended on its values.
        basis = [line for line in lines if not (line[1]["unavailable"] or line[1].get("stopped"))] or lines
        learned = _common(basis, 0)
    if not learned:
        raise CwcfError(
            f"{path} has {len(explored)} explored cases and no column that every case has, so it cannot show what "
            f"another policy would do; log at least {LEAST_EXPLORED} with explore=0.05, or add --data"
        )
    whole = [line for line in basis if learned <= logs.values_of(line[1]).keys()]
    sheet = _sheet(path, whole, columns, learned)
    config = dataclasses.replace(config, label=LABEL)
    table = reading.assemble(
        {"train": sheet}, config, entries, lambda line: None if "no value" in line else say(line), held_out
    )
    unlearned = [test.name for test in table.problem.tests if test.price and not set(test.columns) <= learned]
    warnings = [warning for warning in table.warnings if "has no value in any row" not in warning]
    if unlearned:
        remedy = "too few explored cases have them" if basis is explored else "log cases with explore=0.05"
        warnings.append(
            f"the logs cannot show what {text.listing(unlearned, 20)} would bring, so none is ever bought; {remedy}"
        )
        say(f"warning: {warnings[-1]}")
    problem = dataclasses.replace(table.problem, unlearned=tuple(unlearned))
    encoding, numbers = dataclasses.replace(table.encoding, label=None), {number for number, _ in whole}
    table = dataclasses.replace(table, problem=problem, encoding=encoding, warnings=tuple(warnings))
    return _extended(table, path, [], [line for line in lines if line[0] not in numbers], config.split_seed, say)


def beside(table: Table, config: TableConfig, say: Say) -> Table:
    """Returns the table with the logged cases added."""
    path, lines = _read(config, say)
    needed, seen = set(table.problem.columns), {column for _, entry in lines for column in logs.values_of(entry)}
    if not needed & seen:
        raise CwcfError(f"{path} has none of the table's columns; it has {text.listing(seen)}")
    is_whole = [bool(entry.get("explored")) and needed <= logs.values_of(entry).keys() for _, entry in lines]
    whole, rest = ([line for line, flag in zip(lines, is_whole, strict=True) if flag == kind] for kind in (True, False))
    return _extended(table, path, whole, rest, config.split_seed, say)


def _read(config: TableConfig, say: Say) -> tuple[Path, Lines]:
    path, lines, unlabelled = Path(str(config.logs)).expanduser(), [], 0
    limits.check("bytes", path.stat().st_size, str(path))
    for number, entry in logs.read(path, say):
        if text.key(entry.get("label")) in text.MISSING:
            unlabelled += 1
        else:
            lines.append((number, entry))
    if not lines:
        raise CwcfError(f"no line of {path} has the key 'label'; add it once a case's true class is known")
    if unlabelled:
        say(f"note: {unlabelled:,} lines of {path} have no label yet, and were passed over")
    return path, lines


def _with_logged_tests(entries: Sequence[prices.Entry] | None, lines: Lines, say: Say) -> list[prices.Entry]:
    """Returns the price list under the logs' spelling of each column or, without one, the one that the logs imply."""
    implied: dict[str, prices.Entry] = {}
    for _, entry in lines:
        for purchase in [{"test": None, "price": 0.0, "values": entry["free"]}, *entry["bought"]]:
            for column in purchase["values"]:
                if column not in implied or purchase["price"] > (implied[column].cost or 0):
                    implied[column] = prices.Entry("the logs", column, purchase["price"], purchase["test"])
    if entries is None:
        say("note: each price is the highest in the logs; give --costs for today's, with groups and prerequisites")
        return list(implied.values())
    names = text.Names(implied)
    entries = [dataclasses.replace(entry, feature=names.get(entry.feature) or entry.feature) for entry in entries]
    if unpriced := implied.keys() - {entry.feature for entry in entries}:
        raise CwcfError(f"the price list has no price for {text.listing(sorted(unpriced))}, which the logs have")
    return entries


def _common(lines: Lines, most_lacking: float) -> set[str]:
    counts = collections.Counter(column for _, entry in lines for column in logs.values_of(entry))
    return {column for column, count in counts.items() if count >= (1 - most_lacking) * len(lines)}


def _sheet(path: Path, lines: Lines, columns: Sequence[str], kept: Collection[str]) -> Sheet:
    rows = [logs.values_of(entry) for _, entry in lines]
    cells = {column: [row.get(column) if column in kept else None for row in rows] for column in columns}
    sheet = sources.from_memory(str(path), cells | {LABEL: [entry["label"] for _, entry in lines]})
    return dataclasses.replace(sheet, row_numbers=np.array([number for number, _ in lines]))


def _extended(table: Table, path: Path, whole: Lines, partial: Lines, seed: int, say: Say) -> Table:
    problem, first = table.problem, len(table.labels)
    free = {column for test in problem.tests if not test.price for column in test.columns}
    partial = [line for line in partial if free <= logs.values_of(line[1]).keys()]
    if not (lines := whole + partial):
        return table
    cells = Cells(_sheet(path, lines, problem.columns, problem.columns), table.encoding)
    values, truth = (
        reading.encode(cells, problem.columns, table.encoding),
        labels.positions(cells, LABEL, problem.classes),
    )
    owners = {column: number for number, test in enumerate(problem.tests) for column in test.columns}
    scripts = [_script(table, owners, entry) for _, entry in partial]
    script = np.full((first + len(lines), max(map(len, scripts), default=0) + 1), -1, np.int16)
    for row, (tests, (_, entry)) in enumerate(zip(scripts, partial, strict=True), len(whole)):
        script[first + row, : len(tests)], known = tests, logs.values_of(entry)
        values[row, [column not in known for column in problem.columns]] = 0  # It is never read, and is no gap.
    rows = dict(table.split_rows)
    for name, drawn in splits.draw(truth[: len(whole)], None, list(rows)[1:], seed).items() if whole else ():
        rows[name] = np.random.RandomState(seed).permutation(np.append(rows[name], first + drawn))
    rows |= {PREFIXES: first + np.arange(len(whole), len(lines))} if partial else {}
    say(f"{path}: {len(whole):,} more whole rows, and {len(partial):,} cases that teach only their own paths")
    numbers = np.append(
        np.arange(1, first + 1) if table.row_numbers is None else table.row_numbers, cells.sheet.row_numbers
    )
    grown = {"values": np.concatenate([table.values, values]), "labels": np.append(table.labels, truth)}
    return dataclasses.replace(table, **grown, split_rows=rows, row_numbers=numbers, extras={"script": script})  # type: ignore[arg-type]


def _script(table: Table, owners: dict[str, int], entry: logs.Line) -> list[int]:
    """Returns the case's tests in the order that their values came, up to the first that cannot be replayed."""
    tests, known, found = table.problem.tests, logs.values_of(entry), list[int]()
    for column in (column for column in known if column not in entry["free"]):
        number = owners.get(column)
        if (
            number is None
            or tests[number].name in table.problem.unlearned
            or not known.keys() >= set(tests[number].columns)
        ):
            break
        found += [number] * (number not in found and tests[number].price > 0)
    return found
