"""The host loop. It runs the chunks that trainings ask for, along a vmapped axis while they are in step."""

import time
from collections.abc import Callable, Sequence

from cwcf_jax.training import signals
from cwcf_jax.training.chunks import Request
from cwcf_jax.training.learning import Learned, Outcome, Training

Start = Callable[[Callable[[], None]], Training]  # from a function that raises once a signal has come


def train(starts: Sequence[Start]) -> list[Learned | Exception]:
    """Returns what each training has learned, or its error. One that fails does not stop the others."""
    trainings: dict[int, Training] = {}
    waiting: dict[int, Request] = {}
    ended: dict[int, Learned | Exception] = {}

    def go_on(number: int, outcome: Outcome | None) -> None:
        try:
            if outcome is None:
                trainings[number] = starts[number](stop_if_asked)
            waiting[number] = trainings[number].send(outcome)  # type: ignore[arg-type]
        except StopIteration as end:
            ended[number] = end.value
        except Exception as error:
            ended[number] = error

    with signals.deferred() as stop_if_asked:
        for number in range(len(starts)):
            go_on(number, None)
        size = len(waiting)
        while waiting:
            group = _next_group(waiting, size)
            try:
                outcomes = _run([waiting.pop(number) for number in group])
            except Exception as error:
                ended |= dict.fromkeys(group, error)
                continue
            for number, outcome in zip(group, outcomes, strict=True):
                go_on(number, outcome)
    return [ended[number] for number in range(len(starts))]


def _run(requests: Sequence[Request]) -> list[Outcome]:
    began = time.monotonic()
    chunks, state, stage, tally, until, lambda_, rate_scale, pace = requests[0]
    if len(requests) == 1:
        results = [chunks.run(state, stage, tally, until=until, lambda_=lambda_, rate_scale=rate_scale, pace=pace)]
    else:
        results = chunks.run_together(requests)
    return [Outcome(*result, time.monotonic() - began, len(requests)) for result in results]


def _next_group(waiting: dict[int, Request], size: int) -> list[int]:
    """Returns all trainings if all are in step, and else the one furthest behind. Another size would compile again."""
    last = min(waiting, key=lambda number: (waiting[number].stage, waiting[number].tally.step))
    stage, chunks = waiting[last].stage, waiting[last].chunks
    alike = [number for number, r in waiting.items() if r.stage == stage and r.chunks.shares_programs(chunks)]
    return alike if len(alike) == size else [last]
