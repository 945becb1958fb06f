"""What a session gives its caller: questions, and then a decision."""

import dataclasses
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.problem import Label
from cwcf_jax.problem.schema import Strange


class Change(NamedTuple):
    """Results of one column on which the policy, if it had to decide at once, would give another answer.

    For numbers, each is one result and the value that it would lead to.
    """

    column: str
    results: str  # such as "above 6.1" or "one of 'a', 'b'"
    label: Any  # that answer, or None for a referral; for open answers, the column whose answer it would be


class _Deferring:
    """Holds functions for what few callers want, so that a session's step does not pay for them."""

    def _defer(self, **makers: Callable[[], Any]) -> None:
        """A maker that is named after a field takes that field's place until it is read."""
        for name in makers:
            vars(self).pop(name, None)
        vars(self)["_makers"] = makers

    if not TYPE_CHECKING:  # A checker would take any misspelt attribute for a deferred one.

        def __getattr__(self, name: str) -> Any:
            return self._deferred(name) if name in vars(self).get("_makers", ()) else self.__getattribute__(name)

    def _deferred(self, name: str) -> Any:
        if (make := vars(self).get("_makers", {}).get(name)) is not None and name not in vars(self):
            vars(self)[name] = make()
        if name not in vars(self):
            raise CwcfError(f"this {type(self).__name__} was not made by a session of this release")
        return vars(self)[name]

    def __getstate__(self) -> dict[str, Any]:
        made = {name: self._deferred(name) for name in vars(self).get("_makers", ())}
        return {name: value for name, value in vars(self).items() if name != "_makers"} | made


@dataclasses.dataclass(frozen=True)
class Question(_Deferring):
    """A test that the policy wants.

    Attributes:
      test: its name.
      columns: the values that it should bring.
      price: what it costs now, after any set-up that has been paid.
      gain: the loss that buying it is expected to save: under 0/1 errors the gain in accuracy, and under `squared`
        that in R². None for a free test, for one that only an external classifier needs, and from a method that
        does not estimate it.
      runners_up: the tests that the policy ranks next.
    """

    test: str
    columns: tuple[str, ...]
    price: float
    gain: float | None
    runners_up: tuple["Question", ...] = dataclasses.field(default_factory=tuple)

    @property
    def would_change(self) -> tuple[Change, ...]:
        """The results that would change the answer by themselves. None may, if the test is for what it leads to."""
        return tuple(self._deferred("_would_change"))


@dataclasses.dataclass(frozen=True)
class Decision(_Deferring):
    """The outcome for one case.

    Attributes:
      label: the predicted class, which for a referred case is the best guess. For numbers it is `value`. For open
        answers it is one that was bought, as it was given, or None if there is none.
      cost: what the tests cost, in the unit of the prices.
      probabilities: by class, in the order of `Policy.classes`; empty for numbers. For open answers, the chance
        that each one that was bought is right, by its column.
      tests: the names of the tests that were bought, in order.
      bill: what each of them cost.
      warnings: the values behind it that are unlike anything in the training rows, and stakes that are.
      rounds: the tests by round.
      referred: whether the case goes to a person.
      explored: whether it bought all that the rules allow, for the logs.
      unavailable: the tests that could not be had, in whole or in part.
      reason: under a sensitivity floor, why the case was flagged if it had to leave its certified path.
      value: the predicted number, in the label's unit; a dict by name for several.
      interval: the (low, high) that holds the truth in the promised share of cases; a dict by name for several.
      voter: for open answers, the column whose answer `label` is.
      seconds: the listed time of its tests, if the price list has times.
    """

    label: Any
    cost: float
    probabilities: dict[Label, float]
    tests: tuple[str, ...]
    bill: dict[str, float]
    warnings: tuple[Strange, ...] = ()
    rounds: tuple[tuple[str, ...], ...] = ()
    referred: bool = False
    explored: bool = False
    unavailable: tuple[str, ...] = ()
    reason: str | None = None
    value: Any = None
    interval: Any = None
    voter: str | None = None
    seconds: float | None = None

    @property
    def probability(self) -> float | None:
        """The chance that `label` is right. None for numbers, and if no open answer was bought."""
        return self.probabilities.get(self.voter or self.label) if self.probabilities else None

    @property
    def effects(self) -> dict[str, Any]:
        """By test, how far its result moved the probability of `label`, given the results before it.

        For numbers it is the change in `value`, and for open answers that in the chance of the best one so far.
        """
        return dict(self._deferred("_effects"))

    def to_json(self) -> str:
        """Returns one line of a log. Add the key `label` to it once the truth is known."""
        return json.dumps(self._deferred("_line"), default=text.storable)

    def _outcome(self) -> dict[str, Any]:
        always = {name: getattr(self, name) for name in ("referred", "explored", "cost", "unavailable")}
        optional = {"reason": self.reason, "seconds": self.seconds}
        return {"prediction": self.label} | always | {name: one for name, one in optional.items() if one is not None}
