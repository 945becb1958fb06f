"""One run from its flags to its result."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from cwcf_jax import files
from cwcf_jax.core.environment import Environment
from cwcf_jax.core.sharding import Devices
from cwcf_jax.data import external
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.errors import CwcfError, one_line
from cwcf_jax.methods.interface import Context, MethodConfig, Task
from cwcf_jax.methods.registry import METHODS, methods_with
from cwcf_jax.methods.search import Search, SearchConfig
from cwcf_jax.report import page, references
from cwcf_jax.runtime import storage
from cwcf_jax.settings import from_json
from cwcf_jax.training import failures, hardware, loading, searching, signals
from cwcf_jax.training.cache import Workshop
from cwcf_jax.training.callbacks import curves, metrics
from cwcf_jax.training.callbacks.progress import Display
from cwcf_jax.training.conclusion import Conclusion, Trained
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.distributed.cluster import ClusterConfig
from cwcf_jax.training.driving import Work
from cwcf_jax.training.run_folder import RESULT_FORMAT, RunFolder


def train(given: dict[str, Any], display: Display, workshop: Workshop) -> Work[tuple[RunFolder, dict[str, Any]]]:
    """Starts or resumes the run that the `given` flags describe. Returns its folder and its result."""
    with failures.explained():
        return (yield from _train(given, display, workshop))


def _train(given: dict[str, Any], display: Display, workshop: Workshop) -> Work[tuple[RunFolder, dict[str, Any]]]:
    folder = RunFolder(Path(given["workdir"]).expanduser()) if given.get("workdir") else None
    flags = _inherited(folder) | given
    run = RunConfig.from_flags(flags)
    refuse_other_methods_flags(run.method, given)
    if run.tensorboard:
        metrics.summary_writer()
    run, dataset = workshop.data(run, display.say)
    config = configure_method(run, dataset, flags)
    devices = choose_devices(run, config)

    folder = folder or RunFolder.fresh(f"{run.name}-{run.method}")
    resolved = run.as_flags(changes_result=True) | config.as_flags(changes_result=True)
    data = loading.describe(dataset)
    defaults = run.field_defaults() | config.field_defaults()
    with folder.claim(resolved, sorted(resolved.keys() & given.keys()), defaults, data):
        # Without this run's place, so that the file repeats the run rather than resuming or joining it.
        place = {"workdir", *ClusterConfig.pick(given)}
        folder.write_flagfile({name: value for name, value in (resolved | given).items() if name not in place})
        display.say(
            f"{run.method} on {run.name}: {len(dataset.splits['train']):,} training rows, "
            f"{len(dataset.problem.tests)} tests, {len(dataset.problem.classes)} classes, {hardware.describe(devices)}"
        )
        display.say(f"run folder: {folder.path}")
        if isinstance(config, SearchConfig) and (finished := folder.finished_result(run.report)):
            display.say("this run is already complete")
            return folder, finished
        if folder.result.exists() and isinstance(config, MethodConfig) and not any(folder.checkpoints.glob("*")):
            raise CwcfError(
                f"{folder.path} holds a finished run without its checkpoints; use a new --workdir to repeat it"
            )
        if run.hpc in external.KINDS:
            dataset = dataset.with_external(_fitted_predictions(run, dataset, folder, display, workshop))

        try:
            trained = yield from fit(run, config, dataset, devices, folder, display, workshop)
        except signals.Interrupted as interrupted:
            display.say(f"{interrupted} and saved; the same command with --workdir={folder.path} resumes")
            raise
        conclusion = Conclusion(run, trained)
        storage.write(folder.policy, conclusion.policy)
        result = {
            "format": RESULT_FORMAT,
            "dataset": run.name,
            "method": run.method,
            "preset": run.preset,
            "seed": run.seed,
            "updates": trained.updates,
            "train_seconds": round(trained.seconds, 2),
            "hardware": hardware.describe(devices),
            "data": data,
            "ends": references.ends(dataset),
            "chosen": conclusion.chosen(),
            "points": conclusion.points(("validation", "test")),
        }
        conclusion.write_test_rows(folder.test_rows, dataset)
        curves.draw(folder.curve, f"{run.method} on {run.name}", trained.history, trained.points)
        files.write_json(folder.result, result)
        if run.report:
            page.write(folder.report, result, conclusion.policy, dataset)
    return folder, result


def fit(
    run: RunConfig,
    config: Any,
    dataset: Dataset,
    devices: Devices,
    folder: RunFolder,
    display: Display,
    workshop: Workshop,
) -> Work[Trained]:
    method = METHODS[run.method]
    if isinstance(method, Search):
        return searching.search(run, method, config, dataset, folder, display)

    from cwcf_jax.training.loop import Trainer  # Orbax takes seconds to import; refusals come first

    programs = workshop.programs(run, method, config, dataset, devices)
    return (yield from Trainer(run, method, config, dataset, programs, folder, display).train())


def choose_devices(run: RunConfig, config: MethodConfig | SearchConfig) -> Devices:
    """A search uses one."""
    if isinstance(config, SearchConfig):
        if jax.process_count() > 1:
            raise CwcfError(f"--method={run.method} runs on one device, and has no use for several processes")
        return hardware.choose_devices(1, 1, run.spmd)
    return hardware.choose_devices(run.devices, config.shards, run.spmd)


def configure_method(run: RunConfig, dataset: Dataset, flags: dict[str, Any]) -> MethodConfig | SearchConfig:
    """Starts JAX, since a preset depends on the hardware."""
    accelerators = hardware.start_backend(run.devices)
    task = Task(Environment(dataset.problem), dataset.splits["train"], run.lambda_)
    context = Context(run.preset, run.dataset or "", task, accelerators)
    method = METHODS[run.method]
    return method.configure(context, method.config_type.pick(flags))


def refuse_other_methods_flags(method: str, given: dict[str, Any]) -> None:
    for name in given:
        owners = methods_with(name)
        if owners and method not in owners:
            raise CwcfError(f"--{name} is a flag of --method={', '.join(owners)}, and this run's method is {method}")


def _inherited(folder: RunFolder | None) -> dict[str, Any]:
    """What an old run left to the defaults keeps its value, whatever the hardware or the release says now."""
    record = folder.read_record() if folder else None
    if record is None:
        return {}
    return from_json({name: value for name, value in record["config"].items() if name not in record["given"]})


def _fitted_predictions(
    run: RunConfig, dataset: Dataset, folder: RunFolder, display: Display, workshop: Workshop
) -> np.ndarray:
    """Kept in the folder, so that a resumed run neither waits for the fit nor meets another classifier."""
    if not folder.external.exists():
        fitted = workshop.external_answers(run, dataset, display.say)
        with files.replacing(folder.external) as file:
            np.save(file, fitted)
    try:
        stored: np.ndarray = np.load(folder.external)
    except (ValueError, EOFError) as error:
        raise CwcfError(f"{folder.external} is damaged ({one_line(error)}); remove it to fit again") from error
    return stored
