"""Replays and ONNX graphs against the NumPy code that they were traced from."""

import concurrent.futures
import copy
import dataclasses
import os
import sys

import numpy as np
import pytest

from cwcf_jax.models import layers
from cwcf_jax.models.cascade import Blend
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.guess import GuessModel
from cwcf_jax.models.tracing import Replayed, Traced
from cwcf_jax.models.trees import Trees
from cwcf_jax.problem.rules import step
from cwcf_jax.runtime import onnx_export, onnx_graph, rollout
from tests.helpers import random_policy, random_problem, random_split, with_rules

TABLE = np.arange(12, dtype="f").reshape(4, 3)
FUNCTIONS = {
    "softmax": lambda xp, x: layers.softmax(x @ TABLE),
    "best": lambda xp, x: layers.best(xp.where(x > 1, xp.nan, x), x > -0.5)[0],
    "a sum of two": lambda xp, x: x[:, 1:3].sum(axis=1) + x[..., :2].max(axis=-1),
    "a count of two": lambda xp, x: (x[:, :2] > 0).sum(axis=1),
    "masks": lambda xp, x: ((x > 0) | ~(x < -1))[:, np.array([[0, 1], [2, 3]])].all(axis=-1),
    "a lookup": lambda xp, x: xp.asarray(TABLE)[x.argmax(axis=1)],
    "a constant's entry": lambda xp, x: layers.pick(TABLE.T[:1], x.argmin(axis=1)),
    "a constant beside": lambda xp, x: xp.concat([xp.ones((len(x), 2), dtype=bool), x], axis=1),
    "mixed types": lambda xp, x: xp.where(x > 0, (x * 3).astype(np.int32), x),
    "a wider zero": lambda xp, x: x[:, :1] * 1 + np.zeros((1, 3), "f"),
    "a reshaped copy": lambda xp, x: (x[:, :, None] * TABLE[None])[:, :, 1:].reshape(len(x), 8),
}


def applied(function, array):
    return function(array.__array_namespace__(), array)


def runtime_of(graph):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime.InferenceSession(graph)


def rows(count):
    return np.random.default_rng(0).normal(size=(count, 4)).astype("f")


def random_trees(columns, outputs):
    """A tree of depth two, and a lone leaf."""
    random = np.random.default_rng(0)
    column = np.array([0, columns - 1, -1, -1, -1, -1])
    children = np.array([[1, 2], [3, 4], *[[0, 0]] * 4])
    gap_goes_left = np.arange(6) == 0
    value = random.random((6, outputs)).astype("f")
    return Trees(np.array([0, 5]), column, np.zeros(6, "f"), gap_goes_left, children, value)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_replay_and_a_graph_give_what_numpy_gives(name):
    function, cases = FUNCTIONS[name], rows(20)
    expected = applied(function, cases)
    replayed = Replayed(lambda _, arrays: (applied(function, *arrays),))
    one_by_one = np.concatenate([replayed((), (case[None],))[0] for case in cases])
    given = Traced(cases[:1])
    graph = onnx_graph.serialised({"x": given}, {"y": applied(function, given)}, {})
    for found in (one_by_one, *replayed((), (cases,)), *runtime_of(graph).run(None, {"x": cases})):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("misuse", [bool, np.asarray, lambda x: np.maximum(x, 0, out=x)])
def test_code_that_cannot_be_replayed_is_refused(misuse):
    with pytest.raises(TypeError):
        misuse(Traced(np.ones(1)))


def scaled_sum(settings, arrays):
    total = arrays[0] * np.exp(settings[0])
    total += 1
    return total[0], arrays[0]


def test_threads_and_copies_share_no_buffers_and_follow_their_settings():
    replayed, cases = Replayed(scaled_sum), rows(2000)
    replayed((0.0,), (cases[:1],))
    own = replayed, copy.deepcopy(replayed)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda n: own[n % 2]((n % 3 / 2,), (cases[n : n + 1],)), range(len(cases))))
    finally:
        sys.setswitchinterval(interval)
    totals, inputs = map(np.array, zip(*found, strict=True))
    np.testing.assert_allclose(totals, cases * np.exp(np.arange(2000) % 3 / 2)[:, None] + 1, atol=1e-5)
    np.testing.assert_array_equal(inputs[:, 0], cases)


