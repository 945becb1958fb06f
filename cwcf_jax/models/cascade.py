"""Predictors on fixed sets of columns, and a fixed order of tests with one and a threshold for stopping after each."""

import abc
import dataclasses
from typing import Any, Self

import numpy as np

from cwcf_jax.models import serialisation
from cwcf_jax.models.layers import sigmoid, softmax
from cwcf_jax.models.model import Choice, GreedyModel, Model
from cwcf_jax.models.plan import priorities
from cwcf_jax.models.trees import Trees
from cwcf_jax.problem.numbers import Estimates
from cwcf_jax.problem.rules import Array, Case, Rules

LINEAR_REACH = 5.0  # deviations, beyond which the linear part sees no difference
LEAST_UNNAMED = 0.002  # the chance that is left for the classes that no voter names
TreeFields = tuple[np.ndarray, ...]  # those of `Trees`


class Predictor(serialisation.Storable, abc.ABC):
    """A dataclass that reads a fixed set of columns."""

    @abc.abstractmethod
    def belief(self, values: Array) -> Array:
        """Returns [cases, head_size] for whole rows, in which NaN is a value that is lacking. It can be traced."""

    def to_stored(self) -> serialisation.Stored:
        return serialisation.store_fields(self)

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        fields = serialisation.restore_fields(entry, arrays, rules)
        for field in fields.values():
            if isinstance(field, tuple):
                Trees(*field).checked()
        return cls(**fields)


@dataclasses.dataclass(frozen=True, eq=False)
class Blend(Predictor):
    """For classes: a mixture of a logistic regression, boosted trees and a forest."""

    kind = "blend"

    columns: np.ndarray
    shares: np.ndarray  # [3]
    kernel: np.ndarray  # [2 × columns + 1, classes]
    boosted: TreeFields | None
    forest: TreeFields | None

    def belief(self, values: Array) -> Array:
        own = values[:, self.columns]
        mixture = softmax(linear_inputs(own) @ self.kernel) * float(self.shares[0])
        if self.boosted:
            mixture += softmax(Trees(*self.boosted).outputs(own)) * float(self.shares[1])
        if self.forest:
            mixture += Trees(*self.forest).outputs(own) * float(self.shares[2])
        return mixture / mixture.sum(axis=1, keepdims=True)


@dataclasses.dataclass(frozen=True, eq=False)
class NumberBlend(Predictor):
    """For numbers: a linear model plus boosted trees give the values, and a small forest how far they err."""

    kind = "number blend"

    columns: np.ndarray
    kernel: np.ndarray  # [2 × columns + 1, numbers]
    boosted: TreeFields | None
    bounds: np.ndarray  # [2, numbers]
    errors: TreeFields  # from the columns and the values to the means that `with_errors` takes

    def belief(self, values: Array) -> Array:
        xp, own = values.__array_namespace__(), values[:, self.columns]
        value = linear_inputs(own) @ self.kernel
        if self.boosted:
            value += Trees(*self.boosted).outputs(own)
        value = xp.minimum(xp.maximum(value, self.bounds[:1]), self.bounds[1:])
        return with_errors(value, Trees(*self.errors).outputs(xp.concat([own, value], axis=1)))


def with_errors(value: Array, means: Array) -> Array:
    """Returns a belief about numbers.

    Args:
      means: [cases, 5 × numbers], of similar cases: the loss, the distances to a truth below and to one above (0 for
        one on the other side), and how often it lies on each side.
    """
    count = value.shape[1]
    loss, below, above, is_below, is_above = (means[:, part * count : (part + 1) * count] for part in range(5))
    return Estimates(value, loss, below / is_below, above / is_above).joined()


