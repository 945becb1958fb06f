"""Forward selection of tests by their held-out gain for the price."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy

from cwcf_jax.methods import Estimate, Numbers, Split, Task, boosted
from cwcf_jax.methods.baselines import ballots, blends, panels, plans, regression

BINS = 8
PRIOR_ROWS = 10
JUDGE_TREES = 24
DOUBT = 0.05  # the share of the prior in the probabilities that a proper loss judges
MOST_CELLS = 2_000_000  # rows × classes
SCREENED_AT_ONCE = 64  # columns, as the screen keeps several copies of each


class Addition(NamedTuple):
    tests: list[int]  # a test, after any of its prerequisites that are still lacking
    loss: float  # the held-out loss with them or, for classes under error costs, the Brier score


class Judgement(NamedTuple):
    """How a quick model does on rows that it has not seen. Each field has one entry for each row."""

    losses: np.ndarray
    residuals: np.ndarray  # [rows, n]: what is left to explain
    cells: np.ndarray  # small whole numbers that tell what the model says
    weights: np.ndarray  # 0 for a row that lacks one of the tests

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))


def selection(task: Task, rows: int, shortlist: int, seed: int) -> Iterator[Addition]:
    """Yields the best next test, again and again. A quick screen picks a `shortlist`, and small models judge those."""
    rules, train, chosen = task.rules, _head(task, rows), list[int]()
    bins = _binned(train.values)
    with boosted.quietly():
        now = judged(task, train, chosen, seed)
    while options := _options(task, train, chosen):
        spent = plans.ticks(rules, chosen)
        prices = np.array([max(plans.ticks(rules, chosen + tests) - spent, 1) for tests in options])
        gains = _gains(task, train, bins, now, options, chosen[-3:])
        best = np.argsort(-gains / prices, kind="stable")[: shortlist - 1].tolist()
        best += [number for number in np.argsort(-gains, kind="stable").tolist() if number not in best][:1]
        judge = functools.partial(judged, task, train, seed=seed)
        outcomes = boosted.side_by_side(judge, [chosen + options[number] for number in best])
        falls = np.array([outcome.mean(now.losses - outcome.losses) for outcome in outcomes])
        winner = int(np.where(falls > 0, falls / prices[best], falls * prices[best]).argmax())
        now, chosen = outcomes[winner], chosen + options[best[winner]]
        yield Addition(options[best[winner]], now.mean(now.losses))


def single_tests(task: Task, rows: int) -> list[list[int]]:
    """Returns each test that can be had, after its prerequisites. The most telling by a quick screen come first."""
    train = _head(task, rows)
    options = _options(task, train, [])
    gains = _gains(task, train, _binned(train.values), judged(task, train, [], 0), options, [])
    return [options[number] for number in np.argsort(-gains, kind="stable")]


def judged(task: Task, train: Split, tests: list[int], seed: int) -> Judgement:
    """Judges the free columns and the `tests`, on the rows that have them."""
    own = train.weights_of(plans.mask(task.rules, tests))
    has = np.full(len(train), True) if own is None or train.propensities is None else own > 0
    rows = dataclasses.replace(train, weights=own).take(has)
    weights, columns = row_weights(task, rows), plans.columns(task.rules, tests)
    found = _judge(task)(task, rows, columns, weights, seed)
    whole = [np.zeros((len(train), *part.shape[1:]), part.dtype) for part in (*found, weights)]
    for field, part in zip(whole, (*found, weights), strict=True):
        field[has] = part
    return Judgement(*whole)


def _judge(task: Task) -> Callable[..., tuple[np.ndarray, np.ndarray, np.ndarray]]:
    if isinstance(task.problem.target, Numbers):
        return _judge_numbers
    return _judge_votes if panels.only_votes_count(task) else _judge_classes


def _judge_numbers(task: Task, train: Split, columns: np.ndarray, weights: np.ndarray, seed: int) -> tuple[Any, ...]:
    loss = task.problem.target.loss
    value = regression.held_out_values(train, columns, weights, loss, seed)
    errors = train.labels - value
    residuals = errors if loss == "squared" else np.sign(errors)
    return (errors * residuals).mean(axis=1), residuals, _binned(value[:, :1])[:, 0]


def _judge_votes(task: Task, train: Split, columns: np.ndarray, weights: np.ndarray, seed: int) -> tuple[Any, ...]:
    belief = ballots.held_out_belief(task, dataclasses.replace(train, weights=weights), columns, seed)
    found = panels.record(task.problem, train, belief)
    losses = task.problem.target.errors(found)
    return losses, (losses - np.average(losses, weights=weights))[:, None], np.zeros(len(train), int)


def _judge_classes(task: Task, train: Split, columns: np.ndarray, weights: np.ndarray, seed: int) -> tuple[Any, ...]:
    target, classes = task.problem.target, len(task.problem.classes)
    belief = held_out_belief(train, columns, weights, classes, seed)
    if len(ballots.voters(task, columns)):
        belief = (
            belief + ballots.held_out_belief(task, dataclasses.replace(train, weights=weights), columns, seed)
        ) / 2
    residuals = (train.labels[:, None] == np.arange(classes)) - belief
    losses = (residuals**2).sum(axis=1)
    if isinstance(target, Estimate):  # So few trees are often sure and wrong.
        losses = target.losses((1 - DOUBT) * belief + DOUBT * belief.mean(axis=0), train.labels)
    return losses, residuals, belief.argmax(axis=1) * (classes <= blends.MANY_CLASSES)


def _gains(
    task: Task, train: Split, bins: np.ndarray, now: Judgement, options: list[list[int]], latest: list[int]
) -> np.ndarray:
    """Returns for each option a rough measure of how far its best column would lower the loss."""
    rules = task.rules
    partners = [now.cells, *bins.T[rules.columns_of_test[latest, 0]]]
    by_column = _screen(bins, now.residuals * now.weights[:, None], partners)
    # A vote's code is no quantity, so it is measured by the losses of the rows on which it is right.
    if len(voters := task.voters):
        by_column[voters] = (now.weights * now.losses) @ ballots.are_right(task, train, voters)
    return np.array([by_column[plans.columns(rules, tests, free=False)].max() for tests in options])


def _head(task: Task, rows: int) -> Split:
    return task.train.head(min(rows, MOST_CELLS // task.problem.target.head_size))


def promising_columns(task: Task, train: Split, most: int, tests: np.ndarray | bool = True) -> np.ndarray:
    """Returns the columns of the `tests` in a mask that can be had. Of too many, those that a forest leans on most."""
    columns = np.flatnonzero(task.rules.columns_of(tests & ~task.rules.unlearned))
    if len(columns) <= most:
        return columns
    train = train.head(5000)
    with boosted.quietly():
        rows, settings = (train.values[:, columns], train.labels, train.weights), {"max_features": 0.3}
        if task.problem.classes:
            grown = blends.forest(rows, len(task.prior), JUDGE_TREES, 0, min_samples_leaf=5, **settings)
        else:
            grown = regression.forest(rows, JUDGE_TREES, 0, min_samples_leaf=5, **settings)
    merit = grown.feature_importances_ / (0.3 + task.rules.terms.relative_price[task.rules.test_of_column[columns]])
    return np.sort(columns[np.argsort(-merit, kind="stable")[:most]])


def row_weights(task: Task, train: Split) -> np.ndarray:
    """Returns [rows]: each row's own weight, times the cost of missing its class."""
    weights = np.ones(len(train), np.float32)
    if task.problem.classes:
        weights = task.problem.error_weights(task.prior)[1][train.labels]
    return np.asarray(weights * (1 if train.weights is None else train.weights + 1e-9))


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


def _options(task: Task, train: Split, chosen: list[int]) -> list[list[int]]:
    rules = task.rules
    chains = (plans.with_prerequisites(rules, test, chosen) for test in np.flatnonzero(~rules.free).tolist())
    within = (chain for chain in chains if chain and plans.affordable(rules, chosen + chain))
    return [chain for chain in within if panels.are_enough(rules, train, chosen + chain)]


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
