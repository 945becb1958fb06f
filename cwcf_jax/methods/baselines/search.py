"""What the baselines share. Each offers many candidates, and validation picks among them."""

import dataclasses

import numpy as np

from cwcf_jax.methods.method import Method, Task
from cwcf_jax.settings import AUTO, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search(Method):
    steps: int = setting("The most iterations of one fit: updates, solver steps or boosting rounds.", AUTO, at_least=1)


def levels(task: Task, below: float, above: float, ratio: float) -> list[float]:
    """Returns penalties in steps of about `ratio`, from `below` times the lowest λ to `above` times the highest.

    A level is the number of typical errors that one mean price is worth, so it has no unit.
    """
    error_unit, _ = task.problem.error_weights(task.prior)
    low, high = (max(edge(task.lambdas) * task.rules.mean_price / error_unit, 1e-5) for edge in (min, max))
    count = round(np.log(above * high / (below * low)) / np.log(ratio)) + 1
    return [float(f"{level:.3g}") for level in np.geomspace(above * high, below * low, min(count, 20))]


def relative_prices(task: Task) -> np.ndarray:
    """Returns the full prices [tests] over their mean."""
    return np.array([test.price for test in task.problem.tests]) / task.rules.mean_price
