"""The settings that `gdfs`, `dime` and `aaco` share."""

import dataclasses
from typing import Any

import numpy as np

from cwcf_jax.methods import AUTO, CompiledMethod, Context, Task, round_up, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskedConfig(CompiledMethod):
    spans_lambdas = True
    stops_in_time = False  # The policies that they offer are not the one that a training can time.
    per_shard = ("batch_rows",)

    width: int = setting("Units in each of two hidden layers.", AUTO, at_least=1)
    dropout: float = setting("The share of hidden units dropped in training.", AUTO, at_least=0, at_most=0.95)
    batch_rows: int = setting("Rows in an update.", AUTO, at_least=1)
    learning_rate: float = setting("Adam's rate at the start. It falls linearly to 0.", AUTO, above=0)

    def _usual_steps(self, task: Task) -> float:
        return float(np.clip(len(task.train) * len(task.problem.tests) ** 0.5 / 40, 2000, 40_000))

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        steps = self.given.get("steps", round_up(self._usual_steps(task), 500))
        shards = self.given.get("shards", context.shards)
        # An evaluation buys the whole horizon, which says little of the first picks. So the last weights are kept.
        values = super().defaults(task, context) | dict.fromkeys(("evaluate_every", "epoch_length"), steps)
        is_wide = len(task.problem.tests) > 200  # Then the networks are short of updates, and not of rows.
        sizes = {"width": 256, "dropout": 0.0} if is_wide else {"width": 128, "dropout": 0.3}
        return values | sizes | {"steps": steps, "batch_rows": round_up(256, shards), "learning_rate": 2e-3}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequentialConfig(MaskedConfig):
    horizon: int = setting("The most tests that the policy buys for one case.", AUTO, at_least=1)
    pretrain_steps: int = setting("The predictor's steps on random masks.", AUTO, at_least=0)

    def _usual_steps(self, task: Task) -> float:
        """The second network needs more than the predictor alone does."""
        return max(super()._usual_steps(task), min(0.8 * len(task.train), 8000))

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        values = super().defaults(task, context)
        return values | {"horizon": min(len(task.problem.tests), 20), "pretrain_steps": min(values["steps"], 2000)}
