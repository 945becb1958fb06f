"""The classifier for a fixed set of columns: three kinds of learner, mixed as their out-of-fold predictions suggest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.methods import Split, boosted, ensembles
from cwcf_jax.models.cascade import Blend, linear_inputs
from cwcf_jax.models.layers import softmax
from cwcf_jax.models.trees import Trees

FOREST_TREES = 50
FOREST_VALUES = 1_500_000  # the most numbers in a forest's nodes
BOOSTING_WORK = 6_000_000  # the most rows × trees in one fit
MOST_ROUNDS, LEAST_ROUNDS = 300, 40
LEAST_SHARE = 0.05  # below which a learner is left out


class Fit(NamedTuple):
    """The three learners on one set of rows. Trees that were not fitted are None."""

    kernel: np.ndarray
    booster: Any
    forest: Any

    def predict(self, values: np.ndarray) -> np.ndarray:
        """[3, rows, classes]."""
        found = np.tile(softmax(linear_inputs(values) @ self.kernel), (3, 1, 1))
        if self.booster:
            found[1] = softmax(boosted.logits(self.booster, values))
        if self.forest:
            found[2] = 0
            found[2][:, self.forest.classes_] = self.forest.predict_proba(values)
        return found


class Fitted(NamedTuple):
    columns: np.ndarray
    shares: np.ndarray
    fits: Sequence[Fit]  # on all rows, and then without each held-out fold
    held_out: np.ndarray  # [rows of those folds, classes]
    values: np.ndarray  # [rows, all columns]: what it was fitted on

    def predict(self, values: np.ndarray) -> np.ndarray:
        return np.tensordot(self.shares, self.fits[0].predict(values[:, self.columns]), 1)

    def blends(self) -> list[Blend]:
        classes = self.held_out.shape[1]
        values = self.values[:, self.columns]

        def stored(trees: Trees) -> tuple[np.ndarray, ...]:
            return tuple(ensembles.between_rows(trees, values))

        return [
            Blend(
                self.columns,
                self.shares,
                fit.kernel,
                stored(boosted.as_trees(fit.booster, classes)) if self.shares[1] else None,
                stored(ensembles.of_forest(fit.forest, classes)) if self.shares[2] else None,
            )
            for fit in self.fits
        ]


def fit(train: Split, columns: np.ndarray, class_weights: np.ndarray, held_out: int, seed: int) -> Fitted:
    """Fits on all of `train`, and without each of its first `held_out` folds."""
    assert train.folds is not None
    values, labels, folds, classes = train.values[:, columns], train.labels, train.folds, len(class_weights)
    weights = np.ones(len(train)) if train.weights is None else train.weights / train.weights.mean() + 1e-9
    rounds = min(BOOSTING_WORK // (len(train) * (1 if classes == 2 else classes)), MOST_ROUNDS)
    wanted = np.array([True, rounds >= LEAST_ROUNDS, True]) & [True, *[len(columns) > 0] * 2]

    def learners(fold: int, rounds: int) -> Fit:
        rows, checks = ((values[part], labels[part], weights[part]) for part in (folds != fold, folds == fold))
        booster = _booster(rows, checks if fold >= 0 else None, classes, rounds, seed) if wanted[1] else None
        trees = forest(rows, classes, FOREST_TREES, seed) if wanted[2] else None
        return Fit(logistic_kernel(rows, classes), booster, trees)

    fits = boosted.side_by_side(lambda fold: learners(fold, rounds), range(held_out))
    beliefs = np.zeros((3, len(train), classes), np.float32)
    for fold, one in enumerate(fits):
        beliefs[:, folds == fold] = one.predict(values[folds == fold])
    held = folds < held_out
    shares = _shares(beliefs[:, held, labels[held]], (weights * class_weights[labels])[held], wanted)
    wanted = shares > 0
    rounds = round(1.1 * np.mean([one.booster.current_iteration() for one in fits])) if wanted[1] else 0
    with boosted.quietly():
        final = learners(-1, rounds)
    return Fitted(columns, shares, [final, *fits], np.tensordot(shares, beliefs[:, held], 1), train.values)


def forest(rows: boosted.Rows, classes: int, count: int, seed: int, **options: Any) -> Any:
    from sklearn.ensemble import ExtraTreesClassifier  # slow to import

    leaves = max(FOREST_VALUES // (2 * count * (classes + 4)), 2)
    options = {"min_samples_leaf": 1 if classes > 2 else 3, "max_features": 0.5} | options
    options |= {"max_leaf_nodes": leaves} if leaves < len(rows[1]) / options["min_samples_leaf"] else {}
    return ExtraTreesClassifier(count, random_state=seed, **options).fit(*rows)


def logistic_regression(rows: boosted.Rows, data_weight: float, **options: Any) -> Any:
    """Returns the model that minimises `data_weight` × the summed log loss + half the squared coefficients.

    The factor goes into the rows' weights, because scikit-learn is retiring its own parameter for it, `C`.
    """
    from sklearn.linear_model import LogisticRegression  # slow to import

    inputs, labels, weights = rows
    weights = np.ones(len(labels)) if weights is None else weights
    return LogisticRegression(**options).fit(inputs, labels, data_weight * weights)


def logistic_kernel(rows: boosted.Rows, classes: int) -> np.ndarray:
    """A logistic regression. A class that the rows lack gets no chance."""
    (values, labels, weights), inputs = rows, linear_inputs(rows[0])
    kernel, present = np.zeros((inputs.shape[1], classes), np.float32), np.unique(labels)
    kernel[-1] = np.log(np.bincount(labels, weights, classes) + 1e-6)
    if values.shape[1] and len(present) > 1:
        model = logistic_regression((inputs[:, :-1], labels, weights), 3.0, max_iter=100, tol=1e-3)
        rows_of_kernel = np.vstack([model.coef_.T, model.intercept_])
        kernel[:, present] = np.pad(rows_of_kernel, ((0, 0), (int(len(present) == 2), 0)))
    return kernel


def _booster(rows: boosted.Rows, checks: boosted.Rows | None, classes: int, rounds: int, seed: int) -> Any:
    count = len(rows[1])
    size = {"num_leaves": int(np.clip(count**0.5 / 3, 4, 31)), "min_data_in_leaf": int(np.clip(count / 50, 3, 20))}
    return boosted.fit(boosted.options(classes, seed) | size | {"lambda_l2": 1.0}, rows, rounds, checks)


def _shares(likelihoods: np.ndarray, weights: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Returns the likeliest mixture of learners, by expectation-maximisation from equal shares."""
    shares = allowed / allowed.sum()
    for _ in range(30):
        parts = shares[:, None] * (likelihoods + 1e-3)
        shares = (parts / parts.sum(axis=0)) @ weights / weights.sum()
    shares = np.where(shares < LEAST_SHARE, 0, shares)
    return np.asarray(shares / shares.sum(), np.float32)
