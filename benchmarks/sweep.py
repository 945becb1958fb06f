"""Four seeds of one run: each in its own process, in turn in one process, and side by side in one vmapped program.

    python -m benchmarks.sweep --dataset=wine --lambda=0.01,0.03

It takes the flags of `cwcf train`. The three ways are timed whole, with imports and compilation and no compilation
cache. Then the compiled steps alone are timed, in turn and vmapped. Prints JSON.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.updates import configured
from cwcf_jax.cli import train
from cwcf_jax.studies.sweep import grid, local
from cwcf_jax.studies.sweep.states import TaskFolder
from cwcf_jax.training import chunks, hardware
from cwcf_jax.training.chunks import Request, Tally

SEEDS, STEPS = 4, 50


def whole_seconds(given: dict[str, Any], per_process: int, side_by_side: int) -> float:
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    with tempfile.TemporaryDirectory() as sweep:
        tasks = []
        for run in grid.expand(given | {"seed": list(range(SEEDS))}):
            folder = TaskFolder(Path(sweep, run.name))
            folder.prepare(run.flags)
            tasks.append(str(folder.task))
        began = time.perf_counter()
        for first in range(0, len(tasks), per_process):
            command = [*local.worker_command(), f"--vmap={side_by_side}", *tasks[first : first + per_process]]
            subprocess.run(command, check=True, env=environment)
        return time.perf_counter() - began


def vmapped_steps_over_steps_in_turn(given: dict[str, Any]) -> float:
    run, method, task = configured(given)
    learner = method.learner(task)
    shared = chunks.Chunks(learner, hardware.choose_devices(run.devices, method.shards, run.spmd), task.train, 0)
    each, last = [shared.with_seed(seed) for seed in range(SEEDS)], len(learner.warm_up)
    states, start, lambda_ = [one.first_state() for one in each], Tally(0, 0.0), run.lambda_[0]

    def in_turn(stage: int, steps: int) -> None:
        states[:] = [one.run(states[n], stage, start, until=steps, lambda_=lambda_)[0] for n, one in enumerate(each)]

    def vmapped() -> None:
        requests = [Request(one, states[n], last, start, STEPS, lambda_, 1.0) for n, one in enumerate(each)]
        states[:] = [state for state, _ in each[0].run_together(requests)]

    for stage in range(last):
        in_turn(stage, chunks.MOST_STEPS)
    ratios = []
    for _ in range(6):
        first = time.perf_counter()
        in_turn(last, STEPS)
        second = time.perf_counter()
        vmapped()
        ratios.append((time.perf_counter() - second) / (second - first))
    return statistics.median(ratios[1:])  # the first round compiles


if __name__ == "__main__":
    given = train.parse(sys.argv[1:])
    apart, in_turn, vmapped = (whole_seconds(given, *way) for way in ((1, 1), (100, 1), (100, SEEDS)))
    figures = {
        "seconds in separate processes": apart,
        "time in one process ÷ time in separate processes": in_turn / apart,
        "time vmapped ÷ time in turn": vmapped / in_turn,
        "the same for the steps alone": vmapped_steps_over_steps_in_turn(given),
    }
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}, indent=2, ensure_ascii=False))
