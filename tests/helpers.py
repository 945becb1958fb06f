"""Small problems and runs that several test files share."""

import contextlib
import dataclasses
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from cwcf_jax.cli import main
from cwcf_jax.core.environment import Environment, Rows
from cwcf_jax.core.sharding import Devices
from cwcf_jax.data.dataset import Split
from cwcf_jax.methods import Context, Task
from cwcf_jax.methods.registry import METHODS
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.training.checkpoints import Checkpoints
from cwcf_jax.training.chunks import Chunks, Tally

ROOT = Path(__file__).parent.parent
AWKWARD = """it's "a" $(touch hit) `touch hit`; %j & *"""
SMALL = {"width": 16, "environments": 32, "batch_steps": 128, "memory_episodes": 64, "pretrain_steps": 20}
PAPER_LOSS = {"terminal_weight": 0.0, "action_gap": 0.0, "shrinkage": 0.0, "average_policy": False}
SMALL_FLAGS = ["--method=retrace", *(f"--{name}={value}" for name, value in SMALL.items())]
SMALL_FRONTIER = {"width": 16, "environments": 16, "bins": 4, "members": 2, "folds": 2}


def slow_but(quick, values):
    """Returns `values` as a test's parameters, of which `make quick` runs only those in `quick`."""
    return [pytest.param(value, marks=() if value in quick else pytest.mark.slow) for value in values]


def random_problem(seed):
    """Panels, free tests, shared set-up costs and a cost matrix; the seed's bits switch the rest."""
    random = np.random.RandomState(seed)
    columns = [f"c{number}" for number in range(9)]
    panels = np.split(random.permutation(columns), np.sort(random.choice(np.arange(1, 9), 5, replace=False)))
    tests = []
    for number, panel in enumerate(panels):
        price = 0.0 if number == 0 and seed % 3 else random.randint(1, 30) / 10
        group = [None, "draw", "draw", "scan"][random.randint(4)]
        discounted = round(price * random.rand(), 2) if group else None
        tests.append(Test(f"t{number}", tuple(map(str, panel)), price, group, discounted))
    return Problem(
        tuple(columns),
        tuple(tests),
        Classes(("a", "b", "c"), tuple(map(tuple, (random.randint(1, 5, (3, 3)) * (1.0 - np.eye(3))).tolist()))),
        budget=random.randint(20, 60) / 10 if seed & 1 else None,
        has_external=bool(seed & 2),
        has_gaps=bool(seed & 12),
        missing="unavailable" if seed & 8 else "blank",
    )


def with_rules(problem, seed):
    """Adds prerequisites, and by the seed's bits rounds and referral."""
    random, tests = np.random.RandomState(seed), list(problem.tests)
    for number in range(2, len(tests)):
        required = tuple(f"t{other}" for other in range(number) if random.rand() < 0.25)
        tests[number] = dataclasses.replace(tests[number], requires=required)
    rounds = 1 + seed % 3 if seed & 16 else None
    problem = dataclasses.replace(problem, tests=tuple(tests), has_external=False, rounds=rounds)
    return problem.with_target(refer_cost=1.2 if seed & 2 else None, positive=1)


def random_policy(problem, seed=0, **changes):
    """An untrained `frontier` ensemble that buys much, and differently from case to case."""
    learner = make_frontier(problem, (1e-4, 0.1))
    model = dataclasses.replace(learner.model(random_weights(learner, seed)), **changes)
    scaling = Scaling(*(np.full(len(problem.columns), value, "f") for value in (0, 1)))
    return SavedPolicy(problem, scaling, {(1e-4, 0.1): model}, chosen_lambda=0.01)


def random_split(problem, count, seed=0):
    random = np.random.RandomState(seed)
    values = random.normal(size=(count, len(problem.columns))).astype(np.float32)
    if problem.has_gaps:
        values[random.rand(*values.shape) < 0.3] = np.nan
    labels, external = random.randint(len(problem.classes), size=(2, count)).astype(np.int32)
    return Split(values, labels, external, np.arange(count))


def rows_of(split):
    return jax.device_put(Rows.of(split))


