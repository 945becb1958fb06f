"""What ten times the columns, and ten times the rows, cost `frontier` in time and memory.

    python -m benchmarks.scaling

The base is a made-up table of 50,000 rows and 50 columns, of which 10 tell the class. Each size runs in a process of
its own, once with the base's settings and once with those that the rules give it. Prints JSON.
"""

import concurrent.futures
import dataclasses
import json
import multiprocessing
import statistics
from typing import Any

import numpy as np

from benchmarks.updates import Updates, peak_gigabytes
from cwcf_jax.core.environment import Environment
from cwcf_jax.data.dataset import Split
from cwcf_jax.methods import Context, Frontier, Task
from cwcf_jax.problem.problem import Problem
from cwcf_jax.training import hardware

ROWS, COLUMNS = 50_000, 50


def measure(rows: int, columns: int, given: dict[str, Any]) -> tuple[dict[str, float], dict[str, Any]]:
    random = np.random.default_rng(0)
    labels, values = random.integers(2, size=rows, dtype=np.int32), random.standard_normal((rows, columns), np.float32)
    values[:, :10] += labels[:, None]
    problem = Problem.one_test_per_column([f"x{number}" for number in range(columns)], range(2))
    task = Task(Environment(problem), Split(values, labels, labels, labels), (0.01,))
    config = Frontier(**given).resolved(task, Context(accelerators=hardware.start_backend(None)))
    updates = Updates(config.learner(task), hardware.choose_devices(None, config.shards, "shard_map"), task)
    seconds = 1 / statistics.median(updates() for _ in range(5))
    figures = {
        "update_milliseconds": 1000 * seconds,
        "all_updates_seconds": config.steps * seconds,
        "peak_gigabytes": peak_gigabytes(),
    }
    return figures, dataclasses.asdict(config)


def compare() -> dict[str, dict[str, float]]:
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        base, settings = pool.submit(measure, ROWS, COLUMNS, {}).result()
        table = {"base": base}
        for size, shape in {"columns": (ROWS, 10 * COLUMNS), "rows": (10 * ROWS, COLUMNS)}.items():
            for kind, given in {"the base's settings": settings, "its own settings": {}}.items():
                figures, _ = pool.submit(measure, *shape, given).result()
                table[f"10 × {size}, {kind}, over the base"] = {name: figures[name] / base[name] for name in base}
    return {row: {name: float(f"{value:.3g}") for name, value in figures.items()} for row, figures in table.items()}


if __name__ == "__main__":
    print(json.dumps(compare(), indent=2, ensure_ascii=False))
