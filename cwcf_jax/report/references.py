"""The two ends of the trade-off, to set a policy's curve between."""

from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

from cwcf_jax.data.dataset import Dataset
from cwcf_jax.models.model import cheapest_class
from cwcf_jax.problem import scores
from cwcf_jax.problem.rules import Rules

MOST_CELLS = 10_000_000  # of training rows that the trees are fitted on
BOOSTING_LIMIT = 1000  # columns × classes, beyond which boosting would outlast the run


class Reference(NamedTuple):
    name: str
    model: str
    score: scores.Score  # on the test rows


def both(dataset: Dataset) -> list[Reference]:
    rules = Rules(dataset.problem)
    free = np.flatnonzero(rules.free[rules.test_of_column])
    return [
        _reference("Buying nothing", dataset, free, 0.0),
        _reference("Buying everything", dataset, np.arange(len(rules.test_of_column)), rules.price_of_everything),
    ]


def ends(dataset: Dataset) -> dict[str, Any]:
    """What a comparison of runs needs of the two ends, with nothing to fit."""
    problem = dataset.problem
    guess = cheapest_class(problem, dataset.splits["train"].shares(len(problem.classes))[None])

    def score(labels: np.ndarray) -> scores.Score:
        nothing = np.zeros(len(labels))
        return scores.full_score(problem, scores.Record(labels, guess.repeat(len(labels)), nothing, nothing), 0.0)

    return {
        "guess": {split: score(dataset.splits[split].labels) for split in dataset.splits if split != "train"},
        "price_of_everything": Rules(problem).price_of_everything,
    }


def _reference(name: str, dataset: Dataset, columns: np.ndarray, cost: float) -> Reference:
    """Trees on the `columns`, unless a constant guess does as well on the validation rows."""
    problem, validation, test = dataset.problem, dataset.splits["validation"], dataset.splits["test"]
    train, shown = dataset.splits["train"].head(MOST_CELLS // max(len(columns), 1)), len(columns)
    columns = columns[~np.isnan(train.values[:, columns]).all(axis=0)]
    prior = train.shares(len(problem.classes))
    beliefs = {"the best constant guess": np.tile(prior, (len(validation) + len(test), 1))}
    if len(columns):
        model, kind = _model(len(train), len(columns), len(problem.classes))
        belief = np.zeros((len(validation) + len(test), len(prior)))
        with threadpoolctl.threadpool_limits(1):  # OpenMP's threads spin for minutes on a machine that is busy
            model.fit(train.values[:, columns], train.labels)
            parts = [model.predict_proba(split.values[:, columns]) for split in (validation, test)]
        belief[:, model.classes_] = np.concatenate(parts)
        beliefs[f"{kind}, not tuned, on {len(train):,} training rows"] = belief

    def validation_error(description: str) -> float:
        prediction = cheapest_class(problem, beliefs[description][: len(validation)])
        return float(problem.error_matrix[validation.labels, prediction].mean())

    description = min(beliefs, key=validation_error)
    prediction = cheapest_class(problem, beliefs[description][len(validation) :])
    record = scores.Record(test.labels, prediction, np.full(len(test), cost), np.full(len(test), shown))
    return Reference(name, description, scores.full_score(problem, record, 0.0))


def _model(rows: int, columns: int, classes: int) -> tuple[Any, str]:
    from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier  # slow to import

    if columns * classes > BOOSTING_LIMIT or rows < 1000:
        leaves = max(min(2_000_000 // classes // 60, rows), 2)  # each stores a number for every class
        return ExtraTreesClassifier(60, max_leaf_nodes=leaves, random_state=0), "extra trees"
    # Without the L2 term, leaves of rare classes blow up.
    boosting = HistGradientBoostingClassifier(l2_regularization=1.0, early_stopping=False, random_state=0)
    return boosting, "gradient boosting"
