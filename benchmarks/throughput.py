"""The speed of a training configuration, beside this machine's matrix-product rate.

    python -m benchmarks.throughput --dataset=miniboone --preset=paper [--precision=bfloat16]

Takes the flags of `cwcf train`, runs on whatever JAX finds, and prints JSON.
"""

import dataclasses
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.updates import Updates, configured, peak_gigabytes
from cwcf_jax.cli import train as command
from cwcf_jax.core.environment import Environment, Rows, State
from cwcf_jax.core.sharding import Devices, Sharded
from cwcf_jax.data.dataset import Split
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.compiled import PRECISIONS
from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.methods.frontier.parameters import MOST_BRANCH_UNITS
from cwcf_jax.methods.frontier.recipe import LANE_STEPS
from cwcf_jax.methods.method import Task
from cwcf_jax.methods.neural import exploration
from cwcf_jax.methods.q_learning.config import QConfig
from cwcf_jax.models.waves import Waves
from cwcf_jax.problem.problem import Problem
from cwcf_jax.settings import Settings, setting
from cwcf_jax.training import hardware

Timer = Callable[[], float]  # does some work, and returns its rate per second


@dataclasses.dataclass(frozen=True, kw_only=True)
class BenchmarkConfig(Settings):
    rounds: int = setting("Timings of each quantity. They alternate, and medians are reported.", 9, at_least=1)
    row_factor: int = setting("Also time an update with the training rows repeated so often.", 1, at_least=1)


def frontier_flops(config: FrontierConfig, problem: Problem) -> float:
    """Twice the multiply-adds of the dense layers in one update. Muon's own products are left out."""
    width, branch, classes = config.width, min(config.width, MOST_BRANCH_UNITS), len(problem.classes)
    body = (config.depth - 1) * width**2 + width * (classes + branch) + branch * (classes + 3)
    # A step is played once, ranking every test. Then the members learn from it, in a forward and a backward pass.
    learners = config.members * (1 - 1 / config.folds if config.folds > 1 else 1)
    played = body + branch * len(problem.tests)
    rehearsed = config.rehearsals * 3 * learners * ((config.depth - 1) * width**2 + width * classes)
    return 2.0 * config.lanes_per_shard * config.shards * (LANE_STEPS * (played + 3 * learners * body) + rehearsed)


def q_flops(config: QConfig, task: Task) -> float:
    """Twice the multiply-adds in the dense products that one update really executes."""
    problem, waves = task.problem, Waves.of(task.rules, task.train.values, config.waves)
    sizes = [problem.observation_size + waves.size] + [config.width] * config.depth
    hidden = [inputs * outputs for inputs, outputs in itertools.pairwise(sizes)]
    body, head = sum(hidden), sizes[-1] * problem.action_count
    # The backward pass needs no gradient of the observation and, without shrinkage, one column of the head.
    replayed = body + (body + sum(hidden[1:]))
    if config.shrinkage:
        replayed += 3 * head
    elif config.replays_every_value:
        replayed += head
    if config.terminal_weight:
        replayed += 3 * sizes[-1] * problem.terminal_count
    other_passes = 1 if config.retrace else 1 + config.double_q + bool(config.action_gap)
    return 2.0 * (config.batch_steps * (replayed + other_passes * (body + head)) + config.environments * (body + head))


def timer(devices: Devices, work: Callable[[Any, Any], Any], local: Any, shared: Any, amount: float) -> Timer:
    """Every device applies `work` to its copy of `local`, which does `amount` of what is counted."""
    compiled = devices.compile(lambda state, shared: (Sharded((), jax.vmap(work, (0, None))(state.local, shared)), ()))
    copies = jax.tree.map(lambda leaf: np.stack([leaf] * len(devices.devices)), local)
    shared = devices.replicate(shared)

    def rate() -> float:
        state = jax.block_until_ready(devices.place(Sharded((), copies)))
        began = time.perf_counter()
        jax.block_until_ready(compiled(state, shared))
        return amount * len(devices.devices) / (time.perf_counter() - began)

    rate()
    return rate


