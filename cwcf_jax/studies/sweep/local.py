"""A sweep on this machine. Each group of runs has a process, so that a crash takes no other group with it."""

import contextlib
import dataclasses
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from cwcf_jax.studies.sweep import grid, states
from cwcf_jax.studies.sweep.grid import PlannedRun
from cwcf_jax.studies.sweep.shares import Shares
from cwcf_jax.studies.sweep.states import TaskFolder
from cwcf_jax.training import signals

MOST_IN_A_PROCESS = 32  # also keeps its command line short


@dataclasses.dataclass
class _Job:
    process: subprocess.Popen[bytes]
    output: Path
    runs: list[PlannedRun]  # those whose end has not been announced
    began_with: int


def worker_command() -> list[str]:
    """It imports from the current folder only if this package is there: a user's `random.py` would hide Python's."""
    in_clone = Path(__file__).resolve().parents[3] == Path.cwd().resolve()
    return [sys.executable, *([] if in_clone else ["-P"]), "-m", "cwcf_jax.cli.worker"]


def run_all(
    sweep: Path,
    runs: Sequence[PlannedRun],
    shares: Shares,
    side_by_side: int | None,
    ended: Callable[[TaskFolder], None],
) -> None:
    groups = _groups(runs, shares.jobs)
    slots: list[_Job | None] = [None] * min(shares.jobs, len(groups))
    for run in runs:
        TaskFolder(sweep / run.name).prepare(run.flags)

    with tempfile.TemporaryDirectory() as scratch, signals.deferred() as stop_if_asked:
        try:
            while groups or any(slots):
                stop_if_asked()
                for slot, job in enumerate(slots):
                    if job is None and groups:
                        with shares.of(slot, len(slots)) as environment:
                            output = Path(scratch, str(slot))
                            slots[slot] = _start(sweep, groups.pop(0), side_by_side, environment, output)
                    elif job is not None and not _is_at_work(sweep, job, ended):
                        groups[:0], slots[slot] = [job.runs] if job.runs else [], None
                time.sleep(0.1)
        finally:
            # Again and again, for a run that is all but finished lets a signal pass.
            while alive := [job.process for job in slots if job and job.process.poll() is None]:
                for process in alive:
                    process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    alive[0].wait(5)


def _groups(runs: Sequence[PlannedRun], jobs: int) -> list[list[PlannedRun]]:
    """By shape, and halved until every job has one."""
    groups = grid.by_shape(runs)
    while len(largest := max(groups, key=len)) > (1 if len(groups) < jobs else MOST_IN_A_PROCESS):
        place, half = groups.index(largest), len(largest) // 2
        groups[place : place + 1] = largest[:half], largest[half:]
    return groups


def _start(
    sweep: Path, runs: list[PlannedRun], side_by_side: int | None, environment: dict[str, str], output: Path
) -> _Job:
    side_by_side = side_by_side if runs[0].is_compiled else 1
    options = [f"--vmap={side_by_side}"] if side_by_side else []
    command = [*worker_command(), *options, *(str(TaskFolder(sweep.absolute() / run.name).task) for run in runs)]
    with output.open("wb") as file:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment)
    return _Job(process, output, list(runs), len(runs))


def _is_at_work(sweep: Path, job: _Job, ended: Callable[[TaskFolder], None]) -> bool:
    """Announces the runs that have ended. After a crash, `job.runs` is left with those that never had their turn."""
    code = job.process.poll()
    folders = {run: TaskFolder(sweep / run.name) for run in job.runs}
    noted = {run: folder.noted().state for run, folder in folders.items()}
    began_none = len(job.runs) == job.began_with and set(noted.values()) == {"waiting"}
    for run, folder in folders.items():
        if noted[run] in ("waiting", "running"):
            if code is None or (noted[run] == "waiting" and not began_none):
                continue
            if folder.status({}).state != "running":  # or another call has it
                folder.note("failed", _cause(code, job.output))
        job.runs.remove(run)
        ended(folder)
    return code is None


def _cause(code: int, output: Path) -> str:
    if code == -signal.SIGKILL:
        return "its process was killed, perhaps for want of memory; try fewer --jobs"
    ending = f"signal {-code}" if code < 0 else f"status {code}"
    return f"its process ended with {ending}: {states.last_line(output)}"
