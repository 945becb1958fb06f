"""Bringing a sweep's folder up to date: what is missing is run here, sent to Slurm, or only listed."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from cwcf_jax import files
from cwcf_jax.errors import CwcfError
from cwcf_jax.settings import setting
from cwcf_jax.studies.sweep import local, shares, slurm
from cwcf_jax.studies.sweep.grid import PlannedRun
from cwcf_jax.studies.sweep.states import STATES, TO_DO, Status, TaskFolder
from cwcf_jax.training.config import RunConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class LaunchConfig(slurm.SlurmConfig):
    status: bool = setting("Only show which runs are done, running or failed, and why.", False)
    dry_run: bool = setting("Only list the missing runs, or with --slurm print the script.", False)
    jobs: int | None = setting(
        "Processes at a time. Default: one per core or GPU, one on a TPU, and no limit on Slurm.", None, at_least=1
    )
    vmap: int | None = setting(
        "Runs of equal shape that step side by side in one program. Default: 1 on a CPU, else 4.", None, at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for field in dataclasses.fields(slurm.SlurmConfig):
            if not self.slurm and getattr(self, field.name) != field.default:
                raise CwcfError(f"--{field.name} needs --slurm")
        if self.slurm and self.vmap:
            raise CwcfError("--vmap is for this machine; on Slurm each run is a task of its own")


def launch(config: LaunchConfig, sweep: Path, runs: Sequence[PlannedRun]) -> dict[str, Status]:
    """Returns how the runs stand afterwards."""
    if sweep.exists() and not sweep.is_dir():
        raise CwcfError(f"--workdir={sweep} is a file, not a folder")
    for run in runs:
        TaskFolder(sweep / run.name).task_text(run.flags)  # refuses before anything is written
    written = [sweep / run.name / name for run in runs for name in (*files.RUN_FILES, *TaskFolder.OWN_FILES)]
    inputs = {path for run in runs for path in RunConfig.from_flags(run.flags).input_files}
    files.refuse_overwriting([("workdir", path) for path in written], inputs)
    before = statuses(sweep, {run.name: run.flags["report"] for run in runs})
    missing = [run for run in runs if before[run.name].state in TO_DO]
    if not (config.status or config.dry_run):
        for name in (name for name, status in before.items() if status.state == "running"):
            print(f"passed over, as another process has it: {name}")
    if config.status:
        print(table(before))
    elif config.dry_run and config.slurm and missing:
        print(*(config.script(sweep, array, config.jobs) for array in slurm.arrays(missing)), sep="\n", end="")
    elif config.dry_run or not missing:
        print(*(run.name for run in missing), f"{len(missing)} to run; {summary(before)}", sep="\n")
    elif config.slurm:
        earlier = slurm.live_arrays(TaskFolder.all_in(sweep))
        for array in slurm.arrays(missing):
            earlier = [slurm.submit(config, sweep, array, config.jobs, earlier)]
            print(f"submitted {len(array)} runs as Slurm job {earlier[0]}")
    else:
        return _run_here(config, sweep, before, missing)
    return before | (statuses(sweep, {run.name: False for run in missing}) if config.slurm else {})


def statuses(sweep: Path, needs_report: Mapping[str, bool]) -> dict[str, Status]:
    folders = {name: TaskFolder(sweep / name) for name in needs_report}
    jobs = slurm.live_jobs(list(folders.values()))
    return {name: folder.status(jobs, needs_report[name]) for name, folder in folders.items()}


def table(found: Mapping[str, Status]) -> str:
    ordered = sorted(found, key=lambda name: STATES.index(found[name].state))
    return "\n".join([*(_line(name, found[name]) for name in ordered), summary(found)])


def summary(found: Mapping[str, Status]) -> str:
    counts = collections.Counter(status.state for status in found.values())
    return ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])


def _run_here(
    config: LaunchConfig, sweep: Path, before: dict[str, Status], missing: Sequence[PlannedRun]
) -> dict[str, Status]:
    planned = shares.plan(config.jobs, max(run.flags.get("devices", 1) for run in missing))
    jobs = min(planned.jobs, len(missing))
    after = {}
    print(f"{len(missing)} of {len(before)} runs to do in {sweep}, {jobs} at a time", flush=True)

    def ended(folder: TaskFolder) -> None:
        status = folder.noted()
        after[folder.path.name] = status = folder.done() if status.state == "done" else status
        print(f"[{len(after)}/{len(missing)}] {_line(folder.path.name, status)}", flush=True)

    local.run_all(sweep, missing, planned, config.vmap, ended)
    print(summary(before | after))
    return before | after


def _line(name: str, status: Status) -> str:
    return f"{status.state:8}{name}  {status.detail}".rstrip()
