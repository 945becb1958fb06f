"""`cwcf monitor`."""

import collections
import dataclasses
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cwcf_jax import files
from cwcf_jax.cli import common
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.report import templates
from cwcf_jax.runtime import expectations, logs, monitoring
from cwcf_jax.runtime.logged_cases import LoggedCases
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.settings import setting

ALARM_STATUS = 2  # An error exits with 1.


@dataclasses.dataclass(frozen=True, kw_only=True)
class MonitorConfig(common.ModelConfig):
    """Compares logs with what the policy expected, and writes a page.

    It exits with 2 on an alarm, and with 1 if it could not compare them.
    """

    logs: str = setting("Lines of `decision.to_json()`, with a `label` where the truth is known.")
    last: int | None = setting("Look at so many of the latest lines only.", None, at_least=1, at_most=100_000)
    data: str | None = setting("Whole rows to expect the like of, in place of the held-out rows of training.", None)
    weight: str | None = setting("A column of --data that says how much each row counts.", None)
    stakes: str | None = setting("A column of --data with each row's stakes, if each case has its own.", None)
    output: str | None = setting("The page to write. Default: beside the logs, ending in .monitor.html.", None)


def main(arguments: Sequence[str]) -> None:
    config = common.configured(MonitorConfig, arguments, "monitor --model=RUN --logs=FILE [--output=FILE]")
    path = Path(config.logs).expanduser()
    inputs = filter(None, (config.logs, config.model, config.data, config.costs))
    output = common.output_path("output", config.output or f"{path}.monitor.html", *inputs)
    verdict = _verdict(config, path)
    page = templates.render("monitor.html", {}, name=path.name, verdict=verdict, level=monitoring.FALSE_ALARMS)
    files.write_text(output, page)

    print(f"{verdict.lines:,} lines, of which {verdict.compared:,} were compared in full; see {output}")
    for note in verdict.notes:
        print(f"note: {note}")
    for check in verdict.alarms:
        lines = f", in the lines {check.lines}" if check.lines else ""
        example = f", such as: {check.example}" if check.example else ""
        name = text.listing([check.name])
        print(f"alarm: {check.kind} {name}: expected {check.expected}; seen {check.seen}{lines}{example}")
    if verdict.alarms:
        for refusal in verdict.refusals:
            print(f"not compared: {refusal}")
        sys.exit(ALARM_STATUS)
    if verdict.refusals:
        raise CwcfError(f"could not compare all of {path}: {'. '.join(verdict.refusals)}")
    print("no alarm")


def _verdict(config: MonitorConfig, path: Path) -> monitoring.Verdict:
    saved = config.load()
    if config.data:
        schema = dataclasses.replace(saved.schema, stakes=config.stakes or saved.schema.stakes)
        saved = dataclasses.replace(saved, schema=schema)
    elif config.weight or config.stakes:
        raise CwcfError("--weight and --stakes name columns of --data, which is not given")
    elif not saved.expected:
        raise CwcfError("the policy holds no expectations; give --data, a table of whole rows to compare with")
    reference = monitoring.Reference(saved, _rows(config, saved) if config.data else None)

    lines: Iterable[tuple[int, logs.Line]] = logs.read(path, common.say)
    with tempfile.TemporaryFile() as scratch:
        cases = LoggedCases(saved, scratch, whole_terms=bool(config.data))
        for number, entry in collections.deque(lines, config.last) if config.last else lines:
            cases.add(entry, f"{path}, line {number}")
        if not cases.lines:
            raise CwcfError(f"{path} has no line")
        if cases.foreign == cases.lines:
            raise CwcfError(f"no line of {path} comes from the policy {config.model}")
        return monitoring.compare(reference, cases)


def _rows(config: MonitorConfig, saved: SavedPolicy) -> expectations.Rows:
    from cwcf_jax.data.tables import cells, rows, sources, targets  # slow to import

    sheet = sources.sheet_of(config.data, saved.schema.columns)
    label = (saved.schema.label or "label") if targets.is_in(cells.Cells(sheet, saved.schema)) else None
    table = rows.read(sheet, saved.schema, label=label, weight=config.weight, say=common.say)
    saved.check_meters(table.values, ())
    if saved.problem.missing == "not_ordered":
        _refuse_unordered(saved, table.values, str(config.data))
    truth = saved.problem.target.encode(table.labels) if label else table.labels
    weights = np.ones(len(sheet)) if table.weights is None else table.weights
    return expectations.Rows(saved.scaling.apply(table.values), truth, weights, np.arange(len(sheet)), table.stakes)


def _refuse_unordered(saved: SavedPolicy, values: np.ndarray, origin: str) -> None:
    """Rows that lack results, as the policy's training rows did, are not like its cases in service."""
    rules = saved.rules
    shares = np.isnan(values)[:, rules.columns_of_test].all(axis=-1).mean(axis=0) * ~(rules.free | rules.unlearned)
    if shares.max() > monitoring.MOST_UNCHECKED:
        raise CwcfError(
            f"{shares.max():.0%} of the rows of {origin} lack {saved.problem.tests[shares.argmax()].name!r}, which "
            "under --missing=not_ordered the cases in service will have; give whole rows, or leave out --data"
        )