@pytest.mark.parametrize("seed", [0, 2, 5, 7, 8, 11])
def test_one_case_is_decided_as_in_a_batch_under_changing_terms(seed):
    problem = with_rules(random_problem(seed), seed) if seed > 5 else random_problem(seed)
    changes = {"trees": random_trees(9, 3), "network_share": 0.7} if seed % 5 == 0 else {"tilt": 4.0}
    saved = random_policy(problem, seed, **changes)
    (model,) = saved.models.values()
    model = model.member(0) if seed & 1 else model
    values = random_split(problem, 6).values
    repriced = saved.repriced({"t3": 0.05}).rules
    for rules, budget, lambda_ in ((saved.rules, None, 1e-3), (saved.rules, 3.0, 0.02), (repriced, 4.0, 1e-4)):
        case = rules.case(values).replace(terms=rules.terms_within(budget))
        for _ in range(3):
            together = model.decide(case, lambda_)
            alone = [model.decide(case.take(np.array([row])), lambda_) for row in range(len(values))]
            for field in ("action", "probabilities", "logits", "ranking", "gains"):
                found = np.concatenate([getattr(choice, field) for choice in alone])
                np.testing.assert_allclose(found, getattr(together, field), atol=1e-5, strict=True)
            cache = tuple(map(np.concatenate, zip(*(choice.cache for choice in alone), strict=True)))
            case = step(case, case.orders(together.action), values).replace(cache=cache)


def played_by_onnx(saved, values):
    runtime = runtime_of(onnx_export.export(saved))
    bought, spent, first = np.zeros((len(values), 6), bool), np.zeros(len(values)), saved.problem.terminal_count
    for _ in range(7):
        inputs = {"values": values, "bought": bought, "unavailable": np.zeros_like(bought), "spent": spent}
        action, price, probabilities = runtime.run(None, inputs)
        bought[action >= first, action[action >= first] - first] = True
        spent += price
    return action, spent, probabilities


def assert_onnx_repeats(saved):
    values = random_split(saved.problem, 100).values
    expected = rollout.classify(saved, values)
    action, spent, probabilities = played_by_onnx(saved, values)
    assert action.tolist() == expected.prediction.tolist()
    np.testing.assert_allclose(spent, expected.cost)
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=1e-4)


@pytest.mark.parametrize("seed", [3, 4, 10])
def test_onnx_holds_trees_a_tilt_prerequisites_and_referral(seed):
    problem = with_rules(random_problem(seed), seed)
    assert_onnx_repeats(random_policy(problem, seed, trees=random_trees(9, 3), network_share=0.7, tilt=3.0))


@pytest.mark.parametrize("has_blend", [False, True])
def test_onnx_holds_a_guess(has_blend):
    saved = random_policy(random_problem(4))
    columns = np.flatnonzero(saved.rules.columns_of(saved.rules.free))
    kernel = np.random.default_rng(0).normal(size=(2 * len(columns) + 1, 3)).astype("f")
    trees = tuple(random_trees(len(columns), 3))
    blend = Blend(columns, np.array([0.5, 0.3, 0.2]), kernel, trees, trees) if has_blend else None
    model = GuessModel(np.array([0.2, 0.5, 0.3]), blend)
    assert_onnx_repeats(dataclasses.replace(saved, models={(0.01,): model}))


def test_a_change_to_the_network_reaches_batches_sessions_and_onnx(monkeypatch):
    problem = random_problem(0)
    values = random_split(problem, 20).values
    before = rollout.classify(random_policy(problem), values)
    monkeypatch.setattr(net, "relu", lambda array: array * layers.sigmoid(array))
    saved = random_policy(problem)
    after = rollout.classify(saved, values)
    assert np.abs(after.probabilities - before.probabilities).max() > 0.01
    alone = np.concatenate([rollout.classify(saved, row[None]).probabilities for row in values])
    np.testing.assert_allclose(alone, after.probabilities, atol=1e-5)
    assert_onnx_repeats(saved)
