"""`cwcf ask`: a session in a terminal."""

import dataclasses
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from cwcf_jax import files
from cwcf_jax.cli import common
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.quantity import PLAIN
from cwcf_jax.problem.scores import amount
from cwcf_jax.runtime.outcomes import Decision, Question
from cwcf_jax.runtime.policy import Policy
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.runtime.session import Session
from cwcf_jax.settings import setting

_GUIDE = "Type a value, `blank` (done, but no result), `unavailable` (not charged) or `stop` (decide now)."


@dataclasses.dataclass(frozen=True, kw_only=True)
class AskConfig(common.ModelConfig):
    """Asks for one case's tests in turn, and ends with an answer and a bill."""

    known: tuple[str, ...] | None = setting("Values that are there already, as age=54,sex=f.", None)
    unavailable: tuple[str, ...] | None = setting("Columns that cannot be had.", None)
    stakes: float | None = setting("A factor on this case's error costs.", None, at_least=0)
    state: str | None = setting("A file that keeps the session after each answer. If it exists, it is resumed.", None)


def main(arguments: Sequence[str]) -> None:
    config = common.configured(AskConfig, arguments, "ask --model=RUN [--known=NAME=VALUE,...] [--state=FILE]")
    state = common.output_path("state", config.state) if config.state else None
    saved = dataclasses.replace(config, budget=None, deadline=None, costs=None).load()  # The session keeps these.
    policy = Policy(saved)
    if state and state.exists():
        session = policy.resume(state.read_text("utf-8-sig", errors="replace"))
        unused = [
            name
            for name in ("lambda_", "budget", "deadline", "costs", "stakes", "known", "unavailable")
            if getattr(config, name) is not None
        ]
        print(
            f"Resuming {state}" + (f", with its own --{unused[0].rstrip('_')} and other settings." if unused else ".")
        )
    else:
        session = policy.start(
            budget=config.budget,
            deadline=config.deadline,
            known=_pairs(config.known) if config.known else None,
            unavailable=config.unavailable or (),
            prices=config.prices(saved) if config.costs else None,
            stakes=config.stakes,
        )
    if session.question:
        print(_GUIDE)
    while True:
        if state:
            files.write_text(state, session.to_json() + "\n")
        if session.question is None:
            break
        try:
            _ask(session, session.question, saved)
        except EOFError:
            if state:
                print(f"\nKept in {state}; the same command goes on from here.")
                return
            print()
            raise CwcfError("the input ended before a decision; with --state=FILE a session can wait") from None
    assert session.decision is not None
    _conclude(session.decision, saved)


def _pairs(entries: tuple[str, ...] | None) -> dict[str, str]:
    for entry in entries or ():
        if "=" not in entry:
            raise CwcfError(f"--known takes NAME=VALUE pairs, and {entry!r} is not one")
    return dict(entry.split("=", 1) for entry in entries or ())


def _ask(session: Session, question: Question, saved: SavedPolicy) -> None:
    print(f"\nSo far: {_so_far(session, saved)}, {amount(session.cost)} spent.")
    if question.price and len(session.questions) > 1:
        print("This round: " + ", ".join(text.tidy(other.test) for other in session.questions))
    print(f"Next: {_offer(question, saved)}")
    for column, results, answer in question.would_change[:4] if question.price else ():
        print(f"  {text.tidy(column)} {results} would {_consequence(answer, saved)}")
    if question.runners_up:
        print("  runners-up: " + "; ".join(_offer(other, saved) for other in question.runners_up))
    answers: dict[str, str] = {}
    for column in question.columns:
        answer = _read(column, saved)
        if _command(answer, column, saved) == "stop":
            return session.stop()
        if _command(answer, column, saved) == "unavailable" and not answers:
            return session.skip()
        answers[column] = answer
    return session.answer(answers)


def _so_far(session: Session, saved: SavedPolicy) -> str:
    if session.value is not None:
        return _numbers(saved, session.value, session.interval)
    if not session.probabilities:
        return "no answer"
    label, probability = max(session.probabilities.items(), key=lambda item: item[1])
    return f"{_answer_of(label) if saved.schema.voters else label} ({probability:.1%})"


def _consequence(answer: Any, saved: SavedPolicy) -> str:
    if saved.schema.voters:
        return f"make it {_answer_of(answer)}"
    if saved.schema.numbers:
        return f"make it {_numbers(saved, answer)}"
    return "refer the case" if answer is None else f"make it {answer}"


