"""The data of a run, and what it settles: λ, and the record by which a resumed run knows the data again."""

import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.data import predictions
from cwcf_jax.data.builtin import store
from cwcf_jax.data.dataset import Dataset, Table
from cwcf_jax.data.tables import error_costs, in_memory, logged, prices, reading
from cwcf_jax.data.tables.labels import positive_class
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem.meters import Meter
from cwcf_jax.problem.probabilities import PROBABILITY_LOSSES, Probabilities
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.quantity import DATE, PLAIN, Quantity
from cwcf_jax.problem.rules import Rules
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.problem.text import tidy
from cwcf_jax.training import trade_off
from cwcf_jax.training.config import RunConfig


class Sources(NamedTuple):
    """What Python can give to a run, and flags cannot."""

    objects: Mapping[str, Any] = {}  # tables, labels, prices and error costs, by flag name
    held_out: tuple[str, ...] = ("validation", "test")


FILES_ONLY = Sources()
DOMINANT_SHARE = 0.85  # of one class, beyond which the least error is had by never predicting another


def load(run: RunConfig, say: Callable[[str], None], sources: Sources = FILES_ONLY) -> tuple[RunConfig, Dataset]:
    """Returns the config with its λ and its weighing of the classes, and the data."""
    costs = sources.objects.get("costs", run.costs)
    if run.logs and not run.data:
        entries = in_memory.price_list(costs, (), run.decimal, say) if run.costs else None
        table = logged.alone(run, entries, say, sources.held_out)
    elif run.dataset is None:
        table = reading.read(run, say, sources.objects, sources.held_out)
        table = logged.beside(table, run, say) if run.logs else table
    else:
        folder = Path(run.data_dir or os.environ.get("CWCF_DATA_DIR") or store.default_folder()).expanduser()
        table = run.named_table(store.Store(folder, run.download, say))
    if run.dataset and run.costs:
        columns = table.problem.columns
        tests = prices.tests(in_memory.price_list(costs, columns, run.decimal, say), columns, say=say)
        table = dataclasses.replace(table, problem=dataclasses.replace(table.problem, tests=tests), default_lambda=None)
    table = _under_loss(run, table)
    if run.error_costs:
        given = sources.objects.get("error_costs", run.error_costs)
        matrix = in_memory.error_matrix(given, table.problem.classes, run.decimal)
        table = dataclasses.replace(table, problem=table.problem.with_target(error_costs=matrix), default_lambda=1.0)
    return prepare(run, table)


def _under_loss(run: RunConfig, table: Table) -> Table:
    """Returns the table with the target that --loss asks for. The reader has made the one of numbers."""
    target = table.problem.target
    if target.classes and run.loss in PROBABILITY_LOSSES:
        target = Probabilities(target.classes, loss=run.loss)
    if run.loss and target.loss != run.loss:
        raise CwcfError(f"--loss={run.loss} does not fit the label of {run.name}, which holds {target}")
    run.refuse_misfit_rules(target)
    return dataclasses.replace(table, problem=dataclasses.replace(table.problem, target=target))


def prepare(run: RunConfig, table: Table) -> tuple[RunConfig, Dataset]:
    problem = dataclasses.replace(table.problem, budget=run.budget, missing=run.missing, rounds=run.rounds)
    problem = problem.with_deadline(run.deadline)
    if problem.classes:
        run, problem = _with_class_flags(run, problem, table)
    dataset = Dataset.from_table(dataclasses.replace(table, problem=problem), robust=run.scaling == "robust")
    if meters := _meters(table, dataset.scaling):
        dataset = dataclasses.replace(dataset, problem=dataclasses.replace(dataset.problem, meters=meters))
    Rules(dataset.problem).check_spread()
    problem = dataset.problem.at_typical_values
    if run.hpc_file:
        dataset = dataset.with_external(predictions.read(run.hpc_file, dataset))

    if run.lambda_:
        return run, dataset
    if run.mean_budget is None and table.default_lambda is not None:
        return dataclasses.replace(run, lambda_=(table.default_lambda,)), dataset
    train = dataset.splits["train"]
    stakes = 1.0 if train.stakes is None else float(train.stakes.mean()) or 1.0
    lambdas = trade_off.sensible_lambdas(
        problem, problem.target.prior(train.labels, train.weights), run.mean_budget, stakes
    )
    return dataclasses.replace(run, lambda_=lambdas), dataset


def _meters(table: Table, scaling: Scaling) -> tuple[Meter, ...]:
    """Returns a meter for each `per` column, and refuses one that does not give every row a price."""
    rows, meters = np.sort(np.concatenate(list(table.split_rows.values()))), []
    numbers = rows + 1 if table.row_numbers is None else table.row_numbers[rows]
    for name in dict.fromkeys(test.per for test in table.problem.tests if test.per):
        column, position = table.schema.columns.get(name, PLAIN), table.problem.columns.index(name)
        if not isinstance(column, Quantity) or column.kind == DATE:
            found = "dates" if isinstance(column, Quantity) else "text or categories"
            raise CwcfError(f"tests are priced per {name!r}, so it must hold amounts, but it was read as {found}")
        encoded = table.values[:, position].astype(np.float32)
        Meter(name, 1.0, math.inf, offset=column.offset).check(encoded[rows], lambda row: f"row {numbers[row]}")
        raw, scale = encoded.astype(np.float64) + column.offset, float(scaling.deviation[position])
        meters.append(Meter.fit(name, raw[table.split_rows["train"]], float(raw[rows].max()), scale, column.offset))
    return tuple(meters)


def _with_class_flags(run: RunConfig, problem: Problem, table: Table) -> tuple[RunConfig, Problem]:
    """Settles --balanced, and returns the problem with its error costs, its referral and its positive class."""
    labels = table.labels[table.split_rows["train"]].astype(int)
    weights = table.extras["weights"][table.split_rows["train"]] if "weights" in table.extras else None
    if run.balanced is None:
        is_open = problem.target.loss == "error" and not (run.dataset or run.lambda_ or run.error_costs)
        is_dominated = bool(problem.target.prior(labels, weights).max() > DOMINANT_SHARE)
        run = dataclasses.replace(run, balanced=is_open and is_dominated)
    costs = error_costs.balanced(labels, len(problem.classes), weights) if run.balanced else problem.error_costs
    positive = positive_class(problem, run.positive, labels)
    return run, problem.with_target(error_costs=costs, refer_cost=run.refer_cost, positive=positive)


def describe(dataset: Dataset) -> dict[str, Any]:
    listed = dataset.problem.tests
    tests: list[Any] = [
        (tidy(test.name), [*map(tidy, test.columns)], test.price, test.group, test.later_price) for test in listed
    ]
    tests += [(tidy(test.name), [*map(tidy, test.requires)]) for test in listed if test.requires]
    tests += [(tidy(test.name), "per", tidy(test.per)) for test in listed if test.per]
    tests += [(tidy(test.name), "seconds", test.seconds) for test in listed if test.seconds is not None]
    data = {
        "sha256": dataset.digest,
        "costs_sha256": hashlib.sha256(
            json.dumps([tests, dataset.problem.to_json().get("error_costs")]).encode()
        ).hexdigest(),
        "rows": {name: len(split) for name, split in dataset.as_drawn.splits.items()},
    }
    if dataset.problem.has_external:
        answers = np.concatenate([split.external for split in dataset.as_drawn.splits.values()])
        data["hpc_sha256"] = hashlib.sha256(answers.data).hexdigest()
    return data
