"""The guess, the references and the fixed panel, for every target."""

import dataclasses

import numpy as np
import pytest

from cwcf_jax.core.environment import Environment
from cwcf_jax.data.dataset import Dataset, Table, cut
from cwcf_jax.methods import Cascade, Context, Estimates, Lasso, Numbers, Task
from cwcf_jax.methods.baselines import panels, plans
from cwcf_jax.models import serialisation, tracing
from cwcf_jax.problem.answers import OpenAnswers
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.probabilities import Probabilities
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.schema import Schema
from cwcf_jax.problem.votes import Answers, Votes
from cwcf_jax.report import evidence, references
from cwcf_jax.runtime import rollout
from cwcf_jax.training import loading, stand_ins
from cwcf_jax.training.config import RunConfig

ROWS = 900


def made(target, values, labels, readings=None):
    """The first column is free, and each other costs 1."""
    names = tuple("abcdefghi"[: values.shape[1]])
    problem = Problem(names, tuple(Test(name, (name,), float(name != "a")) for name in names), target)
    rows = cut(np.arange(len(labels)), len(labels) * 6 // 10, len(labels) // 10)
    dataset = Dataset.from_table(Table(problem, values, labels, rows, schema=Schema(columns=readings or {})))
    return dataset, task_of(dataset)


def task_of(dataset):
    described = {"scaling": dataset.scaling, "schema": dataset.schema}
    return Task(Environment(dataset.problem), dataset.splits["train"], (0.01,), **described)


def measured(loss):
    """`a` and `c` tell of the label. The noise of numbers is four times as large where `a` is positive."""
    random = np.random.default_rng(0)
    values = random.normal(size=(ROWS, 4))
    signal = values[:, 0] + 2 * values[:, 2]
    if loss in ("log", "brier"):
        return made(Probabilities((0, 1), loss=loss), values, signal + random.logistic(size=ROWS) / 2 > 0)
    labels = np.outer(signal, [1, -30]) + random.normal(size=(ROWS, 2)) * np.where(values[:, :1] > 0, 0.8, 0.2) * [
        1,
        30,
    ]
    return made(Numbers.fitted(("x", "y"), loss, labels), values, labels)


def voted(classes, rows=ROWS, accuracies=(0.5, 0.7, 0.8, 0.7), is_open=False):
    random = np.random.default_rng(0)
    labels, names = random.integers(classes, size=rows), tuple("abcdefghi"[: len(accuracies)])
    wrong = random.integers(-1 + is_open, classes, size=(rows, len(names)))
    votes = np.where(random.random(wrong.shape) < accuracies, labels[:, None], wrong).astype(float)
    if is_open:
        return made(OpenAnswers(names), votes, votes == labels[:, None], dict.fromkeys(names, Answers()))
    return made(Classes(tuple(range(classes))), votes, labels, dict.fromkeys(names, Votes(tuple(range(classes)))))


def panel_at(dataset, task, spend):
    test = dataset.splits["test"]
    guessed = panels.record(dataset.problem, test, np.tile(task.prior, (len(test), 1)))
    return evidence.against_a_panel(dataset, task, guessed._replace(cost=np.full(len(test), spend)), 0)


CASES = {loss: lambda loss=loss: measured(loss) for loss in ("log", "absolute")}
CASES |= {"votes": lambda: voted(300), "open answers": lambda: voted(10**6, is_open=True)}


@pytest.mark.slow
@pytest.mark.parametrize("case", ["log", "absolute", "votes", "open answers"])
def test_the_guess_the_panel_and_everything_each_lose_less_than_the_last(case):
    dataset, task = CASES[case]()
    nothing, everything = (one.score["loss"] for one in references.both(dataset))
    constant, panel = references.ends(dataset)["guess"]["test"]["loss"], panel_at(dataset, task, 1.0)
    test = dataset.splits["test"]
    choice = stand_ins.guess(task, task.train, 0, 0).model.decide(task.rules.case(test.values), 0.0)
    guess = panels.record(task.problem, test, choice.probabilities).errors(task.problem).mean()

    assert panel.panel == ["c"] and panel.saving == pytest.approx(panel.error_cost - constant, abs=1e-5)
    assert guess == pytest.approx(nothing, abs=0.02) and guess < constant
    assert max(panel.error_cost, everything) < 0.6 * guess


@pytest.mark.parametrize("case", ["absolute", "votes", "open answers"])
def test_a_stored_predictor_and_its_trace_say_what_the_libraries_do(case):
    dataset, task = CASES[case]()
    values = dataset.splits["test"].values[:40].copy()
    values[::3, 2] = np.nan
    fitted = panels.fit(task, panels.in_folds(task.train)[0], np.arange(4), 3, 0)
    stored = serialisation.restore(*serialisation.store(fitted.stored()[0]), task.rules)
    np.testing.assert_allclose(stored.belief(tracing.Traced(values)).value, stored.belief(values), atol=1e-5)
    seen = task.train.values[:40]
    np.testing.assert_allclose(stored.belief(seen), fitted.predict(seen), atol=1e-4)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_the_risk_and_both_distances_are_larger_where_the_noise_is(loss):
    dataset, task = measured(loss)
    test = dataset.splits["test"]
    belief = panels.fit(task, panels.in_folds(task.train)[0], np.array([0, 2]), 3, 0).predict(test.values)
    for part in Estimates.of(belief)[1:]:
        assert part[test.values[:, 0] > 0.5].mean() > 1.8 * part[test.values[:, 0] < -0.5].mean()
    target = task.problem.target
    assert target.risks(belief).mean() == pytest.approx(target.losses(belief, test.labels).mean(), rel=0.2)


@pytest.mark.parametrize("classes", [3, 1000])
def test_pooled_votes_beat_the_best_voter_with_no_weight_for_each_of_many_classes(classes):
    dataset, task = voted(classes)
    test = dataset.splits["test"]
    best_voter = np.mean(test.values[:, 2] * dataset.scaling.deviation[2] != test.labels)
    fitted = panels.fit(task, panels.in_folds(task.train)[0], np.arange(4), 3, 0)
    assert np.mean(fitted.predict(test.values).argmax(axis=1) != test.labels) < 0.8 * best_voter
    arrays = serialisation.store(fitted.stored()[0])[1]
    assert [name for name, array in arrays.items() if 1000 in array.shape] in ([], ["prior"])


def not_ordered(chance_of_d):
    """`c` is ordered mostly where `a` is positive, which is also where the noise is large."""
    whole, _ = measured("squared")
    random, splits = np.random.default_rng(1), {}
    for name, rows in whole.splits.items():
        chances = np.ones(rows.values.shape)
        chances[:, 2], chances[:, 3] = np.where(rows.values[:, 0] > 0, 1, 0.3), chance_of_d
        ordered = random.random(chances.shape) < chances
        splits[name] = dataclasses.replace(
            rows, values=np.where(ordered, rows.values, np.float32(np.nan)), propensities=chances * ordered
        )
    problem = dataclasses.replace(whole.problem, missing="not_ordered", has_gaps=True)
    return dataclasses.replace(whole, problem=problem, splits=splits)


@pytest.mark.slow
def test_a_panel_of_tests_that_were_not_always_ordered_is_scored_as_if_they_had_been():
    dataset, expected = not_ordered(0.03), panel_at(*measured("squared"), 1.0)
    found = panel_at(dataset, task_of(dataset), 1.0)
    assert found.panel == ["c"] and found.error_cost == pytest.approx(expected.error_cost, rel=0.15)
    assert [one.name for one in references.both(dataset)] == ["Buying nothing"]


def test_a_panel_pays_each_case_its_own_price_and_keeps_to_the_deadline():
    tests = Test("n", ("n",), 0), Test("a", ("a",), 2, per="n", seconds=1), Test("b", ("b",), 1, seconds=3)
    values = np.column_stack([np.arange(1.0, 41), np.random.default_rng(0).normal(size=(40, 2))])
    table = Table(Problem(("n", "a", "b"), tests, (0, 1)), values, np.arange(40) % 2, cut(np.arange(40), 20, 10))
    _, dataset = loading.prepare(RunConfig(dataset="cube", deadline=3.5), table)
    rules = task_of(dataset).rules
    assert references.ends(dataset)["price_of_everything"] == pytest.approx(2 * 35.5 + 1)
    assert [plans.affordable(rules, panel) for panel in ([1], [2], [1, 2])] == [True, True, False]


@pytest.mark.parametrize("is_open", [False, True])
def test_a_cascade_of_voters_starts_from_nothing_and_beats_the_best_of_them(is_open):
    dataset, _ = voted(500, is_open=is_open)
    tests = tuple(dataclasses.replace(test, price=1.0) for test in dataset.problem.tests)
    task = task_of(dataclasses.replace(dataset, problem=dataclasses.replace(dataset.problem, tests=tests)))
    task = dataclasses.replace(task, train=panels.in_folds(task.train)[0])
    (candidate,), test = Cascade(folds=3).fit(task, Context()), dataset.splits["test"]
    record = rollout.run(candidate.model, task.rules, test.values, 0.01).record(test.labels)
    assert record.errors(task.problem).mean() < 0.12 and 2 <= record.cost.mean() < 3.5


def test_lasso_finds_the_columns_of_two_medians_and_where_they_are_unsure():
    dataset, task = measured("absolute")
    model = next(
        one.model for one in Lasso(join_classes=True, refit=True).fit(task, Context()) if "refit" in one.settings
    )
    test = dataset.splits["test"]
    record = rollout.run(model, task.rules, test.values, 0.01).record(test.labels)
    risks = task.problem.target.risks(record.belief)
    assert model.order.tolist() == [2] and record.errors(task.problem).mean() < 0.25
    assert risks[test.values[:, 0] > 0.5].mean() > 1.8 * risks[test.values[:, 0] < -0.5].mean()
    assert risks.mean() == pytest.approx(record.errors(task.problem).mean(), rel=0.2)
