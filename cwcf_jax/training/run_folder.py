"""A run's folder: who may write to it, and the record of what it holds."""

import contextlib
import datetime
import importlib.metadata
import json
import platform
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cwcf_jax
from cwcf_jax import files
from cwcf_jax.errors import CwcfError, one_line, refuse_newer
from cwcf_jax.runtime import storage
from cwcf_jax.settings import flag_text, flagfile_text, from_json
from cwcf_jax.training import locks

FORMAT = 1
RESULT_FORMAT = 1
# What a run did whose record lacks the flag, where that is not the default: for any method, and for one.
_BEFORE_THE_FLAG: dict[str | None, dict[str, Any]] = {
    None: {"scaling": "standard", "balanced": False, "group_copies": False, "least_rows": 1}
    | {"loss": "error", "votes": False, "cluster_categories": False},
    **{name: {"pessimism": 0.0, "horizon": 0, "waves": 0} for name in ("retrace", "dqn", "linear")},
    "frontier": {"members": 1, "folds": 1, "rehearsals": 0, "boosting": False}
    | dict.fromkeys(("detours", "budget_share", "averaging", "shielding", "repricing", "shrinkage"), 0.0),
}
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scikit-learn")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.flagfile = path / "config.flags"
        self.checkpoints = path / "checkpoints"
        self.external = path / "external.npy"
        self.metrics = path / "metrics.jsonl"
        self.tensorboard = path / "tensorboard"
        self.policy = path / storage.FILE_NAME
        self.curve = path / "training.png"
        self.result = path / "result.json"
        self.test_rows = path / "test_predictions.csv"
        self.report = path / "report.html"

    @classmethod
    def fresh(cls, name: str) -> "RunFolder":
        return cls(Path("runs") / f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")

    @property
    def own_files(self) -> list[Path]:
        return [self.path / name for name in files.RUN_FILES]

    def read_record(self) -> dict[str, Any] | None:
        if not self.record.exists():
            return None
        try:
            record: dict[str, Any] = json.loads(self.record.read_bytes())
            refuse_newer(self.record, record["format"], FORMAT)
            if lacking := {"config", "given", "data"} - set(record):
                raise ValueError(f"it has no {min(lacking)!r}")
            record["config"] = (
                _BEFORE_THE_FLAG[None] | _BEFORE_THE_FLAG.get(record["config"].get("method", ""), {}) | record["config"]
            )
        except CwcfError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CwcfError(f"{self.record} is damaged ({one_line(error)}); use a new --workdir") from error
        return record

    def finished_result(self, with_report: bool) -> dict[str, Any] | None:
        """The result, if the run has left all that it should."""
        try:
            result: dict[str, Any] = json.loads(self.result.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return result if self.policy.exists() and (self.report.exists() or not with_report) else None

    @contextlib.contextmanager
    def claim(
        self, config: dict[str, Any], given: list[str], defaults: dict[str, Any], data: dict[str, Any]
    ) -> Iterator[None]:
        """Holds the folder for one run, which must be the run that the folder already has, if any.

        A setting that is newer than that run had its value in `defaults`, and one that is retired has it now.
        """
        if self.path.exists() and not self.path.is_dir():
            raise CwcfError(f"--workdir={self.path} is a file, not a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        with locks.held(self.path / ".lock") as is_ours:
            if not is_ours:
                raise CwcfError(f"another run is using {self.path}; wait for it, or use a new --workdir")
            record = self.read_record()
            if record is None:
                self._refuse_strangers()
                record = {"config": config, "given": given, "data": data, "versions": _versions()}
                files.write_json(self.record, {"format": FORMAT} | record)
            else:
                implied = {name: defaults[name] for name in given if name in defaults}
                self._refuse_other_config(implied | from_json(record["config"]), defaults | config)
                self._refuse_other_data(record["data"], data)
            yield

    def _refuse_strangers(self) -> None:
        for path in self.own_files:
            if path.exists():
                raise CwcfError(f"{self.path} has {path.name} but no {self.record.name}; use a new --workdir")

    def _refuse_other_config(self, recorded: dict[str, Any], config: dict[str, Any]) -> None:
        changes = [
            f"--{name} was {flag_text(old)} and is now {flag_text(config.get(name))}"
            for name, old in recorded.items()
            if config.get(name) != old
        ]
        if changes:
            raise CwcfError(
                f"{self.path} holds a run with another config: {'; '.join(changes)}. "
                f"Use a new --workdir, or resume with --flagfile={self.flagfile} --workdir={self.path}"
            )

    def _refuse_other_data(self, recorded: dict[str, Any], data: dict[str, Any]) -> None:
        for name, old in recorded.items():
            if data.get(name) != old:
                what = (
                    "other prices or error costs" if name == "costs_sha256" else f"other data: its {name} has changed"
                )
                raise CwcfError(f"{self.path} holds a run on {what}; use a new --workdir")

    def write_flagfile(self, flags: dict[str, Any], from_python: list[str]) -> None:
        remark = f"# Given as Python objects, and so not here: {', '.join(from_python)}\n" * bool(from_python)
        files.write_text(self.flagfile, remark + flagfile_text(flags))


def _versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"cwcf-jax": cwcf_jax.__version__, "python": platform.python_version()} | libraries