def matrix_products(devices: Devices, size: int, precision: str) -> Timer:
    repeats = max(1, int(3e10 / (2 * size**3))) if jax.default_backend() == "cpu" else 50
    rotation = np.roll(np.eye(size, dtype=jnp.dtype(precision.removeprefix("tensor"))), 1, axis=0)
    start = np.random.default_rng(0).normal(size=(size, size)).astype(rotation.dtype)

    def work(matrix: jax.Array, factor: jax.Array) -> jax.Array:
        with jax.default_matmul_precision(PRECISIONS[precision]):
            return jax.lax.fori_loop(0, repeats, lambda _, matrix: matrix @ factor, matrix)

    return timer(devices, work, start, rotation, 2 * size**3 * repeats)


def environment_steps(devices: Devices, env: Environment, train: Split) -> Timer:
    """Observing, a random legal action, stepping and restarting, in 4,096 environments on each device."""
    count, steps = 4096, 50

    def act(rows: Rows, state: State, key: jax.Array) -> tuple[State, jax.Array]:
        case = env.observe(rows, state)
        features, legal = case.features, case.legal
        action, _ = exploration.epsilon_greedy(key, jnp.zeros(legal.shape), legal, 1.0)
        state, reward = env.step(rows, state, action, jnp.float32(0.01))
        fresh = env.reset((state.row + count) % len(rows.labels))
        return jax.tree.map(lambda new, old: jnp.where(state.done, new, old), fresh, state), reward + features.sum()

    def work(states: State, rows: Rows) -> Any:
        keys = jax.random.split(jax.random.key(0), (steps, count))
        return jax.lax.scan(lambda states, keys: jax.vmap(act, (None, 0, 0))(rows, states, keys), states, keys)

    states = jax.vmap(env.reset)(jnp.arange(count) % len(train))
    return timer(devices, work, states, Rows.of(train), count * steps)


def measure(given: dict[str, Any]) -> dict[str, Any]:
    benchmark, flags = BenchmarkConfig(**BenchmarkConfig.pick(given)), {} if "data" in given else {"dataset": "cube"}
    run, config, task = configured(flags | {name: given[name] for name in given if name not in benchmark.settings()})
    if not isinstance(config, QConfig | FrontierConfig):
        raise CwcfError("this benchmark counts the products of frontier, retrace, dqn and linear only")
    devices, env, train = hardware.choose_devices(run.devices, config.shards, run.spmd), task.env, task.train

    def updates_on(rows: Split) -> Updates:
        own = dataclasses.replace(task, train=rows)
        return Updates(config.learner(own), devices, own)

    updates = updates_on(train)
    host_gigabytes = peak_gigabytes()  # now, before the other timers add theirs
    device_bytes = (devices.devices[0].memory_stats() or {}).get("peak_bytes_in_use")
    sizes = (512, 2048) if jax.default_backend() == "cpu" else (4096, 8192)
    timers: dict[Any, Timer] = {size: matrix_products(devices, size, config.precision) for size in sizes}
    timers |= {"updates": updates, "environment": environment_steps(devices, env, train)}
    if benchmark.row_factor > 1:
        larger = train.take(np.tile(np.arange(len(train)), benchmark.row_factor))
        timers["larger"] = updates_on(larger)

    rounds = [{name: timed() for name, timed in timers.items()} for _ in range(benchmark.rounds)]
    rates = {name: statistics.median(one[name] for one in rounds) for name in timers}
    per_update = q_flops(config, task) if isinstance(config, QConfig) else frontier_flops(config, env.problem)
    machine_flops, flops = max(rates[size] for size in sizes), rates["updates"] * per_update
    figures = {
        "environment_steps_per_second": rates["environment"],
        "updates_per_second": rates["updates"],
        "compile_seconds": updates.compile_seconds,
        "peak_host_gigabytes": host_gigabytes,
        "peak_device_gigabytes": device_bytes and device_bytes / 1e9,
        "update_gigaflops": flops / 1e9,
        "matrix_product_gigaflops": machine_flops / 1e9,
        "share_of_matrix_product_rate": flops / machine_flops,
        "slowdown_with_more_rows": rates["updates"] / rates["larger"] if "larger" in rates else None,
    }
    setup = {"jax": jax.__version__, "hardware": hardware.describe(devices), "flags": given}
    return setup | {name: float(f"{value:.3g}") for name, value in figures.items() if value is not None}


if __name__ == "__main__":
    try:
        print(json.dumps(measure(command.parse(sys.argv[1:], BenchmarkConfig)), indent=2))
    except CwcfError as error:
        sys.exit(f"error: {error}")
