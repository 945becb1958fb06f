"""Buying nothing, and standing in for another λ."""

import dataclasses
from typing import Any

import numpy as np

from cwcf_jax.models.cascade import Blend
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.problem.rules import Case


@dataclasses.dataclass(frozen=True, eq=False)
class GuessModel(Model):
    """Answers at once: from the free columns if it has a `blend` of classifiers on them, or else by the `prior`."""

    kind = "guess"
    uses_lambda = False

    prior: np.ndarray  # [head_size]
    blend: Blend | None = None

    def decide(self, case: Case, lambda_: Any) -> Choice:
        if self.blend:
            probabilities = self.blend.probabilities(case.values)
        else:
            probabilities = np.tile(self.prior, (len(case.values), 1))
        return Choice(case.rules.problem.target.best_ending(probabilities), probabilities)


@dataclasses.dataclass(frozen=True, eq=False)
class AtLambda(Model):
    """Plays `model` at one λ, whichever is asked for."""

    uses_lambda = False

    model: Model
    lambda_: float

    def start(self, case: Case) -> tuple[Any, ...] | None:
        return self.model.start(case)

    def decide(self, case: Case, lambda_: Any) -> Choice:
        return self.model.decide(case, self.lambda_)

    def attention(self, case: Case) -> dict[str, list[float]] | None:
        return self.model.attention(case)
