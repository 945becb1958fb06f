"""CUBE, the synthetic task of Shim et al. (2018): which columns matter depends on the class."""

import numpy as np

from cwcf_jax.data.dataset import Table, cut
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem.problem import Problem

INFORMATIVE = 10


def cube(cube_columns: int | None = None, cube_sigma: float = 0.3, cube_twins: bool = False) -> Table:
    """The label spells three fair bits. Columns label to label + 2 hold them with noise; the rest are uniform.

    With twins, columns 10 to 19 repeat the first ten with noise of their own, and prices lie between 0.05 and 0.1.
    """
    count, columns = 20_000, cube_columns or (100 if cube_twins else 20)
    if cube_twins and columns < 2 * INFORMATIVE:
        raise CwcfError(f"--cube_twins needs at least {2 * INFORMATIVE} columns, not {columns}")
    random = np.random.RandomState(0)  # one fixed table, whatever the run's seed
    bits = random.randint(2, size=(count, 3))
    labels = bits[:, 0] + 2 * bits[:, 1] + 4 * bits[:, 2]
    values = random.uniform(size=(count, columns))
    for first in (0, INFORMATIVE)[: 1 + cube_twins]:
        informative = first + labels[:, None] + np.arange(3)
        np.put_along_axis(values, informative, bits + random.normal(0, cube_sigma, bits.shape), axis=1)
    prices = np.random.RandomState(1).uniform(0.05, 0.1, columns).round(3).tolist() if cube_twins else None
    problem = Problem.one_test_per_column([f"x{number}" for number in range(columns)], range(8), prices)
    return Table(
        problem, values, labels, cut(np.arange(count), 10_000, 5_000), default_lambda=0.2 if cube_twins else 0.01
    )


def twin_pairs(prices: np.ndarray) -> np.ndarray:
    """[pairs, 2]: the columns that tell the same, the cheaper first."""
    return np.array([sorted((first, first + INFORMATIVE), key=prices.__getitem__) for first in range(INFORMATIVE)])


def twin_tally(prices: np.ndarray, purchases: np.ndarray) -> tuple[int, int, float]:
    """In how many pairs the cheaper twin leads, of how many whose prices differ, and its share over all pairs."""
    pairs = twin_pairs(prices)
    (cheap, dear), differ = purchases[pairs].T, np.ptp(prices[pairs], axis=1) > 0
    return int(np.sum(differ & (cheap > dear))), int(differ.sum()), float(cheap.sum() / max((cheap + dear).sum(), 1))
