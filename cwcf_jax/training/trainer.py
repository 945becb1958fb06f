"""One run from its flags to its result."""

import contextlib
import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from cwcf_jax import files
from cwcf_jax.core.sharding import Devices
from cwcf_jax.data import external
from cwcf_jax.data.dataset import Dataset, Split
from cwcf_jax.errors import CwcfError, one_line
from cwcf_jax.methods import registry
from cwcf_jax.methods.compiled import CompiledMethod
from cwcf_jax.methods.method import Candidate, Context, Method, Task
from cwcf_jax.models import serialisation
from cwcf_jax.models.model import Model
from cwcf_jax.report import references
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.policy import Policy
from cwcf_jax.runtime.promises import Promise, Spend
from cwcf_jax.runtime.saved import SavedPolicy, over_stakes
from cwcf_jax.settings import from_json
from cwcf_jax.training import (
    evaluation,
    expected,
    failures,
    floor,
    hardware,
    loading,
    loop,
    signals,
    stand_ins,
    tasks,
    verdict,
)
from cwcf_jax.training.cache import Cache
from cwcf_jax.training.callbacks.base import Callback, Callbacks
from cwcf_jax.training.callbacks.folder import FolderWriter
from cwcf_jax.training.callbacks.tensorboard import TensorBoard
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.distributed.cluster import ClusterConfig
from cwcf_jax.training.member import Member
from cwcf_jax.training.run import Run
from cwcf_jax.training.run_folder import RESULT_FORMAT, RunFolder
from cwcf_jax.training.selection import FinalEvaluation, Selection


class Launch(NamedTuple):
    """What a user asked for."""

    given: dict[str, Any]  # by flag name
    method: Method | None = None  # in place of the one that the flags name
    sources: loading.Sources = loading.FILES_ONLY
    needs_folder: bool = True  # Without --workdir, the run gets a new one.

    def method_of(self, run: RunConfig, flags: dict[str, Any]) -> Method:
        """Returns the method with those of `flags` that are its settings."""
        method = self.method or registry.resolve(run.method)
        run.refuse_misfits(method, self.given)
        return dataclasses.replace(method, **method.pick(flags))


