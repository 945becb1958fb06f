"""What a sweep keeps in a run's folder, and what that says of the run."""

import contextlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cwcf_jax import files
from cwcf_jax.errors import CwcfError, refuse_newer
from cwcf_jax.settings import flagfile_text
from cwcf_jax.training import locks
from cwcf_jax.training.run_folder import RunFolder

FORMAT = 1
STATES = ("done", "running", "queued", "waiting", "stopped", "failed")
TO_DO = ("waiting", "stopped", "failed")
_CHATTER = re.compile(r"srun: .*(Terminating|Exited with|Job step aborted)|Terminated$")  # it follows any cause


class Status(NamedTuple):
    state: str  # one of STATES
    detail: str = ""

    @property
    def misses_promise(self) -> bool:
        return self.state == "done" and bool(self.detail)


class TaskFolder(RunFolder):
    OWN_FILES = ("task.flags", "log.txt", "slurm_job.txt", "state.json")

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.task, self.log, self.slurm_job, self._state = (path / name for name in self.OWN_FILES)
        self._lock = path / ".task.lock"

    @classmethod
    def all_in(cls, sweep: Path) -> list["TaskFolder"]:
        return [cls(path.parent) for path in sorted(sweep.glob("*/task.flags"))]

    def task_text(self, flags: dict[str, Any]) -> str:
        flags = flags | {"workdir": str(self.path.absolute())}
        for name, value in flags.items():
            for text in value if isinstance(value, tuple) else [value]:
                if isinstance(text, str) and (text != text.rstrip() or "\n" in text or "\r" in text):
                    raise CwcfError(f"--{name}={text!r} has a line break or ends in a space; a flagfile cannot hold it")
                if isinstance(text, str) and re.search("[\ud800-\udfff]", text):
                    raise CwcfError(f"--{name}={text!r} is not UTF-8; a flagfile cannot hold it")
        return flagfile_text(flags)

    def prepare(self, flags: dict[str, Any]) -> None:
        """For a new attempt."""
        text = self.task_text(flags)
        self.path.mkdir(parents=True, exist_ok=True)
        files.write_text(self.task, text)
        self.slurm_job.unlink(missing_ok=True)
        self.note("waiting")

    def note(self, state: str, reason: str = "") -> None:
        files.write_json(self._state, {"format": FORMAT, "state": state, "reason": reason})

    def noted(self) -> Status:
        try:
            record = json.loads(self._state.read_bytes())
            refuse_newer(self._state, record["format"], FORMAT)
            return Status(record["state"], str(record["reason"])) if record["state"] in STATES else Status("waiting")
        except CwcfError:
            raise
        except (FileNotFoundError, ValueError, KeyError, TypeError):  # a note only: the next attempt writes another
            return Status("waiting")

    def held(self) -> contextlib.AbstractContextManager[bool]:
        """Whether this process has the run. It waits a moment, for a look at the status also takes the lock."""
        return locks.held(self._lock, wait=2)

    def status(self, jobs: Mapping[str, str], with_report: bool = False) -> Status:
        """`jobs` gives the state of each of Slurm's jobs that have not ended."""
        job = self.slurm_job.read_text(errors="replace").strip() if self.slurm_job.exists() else ""
        if self._is_held() or jobs.get(job) == "RUNNING":
            return Status("running", last_line(self.log))
        if self.finished_result(with_report):
            return self.done()
        if job in jobs:
            return Status("queued", f"Slurm job {job}")
        noted = self.noted()
        if noted.state == "running":
            return Status("failed", f"its process was killed, after: {last_line(self.log)}")
        if noted.state == "waiting" and job:
            return Status("failed", f"Slurm job {job} ended before the run began. {last_line(self.log)}".strip())
        if noted.state == "stopped":
            return Status("stopped", last_line(self.log))
        return noted if noted.state in TO_DO else Status("waiting")

    def done(self) -> Status:
        """Returns the status of a run that has ended. It has a detail only if the run cannot meet its promise."""
        chosen = (self.finished_result(with_report=False) or {}).get("chosen", {})
        return Status("done", f"it misses its promise: {chosen.get('reason')}" if chosen.get("met") is False else "")

    def _is_held(self) -> bool:
        if not self._lock.exists():
            return False
        try:
            with locks.held(self._lock) as is_free:
                return not is_free
        except PermissionError:  # someone else's sweep
            return self.noted().state == "running"


def last_line(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2000, 0))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return next((line for line in reversed(lines) if not _CHATTER.match(line)), "")
