"""Buying nothing."""

import dataclasses
from typing import Any

import numpy as np

from cwcf_jax.models.model import Choice, Model, cheapest_class
from cwcf_jax.problem.rules import Case


@dataclasses.dataclass(frozen=True, eq=False)
class GuessModel(Model):
    """Gives every case the best constant answer."""

    kind = "guess"
    uses_lambda = False

    prior: np.ndarray  # [classes]

    def decide(self, case: Case, lambda_: Any) -> Choice:
        probabilities = np.tile(self.prior, (len(case.values), 1))
        return Choice(cheapest_class(case.rules.problem, probabilities), probabilities)
