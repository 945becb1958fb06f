"""The chance that each test of a hospital's records was ordered, for --missing=not_ordered.

Weighing a row by the inverse of these chances removes the bias of who was tested (von Kleist et al., 2023), provided
that an order depended only on free columns and on results that came before it. The table does not say which came
first, so a test that is ordered more often is taken to come earlier.
"""

from typing import Any

import numpy as np

from cwcf_jax.problem.rules import Rules
from cwcf_jax.problem.scaling import BEND

LEAST_RESULTS = 20  # effective training rows, below which a test is never bought
LEAST_PROPENSITY = 0.01
MOST_INPUTS = 64  # the earliest columns, from which an order is predicted
MOST_ROWS = 20_000  # to which the trees of one fold are fitted
FOLDS = 3
_TREES = {"objective": "binary", "num_leaves": 6, "learning_rate": 0.2, "lambda_l2": 5.0, "max_bin": 63}
_REPEATABLE = {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbosity": -1}


def fit(values: np.ndarray, rules: Rules) -> np.ndarray:
    """Returns [rows, tests] for `values` [rows, columns]: each order's chance, or 0 for a test that has no result."""
    is_ordered = ~np.isnan(values)[:, rules.columns_of_test].all(axis=-1) | rules.free
    chances = is_ordered.astype(np.float32)
    earlier = np.flatnonzero(rules.columns_of(rules.free)).tolist()
    for test in np.argsort(-is_ordered.sum(axis=0), kind="stable").tolist():
        if rules.free[test]:
            continue
        if (ordered := is_ordered[:, test]).any() and not ordered.all():
            own = np.maximum(_held_out_chances(values[:, earlier[:MOST_INPUTS]], ordered), LEAST_PROPENSITY)
            chances[:, test] = ordered * own
        earlier += np.flatnonzero(rules.test_of_column == test).tolist()
    return chances


def are_too_rare(chances: Any) -> np.ndarray:
    """Returns [tests]: whether the results of each count for too few rows, by Kish's sample size."""
    weights = np.where(chances > 0, 1 / np.maximum(chances, LEAST_PROPENSITY), 0)
    return np.asarray(weights.sum(axis=0) ** 2 < LEAST_RESULTS * (weights**2).sum(axis=0) + 1e-9)


def _held_out_chances(inputs: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Returns each row's chance by a model that has not seen it, since that would learn who was tested by heart.

    Trees alone would overstate the small chances, which weigh most, so they only correct a logistic regression.
    """
    chances = np.full(len(ordered), ordered.mean())
    if not inputs.shape[1] or min(ordered.sum(), (~ordered).sum()) < LEAST_RESULTS:
        return chances
    import lightgbm  # These are slow to import.
    from scipy.special import expit
    from sklearn.linear_model import LogisticRegression

    linear = np.hstack([np.clip(np.nan_to_num(inputs), -BEND, BEND), np.isnan(inputs)], dtype=np.float64)
    shuffled = np.random.RandomState(0).permutation(len(ordered))
    shuffled = shuffled[np.argsort(ordered[shuffled], kind="stable")]  # so that each fold has both kinds of row
    for fold in range(FOLDS):
        held, others = shuffled[fold::FOLDS], np.delete(shuffled, np.s_[fold::FOLDS])
        others = others[:: -(-len(others) // MOST_ROWS)]
        start = (
            LogisticRegression(solver="newton-cholesky").fit(linear[others], ordered[others]).decision_function(linear)
        )
        rows = lightgbm.Dataset(inputs[others], ordered[others], init_score=start[others])
        checks = [rows.create_valid(inputs[held], ordered[held], init_score=start[held])]
        trees = lightgbm.train(
            _TREES | _REPEATABLE, rows, 100, checks, callbacks=[lightgbm.early_stopping(5, verbose=False)]
        )
        chances[held] = expit(start[held] + trees.predict(inputs[held], raw_score=True, num_threads=1))
    return chances
