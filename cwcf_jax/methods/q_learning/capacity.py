"""Whether a table has fine detail to teach, as a small forest's out-of-bag rows show it."""

import numpy as np

from cwcf_jax.methods import Split, Task, boosted
from cwcf_jax.methods.baselines import blends, forward
from cwcf_jax.models.cascade import linear_inputs
from cwcf_jax.models.layers import softmax

PROBE_ROWS, PROBE_COLUMNS = 12_000, 60
LEAST_FALL, LEAST_LOSS = 0.16, 0.02


def is_underfitted(task: Task) -> bool:
    """Whether four times the rows still lower the forest's loss by much."""
    train, classes = task.train.head(PROBE_ROWS), len(task.prior)
    if len(task.voters):  # A forest would have to learn each class's votes anew, which says nothing of the network.
        return False
    weights = forward.row_weights(task, train)
    columns = forward.promising_columns(task, train, PROBE_COLUMNS)

    def brier(size: tuple[int, int]) -> float:
        rows, own = train.head(size[0]), weights[: size[0]]
        belief = forward.held_out_belief(rows, columns[: size[1]], own, classes, 0)
        return _brier(belief, rows.labels, own)

    sizes = [(len(train), 0), (len(train), len(columns)), (max(len(train) // 4, 1), len(columns))]
    guess, whole, quarter = boosted.side_by_side(brier, sizes)
    improves = 1 - whole / quarter > LEAST_FALL and whole > LEAST_LOSS * guess
    # Trees need many rows even for a slanting plane, which a network learns from few.
    return improves and whole < _brier_of_a_plane(train, columns, weights, classes)


def _brier_of_a_plane(train: Split, columns: np.ndarray, weights: np.ndarray, classes: int) -> float:
    """Fits a logistic regression on every other row, and scores it on the rest."""
    values, labels = train.values[:, columns], train.labels
    with boosted.quietly():
        kernel = blends.logistic_kernel((values[::2], labels[::2], None), classes)
    shift = np.log(np.bincount(labels, weights, classes) + 1e-9) - np.log(np.bincount(labels, None, classes) + 1e-9)
    return _brier(softmax(linear_inputs(values[1::2]) @ kernel + shift), labels[1::2], weights[1::2])


def _brier(belief: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(((np.eye(belief.shape[1])[labels] - belief) ** 2).sum(axis=1), weights=weights)) + 1e-9
