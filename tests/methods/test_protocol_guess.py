"""A policy of `protocol` is a flowchart at every λ, also where it buys nothing."""

import dataclasses

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.cli import main
from cwcf_jax.methods import Context, Protocol
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.scaling import Scaling
from tests.helpers import make_task


def guess(price, telling, rounds=None, **settings):
    """Returns the flowchart for rows whose class is the sign of the column `telling`. Column 0 has that `price`."""
    tests = Test("age", ("age",), price), Test("scan", ("scan",), 5.0)
    task = make_task(Problem(("age", "scan"), tests, ("well", "ill"), rounds=rounds), 300)
    train = dataclasses.replace(task.train, labels=(task.train.values[:, telling] > 0.8).astype(np.int32))
    task = dataclasses.replace(task, train=train, scaling=Scaling(np.zeros(2, "f"), np.ones(2, "f")))
    return Protocol(**settings).guess(task, Context()).model


@pytest.mark.parametrize("rounds", [None, 1])
def test_it_asks_about_a_free_column_that_tells(rounds):
    model = guess(0.0, 0, rounds)
    assert set(model.column) == {0, -1} and not model.orders.any()
    assert model.raw_threshold[0] == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize(("price", "telling", "max_nodes"), [(1.0, 0, 15), (0.0, 1, 15), (0.0, 0, 1)])
def test_it_is_one_leaf_if_nothing_is_free_or_that_does_not_help_or_there_is_no_room(price, telling, max_nodes):
    model = guess(price, telling, max_nodes=max_nodes)
    assert model.column.tolist() == [-1] and model.answer.tolist() == [0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_lambda_that_the_guess_serves_can_be_drawn(tmp_path):
    """The scan tells all in training and misleads on the validation rows."""
    random = np.random.default_rng(0)
    ill = random.random(300) < 0.5
    table = {"age": random.normal(size=300) + 1.5 * ill, "scan": ill * 1.0, "y": ill}
    flags = {"costs": {"age": 0, "scan": 1}, "lambda_": 0.01, "validation_data": table | {"scan": ~ill * 1.0}}
    run = cwcf.train(table, "y", method="protocol", yardstick=False, verbose=False, **flags)
    assert run.chosen["guess"]
    run.policy.save(tmp_path / "policy.npz")
    main(["export", f"--model={tmp_path}", f"--protocol={tmp_path}/chart.svg"])
    drawing = (tmp_path / "chart.svg").read_text()
    assert "Is age above" in drawing and "Order" not in drawing
