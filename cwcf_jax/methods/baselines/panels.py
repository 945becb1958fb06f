"""The predictor for a fixed set of tests, for any target: which learner, on which rows, and how well it does."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from cwcf_jax.methods import Numbers, Problem, Record, Rules, Split, Task, assign_folds
from cwcf_jax.methods.baselines import ballots, blends, plans, regression

MOST_ROWS = 20_000  # for a predictor that is only a yardstick or a stand-in
ALL_FOLDS_BELOW = 5000  # rows; of more, a fifth are enough to judge on
LEAST_EFFECTIVE_ROWS = 30  # that have all of a panel's tests


def can_learn(task: Task, columns: np.ndarray) -> bool:
    """Whether `fit` can make more of the columns than a constant."""
    if only_votes_count(task):
        return len(ballots.voters(task, columns)) > 0
    return bool(task.problem.classes) or isinstance(task.problem.target, Numbers)


def only_votes_count(task: Task) -> bool:
    """Whether the answer must come from a voter, as answers are open or the classes too many to learn each."""
    return len(task.voters) > 0 and not 0 < len(task.problem.classes) <= blends.MANY_CLASSES


def fit(task: Task, train: Split, columns: np.ndarray, held_out: int, seed: int) -> blends.Fitted:
    """Fits on all of `train`, and without each of its first `held_out` folds. Those choose among learners."""
    problem = task.problem
    if isinstance(problem.target, Numbers):
        return regression.fit(problem.target, train, columns, held_out, seed)
    found = [] if only_votes_count(task) else [blends.fit(problem, train, columns, held_out, seed)]
    if not found or len(ballots.voters(task, columns)):
        found += ballots.fits(task, train, columns, held_out, seed)
    rows = held_out_rows(train, held_out)

    def error(fitted: blends.Fitted) -> float:
        """The second term breaks near ties."""
        return mean_error(problem, rows, fitted.held_out) + 0.1 * misfit(problem, rows, fitted.held_out)

    return min(found, key=error) if len(found) > 1 else found[0]


def in_folds(train: Split, held_out: int = 0) -> tuple[Split, int]:
    """Returns the rows in folds, and how many of those to hold out. Given `held_out`, their own folds stay."""
    if held_out:
        return train, held_out
    count, held_out = (3, 3) if len(train) < ALL_FOLDS_BELOW else (5, 1)
    folds = assign_folds(train.labels, train.groups, count)
    return dataclasses.replace(train, folds=folds), min(held_out, int(folds.max()) + 1)


def held_out_rows(train: Split, held_out: int) -> Split:
    assert train.folds is not None
    return train.take(train.folds < held_out)


def having(rules: Rules, rows: Split, tests: Iterable[int]) -> Split:
    """Returns the rows for which all the tests were ordered, weighted so that they stand for the others too."""
    if rows.propensities is None:
        return rows
    weights = rows.weights_of(plans.mask(rules, tests))
    assert weights is not None
    return dataclasses.replace(rows, weights=weights, propensities=None).take(weights > 0)


def are_enough(rules: Rules, rows: Split, tests: list[int]) -> bool:
    """Whether enough of the rows have all the tests to learn from or to score on, by Kish's sample size."""
    if rows.propensities is None or not tests:
        return True
    weights = rows.weights_of(plans.mask(rules, tests))
    assert weights is not None
    return bool(weights.sum() ** 2 > LEAST_EFFECTIVE_ROWS * (weights**2).sum())


def record(problem: Problem, rows: Split, belief: np.ndarray) -> Record:
    """Returns the record of rows that each end as their `belief` suggests, with nothing spent."""
    prediction, nothing = problem.target.prediction(problem.target.best_ending(belief), belief), np.zeros(len(rows))
    return Record(rows.labels, prediction, nothing, nothing, weights=rows.weights, stakes=rows.stakes, belief=belief)


def mean_error(problem: Problem, rows: Split, belief: np.ndarray) -> float:
    found = record(problem, rows, belief)
    return found.mean(found.errors(problem))


def misfit(problem: Problem, rows: Split, belief: np.ndarray) -> float:
    """Returns the mean loss or, for classes, a log loss, which also tells apart beliefs that name the same class."""
    if not problem.classes:
        return mean_error(problem, rows, belief)
    surprise = -np.log(belief[np.arange(len(rows)), rows.labels] + 1e-3)
    return float(np.average(surprise, weights=blends.unit_weights(rows)))