class Trainer:
    """Settles a run's config, data and devices. `opened` then takes its folder, and `finish` trains it.

    Attributes:
      member: once opened, the training of the run's own method if that is compiled. A sweep loops over several.
    """

    def __init__(self, launch: Launch, callbacks: Sequence[Callback], cache: Cache) -> None:
        self._launch, self._cache, self._listeners, given = launch, cache, list(callbacks), launch.given
        self._callbacks = Callbacks(self._listeners)
        self._folder = RunFolder(Path(given["workdir"]).expanduser()) if given.get("workdir") else None
        flags = _inherited(self._folder) | given
        run = RunConfig.from_flags(flags)
        method = launch.method_of(run, flags)
        if launch.needs_folder and not self._folder:
            self._folder = RunFolder.fresh(f"{run.name}-{run.method_label}")
        if self._folder:
            inputs = [path for path in run.input_files if path not in launch.sources.objects]
            files.refuse_overwriting([("workdir", path) for path in self._folder.own_files], inputs)
            self._listeners.append(FolderWriter(self._folder, run))
            self._listeners += [TensorBoard(self._folder.tensorboard)] if run.tensorboard else []
        with failures.explained():
            self._run, self.dataset = cache.data(run, self._callbacks.on_message, launch.sources)
        self._run.refuse_disobedience(method, self.dataset.problem)
        accelerators = hardware.start_backend(run.devices)
        self._context = Context(
            run.seed, run.preset, run.dataset or "", accelerators, self._train, self._callbacks.on_message
        )
        self.method = method.resolved(tasks.of(self._run, method, self.dataset), self._context)
        self._hardware = hardware.describe(self._devices(self.method))
        self._plays: dict[int, tuple[Model, evaluation.Play]] = {}  # by the identity of a compiled learner's model

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        run, dataset, folder, say = self._run, self.dataset, self._folder, self._callbacks.on_message
        with failures.explained(), contextlib.closing(self._callbacks), self._claimed():
            say(
                f"{run.method} on {run.name}: {len(dataset.splits['train']):,} training rows, "
                f"{len(dataset.problem.tests)} tests, {len(dataset.problem.classes)} classes, {self._hardware}"
            )
            if folder:
                say(f"run folder: {folder.path}")
            self._data = loading.describe(dataset)
            if run.hpc in external.KINDS:
                self.dataset = dataset.with_external(self._fitted_predictions())
            self.dataset = tasks.arranged(run, self.method, self.dataset)
            self.__dict__.pop("_task", None)
            self.member = self._own_member()
            try:
                yield
            except signals.Interrupted as interrupted:
                if folder:
                    say(f"{interrupted} and saved; the same command with --workdir={folder.path} resumes")
                raise

    def finish(self) -> Run:
        run, dataset, folder, member = self._run, self.dataset, self._folder, self.member
        if folder and not member and (result := folder.finished_result(run.report)):
            self._callbacks.on_message("this run is already complete")
            policy = Policy.load(folder.policy, method=self.method)
            history = (
                [json.loads(line) for line in folder.metrics.read_bytes().splitlines()]
                if folder.metrics.exists()
                else []
            )
            return self._finished(policy, result, history, self._scored(Candidate(policy._saved.serving(None)[0])))

        selection, yardstick, limit = self._select()
        final = FinalEvaluation(selection.jobs(), run.mean_budget, limit.choose() if limit else None, self._guess())
        lambda_, chosen = final.choice.lambda_, final.chosen()
        if limit:
            chosen |= limit.verdict(final.choice, final.serving(lambda_).outlook(lambda_)["mean_cost"])
        progress = member.progress if member else selection.progress()
        trained = (
            [point | {"candidate": selection.settings(point["lambda"])} for point in progress.points]
            if limit or selection.settings(run.lambda_[0])
            else progress.points
        )
        result = {
            "format": RESULT_FORMAT,
            "dataset": run.name,
            "method": run.method,
            "preset": run.preset,
            "seed": run.seed,
            "updates": member.updates if member else progress.points[0]["updates"],
            "train_seconds": round(progress.seconds, 2),
            "hardware": self._hardware,
            "data": self._data,
            "ends": references.ends(dataset),
            "chosen": chosen,
            "points": final.points(trained, list(dataset.as_drawn.splits)[1:]),
        }
        if (validation := dataset.splits["validation"]).folds is not None:
            result["cross_validation"] = {"rows": len(validation), "training_rows": len(dataset.splits["train"])}
        if yardstick and "test" in dataset.splits:
            rival = next(scored for job, scored in yardstick.jobs().items() if min(job) <= lambda_ <= max(job))
            result["yardstick"] = {"method": "frontier", "test": rival.score("test", lambda_, full=True)}
        result |= {"balanced": True} if run.balanced and "balanced" not in self._launch.given else {}
        result["warnings"] = [*dataset.warnings, *verdict.warnings(result)]
        saved = SavedPolicy(
            dataset.problem,
            dataset.scaling,
            final.models(),
            dataset.encoding,
            lambda_,
            stand_ins=final.stand_ins,
            guess=final.guess,
            promise=Promise.of(chosen, bool(run.stakes), self._spends(final)),
            gap_shares=_gap_shares(dataset),
        )
        saved = dataclasses.replace(saved, expected=expected.of(saved, dataset, result["points"]))
        finished = self._finished(Policy(saved), result, progress.history, final.serving(lambda_))
        self._callbacks.on_finish(finished)
        return finished

    @functools.cached_property
    def _task(self) -> Task:
        return tasks.of(self._run, self.method, self.dataset)

    @functools.cached_property
    def _splits(self) -> dict[str, Split]:
        deployed = {evaluation.DEPLOYED: dataclasses.replace(self.dataset.splits["validation"].head(3000), folds=None)}
        return self.dataset.splits | deployed | (floor.splits_of(self.dataset) if self._run.sensitivity else {})

    def _select(self) -> tuple[Selection, Selection | None, floor.Floor | None]:
        """Runs the method, and returns its selection, that of its yardstick, and the floor that chose for it.

        A compiled method logs its own evaluations, and for any other each candidate is one.
        """
        run = self._run
        selections = {False: Selection(run.lambda_)}  # by whether it is the yardstick's
        floors: dict[bool, floor.Floor] = {}

        def offer(candidate: Candidate, scored: evaluation.ScoredModel) -> None:
            selection = selections.setdefault(candidate.is_yardstick, Selection(run.lambda_))
            selection.offer(candidate, scored)
            if not (self.member or candidate.is_yardstick):
                self._callbacks.on_evaluation(selection.log(candidate, scored))

        if not self.member:
            self._callbacks.on_start([])
        for candidate in self._candidates():
            if run.sensitivity:
                floors.setdefault(candidate.is_yardstick, floor.Floor(run, self.dataset)).offer(
                    candidate, self._scored(candidate)
                )
            else:
                offer(candidate, self._scored(candidate))
        for limit, lambda_ in itertools.product(floors.values(), run.lambda_):
            offer(*limit.winner(lambda_))
        return selections[False], selections.get(True), floors.get(False)

    def _guess(self) -> evaluation.ScoredModel | None:
        """A floor or a column of stakes asks for more than the least mean objective of a constant answer."""
        if not self.method.yields_to_a_guess or self._run.sensitivity or self._run.stakes:
            return None
        held_out = (self.method.cross_validation or (0, 0))[1]
        own = self.method.guess(self._task, self._context)
        return self._scored(own or stand_ins.guess(self._task, self.dataset.splits["train"], held_out, self._run.seed))

    def _spends(self, final: FinalEvaluation) -> list[Spend]:
        """Returns what a mean budget needs to be met anew under other prices. A floor holds at one λ only."""
        run, rows, chosen = self._run, self._splits[evaluation.DEPLOYED], final.choice.lambda_
        if run.mean_budget is None:
            return []
        spends = []
        for lambda_ in sorted({chosen, *(value for value in run.lambda_ if value > chosen and not run.sensitivity)}):
            scored = final.serving(lambda_)
            level = lambda_ if rows.stakes is None else over_stakes(lambda_, rows.stakes)
            external = rows.external if self.dataset.problem.has_external else None
            results = rollout.run(scored.model, self._task.rules, rows.values, level, external=external)
            shares = np.average(results.purchases(self.dataset.problem), axis=0, weights=rows.weights)
            outlook = scored.outlook(lambda_)
            spends.append(Spend(lambda_, outlook["mean_cost"], outlook["mean_cost_se"], len(rows), shares.tolist()))
        return spends

    def _candidates(self) -> Iterator[Candidate]:
        offered: Any = self.method.fit(self._task, self._context)
        offered = [offered] if isinstance(offered, Candidate | Model | None) else offered
        for number, one in enumerate(offered):
            candidate, name = one if isinstance(one, Candidate) else Candidate(one), type(self.method).__name__
            if not isinstance(candidate.model, Model):
                raise CwcfError(f"{name}.fit must yield a Model or a Candidate, not {type(candidate.model).__name__}")
            if self._folder and not number:
                serialisation.store(candidate.model)  # One that cannot be saved should fail now, and not at the end.
            yield candidate

    def _train(self, method: CompiledMethod) -> list[Candidate]:
        """Serves `Context.train`."""
        member = self.member
        if member is None or method is not self.method:
            checkpoints = self._folder.checkpoints / f"part{len(self._plays)}" if self._folder else None
            quiet = Callbacks(self._listeners, muted=("on_start", "on_evaluation", "on_policy"))
            member = self._new_member(method.resolved(self._task, self._context), checkpoints, quiet)
        if not member.has_begun:
            loop.train([member])
        candidates = member.candidates()
        self._plays |= {id(candidate.model): (candidate.model, play) for candidate, play in candidates}
        return [candidate for candidate, _ in candidates]

    def _own_member(self) -> Member | None:
        if not isinstance(self.method, CompiledMethod):
            return None
        folder = self._folder
        if folder and folder.result.exists() and not any(folder.checkpoints.glob("*")):
            raise CwcfError(
                f"{folder.path} holds a finished run without its checkpoints; use a new --workdir to repeat it"
            )
        return self._new_member(self.method, folder.checkpoints if folder else None, self._callbacks)

    def _new_member(self, method: CompiledMethod, checkpoints: Path | None, callbacks: Callbacks) -> Member:
        programs = self._cache.programs(self._run, method, self.dataset, self._devices(method))
        return Member(self._run, method, self.dataset, programs, checkpoints, callbacks)

    def _scored(self, candidate: Candidate) -> evaluation.ScoredModel:
        model, rules = candidate.model, self._task.rules
        under_numpy = functools.partial(evaluation.play, candidate, rules, self._splits)
        if self.dataset.splits["validation"].folds is not None:
            return evaluation.ScoredModel(model, rules, under_numpy, is_out_of_fold=True)
        return evaluation.ScoredModel(model, rules, self._plays.get(id(model), (model, under_numpy))[1])

    def _finished(
        self, policy: Policy, result: dict[str, Any], history: list[Any], chosen: evaluation.ScoredModel
    ) -> Run:
        record = functools.partial(chosen.record, lambda_=result["chosen"]["lambda"])
        return Run(
            policy, result, history, self._folder.path if self._folder else None, self.dataset, self._task, record
        )

    def _devices(self, method: Method) -> Devices:
        if jax.process_count() > 1 and not (method is self.method and isinstance(method, CompiledMethod)):
            raise CwcfError(f"--method={self._run.method} runs on one host, and has no use for several processes")
        if isinstance(method, CompiledMethod):
            return hardware.choose_devices(self._run.devices, method.shards, self._run.spmd, self._run.deterministic)
        return hardware.choose_devices(1, 1, self._run.spmd)

    @contextlib.contextmanager
    def _claimed(self) -> Iterator[None]:
        if not (folder := self._folder):
            yield
            return
        run, method, given = self._run, self.method, self._launch.given
        resolved = run.as_flags(changes_result=True) | method.as_flags(changes_result=True)
        objects = {
            flag: re.sub(r" at 0x\w+", "", " ".join(repr(value).split()))
            for flag, field in method.settings().items()
            if not field.is_flag and (value := getattr(method, field.name)) is not None
        }
        chosen, defaults = (
            sorted([*resolved.keys() & given.keys(), *objects]),
            run.field_defaults() | method.field_defaults(),
        )
        with folder.claim(resolved | objects, chosen, defaults, loading.describe(self.dataset)):
            # Without this run's place, so that the file repeats the run rather than resuming or joining it.
            from_python = [*objects, *self._launch.sources.objects]
            left_out = {"workdir", *ClusterConfig.pick(given), *from_python}
            folder.write_flagfile(
                {name: value for name, value in (resolved | given).items() if name not in left_out}, from_python
            )
            yield

    def _fitted_predictions(self) -> np.ndarray:
        """Keeps them in the folder, so that a resumed run neither waits for the fit nor meets another classifier."""
        path = self._folder.external if self._folder else None
        if path and path.exists():
            try:
                return np.asarray(np.load(path))
            except (ValueError, EOFError) as error:
                raise CwcfError(f"{path} is damaged ({one_line(error)}); remove it to fit again") from error
        fitted = self._cache.external_answers(self._run, self.dataset, self._callbacks.on_message)
        if path:
            with files.replacing(path) as file:
                np.save(file, fitted)
        return fitted


def _gap_shares(dataset: Dataset) -> tuple[float, ...]:
    """Returns each column's share of gaps, rounded up so that a single gap still shows."""
    splits = [*dataset.as_drawn.splits.values(), *filter(None, [dataset.prefixes])]
    shares = sum(np.isnan(split.values).sum(axis=0) for split in splits) / sum(map(len, splits))
    return tuple((np.ceil(100 * shares) / 100).tolist())


def _inherited(folder: RunFolder | None) -> dict[str, Any]:
    """Returns what an old run left to the defaults. It keeps its value, whatever the hardware or the release says."""
    record = folder.read_record() if folder else None
    if record is None:
        return {}
    inherited = {name: value for name, value in record["config"].items() if name not in record["given"]}
    if inherited.get("method") not in registry.METHODS:  # Only the user may cause an import, and never a file.
        inherited.pop("method", None)
    return from_json(inherited)
