"""How a belief is served under each kind of target: as probabilities, numbers with intervals, or a bought answer."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.problem.answers import OpenAnswers
from cwcf_jax.problem.numbers import Estimates, Numbers
from cwcf_jax.problem.rules import Terms
from cwcf_jax.problem.scores import Record, Score
from cwcf_jax.runtime import intervals
from cwcf_jax.runtime.ledger import Ledger
from cwcf_jax.runtime.saved import SavedPolicy


class Setting(NamedTuple):
    """What chooses an interval's factors."""

    lambda_: float
    level: Any  # the λ at which the model decides, which stakes move; a number or [cases]
    cautious: Any  # a flag, or one for each case


class Serving:
    """Serves classes, and any target from outside the package. Predictions and beliefs are batches of cases."""

    def __init__(self, saved: SavedPolicy) -> None:
        self._saved = saved
        self._target: Any = saved.problem.target

    def probabilities(self, belief: np.ndarray, answers: Mapping[str, Any]) -> dict[Any, float]:
        """Returns those of one case, whose raw values by column are `answers`."""
        return dict(zip(self._target.classes, belief[0].tolist(), strict=False))

    def numbers(self, belief: np.ndarray, setting: Callable[[], Setting]) -> dict[str, Any]:
        """Returns one case's `value` and `interval`, if it has such. Only then is its `setting` worked out."""
        return {}

    def answer(self, prediction: np.ndarray, belief: np.ndarray, answers: Mapping[str, Any]) -> dict[str, Any]:
        """Returns one case's `label`, and its `voter` if it has one."""
        return {"label": self._target.answers(prediction, belief)[0]}

    def logged(self, decision: Any, belief: np.ndarray, setting: Callable[[], Setting]) -> dict[str, Any]:
        """Returns the keys that end a line of the log."""
        return {"probabilities": [round(share, 6) for share in belief[0].tolist()]}

    def effects(self, decision: Any, beliefs: np.ndarray) -> list[Any]:
        """Returns how far each of a case's successive `beliefs` is from the one before."""
        entry = self._target.classes.index(decision.label) if self._target.classes else 0
        return list(np.diff(beliefs[:, entry]).tolist())

    def columns(self, prediction: np.ndarray, belief: np.ndarray, setting: Setting, answers: Any) -> dict[str, Any]:
        """Returns the fields of `Predictions` that depend on the target. `answers` is [cases, voters], as written."""
        classes, labels = self._target.classes, self._target.answers(prediction, belief)
        is_mixed = len(set(map(type, classes))) > 1
        label = np.array(labels, object if is_mixed else np.array([*classes, *labels[:1]]).dtype)
        return {"label": label, "probabilities": belief[:, : len(classes)], "classes": classes}

    def scores(self, record: Record, setting: Setting) -> Score:
        """Returns the figures that depend on what the policy promises, beside the target's own."""
        return {}


class _Numbers(Serving):
    def numbers(self, belief: np.ndarray, setting: Callable[[], Setting]) -> dict[str, Any]:
        spans = self._target.decode(np.concatenate(self._ends(belief, setting()))).T.tolist()
        (value,) = self._target.answers(Estimates.of(belief).value)
        return {"value": value, "interval": self._named(list(map(tuple, spans)))}

    def logged(self, decision: Any, belief: np.ndarray, setting: Callable[[], Setting]) -> dict[str, Any]:
        spans = decision.interval.values() if isinstance(decision.interval, dict) else [decision.interval]
        finite = [[end if math.isfinite(end) else None for end in span] for span in spans]
        return {"interval": self._named(finite)} | ({"cautious": True} if setting().cautious else {})

    def effects(self, decision: Any, beliefs: np.ndarray) -> list[Any]:
        return list(map(self._named, np.diff(self._target.decode(Estimates.of(beliefs).value), axis=0).tolist()))

    def columns(self, prediction: np.ndarray, belief: np.ndarray, setting: Setting, answers: Any) -> dict[str, Any]:
        values = self._target.decode(prediction)
        spans = self._target.decode(np.stack(self._ends(belief, setting), axis=1))
        return {
            "label": values[:, 0] if values.shape[1] == 1 else values,
            "probabilities": belief[:, :0],
            "classes": (),
            "value": self._named(list(values.T)),
            "interval": self._named(list(np.moveaxis(spans, -1, 0))),
        }

    def scores(self, record: Record, setting: Setting) -> Score:
        assert record.belief is not None
        return intervals.scores(self._target, record, *self._ends(record.belief, setting))

    def _ends(self, belief: np.ndarray, setting: Setting) -> tuple[np.ndarray, np.ndarray]:
        belief = belief.astype(np.float64)  # A session's float32 would round the ends otherwise than a batch does.
        level = setting.lambda_ if np.ndim(setting.level) else setting.level
        usual = intervals.ends(self._target, factors(self._saved, setting.lambda_), belief)
        cautious = intervals.ends(self._target, factors(self._saved, float(level), cautious=True), belief)
        low, high = np.where(np.reshape(setting.cautious, (-1, 1)), cautious, usual)
        return low, high

    def _named(self, each: list[Any]) -> Any:
        return each[0] if len(each) == 1 else dict(zip(self._target.names, each, strict=True))


