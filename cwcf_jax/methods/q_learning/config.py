"""The agent's settings and its two presets."""

import dataclasses
from typing import Any

from cwcf_jax import CwcfError
from cwcf_jax.methods import AUTO, PRECISIONS, CompiledMethod, Context, Task, round_up, setting
from cwcf_jax.methods.q_learning import capacity
from cwcf_jax.models.waves import fine_columns


@dataclasses.dataclass(frozen=True, kw_only=True)
class QConfig(CompiledMethod):
    presets = ("default", "paper")
    hands_over = True
    per_shard = ("environments", "batch_steps", "memory_episodes")

    network: Any = None
    double_q: bool = setting("Choose the next action with the online network (equation 6).", True)
    dueling: bool = setting("Split Q into a state value and advantages.", True)
    retrace: bool = setting("Learn from whole episodes (equation 7), not from single steps.", True)
    pretrain: bool = setting("First fit the terminal actions' values on random masks.", True)
    width: int = setting("Units in a hidden layer.", AUTO, at_least=1)
    depth: int = setting("Hidden layers.", 3, at_least=0)
    waves: int = setting("Frequencies at which the network also sees each finely graded column.", AUTO, at_least=0)
    horizon: int = setting("The most tests that the policy buys for one case; 0 is no limit.", AUTO, at_least=0)
    environments: int = setting("Cases in progress. Each takes one step per update.", AUTO, at_least=1)
    batch_steps: int = setting("Steps in an update's batch.", AUTO, at_least=1)
    trace_steps: int = setting("Consecutive steps that Retrace replays together.", AUTO, at_least=2)
    memory_episodes: int = setting("Episodes kept for replay.", AUTO, at_least=1)
    trace_decay: float = setting("Retrace's own λ: 0 learns from one step, 1 from all.", 1.0, at_least=0, at_most=1)
    target_rate: float = setting("The target network's step towards the online one.", AUTO, above=0, at_most=1)
    epsilon_start: float = setting("The share of random actions at the start.", AUTO, at_least=0, at_most=1)
    epsilon_end: float = setting("The share of random actions at the end.", 0.1, at_least=0, at_most=1)
    exploration_steps: int = setting("Updates over which exploration falls linearly.", AUTO, at_least=1)
    learning_rate: float = setting("Adam's rate at the start.", AUTO, above=0)
    cosine_decay: bool = setting("Lower the learning rate along a cosine, to nearly 0 at --steps.", AUTO)
    pretrain_rate: float = setting("Adam's rate in pre-training.", AUTO, above=0)
    pretrain_steps: int = setting("The most pre-training steps.", AUTO, at_least=1)
    terminal_weight: float = setting("Weight of the pre-training loss on replayed states.", AUTO, at_least=0)
    action_gap: float = setting(
        "Advantage learning's α, which widens the best action's lead.", AUTO, at_least=0, at_most=0.99
    )
    shrinkage: float = setting(
        "Weight of a pull on every test's value towards that of a useless test.", AUTO, at_least=0
    )
    pessimism: float = setting(
        "With no hidden layer: start from a guess, with tests that lose this many errors of value with each purchase.",
        AUTO,
        at_least=0,
    )
    average_policy: bool = setting("Evaluate and save the target network, a running mean of the online one.", AUTO)
    precision: str = setting("Number type of the matrix products in training.", "float32", choices=tuple(PRECISIONS))

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.given.keys()
        has_traces = self.retrace and {"batch_steps", "shards", "trace_steps"} <= given
        if has_traces and (self.batch_steps // self.shards) % self.trace_steps:
            raise CwcfError(
                f"--batch_steps={self.batch_steps} must be a multiple of "
                f"--shards={self.shards} times --trace_steps={self.trace_steps}"
            )
        if "pessimism" in given and self.pessimism and (self.depth or self.network is not None):
            raise CwcfError("--pessimism needs --depth=0")
        if "waves" in given and self.waves and self.network is not None:
            raise CwcfError("--waves is for the built-in network")
        if {"memory_episodes", "environments"} <= given and self.memory_episodes < self.environments:
            raise CwcfError(
                f"--memory_episodes={self.memory_episodes} must be at least --environments={self.environments}"
            )

    @property
    def replays_every_value(self) -> bool:
        """Whether the loss needs the online values of all actions in a replayed state."""
        return bool(self.shrinkage or (self.double_q and (self.retrace or self.action_gap)))

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        given = self.given
        preset: dict[str, Any] = {"pretrain_rate": 1e-3, "pretrain_steps": 10_000, "epsilon_start": 1.0}
        preset |= {"pessimism": 0.0, "horizon": 0, "waves": 0}
        depth = self.depth if self.network is None else None
        preset |= _paper(context, given) if context.preset == "paper" else _practical(task, context, given, depth)
        shards = given.get("shards", context.shards)
        for name in ("environments", "memory_episodes"):
            preset[name] = round_up(preset[name], shards)
        # The paper replays whole episodes, so there a shard's share of the batch is one trace.
        trace_steps = given.get("trace_steps", preset.get("trace_steps"))
        batch_steps = given.get("batch_steps", round_up(preset["batch_steps"], shards * (trace_steps or 1)))
        trace_steps = trace_steps or max(batch_steps // shards, 2)
        return preset | {"shards": shards, "batch_steps": batch_steps, "trace_steps": trace_steps}


def _paper(context: Context, given: dict[str, Any]) -> dict[str, Any]:
    """Tables 2 and 3. A data set that Table 3 does not list gets MiniBooNE's row."""
    values: dict[str, Any] = {
        "environments": 1000,
        "batch_steps": 50_000,
        "memory_episodes": 40_000,
        "target_rate": 0.1,
        "learning_rate": 5e-4,
        "rate_decay": 0.3,
        "patience": 3,
        "cosine_decay": False,
        "terminal_weight": 0.0,
        "action_gap": 0.0,
        "shrinkage": 0.0,
        "average_policy": False,
        "width": 128,
        "epoch_length": 1000,
    }
    if context.dataset in ("forest", "forest2"):
        values |= {"width": 256, "epoch_length": 10_000}
    if context.dataset in ("mnist", "cifar", "cifar2"):
        values |= {"width": 512, "epoch_length": 10_000}
        values |= {"memory_episodes": 10_000, "pretrain_rate": 2e-5, "learning_rate": 1e-5}
    epoch = given.get("epoch_length", values["epoch_length"])
    # The cap of 100 epochs, and ten evaluations in each, are those of the authors' code.
    return values | {"exploration_steps": 2 * epoch, "steps": 100 * epoch, "evaluate_every": max(epoch // 10, 1)}


def _practical(task: Task, context: Context, given: dict[str, Any], depth: int | None) -> dict[str, Any]:
    """Small batches on a fixed schedule, which stretches with --steps. A user's own network has no depth."""
    is_linear, is_intricate = depth == 0, bool(depth) and given.get("waves") != 0 and _is_intricate(task)
    most = 4000 if is_linear and len(task.problem.tests) > 100 else 30_000 if is_intricate else 40_000
    steps = given.get("steps", round(context.updates_factor * min(round_up(len(task.train), 2000) // 2, most)))
    values: dict[str, Any] = {
        "steps": steps,
        "evaluate_every": max(steps // 20, 1),
        "epoch_length": max(steps // 10, 1),
        "exploration_steps": max(steps // 5, 1),
        "patience": 0,
        "rate_decay": 1.0,
        "cosine_decay": True,
        "width": 128,
        "environments": 1024,
        "batch_steps": 2048,
        "trace_steps": 8,
        "memory_episodes": 40_000,
        "target_rate": 0.05,
        "learning_rate": 1e-3,
        "pretrain_steps": 500,
        "terminal_weight": 1.0,
        "action_gap": 0.5,
        "shrinkage": 0.0,
        "average_policy": True,
    }
    if len(task.problem.tests) > 100:
        # Steps cost more, and the best of many noisy values overshoots further.
        values |= {"environments": 256, "batch_steps": 1024, "memory_episodes": 10_000}
        values |= {"learning_rate": 5e-4, "pretrain_rate": 5e-4}
        values |= {"terminal_weight": 5.0, "action_gap": 0.9, "shrinkage": 0.3}
    if is_intricate:
        values |= {"waves": 8, "width": 256, "environments": 512, "batch_steps": 1024, "learning_rate": 1.5e-3}
        values |= {"terminal_weight": 10.0, "action_gap": 0.8}
        values |= {"epsilon_start": 0.5, "exploration_steps": max(steps // 10, 1)}
    if is_linear:  # Its weights have further to go, and an action's noise is shared with no other.
        values["learning_rate"] = float(f"{min(0.15 / len(task.problem.columns), 0.01):.2g}")
        values |= {"terminal_weight": 5.0, "shrinkage": 0.3} if len(task.problem.tests) > 10 else {}
    if is_linear and len(task.problem.tests) > 100:
        # One of so many values would outbid stopping in every state, unless those of untried tests stay low.
        values |= {"pessimism": 0.01, "shrinkage": 0.0, "epsilon_start": 0.5, "learning_rate": 1e-3}
        values |= {"batch_steps": 256, "memory_episodes": 2000}
        # The noise in a linear value grows with each purchase, so a long episode would never end.
        values["horizon"] = min(max(task.tests_within(0.14), 8), 32)
    for name in ("environments", "batch_steps", "memory_episodes"):
        values[name] *= context.batch_factor
    return values


def _is_intricate(task: Task) -> bool:
    """Whether many rows show a fine boundary in a few columns. Elsewhere waves would only help to learn the noise."""
    if task.effective_rows < 50_000 or len(task.problem.tests) > 100:
        return False
    return 0 < len(fine_columns(task.train.values)) <= 32 and capacity.is_underfitted(task)
