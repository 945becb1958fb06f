"""How `frontier` reads other models' answers, under NumPy or JAX.

A vote adds a weight to the logit of the class that it names. The network gives that weight from the confidences and
from who agrees with whom, so what it learns of a voter holds for every class.

Open answers, and more classes than a network should have outputs for, are **anonymous**: each case numbers its own
answers, and the network works on those **slots**. It treats all slots alike, so the numbering tells it nothing.
"""

import dataclasses
import functools
import itertools

import numpy as np

from cwcf_jax.models.layers import relu
from cwcf_jax.problem.rules import Array

MOST_PAIRED = 16  # voters, up to which each pair's agreement is an input
LEAST_SLOTS = 32  # A vote is believed at least once in so many times.


@dataclasses.dataclass(frozen=True, eq=False)
class Ballot:
    """The voters of a table.

    Attributes:
      columns: [voters], their positions.
      units: [voters], the factor from a scaled value to its code. A negative code abstains.
      is_anonymous: whether the network works on slots.
      commonest: for anonymous classes, the one that a last voter always names, so that a guess is an answer too.
    """

    columns: np.ndarray
    units: np.ndarray
    is_anonymous: bool = False
    commonest: int | None = None

    def __len__(self) -> int:
        return len(self.columns) + (self.commonest is not None)

    @property
    def slots(self) -> int:
        """Slot 0 is no answer, each voter has one, and the next is for a truth that no voter names."""
        return max(len(self) + 2, LEAST_SLOTS)

    @property
    def input_size(self) -> int:
        return 2 * len(self) + len(self._pairs)

    def codes(self, values: Array, known: Array | None = None) -> Array:
        """Returns [cases, voters] for `values` [cases, columns], with −1 for a voter that is not known or abstains."""
        xp = values.__array_namespace__()
        codes = xp.fmax(values[:, self.columns] * self.units[None], -1)
        codes = codes if known is None else xp.where(known[:, self.columns], codes, -1)
        return codes if self.commonest is None else xp.concat([codes, 0 * codes[:, :1] + self.commonest], axis=1)

    def votes(self, codes: Array, every: Array | None = None) -> Array:
        """Returns the class or slot that each code names. With `every` vote's code, slots last through an episode."""
        if not self.is_anonymous:
            return codes
        every = codes if every is None else every
        return codes.__array_namespace__().where(codes < 0, -1, self._first(every[:, :, None] == every[:, None, :]))

    def slot_of_truth(self, every: Array, labels: Array) -> Array:
        """Returns [cases], for labels that are classes [cases], or say which voters are right [cases, voters]."""
        is_right = labels > 0 if labels.ndim == 2 else every == labels[:, None]
        return self._first(is_right[:, None, :])[:, 0].astype(np.int32)

    def inputs(self, votes: Array) -> Array:
        """Returns [..., input_size]: who has voted, how many agree with each, and which pairs agree or differ."""
        xp = votes.__array_namespace__()
        has_voted = (votes >= 0).astype(np.float32)
        agreeing = (votes[..., :, None] == votes[..., None, :]).astype(np.float32).sum(axis=-1)
        parts = [has_voted, has_voted * xp.log(agreeing)]
        if len(self._pairs):
            first, second = self._pairs.T
            sign = (votes[..., first] == votes[..., second]).astype(np.float32) - 0.5
            parts.append(2 * sign * has_voted[..., first] * has_voted[..., second])
        return xp.concat(parts, axis=-1)

    def logits(self, outputs: Array, votes: Array) -> tuple[Array, Array]:
        """Returns the logits [..., classes or slots], and the mask [..., voters, classes or slots] of what is named.

        Args:
          outputs: [..., classes + voters], the classes' own logits, which slots lack, and then the votes' weights.
        """
        xp, own = votes.__array_namespace__(), outputs.shape[-1] - len(self)
        numbers = np.arange(own or self.slots, dtype=np.float32).reshape(*[1] * votes.ndim, -1)
        named = (votes[..., None] == numbers).astype(np.float32)
        weights = outputs[..., own:]
        weights = relu(weights) + xp.log(1 + xp.exp(-abs(weights)))
        pooled = (weights[..., None] * named).sum(axis=-2)
        return outputs[..., :own] + pooled if own else pooled, named

    def of_voters(self, belief: Array, votes: Array) -> Array:
        """Returns [cases, voters]: the probability of each one's answer, or 0 if it has none."""
        xp = belief.__array_namespace__()
        return xp.take_along_axis(belief, xp.maximum(votes, 0).astype(xp.int32), axis=1) * (votes >= 0)

    def of_classes(self, chances: Array, codes: Array, prior: np.ndarray) -> Array:
        """Returns [cases, classes] from `of_voters`. The classes that nobody names share the rest as the prior does."""
        xp = chances.__array_namespace__()
        if isinstance(chances, np.ndarray):  # With thousands of classes, comparing each with each vote is slow.
            named = np.zeros((len(codes), len(prior) + 1), chances.dtype)
            np.put_along_axis(named, codes.astype(int), chances, axis=1)
            named = named[:, :-1]
        else:
            is_named = codes[:, :, None] == np.arange(len(prior), dtype=np.float32)[None, None]
            named = (chances[:, :, None] * is_named).max(axis=1)
        others = (named == 0) * (prior[None] + 0.1 / len(prior))
        rest = xp.maximum(1 - named.sum(axis=1, keepdims=True), 0)
        return named + others * (rest / others.sum(axis=1, keepdims=True))

    def _first(self, matches: Array) -> Array:
        """Returns the slot of the first voter that matches, along the last axis of [cases, n, voters]."""
        own = np.arange(1, len(self) + 1, dtype=np.float32)[None, None]
        return -matches.__array_namespace__().where(matches, -own, np.float32(-len(self) - 1)).max(axis=-1)

    @functools.cached_property
    def _pairs(self) -> np.ndarray:
        return np.array(list(itertools.combinations(range(len(self) * (len(self) <= MOST_PAIRED)), 2)), np.int32)
