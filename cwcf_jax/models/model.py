"""The interface of a trained model: `decide(case, λ)`."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cwcf_jax.models import serialisation
from cwcf_jax.models.serialisation import Stored
from cwcf_jax.problem.rules import Array, Case, Rules


class Choice(NamedTuple):
    """A model's next action in each of a batch of cases."""

    action: Array  # [cases], legal
    probabilities: Array  # [cases, classes]: the belief. In a batch of several, those of cases that go on are not read.
    logits: Array | None = None  # [cases, classes], uncalibrated; by default, the logarithm of the probabilities
    ranking: Array | None = None  # [cases, tests]: higher is preferred, and −inf is never wanted
    gains: Array | None = None  # [cases, tests]: the error cost that buying a test, and going on from there, saves
    cache: tuple[Array, ...] | None = None  # each [cases, ...]; it comes back as the next step's `case.cache`
    tests: Array | None = None  # [cases, tests]: a whole round's order, with the test in `action` among them


class Model(serialisation.Storable, abc.ABC):
    """Decides what to buy next, and when to stop and classify.

    A dataclass whose fields are arrays, numbers, text, other models, and lists, tuples and dicts of those can be
    saved as it is. Any other model overrides `to_stored` and `from_stored`.

    Attributes:
      traceable: whether `decide` also runs on JAX tracers, so that a learner's evaluations can be compiled.
      uses_lambda: whether its actions depend on λ. If not, one rollout scores it for every λ.
    """

    traceable: ClassVar[bool] = False
    uses_lambda: ClassVar[bool] = True

    @property
    def holds_rows(self) -> bool:
        """Whether training rows can be read from it. By default, whether that is so of a model that it contains."""
        return _any_holds_rows(vars(self))

    @abc.abstractmethod
    def decide(self, case: Case, lambda_: Array) -> Choice:
        """Returns the next action in each of a batch of cases."""

    def start(self, case: Case) -> tuple[Array, ...] | None:
        """Returns the cache of new cases, for a model that keeps one."""
        return None

    def belief(self, logits: Array) -> Array | None:
        """Returns the probabilities for its own logits, if `Method.calibrated` may change them."""
        return None

    def lambda_range(self) -> tuple[float, float] | None:
        """Returns the least and greatest λ that it was trained on, if that is more than the run's own."""
        return None

    def attention(self, case: Case) -> dict[str, list[float]] | None:
        """Returns each known column's weights in a batch of one case, for a model with attention."""
        return None

    def to_stored(self) -> Stored:
        """Returns its settings as JSON, and its arrays by name."""
        return serialisation.store_fields(self)

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        return cls(**serialisation.restore_fields(entry, arrays, rules))


def _any_holds_rows(part: Any) -> bool:
    if isinstance(part, Mapping):
        part = list(part.values())
    if isinstance(part, list | tuple):
        return any(map(_any_holds_rows, part))
    return isinstance(part, Model) and part.holds_rows


class GreedyModel(Model):
    """A predictor and an acquirer. It buys the legal test with the highest score, as long as that is above 0."""

    @abc.abstractmethod
    def predict(self, case: Case) -> Array:
        """Returns the class logits [cases, classes], from what is known so far."""

    @abc.abstractmethod
    def acquire(self, case: Case, lambda_: Array) -> Array:
        """Returns a score [cases, tests], such as each test's expected gain less λ × its price."""

    def decide(self, case: Case, lambda_: Array) -> Choice:
        xp, problem = case.seen.__array_namespace__(), case.rules.problem
        ranking = xp.where(case.legal_tests, self.acquire(case, lambda_), -xp.inf)
        buys = ranking.max(axis=1) > 0
        if xp is np and len(buys) > 1:  # A predictor may be slow, and is needed only where a case ends.
            logits = np.zeros((len(buys), problem.target.head_size))
            if len(ending := np.flatnonzero(~buys)):
                logits[ending] = self.predict(case.take(ending))
        else:
            logits = xp.asarray(self.predict(case))
        probabilities = problem.target.belief(logits)
        answer = problem.target.best_ending(probabilities)
        action = xp.where(buys, problem.terminal_count + ranking.argmax(axis=1), answer)
        return Choice(action, probabilities, logits, ranking)


def whole_round(case: Case, ranking: np.ndarray) -> np.ndarray:
    """Returns as many of the tests with a `ranking` [cases, tests] above 0 as one round allows, the highest first."""
    order, each = np.zeros_like(case.seen), np.arange(len(ranking))
    while (wanted := case.may_join(order) & (ranking > 0)).any():
        best = np.where(wanted, ranking, -np.inf).argmax(axis=1)
        order[each, best] |= wanted[each, best]
    return order
