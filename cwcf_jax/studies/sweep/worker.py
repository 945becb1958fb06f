"""Training runs of equal shape in one process, and noting how each ended."""

import contextlib
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from cwcf_jax.errors import CwcfError
from cwcf_jax.studies.sweep.states import TaskFolder
from cwcf_jax.training import driving, failures, hardware, run, signals
from cwcf_jax.training.cache import Workshop
from cwcf_jax.training.callbacks.progress import Display
from cwcf_jax.training.driving import Work

SIDE_BY_SIDE = 4  # on an accelerator, which one run's small steps leave mostly idle


def train_all(runs: Sequence[dict[str, Any]], workshop: Workshop, side_by_side: int | None) -> None:
    """Raises the last error, if any, once every run has had its turn."""
    errors: list[Exception] = []
    if side_by_side is None:
        # On a CPU, vmapped steps are no faster and take longer to compile: see benchmarks/sweep.py.
        hardware.start_backend(runs[0].get("devices"))
        side_by_side = 1 if jax.default_backend() == "cpu" else SIDE_BY_SIDE
    for first in range(0, len(runs), side_by_side):
        works = [_noted(given, workshop) for given in runs[first : first + side_by_side]]
        if len(works) > 1:
            errors += [outcome for _, outcome in driving.finish_together(works) if outcome is not None]
        else:
            try:
                driving.finish(works[0])
            except Exception as error:
                errors.append(error)
        for stop in errors:
            if isinstance(stop, signals.Interrupted):
                raise stop
    if errors:
        raise errors[-1]


def _noted(given: dict[str, Any], workshop: Workshop) -> Work[None]:
    folder = TaskFolder(Path(given["workdir"]))
    with folder.held() as is_ours, folder.log.open("a", encoding="utf-8") as log:
        if not is_ours:
            return
        folder.note("running")
        try:
            yield from run.train(given, Display(log), workshop)
        except (signals.Interrupted, KeyboardInterrupt, SystemExit, GeneratorExit):
            folder.note("stopped")
            raise
        except Exception as error:
            with contextlib.suppress(OSError):  # on a full disk, the first error is the one to report
                if not isinstance(error, CwcfError | OSError):
                    traceback.print_exception(error, file=log)
                print(f"error: {failures.reason(error)}", file=log, flush=True)
                folder.note("failed", failures.reason(error))
            raise
        folder.note("done")
