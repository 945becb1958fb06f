"""Driving a session with a function that fetches values. What has been fetched is kept, whatever fails next."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cwcf_jax.errors import CwcfError, Unavailable
from cwcf_jax.problem import text
from cwcf_jax.runtime.outcomes import Decision, Question


def run(session: Any, fetch: Callable[[str], Any], by_test: bool) -> Decision:
    with _resumable(session, by_test):
        while question := session.question:
            try:
                for name in _calls(session, question, by_test):
                    _keep(session, question, name, _plain(fetch(name)), by_test)
            except Unavailable:
                session.skip()
            else:
                _submit(session, question)
    decision: Decision = session.decision
    return decision


async def run_async(session: Any, fetch: Callable[[str], Any], by_test: bool) -> Decision:
    import asyncio  # slow to import

    async def get(question: Question, name: str) -> None:
        value = fetch(name)
        _keep(session, question, name, await value if inspect.isawaitable(value) else value, by_test)

    with _resumable(session, by_test):
        while questions := session.questions:
            calls = [(question, name) for question in questions for name in _calls(session, question, by_test)]
            outcomes = await asyncio.gather(*(get(*call) for call in calls), return_exceptions=True)
            errors = [(call[0], error) for call, error in zip(calls, outcomes, strict=True) if error is not None]
            for question in questions:
                own = [error for asked, error in errors if asked is question]
                if any(isinstance(error, Unavailable) for error in own):
                    session.skip(question.test)
                elif not own:
                    _submit(session, question)
            for error in (error for _, error in errors if not isinstance(error, Unavailable)):
                raise error
    decision: Decision = session.decision
    return decision


def _calls(session: Any, question: Question, by_test: bool) -> Sequence[str]:
    """Returns the names with which `fetch` has yet to be called."""
    lacking = [column for column in question.columns if column not in session._fetched]
    return [question.test] if by_test and lacking else lacking


def _keep(session: Any, question: Question, name: str, result: Any, by_test: bool) -> None:
    if by_test:
        session._fetched |= _columns_in(result, question, session._saved)
    else:
        session._fetched[name] = result


def _columns_in(result: Any, question: Question, saved: Any) -> dict[str, Any]:
    """Returns the asked columns of a test's result. It may also hold those of the test that were known already."""
    wanted, call = question.columns, f"the call for {question.test!r}"
    if not hasattr(result, "keys"):
        if result is None or (len(wanted) == 1 and not isinstance(result, list | tuple | set)):
            return dict.fromkeys(wanted, result)
        raise CwcfError(f"{call} must return a dict with {text.listing(wanted)}, not a {type(result).__name__}")
    own = text.Names(saved.problem.tests[saved.test_number[question.test]].columns)
    given: dict[str, Any] = {}
    for key, value in dict(result).items():
        column = own.find(str(key), f"{call} returned {key!r}, which is not one of that test's columns")
        if column in given:
            raise CwcfError(f"{call} returned {column!r} twice, under different spellings")
        given[column] = value
    if lacking := [column for column in wanted if column not in given]:
        raise CwcfError(f"{call} returned no {text.listing(lacking)}; give None for a column without a value")
    return {column: given[column] for column in wanted}


def _plain(value: Any) -> Any:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("fetch is async, so use `await policy.classify_async(fetch)`")
    return value


def _submit(session: Any, question: Question) -> None:
    """Not through `answer`, since no fetched text is a command."""
    values, saved = {column: session._fetched[column] for column in question.columns}, session._saved
    for column, value in values.items():
        del session._fetched[column]  # A value that is refused must be fetched again.
        is_gap = math.isnan(saved.schema.encode(column, value))
        session._fetched[column] = None if is_gap else value
    gaps = [column for column in values if session._fetched[column] is None]
    is_empty = saved.problem.missing == "unavailable" and len(gaps) == len(values)
    session._answer(question, values, is_empty or any(saved.gapless[saved.position[column]] for column in gaps))


@contextlib.contextmanager
def _resumable(session: Any, by_test: bool) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        vars(error)["session"] = session
        if not isinstance(error, CwcfError):
            again = "fetch, by_test=True" if by_test else "fetch"
            error.add_note(f"`error.session.run({again})` goes on from here, and fetches nothing twice.")
        raise
