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
    model = _svm(values, labels, groups) if kind == "svm" else _boosting(seed) if kind == "boosting" else _neighbour()
    model.fit(values, labels)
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


def _svm(values: np.ndarray, labels: np.ndarray, groups: np.ndarray | None) -> Any:
    """An RBF machine whose C and γ are cross-validated on training rows."""
    from sklearn.impute import SimpleImputer
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import SVC

    model = make_pipeline(SimpleImputer(keep_empty_features=True), SVC(cache_size=500))
    grid = {"svc__C": [1, 10, 100], "svc__gamma": np.array([0.1, 1, 4]) / values.shape[1]}
    splitter = _folds(labels[:SEARCH_ROWS], None if groups is None else groups[:SEARCH_ROWS], 3)
    search = GridSearchCV(model, grid, cv=splitter, refit=False).fit(values[:SEARCH_ROWS], labels[:SEARCH_ROWS])
    return model.set_params(**search.best_params_)


def _neighbour() -> Any:
    """The nearest training row's class. In sample it never errs, whatever it is worth on new rows."""
    from sklearn.impute import SimpleImputer
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline

    return make_pipeline(SimpleImputer(keep_empty_features=True), KNeighborsClassifier(1))


def _boosting(seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    # Without the L2 term, leaves of rare classes blow up and the fit diverges.
    return HistGradientBoostingClassifier(max_iter=200, l2_regularization=1.0, early_stopping=False, random_state=seed)