@dataclasses.dataclass(frozen=True, eq=False)
class Ballot(Predictor):
    """Among other models' answers, trusts each as far as its voter was right on the training rows.

    Nothing in it but the prior grows with the classes, and no answer is stored.
    """

    kind = "ballot"

    voters: np.ndarray  # their columns
    units: np.ndarray  # [voters]: from a scaled value to its code
    others: np.ndarray  # the columns that hold no vote
    accuracy: np.ndarray  # [voters]
    prior: np.ndarray | None  # [classes], or None for open answers
    places: np.ndarray | None  # for open answers: [voters, head_size], one-hot
    boosted: TreeFields | None = None  # from `inputs` to the logit that a vote is right, in place of `accuracy`

    def codes(self, values: Array) -> Array:
        """Returns [cases, voters], with −1 for an abstention or a gap."""
        xp, codes = values.__array_namespace__(), values[:, self.voters] * self.units[None]
        return xp.where(xp.isnan(codes), np.float32(-1), codes)

    def inputs(self, values: Array, voter: int) -> Array:
        """Returns [cases, inputs] for one voter: its number, who agrees, the other columns and its class's prior."""
        xp, codes = values.__array_namespace__(), self.codes(values)
        own = codes[:, voter : voter + 1]
        agreement = (codes == own).astype(np.float32)
        parts = [0 * own + voter, agreement - (codes < 0), agreement @ self.accuracy[:, None], values[:, self.others]]
        if self.prior is not None:
            parts.append(xp.asarray(self.prior)[xp.maximum(own, 0).astype(np.int32)])
        return xp.concat(parts, axis=1)

    def belief(self, values: Array) -> Array:
        xp, chances = values.__array_namespace__(), self.accuracy[None]
        if self.boosted:
            logits = [Trees(*self.boosted).outputs(self.inputs(values, voter)) for voter in range(len(self.voters))]
            chances = sigmoid(xp.concat(logits, axis=1))
        return self.pooled(self.codes(values), chances)

    def pooled(self, codes: Array, chances: Array) -> Array:
        """Turns the chance [cases, voters] that each vote is right into a belief. Of equal votes the best counts."""
        xp = codes.__array_namespace__()
        chances = xp.where(codes < 0, np.float32(0), chances)
        if self.prior is None:
            return chances @ self.places
        classes = np.arange(len(self.prior), dtype=np.float32)[None]
        named = 0 * chances.sum(axis=1, keepdims=True)
        for voter in range(len(self.voters)):
            named = xp.maximum(named, (codes[:, voter : voter + 1] == classes) * chances[:, voter : voter + 1])
        unnamed = xp.where(named > 0, np.float32(0), self.prior[None]) + 1e-12
        rest = xp.maximum(1 - named.sum(axis=1, keepdims=True), LEAST_UNNAMED)
        # What a vote has not earned goes to the others, but makes none of them likelier than its prior.
        belief = named + unnamed * xp.minimum(rest / unnamed.sum(axis=1, keepdims=True), 1)
        return belief / belief.sum(axis=1, keepdims=True)


def linear_inputs(values: Array) -> Array:
    xp = values.__array_namespace__()
    gaps = xp.isnan(values)
    amounts = xp.where(gaps, 0, xp.minimum(xp.maximum(values, -LINEAR_REACH), LINEAR_REACH))
    ones = gaps.sum(axis=1, keepdims=True) >= 0
    return xp.concat([part.astype(np.float32) for part in (amounts, gaps, ones)], axis=1)


@dataclasses.dataclass(frozen=True, eq=False)
class CascadeModel(Model):
    kind = "cascade"

    order: np.ndarray  # the numbers of the tests
    stages: tuple[Predictor, ...]  # one for each beginning of the order, the empty one included
    prices: np.ndarray  # what each test of the order cost in training
    lambdas: np.ndarray  # rising
    thresholds: np.ndarray  # [lambdas, tests in the order]: a case buys the next test while its risk is above this

    def lambda_range(self) -> tuple[float, float]:
        return float(self.lambdas[0]), float(self.lambdas[-1])

    def decide(self, case: Case, lambda_: Any) -> Choice:
        """A test that cannot be had is passed over, and counts as a gap from then on."""
        problem, count = case.rules.problem, len(case.values)
        upcoming, probabilities = _upcoming(self.order, case), _staged_belief(self.order, self.stages, case)

        # A price that has changed since training acts on its own test as a change of λ would.
        test, each = np.append(self.order, 0)[upcoming], np.arange(count)
        level = lambda_ * (case.prices[each, test] + 1e-30) / (np.append(self.prices, 1)[upcoming] + 1e-30)
        nearest = np.abs(np.log(self.lambdas + 1e-30)[None] - np.log(level + 1e-30)[:, None]).argmin(axis=1)
        limits = np.pad(self.thresholds, ((0, 0), (0, 1)), constant_values=np.inf)
        risks = problem.target.risks(probabilities)
        goes_on = risks.min(axis=1) > limits[nearest, upcoming]
        return Choice(np.where(goes_on, problem.terminal_count + test, risks.argmin(axis=1)), probabilities)


@dataclasses.dataclass(frozen=True, eq=False)
class PanelModel(GreedyModel):
    """A cascade that never stops early. The earlier stages serve a case that is under way, or that is cut short."""

    kind = "panel"
    uses_lambda = False

    order: np.ndarray
    stages: tuple[Predictor, ...]

    def predict(self, case: Case) -> np.ndarray:
        return case.rules.problem.target.logits(_staged_belief(self.order, self.stages, case))

    def acquire(self, case: Case, lambda_: float) -> np.ndarray:
        return priorities(self.order, case)


def _upcoming(order: np.ndarray, case: Case) -> np.ndarray:
    """Returns each case's first place in the order whose test may be bought, or one past the last."""
    return np.pad(case.legal_tests[:, order], ((0, 0), (0, 1)), constant_values=True).argmax(axis=1)


def _staged_belief(order: np.ndarray, stages: tuple[Predictor, ...], case: Case) -> np.ndarray:
    """Asks for each case the predictor of the last test that it has reached."""
    reached = (case.seen[:, order] * np.arange(1, len(order) + 1)).max(axis=1, initial=0)
    stage = np.minimum(reached, _upcoming(order, case))
    values = np.where(case.known, case.values, np.float32(np.nan))
    belief = np.zeros((len(values), case.rules.problem.target.head_size))
    for number in np.unique(stage).tolist():
        belief[stage == number] = stages[number].belief(values[stage == number])
    return belief
