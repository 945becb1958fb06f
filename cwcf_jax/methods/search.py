"""The interface of the baselines. Each offers candidate policies, and for each λ the best on validation is kept."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.interface import Context, Task
from cwcf_jax.models.plan import PlanModel
from cwcf_jax.models.trees import TreeModel
from cwcf_jax.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchConfig(Settings):
    steps: int = setting("The most iterations of one fit: updates, solver steps or boosting rounds.", at_least=1)


class Candidate(NamedTuple):
    settings: dict[str, Any]  # what sets it apart, for the record
    model: PlanModel | TreeModel


class Search(NamedTuple):
    config_type: type[SearchConfig]
    defaults: Callable[[Task], dict[str, Any]]  # may refuse the task
    candidates: Callable[[Any, Task, int], Iterator[Candidate]]  # from a config, the task and a seed
    paper: dict[str, Any] | None = None  # what --preset=paper changes

    @property
    def takes_external(self) -> bool:
        return False

    def configure(self, context: Context, given: dict[str, Any]) -> SearchConfig:
        preset = self.paper if context.preset == "paper" else {}
        if preset is None:
            raise CwcfError("this method has no --preset=paper: its settings are searched on the validation rows")
        return self.config_type(**self.defaults(context.task) | preset | given)


def levels(task: Task, below: float, above: float, ratio: float) -> list[float]:
    """Penalties in steps of about `ratio`, from `below` times the lowest λ to `above` times the highest.

    A level is the number of typical errors that one mean price is worth, so it has no unit.
    """
    error_unit, _ = task.env.problem.error_weights(task.prior)
    low, high = (max(edge(task.lambdas) * mean_price(task) / error_unit, 1e-5) for edge in (min, max))
    count = round(np.log(above * high / (below * low)) / np.log(ratio)) + 1
    return [float(f"{level:.3g}") for level in np.geomspace(above * high, below * low, min(count, 20))]


def mean_price(task: Task) -> float:
    return float(np.mean([test.price for test in task.env.problem.tests if test.price] or 1.0))


def relative_prices(task: Task) -> np.ndarray:
    """[tests]: full prices over their mean."""
    return np.array([test.price for test in task.env.problem.tests]) / mean_price(task)
