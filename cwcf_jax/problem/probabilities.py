"""Risks: classes whose probabilities are the answer, under the log loss or the Brier score."""

import dataclasses

import numpy as np

from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.constraints import Array
from cwcf_jax.problem.scores import LEAST_PROBABILITY, Record, Score, probability_scores
from cwcf_jax.problem.target import Detach, Estimate

PROBABILITY_LOSSES = ("log", "brier")


@dataclasses.dataclass(frozen=True)
class Probabilities(Estimate, Classes):
    """The prediction is the likeliest class. The log loss is in nats, and the Brier score of two classes counts one."""

    name = "probabilities"

    loss: str = "log"

    @property
    def ending_count(self) -> int:
        return 1

    def risks(self, belief: Array) -> Array:
        """Returns the belief's own entropy, or its Gini impurity."""
        return (belief * self._loss_by_class(belief)).sum(axis=-1, keepdims=True)

    def best_ending(self, belief: Array) -> Array:
        xp = belief.__array_namespace__()
        return xp.zeros(belief.shape[:-1], dtype=xp.int32)

    def prediction(self, ending: np.ndarray, belief: np.ndarray) -> np.ndarray:
        return np.asarray(belief.argmax(axis=-1))

    def losses(self, belief: Array, labels: Array) -> Array:
        return belief.__array_namespace__().take_along_axis(self._loss_by_class(belief), labels[..., None], -1)[..., 0]

    def regret(self, belief: Array, better: Array) -> Array:
        return (better * (self._loss_by_class(belief) - self._loss_by_class(better))).sum(axis=-1)

    def training_loss(self, logits: Array, labels: Array, detach: Detach) -> Array:
        """Returns the cross-entropy, which has the same optimum as the Brier score and keeps its slope."""
        xp = logits.__array_namespace__()
        shifted = logits - detach(logits.max(axis=-1, keepdims=True))
        is_true = labels[..., None] == xp.broadcast_to(xp.arange(logits.shape[-1]), logits.shape)
        return xp.log(xp.exp(shifted).sum(axis=-1)) - (shifted * is_true).sum(axis=-1)

    def softened_errors(self, record: Record) -> np.ndarray:
        return self.errors(record)

    def scores(self, record: Record, full: bool) -> Score:
        own = "log_loss" if self.loss == "log" else "brier", "auroc"
        brief = {} if full else {key: value for key, value in probability_scores(record).items() if key in own}
        return super().scores(record, full) | brief

    def _loss_by_class(self, belief: Array) -> Array:
        """Returns [..., classes]: the loss if each is the true one."""
        xp = belief.__array_namespace__()
        if self.loss == "log":
            return -xp.log(xp.maximum(belief, LEAST_PROBABILITY))
        squares = (belief * belief).sum(axis=-1, keepdims=True) - 2 * belief + 1
        return squares / (2 if len(self.classes) == 2 else 1)
