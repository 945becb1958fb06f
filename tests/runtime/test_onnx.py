"""An ONNX graph, called until each case ends, gives what `Policy.predict` gives under every target."""

import dataclasses
import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from cwcf_jax import Policy
from cwcf_jax.core.environment import Environment
from cwcf_jax.methods import Task
from cwcf_jax.models.guess import GuessModel
from cwcf_jax.models.trees import Trees
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.meters import Meter
from cwcf_jax.problem.numbers import Numbers
from cwcf_jax.problem.schema import Schema
from cwcf_jax.problem.votes import Votes
from cwcf_jax.runtime import onnx_export
from cwcf_jax.training import stand_ins
from tests.helpers import SMALL_FRONTIER, configure, random_weights
from tests.runtime import worlds

LAMBDAS = (1e-4, 0.1)


def task_of(saved, cases):
    rows = worlds.split(saved, cases)
    return Task(Environment(saved.problem), rows, LAMBDAS, scaling=saved.scaling, schema=saved.schema)


def untrained(saved, cases):
    """Returns the policy with a random `frontier` network, and the encoded cases."""
    task = task_of(saved, cases)
    learner = configure("frontier", task=task, **SMALL_FRONTIER).learner(task)
    model = learner.model(random_weights(learner))
    return dataclasses.replace(saved, models={LAMBDAS: model}), task.train.values


def with_a_tree(saved):
    """Adds one that moves the first output, by the first test's result."""
    value = np.outer([0, -0.5, 0.5], np.eye(saved.problem.target.head_size)[0]).astype("f")
    nodes = np.array([1, -1, -1]), np.zeros(3, "f"), np.zeros(3, bool), np.array([[1, 2], [0, 0], [0, 0]])
    model = dataclasses.replace(saved.models[LAMBDAS], trees=Trees(np.array([0]), *nodes, value), network_share=0.5)
    return dataclasses.replace(saved, models={LAMBDAS: model})


def played(saved, values, unavailable=()):
    """Returns the last outputs of each case, and the mask of what it bought."""
    runtime, problem = onnxruntime.InferenceSession(onnx_export.export(saved)), saved.problem
    first_test = json.loads(runtime.get_modelmeta().custom_metadata_map["cwcf"])["first_test"]
    bought, spent = np.zeros(values.shape, bool), np.zeros(len(values))
    closed = np.broadcast_to(np.isin(problem.columns, unavailable), values.shape)
    while True:
        inputs = {
            "values": values * (bought | saved.rules.free),
            "bought": bought,
            "unavailable": closed,
            "spent": spent,
        }
        inputs |= (
            {} if problem.deadline is None else {"seconds": bought @ np.array(saved.rules.deadline.seconds, float)}
        )
        outputs = dict(zip((one.name for one in runtime.get_outputs()), runtime.run(None, inputs), strict=True))
        if not (tests := outputs["action"][:, None] - first_test == np.arange(3)).any():
            return outputs | {"cost": spent}, bought
        bought, spent = bought | tests, spent + outputs["price"]


def assert_as_predicted(saved, cases, values, unavailable=()):
    outputs, bought = played(saved, values, unavailable)
    expected, target = Policy(saved).predict(pd.DataFrame(cases.values), unavailable=unavailable), saved.problem.target
    np.testing.assert_allclose(outputs["cost"], expected.cost, rtol=1e-9)
    if isinstance(target, Numbers):
        for key, own in (("value", expected.value), ("interval", expected.interval)):
            parts = list(own.values()) if isinstance(own, dict) else [own]
            np.testing.assert_allclose(outputs[key], np.stack(parts, axis=1), rtol=1e-4, atol=1e-3)
        return bought
    if target.classes:
        np.testing.assert_allclose(outputs["probabilities"], expected.probabilities, atol=1e-4)
        labels = target.answers(target.prediction(outputs["action"], outputs["probabilities"]))
    else:
        labels = list(map(dict.get, cases.values, target.answers(outputs["action"])))
    assert labels == expected.label.tolist()
    return bought


@pytest.mark.parametrize("kind", worlds.TARGETS)
def test_frontier_under_each_target(kind):
    cases = worlds.draw(kind, 100, 0)
    saved, values = untrained(worlds.policy(kind), cases)
    assert assert_as_predicted(saved, cases, values).any()
    if kind == "several":
        assert_as_predicted(with_a_tree(saved), cases, values)
        assert_as_predicted(saved, cases, values, ["second"])
        assert_as_predicted(saved.capped(1), cases, values)


def test_votes_for_few_classes_with_abstentions():
    classes, drawn = worlds.CLASSES[:3], worlds.draw("votes", 100, 0)
    votes = np.random.default_rng(0).choice([*classes, "no idea"], (100, 2)).tolist()
    values = [case | {"first": one, "second": two} for case, (one, two) in zip(drawn.values, votes, strict=True)]
    cases, saved = worlds.Cases(values, [*classes, "c0"] * 25), worlds.policy("votes", target=Classes(classes))
    saved = dataclasses.replace(saved, schema=Schema(dict.fromkeys(worlds.COLUMNS[1:], Votes(classes))))
    saved, values = untrained(saved, cases)
    with pytest.warns(UserWarning, match="abstention"):
        assert assert_as_predicted(saved, cases, values).any()


@pytest.mark.parametrize("kind", ["log", "several", "open answers"])
def test_a_guess_under_each_target(kind):
    saved, cases = worlds.policy(kind), worlds.draw(kind, 30, 0)
    rows = worlds.split(saved, cases)
    guess = GuessModel(saved.problem.target.prior(rows.labels, None))
    assert not assert_as_predicted(dataclasses.replace(saved, models={(0.01,): guess}), cases, rows.values).any()


@pytest.mark.parametrize("kind", ["several", "votes", "open answers"])
def test_a_guess_from_free_columns_under_each_target(kind):
    tests = tuple(dataclasses.replace(test, price=0) for test in worlds.TESTS)
    saved, cases = worlds.policy(kind, tests=tests), worlds.draw(kind, 200, 0)
    task = task_of(saved, cases)
    guess = stand_ins.guess(task, task.train, 0, 0).model
    assert guess.blend
    assert_as_predicted(dataclasses.replace(saved, models={(0.01,): guess}), cases, task.train.values)


def test_prices_for_each_case_a_budget_and_a_deadline():
    size, first, second = worlds.TESTS
    tests = size, dataclasses.replace(first, seconds=1), dataclasses.replace(second, price=0.13, per="size", seconds=2)
    saved, cases = worlds.policy("log", tests=tests, meters=(Meter("size", 10, 512),)), worlds.draw("log", 100, 0)
    saved, values = untrained(dataclasses.replace(saved, problem=saved.problem.with_deadline(None)), cases)
    assert assert_as_predicted(saved, cases, values)[:, 1:].all(axis=1).any()
    bought = assert_as_predicted(saved.capped(1.5, deadline=2), cases, values)
    assert bought.sum(axis=1).max() == 1 and not bought[values[:, 0] > 11, 2].any()

    values[:3, 0] = -1, np.nan, 513
    assert (played(saved, values)[0]["action"] == onnx_export.NO_PRICE).tolist() == [True] * 3 + [False] * 97
