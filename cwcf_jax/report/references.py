"""The two ends of the trade-off, to set a policy's curve between."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.core.environment import Environment
from cwcf_jax.data.dataset import SPLITS, Dataset, Split
from cwcf_jax.methods import Task, boosted
from cwcf_jax.methods.baselines import ballots, blends, panels, plans
from cwcf_jax.models.layers import softmax
from cwcf_jax.problem import scores
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Rules

MOST_CELLS = 10_000_000  # of training rows that the trees are fitted on
MOST_BLENDED_CELLS = 1_000_000  # the same for a blend, which takes several fits
BOOSTING_LIMIT = 400  # columns × classes, beyond which boosting would outlast the run
Predict = Callable[[np.ndarray], np.ndarray]  # from whole rows to beliefs


class Reference(NamedTuple):
    name: str
    model: str
    score: scores.Score


def both(dataset: Dataset) -> list[Reference]:
    """Returns both ends, scored on the test rows.

    The second is left out if no learner here knows the target or, under --missing=not_ordered, if too few rows have
    every test.
    """
    problem, splits = dataset.problem, dataset.as_drawn.splits
    task = Task(Environment(problem), splits["train"], (), scaling=dataset.scaling, schema=dataset.schema)
    rules, found = task.rules, [_reference("Buying nothing", dataset, task, [])]
    tests = np.flatnonzero(~rules.free & ~(rules.unlearned & (problem.missing == "not_ordered"))).tolist()
    has_rows = all(panels.are_enough(rules, splits[name], tests) for name in SPLITS)
    if has_rows and panels.can_learn(task, plans.columns(rules, tests)):
        found.append(_reference("Buying everything", dataset, task, tests))
    return found


def constant(dataset: Dataset) -> Reference:
    """Returns the lower end as it is with nothing to fit."""
    return Reference("Buying nothing", "the best constant guess", ends(dataset, ["test"])["guess"]["test"])


def ends(dataset: Dataset, names: Collection[str] = SPLITS[1:]) -> dict[str, Any]:
    """What a comparison of runs needs of the two ends, with nothing to fit."""
    problem, train, rules = dataset.problem, dataset.splits["train"], Rules(dataset.problem)
    prior = problem.target.prior(train.labels, train.weights)
    splits = {name: dataset.splits[name] for name in dataset.as_drawn.splits if name in names}
    return {
        "guess": {name: _score(problem, rows, _constant(prior, rows.values)) for name, rows in splits.items()},
        "price_of_everything": plans.spend(rules, splits.get("test", train), np.flatnonzero(~rules.free)),
    }


def _reference(name: str, dataset: Dataset, task: Task, tests: list[int]) -> Reference:
    """A predictor on the free columns and the `tests`, unless a constant guess does as well on the validation rows."""
    problem, rules = task.problem, task.rules
    train, validation, test = (panels.having(rules, dataset.as_drawn.splits[split], tests) for split in SPLITS)
    shown = plans.columns(rules, tests)
    columns = shown[~np.isnan(train.values[:, shown]).all(axis=0)]
    prior = problem.target.prior(train.labels, train.weights)
    predictors: dict[str, Predict] = {"the best constant guess": functools.partial(_constant, prior)}
    if len(columns) and panels.can_learn(task, columns):
        predictors |= _learned(task, train, columns)

    def validation_error(description: str) -> float:
        return panels.mean_error(problem, validation, predictors[description](validation.values))

    description = min(predictors, key=validation_error)
    cost = plans.spend(rules, dataset.splits["test"], tests)
    return Reference(name, description, _score(problem, test, predictors[description](test.values), cost, len(shown)))


def _constant(prior: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.broadcast_to(prior, (len(values), len(prior)))


def _learned(task: Task, train: Split, columns: np.ndarray) -> dict[str, Predict]:
    """Returns a predictor by its description. Trees alone name classes well, but give poor probabilities."""
    problem = task.problem
    if problem.target.loss == "error" and not len(ballots.voters(task, columns)):
        classes = len(problem.classes)
        is_boosted = len(columns) * classes <= BOOSTING_LIMIT and len(train) >= 1000
        train = train.head(MOST_CELLS // len(columns))
        if is_boosted and classes > 2:  # Each class then has trees of its own.
            train = train.head(2 * MOST_CELLS // (len(columns) * classes))
        with boosted.quietly():
            predict, kind = _trees(train, columns, classes, is_boosted)
        return {f"{kind}, not tuned, on {len(train):,} training rows": predict}
    train, held_out = panels.in_folds(train.head(min(MOST_BLENDED_CELLS // len(columns), panels.MOST_ROWS)))
    fitted = panels.fit(task, train, columns, held_out, 0)
    return {f"{fitted.description}, on {len(train):,} training rows": fitted.predict}


def _trees(train: Split, columns: np.ndarray, classes: int, is_boosted: bool) -> tuple[Predict, str]:
    rows = train.values[:, columns], train.labels, train.weights
    if not is_boosted:
        forest = blends.forest(rows, classes, 60, 0, min_samples_leaf=1, max_features="sqrt")
        return lambda values: blends.forest_belief(forest, values[:, columns], classes), "extra trees"
    # Without the L2 term, leaves of rare classes blow up.
    booster = boosted.fit(boosted.options(classes, 0) | {"lambda_l2": 1.0}, rows, 100)
    return lambda values: softmax(boosted.logits(booster, values[:, columns])), "gradient boosting"


def _score(problem: Problem, rows: Split, belief: np.ndarray, cost: float = 0.0, columns: int = 0) -> scores.Score:
    found = panels.record(problem, rows, belief)
    # Only where probabilities are the answer does a reference have their figures.
    logits = problem.target.logits(belief) if problem.target.loss != "error" else None
    found = found._replace(cost=np.full(len(rows), cost), columns=np.full(len(rows), columns), logits=logits)
    return scores.full_score(problem, found, 0.0)
