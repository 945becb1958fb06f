"""What each ingredient of `frontier` is worth: the validation objective of short runs without it.

    python -m benchmarks.ablation cube forest cube-full mnist parity prices few

Prints one JSON line for each data set and variant. It scores the last weights, and reads no test row.
"""

import json
import statistics
import sys
import tempfile
from typing import Any

import jax
import numpy as np

from cwcf_jax.core.environment import Environment
from cwcf_jax.core.rollout import CompiledRollout
from cwcf_jax.data.dataset import Dataset, Table, cut
from cwcf_jax.methods import Context, Frontier, Task
from cwcf_jax.problem import scores
from cwcf_jax.problem.problem import Problem
from cwcf_jax.training import chunks, hardware, loading
from cwcf_jax.training.config import RunConfig

LAMBDA = 0.01
GENERAL = {"bins": 1, "additive_rate": 0, "muon": False, "overrun": 0, "trace_decay": 0, "target_rate": 1}
# For each data set: the settings that shorten its runs, its seeds, and the settings to change one at a time.
PLANS: dict[str, tuple[dict[str, Any], int, dict[str, Any]]] = {
    "cube": ({"steps": 1500, "warm_up": 0.1}, 2, GENERAL | {"worth_share": 1}),
    "forest": ({"steps": 2000, "width": 128, "worth_label_share": 0}, 1, GENERAL | {"worth_label_share": 0.6}),
    "cube-full": ({}, 3, {"epsilon": 0, "gain_label_share": 1, "cliffs": True}),
    "mnist": ({"steps": 3000, "width": 128}, 2, {"gain_label_share": 1}),
    "parity": ({}, 8, {"lookahead": 0}),
    "prices": ({}, 2, {"worth_share": 0, "warm_up": 0.1}),
    "few": ({}, 2, {"jitter": 0, "sparsity": 0, "smoothness": 0}),
}
BASE = {"cliffs": False}


def made_up(name: str) -> Table:
    random, count = np.random.RandomState(0), 9000
    bits, train, prices = random.randint(2, size=(count, 12)), 4000, [1.0] * 12
    values = bits.astype(float)
    if name == "parity":  # of three bits; the optimum is 0.03
        labels = bits[:, 2] ^ bits[:, 7] ^ bits[:, 9]
    elif name == "prices":  # two cheap bits say which of four dear ones is the class; the optimum is 0.36
        labels, prices = bits[np.arange(count), 2 * bits[:, 5] + bits[:, 8]], [30.0] * 4 + [3.0] * 8
    else:  # 300 rows of 40 columns, of which three tell something
        labels, values, train, prices = bits[:, 0], random.normal(size=(count, 40)), 300, [1.0] * 40
        values[:, :3] += np.outer(labels, [1.5, 1.2, 1.0])
    problem = Problem.one_test_per_column([f"x{number}" for number in range(len(prices))], range(2), prices)
    return Table(problem, values, labels, cut(np.arange(count), train, count - train - 1))


def objective(dataset: Dataset, given: dict[str, Any], seed: int) -> float:
    task = Task(Environment(dataset.problem), dataset.splits["train"], (LAMBDA,))
    config = Frontier(**given).resolved(task, Context(accelerators=hardware.start_backend(None)))
    learner = config.learner(task)
    runner = chunks.Chunks(learner, hardware.choose_devices(None, config.shards, "shard_map"), task.train, seed)
    state, tally = runner.first_state(), chunks.Tally(0, 0.0)
    while tally.step < config.steps:
        state, tally = runner.run(state, 0, tally, until=min(tally.step + chunks.MOST_STEPS, config.steps), lambda_=0)
    play = CompiledRollout(task.env, learner.model, {"validation": dataset.splits["validation"].head(20_000)})
    weights = jax.device_get(jax.jit(learner.weights)(state.shared))
    return scores.score(task.problem, play(weights, "validation", LAMBDA), LAMBDA)["objective"]


def ablate(name: str) -> None:
    shortened, seeds, changes = PLANS[name]
    source = name.removesuffix("-full")
    real = source in ("cube", "forest", "mnist")
    dataset = loading.load(RunConfig(dataset=source), lambda _: None)[1] if real else Dataset.from_table(made_up(name))
    for change in [{}, *({flag: value} for flag, value in changes.items())]:
        found = [round(objective(dataset, BASE | shortened | change, seed), 4) for seed in range(seeds)]
        line = {"data": name, "change": change, "objective": round(statistics.fmean(found), 4), "by_seed": found}
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PLANS):
        sys.exit(f"error: the data sets are {', '.join(PLANS)}")
    with tempfile.TemporaryDirectory() as cache:  # so that seeds share a compilation
        jax.config.update("jax_compilation_cache_dir", cache)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        for data in sys.argv[1:] or PLANS:
            ablate(data)
