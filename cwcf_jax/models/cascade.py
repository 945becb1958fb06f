"""A fixed order of tests, with a classifier and a threshold for stopping after each."""

import dataclasses
from typing import Any, Self

import numpy as np

from cwcf_jax.models import serialisation
from cwcf_jax.models.layers import softmax
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.models.trees import Trees
from cwcf_jax.problem.rules import Case, Rules

LINEAR_REACH = 5.0  # deviations, beyond which the linear part sees no difference


@dataclasses.dataclass(frozen=True, eq=False)
class Blend(serialisation.Storable):
    """A mixture of a logistic regression, boosted trees and a forest, on some of the columns."""

    kind = "blend"

    columns: np.ndarray
    shares: np.ndarray  # [3]
    kernel: np.ndarray  # [2 × columns + 1, classes]
    boosted: tuple[np.ndarray, ...] | None  # the fields of `Trees`
    forest: tuple[np.ndarray, ...] | None

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Returns [cases, classes] for whole rows, in which NaN is a value that is lacking."""
        own = values[:, self.columns]
        mixture = self.shares[0] * softmax(linear_inputs(own) @ self.kernel)
        if self.boosted:
            mixture += self.shares[1] * softmax(Trees(*self.boosted).outputs(own))
        if self.forest:
            mixture += self.shares[2] * Trees(*self.forest).outputs(own)
        return np.asarray(mixture / mixture.sum(axis=1, keepdims=True))

    def to_stored(self) -> serialisation.Stored:
        return serialisation.store_fields(self)

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        blend = cls(**serialisation.restore_fields(entry, arrays, rules))
        for fields in filter(None, (blend.boosted, blend.forest)):
            Trees(*fields).checked()
        return blend


def linear_inputs(values: np.ndarray) -> np.ndarray:
    amounts = np.clip(np.nan_to_num(values), -LINEAR_REACH, LINEAR_REACH)
    return np.concatenate([amounts, np.isnan(values), np.ones((len(values), 1))], axis=1, dtype=np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class CascadeModel(Model):
    kind = "cascade"

    order: np.ndarray  # the numbers of the tests
    stages: tuple[Blend, ...]  # one for each beginning of the order, the empty one included
    prices: np.ndarray  # what each test of the order cost in training
    lambdas: np.ndarray  # rising
    thresholds: np.ndarray  # [lambdas, tests in the order]: a case buys the next test while its risk is above this

    def lambda_range(self) -> tuple[float, float]:
        return float(self.lambdas[0]), float(self.lambdas[-1])

    def decide(self, case: Case, lambda_: Any) -> Choice:
        """A test that cannot be had is passed over, and counts as a gap from then on."""
        problem, count = case.rules.problem, len(case.values)
        upcoming = np.pad(case.legal_tests[:, self.order], ((0, 0), (0, 1)), constant_values=True).argmax(axis=1)
        reached = (case.seen[:, self.order] * np.arange(1, len(self.order) + 1)).max(axis=1, initial=0)
        stage, values = np.minimum(reached, upcoming), np.where(case.known, case.values, np.float32(np.nan))
        probabilities = np.zeros((count, len(problem.classes)))
        for number in np.unique(stage).tolist():
            probabilities[stage == number] = self.stages[number].probabilities(values[stage == number])

        # A price that has changed since training acts on its own test as a change of λ would.
        test, each = np.append(self.order, 0)[upcoming], np.arange(count)
        level = lambda_ * (case.prices[each, test] + 1e-30) / (np.append(self.prices, 1)[upcoming] + 1e-30)
        nearest = np.abs(np.log(self.lambdas + 1e-30)[None] - np.log(level + 1e-30)[:, None]).argmin(axis=1)
        limits = np.pad(self.thresholds, ((0, 0), (0, 1)), constant_values=np.inf)
        risks = probabilities @ problem.decision_costs
        goes_on = risks.min(axis=1) > limits[nearest, upcoming]
        return Choice(np.where(goes_on, problem.terminal_count + test, risks.argmin(axis=1)), probabilities)
