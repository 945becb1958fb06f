"""Finished runs, sorted into panels by their data and into series by their settings."""

import dataclasses
import functools
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cwcf_jax.errors import CwcfError, one_line, refuse_newer
from cwcf_jax.problem.scores import Score
from cwcf_jax.settings import flag_text
from cwcf_jax.studies import FILE_FLAGS
from cwcf_jax.training.run_folder import RESULT_FORMAT, RunFolder

_NAMED_UNLESS = {"preset": "default", "hpc": "none"}
_OF_THE_DATA = ("cube_columns", "cube_sigma", "cube_twins", "cube_nm_rows", "balanced")


class Point(NamedTuple):
    run: "Run"
    lambda_: float
    validation: Score
    test: Score


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    folder: RunFolder
    result: dict[str, Any]
    config: dict[str, Any]  # empty if only result.json was kept
    given: tuple[str, ...]

    @classmethod
    def read(cls, path: Path) -> "Run":
        folder = RunFolder(path)
        record = folder.read_record() or {"config": {}, "given": []}
        try:
            result = json.loads(folder.result.read_bytes())
            refuse_newer(folder.result, result["format"], RESULT_FORMAT)
            run = cls(folder, result, record["config"], tuple(record["given"]))
            numbers = [result["seed"], result["train_seconds"]]
            numbers += [value for p in run.points for value in (p.lambda_, *p.validation.values(), *p.test.values())]
            if ends := result.get("ends"):
                guesses = [_whole(ends["guess"][split], 0.0) for split in ("validation", "test")]
                numbers += [ends["price_of_everything"], *(value for guess in guesses for value in guess.values())]
            names = [result["dataset"], result["method"], result["hardware"], *run.data_key]
            if not (run.points and all(map(math.isfinite, numbers)) and all(isinstance(name, str) for name in names)):
                raise ValueError("it has no points, or a value of the wrong kind")
        except CwcfError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CwcfError(f"{folder.result} is damaged ({type(error).__name__}: {one_line(error)})") from error
        return run

    @functools.cached_property
    def points(self) -> list[Point]:
        return [
            Point(self, point["lambda"], *(_whole(point[split], point["lambda"]) for split in ("validation", "test")))
            for point in self.result["points"]
        ]

    @property
    def loss(self) -> str:
        return str(self.result.get("loss", "error"))

    @property
    def data_key(self) -> tuple[str, ...]:
        """Runs can be compared only if this is equal. The rows' digest covers the labels."""
        data = self.result["data"]
        return data["sha256"], data.get("costs_sha256", ""), *self._scoring

    @property
    def _scoring(self) -> list[str]:
        """The flags that change what a score on the same rows means."""
        loss = [] if self.loss == "error" else [f"loss={self.loss}"]
        return loss + ["missing=not_ordered"] * (self.config.get("missing") == "not_ordered")

    @property
    def variant(self) -> str:
        """What sets its data apart from the named set as it comes."""
        flags = [f"{name}={flag_text(self.config[name])}" for name in _OF_THE_DATA if self.config.get(name)]
        flags += [f"instance={self.config['instance']}"] if self.config.get("instance") is not None else []
        own = [name for name in ("costs", "error_costs") if name in self._flags]
        return ", ".join(flags + self._scoring + [f"own {name}" for name in own if self.config.get("dataset")])

    @property
    def data_files(self) -> list[str]:
        """The files that it read, as they were named to it."""
        return [self._flags[name] for name in FILE_FLAGS if name in self._flags]

    @functools.cached_property
    def _flags(self) -> dict[str, str]:
        lines = self.folder.flagfile.read_text("utf-8", "replace").splitlines() if self.folder.flagfile.exists() else []
        return dict(line.removeprefix("--").partition("=")[::2] for line in lines)


