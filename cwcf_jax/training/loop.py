"""The host loop. It runs the chunks that members ask for, along a vmapped axis while they are in step."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from cwcf_jax.training import signals
from cwcf_jax.training.chunks import Request
from cwcf_jax.training.member import Member


def train(members: Sequence[Member]) -> None:
    """Trains each member to its end, or to its error. One that fails does not stop the others."""
    waiting: dict[Member, Request] = {}

    def ask(member: Member, call: Callable[..., Request | None], *arguments: Any) -> None:
        try:
            if request := call(*arguments):
                waiting[member] = request
        except Exception as error:
            member.fail(error)

    with signals.deferred() as stop_if_asked:
        for member in members:
            ask(member, member.begin, stop_if_asked)
        size = len(waiting)
        while waiting:
            group = _next_group(waiting, size)
            requests, began = [waiting.pop(member) for member in group], time.monotonic()
            chunks, state, stage, tally, until, lambda_, rate_scale = requests[0]
            try:
                if len(group) == 1:
                    outcomes = [chunks.run(state, stage, tally, until=until, lambda_=lambda_, rate_scale=rate_scale)]
                else:
                    outcomes = chunks.run_together(requests)
            except Exception as error:
                for member in group:
                    member.fail(error)
                continue
            seconds = time.monotonic() - began
            for member, outcome in zip(group, outcomes, strict=True):
                ask(member, member.advance, *outcome, seconds, len(group))


def _next_group(waiting: dict[Member, Request], size: int) -> list[Member]:
    """Returns all members if all are in step, and else the one furthest behind. Any other size would compile again."""
    last = min(waiting, key=lambda member: (waiting[member].stage, waiting[member].tally.step))
    stage, chunks = waiting[last].stage, waiting[last].chunks
    alike = [member for member, r in waiting.items() if r.stage == stage and r.chunks.shares_programs(chunks)]
    return alike if len(alike) == size else [last]
