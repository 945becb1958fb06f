"""`cwcf predict` and `cwcf evaluate`: a saved policy on the rows of a file."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from cwcf_jax import files
from cwcf_jax.cli import common
from cwcf_jax.data import propensities
from cwcf_jax.data.dataset import Split
from cwcf_jax.data.tables import labels, rows
from cwcf_jax.data.tables.cells import DECIMAL_MARKS
from cwcf_jax.data.tables.config import DATE_ORDER_HELP, DECIMAL_HELP, SHEET_HELP
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import scores
from cwcf_jax.problem.times import DATE_ORDERS
from cwcf_jax.runtime import rollout, targets
from cwcf_jax.runtime.predictions import Predictions
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.settings import setting

EVALUATION_FORMAT = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowsConfig(common.ModelConfig):
    data: str = setting("The rows. Columns are matched by name, and others are passed over.")
    unavailable: tuple[str, ...] | None = setting("Columns that cannot be had, and need not be in the file.", None)
    stakes: str | None = setting("A column of factors on the error costs. Default: the one it was trained with.", None)
    decimal: str | None = setting(DECIMAL_HELP, None, choices=tuple(DECIMAL_MARKS))
    date_order: str | None = setting(DATE_ORDER_HELP, None, choices=DATE_ORDERS)
    sheet: str | None = setting(SHEET_HELP, None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictConfig(RowsConfig):
    """Classifies each row, seeing and paying for only the values that the policy buys."""

    output: str | None = setting("The CSV file to write. Default: standard output.", None)
    keep: tuple[str, ...] | None = setting("Columns, such as an id, to copy to the output.", None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateConfig(RowsConfig):
    """Scores a policy on labelled rows, and prints JSON."""

    label: str | None = setting(
        "The column of true labels, or a list of several. Default: what the policy was trained on.", None
    )
    weight: str | None = setting("A column that says how much each row counts.", None)
    positive: str | None = setting("The class that sensitivity is about. Default: that of the policy's run.", None)
    output: str | None = setting("A file to write the JSON to as well.", None)


def predict(arguments: Sequence[str]) -> None:
    config = common.configured(PredictConfig, arguments, "predict --model=RUN --data=FILE --output=FILE")
    output = common.output_path("output", config.output) if config.output else None
    if output and output.suffix.lower() in (".xlsx", ".parquet", ".npz", ".gz", ".tsv"):
        raise CwcfError(f"--output is written as CSV, so it should not end in {output.suffix}")
    saved = config.load()
    table = _read(config, saved)
    kept = [table.sheet.find(name, "--keep") for name in config.keep or ()]
    columns = Predictions.of(saved, *_classified(saved, table), table.answers(saved.schema)).to_dict()
    if clash := set(kept) & set(columns):
        raise CwcfError(f"--keep names {min(clash)!r}, and the output has a column of that name already")
    rounded = {name: np.round(column, 8) for name, column in columns.items() if name.startswith("probability")}
    copied = [table.sheet.columns[name].to_pylist() for name in kept]
    files.write_csv(output, [*kept, *columns], zip(*copied, *(columns | rounded).values(), strict=True))
    where = f"; see {output}" if output else ""
    common.say(f"{len(table.sheet):,} rows at a mean cost of {scores.amount(columns['cost'].mean())}{where}")


def evaluate(arguments: Sequence[str]) -> None:
    config = common.configured(EvaluateConfig, arguments, "evaluate --model=RUN --data=FILE [--label=COLUMN]")
    output = common.output_path("output", config.output) if config.output else None
    saved = config.load()
    if (label := config.label or saved.schema.label) is None:
        raise CwcfError("--label is required, since this policy was not trained on a table that named its label")
    table = _read(config, saved, label=label, weight=config.weight)
    problem, lambda_ = saved.problem, saved.serving(None)[1]
    if config.positive is not None and not problem.classes:
        raise CwcfError(f"--positive needs classes, and the label holds {problem.target}")
    if problem.classes and (config.positive is not None or problem.positive is None):
        problem = problem.with_target(positive=labels.positive_class(problem, config.positive, table.labels))
    found: dict[str, Any] = {"format": EVALUATION_FORMAT, "lambda": lambda_, "rows": len(table.sheet)}
    if problem.missing == "not_ordered":
        results, setting, weights = _where_ordered(saved, table)
        table = table._replace(weights=weights)
    else:
        results, setting = _classified(saved, table)
    record = results.record(problem.target.encode(table.labels), table.weights, table.stakes)
    found |= scores.full_score(problem, record, lambda_) | targets.serving(saved).scores(record, setting)
    found |= {} if problem.positive is None else {"positive": problem.classes[problem.positive]}
    if output:
        files.write_json(output, found)
    print(json.dumps(found, indent=2))


def _read(config: RowsConfig, saved: SavedPolicy, **roles: Any) -> rows.Rows:
    roles |= {name: getattr(config, name) for name in ("stakes", "sheet", "decimal", "date_order")}
    return rows.read(config.data, saved.schema, unavailable=config.unavailable or (), say=common.say, **roles)


def _classified(saved: SavedPolicy, table: rows.Rows) -> tuple[rollout.Results, targets.Setting]:
    def warn(message: str) -> None:
        common.say(f"warning: {message}")

    if saved.problem.has_external:
        warn("the policy's external classifier is not in its file, so it decides every case itself")
    terms: dict[str, Any] = {"unavailable": table.unavailable, "stakes": table.stakes}
    results = rollout.classify(saved, table.values, warn=warn, **terms)
    return results, targets.setting_of_rows(saved, table.values, **terms)


def _where_ordered(saved: SavedPolicy, table: rows.Rows) -> tuple[rollout.Results, targets.Setting, np.ndarray]:
    """Plays records in which a gap is a test that nobody ordered, and also returns their weights, as in training."""
    chances = propensities.fit(saved.scaling.apply(table.values), saved.rules)
    # A row that buys one of these placeholders counts for nothing. As a gap it would be served as an outage.
    is_filled = saved.rules.columns_of(chances == 0) & ~np.isin(saved.problem.columns, table.unavailable)
    results, setting = _classified(saved, table._replace(values=np.where(is_filled, saved.scaling.mean, table.values)))
    numbers = np.arange(len(chances))
    split = Split(table.values, table.labels, 0 * numbers, numbers, table.weights, propensities=chances)
    weights = split.weights_of(results.purchases(saved.problem))
    if weights is None or not weights.any():
        raise CwcfError("no row has results for all the tests that the policy buys for it, so none can be scored")
    return results, setting, weights
