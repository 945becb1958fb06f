"""How much a table has to teach, as a small forest's out-of-bag rows show it."""

from typing import NamedTuple

import numpy as np

from cwcf_jax.methods import boosted
from cwcf_jax.methods.baselines import forward
from cwcf_jax.methods.method import Task

PROBE_ROWS, PROBE_COLUMNS = 12_000, 60
CLARITY_RANGE = 0.1, 4.0
HUNGRY_ROWS, HUNGRY_FALL, HUNGRY_LOSS = 8000, 0.16, 0.02


class Difficulty(NamedTuple):
    signal: float  # the effective rows, times the class's variance that is explained over the variance that is left
    is_hungry: bool  # whether there are many rows, and four times as many still lower the loss by much


def measure(task: Task) -> Difficulty:
    train, classes = task.train.head(PROBE_ROWS), len(task.prior)
    weights = task.problem.error_weights(task.prior)[1][train.labels]
    weights = weights if train.weights is None else weights * (train.weights + 1e-9)
    columns = forward.promising_columns(task, train, PROBE_COLUMNS)

    def brier(size: tuple[int, int]) -> float:
        rows, own = train.head(size[0]), weights[: size[0]]
        belief = forward.held_out_belief(rows, columns[: size[1]], own, classes, 0)
        return float(np.average(((np.eye(classes)[rows.labels] - belief) ** 2).sum(axis=1), weights=own)) + 1e-9

    sizes = [(len(train), 0), (len(train), len(columns)), (max(len(train) // 4, 1), len(columns))]
    guess, whole, *quarter = boosted.side_by_side(brier, sizes[: 2 + (len(train) >= HUNGRY_ROWS)])
    is_hungry = bool(quarter) and 1 - whole / quarter[0] > HUNGRY_FALL and whole > HUNGRY_LOSS * guess
    return Difficulty(task.effective_rows * float(np.clip(guess / whole - 1, *CLARITY_RANGE)), is_hungry)
