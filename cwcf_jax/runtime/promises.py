"""What a policy was made to meet, a sensitivity floor, a mean budget or coverage, and under which terms it holds."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem.problem import Test
from cwcf_jax.problem.scores import amount
from cwcf_jax.runtime.intervals import Intervals

BUDGET_MARGIN = 2.33  # standard errors: as many new rows then overspend one time in twenty
_TERMS = ("sensitivity", "confidence", "guarantee", "mean_budget", "coverage")
_WAY_OUT = "retrain under these terms, or choose another λ, for which nothing is promised"


class Spend(NamedTuple):
    """What the validation rows spent at one λ, at the prices of training."""

    lambda_: float
    mean: float
    standard_error: float
    rows: int
    shares: Sequence[float]  # [tests]: the mean units bought, which without a `per` is the share of cases
    deviations: Sequence[float] = ()  # [tests]: of those units, if any test has a `per`

    def at_most(self, rises: np.ndarray) -> float:
        """Returns a bound on the mean spend of the same purchases, once each test is dearer by `rises` [tests]."""
        shares = np.array(self.shares)
        deviations = np.array(self.deviations) if self.deviations else np.sqrt(shares * (1 - shares))
        standard_error = self.standard_error + deviations @ np.abs(rises) / math.sqrt(self.rows)
        return float(self.mean + shares @ rises + BUDGET_MARGIN * standard_error)


@dataclasses.dataclass(frozen=True)
class Promise:
    """What a policy's run was asked to meet.

    Attributes:
      lambda_: the one λ for which a floor or a mean budget is promised. Coverage is promised at every λ.
      met: whether the run met its floor and its mean budget.
      sensitivity: the floor on the recall of the positive class, if there is one.
      confidence: how sure it is that the floor holds.
      guarantee: of the floor or the coverage: `exact` or `approximate`, or None if the rows did not bear it out.
      mean_budget: the most to spend on average, if that was limited.
      has_stakes: whether it was met with each case's own stakes.
      coverage: the share of true numbers that the intervals hold, if the label is a number.
    """

    lambda_: float
    met: bool
    sensitivity: float | None = None
    confidence: float | None = None
    guarantee: str | None = None
    mean_budget: float | None = None
    has_stakes: bool = False
    spends: tuple[Spend, ...] = dataclasses.field(default=(), repr=False)  # at each λ that may take its place, rising
    coverage: float | None = None
    intervals: Intervals | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def of(
        cls,
        chosen: Mapping[str, Any],
        has_stakes: bool,
        spends: Sequence[Spend] = (),
        intervals: Intervals | None = None,
    ) -> Self | None:
        """Returns the promise in a result's `chosen`, if there is one."""
        if "met" not in chosen and intervals is None:
            return None
        terms: dict[str, Any] = {name: chosen.get(name) for name in _TERMS}
        terms |= {"spends": tuple(spends), "intervals": intervals}
        return cls(chosen["lambda"], chosen.get("met", True), has_stakes=has_stakes, **terms)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        intervals = Intervals.from_json(stored["intervals"]) if stored.get("intervals") else None
        spends = tuple(Spend(*spend) for spend in stored["spends"])
        return dataclasses.replace(cls(**stored), spends=spends, intervals=intervals)

    def __str__(self) -> str:
        """Names the limits that hold at `lambda_` alone or, if there is none, the coverage."""
        parts = [f"a sensitivity of {self.sensitivity:g}"] if self.sensitivity else []
        parts += [] if self.mean_budget is None else [f"a mean budget of {self.mean_budget:g}"]
        return " and ".join(parts) or f"a coverage of {self.coverage}"

    def elsewhere(self, lambda_: float) -> Self | None:
        """Returns what is left of it at another λ, which is the coverage alone."""
        if self.coverage is None:
            return None
        return dataclasses.replace(self, lambda_=lambda_, met=True, mean_budget=None, spends=())

    @property
    def kept(self) -> dict[str, float]:
        """The limits that a case is held to. An uncertified floor still makes the answers safer, so it counts."""
        limits = {"sensitivity": self.sensitivity, "mean_budget": self.mean_budget if self.met else None}
        return {name: limit for name, limit in limits.items() if limit is not None}

    def at_prices(self, trained: Sequence[Test], today: Sequence[Test]) -> Self:
        """Returns the promise at the lowest λ whose purchases keep the mean budget at today's prices, or refuses."""
        if (budget := self.kept.get("mean_budget")) is None or trained is today:
            return self
        pairs = zip(trained, today, strict=True)
        rises = np.array([max(new.price - old.price, new.later_price - old.later_price) for old, new in pairs])
        spends = [spend for spend in self.spends if spend.lambda_ >= self.lambda_]
        is_bought = np.array(self.spends[0].shares) > 0 if self.spends and spends[0] is self.spends[0] else True
        if not (is_bought & (rises > 0)).any():
            return self
        for spend in spends:
            if spend.at_most(rises) <= budget:
                return dataclasses.replace(self, lambda_=spend.lambda_)
        least = f", as it would spend up to {amount(spends[-1].at_most(rises))}" if spends else ""
        raise self.refusal(f"at these prices{least}")

    def check_stakes(self, stakes: Any) -> None:
        """Refuses stakes, which are None, a number or [rows], that would void the promise."""
        if not self.kept:
            return
        if self.has_stakes:
            if stakes is None:
                raise self.refusal("without each case's own stakes, which it was trained with")
        elif stakes is not None and np.any(stakes != 1 if self.sensitivity else stakes > 1):
            raise self.refusal("at other stakes" if self.sensitivity else "at stakes above 1")

    def refusal(self, terms: str) -> CwcfError:
        return CwcfError(f"the policy promises {self}, and cannot keep to that {terms}; {_WAY_OUT}")
