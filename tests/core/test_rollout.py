"""The compiled rollout and the one under NumPy give the same scores, whatever the target."""

import dataclasses
import functools

import numpy as np
import pytest

from cwcf_jax import Choice, CwcfError, GreedyModel, Model
from cwcf_jax.core.environment import Environment
from cwcf_jax.core.rollout import CompiledRollout
from cwcf_jax.problem import scores
from cwcf_jax.problem.answers import OpenAnswers
from cwcf_jax.problem.meters import Meter
from cwcf_jax.problem.numbers import Numbers
from cwcf_jax.problem.probabilities import Probabilities
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.problem import Test as Priced
from cwcf_jax.runtime import rollout
from tests.helpers import random_problem, random_split, rows_of

PLAIN = dataclasses.replace(random_problem(4), has_external=False)
SPLIT = random_split(PLAIN, 150)
NUMBERS = np.random.RandomState(0).normal(size=(150, 2)).astype("f")
TARGETS = {
    "error": (PLAIN.target, SPLIT.labels),
    "log": (Probabilities(PLAIN.classes), SPLIT.labels),
    "brier": (Probabilities(PLAIN.classes, loss="brier"), SPLIT.labels),
    "squared": (Numbers.fitted("ab", "squared", NUMBERS), NUMBERS),
    "open answers": (OpenAnswers(PLAIN.columns[-2:]), (NUMBERS > 0).astype("f")),
}


@dataclasses.dataclass(frozen=True)
class Linear(Model):
    """Orders the `most` tests that it likes best as one round, and gives no logits."""

    kernel: np.ndarray
    most: int = 2

    def decide(self, case, lambda_):
        xp, problem = case.xp, case.rules.problem
        outputs = case.features @ self.kernel + 0.1
        belief = problem.target.belief(outputs[:, : problem.target.head_size])
        ranking = xp.where(case.legal_tests, outputs[:, -6:] + xp.arange(6)[None] / 9, -1)
        tests = ranking >= xp.maximum(xp.sort(ranking)[:, -self.most, None], 0)
        ending = xp.where(case.legal_endings, problem.target.risks(belief), xp.inf).argmin(axis=1)
        action = xp.where(tests.any(axis=1), problem.terminal_count + ranking.argmax(axis=1), ending)
        return Choice(action, belief, tests=tests)


@pytest.mark.parametrize("name", TARGETS)
def test_both_rollouts_give_the_same_scores(name):
    target, labels = TARGETS[name]
    problem, split = dataclasses.replace(PLAIN, target=target, rounds=2), dataclasses.replace(SPLIT, labels=labels)
    env, kernel = Environment(problem), np.random.RandomState(1).normal(size=(problem.observation_size, 14)).astype("f")
    expected = rollout.run(Linear(kernel), env.rules, split.values, 0.1).record(labels)
    found = CompiledRollout(env, Linear, {"all": split})(kernel, "all", 0.1)
    assert len(set(expected.cost)) > 2
    np.testing.assert_allclose(found.prediction, expected.prediction, atol=1e-5)
    np.testing.assert_allclose(found.logits, expected.logits, atol=1e-4)
    assert scores.full_score(problem, found, 0.1) == pytest.approx(scores.full_score(problem, expected, 0.1), rel=1e-4)
    assert "log_loss" in scores.full_score(problem, found, 0.1) or not problem.classes


def test_prices_and_times_come_from_each_case():
    size = Priced("size", ("size",), 0.0)
    tests = size, *(Priced(name, (name,), 0.25, per="size", seconds=0.1 * (1 + n)) for n, name in enumerate("abcde"))
    problem = Problem(("size", *"abcde"), tests, (0, 1), meters=(Meter("size", 4, 64),)).with_deadline(0.8)
    env, split = Environment(problem), random_split(problem, 40)
    split.values[:, 0] = 1 + np.arange(40) % 7
    kernel = np.random.RandomState(1).normal(size=(problem.observation_size, 8)).astype("f")
    kernel[0] = 0
    model = functools.partial(Linear, most=1)
    expected = rollout.run(model(kernel), env.rules, split.values, 0.1).record(split.labels)
    found = CompiledRollout(env, model, {"all": split})(kernel, "all", 0.1)
    assert len(set(expected.cost)) > 7 and len(set(expected.seconds)) > 1
    assert (found.cost.tolist(), found.seconds.tolist()) == (expected.cost.tolist(), expected.seconds.tolist())

    state, first = env.step(rows_of(split), env.reset(4), 2 + 3, 1.0)
    state, second = env.step(rows_of(split), state, 2 + 4, 1.0)
    assert (first, second) == (pytest.approx(-0.25 * 5),) * 2
    assert env.observe(rows_of(split), state).legal_tests.tolist() == [0, 1, 0, 0, 0, 0]


@dataclasses.dataclass(frozen=True)
class Stubborn(GreedyModel):
    action: int

    def predict(self, case):
        return case.features[:, :3]

    def acquire(self, case, lambda_):
        return case.prices

    def decide(self, case, lambda_):
        return super().decide(case, lambda_)._replace(action=case.xp.full(len(case.seen), self.action))


def test_an_illegal_action_is_refused():
    play = CompiledRollout(Environment(PLAIN), Stubborn, {"all": SPLIT})
    for action in (-1, PLAIN.action_count - 1, PLAIN.action_count):
        with pytest.raises(CwcfError, match="Stubborn chose an action that is not legal"):
            play(np.int32(action), "all", 0.1)


@pytest.mark.parametrize("name", ["log", "brier", "squared", "open answers"])
def test_the_environment_refuses_a_reward_that_it_lacks(name):
    env = Environment(dataclasses.replace(PLAIN, target=TARGETS[name][0]))
    with pytest.raises(CwcfError, match=f"no reward for (--loss=)?{name}"):
        env.step(rows_of(SPLIT), env.reset(0), 0, 0.1)
