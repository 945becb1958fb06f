"""Methods that learn by repeating one pure step, which the run compiles, shards, checkpoints and evaluates."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from cwcf_jax.data.dataset import Split
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.method import Candidate, Context, Method, Task
from cwcf_jax.models.model import Model
from cwcf_jax.settings import AUTO, setting

if TYPE_CHECKING:
    import jax
    from jax.typing import ArrayLike

    from cwcf_jax.core.environment import Rows
    from cwcf_jax.core.sharding import Sharded, Tree

# The number types of a matrix product, and what JAX calls the arithmetic on float32 arrays under each.
PRECISIONS = {"float32": "highest", "tensorfloat32": "tensorfloat32", "bfloat16": "default"}


class Inputs(NamedTuple):
    """What a step is given. All of it is traced, so nothing here causes a new compilation."""

    rows: Rows  # the training rows
    lambda_: jax.Array  # the one in training, for a method that trains each alone
    rate_scale: jax.Array  # the product of all rate decays so far
    key: jax.Array  # new for every step, and the same on every device
    step: jax.Array  # counted from 0 in each stage
    constants: Tree = None  # the learner's own
    pace: ArrayLike = 1.0  # --steps over the updates that a time limit or an early stop leaves

    @property
    def scheduled_step(self) -> jax.Array:
        """The step for a schedule to read. It reaches --steps when the training ends, even if that is early."""
        return self.step * self.pace


class Report(NamedTuple):
    """What a step returns beside its state. It must be the same on every device."""

    loss: jax.Array
    finished: ArrayLike = False  # whether a warm-up stage is over


class Stage(NamedTuple):
    name: str
    step: Callable[[Sharded, Inputs], tuple[Sharded, Report]]


class Learner(abc.ABC):
    """A pair of pure functions, `init` and `step`, and the way from their state to a model.

    Attributes:
      name: what the progress display calls its steps.
      warm_up: stages that run before them, each until it reports that it has finished.
      constants: arrays that a step gets as `inputs.constants`. Unlike those that it closes over, they stay out of
        the compiled program, so that a cached one serves other tables.
      rows: what a step gets as `inputs.rows`, if that is more than the training rows.
      initialises_on_host: whether `init` and `weights` work under NumPy, and so need no compilation.
      precision: of its steps' matrix products, a key of `PRECISIONS`.
      is_brief: whether it trains so briefly that a quick compilation counts for more than quick steps.
    """

    name = "learning"
    warm_up: Sequence[Stage] = ()
    constants: Tree = None
    rows: Split | None = None
    initialises_on_host = False
    precision = "float32"
    is_brief = False

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Sharded:
        """Returns the first state, for all shards."""

    @abc.abstractmethod
    def step(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        """Makes one update, on one device's block of shards."""

    @abc.abstractmethod
    def weights(self, shared: Tree) -> Tree:
        """Returns the part of the shared state that makes up the policy."""

    @abc.abstractmethod
    def model(self, weights: Tree) -> Model:
        """Returns the model of those weights, which are NumPy arrays or, for a traceable model, also tracers."""

    def held_out(self, weights: Tree) -> Sequence[Model]:
        """Under cross-validation, returns for each held-out fold a model that has not learned from it."""
        return ()

    def calibrate(self, weights: Tree, logits: np.ndarray, labels: np.ndarray) -> Tree:
        """Fits the reported probabilities to the last logits [λ, rows, classes] on validation. No action may change."""
        return weights

    def migrate(self, arrays: dict[str, np.ndarray], settings: Mapping[str, Any]) -> tuple[Sharded, list[Tree]] | None:
        """Returns the state and the best weights of a checkpoint that an earlier version wrote, or else None.

        Args:
          arrays: the checkpoint's, by name.
          settings: the values that its run had for the settings that are gone since.
        """
        return None

    @property
    def stages(self) -> list[Stage]:
        return [*self.warm_up, Stage(self.name, self.step)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompiledMethod(Method):
    """A method whose `learner` is trained by the run.

    Attributes:
      spans_lambdas: whether one training serves every λ and all between them. Otherwise each is trained alone.
      per_shard: the settings that must be multiples of `shards`.
      least_gain: the share by which an epoch must lower the validation objective, or else it counts against `patience`.
      cooling_share: how much longer it trains once `patience` has run out, while `scheduled_step` hurries to its end.
    """

    stops_in_time = True
    spans_lambdas: ClassVar[bool] = False
    per_shard: ClassVar[tuple[str, ...]] = ()
    least_gain: ClassVar[float] = 0.0
    cooling_share: ClassVar[float] = 0.0

    steps: int = setting(
        "The most updates. A method that trains each λ alone takes so many for each.", AUTO, at_least=1
    )
    evaluate_every: int = setting("Updates between evaluations, which pick the best policy.", AUTO, at_least=1)
    epoch_length: int = setting("Updates in an epoch, the unit of rate decay and early stopping.", AUTO, at_least=1)
    patience: int = setting("Stop after this many epochs with no validation gain; 0 never does.", AUTO, at_least=0)
    rate_decay: float = setting(
        "Factor on the learning rate after an epoch whose training reward did not rise.", AUTO, above=0, at_most=1
    )
    shards: int = setting("Logical shards, spread evenly over the devices.", AUTO, at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.per_shard:
            if {name, "shards"} <= self.given.keys() and getattr(self, name) % self.shards:
                raise CwcfError(f"--{name}={getattr(self, name)} must be a multiple of --shards={self.shards}")

    @property
    def exploring_steps(self) -> float:
        """The first updates, in which no gain is expected. An epoch that begins in them uses up no `patience`."""
        return 0

    @abc.abstractmethod
    def learner(self, task: Task) -> Learner:
        """Returns the learner for a task."""

    def fit(self, task: Task, context: Context) -> Iterable[Candidate | Model]:
        return context.train(self)

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        steps = self.given.get("steps", 1000)
        periods = dict.fromkeys(("evaluate_every", "epoch_length"), math.ceil(steps / 10))
        return {"steps": steps, **periods, "patience": 0, "rate_decay": 1.0, "shards": context.shards}
