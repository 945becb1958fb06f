"""One case, one question at a time."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.models.model import Choice
from cwcf_jax.problem import text
from cwcf_jax.problem.encoding import Strange
from cwcf_jax.problem.problem import Label
from cwcf_jax.problem.rules import Case, step
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.saved import SavedPolicy

FORMAT = 1
RUNNERS_UP = 3
BLANK, UNAVAILABLE = "blank", "unavailable"
External = Callable[[dict[str, Any]], Label]


@dataclasses.dataclass(frozen=True)
class Question:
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
    runners_up: tuple["Question", ...] = ()


@dataclasses.dataclass(frozen=True)
class Decision:
    """The outcome for one case.

    Attributes:
      label: the predicted class.
      cost: what the tests cost, in the unit of the prices.
      probabilities: by class, in the order of `Policy.classes`.
      tests: the names of the tests that were bought, in order.
      bill: what each of them cost.
      warnings: the values behind it that are unlike anything in the training rows.
    """

    label: Label
    cost: float
    probabilities: dict[Label, float]
    tests: tuple[str, ...]
    bill: dict[str, float]
    warnings: tuple[Strange, ...] = ()


@dataclasses.dataclass(eq=False)
class _State:
    case: Case  # a batch of one
    answers: dict[str, Any]  # by column, as given; None for a gap
    bill: dict[str, float]
    history: list[tuple[str, dict[str, Any] | None]]  # each test's answer, or None if it was unavailable
    handing_over: bool = False
    stopped: bool = False

    def copy(self) -> "_State":
        parts: dict[str, Any] = {name: getattr(self, name).copy() for name in ("answers", "bill", "history")}
        return dataclasses.replace(self, **parts)


class Session:
    """Make one with `Policy.start` or `Policy.resume`. A refused answer leaves it as it was."""

    def __init__(
        self,
        saved: SavedPolicy,
        lambda_: float | None,
        budget: float | None,
        known: Mapping[str, Any],
        unavailable: Iterable[str],
        external: External | None,
        history: Iterable[tuple[str, dict[str, Any] | None]] = (),
        handing_over: bool = False,
        stopped: bool = False,
    ) -> None:
        self._saved, self._problem, self._external = saved, saved.problem, external
        self._model, self._lambda = saved.serving(lambda_)
        self._rules = saved.rules
        terms = saved.terms(budget)._replace(may_hand_over=np.bool_(external is not None))
        self._budget = None if budget is None or budget == math.inf else float(budget)
        self._known = {saved.column(name, "known"): value for name, value in known.items()}
        self._unavailable = [saved.column(name, UNAVAILABLE) for name in unavailable]

        case = self._rules.case(np.zeros((1, len(self._problem.columns)), np.float32)).replace(terms=terms)
        state = _State(case, {}, {}, [], handing_over, stopped)
        self._record(state, dict.fromkeys(self._unavailable) | self._known)
        # What is known to be a gap was never paid for, so it is not a blank.
        self._unavailable += [column for column in self._known if state.answers[column] is None]
        self._known = {column: value for column, value in self._known.items() if state.answers[column] is not None}
        self._unavailable = [column for column in dict.fromkeys(self._unavailable) if column not in self._known]
        for number in {self._rules.test_of_column[saved.position[column]] for column in state.answers}:
            if not self._open_columns(state, number):
                has_value = any(column in self._known for column in self._problem.tests[number].columns)
                mask = "seen" if has_value else "closed"
                state.case = state.case.replace(**{mask: getattr(state.case, mask) | self._only(number)})
        for test, values in history:
            number = saved.test_number[test]
            if not (self._rules.free[number] or state.case.legal_tests[0, number]):
                raise ValueError(f"{test!r} could not have been ordered")
            self._enter(state, number, values)
        self._advance(state)

    @property
    def question(self) -> Question | None:
        """The test to answer next, or None once there is a decision."""
        return self._question

    @property
    def decision(self) -> Decision | None:
        """None while there is a question."""
        return self._decision

    @property
    def probabilities(self) -> dict[Label, float]:
        """By class, from what is known so far."""
        return dict(self._probabilities)

    @property
    def cost(self) -> float:
        """What has been spent so far."""
        return float(self._rules.money(self._state.case.spent[0]))

    @property
    def warnings(self) -> tuple[Strange, ...]:
        """The values so far that are an unseen category, or far outside the training range."""
        flags = (self._saved.encoding.strange(*answer) for answer in self._state.answers.items())
        return tuple(flag for flag in flags if flag)

    @property
    def attention(self) -> dict[str, list[float]] | None:
        """For a `joint` policy: the weight of each known column in each of the encoder's five reads."""
        return self._model.attention(self._state.case)

    def answer(self, value: Any) -> None:
        """Gives the result of the test in `question`, which is charged.

        Args:
          value: the raw value or, for several columns, a mapping with a value for each. None or "blank" says that
            the test brought no value. "unavailable" does what `skip` does. If the column has a category of either
            name, the category is meant.
        """
        columns = self._current().columns
        if isinstance(value, Mapping):
            given = {self._saved.column(name, "the answer"): entry for name, entry in value.items()}
            if set(given) != set(columns):
                raise CwcfError(f"the answer must have {text.listing(columns)}, but has {text.listing(given)}")
        elif len(columns) == 1 or value is None or self._word(columns[0], value):
            given = dict.fromkeys(columns, value)
        else:
            raise CwcfError(f"{self._current().test!r} needs a mapping with a value for {text.listing(columns)}")
        words = {column: self._word(column, entry) for column, entry in given.items()}
        if set(words.values()) == {UNAVAILABLE}:
            self.skip()
        else:
            self._answer({column: None if words[column] else entry for column, entry in given.items()})

    def skip(self) -> None:
        """Says that the test in `question` cannot be had. It is not charged, and the policy chooses again."""
        self._answer(None)

    def stop(self) -> None:
        """Buys nothing more, and decides on what is known."""
        if self._decision is None:
            self._advance(dataclasses.replace(self._state.copy(), stopped=True))

    def to_json(self) -> str:
        """The whole state, for `Policy.resume`. It holds the case's raw values."""
        state = {
            "format": FORMAT,
            "policy": self._saved.fingerprint,
            "lambda": self._lambda,
            "budget": self._budget,
            "known": self._known,
            "unavailable": self._unavailable,
            "history": self._state.history,
            "handing_over": self._state.handing_over,
            "stopped": self._state.stopped,
        }
        return json.dumps(state, default=text.storable)

    def _current(self) -> Question:
        if self._question is None:
            raise CwcfError("the session has ended; its result is `decision`")
        return self._question

    def _word(self, column: str, value: Any) -> str | None:
        word = text.key(value)
        return word if word in (BLANK, UNAVAILABLE) and not self._saved.encoding.knows(column, word) else None

    def _answer(self, values: dict[str, Any] | None) -> None:
        state = self._state.copy()
        self._enter(state, self._saved.test_number[self._current().test], values)
        self._advance(state)

    def _record(self, state: _State, answers: Mapping[str, Any]) -> None:
        encoded = np.array([self._saved.encoding.encode(column, raw) for column, raw in answers.items()])
        state.answers |= {
            column: None if gap else answers[column] for column, gap in zip(answers, np.isnan(encoded), strict=True)
        }
        positions, values = [self._saved.position[column] for column in answers], state.case.values.copy()
        values[0, positions] = self._saved.scaling.apply(encoded.astype(np.float32), positions)
        state.case = state.case.replace(values=values)

    def _enter(self, state: _State, number: int, values: dict[str, Any] | None) -> None:
        test, columns = self._problem.tests[number], self._open_columns(state, number)
        self._record(state, {column: None if values is None else values[column] for column in columns})
        state.history.append((test.name, None if values is None else {name: state.answers[name] for name in columns}))
        if self._rules.free[number]:
            return
        tests = self._only(number)
        if values is not None:
            state.bill[test.name] = float(state.case.prices[0, number])
            state.case = step(state.case, tests, state.case.values)
        all_gaps = all(state.answers[column] is None for column in test.columns)
        # A model that was shown gaps beforehand has never seen one bought.
        if values is None or (all_gaps and self._problem.missing == UNAVAILABLE):
            state.case = state.case.replace(closed=state.case.closed | tests, seen=state.case.seen & ~tests)

    def _only(self, number: int) -> np.ndarray:
        return np.asarray(np.arange(len(self._problem.tests))[None] == number)

    def _open_columns(self, state: _State, number: int) -> tuple[str, ...]:
        return tuple(column for column in self._problem.tests[number].columns if column not in state.answers)

    def _advance(self, state: _State) -> None:
        """Finds the next question or the decision. Only then does `state` become the session's."""
        problem, rules, class_count = self._problem, self._rules, len(self._problem.classes)
        unanswered = [number for number in np.flatnonzero(rules.free).tolist() if self._open_columns(state, number)]
        values = state.case.values.copy()
        for column in (column for number in unanswered for column in self._open_columns(state, number)):
            values[0, self._saved.position[column]] = np.nan
        case = state.case.replace(values=values)
        if state.stopped:
            case = case.replace(closed=np.ones_like(case.closed), terms=case.terms._replace(may_hand_over=np.False_))
        choice = rollout.decide(self._model, case, self._lambda)
        action, probabilities, question = int(choice.action[0]), choice.probabilities[0], None

        if unanswered and not state.stopped:
            question = self._ask(state, unanswered[0])
        elif not state.stopped and (state.handing_over or class_count <= action < problem.terminal_count):
            state.handing_over = True
            if rest := np.flatnonzero(case.legal_tests[0]).tolist():
                set_up = {number: problem.tests[number].price - problem.tests[number].later_price for number in rest}
                question = self._ask(state, min(rest, key=set_up.__getitem__))  # each group's cheapest first
            else:
                action = self._external_action(state)
                probabilities = np.eye(class_count)[action]
        elif action >= problem.terminal_count:
            question = self._explained(state, action - problem.terminal_count, choice)

        self._state, self._question = state, question
        self._probabilities = dict(zip(problem.classes, probabilities.tolist(), strict=True))
        self._decision = None
        if question is None:
            label, bill = problem.classes[action], dict(state.bill)
            self._decision = Decision(label, self.cost, self.probabilities, tuple(bill), bill, self.warnings)

    def _ask(self, state: _State, number: int, gains: np.ndarray | None = None) -> Question:
        price, gain = float(state.case.prices[0, number]), None if gains is None else float(gains[0, number])
        return Question(self._problem.tests[number].name, self._open_columns(state, number), price, gain)

    def _explained(self, state: _State, number: int, choice: Choice) -> Question:
        ranking = (
            np.full(len(self._problem.tests), -np.inf) if choice.ranking is None else np.asarray(choice.ranking[0])
        )
        others = np.flatnonzero((state.case.legal_tests & ~self._only(number))[0] & (ranking > -np.inf))
        ranked = others[np.argsort(-ranking[others])[:RUNNERS_UP]].tolist()
        runners_up = tuple(self._ask(state, other, choice.gains) for other in ranked)
        return dataclasses.replace(self._ask(state, number, choice.gains), runners_up=runners_up)

    def _external_action(self, state: _State) -> int:
        if self._external is None:
            raise CwcfError("this case was being handed to an external classifier, so it needs external=...")
        answer = self._external({column: state.answers.get(column) for column in self._problem.columns})
        if answer not in self._problem.classes:
            raise CwcfError(f"the external classifier gave {answer!r}, not one of {self._problem.classes}")
        return self._problem.classes.index(answer)
