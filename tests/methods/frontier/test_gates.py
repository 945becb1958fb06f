"""The screen for tests that tell nothing alone."""

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.core.environment import Environment
from cwcf_jax.data.builtin import gated
from cwcf_jax.data.dataset import Split
from cwcf_jax.methods import Context, Frontier, Task
from cwcf_jax.methods.frontier import gates
from cwcf_jax.problem.problem import Problem


def switch(rows, columns, seed=0):
    """Column 0 says whether the label follows column 1, or its opposite. Neither tells anything alone."""
    values = np.random.RandomState(seed).normal(size=(rows, columns)).astype(np.float32)
    return values, (values[:, 0] * values[:, 1] > 0).astype(np.int32)


def found(values, labels, **options):
    return np.flatnonzero(gates.scores(values, labels, **options)).tolist()


def gates_of(problem, values, labels):
    rows = Split(values.astype(np.float32), labels, labels, np.arange(len(labels)))
    return gates.Gates.of(Task(Environment(problem), rows, (0.01,)), len(problem.columns) + 3)


def test_a_panel_is_one_gate_and_what_lies_behind_it_is_none():
    table = gated.cube_nm(800)
    own = gates_of(table.problem, table.values, table.labels)
    assert own.count == 1 and np.flatnonzero(own.columns).tolist() == [0, 1, 2, 3, 4]
    assert own.includes(np.array([[0, 1], [7, 0]])).tolist() == [[True, False], [False, True]]


def test_a_gate_shortens_the_horizon_on_few_rows():
    table = gated.cube_nm(900)

    def horizon(labels):
        rows = Split(table.values.astype(np.float32), labels, labels, np.arange(900))
        return Frontier().resolved(Task(Environment(table.problem), rows, (0.001,)), Context()).horizon

    assert (horizon(table.labels), horizon(table.labels[::-1])) == (18, 51)


def test_a_free_test_needs_no_seeking():
    problem = Problem.one_test_per_column(list("abcd"), (0, 1), [0, 1, 1, 1])
    own = gates_of(problem, *switch(500, 4))
    assert own.tests[: own.count].tolist() == [1] and not own.includes(np.array(0))


def test_gates_are_found_among_noise_with_gaps_and_for_a_number():
    values, labels = switch(1000, 100)
    amounts = values[:, :1] * values[:, 1:2]
    values[np.random.RandomState(1).rand(*values.shape) < 0.2] = np.nan
    values[:, 5], values[:, 6] = np.nan, 1
    assert found(values, labels) == found(values, amounts, has_classes=False) == [0, 1]


@pytest.mark.parametrize("seed", range(10))
def test_correlated_columns_with_plain_effects_have_no_gate(seed):
    random = np.random.RandomState(seed)
    values = random.normal(size=(600, 3)) @ random.normal(size=(3, 20)) + random.standard_t(2, size=(600, 20))
    values[:, :4] = values[:, :4] > 4
    score = (seed % 2) * values[:, 10] + random.normal(size=600)
    assert found(values, np.digitize(score, np.quantile(score, [0.5, 0.98]))) == []


def test_too_few_rows_or_one_class_give_none():
    values, labels = switch(300, 4)
    assert found(values[:100], labels[:100]) == found(values, 0 * labels) == []


@pytest.mark.slow
def test_a_short_run_finds_a_pair_among_sixty_useless_columns(optimised):
    values, labels = switch(1500, 62)
    flags = {"steps": 400, "width": 32, "members": 1, "folds": 1, "devices": 1, "verbose": False}
    score = cwcf.train(values, labels, lambda_=0.02, **flags).chosen["test"]
    assert score["accuracy"] > 0.9 and score["mean_cost"] < 3
