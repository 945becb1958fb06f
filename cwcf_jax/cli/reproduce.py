"""`cwcf reproduce`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from cwcf_jax.cli import flags, sweep
from cwcf_jax.cli.common import say
from cwcf_jax.errors import CwcfError
from cwcf_jax.settings import Settings, setting
from cwcf_jax.studies.comparison import exhibit
from cwcf_jax.studies.reproduce import plans, recipes
from cwcf_jax.studies.sweep import grid
from cwcf_jax.studies.sweep.launching import LaunchConfig

_USAGE = "cwcf reproduce RECIPE... [--scale=paper] [--dataset=wine,yeast] [--slurm]"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReproduceConfig(Settings):
    scale: str = setting(
        "Shortened runs for a laptop, or the papers' own for a cluster.", "quick", choices=plans.SCALES
    )
    dataset: tuple[str, ...] | None = setting("Only these data sets, as a comma list.", None)
    workdir: str | None = setting("The folder of the runs and the figures. Default: runs/reproduce-SCALE.", None)
    data_dir: str | None = setting("The data folder. Default: $CWCF_DATA_DIR, or else a user cache.", None)
    download: bool = setting("Download missing data files.", True)


def main(arguments: Sequence[str]) -> None:
    if flags.wants_help(arguments) or not arguments:
        print(_help())
        return
    given, names = flags.parse_with_rest(arguments, [ReproduceConfig, LaunchConfig])
    config, launch = ReproduceConfig(**ReproduceConfig.pick(given)), LaunchConfig(**LaunchConfig.pick(given))
    if not names:
        raise CwcfError(f"name a recipe, or all: {_USAGE}")
    source = {"data_dir": config.data_dir, "download": config.download}
    planned = recipes.plan(names, config.scale, config.dataset, source)
    folder = Path(config.workdir or f"runs/reproduce-{config.scale}").expanduser()
    runs = grid.distinct(run for curves in planned.values() for _, runs in curves for run in runs)
    found = sweep.launch(launch, folder, runs)
    if launch.status or launch.dry_run:
        return

    done = {name for name, status in found.items() if status.state == "done"}
    for name, curves in planned.items():
        if made := recipes.draw(name, config.scale, folder, curves, done, source):
            page = exhibit.write(folder / "figures" / name, made, "workdir", [folder / run for run in done])
            print(f"{name}: {page}")
    if any(status.state in ("queued", "running") for status in found.values()):
        say("some runs have yet to end; the same command then draws them")
    sweep.exit_if_failed(launch, found)


def _help() -> str:
    listing = "\n".join(f"  {name:17}{recipe.title}" for name, recipe in recipes.RECIPES.items())
    purpose = "Trains what a recipe lacks, as a sweep, and draws it beside the published results."
    settings = f"{flags.describe(ReproduceConfig)}\n{flags.describe(LaunchConfig)}"
    return f"usage: {_USAGE}\n\n{purpose}\n\n{listing}\n  {'all':17}Every recipe\n\n{settings}"
