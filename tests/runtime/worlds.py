"""Made-up cases for each kind of target, with policies that need no training and are right about them."""

import dataclasses
import json
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax import GreedyModel, Policy
from cwcf_jax.data.dataset import Dataset, Split
from cwcf_jax.problem.answers import OpenAnswers
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.numbers import Numbers
from cwcf_jax.problem.probabilities import Probabilities
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.problem.schema import Schema
from cwcf_jax.problem.votes import Answers, Votes
from cwcf_jax.runtime.intervals import Bins, Calibration, Intervals
from cwcf_jax.runtime.promises import Promise
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.training import expected

COLUMNS = ("size", "first", "second")
TESTS = tuple(Test(name, (name,), price) for name, price in zip(COLUMNS, (0, 1, 5), strict=True))
LAMBDA = 0.01
SLOPES = np.array([[0, 0], [0.6, 0.2], [0.6, -0.8]])  # [columns, numbers]
NOISE = 0.5
RIGHT = 0.7, 0.9  # how often each voter is
CLASSES = tuple(f"c{number}" for number in range(1000))


@dataclasses.dataclass(frozen=True)
class Knowing(GreedyModel):
    """Buys the first test, and the second for large cases or after a high result."""

    def acquire(self, case, lambda_):
        goes_on = (case.values[:, 0] > 10) | (case.values[:, 1] > 0.5) & (case.values[:, 1] < 1.5)
        return np.stack([0 * goes_on, 2 + 0 * goes_on, goes_on - 0.5], axis=1)

    def predict(self, case):
        target, values = case.rules.problem.target, np.nan_to_num(np.where(case.known, case.values, 0))
        if isinstance(target, Numbers):
            slopes = SLOPES[:, : len(target.names)]
            variance = ~case.known @ slopes**2 + NOISE**2
            distance = np.log(2 * variance / np.pi) / 2
            return np.hstack([values @ slopes, np.log(variance), distance, distance])
        if len(target.classes) == 2:
            return np.outer(values @ [0, 1.5, 3] - np.log(4), [0, 1])
        chances = (case.known & ~np.isnan(case.values))[:, 1:] * RIGHT
        if not target.classes:
            return chances
        logits, odds = np.zeros((len(values), len(CLASSES))), np.maximum(len(CLASSES) * chances / (1 - chances), 1)
        for votes, own in zip(values.T[1:].astype(int), odds.T, strict=True):
            logits[np.arange(len(values)), votes] += np.log(own) * (votes >= 0)
        return logits


TARGETS = {
    "log": Probabilities(("well", "ill")),
    "brier": Probabilities(("well", "ill"), loss="brier"),
    "squared": Numbers(("days",), (50.0,), (10.0,), (None,), (None,)),
    "several": Numbers(("days", "weight"), (50.0, 0.0), (10.0, 2.0), (None, None), (None, None), "absolute"),
    "votes": Classes(CLASSES),
    "votes under log": Probabilities(CLASSES),
    "open answers": OpenAnswers(COLUMNS[1:]),
}


class Cases(NamedTuple):
    values: list[dict[str, Any]]
    labels: list[Any]


def draw(kind, count, seed, shift=0.0, noise=1.0):
    """`shift` moves the first test's results, and `noise` multiplies what the results do not explain."""
    random, target = np.random.default_rng([7, seed]), TARGETS[kind]
    values = random.normal(size=(count, 3))
    values[:, 0] = random.integers(1, 20, count)
    if isinstance(target, Numbers):
        values[:, 1] += shift
        errors = noise * NOISE * random.normal(size=(count, len(target.names)))
        labels = target.answers(values @ SLOPES[:, : len(target.names)] + errors)
    elif len(target.classes) == 2:
        is_ill = random.random(count) < 0.2
        values += np.outer(is_ill - 0.5, [0, 1.5 / noise, 3 / noise]) + np.array([0, shift, 0])
        labels = target.answers(is_ill.astype(int))
    else:
        said = random.integers(len(CLASSES), size=(count, 3))
        said[:, 1:] = np.where(random.random((count, 2)) > noise * (1 - np.array(RIGHT)), said[:, :1], said[:, 1:])
        said[:, 1] = np.where(random.random(count) < shift / 2, 0, said[:, 1])
        words = np.array([[f"c{n}" if target.classes else f"{seed}: {n}" for n in row] for row in said.tolist()])
        labels, values = words[:, 0].tolist(), np.hstack([values[:, :1].astype(object), words[:, 1:]])
    return Cases([dict(zip(COLUMNS, row, strict=True)) for row in values.tolist()], labels)


def policy(kind, **problem):
    target, promise = TARGETS[kind], None
    reading = Answers() if kind == "open answers" else Votes(CLASSES) if target.classes == CLASSES else None
    schema = Schema(dict.fromkeys(COLUMNS[1:], reading) if reading else {})
    if isinstance(target, Numbers):
        # Nine tenths of a normal variable lie within so many of its mean distances.
        usual, cautious = ((Bins((), (factor,)),) * len(target.names) for factor in (2.0615, 3))
        promise = Promise(
            LAMBDA, True, coverage=0.9, intervals=Intervals((Calibration(LAMBDA, usual, cautious),), 1000)
        )
    problem = Problem(COLUMNS, **{"tests": TESTS, "target": target} | problem)
    scaling = Scaling(np.zeros(3, "f"), np.ones(3, "f"))
    return SavedPolicy(problem, scaling, {(LAMBDA,): Knowing()}, schema, LAMBDA, promise=promise)


def split(saved, cases):
    schema = saved.schema
    values = np.array([[schema.encode(*pair) for pair in case.items()] for case in cases.values], "f")
    labels = saved.problem.target.encode(np.array(list(map(schema.encode_label, cases.labels, cases.values))))
    return Split(values, labels, np.zeros(len(values), np.int32), np.arange(len(values)))


def expecting(saved, rows):
    """The halves of the rows serve as the test and the validation rows."""
    splits = {"train": rows, "test": rows.head(len(rows) // 2), "validation": rows.take(slice(len(rows) // 2, None))}
    dataset = Dataset(saved.problem, saved.scaling, splits, rows.source_rows, "", saved.schema)
    return dataclasses.replace(saved, expected=expected.of(saved, dataset, [{"lambda": LAMBDA}]))


def logged(saved, cases, **terms):
    served = Policy(saved)
    lines = (json.loads(served.classify(case.get, **terms).to_json()) for case in cases.values)
    return [line | {"label": label} for line, label in zip(lines, cases.labels, strict=True)]
