"""Every compiled step and evaluator, lowered for accelerators. That needs no device."""

import dataclasses
import re

import jax
import jax.extend
import numpy as np
import pytest

from cwcf_jax.core.rollout import CompiledRollout
from cwcf_jax.core.sharding import Devices
from cwcf_jax.methods import CompiledMethod
from cwcf_jax.methods.neural import returns
from cwcf_jax.methods.registry import METHODS
from cwcf_jax.training import chunks
from tests.helpers import SMALL, SMALL_FRONTIER, configure, make_task, random_problem, with_rules

COMPILED = [name for name, kind in METHODS.items() if issubclass(kind, CompiledMethod)]
SETTINGS = dict.fromkeys(("retrace", "dqn", "linear"), SMALL | {"batch_steps": 4096, "trace_steps": 512})
SETTINGS["frontier"] = SMALL_FRONTIER | {"rehearsals": 2, "bins": 128}
# Both modes wrap the same step, so each method is lowered in one. These have a sibling in the other.
UNDER_PMAP = ("linear", "dime", "frontier in rounds")
EPISODE = 12  # steps, at most, on these problems


@pytest.fixture(autouse=True)
def as_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def lowered(function, *arguments):
    traced = jax.jit(function).trace(*arguments)
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert not re.search(r"[<x]f64>|callback|infeed|outfeed", text)
    return traced.jaxpr.jaxpr, text


def loop_lengths(jaxpr):
    """Yields the length of each loop that an accelerator would run, and None for one that has none."""
    for equation in jaxpr.eqns:
        inner = list(jax.extend.core.jaxprs_in_params(equation.params))
        if platforms := equation.params.get("branches_platforms"):
            inner = [branch for branch, names in zip(inner, platforms, strict=True) if names != ("cpu",)]
        if equation.primitive.name in ("scan", "while"):
            yield equation.params.get("length")
        for part in inner:
            yield from loop_lengths(part)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*COMPILED, "frontier in rounds"])
def test_a_method_has_no_float64_no_callback_and_no_loop_longer_than_an_episode(name):
    task = make_task(with_rules(random_problem(19), 19) if "rounds" in name else random_problem(5), 200)
    spmd = "pmap" if name in UNDER_PMAP else "shard_map"
    name = name.split()[0]
    learner = configure(name, task=task, **SETTINGS.get(name, {})).learner(task)
    runner = chunks.Chunks(learner, Devices(jax.devices()[:2], spmd), task.train, 0)
    key = jax.random.key(0)
    state = learner.init(key) if learner.initialises_on_host else jax.eval_shape(learner.init, key)
    for stage, compiled in enumerate(runner._alone):
        own = runner._own_arguments(stage, chunks.Tally(0, 0.0), 0.01, 1.0)
        jaxpr, _ = lowered(getattr(compiled, "function", compiled), state, (runner._rows, np.int32(1), own))
        chunk, *lengths = loop_lengths(jaxpr)
        assert chunk is None and all(length is not None and length <= EPISODE for length in lengths), lengths

    weights = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(learner.weights, state.shared))
    if learner.model(weights).traceable:
        rollout = CompiledRollout(task.env, learner.model, {"validation": task.train})
        queue = jax.eval_shape(rollout._start_evaluation, weights, rollout._rows, 0)
        lowered(rollout._evaluate, queue, weights, rollout._rows, 200, np.float32(0.01))


@pytest.mark.slow
def test_retrace_in_parallel_equals_the_scan_and_has_no_loop(monkeypatch):
    trace = returns.Trace(*np.random.RandomState(0).uniform(0.5, 1, (6, 1000)).astype("f"))
    in_turn = returns.retrace(trace, 0.9, np.float32(-0.3))
    assert "while" not in lowered(lambda trace: returns.retrace(trace, 0.9, np.float32(0)), trace)[1]
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: default())
    for ours, theirs in zip(returns.retrace(trace, 0.9, np.float32(-0.3)), in_turn, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "word"), [("float32", "HIGHEST"), ("tensorfloat32", "HIGH"), ("bfloat16", "DEFAULT")]
)
def test_the_precision_that_is_asked_for_is_that_of_every_product(precision, word):
    task = make_task(random_problem(0), 200)
    learner = dataclasses.replace(configure("dqn", task=task, **SMALL), precision=precision).learner(task)
    runner = chunks.Chunks(learner, Devices(jax.devices()[:1], deterministic=True), task.train, 0)
    arguments = runner._rows, np.int32(1), runner._own_arguments(1, chunks.Tally(0, 0.0), 0.01, 1.0)
    text = (
        jax.jit(runner._alone[1].function)
        .trace(jax.eval_shape(learner.init, jax.random.key(0)), arguments)
        .lower(lowering_platforms=("cuda",))
        .as_text()
    )
    assert set(re.findall(r"dot_general.*precision = \[(\w+)", text)) == {word}
