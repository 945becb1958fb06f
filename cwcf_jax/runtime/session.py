"""One case, one round of questions at a time."""

import dataclasses
import json
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.models import promised
from cwcf_jax.models.model import Choice, Model, whole_round
from cwcf_jax.problem import text
from cwcf_jax.problem.problem import Label
from cwcf_jax.problem.rules import Case, step
from cwcf_jax.problem.schema import Strange
from cwcf_jax.runtime import explanations, fetching, logs, rollout, storage, targets
from cwcf_jax.runtime.ledger import Ledger
from cwcf_jax.runtime.outcomes import Decision, Question
from cwcf_jax.runtime.saved import SavedPolicy

FORMAT = 3
RUNNERS_UP = 3
BLANK, UNAVAILABLE = "blank", "unavailable"
# An inner function's annotations are evaluated at every step, so these two are made once.
Questions = tuple[Question, ...]
Others = Callable[[], Questions]
External = Callable[[dict[str, Any]], Label]


class Session:
    """Make one with `Policy.start` or `Policy.resume`. A refused answer leaves it as it was."""

    def __init__(self, saved: SavedPolicy, state: Mapping[str, Any], external: External | None) -> None:
        """`state` has keys of `to_json`. Its prices and budget come on top of those of `saved`."""
        self._base, self._external = saved.as_trained, external
        self._saved = priced = saved.repriced(state.get("prices"))
        self._problem, self._rules, self._explored = priced.problem, priced.rules, bool(state.get("explored"))
        self._kept: dict[str, float] = state.get("promise") or {}
        self._lambda = priced.learned(state["lambda"])[1]
        stakes = checked_stakes(state.get("stakes"))
        self._stakes = 1.0 if stakes is None else stakes
        chooser = self._base if self._kept else priced
        self._model, self._level, self._untrained = chooser.at_stakes(self._lambda, stakes)
        terms = priced.terms(state["budget"], state.get("deadline"))
        terms = terms._replace(may_hand_over=np.bool_(external is not None))
        self._serving = targets.serving(priced)
        self._terms = {  # what sets this case apart from training, as its state and its log line hold it
            "lambda": self._lambda,
            "budget": _budget(priced, state["budget"]),
            "deadline": priced.own_deadline(state.get("deadline")),
            "stakes": stakes,
            "prices": _prices(priced),
            "promise": self._kept or None,
        }
        self._fetched: dict[str, Any] = dict(state.get("fetched", {}))  # columns of a test that is not yet whole

        case = self._rules.case(np.zeros((1, len(self._problem.columns)), np.float32)).replace(terms=terms)
        ledger = Ledger(
            priced, case, handing_over=state.get("handing_over", False), stopped=state.get("stopped", False)
        )
        self._begin(ledger, dict(state["known"]) | dict.fromkeys(state.get("gaps", ())), state["unavailable"])
        self._opening = ledger.case
        self._replay(ledger, state.get("history", ()), state.get("orders", ()))
        self._advance(ledger)

    @property
    def questions(self) -> tuple[Question, ...]:
        """The tests of this round that have no answer yet. Free tests come first, as a round of their own."""
        return self._questions

    @property
    def question(self) -> Question | None:
        """The first of `questions`, or None once there is a decision."""
        return self._questions[0] if self._questions else None

    @property
    def decision(self) -> Decision | None:
        """None while there is a question."""
        return self._decision

    @property
    def probabilities(self) -> dict[Label, float]:
        """By class, from what is known so far. For open answers, by the column of each that was bought."""
        return self._serving.probabilities(self._belief, self._ledger.answers)

    @property
    def value(self) -> Any:
        """The number, from what is known so far; a dict by name for several, and None for any other label."""
        return self._serving.numbers(self._belief, self._setting).get("value")

    @property
    def interval(self) -> Any:
        """The (low, high) around `value`. Until the session ends it is cautious, and holds if the case stops here."""
        return self._serving.numbers(self._belief, self._setting).get("interval")

    @property
    def seconds(self) -> float | None:
        """The listed time of the tests so far, if the price list has times."""
        return self._ledger.seconds

    @property
    def cost(self) -> float:
        """What has been spent so far."""
        return float(f"{math.fsum(self._ledger.bill.values()):.15g}")

    @property
    def warnings(self) -> tuple[Strange, ...]:
        """The values so far that are an unseen category or far outside the training range, and such stakes."""
        flags = [self._saved.schema.strange(*answer) for answer in self._ledger.answers.items()]
        flags += [Strange("stakes", self._stakes, None, self._untrained)] if self._untrained else []
        return tuple(flag for flag in flags if flag)

    @property
    def attention(self) -> dict[str, list[float]] | None:
        """For a `joint` policy: the weight of each known column in each of the encoder's five reads."""
        return self._model.attention(self._ledger.case)

    def answer(self, value: Any, test: str | None = None) -> None:
        """Gives the result of one of `questions`, by default the first, which is charged.

        Args:
          value: the raw value or, for several columns, a mapping with a value for each. "blank" says that the test
            was done and brought no value. "unavailable" does what `skip` does. If the column has a category of either
            name, the category is meant. None is blank, or unavailable if the column never had a gap in training.
        """
        question = self._asked(test)
        if isinstance(value, Mapping):
            given = {self._saved.schema.find(name, "the answer"): entry for name, entry in value.items()}
            if set(given) != set(question.columns):
                raise CwcfError(f"the answer must have {text.listing(question.columns)}, but has {text.listing(given)}")
        elif len(question.columns) == 1 or value is None or self._word(question.columns[0], value):
            given = dict.fromkeys(question.columns, value)
        else:
            raise CwcfError(f"{question.test!r} needs a mapping with a value for {text.listing(question.columns)}")
        words = {column: self._word(column, entry) for column, entry in given.items()}
        values = {column: None if words[column] else entry for column, entry in given.items()}
        if set(words.values()) == {UNAVAILABLE}:
            return self._answer(question, None)
        saved = self._saved
        complete = [column for column in values if saved.gapless[saved.position[column]] and words[column] != BLANK]
        self._answer(question, values, any(math.isnan(saved.schema.encode(name, values[name])) for name in complete))

    def skip(self, test: str | None = None) -> None:
        """Says that one of `questions` cannot be had. It is not charged, and the policy chooses again."""
        self._answer(self._asked(test), None)

    def stop(self) -> None:
        """Buys nothing more, and decides on what is known."""
        if self._decision is None:
            self._advance(dataclasses.replace(self._ledger.copy(), stopped=True))

    def run(self, fetch: Callable[[str], Any], *, by_test: bool = False) -> Decision:
        """Answers every question through `fetch`, as `Policy.classify` does. After an exception, call it again."""
        return fetching.run(self, fetch, by_test)

    async def run_async(self, fetch: Callable[[str], Any], *, by_test: bool = False) -> Decision:
        """The same with an async `fetch`. The calls of a round are awaited together."""
        return await fetching.run_async(self, fetch, by_test)

    def to_json(self) -> str:
        """The whole state, for `Policy.resume`. It holds the case's raw values."""
        ledger, tests = self._ledger, self._problem.tests
        state = {
            "format": FORMAT,
            "policy": self._base.fingerprint,
            **self._terms,
            "known": self._known,
            "gaps": [column for column in self._unavailable if column not in self._outages],
            "unavailable": self._outages,
            "history": ledger.history,
            "orders": [[tests[test].name for test in order] for order in ledger.orders],
            "handing_over": ledger.handing_over,
            "stopped": ledger.stopped,
            "explored": self._explored,
            "fetched": self._fetched,
        }
        return json.dumps(state, default=text.storable)

    def _begin(self, ledger: Ledger, known: Mapping[str, Any], unavailable: Iterable[str]) -> None:
        saved, problem = self._saved, self._problem
        known = {saved.schema.find(name, "known"): value for name, value in known.items()}
        lacking = [saved.schema.find(name, UNAVAILABLE) for name in unavailable]
        if known or lacking:
            ledger.record(dict.fromkeys(lacking) | known)
        # What is known to be a gap was never paid for, so it is not a blank.
        self._known = {column: value for column, value in known.items() if ledger.answers[column] is not None}
        self._unavailable = [column for column in dict.fromkeys([*lacking, *known]) if column not in self._known]
        self._outages = [column for column in self._unavailable if column in lacking]
        for number in {int(self._rules.test_of_column[saved.position[column]]) for column in ledger.answers}:
            if not ledger.open_columns(number):
                has_value = any(column in self._known for column in problem.tests[number].columns)
                field = "seen" if has_value and not self._rules.unlearned[number] else "closed"
                ledger.case = ledger.case.replace(**{field: getattr(ledger.case, field) | ledger.mask([number])})

    def _replay(self, ledger: Ledger, history: Iterable[tuple[str, Any]], orders: Iterable[Sequence[str]]) -> None:
        number_of, orders = self._saved.test_number, iter(orders)
        for name, values in history:
            if not (self._rules.free[number_of[name]] or ledger.pending):
                order, case = [number_of[test] for test in next(orders, [name])], self._for_sale(ledger)
                if not all(case.may_join(ledger.mask(order[:place]))[0, test] for place, test in enumerate(order)):
                    raise ValueError(f"{name!r} could not have been ordered")
                ledger.order(order)
            if not (self._rules.free[number_of[name]] or number_of[name] in ledger.pending):
                raise ValueError(f"{name!r} was not ordered")
            ledger.enter(number_of[name], values)

    def _asked(self, test: str | None) -> Question:
        if not self._questions:
            raise CwcfError("the session has ended; its result is `decision`")
        if test is None:
            return self._questions[0]
        asked = {question.test: question for question in self._questions}
        if (name := text.Names(asked).get(str(test))) is None:
            raise CwcfError(f"{test!r} is not among this round's open questions, which are {text.listing(asked)}")
        return asked[name]

    def _word(self, column: str, value: Any) -> str | None:
        word = text.key(value) if isinstance(value, str) else None
        return word if word in (BLANK, UNAVAILABLE) and not self._saved.schema.knows(column, word) else None

    def _answer(self, question: Question, values: dict[str, Any] | None, is_lacking: bool = False) -> None:
        """A test that `is_lacking` a result is unavailable. A free one still gives the columns that it has."""
        ledger, test = self._ledger.copy(), self._saved.test_number[question.test]
        ledger.enter(test, None if is_lacking and not self._rules.free[test] else values)
        self._advance(ledger)
        for column in question.columns:
            self._fetched.pop(column, None)

    def _advance(self, ledger: Ledger) -> None:
        """Finds the next questions or the decision. Only then does `ledger` become the session's."""
        problem, case = self._problem, ledger.case
        if unanswered := [test for test in self._saved.free_tests if ledger.open_columns(test)]:
            values = case.values.copy()
            for test in unanswered:
                values[0, [self._saved.position[name] for name in ledger.open_columns(test)]] = np.nan
            case = case.replace(values=values)
        is_waiting = bool(unanswered or ledger.pending)
        model = self._model if is_waiting and not ledger.stopped else self._guarded(ledger, unanswered)
        if self._explored:
            case = self._own_path(model, case)
        choice = (explanations.at_once if ledger.stopped or is_waiting else rollout.decide)(model, case, self._level)
        action, belief = int(choice.action[0]), choice.probabilities

        if not (ledger.stopped or is_waiting):
            is_handed = problem.has_external and (ledger.handing_over or action == problem.target.ending_count)
            wanted = [] if is_handed else _wanted(choice, problem.terminal_count)
            ledger.handing_over = is_handed
            if wanted := self._and_the_rest(ledger, wanted) if is_handed or self._explored else wanted:
                ledger.order(wanted)
            elif is_handed:
                belief = np.eye(len(problem.classes))[None, action := self._external_action(ledger)]
            elif action >= problem.terminal_count:  # Exploring has used up what the policy's own path needs.
                choice = explanations.at_once(model, case, self._level)
                action = int(choice.action[0])
            if not self._explored:
                ledger.case = ledger.case.replace(cache=choice.cache)
        questions = () if ledger.stopped else self._ask(ledger, case, unanswered, None if is_waiting else choice)
        self._ledger, self._belief, self._questions, self._decision = ledger, belief, questions, None
        if not questions:
            reason = model.reasons(choice)[0] if isinstance(model, promised.CertifiedPath) else None
            if reason and ledger.stopped:
                reason = promised.reason(problem, action, "it was stopped before the end of its path")
            self._decision = self._decide(ledger, case, action, reason)

    def _guarded(self, ledger: Ledger, unanswered: list[int]) -> Model:
        """Returns the model that keeps the session's promise, given the columns that have brought no result."""
        if not self._kept:
            return self._model
        tests, number_of = self._problem.tests, self._saved.test_number
        skipped = [tests[number_of[name]] for name, values in ledger.history if values is None]
        absent = [column for test in skipped for column in test.columns if column not in self._known]
        absent += [column for test in unanswered for column in ledger.open_columns(test)]
        return self._saved.guarded(self._model, self._kept, [*self._outages, *absent])

    def _for_sale(self, ledger: Ledger) -> Case:
        """An exploring case also buys the tests that training knew nothing of."""
        if not self._explored:
            return ledger.case
        untried = [test for test in np.flatnonzero(self._rules.unlearned).tolist() if ledger.open_columns(test)]
        return ledger.case.replace(closed=ledger.case.closed & ~ledger.mask(untried))

    def _own_path(self, model: Model, real: Case) -> Case:
        """Returns the case as far as the policy alone would have come, so that exploring changes no decision."""
        case = self._opening.replace(values=real.values, closed=real.closed | (real.paid & ~real.seen))
        while (tests := rollout.ordered(case, rollout.decide(model, _masked(case), self._level))).any():
            if (tests & ~real.seen).any():
                break
            case = step(case, tests, real.values)
        return _masked(case)

    def _and_the_rest(self, ledger: Ledger, wanted: list[int]) -> list[int]:
        """Returns the next order of a case that buys everything. What the policy wants comes first."""
        case = self._for_sale(ledger)
        set_ups = case.set_ups.astype(float)
        ranking = (1 / (2 + set_ups) + ledger.mask(wanted)) * case.legal_tests
        if self._problem.rounds:
            return list(np.flatnonzero(whole_round(case, ranking)[0]).tolist())
        return [int(ranking.argmax())] * bool(ranking.any())

    def _ask(self, ledger: Ledger, case: Case, unanswered: list[int], choice: Choice | None) -> tuple[Question, ...]:
        gains = None if choice is None or choice.gains is None or ledger.handing_over else np.asarray(choice.gains[0])

        def question(test: int, price: float, others: Others = tuple) -> Question:
            columns, gain = ledger.open_columns(test), None if gains is None else self._stakes * float(gains[test])
            made = Question(self._problem.tests[test].name, columns, price, gain)
            made._defer(
                runners_up=others,
                _would_change=lambda: explanations.changes(self._saved, self._model, case, self._level, columns),
            )
            return made

        def runners_up() -> Questions:
            if not choice or choice.ranking is None or ledger.handing_over:
                return ()
            ranking = np.where(case.legal_tests[0], np.asarray(choice.ranking[0]), -np.inf)
            ranking[list(ledger.pending)] = -np.inf
            ranked = [test for test in (-ranking).argsort()[:RUNNERS_UP].tolist() if ranking[test] > -np.inf]
            return tuple(question(test, float(case.listed_prices[0, test])) for test in ranked)

        if unanswered or not ledger.pending:
            return tuple(question(test, 0.0) for test in unanswered)
        names = self._problem.tests
        prices = ledger.prices(
            [test for test in ledger.orders[-1] if test in ledger.pending or names[test].name in ledger.bill]
        )
        return tuple([question(test, prices[test], runners_up) for test in ledger.pending])

    def _setting(self) -> targets.Setting:
        ledger = self._ledger
        is_usual = not (
            self._questions
            or targets.has_other_terms(self._saved, ledger.case.terms, self._terms["stakes"])
            or targets.has_left_its_path(ledger, [*self._known, *self._unavailable], self._outages)
        )
        return targets.Setting(self._lambda, self._level, not is_usual)

    def _decide(self, ledger: Ledger, case: Case, action: int, reason: str | None) -> Decision:
        target, serving, belief = self._problem.target, self._serving, self._belief
        prediction = target.prediction(np.array([action]), belief)
        decision = Decision(
            cost=self.cost,
            probabilities=self.probabilities,
            tests=tuple(ledger.bill),
            bill=dict(ledger.bill),
            warnings=self.warnings,
            rounds=ledger.rounds,
            referred=(flags := target.is_referred(prediction)) is not None and bool(flags[0]),
            explored=self._explored,
            unavailable=self._unavailable_tests(ledger),
            reason=reason,
            seconds=ledger.seconds,
            **serving.answer(prediction, belief, ledger.answers),
            **serving.numbers(belief, self._setting),
        )

        def effects() -> dict[str, Any]:
            tests = [self._saved.test_number[name] for name in ledger.bill]
            beliefs = explanations.beliefs(self._model, case, self._level, tests)
            return dict(zip(ledger.bill, serving.effects(decision, beliefs), strict=True))

        def line() -> logs.Line:
            opening = logs.line(self._base, self._terms, self._known, ledger)
            return opening | decision._outcome() | serving.logged(decision, belief, self._setting)

        decision._defer(_effects=effects, _line=line)
        return decision

    def _unavailable_tests(self, ledger: Ledger) -> tuple[str, ...]:
        saved, tests = self._saved, self._problem.tests
        free = [column for test in saved.free_tests for column in tests[test].columns]
        empty = [name for name in free if ledger.answers.get(name) is None and saved.gapless[saved.position[name]]]
        named = [tests[self._rules.test_of_column[saved.position[name]]].name for name in (*self._unavailable, *empty)]
        return tuple(dict.fromkeys([*named, *(name for name, values in ledger.history if values is None)]))

    def _external_action(self, ledger: Ledger) -> int:
        if self._external is None:
            raise CwcfError("this case was being handed to an external classifier, so it needs external=...")
        answer = self._external({column: ledger.answers.get(column) for column in self._problem.columns})
        if answer not in self._problem.classes:
            raise CwcfError(f"the external classifier gave {answer!r}, not one of {self._problem.classes}")
        return self._problem.classes.index(answer)

    def __getstate__(self) -> dict[str, Any]:
        return storage.pickled(self._base) | {"state": self.to_json(), "external": self._external}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        Session.__init__(self, storage.unpickled(stored), json.loads(stored["state"]), stored["external"])


