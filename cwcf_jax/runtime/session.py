"""One case, one question at a time."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.models.joint import JointModel
from cwcf_jax.models.model import Moves
from cwcf_jax.problem import text
from cwcf_jax.problem.problem import Label
from cwcf_jax.runtime.cases import Cases
from cwcf_jax.runtime.saved import SavedPolicy

FORMAT = 1
RUNNERS_UP = 3
BLANK, UNAVAILABLE = "blank", "unavailable"
External = Callable[[dict[str, Any]], Label]
_ONLY = np.zeros(1, np.int64)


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
    """

    label: Label
    cost: float
    probabilities: dict[Label, float]
    tests: tuple[str, ...]
    bill: dict[str, float]


@dataclasses.dataclass(eq=False)
class _State:
    case: Cases
    answers: dict[str, Any]  # by column, as given; None for a gap
    bill: dict[str, float]
    history: list[tuple[str, dict[str, Any] | None]]  # each test's answer, or None if it was unavailable
    handing_over: bool = False
    stopped: bool = False

    def copy(self) -> "_State":
        parts: dict[str, Any] = {name: getattr(self, name).copy() for name in ("answers", "bill", "history")}
        return dataclasses.replace(self, case=self.case.take(_ONLY), **parts)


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
        self._rules = saved.rules_within(budget)
        self._budget = None if budget is None or budget == math.inf else float(budget)
        self._known = {saved.column(name, "known"): value for name, value in known.items()}
        self._unavailable = [saved.column(name, UNAVAILABLE) for name in unavailable]

        state = _State(Cases.begin(self._rules, 1), {}, {}, [], handing_over, stopped)
        self._record(state, dict.fromkeys(self._unavailable) | self._known)
        # What is known to be a gap was never paid for, so it is not a blank.
        self._unavailable += [column for column in self._known if state.answers[column] is None]
        self._known = {column: value for column, value in self._known.items() if state.answers[column] is not None}
        self._unavailable = [column for column in dict.fromkeys(self._unavailable) if column not in self._known]
        for number in {self._rules.test_of_column[saved.position[column]] for column in state.answers}:
            if not self._open_columns(state, number):
                has_value = any(column in self._known for column in self._problem.tests[number].columns)
                (state.case.seen if has_value else state.case.closed)[0, number] = True
        for test, values in history:
            number = saved.test_number[test]
            if not (self._rules.free[number] or self._legal_tests(state)[number]):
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
    def attention(self) -> dict[str, list[float]] | None:
        """For a `joint` policy: the weight of each known column in each of the encoder's five reads."""
        if not isinstance(self._model, JointModel):
            return None
        return self._model.attention(self._rules, self._state.case.values[0], self._state.case.seen[0])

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
        return json.dumps(state, default=_plain)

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

    def _record(self, state: _State, values: Mapping[str, Any]) -> None:
        scaling = self._saved.scaling
        for column, raw in values.items():
            value, position = self._saved.encoding.encode(column, raw), self._saved.position[column]
            state.answers[column] = None if math.isnan(value) else raw
            with np.errstate(over="ignore"):
                state.case.values[0, position] = (value - scaling.mean[position]) / scaling.deviation[position]

    def _enter(self, state: _State, number: int, values: dict[str, Any] | None) -> None:
        test, columns = self._problem.tests[number], self._open_columns(state, number)
        self._record(state, {column: None if values is None else values[column] for column in columns})
        state.history.append((test.name, None if values is None else {name: state.answers[name] for name in columns}))
        if self._rules.free[number]:
            return
        if values is not None:
            state.bill[test.name] = float(self._rules.money(state.case.pay(self._rules, _ONLY, np.array([number]))[0]))
        all_gaps = all(state.answers[column] is None for column in test.columns)
        # A model that was shown gaps beforehand has never seen one bought.
        if values is None or (all_gaps and self._problem.missing == UNAVAILABLE):
            state.case.closed[0, number], state.case.seen[0, number] = True, False

    def _open_columns(self, state: _State, number: int) -> tuple[str, ...]:
        return tuple(column for column in self._problem.tests[number].columns if column not in state.answers)

    def _legal_tests(self, state: _State) -> np.ndarray:
        return state.case.legal(self._rules, may_hand_over=False)[0, self._problem.terminal_count :]

    def _advance(self, state: _State) -> None:
        """Finds the next question or the decision. Only then does `state` become the session's."""
        problem, rules, class_count = self._problem, self._rules, len(self._problem.classes)
        unanswered = [number for number in np.flatnonzero(rules.free).tolist() if self._open_columns(state, number)]
        case = state.case.take(_ONLY)
        for column in (column for number in unanswered for column in self._open_columns(state, number)):
            case.values[0, self._saved.position[column]] = np.nan
        legal = case.legal(rules, may_hand_over=self._external is not None and not state.stopped)
        legal[:, problem.terminal_count :] &= not state.stopped
        moves = case.moves(self._model, rules, legal, self._lambda)
        action, probabilities, question = int(moves.action[0]), moves.probabilities[0], None

        if unanswered and not state.stopped:
            question = self._ask(state, unanswered[0])
        elif not state.stopped and (state.handing_over or class_count <= action < problem.terminal_count):
            state.handing_over = True
            if rest := np.flatnonzero(legal[0, problem.terminal_count :]).tolist():
                set_up = {number: problem.tests[number].price - problem.tests[number].later_price for number in rest}
                question = self._ask(state, min(rest, key=set_up.__getitem__))  # each group's cheapest first
            else:
                action = self._external_action(state)
                probabilities = np.eye(class_count)[action]
        elif action >= problem.terminal_count:
            question = self._explained(state, action - problem.terminal_count, moves, legal)

        self._state, self._question = state, question
        self._probabilities = dict(zip(problem.classes, probabilities.tolist(), strict=True))
        self._decision = None
        if question is None:
            bill = dict(state.bill)
            self._decision = Decision(problem.classes[action], self.cost, self.probabilities, tuple(bill), bill)

    def _ask(self, state: _State, number: int, gains: np.ndarray | None = None) -> Question:
        price = float(self._rules.money(self._rules.prices(state.case.paid[0])[number]))
        gain = None if gains is None else float(gains[0, number])
        return Question(self._problem.tests[number].name, self._open_columns(state, number), price, gain)

    def _explained(self, state: _State, number: int, moves: Moves, legal: np.ndarray) -> Question:
        others = np.flatnonzero(legal[0, self._problem.terminal_count :])
        others = others[others != number]
        ranked = [] if moves.ranking is None else others[np.argsort(-moves.ranking[0, others])[:RUNNERS_UP]].tolist()
        runners_up = tuple(self._ask(state, other, moves.gains) for other in ranked)
        return dataclasses.replace(self._ask(state, number, moves.gains), runners_up=runners_up)

    def _external_action(self, state: _State) -> int:
        if self._external is None:
            raise CwcfError("this case was being handed to an external classifier, so it needs external=...")
        answer = self._external({column: state.answers.get(column) for column in self._problem.columns})
        if answer not in self._problem.classes:
            raise CwcfError(f"the external classifier gave {answer!r}, not one of {self._problem.classes}")
        return self._problem.classes.index(answer)


def _plain(value: Any) -> Any:
    """What JSON can hold, and reads as the same value or category."""
    if isinstance(value, np.floating):
        return float(str(value))
    return value.item() if isinstance(value, np.integer | np.bool_) else text.key(value)
