"""What the baselines share. Each offers many candidates, and validation picks among them."""

import dataclasses
from typing import Any

import numpy as np

from cwcf_jax.methods import AUTO, Context, Method, Task, round_up, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search(Method):
    obeys = ("referral",)

    steps: int = setting("The most iterations of one fit: updates, solver steps or boosting rounds.", AUTO, at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(Search):
    width: int = setting("Units in a hidden layer.", 128, at_least=1)
    depth: int = setting("Hidden layers.", 2, at_least=1)
    learning_rate: float = setting("Adam's rate at the start. It falls linearly to 0.", 4e-3, above=0)
    weight_decay: float = setting("Decoupled decay of the weights.", AUTO, at_least=0)

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        rows = task.effective_rows
        return {"steps": round_up(np.clip(rows / 8, 1000, 20_000), 500), "weight_decay": round(min(3000 / rows, 1), 3)}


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
    return np.array([test.price for test in task.problem.at_typical_values.tests]) / task.rules.mean_price
