"""Models that hold another to the purchases with which a promise was met, whatever today's terms are."""

import dataclasses
import enum
from typing import Any

import numpy as np

from cwcf_jax.models.model import Choice, Model, whole_round
from cwcf_jax.models.protocol import ProtocolModel
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Case, Rules, step


class Departure(enum.IntEnum):
    """Why a case was not answered as on its certified path."""

    NONE = 0
    UNAVAILABLE = 1
    BUDGET = 2
    KNOWN = 3
    DEADLINE = 4


_CAUSES = {
    Departure.UNAVAILABLE: "it needs {!r}, which gave no result",
    Departure.BUDGET: "it needs {!r}, which the budget does not cover",
    Departure.KNOWN: "{!r} was known beforehand, and speaks for it",
    Departure.DEADLINE: "it needs {!r}, whose result would come after the deadline",
}


def safe_answer(problem: Problem) -> int:
    """Returns the action that misses no positive case: a referral if there is one, or else the positive class."""
    return len(problem.classes) if problem.has_referral else problem.positive or 0


def reason(problem: Problem, action: int, cause: str) -> str:
    answer = "referred" if action == len(problem.classes) else f"answered as {problem.classes[action]!r}"
    return f"{answer} under the sensitivity floor, since {cause}"


@dataclasses.dataclass(frozen=True, eq=False)
class CertifiedPath(Model):
    """Plays `model` under the terms of training, and gives the safe answer to a case that cannot follow it.

    A value that is known beforehand is shown to `model` only once it asks for it. So every case is either answered
    as it was when the floor was certified, or flagged.

    Attributes:
      rules: those of training.
      gapless: [columns], which never had a gap in training.
      absent: [columns], which are out of service. Their NaN is no gap that the model has learned to read.
    """

    model: Model
    rules: Rules
    gapless: np.ndarray
    absent: np.ndarray

    def decide(self, case: Case, lambda_: Any) -> Choice:
        lacking = self.absent | (np.isnan(case.values) & self.gapless)
        values = np.where(lacking, np.float32(0), case.values)
        path, choice, wanted, lost = self._follow(case, values, lacking, lambda_)

        needed = wanted & ~case.seen
        blocked = np.where(lost.any(axis=1, keepdims=True), lost, needed & case.closed)
        departure = np.where(blocked.any(axis=1), Departure.UNAVAILABLE, Departure.NONE)
        if case.terms.budget is not None or case.terms.deadline is not None:
            beyond = needed & ~whole_round(case, needed.astype(float)) & ~blocked.any(axis=1, keepdims=True)
            departure[beyond.any(axis=1)] = Departure.BUDGET
            if case.terms.deadline is not None:
                in_time = whole_round(case.replace(terms=case.terms._replace(budget=None)), needed.astype(float))
                late = beyond & ~in_time
                departure[late.any(axis=1)] = Departure.DEADLINE
                beyond = np.where(late.any(axis=1, keepdims=True), late, beyond)
            blocked = blocked | beyond

        problem = self.rules.problem
        action = np.where(needed.any(axis=1), problem.terminal_count + needed.argmax(axis=1), choice.action)
        action = np.where(departure, safe_answer(problem), action)
        probabilities = choice.probabilities
        unasked = case.seen & ~path.seen
        cleared = (action < problem.terminal_count) & ~problem.classification.is_flagged(action) & unasked.any(axis=1)
        if cleared.any():
            whole = path.replace(values=values, seen=case.seen, closed=np.ones_like(case.closed), cache=None)
            informed = self.model.decide(whole.replace(cache=self.model.start(whole)), lambda_)
            flagged = cleared & problem.classification.is_flagged(informed.action)
            action = np.where(flagged, informed.action, action)
            probabilities = np.where(flagged[:, None], informed.probabilities, probabilities)
            departure[flagged] = Departure.KNOWN
            blocked[flagged] = unasked[flagged]

        position = path.seen, path.spent, path.rounds, *(path.used or {}).values()
        cache = departure, blocked.argmax(axis=1), wanted, *position, *(choice.cache or ())
        order = None if choice.tests is None else needed & (action >= problem.terminal_count)[:, None]
        return Choice(action, probabilities, choice.logits, None, choice.gains, cache, order)

    def reasons(self, choice: Choice) -> np.ndarray:
        """Returns [cases]: a sentence for each case that left its path in this choice, and None for the others."""
        assert choice.cache is not None
        (departure, test, *_), problem = choice.cache, self.rules.problem
        found = np.full(len(departure), None, object)
        for row in np.flatnonzero(departure):
            cause = _CAUSES[departure[row]].format(problem.tests[test[row]].name)
            found[row] = reason(problem, int(choice.action[row]), cause)
        return found

    def _follow(
        self, case: Case, values: np.ndarray, lacking: np.ndarray, lambda_: Any
    ) -> tuple[Case, Choice, np.ndarray, np.ndarray]:
        """Goes along the path as far as the real `case` has results.

        Returns:
          The path's case, the model's choice there, the tests [cases, tests] that it wants, and those that it has
          read although they lack a result.
        """
        if case.cache:
            _, _, wanted, seen, spent, rounds, *cache = case.cache
            used = case.used and {name: cache.pop(0) for name in case.used}
            path = self.rules.case(values, seen, spent).replace(rounds=rounds, used=used, cache=tuple(cache) or None)
        else:
            path = self.rules.case(values)
            path = path.replace(cache=self.model.start(path))
            wanted = np.zeros_like(case.seen)
        arrived = ~(wanted & ~case.seen).any(axis=1, keepdims=True)
        while True:
            path = step(path, wanted & arrived, values)
            choice = self.model.decide(path, lambda_)
            path = path.replace(cache=choice.cache)
            wanted = path.orders(choice.action) if choice.tests is None else choice.tests
            read = self.model.columns_read(path) if isinstance(self.model, ProtocolModel) else path.known
            lost = (read & lacking)[:, self.rules.columns_of_test].any(axis=-1)
            arrived = ~(wanted & ~case.seen | lost).any(axis=1, keepdims=True)
            if not (wanted & arrived).any():
                return path, choice, wanted, lost


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedPrices(Model):
    """Lets `model` choose at the prices of training, its `rules`, among the tests that today's limits allow."""

    model: Model
    rules: Rules

    def start(self, case: Case) -> tuple[Any, ...] | None:
        return self.model.start(case)

    def decide(self, case: Case, lambda_: Any) -> Choice:
        terms = self.rules.terms._replace(may_hand_over=case.legal_endings[:, -1], deadline=case.terms.deadline)
        trained = case.replace(rules=self.rules, terms=terms)
        if case.terms.budget is None:
            return self.model.decide(trained, lambda_)
        spent = self.rules.case(case.values).bill(case.paid)
        too_dear = case.ticks > (case.terms.budget - case.spent)[:, None]
        choice = self.model.decide(trained.replace(spent=spent, closed=case.closed | too_dear), lambda_)
        if choice.tests is None:
            return choice
        return choice._replace(tests=whole_round(case, choice.tests + 1.0 * case.orders(choice.action)))