class _OpenAnswers(Serving):
    def probabilities(self, belief: np.ndarray, answers: Mapping[str, Any]) -> dict[Any, float]:
        chances = zip(self._target.voters, belief[0].tolist(), strict=True)
        return {voter: chance for voter, chance in chances if answers.get(voter) is not None}

    def answer(self, prediction: np.ndarray, belief: np.ndarray, answers: Mapping[str, Any]) -> dict[str, Any]:
        (voter,) = self._target.answers(prediction)
        return {"label": answers.get(voter), "voter": voter}

    def logged(self, decision: Any, belief: np.ndarray, setting: Callable[[], Setting]) -> dict[str, Any]:
        return {"voter": decision.voter} | super().logged(decision, belief, setting)

    def effects(self, decision: Any, beliefs: np.ndarray) -> list[Any]:
        return list(np.diff(beliefs.max(axis=1)).tolist())

    def columns(self, prediction: np.ndarray, belief: np.ndarray, setting: Setting, answers: Any) -> dict[str, Any]:
        chosen = np.arange(len(prediction)), prediction - 1
        return {
            "label": np.where(prediction > 0, answers[chosen], np.array(None)),
            "probabilities": belief,
            "classes": (),
            "voter": np.array(self._target.answers(prediction), object),
            "probability": np.where(prediction > 0, belief[chosen], 0.0),
        }


def serving(saved: SavedPolicy) -> Serving:
    return _KINDS.get(saved.problem.target.name, Serving)(saved)


_KINDS = {Numbers.name: _Numbers, OpenAnswers.name: _OpenAnswers}


def factors(saved: SavedPolicy, lambda_: float, cautious: bool = False) -> intervals.Factors:
    """Returns the factors of a policy for numbers. One whose run has not ended has unbounded intervals."""
    target = saved.problem.target
    assert isinstance(target, Numbers)
    if not (saved.promise and saved.promise.intervals):
        return (intervals.UNBOUNDED,) * len(target.names)
    return saved.promise.intervals.at(lambda_, cautious)


def has_other_terms(saved: SavedPolicy, terms: Terms, stakes: Any) -> bool:
    """Whether prices, limits or `stakes`, which are None, a number or [rows], are not those of training."""
    given: Any = terms._replace(may_hand_over=np.True_)
    if saved.is_repriced or not all(map(np.array_equal, given, list[Any](saved.as_trained.rules.terms))):
        return True
    if saved.promise and saved.promise.has_stakes:
        return stakes is None
    return stakes is not None and bool(np.any(stakes != 1))


def setting_of_rows(
    saved: SavedPolicy,
    encoded: np.ndarray,
    lambda_: float | None = None,
    budget: float | None = None,
    unavailable: Collection[str] = (),
    stakes: np.ndarray | None = None,
    deadline: float | None = None,
) -> Setting:
    """Returns that of rows which `rollout.classify` plays with the same arguments."""
    lambda_ = saved.promised(lambda_)[0]
    if not isinstance(saved.problem.target, Numbers):
        return Setting(lambda_, lambda_, False)
    lacks_a_result = (np.isnan(encoded) & saved.gapless).any(axis=1)
    is_changed = bool(unavailable) or has_other_terms(saved, saved.terms(budget, deadline), stakes)
    return Setting(lambda_, saved.at_stakes(lambda_, stakes)[1], lacks_a_result | is_changed)


def has_left_its_path(ledger: Ledger, beforehand: Collection[str], outages: Collection[str]) -> bool:
    """Whether a case was stopped, lacks a result or knew priced columns `beforehand`, as no held-out row did."""
    saved, rules = ledger.saved, ledger.saved.rules
    gaps = {column for column, answer in ledger.answers.items() if answer is None}
    told = [column for column in beforehand if not (rules.gaps_are_known and column in gaps)]
    return bool(
        ledger.stopped
        or outages
        or any(values is None for _, values in ledger.history)
        or any(saved.gapless[saved.position[column]] for column in gaps)
        or not all(rules.free[rules.test_of_column[saved.position[column]]] for column in told)
    )