def _answer_of(voter: Any) -> str:
    return "no answer" if voter is None else f"the answer of {text.tidy(voter)}"


def _numbers(saved: SavedPolicy, value: Any, interval: Any = None, is_change: bool = False) -> str:
    """Returns a number or several by name, each in its unit and with any interval."""

    def shown(name: str, number: float) -> str:
        digits = 2 - math.floor(math.log10(target.scales[target.names.index(name)]))
        reading = saved.schema.numbers.get(name, PLAIN)
        if not math.isfinite(number):
            return "∞" if number > 0 else "−∞"
        # The change in a date or a duration is not written as one.
        return f"{round(number, digits):+.15g}" if is_change else reading.text(round(number, digits))

    def one(name: str, number: float, span: Any) -> str:
        return shown(name, number) + (f" ({shown(name, span[0])} to {shown(name, span[1])})" if span else "")

    target: Any = saved.problem.target
    if not isinstance(value, dict):
        return one(target.names[0], value, interval)
    return ", ".join(f"{text.tidy(name)} {one(name, value[name], interval and interval[name])}" for name in value)


def _offer(question: Question, saved: SavedPolicy) -> str:
    offer = text.tidy(question.test) + (f" for {amount(question.price)}" if question.price else ", free")
    if question.gain is None:
        return offer
    target: Any = saved.problem.target
    if target.loss == "squared":
        gain = f"{question.gain:+.3f} R²"
    elif target.loss == "error" and getattr(target, "error_costs", None) is None:
        gain = f"{question.gain:+.1%} accuracy"
    else:
        gain = f"saves {question.gain:.3g}"
    return f"{offer} (expected gain: {gain})"


def _read(column: str, saved: SavedPolicy) -> str:
    """Asks until the answer is one that the session will take. A strange one must be given twice."""
    levels = saved.schema.columns[column].levels
    hint = f" ({text.listing(sorted(levels), 8)})" if levels else ""
    doubted = None
    while True:
        answer = input(f"  {text.tidy(column)}{hint}: ").strip()
        if not sys.stdin.isatty():
            print(answer)
        if not answer:  # a stray Enter must not buy a blank
            print(f"  {_GUIDE}")
            continue
        command = _command(answer, column, saved)
        try:
            if column in saved.meters and command != "stop":  # Without this value no test has a price.
                saved.meters[column].check(np.array([math.nan if command else saved.schema.encode(column, answer)]))
            if command:
                return answer
            strange = saved.schema.strange(column, answer)
        except CwcfError as error:
            print(f"  {error}")
            continue
        if not strange or answer == doubted:
            return answer
        print(f"  {strange.message}\n  Type it again to keep it, or give another value.")
        doubted = answer


def _command(answer: str, column: str, saved: SavedPolicy) -> str | None:
    word = text.key(answer)
    return word if word in ("blank", "unavailable", "stop") and not saved.schema.knows(column, word) else None


def _conclude(decision: Decision, saved: SavedPolicy) -> None:
    if decision.value is not None:
        print(f"\nPrediction: {_numbers(saved, decision.value, decision.interval)}")
        if saved.promise:
            coverage = 100 * (saved.promise.coverage or 0)
            print(f"Such an interval is calibrated to hold the truth in {coverage:g}% of cases.")
    elif decision.referred:
        print(f"\nReferred to a person. The best guess: {decision.label}")
    else:
        print("\nNo answer was bought." if decision.label is None else f"\nPrediction: {decision.label}")
    for label, probability in sorted(decision.probabilities.items(), key=lambda item: -item[1])[:10]:
        print(f"  {probability:6.1%}  {_answer_of(label) if saved.schema.voters else label}")
    if decision.reason:
        print(f"The case is {decision.reason}.")
    if decision.unavailable:
        print(f"Unavailable, and not charged: {text.listing(decision.unavailable, 20)}")
    for strange in decision.warnings:
        print(f"warning: {strange.message}")
    for test, effect in decision.effects.items():
        if decision.value is None:
            subject = "the best answer" if saved.schema.voters else decision.label
            print(f"{text.tidy(test)} moved the probability of {subject} by {100 * effect:+.1f} points.")
        else:
            print(f"{text.tidy(test)} moved the prediction by {_numbers(saved, effect, is_change=True)}.")
    print("Bill:")
    for test, price in [*decision.bill.items(), ("in all", decision.cost)]:
        print(f"  {amount(price):>9}  {text.tidy(test)}")
    if decision.seconds is not None:
        print(f"Time: {decision.seconds:g} s")
