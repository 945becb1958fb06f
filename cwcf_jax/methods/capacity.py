"""How much a table has to teach, as a small forest's out-of-bag rows show it."""

from typing import NamedTuple

import numpy as np

from cwcf_jax.methods import Split, Task, boosted
from cwcf_jax.methods.baselines import blends, forward, regression
from cwcf_jax.models.cascade import linear_inputs
from cwcf_jax.models.layers import softmax

PROBE_ROWS, PROBE_COLUMNS = 12_000, 60
NUMBER_ROWS = 4000
CLARITY_RANGE = 0.1, 4.0
HUNGRY_ROWS, HUNGRY_FALL, HUNGRY_LOSS = 8000, 0.16, 0.02


class Difficulty(NamedTuple):
    signal: float  # the effective rows, times the class's variance that is explained over the variance that is left
    is_hungry: bool  # whether there are many rows, and four times as many still lower the loss by much


def measure(task: Task) -> Difficulty:
    train, classes = task.train.head(PROBE_ROWS), len(task.prior)
    if len(task.voters):  # A forest would have to learn each class's votes anew, which says nothing of the network.
        return Difficulty(task.effective_rows, False)
    weights = forward.row_weights(task, train)
    columns = forward.promising_columns(task, train, PROBE_COLUMNS)
    if not task.problem.classes:
        return _of_numbers(task, train.head(NUMBER_ROWS), columns, weights[:NUMBER_ROWS])

    def brier(size: tuple[int, int]) -> float:
        rows, own = train.head(size[0]), weights[: size[0]]
        belief = forward.held_out_belief(rows, columns[: size[1]], own, classes, 0)
        return _brier(belief, rows.labels, own)

    sizes = [(len(train), 0), (len(train), len(columns)), (max(len(train) // 4, 1), len(columns))]
    guess, whole, *quarter = boosted.side_by_side(brier, sizes[: 2 + (len(train) >= HUNGRY_ROWS)])
    is_hungry = bool(quarter) and 1 - whole / quarter[0] > HUNGRY_FALL and whole > HUNGRY_LOSS * guess
    # Trees need many rows even for a slanting plane, which a network learns from few.
    is_hungry = is_hungry and whole < _brier_of_a_plane(train, columns, weights, classes)
    return Difficulty(task.effective_rows * float(np.clip(guess / whole - 1, *CLARITY_RANGE)), is_hungry)


def _of_numbers(task: Task, train: Split, columns: np.ndarray, weights: np.ndarray) -> Difficulty:
    def squares(own: np.ndarray) -> float:
        errors = train.labels - regression.held_out_values(train, own, weights, "squared", 0)
        return float(np.average((errors**2).mean(axis=1), weights=weights)) + 1e-9

    guess, whole = boosted.side_by_side(squares, [columns[:0], columns])
    return Difficulty(task.effective_rows * float(np.clip(guess / whole - 1, *CLARITY_RANGE)), False)


def _brier_of_a_plane(train: Split, columns: np.ndarray, weights: np.ndarray, classes: int) -> float:
    """Fits a logistic regression on every other row, and scores it on the rest."""
    values, labels = train.values[:, columns], train.labels
    with boosted.quietly():
        kernel = blends.logistic_kernel((values[::2], labels[::2], None), classes)
    shift = np.log(np.bincount(labels, weights, classes) + 1e-9) - np.log(np.bincount(labels, None, classes) + 1e-9)
    return _brier(softmax(linear_inputs(values[1::2]) @ kernel + shift), labels[1::2], weights[1::2])


def _brier(belief: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(((np.eye(belief.shape[1])[labels] - belief) ** 2).sum(axis=1), weights=weights)) + 1e-9
