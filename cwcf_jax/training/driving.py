"""Serving the chunks that runs ask for: one run at a time, or several side by side.

A run is a generator. It yields a `Request` wherever it needs the devices, and does all else, such as evaluating
and saving, by itself. So the same code trains a run alone and within a vmapped group.
"""

import contextlib
import time
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple, TypeVar

from cwcf_jax.core.sharding import Sharded
from cwcf_jax.training import signals
from cwcf_jax.training.chunks import Request, Tally


class Reply(NamedTuple):
    state: Sharded
    tally: Tally  # it may fall short of the request
    seconds: float
    runs: int  # that shared those seconds


Outcome = TypeVar("Outcome")
Work = Generator[Request, Reply, Outcome]


def finish(work: Work[Outcome]) -> Outcome:
    with contextlib.closing(work):
        try:
            request = next(work)
            while True:
                request = _answer(work, _serve([request])[0])
        except StopIteration as end:
            outcome: Outcome = end.value
            return outcome


def finish_together(works: Sequence[Work[Outcome]]) -> Iterator[tuple[int, Outcome | Exception]]:
    """Gives each run's number and its outcome or error, as it ends. One that fails does not stop the others."""
    waiting: dict[int, Request] = {}

    def resume(number: int, reply: Reply | Exception | None) -> Iterator[tuple[int, Outcome | Exception]]:
        work = works[number]
        try:
            waiting[number] = next(work) if reply is None else _answer(work, reply)
        except StopIteration as end:
            yield number, end.value
        except Exception as error:
            yield number, error

    with signals.deferred():
        for number in range(len(works)):
            yield from resume(number, None)
        size = len(waiting)
        while waiting:
            numbers = _next_group(waiting, size)
            replies = _serve([waiting.pop(number) for number in numbers])
            for place, number in enumerate(numbers):
                yield from resume(number, replies[place])


def _next_group(waiting: dict[int, Request], size: int) -> list[int]:
    """All runs if all are in step, and else the one furthest behind. Any other size would cost a compilation."""
    last = min(waiting, key=lambda number: (waiting[number].stage, waiting[number].tally.step))
    stage, chunks = waiting[last].stage, waiting[last].chunks
    alike = [number for number, r in waiting.items() if r.stage == stage and r.chunks.shares_programs(chunks)]
    return alike if len(alike) == size else [last]


def _serve(requests: Sequence[Request]) -> Sequence[Reply | Exception]:
    began, (chunks, state, stage, tally, until, lambda_, rate_scale) = time.monotonic(), requests[0]
    try:
        if len(requests) == 1:
            served = [chunks.run(state, stage, tally, until=until, lambda_=lambda_, rate_scale=rate_scale)]
        else:
            served = chunks.run_together(requests)
    except Exception as error:
        return [error] * len(requests)
    return [Reply(*one, time.monotonic() - began, len(requests)) for one in served]


def _answer(work: Work[Outcome], reply: Reply | Exception) -> Request:
    """An error is raised inside the run, where it asked."""
    return work.throw(reply) if isinstance(reply, Exception) else work.send(reply)
