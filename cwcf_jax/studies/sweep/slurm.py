"""A sweep as a Slurm job array, with one task for each run."""

import dataclasses
import datetime
import re
import secrets
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from cwcf_jax import files
from cwcf_jax.errors import CwcfError, one_line
from cwcf_jax.settings import Settings, setting
from cwcf_jax.studies.sweep.grid import PlannedRun
from cwcf_jax.studies.sweep.local import worker_command
from cwcf_jax.studies.sweep.states import TaskFolder
from cwcf_jax.training.verdict import UNMET_STATUS

JOB_NAME = "cwcf-sweep"
MOST_TASKS = 1000  # in one array, for Slurm's default limit
MOST_REQUEUES = 100
_FORMS = {
    "slurm_time": (r"(\d+-)?\d+(:\d+){0,2}", "minutes, or [DAYS-]HOURS:MINUTES:SECONDS"),
    "slurm_memory": (r"\d+[KMGT]?", "a size such as 8G"),
    "slurm_gpus": (r"([\w.-]+:)?\d+", "a count, or TYPE:COUNT"),
}

_BODY = """\
run=$sweep/${{runs[$SLURM_ARRAY_TASK_ID]}}
job=${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID
exec >>"$run/log.txt" 2>&1
export PYTHONUTF8=1

# USR1 is the warning before the time limit. TERM is a cancellation, or a pre-emption that Slurm itself requeues.
# A pre-emption with a grace time signals the tasks alone, and shows only in their exit status.
warned= ended=
trap 'warned=1' USR1
trap 'ended=1' TERM
srun --kill-on-bad-exit=1 --cpus-per-task={cpus} {worker} "$run/task.flags" &
step=$!
while kill -0 $step 2>/dev/null; do
    if [[ $warned && ! $ended ]]; then scancel --signal=TERM "$job"; fi
    sleep 2
done
wait $step
status=$?

# A run that exits with {unmet} is done, though it cannot meet its mean budget or its floor.
if [[ $status != 0 && $status != {unmet} && ($warned || $status == 143) && ! $ended ]] &&
    [[ $(squeue -h -j "$job" -o %T) == RUNNING ]]; then
    if [[ $warned && ! -d $run/checkpoints ]]; then
        echo "The time limit came before any checkpoint. Raise --slurm_time."
    elif (( ${{SLURM_RESTART_COUNT:-0}} >= {most_requeues} )); then
        echo "The job has been requeued {most_requeues} times. Submit the sweep again to go on."
    else
        scontrol requeue "$job"
    fi
fi
exit $status
"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SlurmConfig(Settings):
    slurm: bool = setting("Submit the runs to Slurm as a job array, and return.", False)
    slurm_time: str = setting("A task's time limit. Shortly before it, the run saves and is requeued.", "4:00:00")
    slurm_warning: int = setting("How many seconds before the limit that happens.", 180, at_least=1, at_most=65535)
    slurm_cpus: int = setting("Cores for each task, on each of its nodes.", 4, at_least=1)
    slurm_memory: str = setting("Memory on each node.", "8G")
    slurm_gpus: str | None = setting("GPUs on each node: a count, or TYPE:COUNT.", None)
    slurm_nodes: int = setting("Nodes for each run.", 1, at_least=1)
    slurm_partition: str | None = setting("The partition.", None)
    slurm_account: str | None = setting("The account.", None)
    slurm_options: tuple[str, ...] | None = setting("More options for sbatch, such as qos=low,constraint=a100.", None)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (pattern, form) in _FORMS.items():
            if not re.fullmatch(pattern, getattr(self, name) or "1"):
                raise CwcfError(f"--{name} must be {form}, not {getattr(self, name)!r}")
        if 0 < _seconds(self.slurm_time) <= self.slurm_warning:
            raise CwcfError(
                f"--slurm_time={self.slurm_time} leaves nothing before --slurm_warning={self.slurm_warning}"
            )
        for option in self._resources():
            if not re.fullmatch(r"[a-z][a-z-]*(=[^\"\\\x00-\x1f]+)?", option):
                raise CwcfError(f"an sbatch option is NAME or NAME=VALUE, with no quote or backslash, not {option!r}")

    def script(self, sweep: Path, runs: Sequence[PlannedRun], jobs: int | None) -> str:
        """Paths reach the shell quoted, and the runs' settings only through their flagfiles."""
        options = [
            *self._resources(),
            f"job-name={JOB_NAME}",
            f"array=0-{len(runs) - 1}" + (f"%{jobs}" if jobs else ""),
            f"signal=B:USR1@{self.slurm_warning}",
            "requeue",
            "output=/dev/null",  # the script opens the log itself, for Slurm would read a % in its path as a pattern
        ]
        lines = ["#!/bin/bash", *(f"#SBATCH --{_quoted(option)}" for option in options), ""]
        lines += [f"sweep={shlex.quote(str(sweep.absolute()))}", "runs=("]
        lines += [*(f"    {shlex.quote(run.name)}" for run in runs), ")"]
        worker = shlex.join([*worker_command(), "--cluster=slurm"])
        body = _BODY.format(cpus=self.slurm_cpus, worker=worker, most_requeues=MOST_REQUEUES, unmet=UNMET_STATUS)
        return "\n".join([*lines, body])

    def _resources(self) -> list[str]:
        named = {
            "time": self.slurm_time,
            "nodes": self.slurm_nodes,
            "ntasks-per-node": 1,
            "cpus-per-task": self.slurm_cpus,
            "mem": self.slurm_memory,
            "gres": self.slurm_gpus and f"gpu:{self.slurm_gpus}",
            "partition": self.slurm_partition,
            "account": self.slurm_account,
        }
        more = [option.removeprefix("--") for option in self.slurm_options or ()]
        return [*(f"{name}={value}" for name, value in named.items() if value), *more]


