"""A sweep on this machine. Each group of runs has a process, so that a crash takes no other group with it."""

import contextlib
import dataclasses
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cwcf_jax.studies.sweep import grid, states
from cwcf_jax.studies.sweep.grid import PlannedRun
from cwcf_jax.studies.sweep.states import TaskFolder
from cwcf_jax.training import hardware, signals

BYTES_PER_JOB = 3e9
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


def default_jobs() -> int:
    """One for each core that the memory can feed. An accelerator belongs to one process."""
    has_plugin = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if has_plugin and os.environ.get("JAX_PLATFORMS") != "cpu":
        return 1
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 0
    return max(min(hardware.cores(), int(memory / BYTES_PER_JOB)), 1)


def run_all(
    sweep: Path, runs: Sequence[PlannedRun], jobs: int, side_by_side: int | None, ended: Callable[[TaskFolder], None]
) -> None:
    groups = _groups(runs, jobs)
    slots: list[_Job | None] = [None] * min(jobs, len(groups))
    # Where a job cannot be kept to its share of the cores, it would otherwise make a device of each.
    means = {"devices": 1} if len(slots) > 1 and not hasattr(os, "sched_setaffinity") else {}
    for run in runs:
        TaskFolder(sweep / run.name).prepare(means | run.flags)

    with tempfile.TemporaryDirectory() as scratch, signals.deferred() as stop_if_asked:
        try:
            while groups or any(slots):
                stop_if_asked()
                for slot, job in enumerate(slots):
                    if job is None and groups:
                        with _share_of_cores(slot, len(slots)) as threads:
                            slots[slot] = _start(sweep, groups.pop(0), side_by_side, threads, Path(scratch, str(slot)))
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


@contextlib.contextmanager
def _share_of_cores(slot: int, slots: int) -> Iterator[int]:
    """A process that is started within keeps to them. Gives their number."""
    if not hasattr(os, "sched_setaffinity"):
        yield max(hardware.cores() // slots, 1)
        return
    cores = sorted(os.sched_getaffinity(0))
    share = cores[slot % len(cores) :: slots]
    os.sched_setaffinity(0, share)
    try:
        yield len(share)
    finally:
        os.sched_setaffinity(0, cores)


def _start(sweep: Path, runs: list[PlannedRun], side_by_side: int | None, threads: int, output: Path) -> _Job:
    side_by_side = side_by_side if runs[0].is_compiled else 1
    options = [f"--vmap={side_by_side}"] if side_by_side else []
    command = [*worker_command(), *options, *(str(TaskFolder(sweep.absolute() / run.name).task) for run in runs)]
    environment = {"OMP_NUM_THREADS": str(threads), "PYTHONUTF8": "1"} | dict(os.environ)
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