def make_task(problem=None, rows=10_000, lambdas=(0.01,)):
    problem = problem or Problem.one_test_per_column([f"c{number}" for number in range(20)], range(2))
    return Task(Environment(problem), random_split(problem, rows), lambdas)


def configure(method="retrace", preset="default", dataset="cube", accelerators=0, task=None, **given):
    return METHODS[method](**given).resolved(task or make_task(), Context(0, preset, dataset, accelerators))


def make_agent(problem, method="retrace", rows=1, **given):
    return configure(method, **SMALL | given).learner(make_task(problem, rows))


def make_frontier(problem, lambdas=(0.003, 0.1), tilts=(), **given):
    task = dataclasses.replace(make_task(problem, 200, lambdas), tilts=tilts)
    return configure("frontier", task=task, **SMALL_FRONTIER | given).learner(task)


def randomised(tree, seed=0):
    """Large enough everywhere to make decisions vary."""
    random = np.random.RandomState(seed)
    return jax.tree.map(lambda leaf: random.normal(0, 0.3, leaf.shape).astype("f"), tree)


def random_state(frontier, seed=0):
    state = frontier.init(jax.random.key(0))
    return frontier.state_from(randomised(state.shared.online, seed))


def random_weights(frontier, seed=0):
    weights = frontier.weights(frontier.init(jax.random.key(0)).shared)
    return weights._replace(network=randomised(weights.network, seed))


@contextlib.contextmanager
def optimising():
    """Compiles three times as long, for steps that are three times as quick. It pays from about 200 updates."""
    jax.config.update("jax_disable_most_optimizations", False)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", True)


def trained_state(agent, split, updates, devices=None, lambda_=0.05, chunk=200):
    chunks = Chunks(agent, devices or Devices(jax.devices()[:1]), split, seed=0)
    state = chunks.first_state()
    for stage in range(len(agent.stages)):
        tally, end = Tally(0, 0.0), updates if stage == len(agent.stages) - 1 else 10**6
        while not tally.finished and tally.step < end:
            state, tally = chunks.run(state, stage, tally, until=min(tally.step + chunk, end), lambda_=lambda_)
    return state


def train(folder, *flags, dataset="wine"):
    """A small run in this process, with no report unless the flags ask for one. Returns its result."""
    small = ["--steps=40", "--devices=1", "--noreport", *SMALL_FLAGS]
    main(["train", f"--dataset={dataset}", *small, f"--workdir={folder}", *flags])
    return json.loads((folder / "result.json").read_text())


def spawn(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, *arguments], env=os.environ | {"PYTHONPATH": str(ROOT)}, **options)


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def last_checkpoint(folder):
    return Checkpoints(folder / "checkpoints").latest(print)


def metrics_of(folder):
    """Without the times, which no two runs share."""
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [{name: value for name, value in json.loads(line).items() if name != "seconds"} for line in lines]


def assert_same_run(folder, reference):
    """Weights, optimiser, replay, policy, metrics and scores, all to the bit."""
    np.testing.assert_equal(last_checkpoint(folder).arrays, last_checkpoint(reference).arrays)
    with np.load(folder / "policy.npz") as policy, np.load(reference / "policy.npz") as expected:
        np.testing.assert_equal(dict(policy), dict(expected))
    assert metrics_of(folder) == metrics_of(reference)
    points = [json.loads((path / "result.json").read_text())["points"] for path in (folder, reference)]
    assert points[0] == points[1]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def line_count(folder):
    path = folder / "metrics.jsonl"
    return path.read_text().count("\n") if path.exists() else -1


def finish(process):
    log = process.communicate(timeout=240)[1]
    assert process.returncode == 0, log
    return log


def assert_close_run(folder, reference):
    """As `assert_same_run`, but for rounding. It suits short runs only."""
    ours, theirs = last_checkpoint(folder).arrays, last_checkpoint(reference).arrays
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=2e-4, err_msg=name)
    scores = [[record["validation"] for record in metrics_of(path)] for path in (folder, reference)]
    assert scores[0] == scores[1]