def arrays(runs: Sequence[PlannedRun]) -> list[Sequence[PlannedRun]]:
    return [runs[first : first + MOST_TASKS] for first in range(0, len(runs), MOST_TASKS)]


def submit(
    config: SlurmConfig, sweep: Path, runs: Sequence[PlannedRun], jobs: int | None, earlier: Sequence[str]
) -> str:
    """Returns the array's job number. Slurm limits each array alone, so under `jobs` it waits for `earlier` ones."""
    if not shutil.which("sbatch"):
        raise CwcfError("--slurm needs sbatch, which is not on the PATH; --dry_run prints the script")
    folders = [TaskFolder(sweep / run.name) for run in runs]
    for folder, run in zip(folders, runs, strict=True):
        folder.prepare(run.flags)
    (sweep / "slurm").mkdir(exist_ok=True)
    script = sweep / "slurm" / f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}.sh"
    files.write_text(script, config.script(sweep, runs, jobs))
    waiting = [f"--dependency=afterany:{':'.join(earlier)}"] if jobs and earlier else []
    number = _ask("sbatch", "--parsable", *waiting, str(script.absolute())).splitlines()[-1].split(";")[0]
    for index, folder in enumerate(folders):
        files.write_text(folder.slurm_job, f"{number}_{index}\n")
    return number


def live_jobs(folders: Sequence[TaskFolder]) -> dict[str, str]:
    """The state of each task that has not ended. Slurm is asked only if one of the runs went to it."""
    if not any(folder.slurm_job.exists() for folder in folders) or not shutil.which("squeue"):
        return {}
    lines = _ask("squeue", "--noheader", "--array", f"--name={JOB_NAME}", "--format=%i %T").splitlines()
    return {fields[0]: fields[1] for fields in map(str.split, lines) if len(fields) == 2}


def live_arrays(folders: Sequence[TaskFolder]) -> list[str]:
    """Returns the numbers of the arrays that still have a task of one of these runs."""
    tasks = {folder.slurm_job.read_text(errors="replace").strip() for folder in folders if folder.slurm_job.exists()}
    return sorted({task.partition("_")[0] for task in tasks & live_jobs(folders).keys()})


def _ask(*command: str) -> str:
    answer = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if answer.returncode:
        raise CwcfError(f"{command[0]} failed: {one_line(RuntimeError(answer.stderr))}")
    return answer.stdout.strip()


def _quoted(option: str) -> str:
    name, _, value = option.partition("=")
    return f'{name}="{value}"' if re.search(r"[^\w.,:%@+/-]", value) else option


def _seconds(limit: str) -> int:
    """Slurm reads M, M:S and H:M:S, and after days H, H:M and H:M:S."""
    days, _, clock = limit.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return int(days or 0) * 86_400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
