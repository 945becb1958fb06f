"""The Python interface to training: `train` and `load_environment`."""

import numbers
import os
import warnings
from collections.abc import Sequence
from typing import Any

import jax

from cwcf_jax.core.environment import Environment, Rows
from cwcf_jax.data.tables import in_memory, numeric_labels, sources
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods import registry
from cwcf_jax.methods.method import Method
from cwcf_jax.training import hardware, loading, planning, signals, time_limit, trainer
from cwcf_jax.training.cache import Cache
from cwcf_jax.training.callbacks.base import Callback
from cwcf_jax.training.callbacks.progress import ProgressDisplay
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.distributed import hosts
from cwcf_jax.training.launch import Launch
from cwcf_jax.training.run import Run


def train(
    data: Any = None,
    label: Any = None,
    *,
    method: Method | type[Method] | str | None = None,
    callbacks: Sequence[Callback] = (),
    verbose: bool = True,
    test_split: bool = True,
    **flags: Any,
) -> Run:
    """Learns a policy, and returns the run. It writes nothing unless it is given a `workdir`.

    Args:
      data: a DataFrame, a mapping of columns, a matrix or a path. `dataset="cube"` names a built-in one instead.
      label: the name of the column to predict, a list of the names of several numbers, or the labels themselves.
      method: an object such as `methods.Frontier(width=64)`, its class, or a value of --method.
      callbacks: listeners to the run.
      verbose: print how the table was read, and the progress. Warnings are raised either way.
      test_split: False keeps no test rows, and so leaves more to train on.
      **flags: every flag of `cwcf train`, with `lambda_` for --lambda. `costs` may also be a DataFrame, a mapping
        from column to price or one price per column, `error_costs` a matrix [true, predicted], `group_by`,
        `weight` and `stakes` arrays, and `validation_data` and `test_data` tables, or pairs (X, y) where `label`
        holds the labels.
    """
    launch = _launch(flags | {"data": data, "label": label}, method, test_split)
    listeners = [*[ProgressDisplay()] * verbose, *callbacks]

    def lead(cache: Cache) -> Run:
        with planning.plan(launch, listeners, cache) as plan:
            _warn(plan.dataset.warnings, 5)
            run = trainer.carry_out(plan)
            _warn(plan.limit.warnings(), 5)
            return run

    try:
        run: Run = hosts.on_process_0(launch, lead)
    except signals.Interrupted as interrupted:
        interrupted.pass_on()
        raise
    _warn(run.warnings if run else (), 3)
    return run


def load_environment(data: Any = None, label: Any = None, **flags: Any) -> tuple[Environment, dict[str, Rows]]:
    """Returns the environment of a task, and its scaled rows under `train`, `validation` and `test`.

    The arguments are those of `train` that describe the data, such as `dataset`, `costs` and `budget`.
    """
    launch = _launch(flags | {"data": data, "label": label}, None, True)
    run = RunConfig.from_flags(launch.given)
    launch.method_of(run, {})
    if run.hpc != "none" and not run.hpc_file:
        raise CwcfError(f"load_environment fits no classifier, so hpc must be a file of predictions, not {run.hpc!r}")
    if run.loss not in (None, "error"):
        raise CwcfError(f"an environment's rewards are for errors between classes, so it does not take loss={run.loss}")
    _, dataset = loading.load(run, lambda _: None, launch.sources)
    if not dataset.problem.classes:
        raise CwcfError(
            f"an environment needs classes, but the label holds {dataset.problem.target}; "
            'loss="error" reads numbers as classes'
        )
    _warn(dataset.warnings, 3)
    hardware.start_backend(run.devices)
    return Environment(dataset.problem), {
        name: jax.device_put(Rows.of(split)) for name, split in dataset.splits.items()
    }


def _launch(keywords: dict[str, Any], method: Any, test_split: bool) -> Launch:
    """Sorts keywords into flags, and objects that no flag could spell."""
    given = {name.removesuffix("_"): value for name, value in keywords.items() if value is not None}
    for name in ("label", "group_by", "time_by", "weight", "stakes"):
        if isinstance(given.get(name), numbers.Integral):  # A DataFrame's columns may be numbers.
            given[name] = str(given[name])
    if in_memory.names_columns(given.get("data"), given.get("label")):
        given["label"] = numeric_labels.joined(list(given["label"]))
    if "positive" in given:
        given["positive"] = str(given["positive"])
    objects = {
        name: given[name] for name in in_memory.PLACEHOLDERS if name in given and not sources.is_path(given[name])
    }
    given |= {name: in_memory.PLACEHOLDERS[name] for name in objects}
    for name in {"categorical", "ignore"} & given.keys() if "data" in objects else ():
        given[name] = in_memory.column_names(objects["data"], given[name])
    given = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in given.items()}
    if "workdir" not in given and given.get("tensorboard"):
        raise CwcfError("tensorboard needs a workdir to write to")
    if not test_split and (clash := {"workdir", "dataset", "test_data"} & given.keys()):
        raise CwcfError(f"test_split=False is for your own table, and does not go with {min(clash)}")

    instance = None if method is None else registry.resolve(method)
    if instance:
        defaults = instance.field_defaults()
        own = {name: value for name, value in instance.given.items() if name not in defaults or value != defaults[name]}
        given = {
            name: own[name] for name, field in instance.settings().items() if name in own and field.is_flag
        } | given
        given["method"] = method if isinstance(method, str) else registry.name_of(instance)
    known = RunConfig.settings() | (instance or Method).settings()
    given = {name: known[name].checked(value) if name in known else value for name, value in given.items()}
    held_out = ("validation", "test") if test_split else ("validation",)
    return Launch(
        given, instance, loading.Sources(objects, held_out), needs_folder=False, stopwatch=time_limit.stopwatch()
    )


def _warn(messages: Sequence[str], depth: int) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=depth)
