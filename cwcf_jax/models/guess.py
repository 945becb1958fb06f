"""Buying nothing, and standing in for another λ."""

import dataclasses
from typing import Any

import numpy as np

from cwcf_jax.models.cascade import Predictor
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.problem.rules import Case


@dataclasses.dataclass(frozen=True, eq=False)
class GuessModel(Model):
    """Answers at once: from the free columns if it has a `blend` for them, or else by the `prior`."""

    kind = "guess"
    uses_lambda = False

    prior: np.ndarray  # [head_size]
    blend: Predictor | None = None

    def decide(self, case: Case, lambda_: Any) -> Choice:
        if self.blend:
            belief = self.blend.belief(case.values)
        else:
            zeros = case.xp.isnan(case.values[:, :1]) * np.float32(0)
            belief = zeros + (self.prior if case.xp is np else self.prior.astype(np.float32))[None]
        return Choice(case.rules.problem.target.best_ending(belief), belief)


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
