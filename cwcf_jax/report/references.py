"""The two ends of the trade-off, to set a policy's curve between."""

from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.data.dataset import Dataset, Split
from cwcf_jax.methods import boosted
from cwcf_jax.methods.baselines import blends
from cwcf_jax.models.layers import softmax
from cwcf_jax.problem import scores
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Rules

MOST_CELLS = 10_000_000  # of training rows that the trees are fitted on
BOOSTING_LIMIT = 400  # columns × classes, beyond which boosting would outlast the run


class Reference(NamedTuple):
    name: str
    model: str
    score: scores.Score


def both(dataset: Dataset) -> list[Reference]:
    """Returns both ends, scored on the test rows. Without classes there is no learner for them, but the constant."""
    if not dataset.problem.classes:
        return [Reference("Buying nothing", "the best constant guess", ends(dataset)["guess"]["test"])]
    rules = Rules(dataset.problem)
    free = np.flatnonzero(rules.free[rules.test_of_column])
    return [
        _reference("Buying nothing", dataset, free, 0.0),
        _reference("Buying everything", dataset, np.arange(len(rules.test_of_column)), rules.price_of_everything),
    ]


def ends(dataset: Dataset) -> dict[str, Any]:
    """What a comparison of runs needs of the two ends, with nothing to fit."""
    problem = dataset.problem
    prior = problem.target.prior(dataset.splits["train"].labels, dataset.splits["train"].weights)[None]
    guess = problem.target.prediction(problem.target.best_ending(prior), prior)
    splits = {name: dataset.splits[name] for name in dataset.as_drawn.splits if name != "train"}
    return {
        "guess": {name: _score(problem, rows, guess.repeat(len(rows))) for name, rows in splits.items()},
        "price_of_everything": Rules(problem).price_of_everything,
    }


def _reference(name: str, dataset: Dataset, columns: np.ndarray, cost: float) -> Reference:
    """Trees on the `columns`, unless a constant guess does as well on the validation rows."""
    (problem, splits), shown = (dataset.problem, dataset.as_drawn.splits), len(columns)
    train, validation, test = splits["train"].head(MOST_CELLS // max(shown, 1)), splits["validation"], splits["test"]
    columns = columns[~np.isnan(train.values[:, columns]).all(axis=0)]
    prior = problem.target.prior(train.labels, train.weights)
    beliefs = {"the best constant guess": np.tile(prior, (len(validation) + len(test), 1))}
    if len(columns):
        with boosted.quietly():
            belief, kind = _trees(train, np.concatenate([validation.values, test.values]), columns, len(prior))
        beliefs[f"{kind}, not tuned, on {len(train):,} training rows"] = belief
    answers = {description: problem.target.best_ending(belief) for description, belief in beliefs.items()}

    def validation_error(description: str) -> float:
        return _score(problem, validation, answers[description][: len(validation)])["error_cost"]

    description = min(beliefs, key=validation_error)
    return Reference(name, description, _score(problem, test, answers[description][len(validation) :], cost, shown))


def _trees(train: Split, values: np.ndarray, columns: np.ndarray, classes: int) -> tuple[np.ndarray, str]:
    rows, belief = (train.values[:, columns], train.labels, train.weights), np.zeros((len(values), classes))
    if len(columns) * classes > BOOSTING_LIMIT or len(train) < 1000:
        forest = blends.forest(rows, classes, 60, 0, min_samples_leaf=1, max_features="sqrt")
        belief[:, forest.classes_] = forest.predict_proba(values[:, columns])
        return belief, "extra trees"
    # Without the L2 term, leaves of rare classes blow up.
    booster = boosted.fit(boosted.options(classes, 0) | {"lambda_l2": 1.0}, rows, 100)
    return softmax(boosted.logits(booster, values[:, columns])), "gradient boosting"


def _score(problem: Problem, rows: Split, answers: np.ndarray, cost: float = 0.0, columns: int = 0) -> scores.Score:
    spend = np.full(len(rows), cost), np.full(len(rows), columns)
    return scores.full_score(
        problem, scores.Record(rows.labels, answers, *spend, None, None, rows.weights, rows.stakes), 0.0
    )
