"""What is predicted, and how an answer is scored. WORKSPACE.md shows how to add a kind."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from cwcf_jax.problem.constraints import Array
from cwcf_jax.problem.scores import Record, Score
from cwcf_jax.problem.stored import Stored

if TYPE_CHECKING:
    from cwcf_jax.problem.rules import Case

Label = int | float | str
LOSSES = ("error", "log", "brier", "squared", "absolute")
Detach = Callable[[Array], Array]  # stops gradients


class Target(Stored, abc.ABC):
    """A frozen dataclass that turns a model's **belief** [cases, head_size] into answers, and scores those.

    A case ends by one of `ending_count` actions. With its belief that gives a **prediction**, of the labels' type.
    `belief` and `risks` take NumPy or JAX arrays.

    Attributes:
      classes: the names of the belief's entries, if those are probabilities.
      loss: its value of --loss.
    """

    kinds: ClassVar[dict[str, Any]] = {}
    classes: tuple[Label, ...] = ()
    loss: str = "error"

    @property
    @abc.abstractmethod
    def head_size(self) -> int:
        """How many numbers a belief has."""

    @property
    def ending_count(self) -> int:
        return 1

    @property
    def largest_error(self) -> float:
        """The cost of the worst error or, where there is none, of a large one."""
        return 1.0

    @abc.abstractmethod
    def prior(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Returns the best belief [head_size] about a case of which nothing is known."""

    @abc.abstractmethod
    def risks(self, belief: Array) -> Array:
        """Returns the expected error cost [..., ending_count] of each way to end."""

    @abc.abstractmethod
    def prediction(self, ending: np.ndarray, belief: np.ndarray) -> np.ndarray:
        """Returns the predictions [cases] of cases that end so."""

    @abc.abstractmethod
    def errors(self, record: Record) -> np.ndarray:
        """Returns each row's loss, before any stakes."""

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Turns the labels of a `Table` into those of a `Split`."""
        return labels.astype(np.float32)

    def legal_endings(self, case: "Case") -> Array:
        """Returns the mask [..., ending_count] of the ways in which a case may end now."""
        return case.xp.ones((*case.seen.shape[:-1], self.ending_count), dtype=bool)

    def belief(self, logits: Array) -> Array:
        """Returns what a head's raw outputs [cases, head_size] stand for."""
        return logits

    def logits(self, belief: np.ndarray) -> np.ndarray:
        """The inverse of `belief`, for a model that gives none."""
        return belief

    def best_ending(self, belief: Array) -> Array:
        return self.risks(belief).argmin(axis=-1)

    def answers(self, prediction: np.ndarray, belief: np.ndarray | None = None) -> list[Any]:
        """Returns predictions or labels as a user reads them. A referral is None, or the best guess of a `belief`."""
        return list(prediction.tolist())

    def is_referred(self, prediction: np.ndarray) -> np.ndarray | None:
        """Returns which cases go to a person, or None if none can."""
        return None

    def softened_errors(self, record: Record) -> np.ndarray:
        """Returns error costs that are less noisy than `errors`, for choosing on few rows."""
        return self.errors(record)

    def scores(self, record: Record, full: bool) -> Score:
        """Returns its own figures: those of every evaluation, or the `full` ones of a result."""
        return {}

    def __str__(self) -> str:
        return self.name


class Estimate(Target):
    """A target whose answer is the belief itself, under a proper loss. A case has one way to end.

    `frontier` learns any such target. All that is declared here takes NumPy or JAX arrays.
    """

    @abc.abstractmethod
    def losses(self, belief: Array, labels: Array) -> Array:
        """Returns the loss [...] of each belief [..., head_size]."""

    @abc.abstractmethod
    def regret(self, belief: Array, better: Array) -> Array:
        """Returns [...]: how much more `belief` is expected to lose than `better`, if that one is right."""

    @abc.abstractmethod
    def training_loss(self, logits: Array, labels: Array, detach: Detach) -> Array:
        """Returns [...]: what a network minimises, so that `belief(logits)` comes true."""

    def errors(self, record: Record) -> np.ndarray:
        assert record.belief is not None
        return np.asarray(self.losses(record.belief, record.labels))