def checked_stakes(stakes: Any) -> float | None:
    if stakes is not None and not (isinstance(stakes, numbers.Real) and 0 <= float(stakes) < math.inf):
        raise CwcfError(f"stakes must be a finite number of at least 0, not {stakes!r}")
    return None if stakes is None else float(stakes)


def _budget(saved: SavedPolicy, own: float | None) -> float | None:
    """Returns the lower of a case's own budget and that of an export."""
    exported = None if saved.problem.budget == saved.as_trained.problem.budget else saved.problem.budget
    return min((float(budget) for budget in (own, exported) if budget not in (None, math.inf)), default=None)


def _prices(saved: SavedPolicy) -> dict[str, list[float | None]] | None:
    if not saved.is_repriced:
        return None
    pairs = zip(saved.as_trained.problem.tests, saved.problem.tests, strict=True)
    return {new.name: [new.price, new.discounted_price] for old, new in pairs if old != new}


def _wanted(choice: Choice, terminal_count: int) -> list[int]:
    if choice.tests is not None:
        return list(np.flatnonzero(choice.tests[0]).tolist())
    return [test] if (test := int(choice.action[0]) - terminal_count) >= 0 else []


def _masked(case: Case) -> Case:
    return case.replace(values=np.where(case.known, case.values, np.float32(0)))
