"""`cwcf train`."""

import atexit
import gc
import inspect
import logging
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from absl import logging as absl_logging

from cwcf_jax.cli import flags
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods import registry
from cwcf_jax.problem import scores
from cwcf_jax.report import measures
from cwcf_jax.training import signals, time_limit, verdict
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.distributed.cluster import ClusterConfig

if TYPE_CHECKING:  # These import JAX, which waits until the flags have been read.
    from cwcf_jax.training.cache import Cache
    from cwcf_jax.training.run import Run


def main(arguments: Sequence[str], dataset: str | None = None) -> None:
    # So far the process has only imported, unless it is a program that has called this function.
    stopwatch = time_limit.stopwatch(already=min(time.process_time(), 1))
    if flags.wants_help(arguments):
        print(_help(RunConfig.method_name(flags.peek(arguments, "method", "preset"))))
        return
    given = parse(arguments)
    if dataset and given.setdefault("dataset", dataset) != dataset:
        raise CwcfError(f"this experiment is on {dataset}, but --dataset={given['dataset']}")

    def train(cache: "Cache") -> bool:
        from cwcf_jax.training import planning, trainer
        from cwcf_jax.training.callbacks.progress import ProgressDisplay
        from cwcf_jax.training.launch import Launch

        with planning.plan(Launch(given, stopwatch=stopwatch), [ProgressDisplay()], cache) as plan:
            run = trainer.carry_out(plan)
        _summarise(run, plan.limit.warnings())
        return run.result["chosen"].get("met") is False

    if start(given, train):
        sys.exit(verdict.UNMET_STATUS)


def parse(arguments: Sequence[str], *more: Any) -> dict[str, Any]:
    """Returns the given flags of a run and of its method, which may be from outside the package."""
    kinds = registry.kinds(flags.peek(arguments, "method").values())
    return flags.parse(arguments, [*kinds, RunConfig, ClusterConfig, *more])


def start(given: dict[str, Any], train: Callable[["Cache"], Any]) -> Any:
    """Sets the process up for a command, and returns what `train` does, or None in a helping process."""
    # Importing and tracing make a million objects that stay, and Python would search them for garbage many times.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    from cwcf_jax.training import compile_cache
    from cwcf_jax.training.distributed import hosts
    from cwcf_jax.training.launch import Launch

    if given.get("compile_cache", True):
        compile_cache.enable()
    # Orbax logs dozens of lines a save, and its failures reach us as exceptions anyway.
    absl_logging.set_verbosity(absl_logging.FATAL)
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        return hosts.on_process_0(Launch(given), train)
    except signals.Interrupted as interrupted:
        sys.exit(interrupted.exit_status)


def _summarise(run: "Run", warnings: Sequence[str]) -> None:
    from cwcf_jax.training.run_folder import RunFolder

    choice, points, chosen = run.result["chosen"], run.result["points"], run.chosen
    problem, loss = run.policy._saved.problem, run.result.get("loss", "error")
    for point in points:
        print(f"λ={point['lambda']:g}: test {measures.describe(point['test'], loss)}")
    if choice.get("met", len(points) > 1):
        print(f"chosen: λ={choice['lambda']:g}, {choice['reason']}")
        for split in ("validation", "test"):
            print(f"  {split:10} {measures.describe(chosen[split], loss)}")
    for name in (key.removeprefix("r2:") for key in chosen["test"] if key.startswith("r2:")):
        print(f"test, {name}: {measures.figures(chosen['test'], list(measures.OWN[loss]), f':{name}')}")
    if run._dataset.splits["test"].propensities is not None:
        print("these scores are estimates, from the rows that have every result that the policy asks for")
    if run.result.get("balanced"):
        print(f"test, with the classes weighed equally: balanced accuracy {chosen['test']['balanced_accuracy']:.4f}")
    if rates := scores.describe_screening(chosen["test"]):
        print(
            "test"
            + ("" if problem.positive is None else f", with {problem.classes[problem.positive]!r} as positive")
            + f": {rates}"
        )
    for warning in [*run.warnings, *warnings]:
        print(f"warning: {warning}", file=sys.stderr)
    assert run.workdir
    folder = RunFolder(run.workdir)
    written = [path.name for path in (folder.report, folder.policy) if path.exists()]
    print(f"{folder.path} has {', '.join(written)} and {folder.result.name}")


def _help(name: str) -> str:
    method = type(registry.resolve(name))
    purpose = inspect.cleandoc(method.__doc__ or "").partition("\n")[0]
    sections = [
        "usage: cwcf train (--data=FILE --label=COLUMN | --dataset=NAME) [--flagfile=FILE] [flags]",
        flags.describe(RunConfig),
        "For one run on several hosts:",
        flags.describe(ClusterConfig),
        f"For --method={name}. {purpose}\nA flag with no default here gets one from the data and --preset.",
        flags.describe(method),
        "`cwcf train --method=NAME --help` lists the flags of another method.",
    ]
    return "\n\n".join(filter(None, sections))
