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
    """Results of one column on which the policy, if it had to decide at once, would give another answer."""

    column: str
    results: str  # such as "above 6.1" or "one of 'a', 'b'"
    label: Label | None  # that answer; None is a referral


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
      gain: the error cost that buying it is expected to save; under 0/1 errors, the gain in accuracy. None for a
        free test, for one that only an external classifier needs, and from a method that does not estimate it.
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
      label: the predicted class. For a referred case, the best guess.
      cost: what the tests cost, in the unit of the prices.
      probabilities: by class, in the order of `Policy.classes`.
      tests: the names of the tests that were bought, in order.
      bill: what each of them cost.
      warnings: the values behind it that are unlike anything in the training rows, and stakes that are.
      rounds: the tests by round.
      referred: whether the case goes to a person.
      explored: whether it bought all that the rules allow, for the logs.
      unavailable: the tests that could not be had, in whole or in part.
      reason: under a sensitivity floor, why the case was flagged if it had to leave its certified path.
    """

    label: Label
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

    @property
    def effects(self) -> dict[str, float]:
        """By test, how far its result moved the probability of `label`, given the results before it."""
        return dict(self._deferred("_effects"))

    def to_json(self) -> str:
        """Returns one line of a log. Add the key `label` to it once the true class is known."""
        return json.dumps(self._deferred("_line"), default=text.storable)
