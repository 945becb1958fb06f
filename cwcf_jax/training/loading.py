"""The data of a run, and what it settles: λ, and the record by which a resumed run knows the data again."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.data import predictions
from cwcf_jax.data.builtin import store
from cwcf_jax.data.dataset import Dataset, Table
from cwcf_jax.data.tables import error_costs, in_memory, prices, reading
from cwcf_jax.training import trade_off
from cwcf_jax.training.config import RunConfig


class Sources(NamedTuple):
    """What Python can give to a run, and flags cannot."""

    objects: Mapping[str, Any] = {}  # tables, labels, prices and error costs, by flag name
    held_out: tuple[str, ...] = ("validation", "test")


FILES_ONLY = Sources()


def load(run: RunConfig, say: Callable[[str], None], sources: Sources = FILES_ONLY) -> tuple[RunConfig, Dataset]:
    """Returns the config with its λ, and the data."""
    if run.dataset is None:
        only_files = not sources.objects and "test" in sources.held_out
        table = reading.read(run, say) if only_files else in_memory.read(run, sources.objects, say, sources.held_out)
    else:
        folder = Path(run.data_dir or os.environ.get("CWCF_DATA_DIR") or store.default_folder()).expanduser()
        table = run.named_table(store.Store(folder, run.download, say))
    if run.dataset and run.costs:
        columns = table.problem.columns
        tests = prices.tests(
            in_memory.price_list(sources.objects.get("costs", run.costs), columns, run.decimal, say), columns
        )
        table = dataclasses.replace(table, problem=dataclasses.replace(table.problem, tests=tests), default_lambda=None)
    if run.error_costs:
        costs = in_memory.error_matrix(
            sources.objects.get("error_costs", run.error_costs), table.problem.classes, run.decimal
        )
        table = dataclasses.replace(table, problem=table.problem.with_error_costs(costs), default_lambda=1.0)
    return prepare(run, table)


def prepare(run: RunConfig, table: Table) -> tuple[RunConfig, Dataset]:
    classes, labels = table.problem.classes, table.labels[table.split_rows["train"]].astype(int)
    costs = error_costs.balanced(labels, len(classes)) if run.balanced else table.problem.error_costs
    problem = dataclasses.replace(table.problem, error_costs=costs, budget=run.budget, missing=run.missing)
    dataset = Dataset.from_table(dataclasses.replace(table, problem=problem), robust=run.scaling == "robust")
    if run.hpc_file:
        dataset = dataset.with_external(predictions.read(run.hpc_file, dataset))

    if run.lambda_:
        return run, dataset
    if run.mean_budget is None and table.default_lambda is not None:
        return dataclasses.replace(run, lambda_=(table.default_lambda,)), dataset
    prior = dataset.splits["train"].shares(len(classes))
    return dataclasses.replace(run, lambda_=trade_off.sensible_lambdas(problem, prior, run.mean_budget)), dataset


def describe(dataset: Dataset) -> dict[str, Any]:
    tests = [(test.name, test.columns, test.price, test.group, test.later_price) for test in dataset.problem.tests]
    data = {
        "sha256": dataset.digest,
        "costs_sha256": hashlib.sha256(json.dumps([tests, dataset.problem.error_costs]).encode()).hexdigest(),
        "rows": {name: len(split) for name, split in dataset.splits.items()},
    }
    if dataset.problem.has_external:
        answers = np.concatenate([split.external for split in dataset.splits.values()])
        data["hpc_sha256"] = hashlib.sha256(answers.data).hexdigest()
    return data
