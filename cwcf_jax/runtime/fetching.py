"""Driving a session with a function that fetches values. What has been fetched is kept, whatever fails next."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

from cwcf_jax.errors import CwcfError, Unavailable
from cwcf_jax.runtime.outcomes import Decision, Question


def run(session: Any, fetch: Callable[[str], Any]) -> Decision:
    with _resumable(session):
        while question := session.question:
            try:
                for column in question.columns:
                    if column not in session._fetched:
                        session._fetched[column] = _plain(fetch(column))
            except Unavailable:
                session.skip()
            else:
                _submit(session, question)
    decision: Decision = session.decision
    return decision


async def run_async(session: Any, fetch: Callable[[str], Any]) -> Decision:
    import asyncio  # slow to import

    async def get(column: str) -> None:
        value = fetch(column)
        session._fetched[column] = await value if inspect.isawaitable(value) else value

    with _resumable(session):
        while questions := session.questions:
            columns = [
                column for question in questions for column in question.columns if column not in session._fetched
            ]
            outcomes = await asyncio.gather(*map(get, columns), return_exceptions=True)
            errors = {column: error for column, error in zip(columns, outcomes, strict=True) if error is not None}
            for question in questions:
                if any(isinstance(errors.get(column), Unavailable) for column in question.columns):
                    session.skip(question.test)
                elif not errors.keys() & set(question.columns):
                    _submit(session, question)
            for error in (error for error in errors.values() if not isinstance(error, Unavailable)):
                raise error
    decision: Decision = session.decision
    return decision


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
def _resumable(session: Any) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        vars(error)["session"] = session
        if not isinstance(error, CwcfError):
            error.add_note("`error.session.run(fetch)` goes on from here, and fetches nothing twice.")
        raise
