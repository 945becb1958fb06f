"""What `--vmap` gains: the updates a second of four runs side by side, over those of the same runs in turn.

python -m benchmarks.members --dataset=mnist [flags of cwcf train]
"""

import json
import sys
import time
from typing import Any

from benchmarks.updates import configured
from cwcf_jax.cli import train as command
from cwcf_jax.training import hardware
from cwcf_jax.training.chunks import MOST_STEPS, Chunks, Request, Tally

MEMBERS, STEPS = 4, 30


def measure(given: dict[str, Any]) -> dict[str, float]:
    run, method, task = configured(given)
    learner, lambda_ = method.learner(task), run.lambda_[0]
    chunks, last = (
        Chunks(learner, hardware.choose_devices(run.devices, method.shards, run.spmd), task.train, 0),
        len(learner.stages) - 1,
    )
    state, tally = chunks.first_state(), Tally(0, 0.0)
    while last and not tally.finished:  # The stage before learning fills any replay memory.
        state, tally = chunks.run(state, last - 1, tally, until=tally.step + MOST_STEPS, lambda_=lambda_)
    start = chunks.fetch(state)

    def seconds(together: bool) -> float:
        requests = [
            Request(chunks, chunks.place(start), last, Tally(0, 0.0), STEPS, lambda_, 1.0) for _ in range(MEMBERS)
        ]
        began = time.perf_counter()
        if together:
            chunks.run_together(requests)
        for request in () if together else requests:
            chunks.run(request.state, last, request.tally, until=STEPS, lambda_=lambda_)
        return time.perf_counter() - began

    in_turn, side_by_side = (min(seconds(together) for _ in range(3)) for together in (False, True))
    return {
        "updates_per_second": round(MEMBERS * STEPS / in_turn, 1),
        "vmap_speed_up": round(in_turn / side_by_side, 2),
    }


if __name__ == "__main__":
    print(json.dumps(measure(command.parse(sys.argv[1:]))))
