"""The settings of `expected_utility`."""

import dataclasses
import math
from typing import Any

import numpy as np

from cwcf_jax.methods import AUTO, CompiledMethod, Context, Task, round_up, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExpectedUtilityConfig(CompiledMethod):
    presets = ("default", "paper")
    spans_lambdas = True
    per_shard = ("batch_rows",)

    width: int = setting("Units in a hidden layer.", AUTO, at_least=1)
    batch_rows: int = setting("Rows in an update.", AUTO, at_least=1)
    learning_rate: float = setting("Adam's rate at the start. It falls linearly to 0.", AUTO, above=0)
    weight_decay: float = setting("Decoupled decay of the weights.", AUTO, at_least=0)
    drop_halves: bool = setting("Train on whole rows and on halves, not on subsets of every size.", AUTO)
    samples: int = setting("Draws from the imputers for each test on offer.", 16, at_least=1)
    price_weight: float = setting("A test is bought if its nats per price exceed this × λ.", 3.0, at_least=0)

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        given = self.given
        rows, paper, shards = task.effective_rows, context.preset == "paper", given.get("shards", context.shards)
        steps = given.get("steps", 10_000 if paper else round_up(np.clip(0.6 * rows, 500, 10_000), 500))
        return super().defaults(task, context) | {
            "steps": steps,
            "evaluate_every": math.ceil(steps / 3),  # an evaluation costs more than the training
            "epoch_length": steps,
            "width": 32 if paper else 64,
            "batch_rows": round_up(256, 2 * shards),
            "learning_rate": 1e-3 if paper else 5e-3,
            "weight_decay": 0.0 if paper else round(min(1000 / rows, 1), 3),
            "drop_halves": paper,
        }
