"""The data of a run, and what it settles: λ, and the record by which a resumed run knows the data again."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cwcf_jax.data import predictions
from cwcf_jax.data.builtin import store
from cwcf_jax.data.dataset import Dataset, Table
from cwcf_jax.data.tables import error_costs, prices, reading
from cwcf_jax.training import trade_off
from cwcf_jax.training.config import RunConfig


def load(run: RunConfig, say: Callable[[str], None]) -> tuple[RunConfig, Dataset]:
    """The config that comes back has its λ."""
    if run.dataset is None:
        return prepare(run, reading.read(run, say))
    folder = Path(run.data_dir or os.environ.get("CWCF_DATA_DIR") or store.default_folder()).expanduser()
    table = run.named_table(store.Store(folder, run.download, say))
    if run.costs:
        tests = prices.tests(prices.read(Path(run.costs).expanduser(), run.decimal, say), table.problem.columns)
        table = dataclasses.replace(table, problem=dataclasses.replace(table.problem, tests=tests), default_lambda=None)
    return prepare(run, table)


def prepare(run: RunConfig, table: Table) -> tuple[RunConfig, Dataset]:
    classes, labels = table.problem.classes, table.labels[table.split_rows["train"]].astype(int)
    costs = table.problem.error_costs
    if run.error_costs:
        costs = error_costs.read(Path(run.error_costs).expanduser(), classes, run.decimal)
        table = dataclasses.replace(table, default_lambda=1.0)
    if run.balanced:
        costs = error_costs.balanced(labels, len(classes))
    problem = dataclasses.replace(table.problem, error_costs=costs, budget=run.budget, missing=run.missing)
    dataset = Dataset.from_table(dataclasses.replace(table, problem=problem))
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
