"""Made-up tasks that need planning: one test, the gate, says which others matter, and tells little or nothing alone."""

import numpy as np
from scipy import special

from cwcf_jax.data.dataset import Table, cut
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.problem import Problem, Test

CONTEXTS, BLOCK = 5, 10
SYN_COLUMNS, SYN_ROWS = 11, (60_000, 10_000, 10_000)
SYN_BLOCKS = range(0, 2), range(2, 6), range(6, 10)  # the columns of the logits A, B and C
SYN_PAIRS = {1: (0, 1), 2: (0, 2), 3: (1, 2)}  # the logit where the last column is negative, and where it is not


def cube_nm(cube_nm_rows: int = 1000, instance: int = 0) -> Table:
    """CUBE-NM of AFABench (Schütz et al., 2025). A context names the block in which the label spells its three bits."""
    random, count = np.random.RandomState(instance), cube_nm_rows
    contexts, labels = random.randint(CONTEXTS, size=count), random.randint(8, size=count)
    blocks, places = random.normal(0.5, 0.3, (count, CONTEXTS * BLOCK)), np.arange(3)
    bits = (labels[:, None] >> places) & 1
    informative = (BLOCK * contexts + labels)[:, None] + places
    np.put_along_axis(blocks, informative, bits + random.normal(0, 0.3, bits.shape), axis=1)
    values = np.hstack([np.eye(CONTEXTS)[contexts] + random.normal(0, 0.1, (count, CONTEXTS)), blocks])
    context = tuple(f"context{number}" for number in range(CONTEXTS))
    others = tuple(f"block{block}_{number}" for block in range(CONTEXTS) for number in range(BLOCK))
    tests = Test("context", context, 1.0), *(Test(name, (name,), 1.0) for name in others)
    problem = Problem(context + others, tests, Classes(tuple(range(8))))
    return Table(problem, values, labels, cut(np.arange(count), 3 * count // 5, count // 5), may_pool=True)


def syn(number: int, instance: int = 0) -> Table:
    """Syn1 to Syn3 of Yoon et al. (2019), with the logits of Norcliffe et al. (2025)."""
    random = np.random.RandomState(instance)
    x = random.normal(size=(sum(SYN_ROWS), SYN_COLUMNS))
    labels = random.uniform(size=len(x)) < syn_chances(number, x)
    problem = Problem.one_test_per_column([f"x{column + 1}" for column in range(SYN_COLUMNS)], (0, 1))
    return Table(problem, x, labels.astype(int), cut(np.arange(len(x)), *SYN_ROWS[:2]))


def syn_chances(number: int, x: np.ndarray) -> np.ndarray:
    """Returns the chance of class 1 for each row of raw values."""
    logits = (
        4 * x[:, 0] * x[:, 1],
        1.2 * (x[:, 2:6] ** 2).sum(axis=1) - 4.2,
        -10 * np.sin(0.2 * x[:, 6]) + np.abs(x[:, 7]) + x[:, 8] + np.exp(-x[:, 9]) - 2.4,
    )
    first, second = SYN_PAIRS[number]
    return np.asarray(special.expit(-np.where(x[:, -1] < 0, logits[first], logits[second])))


def syn_relevant(number: int, values: np.ndarray) -> np.ndarray:
    """Returns [rows, columns]: whether the label of each row of raw `values` depends on each column."""
    first, second = (np.isin(np.arange(SYN_COLUMNS), [*SYN_BLOCKS[block], 10]) for block in SYN_PAIRS[number])
    return np.where(values[:, -1:] < 0, first, second)
