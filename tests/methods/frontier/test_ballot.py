"""How votes are pooled, on tiny arrays."""

import dataclasses

import numpy as np
import pytest

from cwcf_jax.core.environment import Environment
from cwcf_jax.data.dataset import Split
from cwcf_jax.methods import Task
from cwcf_jax.models import serialisation
from cwcf_jax.models.frontier.ballot import Ballot
from cwcf_jax.problem.answers import OpenAnswers
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.probabilities import Probabilities
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.problem.schema import Schema
from cwcf_jax.problem.votes import Answers, Votes
from cwcf_jax.runtime import rollout
from tests.helpers import SMALL_FRONTIER, configure, random_weights

BALLOT = Ballot(np.array([0, 2, 3]), np.float32([1, 4, 1]), is_anonymous=True)
VOTERS = ("a", "b", "c")
TARGETS = {
    "open": OpenAnswers(VOTERS),
    "many": Classes(tuple(range(300))),
    "many, referred": Classes(tuple(range(300)), refer_cost=0.6),
    "many, log": Probabilities(tuple(range(300))),
    "few": Classes(tuple(range(4))),
}


def test_a_vote_counts_only_once_it_is_known_and_names_something():
    values = np.float32([[7, 9, 1.75, 5], [-1, 9, np.nan, 5]])
    known = np.array([[True, True, True, False], [True] * 4])
    codes = BALLOT.codes(values, known)
    np.testing.assert_array_equal(codes, [[7, 7, -1], [-1, -1, 5]])
    np.testing.assert_array_equal(BALLOT.votes(codes), [[1, 1, -1], [-1, -1, 3]])


def test_the_truth_has_the_slot_of_the_first_voter_that_names_it():
    every = np.float32([[7, 5, 5], [7, 5, 5], [7, 7, 7]])
    np.testing.assert_array_equal(BALLOT.slot_of_truth(every, np.array([5, 6, 7])), [2, 4, 1])
    np.testing.assert_array_equal(BALLOT.slot_of_truth(every, np.array([[0, 1, 1], [0, 0, 0], [1, 1, 1]])), [2, 4, 1])


def test_agreeing_votes_add_up():
    logits, _ = BALLOT.logits(np.float32([[30, 40, 50]]), np.float32([[1, 1, 3]]))
    np.testing.assert_allclose(logits[0, :5], [0, 70, 0, 50, 0])


def test_classes_that_nobody_names_share_the_rest():
    belief = BALLOT.of_classes(np.float32([[0.6, 0.6, 0]]), np.float32([[2, 2, -1]]), np.float32([0.7, 0.1, 0.2]))
    assert belief[0, 2] == pytest.approx(0.6)
    assert belief.sum() == pytest.approx(1)
    assert belief[0, 0] > belief[0, 1] > 0


def voting(target):
    """An untrained model over three voters and a confidence, and rows in which the voters often agree."""
    random, columns = np.random.default_rng(0), (*VOTERS, "confidence")
    problem = Problem(columns, tuple(Test(name, (name,), 1.0) for name in columns), target)
    values = np.float32(np.c_[random.integers(1, 4, (200, 3)), random.normal(size=200)])
    labels = np.zeros(200, np.int32) if target.classes else np.zeros((200, 3), np.float32)
    labels[:4] = np.arange(4) * bool(target.classes) if target.classes else 1
    schema = Schema(dict.fromkeys(VOTERS, Votes(target.classes) if target.classes else Answers()))
    scaling = Scaling(np.zeros(4, "f"), np.ones(4, "f"))
    split = Split(values, labels, np.zeros(200, np.int32), np.arange(200))
    task = Task(Environment(problem), split, (1e-4, 0.1), scaling=scaling, schema=schema)
    learner = configure("frontier", task=task, **SMALL_FRONTIER).learner(task)
    return learner.model(random_weights(learner)), task.rules, values


@pytest.mark.parametrize("name", ["open", "many", "many, referred", "many, log"])
def test_other_names_for_the_answers_change_no_purchase(name):
    model, rules, values = voting(TARGETS[name])
    renamed = values.copy()
    renamed[:, :3] = np.array([0, 290, 17, 5])[values[:, :3].astype(int)]
    first, second = (rollout.run(model, rules, rows, 1e-3) for rows in (values, renamed))
    np.testing.assert_array_equal(first.purchases(rules.problem), second.purchases(rules.problem))
    np.testing.assert_allclose(np.sort(first.probabilities)[:, -1], np.sort(second.probabilities)[:, -1], atol=2e-3)
    assert first.cost.mean() > 1


def test_an_open_answer_is_one_that_was_bought():
    model, rules, values = voting(TARGETS["open"])
    for budget in 0, 1, 4:
        results = rollout.run(model, rules, values, 1e-3, terms=rules.terms_within(budget))
        bought = results.purchases(rules.problem)[:, :3]
        np.testing.assert_array_equal(results.prediction > 0, bought.any(axis=1))
        assert np.pad(bought, ((0, 0), (1, 0)), constant_values=True)[np.arange(200), results.prediction].all()
        assert not results.probabilities[~bought].any()


@pytest.mark.parametrize("name", TARGETS)
def test_a_stored_model_decides_one_case_as_it_did_a_batch(name):
    model, rules, values = voting(TARGETS[name])
    restored = serialisation.restore(*serialisation.store(dataclasses.replace(model)), rules)
    batch = rollout.run(model, rules, values[:8], 1e-3)
    for row in range(8):
        one = rollout.run(restored, rules, values[row : row + 1], 1e-3)
        assert (one.prediction[0], one.cost[0]) == (batch.prediction[row], batch.cost[row])
        np.testing.assert_allclose(one.probabilities[0], batch.probabilities[row], atol=1e-5)
