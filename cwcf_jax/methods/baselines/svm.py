"""`full_svm`: an RBF machine on every test, with a logistic layer on its margins for probabilities (Platt, 1999)."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from cwcf_jax import CwcfError
from cwcf_jax.methods import Candidate, Context, Task
from cwcf_jax.methods.baselines import blends, plans
from cwcf_jax.methods.baselines.search import Search
from cwcf_jax.models.plan import PlanModel, likeness, planned_features

FOLDS = 3
MOST_ROWS = 10_000
MOST_CLASSES = 100  # there is a machine for each pair


def margin_layer(machine: Any) -> tuple[np.ndarray, np.ndarray]:
    """From the likeness to each support vector to the margin of each pair of classes."""
    owner = np.repeat(np.arange(len(machine.classes_)), machine.n_support_)
    pairs = itertools.combinations(range(len(machine.classes_)), 2)
    dual = machine.dual_coef_
    columns = [np.where(owner == i, dual[j - 1], 0) + np.where(owner == j, dual[i], 0) for i, j in pairs]
    return np.stack(columns, axis=1), machine.intercept_


def _model(features: np.ndarray, labels: np.ndarray, class_count: int, order: np.ndarray, **settings: Any) -> PlanModel:
    from sklearn.svm import SVC  # slow to import

    # Margins from machines that have not seen the row. Each class's first row is in every fold's training.
    fold = np.arange(len(labels)) % FOLDS
    fold[np.unique(labels, return_index=True)[1]] = -1

    def fitted(left_out: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        machine = SVC(cache_size=500, **settings).fit(features[fold != left_out], labels[fold != left_out])
        return machine.support_vectors_.astype(np.float32), *margin_layer(machine)

    margins = np.zeros((len(labels), len(np.unique(labels)) * (len(np.unique(labels)) - 1) // 2))
    for left_out in (*range(FOLDS), FOLDS):  # the last leaves nothing out
        centres, kernel, bias = fitted(left_out)
        rows = fold == (left_out if left_out < FOLDS else -1)
        margins[rows] = likeness(features[rows], centres, settings["gamma"]) @ kernel + bias
    platt = blends.logistic_regression((margins, labels, None), 10.0, max_iter=300)
    slopes, offsets = np.zeros((margins.shape[1], class_count)), np.full(class_count, -30.0)
    offsets[platt.classes_] = 0
    scored = platt.classes_[-len(platt.coef_) :]  # of two classes, only the second
    slopes[:, scored], offsets[scored] = platt.coef_.T, platt.intercept_
    layer = (kernel @ slopes).astype(np.float32), (bias @ slopes + offsets).astype(np.float32)
    return PlanModel(order, (layer,), centres, settings["gamma"])


class FullSVM(Search):
    """An RBF machine that buys every test."""

    yields_to_a_guess = False  # It marks one end of the trade-off.

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        plans.everything(task)
        if len(task.problem.classes) > MOST_CLASSES:
            raise CwcfError(f"full_svm takes at most {MOST_CLASSES} classes, as it fits a machine for each pair")
        return {"steps": 1_000_000}

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        from sklearn.exceptions import ConvergenceWarning

        order = plans.everything(task)
        train = task.train.take(np.random.RandomState(context.seed).permutation(len(task.train))[:MOST_ROWS])
        features, problem = planned_features(task.rules, order, train.values), task.problem
        for strength, width in itertools.product((1, 10, 100), (0.1, 1, 4)):
            settings = {"C": strength, "gamma": float(f"{width / len(problem.columns):.3g}")}
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # validation judges the result
                model = _model(features, train.labels, len(problem.classes), order, max_iter=self.steps, **settings)
            yield Candidate(model, settings)
