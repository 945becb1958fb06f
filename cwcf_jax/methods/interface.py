"""What the trainer asks of a method."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from cwcf_jax.core.environment import Environment, Observation, Rows
from cwcf_jax.core.sharding import Sharded, Tree
from cwcf_jax.data.dataset import Split
from cwcf_jax.errors import CwcfError
from cwcf_jax.models.model import Model, View
from cwcf_jax.problem.rules import Rules
from cwcf_jax.settings import Settings, setting

PRESETS = ("default", "paper")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MethodConfig(Settings):
    """The settings that the trainer reads. A method's config adds its own."""

    steps: int = setting("The most updates. A method that trains each λ alone takes so many for each.", at_least=1)
    evaluate_every: int = setting("Updates between evaluations, which pick the best policy.", at_least=1)
    epoch_length: int = setting("Updates in an epoch, the unit of rate decay and early stopping.", at_least=1)
    patience: int = setting("Stop after this many epochs with no validation gain; 0 never does.", at_least=0)
    rate_decay: float = setting(
        "Factor on the learning rate after an epoch whose training reward did not rise.", above=0, at_most=1
    )
    shards: int = setting("Logical shards, spread evenly over the devices.", at_least=1)

    def require_multiples_of_shards(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) % self.shards:
                raise CwcfError(f"--{name}={getattr(self, name)} must be a multiple of --shards={self.shards}")


@dataclasses.dataclass(frozen=True)
class Task:
    """What is to be learned. It holds no validation or test row."""

    env: Environment
    train: Split
    lambdas: tuple[float, ...]

    @property
    def prior(self) -> np.ndarray:
        """[classes]: their shares of the training rows."""
        return self.train.shares(len(self.env.problem.classes))

    @property
    def effective_rows(self) -> int:
        """Kish's sample size. When a rare class is costly to miss, its few rows are what a learner can overfit."""
        _, weights = self.env.problem.error_weights(self.prior)
        return max(round(len(self.train) * float((self.prior @ weights) ** 2 / (self.prior @ weights**2))), 1)


@dataclasses.dataclass(frozen=True)
class Context:
    """What a preset may depend on."""

    preset: str
    dataset: str
    task: Task
    accelerators: int  # 0 on a CPU

    @property
    def shards(self) -> int:
        return math.lcm(8, self.accelerators or 1)


def round_up(count: float, unit: int) -> int:
    return math.ceil(count / unit) * unit


def seen_in(rules: Rules, observation: Observation) -> View:
    """A batch of observations, as a saved model would see them."""
    values, bought = rules.shown(observation.features)
    return View(values, bought, bought, observation.legal)


class Inputs(NamedTuple):
    """What a step is given. All of it is traced, so nothing here causes a new compilation."""

    rows: Rows  # the training rows
    lambda_: jax.Array  # the one in training, for a method that trains each alone
    rate_scale: jax.Array  # the product of all rate decays so far
    key: jax.Array  # new for every step, and the same on every device
    step: jax.Array  # counted from 0 in each stage


class Report(NamedTuple):
    """What a step returns beside its state. It must be the same on every device."""

    loss: jax.Array
    finished: jax.Array  # whether this stage is over


class Stage(NamedTuple):
    name: str
    step: Callable[[Sharded, Inputs], tuple[Sharded, Report]]  # on one device's block of shards


class Choice(NamedTuple):
    """A policy's move in each of a batch of cases."""

    action: jax.Array  # [cases], legal
    class_scores: jax.Array  # [cases, classes], for `calibrate`
    notes: jax.Array  # [cases, note_size], handed back at each case's next step


class Method(Protocol):
    note_size: int

    @property
    def stages(self) -> Sequence[Stage]:
        """Run in order. The last is the training proper: its steps are the run's updates."""

    def init(self, key: jax.Array, row_count: int) -> Sharded:
        """The first state, for all shards."""

    def weights(self, shared: Tree) -> Tree:
        """The part of the state that makes up the policy."""

    def choose(
        self, weights: Tree, observation: Observation, previous: jax.Array, notes: jax.Array, lambda_: jax.Array
    ) -> Choice:
        """The greedy policy. `previous` is each case's last action, or −1 for a new case, whose notes are stale."""

    def calibrate(self, weights: Tree, class_scores: np.ndarray, labels: np.ndarray) -> Tree:
        """Fits the reported probabilities to the last scores [λ, rows, classes] on validation. No action changes."""

    def export(self, weights: Tree, lambdas: tuple[float, ...]) -> Model:
        """The same policy for NumPy."""


class Registration(NamedTuple):
    config_type: type[MethodConfig]
    configure: Callable[[Context, dict[str, Any]], MethodConfig]  # a preset, overridden by the given fields
    build: Callable[[Any, Task], Method]
    spans_lambdas: bool = False  # one training serves every λ, and all between them
    takes_external: bool = True  # it can learn when to hand over
