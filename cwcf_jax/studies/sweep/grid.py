"""From lists of values to the runs of a sweep."""

import dataclasses
import functools
import hashlib
import importlib.util
import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cwcf_jax.data import external
from cwcf_jax.data.builtin.registry import OWNERS
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.data.tables.prices import TURNEY_SUFFIXES
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.compiled import CompiledMethod
from cwcf_jax.methods.registry import resolve
from cwcf_jax.problem.problem import Problem
from cwcf_jax.studies import FILE_FLAGS
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.launch import Launch

Grid = Mapping[str, Any]  # flags by name. A list holds alternatives; a tuple, such as that of λ, is one value.
_FIELDS = RunConfig.settings()
# How a run is carried out. A table's files may move, but what they hold tells runs apart.
_MEANS = {name for name, field in _FIELDS.items() if not field.changes_result} - {
    field.name for field in dataclasses.fields(TableConfig)
}


@dataclasses.dataclass(frozen=True, eq=False)
class PlannedRun:
    name: str  # of its folder. The same settings give the same name in any sweep.
    flags: dict[str, Any]

    @property
    def is_compiled(self) -> bool:
        return isinstance(resolve(self.flags["method"]), CompiledMethod)

    @property
    def shape(self) -> str:
        """Equal for runs that can share their rows and a compiled program."""
        free = {"lambda"} if _trains_each_lambda(self.flags) else set()
        free |= set() if self.flags.get("hpc") in external.KINDS else {"seed"}  # which seeds that classifier too
        return json.dumps({name: value for name, value in self.flags.items() if name not in free}, sort_keys=True)


def expand(grid: Grid) -> list[PlannedRun]:
    """Every combination. A flag goes to the runs that have a use for it, and each λ is a run where it is a training."""
    axes = [values if isinstance(values, list) else [values] for values in grid.values()]
    runs: list[PlannedRun] = []
    used: set[str] = set()
    for values in itertools.product(*axes):
        flags = dict(zip(grid, values, strict=True))
        flags["method"] = RunConfig.method_name(flags)
        flags = {name: value for name, value in flags.items() if _applies(name, flags)}
        used |= set(flags)
        _refuse_bad_settings(flags)
        lambdas = tuple(sorted(flags.get("lambda", ())))
        jobs = [(value,) for value in lambdas] if lambdas and _trains_each_lambda(flags) else [lambdas]
        runs += [_planned(flags | {"lambda": job}) for job in jobs]
    if unused := set(grid) - used:
        raise CwcfError(f"no run of this sweep has a use for --{min(unused)}")
    return distinct(runs)


def distinct(runs: Iterable[PlannedRun]) -> list[PlannedRun]:
    return list({run.name: run for run in runs}.values())


def by_shape(runs: Sequence[PlannedRun]) -> list[list[PlannedRun]]:
    groups: dict[str, list[PlannedRun]] = {}
    for run in runs:
        groups.setdefault(run.shape, []).append(run)
    return list(groups.values())


def _refuse_bad_settings(flags: dict[str, Any]) -> None:
    """Raises what the run would, as far as that needs no data."""
    run = RunConfig.from_flags(flags)
    method = Launch(flags).method_of(run, flags)
    if run.time_limit:
        raise CwcfError("--time_limit is for `cwcf train`, as a sweep would take a run that it cut short for done")
    if run.preset not in method.presets:
        raise CwcfError(f"--method={run.method} has no --preset={run.preset}; it has {', '.join(method.presets)}")
    any_problem = Problem.one_test_per_column(["x"], [0, 1])
    run.refuse_disobedience(method, any_problem.with_target(refer_cost=run.refer_cost))
    if run.devices and flags.get("shards", 0) % run.devices:
        raise CwcfError(f"--devices={run.devices} must divide --shards={flags['shards']}")
    if run.tensorboard and not importlib.util.find_spec("tensorboardX"):
        raise CwcfError("--tensorboard needs tensorboardX: pip install tensorboardX")


def _trains_each_lambda(flags: dict[str, Any]) -> bool:
    method = resolve(flags["method"])
    return isinstance(method, CompiledMethod) and not method.spans_lambdas


def _applies(name: str, flags: dict[str, Any]) -> bool:
    if name in OWNERS:
        return bool(flags.get("dataset") == OWNERS[name])
    hpc = flags.get("hpc") if resolve(flags["method"]).hands_over else None
    if name in (conditions := {"hpc": hpc, "hpc_in_sample": hpc in external.FITTED, "hpc_rows": hpc == "svm"}):
        return bool(conditions[name])
    return name in _FIELDS or name in resolve(flags["method"]).settings()


def _planned(given: dict[str, Any]) -> PlannedRun:
    run = RunConfig.from_flags(given)
    flags = {name: value for name, value in given.items() if name not in _FIELDS or value != _FIELDS[name].default}
    flags |= {"method": run.method, "seed": run.seed, "report": given.get("report", False)}
    identity = {name: value for name, value in flags.items() if name not in _MEANS}
    for name in (*FILE_FLAGS, "data_dir"):
        if name in flags and (name != "hpc" or run.hpc_file):
            path = Path(flags[name]).expanduser().absolute()  # a cluster's job starts in another folder
            flags[name] = str(path)
            identity |= {name: _digest(path, path.stat().st_mtime_ns)} if name in FILE_FLAGS else {}
    parts = [re.sub(r"[^A-Za-z0-9_.-]+", "_", run.name)[:40].lstrip(".-") or "data", run.method_label]
    parts += [f"lambda{run.lambda_[0]:g}"] if len(run.lambda_) == 1 else []
    parts += [f"seed{run.seed}", hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:8]]
    return PlannedRun("-".join(parts), flags)


@functools.cache
def _digest(path: Path, modified: int) -> str:
    """Turney's price files come in threes, and a table may be a folder of parts."""
    if path.is_dir():
        # The names count too, since those of the folders may hold values.
        names = sorted(part.relative_to(path) for part in path.rglob("*") if part.is_file())
        return json.dumps({str(name): _digest(path / name, (path / name).stat().st_mtime_ns) for name in names})
    turney = [path.with_suffix(suffix) for suffix in TURNEY_SUFFIXES]
    parts = [path, *turney] if path in turney else [path]
    digests = []
    for part in filter(Path.is_file, parts):
        with part.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return "".join(digests)
