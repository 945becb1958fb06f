"""Fitting the external classifier, the paper's HPC. It sees every column of a case."""

from typing import Any

import numpy as np

from cwcf_jax.data import folds
from cwcf_jax.data.dataset import Dataset

FITTED = ("svm", "boosting", "neighbour")
KINDS = (*FITTED, "fake")
SVM_ROWS = 10_000  # an SVM's fit grows faster than the square of its rows
SEARCH_ROWS = 2_000
FOLDS = 5


def predict(
    kind: str, dataset: Dataset, *, seed: int, in_sample: bool = False, svm_rows: int | None = None
) -> np.ndarray:
    """One prediction for each row of the source.

    Unless `in_sample`, no training row is predicted by a model that was fitted on it. Otherwise the agent
    meets a better classifier in training than afterwards, and leans on it (the paper's Figure 8b).
    """
    random = np.random.RandomState(seed)
    if kind == "fake":
        return random.randint(len(dataset.problem.classes), size=dataset.source_size)

    from sklearn.model_selection import cross_val_predict  # slow to import, and rarely needed

    train = dataset.splits["train"]
    fitted = random.permutation(len(train))[: (svm_rows or SVM_ROWS) if kind == "svm" else None]
    values, labels = train.values[fitted], train.labels[fitted]
    groups = None if train.groups is None else train.groups[fitted]
    model = _model(kind, values, labels, groups, seed).fit(values, labels)
    predictions = np.zeros(dataset.source_size, np.int32)
    for split in dataset.splits.values():
        predictions[split.source_rows] = model.predict(split.values)
    if not in_sample:
        predictions[train.source_rows[fitted]] = cross_val_predict(
            model, values, labels, cv=_folds(labels, groups, FOLDS)
        )
    return predictions


def _folds(labels: np.ndarray, groups: np.ndarray | None, count: int) -> Any:
    """Returns a scikit-learn splitter that keeps each group in one fold, if there is more than one group."""
    from sklearn.model_selection import KFold, PredefinedSplit

    if groups is None or (groups == groups[0]).all():
        return KFold(count)
    return PredefinedSplit(folds.assign(labels, groups, count))


def _model(kind: str, values: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, seed: int) -> Any:
    """Returns a scikit-learn estimator. An RBF machine's C and γ are cross-validated on the given rows."""
    from sklearn import ensemble, impute, model_selection, neighbors, pipeline, svm

    if kind == "boosting":  # Without the L2 term, leaves of rare classes blow up and the fit diverges.
        return ensemble.HistGradientBoostingClassifier(
            max_iter=200, l2_regularization=1.0, early_stopping=False, random_state=seed
        )
    imputer = impute.SimpleImputer(keep_empty_features=True)
    if kind == "neighbour":  # In sample it never errs, whatever it is worth on new rows.
        return pipeline.make_pipeline(imputer, neighbors.KNeighborsClassifier(1))
    model = pipeline.make_pipeline(imputer, svm.SVC(cache_size=500))
    grid = {"svc__C": [1, 10, 100], "svc__gamma": np.array([0.1, 1, 4]) / values.shape[1]}
    splitter = _folds(labels[:SEARCH_ROWS], None if groups is None else groups[:SEARCH_ROWS], 3)
    search = model_selection.GridSearchCV(model, grid, cv=splitter, refit=False)
    return model.set_params(**search.fit(values[:SEARCH_ROWS], labels[:SEARCH_ROWS]).best_params_)
