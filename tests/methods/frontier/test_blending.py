"""The trees beside the network."""

import dataclasses

import jax
import numpy as np

from cwcf_jax.methods import Candidate, Context, assign_folds
from cwcf_jax.methods.frontier import blending
from cwcf_jax.problem.problem import Problem
from tests.helpers import make_frontier, make_task


def test_on_a_wide_table_trees_read_the_free_columns_and_the_most_bought(monkeypatch):
    monkeypatch.setattr(blending, "MOST_TESTS", 1)
    problem = Problem.one_test_per_column("abcdefgh", range(2), [1, 1, 0, 1, 1, 1, 1, 1])
    task, learner = make_task(problem, 1000, (1e-4,)), make_frontier(problem, lambdas=(1e-4,), horizon=1)
    labels = (task.train.values[:, 2] + task.train.values[:, 6] > 0).astype(np.int32)
    task = dataclasses.replace(
        task, train=dataclasses.replace(task.train, labels=labels, folds=assign_folds(labels, None, 2))
    )
    weights = learner.weights(learner.init(jax.random.key(0)).shared)
    likes = np.tile(np.float32(5) * (np.arange(8) == 6), (2, 1))
    weights = weights._replace(network=weights.network._replace(gain_bias=likes, worth_bias=likes))
    candidate = Candidate(learner.model(weights), held_out=learner.held_out(weights))
    trees = blending.with_trees(candidate, task, Context()).model.trees
    assert set(trees.column) == {-1, 2, 6}
    assert np.mean(trees.outputs(task.train.values).argmax(axis=1) == labels) > 0.95
