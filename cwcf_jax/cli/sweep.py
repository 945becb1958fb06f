"""`cwcf sweep`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from cwcf_jax import settings
from cwcf_jax.cli import flags
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods import registry
from cwcf_jax.studies.sweep import grid, launching
from cwcf_jax.studies.sweep.launching import LaunchConfig
from cwcf_jax.studies.sweep.states import Status, TaskFolder
from cwcf_jax.training import signals
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.verdict import UNMET_STATUS

_HELP = """\
usage: cwcf sweep --workdir=FOLDER --dataset=wine,yeast --method=frontier,lasso --lambda=0.01,0.03 --seed=0,1,2
       cwcf sweep --flagfile=launch/sweeps/small_tables.flags [--slurm]
       cwcf sweep --workdir=FOLDER --status

Trains every combination, each in a folder of its own. A second call does only what is missing.

It takes the flags of `cwcf train`. Any number, switch or choice that changes the result may be a comma list, and
so may --hpc. A flag goes to the runs that have a use for it. Runs write no report.html unless --report is given.

"""


def main(arguments: Sequence[str]) -> None:
    if flags.wants_help(arguments):
        print(_HELP + flags.describe(LaunchConfig))
        return
    names = flags.peek(arguments, "method").get("method", "").replace(",", " ").split()
    configs: list[type[settings.Settings]] = [*registry.kinds(names), RunConfig]
    given = flags.parse(arguments, [*configs, LaunchConfig], lists=_axes(configs))
    if "workdir" not in given:
        raise CwcfError("--workdir is required: it is the folder in which a second call finds what is done")
    sweep, own = Path(given.pop("workdir")).expanduser(), LaunchConfig.pick(given)
    config, axes = LaunchConfig(**own), {name: value for name, value in given.items() if name not in own}
    if config.status and not axes:
        names = [folder.path.name for folder in TaskFolder.all_in(sweep)]
        if not names:
            raise CwcfError(f"{sweep} holds no sweep")
        print(launching.table(launching.statuses(sweep, dict.fromkeys(names, False))))
        return
    exit_if_failed(config, launch(config, sweep, grid.expand(axes)))


def launch(config: LaunchConfig, sweep: Path, runs: Sequence[grid.PlannedRun]) -> dict[str, Status]:
    try:
        return launching.launch(config, sweep, runs)
    except signals.Interrupted as interrupted:
        print(f"{interrupted}; the same command resumes", file=sys.stderr)
        sys.exit(interrupted.exit_status)


def exit_if_failed(config: LaunchConfig, found: dict[str, Status]) -> None:
    if config.status or config.dry_run:
        return
    unmet = {name: status for name, status in found.items() if status.misses_promise}
    for name, status in unmet.items():
        print(f"warning: {name} is done, but {status.detail}", file=sys.stderr)
    if failed := [name for name, status in found.items() if status.state in ("failed", "stopped")]:
        raise CwcfError(
            f"{len(failed)} of {len(found)} runs did not finish; each has a log.txt, and the same command retries"
        )
    if unmet:
        sys.exit(UNMET_STATUS)


def _axes(configs: Sequence[type[settings.Settings]]) -> set[str]:
    """Returns the flags that may be lists. Names and paths are never split, since they may have commas in them."""
    fields = {name: field for config in configs for name, field in config.settings().items()}
    return {"hpc", "method"} | {
        name
        for name, field in fields.items()
        if field.changes_result and (field.choices or field.kind in (bool, int, float))
    }
