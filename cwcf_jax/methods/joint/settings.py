"""The settings of `joint` and its two presets."""

import dataclasses
import math
from typing import Any

import numpy as np

from cwcf_jax.methods import AUTO, CompiledMethod, Context, Task, round_up, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class JointConfig(CompiledMethod):
    presets = ("default", "paper")
    obeys = ("prerequisites",)  # Its reward for stopping is no error cost.
    per_shard = ("environments",)

    width: int = setting("Units in a hidden layer. The memory and the LSTM have half as many.", 32, at_least=2)
    horizon: int = setting("The most tests that the policy buys for one case.", AUTO, at_least=1)
    environments: int = setting("Cases in progress.", AUTO, at_least=1)
    price_weight: float = setting("A purchase is rewarded with −this × λ × price, in nats.", 5.0, at_least=0)
    shaping: bool = setting("Pay the final reward step by step, as its changes. The best policy stays the same.", AUTO)
    target_every: int = setting("Updates between copies to the target network.", AUTO, at_least=1)
    learning_rate: float = setting("The rate of both Adams.", AUTO, above=0)
    cosine_decay: bool = setting("Lower the rate along a cosine, to 0 at --steps.", AUTO)
    weight_decay: float = setting("Decoupled decay of the encoder and the classifier.", AUTO, at_least=0)
    pretrain_steps: int = setting("The classifier's steps before the agent starts.", AUTO, at_least=0)
    drop_halves: bool = setting("Pre-train on whole rows and on halves, not on subsets of every size.", AUTO)

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        given, rows, tests = self.given, task.effective_rows, len(task.problem.tests)
        values: dict[str, Any]
        if context.preset == "paper":  # 5 million transitions
            values = {"steps": 9766, "pretrain_steps": 10_000, "learning_rate": 7e-4, "cosine_decay": False}
            values |= {"horizon": tests, "target_every": 100, "drop_halves": True}
            values |= {"weight_decay": 0.0, "shaping": False}
        else:
            steps = given.get("steps", round_up(np.clip(60 * rows**0.5, 2000, 12_000), 1000))
            values = {"steps": steps, "pretrain_steps": steps // 2, "learning_rate": 4e-3, "cosine_decay": True}
            values |= {"horizon": min(tests, 20 if tests <= 200 else 40), "target_every": 20, "drop_halves": False}
            values |= {"weight_decay": round(min(200 / rows, 0.3), 3), "shaping": True}
        period = math.ceil(given.get("steps", values["steps"]) / 20)
        values |= {"evaluate_every": period, "epoch_length": period}
        values["environments"] = round_up(128, given.get("shards", context.shards))
        return super().defaults(task, context) | values
