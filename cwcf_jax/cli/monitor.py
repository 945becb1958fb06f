"""`cwcf monitor`."""

import collections
import dataclasses
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cwcf_jax import files
from cwcf_jax.cli import common
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.report import templates
from cwcf_jax.runtime import expectations, logs, rollout
from cwcf_jax.runtime.monitoring import FALSE_ALARMS, Monitor
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.settings import setting

ALARM_STATUS = 2  # An error exits with 1.


@dataclasses.dataclass(frozen=True, kw_only=True)
class MonitorConfig(common.ModelConfig):
    """Compares logs with what the policy expected, writes a page, and exits with 2 on an alarm."""

    logs: str = setting("Lines of `decision.to_json()`, with a `label` where the truth is known.")
    last: int | None = setting("Look at so many of the latest lines only.", None, at_least=1, at_most=100_000)
    data: str | None = setting("Whole rows to expect the like of, in place of the held-out rows of training.", None)
    output: str | None = setting("The page to write. Default: beside the logs, ending in .monitor.html.", None)


def main(arguments: Sequence[str]) -> None:
    config = common.configured(MonitorConfig, arguments, "monitor --model=RUN --logs=FILE [--output=FILE]")
    path = Path(config.logs).expanduser()
    output = common.output_path("output", config.output or f"{path}.monitor.html", config.logs, config.model)
    lines: Iterable[tuple[int, logs.Line]] = logs.read(path, common.say)
    monitor = None
    for number, entry in collections.deque(lines, config.last) if config.last else lines:
        monitor = monitor or _monitor(config, entry)
        monitor.add(entry, f"{path}, line {number}")
    if monitor is None:
        raise CwcfError(f"{path} has no line")
    if monitor.set_aside["are of another policy"] == monitor.lines:
        raise CwcfError(f"no line of {path} comes from the policy {config.model}")

    checks = monitor.checks()
    notes = [f"{count:,} lines {reason}" for reason, count in monitor.set_aside.items() if count]
    notes += [f"{name!r} was unavailable in {count:,} cases" for name, count in monitor.outages.most_common(10)]
    if not monitor.seen.cases:
        notes.append("paths were not compared at all; give --data with the lines' --lambda, --costs and --budget")
    page = templates.render(
        "monitor.html", {}, name=path.name, monitor=monitor, checks=checks, notes=notes, level=FALSE_ALARMS
    )
    files.write_text(output, page)
    print(f"{monitor.lines:,} lines, of which {monitor.seen.cases:,} are on the expected terms; see {output}")
    for note in notes:
        print(f"note: {note}")
    for check in (check for check in checks if check.alarm):
        print(f"alarm: {check.kind} {text.listing([check.name])}: expected {check.expected}; seen {check.seen}")
    if any(check.alarm for check in checks):
        sys.exit(ALARM_STATUS)
    print("no alarm")


def _monitor(config: MonitorConfig, first: logs.Line) -> Monitor:
    """Without --lambda, the first line's is taken if the policy serves it."""
    stored, saved = dataclasses.replace(config, costs=None, budget=None).load(), config.load()
    listed = config.lambda_ is None and first["policy"] == stored.fingerprint
    lambda_ = saved.serving(first["lambda"] if listed else None)[1]
    prices = {
        new.name: new.price for old, new in zip(stored.problem.tests, saved.problem.tests, strict=True) if old != new
    }
    terms = {
        "policy": stored.fingerprint,
        "budget": config.budget,
        "prices": prices,
        "has_stakes": bool(saved.encoding.stakes),
    }
    if config.data:
        return Monitor(saved, _summary(saved, lambda_, Path(config.data).expanduser()), lambda_, terms)
    summaries = {float(value): summary for value, summary in (saved.expected or {}).items()}
    if not summaries or (config.lambda_ is not None and lambda_ not in summaries):
        raise CwcfError(
            "the policy holds no expectations for these terms; give --data, a table of whole rows to compare with"
        )
    lambda_ = lambda_ if lambda_ in summaries else min(summaries, key=lambda value: abs(value - saved.serving(None)[1]))
    return Monitor(saved, expectations.Summary.from_json(summaries[lambda_]), lambda_, terms)


def _summary(saved: SavedPolicy, lambda_: float, path: Path) -> expectations.Summary:
    from cwcf_jax.data.tables import labels, reading, sources  # slow to import
    from cwcf_jax.data.tables.cells import Cells

    cells, encoding = Cells(sources.read(path, saved.problem.columns), saved.encoding), saved.encoding
    values = reading.encode(cells, saved.problem.columns, encoding)
    stakes = reading.factor(cells, encoding.stakes, "stakes") if encoding.stakes else None
    results, errors = rollout.classify(saved, values, lambda_, stakes=stakes), np.zeros(0)
    if label := cells.sheet.names.get(encoding.label or "label"):
        errors = results.record(labels.positions(cells, label, saved.problem.classes)).errors(saved.problem)
    return expectations.summarise(saved, saved.scaling.apply(values), results, errors)
