"""Training runs of equal shape in one process, and noting how each ended."""

import contextlib
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from cwcf_jax.errors import CwcfError
from cwcf_jax.studies.sweep.states import TaskFolder
from cwcf_jax.training import failures, fitting, hardware, planning, signals, trainer
from cwcf_jax.training.cache import Cache
from cwcf_jax.training.callbacks.progress import ProgressDisplay
from cwcf_jax.training.launch import Launch
from cwcf_jax.training.planning import Plan

SIDE_BY_SIDE = 4  # on an accelerator, which one run's small steps leave mostly idle


def train_all(runs: Sequence[dict[str, Any]], cache: Cache, side_by_side: int | None) -> None:
    """Raises the last error, if any, once every run has had its turn."""
    errors: list[Exception] = []
    if side_by_side is None:
        # On a CPU, vmapped steps are no faster and take longer to compile: see benchmarks/sweep.py.
        hardware.start_backend(runs[0].get("devices"))
        side_by_side = 1 if jax.default_backend() == "cpu" else SIDE_BY_SIDE
    for first in range(0, len(runs), side_by_side):
        errors += _train_together(runs[first : first + side_by_side], cache)
        for stop in errors:
            if isinstance(stop, signals.Interrupted):
                raise stop
    if errors:
        raise errors[-1]


def _train_together(runs: Sequence[dict[str, Any]], cache: Cache) -> list[Exception]:
    """Trains the runs in one loop, and returns their errors."""
    errors, opened = [], {}
    with contextlib.ExitStack() as everything:
        for given in runs:
            try:
                own = everything.enter_context(contextlib.ExitStack())
                if plan := own.enter_context(_noted(given, cache)):
                    opened[plan] = own
            except Exception as error:
                errors.append(error)
        for (plan, own), learned in zip(opened.items(), fitting.learn(list(opened)), strict=True):
            try:
                with own:
                    trainer.carry_out(plan, learned)
            except Exception as error:
                errors.append(error)
    return errors


@contextlib.contextmanager
def _noted(given: dict[str, Any], cache: Cache) -> Iterator[Plan | None]:
    """Opens a run unless another process has it, and notes in its folder how it ended."""
    folder = TaskFolder(Path(given["workdir"]))
    with folder.held() as is_ours, folder.log.open("a", encoding="utf-8") as log:
        if not is_ours:
            yield None
            return
        folder.note("running")
        try:
            with planning.plan(Launch(given), [ProgressDisplay(log)], cache) as plan:
                yield plan
        except (signals.Interrupted, KeyboardInterrupt, SystemExit):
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
