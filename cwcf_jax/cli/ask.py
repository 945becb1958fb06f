"""`cwcf ask`: a session in a terminal."""

import dataclasses
import sys
from collections.abc import Sequence

from cwcf_jax import files
from cwcf_jax.cli import common
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.scores import amount
from cwcf_jax.runtime.outcomes import Decision, Question
from cwcf_jax.runtime.policy import Policy
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.runtime.session import Session
from cwcf_jax.settings import setting

_GUIDE = "Type a value, `blank` (done, but no result), `unavailable` (not charged) or `stop` (decide now)."


@dataclasses.dataclass(frozen=True, kw_only=True)
class AskConfig(common.ModelConfig):
    """Asks for one case's tests in turn, and ends with a class and a bill."""

    known: tuple[str, ...] | None = setting("Values that are there already, as age=54,sex=f.", None)
    unavailable: tuple[str, ...] | None = setting("Columns that cannot be had.", None)
    stakes: float | None = setting("A factor on this case's error costs.", None, at_least=0)
    state: str | None = setting("A file that keeps the session after each answer. If it exists, it is resumed.", None)


def main(arguments: Sequence[str]) -> None:
    config = common.configured(AskConfig, arguments, "ask --model=RUN [--known=NAME=VALUE,...] [--state=FILE]")
    state = common.output_path("state", config.state) if config.state else None
    saved = dataclasses.replace(config, budget=None, costs=None).load()  # The session and its state keep both.
    policy = Policy(saved)
    if state and state.exists():
        session = policy.resume(state.read_text("utf-8-sig", errors="replace"))
        unused = [
            name
            for name in ("lambda_", "budget", "costs", "stakes", "known", "unavailable")
            if getattr(config, name) is not None
        ]
        print(
            f"Resuming {state}" + (f", with its own --{unused[0].rstrip('_')} and other settings." if unused else ".")
        )
    else:
        session = policy.start(
            budget=config.budget,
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
    _conclude(session.decision)


def _pairs(entries: tuple[str, ...] | None) -> dict[str, str]:
    for entry in entries or ():
        if "=" not in entry:
            raise CwcfError(f"--known takes NAME=VALUE pairs, and {entry!r} is not one")
    return dict(entry.split("=", 1) for entry in entries or ())


def _ask(session: Session, question: Question, saved: SavedPolicy) -> None:
    label, probability = max(session.probabilities.items(), key=lambda item: item[1])
    print(f"\nSo far: {label} ({probability:.1%}), {amount(session.cost)} spent.")
    if question.price and len(session.questions) > 1:
        print("This round: " + ", ".join(text.tidy(other.test) for other in session.questions))
    print(f"Next: {_offer(question, saved)}")
    for column, results, answer in question.would_change[:4] if question.price else ():
        print(f"  {text.tidy(column)} {results} would " + ("refer the case" if answer is None else f"make it {answer}"))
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


def _offer(question: Question, saved: SavedPolicy) -> str:
    offer = text.tidy(question.test) + (f" for {amount(question.price)}" if question.price else ", free")
    if question.gain is None:
        return offer
    gain = f"{question.gain:+.1%} accuracy" if saved.problem.error_costs is None else f"saves {question.gain:.3g}"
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
        if _command(answer, column, saved):
            return answer
        try:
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


def _conclude(decision: Decision) -> None:
    print(
        f"\nReferred to a person. The best guess: {decision.label}"
        if decision.referred
        else f"\nPrediction: {decision.label}"
    )
    for label, probability in sorted(decision.probabilities.items(), key=lambda item: -item[1])[:10]:
        print(f"  {probability:6.1%}  {label}")
    if decision.reason:
        print(f"The case is {decision.reason}.")
    if decision.unavailable:
        print(f"Unavailable, and not charged: {text.listing(decision.unavailable, 20)}")
    for strange in decision.warnings:
        print(f"warning: {strange.message}")
    for test, effect in decision.effects.items():
        print(f"{text.tidy(test)} moved the probability of {decision.label} by {100 * effect:+.1f} points.")
    print("Bill:")
    for test, price in [*decision.bill.items(), ("in all", decision.cost)]:
        print(f"  {amount(price):>9}  {text.tidy(test)}")