class Series(NamedTuple):
    """Runs that differ only in λ and seed."""

    label: str
    runs: Sequence[Run]

    @property
    def points(self) -> list[Point]:
        return [point for run in self.runs for point in run.points]

    def by_seed(self) -> list["Series"]:
        return [Series(self.label, runs) for runs in grouped(self.runs, lambda run: run.result["seed"])]


class Panel(NamedTuple):
    """Series on the same rows, labels, prices, loss and error costs."""

    title: str
    series: Sequence[Series]

    @property
    def runs(self) -> list[Run]:
        return [run for series in self.series for run in series.runs]

    @property
    def published_name(self) -> str:
        """Under which the papers' results are filed, or nothing if they do not apply."""
        run = self.runs[0]
        if not run.config.get("dataset") or run.variant:
            return ""
        return "physionet-mortality" if run.result["dataset"] == "physionet" else run.result["dataset"]


def find(folders: Sequence[Path]) -> tuple[list[Run], list[str]]:
    """The finished runs at any depth, and a note on each folder that had to be left out."""
    runs, notes = [], []
    for path in {path.resolve(): path for folder in folders for path in _run_folders(folder)}.values():
        try:
            runs.append(Run.read(path))
        except FileNotFoundError:
            notes.append(f"{path} has not finished")
        except CwcfError as error:
            notes.append(str(error))
    if not runs:
        raise CwcfError("; ".join([f"there is no finished run in {', '.join(map(str, folders))}", *notes[:3]]))
    return runs, notes


def sort(runs: Sequence[Run]) -> list[Panel]:
    return panels(series for same_data in grouped(runs, lambda run: run.data_key) for series in _series(same_data))


def panels(series: Iterable[Series]) -> list[Panel]:
    groups = grouped(series, lambda one: one.runs[0].data_key)
    firsts = [group[0].runs[0] for group in groups]
    titles = [
        _title(run, [other for other in firsts if other.result["dataset"] == run.result["dataset"]]) for run in firsts
    ]
    return [
        Panel(title + (f" #{titles[: place + 1].count(title)}" if titles.count(title) > 1 else ""), group)
        for place, (title, group) in enumerate(zip(titles, groups, strict=True))
    ]


def grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> list[list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _title(run: Run, namesakes: Sequence[Run]) -> str:
    """Names the label where the runs on one table differ in it."""
    labels = {flag_text(one.config.get("label")) for one in namesakes}
    label = f"label={flag_text(run.config['label'])}" if len(labels) > 1 and run.config.get("label") else ""
    details = ", ".join(filter(None, (label, run.variant)))
    return str(run.result["dataset"]) + (f" ({details})" if details else "")


def _series(runs: Sequence[Run]) -> Iterator[Series]:
    """Named by the method, any preset or external classifier, and whichever given flags differ between its runs."""
    for same_method in grouped(runs, lambda run: run.result["method"]):
        given = sorted({name for run in same_method for name in run.given} - {"seed", "lambda", "loss", *_NAMED_UNLESS})
        differing = [name for name in given if len({flag_text(run.config.get(name)) for run in same_method}) > 1]

        def label(run: Run, differing: Sequence[str] = differing) -> str:
            names = [name for name, usual in _NAMED_UNLESS.items() if run.config.get(name, usual) != usual]
            settings = (f"{name}={flag_text(run.config.get(name))}" for name in (*names, *differing))
            return " ".join([run.result["method"], *settings])

        yield from (Series(label(group[0]), group) for group in grouped(same_method, label))


def _run_folders(folder: Path) -> Iterator[Path]:
    if not folder.is_dir():
        raise CwcfError(f"{folder} is not a folder")
    for path, children, names in os.walk(folder):
        children.sort()
        if {"run.json", "result.json", "task.flags"} & set(names):
            children.clear()
            yield Path(path)


def _whole(score: Score, lambda_: float) -> Score:
    """The first results of format 1 have no error cost of their own."""
    error_cost = score["objective"] - lambda_ * score["mean_cost"]
    return {"mean_features": score["mean_features"], "error_cost": error_cost, "loss": error_cost} | score
