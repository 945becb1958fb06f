"""Forward selection of tests by their held-out gain for the price."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from cwcf_jax.methods import Split, Task, boosted
from cwcf_jax.methods.baselines import blends, plans

BINS = 8
PRIOR_ROWS = 10
JUDGE_TREES = 24
SCREENED_AT_ONCE = 64  # columns, as the screen keeps several copies of each


class Addition(NamedTuple):
    tests: list[int]  # a test, after any of its prerequisites that are still lacking
    loss: float  # the held-out Brier score with them


def selection(task: Task, rows: int, shortlist: int, seed: int) -> Iterator[Addition]:
    """Yields the best next test, again and again. A quick screen picks a `shortlist`, and small forests judge those."""
    rules, train, chosen = task.rules, task.train.head(rows), list[int]()
    weights = row_weights(task, train)
    truth, bins = np.eye(len(task.prior), dtype=np.float32)[train.labels], _binned(train.values)

    def judged(tests: list[int]) -> tuple[float, np.ndarray]:
        belief = held_out_belief(train, plans.columns(rules, tests), weights, len(task.prior), seed)
        return float(np.average(((truth - belief) ** 2).sum(axis=1), weights=weights)), belief

    with boosted.quietly():
        loss, belief = judged(chosen)
    while options := _options(task, chosen):
        spent, residuals = plans.ticks(rules, chosen), (truth - belief) * weights[:, None]
        prices = np.array([max(plans.ticks(rules, chosen + tests) - spent, 1) for tests in options])
        partners = [belief.argmax(axis=1), *bins.T[rules.columns_of_test[chosen[-3:], 0]]]
        by_column = _screen(bins, residuals, partners)
        gains = np.array([by_column[plans.columns(rules, tests, free=False)].max() for tests in options])
        best = np.argsort(-gains / prices, kind="stable")[: shortlist - 1].tolist()
        best += [number for number in np.argsort(-gains, kind="stable").tolist() if number not in best][:1]
        outcomes = boosted.side_by_side(judged, [chosen + options[number] for number in best])
        falls = loss - np.array([outcome[0] for outcome in outcomes])
        winner = int(np.where(falls > 0, falls / prices[best], falls * prices[best]).argmax())
        (loss, belief), chosen = outcomes[winner], chosen + options[best[winner]]
        yield Addition(options[best[winner]], loss)


def single_tests(task: Task, rows: int) -> list[list[int]]:
    """Returns each test that can be had, after its prerequisites. The most telling by a quick screen come first."""
    rules = task.rules
    train = task.train.head(rows)
    weights = row_weights(task, train)
    belief = held_out_belief(train, plans.columns(rules, []), weights, len(task.prior), 0)
    residuals = (np.eye(len(task.prior))[train.labels] - belief) * weights[:, None]
    by_column = _screen(_binned(train.values), residuals, [belief.argmax(axis=1)])
    return sorted(_options(task, []), key=lambda tests: -by_column[plans.columns(rules, tests, free=False)].max())


def promising_columns(task: Task, train: Split, most: int, tests: np.ndarray | bool = True) -> np.ndarray:
    """Returns the columns of the `tests` in a mask that can be had. Of too many, those that a forest leans on most."""
    columns = np.flatnonzero(task.rules.columns_of(tests & ~task.rules.unlearned))
    if len(columns) <= most:
        return columns
    train = train.head(5000)
    with boosted.quietly():
        rows = train.values[:, columns], train.labels, train.weights
        grown = blends.forest(rows, len(task.prior), JUDGE_TREES, 0, min_samples_leaf=5, max_features=0.3)
    merit = grown.feature_importances_ / (0.3 + task.rules.terms.relative_price[task.rules.test_of_column[columns]])
    return np.sort(columns[np.argsort(-merit, kind="stable")[:most]])


def row_weights(task: Task, train: Split) -> np.ndarray:
    """Returns [rows]: each row's own weight, times the cost of missing its class."""
    _, class_weights = task.problem.error_weights(task.prior)
    return np.asarray(class_weights[train.labels] * (1 if train.weights is None else train.weights + 1e-9))


def held_out_belief(train: Split, columns: np.ndarray, weights: np.ndarray, classes: int, seed: int) -> np.ndarray:
    """Returns [rows, classes] by the trees of a small forest that did not see each row, under the rows' `weights`."""
    prior = np.bincount(train.labels, weights, classes) / weights.sum()
    totals = np.tile(prior * 1e-3, (len(train), 1))
    if len(columns):
        values, leaf = np.ascontiguousarray(train.values[:, columns]), 2 if classes > 2 else 5
        rows = values, train.labels, None
        grown = blends.forest(rows, classes, JUDGE_TREES, seed, bootstrap=True, min_samples_leaf=leaf)
        for tree, drawn in zip(grown.estimators_, grown.estimators_samples_, strict=True):
            unseen = np.flatnonzero(np.bincount(drawn, minlength=len(train)) == 0)
            shares = tree.tree_.predict(values[unseen]).reshape(len(unseen), len(grown.classes_))
            totals[unseen[:, None], grown.classes_] += shares
        totals *= prior / np.maximum(np.bincount(train.labels, minlength=classes), 1)
    return np.asarray(totals / totals.sum(axis=1, keepdims=True))


def _options(task: Task, chosen: list[int]) -> list[list[int]]:
    rules = task.rules
    chains = (plans.with_prerequisites(rules, test, chosen) for test in np.flatnonzero(~rules.free).tolist())
    return [chain for chain in chains if chain and plans.affordable(rules, chosen + chain)]


def _binned(values: np.ndarray) -> np.ndarray:
    """Returns each value's octile, and one more bin for a gap."""
    filled = np.nan_to_num(values)
    edges = np.quantile(filled, np.arange(1, BINS) / BINS, axis=0, method="lower")
    return np.where(np.isnan(values), BINS, (filled[None] > edges[:, None]).sum(axis=0))


def _screen(bins: np.ndarray, residuals: np.ndarray, partners: list[np.ndarray]) -> np.ndarray:
    """Returns for each column how far residuals agree within its bins, alone or crossed with one of the `partners`."""
    blocks = np.array_split(bins, 1 + bins.shape[1] // SCREENED_AT_ONCE, axis=1)
    return np.concatenate([_screen_block(block, residuals, partners) for block in blocks])


def _screen_block(bins: np.ndarray, residuals: np.ndarray, partners: list[np.ndarray]) -> np.ndarray:
    (count, columns), squares, found = bins.shape, (residuals**2).sum(axis=1), []
    for partner in [np.zeros(count, int), *partners]:
        size = (int(partner.max()) + 1) * (BINS + 1)
        cells = (partner[:, None] * (BINS + 1) + bins + size * np.arange(columns)).ravel()
        starts = np.arange(count + 1) * columns
        members = scipy.sparse.csr_array((np.ones(len(cells)), cells, starts), (count, size * columns)).T
        agreement = ((members @ residuals) ** 2).sum(axis=1) - members @ squares
        found.append((agreement / (members.sum(axis=1) + PRIOR_ROWS)).reshape(columns, size).sum(axis=1))
    return np.asarray(np.max(found, axis=0))
