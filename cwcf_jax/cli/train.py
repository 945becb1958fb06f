"""`cwcf train`."""

import logging
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from absl import logging as absl_logging

from cwcf_jax.cli import flags
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.registry import METHODS
from cwcf_jax.problem import scores
from cwcf_jax.training import driving, run, signals
from cwcf_jax.training.cache import Workshop
from cwcf_jax.training.callbacks.progress import Display
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.distributed import hosts
from cwcf_jax.training.distributed.cluster import ClusterConfig

CONFIGS = [RunConfig, ClusterConfig, *(method.config_type for method in METHODS.values())]


def main(arguments: Sequence[str], dataset: str | None = None) -> None:
    if flags.wants_help(arguments):
        print(_help())
        return
    given = flags.parse(arguments, CONFIGS)
    if dataset and given.setdefault("dataset", dataset) != dataset:
        raise CwcfError(f"this experiment is on {dataset}, but --dataset={given['dataset']}")

    def train(workshop: Workshop) -> None:
        folder, result = driving.finish(run.train(given, Display(), workshop))
        _summarise(result)
        written = [path.name for path in (folder.report, folder.policy) if path.exists()]
        print(f"{folder.path} has {', '.join(written)} and {folder.result.name}")

    start(given, train)


def start(given: dict[str, Any], train: Callable[[Workshop], None]) -> None:
    # Orbax logs dozens of lines a save, and its failures reach us as exceptions anyway.
    absl_logging.set_verbosity(absl_logging.FATAL)
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        hosts.on_process_0(given, train)
    except signals.Interrupted as interrupted:
        sys.exit(interrupted.exit_status)


def _summarise(result: dict[str, Any]) -> None:
    chosen, points = result["chosen"], result["points"]
    for point in points:
        print(f"λ={point['lambda']:g}: test {scores.describe(point['test'])}")
    point = next(point for point in points if point["lambda"] == chosen["lambda"])
    if chosen.get("met") is False:
        print(f"warning: {chosen['reason']}", file=sys.stderr)
    elif len(points) > 1 or "met" in chosen:
        print(f"chosen: λ={chosen['lambda']:g}, {chosen['reason']}")
        print(f"  validation {scores.describe(point['validation'])}\n  test       {scores.describe(point['test'])}")
        if point["test"]["mean_cost"] > chosen.get("mean_budget", math.inf):
            print("warning: the mean budget held on the validation rows, but the test rows spent more", file=sys.stderr)
    if "ends" in result:
        _warn_if_a_guess_wins(point, result["ends"]["guess"]["validation"])


def _warn_if_a_guess_wins(point: dict[str, Any], guess: scores.Score) -> None:
    """A gap within a standard error of the guess's score may be chance."""
    if point["validation"]["objective"] > guess["objective"] + guess["error_cost_se"]:
        print(
            f"warning: at λ={point['lambda']:g} the validation objective is {point['validation']['objective']:.4f}, "
            f"and a constant guess that buys nothing has {guess['objective']:.4f}. "
            "Try more --steps or another --method",
            file=sys.stderr,
        )


def _help() -> str:
    usage = "usage: cwcf train (--data=FILE --label=COLUMN | --dataset=NAME) [--flagfile=FILE] [flags]"
    sections = [usage, flags.describe(RunConfig), "For one run on several hosts:", flags.describe(ClusterConfig)]
    for config in dict.fromkeys(method.config_type for method in METHODS.values()):
        names = ", ".join(name for name, method in METHODS.items() if method.config_type is config)
        sections += [
            f"For --method={names}. The method and --preset decide what is not given.",
            flags.describe(config),
        ]
    return "\n\n".join(sections)
