"""`cwcf predict` and `cwcf evaluate`: a saved policy on the rows of a file."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cwcf_jax import files
from cwcf_jax.cli import common
from cwcf_jax.data.tables import labels, reading, sources
from cwcf_jax.data.tables.cells import DECIMAL_MARKS, Cells
from cwcf_jax.data.tables.config import DATE_ORDER_HELP, DECIMAL_HELP, SHEET_HELP
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import scores
from cwcf_jax.problem.times import DATE_ORDERS
from cwcf_jax.runtime import rollout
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

    label: str | None = setting("The column of classes. Default: the one that the policy was trained on.", None)
    weight: str | None = setting("A column that says how much each row counts.", None)
    positive: str | None = setting("The class that sensitivity is about. Default: that of the policy's run.", None)
    output: str | None = setting("A file to write the JSON to as well.", None)


def predict(arguments: Sequence[str]) -> None:
    config = common.configured(PredictConfig, arguments, "predict --model=RUN --data=FILE --output=FILE")
    output = common.output_path("output", config.output) if config.output else None
    if output and output.suffix.lower() in (".xlsx", ".parquet", ".npz", ".gz", ".tsv"):
        raise CwcfError(f"--output is written as CSV, so it should not end in {output.suffix}")
    saved = config.load()
    cells, problem = _open(config, saved), saved.problem
    kept = [cells.sheet.find(name, "--keep") for name in config.keep or ()]
    columns = Predictions.of(problem, _run(config, saved, cells, _stakes(config, saved, cells))).to_dict()
    if clash := set(kept) & set(columns):
        raise CwcfError(f"--keep names {min(clash)!r}, and the output has a column of that name already")
    rounded = {name: np.round(column, 8) for name, column in columns.items() if name.startswith("probability_")}
    copied = [cells.sheet.columns[name].to_pylist() for name in kept]
    files.write_csv(output, [*kept, *columns], zip(*copied, *(columns | rounded).values(), strict=True))
    where = f"; see {output}" if output else ""
    common.say(f"{len(cells.sheet):,} rows at a mean cost of {scores.amount(columns['cost'].mean())}{where}")


def evaluate(arguments: Sequence[str]) -> None:
    config = common.configured(EvaluateConfig, arguments, "evaluate --model=RUN --data=FILE [--label=COLUMN]")
    output = common.output_path("output", config.output) if config.output else None
    saved = config.load()
    if (label := config.label or saved.schema.label) is None:
        raise CwcfError("--label is required, since this policy was not trained on a table that named its label")
    cells, problem = _open(config, saved), saved.problem
    truth = labels.positions(cells, cells.sheet.find(label, "--label"), problem.classes)
    stakes, weights = (
        _stakes(config, saved, cells),
        reading.factor(cells, config.weight, "weight") if config.weight else None,
    )
    results, (_, lambda_) = _run(config, saved, cells, stakes), saved.serving(None)
    if config.positive is not None or problem.positive is None:
        problem = problem.with_target(positive=labels.positive_class(problem, config.positive, truth))
    found: dict[str, Any] = {"format": EVALUATION_FORMAT, "lambda": lambda_, "rows": len(truth)}
    found |= scores.full_score(problem, results.record(truth, weights, stakes), lambda_)
    found |= {} if problem.positive is None else {"positive": problem.classes[problem.positive]}
    if output:
        files.write_json(output, found)
    print(json.dumps(found, indent=2))


def _open(config: RowsConfig, saved: SavedPolicy) -> Cells:
    sheet = sources.read(Path(config.data).expanduser(), saved.problem.columns, config.sheet)
    return Cells(sheet, saved.schema, config.decimal, config.date_order)


def _stakes(config: RowsConfig, saved: SavedPolicy, cells: Cells) -> np.ndarray | None:
    name = config.stakes or saved.schema.stakes
    return None if name is None else reading.factor(cells, name, "stakes")


def _run(config: RowsConfig, saved: SavedPolicy, cells: Cells, stakes: np.ndarray | None) -> rollout.Results:
    unavailable = [saved.column(name, "--unavailable") for name in config.unavailable or ()]
    values = reading.encode(cells, saved.problem.columns, saved.schema, unavailable)
    for note in cells.sheet.notes:
        common.say(f"note: {note}")
    for warning in cells.sheet.warnings:
        common.say(f"warning: {warning}")
    if saved.problem.has_external:
        common.say("warning: the policy's external classifier is not in its file, so it decides every case itself")
    return rollout.classify(
        saved, values, unavailable=unavailable, stakes=stakes, warn=lambda text: common.say(f"warning: {text}")
    )
