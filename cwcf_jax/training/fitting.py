"""The second step of a run: its method learns, and offers candidates."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.compiled import CompiledMethod
from cwcf_jax.methods.method import Candidate
from cwcf_jax.models import serialisation
from cwcf_jax.models.model import Model
from cwcf_jax.problem.scores import Record
from cwcf_jax.training import evaluation, floor, learning, loop, planning
from cwcf_jax.training.evaluation import Play, ScoredModel
from cwcf_jax.training.learning import Learned
from cwcf_jax.training.planning import Plan
from cwcf_jax.training.schedule import Progress


class Fitted(NamedTuple):
    candidates: Iterator[tuple[Candidate, ScoredModel]]  # A search makes each only when it is asked for.
    progress: Progress | None  # of the run's own method, if that is compiled
    updates: int | None
    is_cut_short: bool = False  # by a time limit


def learn(plans: Sequence[Plan]) -> list[Learned | Exception | None]:
    """Trains the plans' own compiled methods side by side. One that fails does not stop the others."""
    trainings = {
        number: functools.partial(_own_training, plan)
        for number, plan in enumerate(plans)
        if isinstance(plan.method, CompiledMethod)
    }
    outcomes = dict(zip(trainings, loop.train(list(trainings.values())), strict=True))
    return [outcomes.get(number) for number in range(len(plans))]


def fit(plan: Plan, learned: Learned | Exception | None = None) -> Fitted:
    """Returns what the plan's method offers. `learned` is its entry from `learn`, if that has been called."""
    own = _checked(learned or learn([plan])[0]) if isinstance(plan.method, CompiledMethod) else None
    if own is None:
        plan.callbacks.on_start([])
        return Fitted(_candidates(plan, None), None, None)
    return Fitted(_candidates(plan, own), own.progress, own.updates, own.is_cut_short)


def scored(plan: Plan, candidate: Candidate, quickest: Play | None = None) -> ScoredModel:
    """Returns a candidate's scores. It is played under NumPy, unless its learner has a `quickest` way."""
    splits = plan.dataset.splits
    is_out_of_fold = splits["validation"].folds is not None
    if quickest is None or is_out_of_fold:
        splits = splits | {evaluation.DEPLOYED: evaluation.deployed_rows(splits["validation"])}
        splits |= floor.splits_of(plan.dataset) if plan.run.sensitivity else {}
        quickest = functools.partial(evaluation.play, candidate, plan.task.rules, splits)

    def play(split: str, lambda_: float) -> Record:
        with plan.callbacks.phase(f"evaluating on {split} rows"):
            return quickest(split, lambda_)

    longest = max(len(rows) for name, rows in splits.items() if name != "train")
    return ScoredModel(candidate.model, plan.task.rules, play, is_out_of_fold, candidate.held_out, longest)


def _candidates(plan: Plan, own: Learned | None) -> Iterator[tuple[Candidate, ScoredModel]]:
    plays: dict[int, tuple[Model, Play]] = {}  # by the identity of a compiled learner's model, which it keeps alive

    def train(method: CompiledMethod) -> list[Candidate]:
        if own and method is plan.method:
            learned = own
        else:
            learned = _checked(loop.train([functools.partial(_other_training, plan, method, len(plays))])[0])
        plays.update({id(candidate.model): (candidate.model, play) for candidate, play in learned.candidates})
        return [candidate for candidate, _ in learned.candidates]

    offered: Any = plan.method.fit(plan.task, dataclasses.replace(plan.context, train=train))
    offered = [offered] if isinstance(offered, Candidate | Model | None) else offered
    for number, one in enumerate(offered):
        candidate = one if isinstance(one, Candidate) else Candidate(one)
        if not isinstance(candidate.model, Model):
            found = type(candidate.model).__name__
            raise CwcfError(f"{type(plan.method).__name__}.fit must yield a Model or a Candidate, not {found}")
        if plan.folder and not number:
            serialisation.store(candidate.model)  # One that cannot be saved should fail now, and not at the end.
        yield candidate, scored(plan, candidate, plays.get(id(candidate.model), (None, None))[1])


def _own_training(plan: Plan, stop_if_asked: Callable[[], None]) -> learning.Training:
    run, method, folder = plan.run, plan.method, plan.folder
    assert isinstance(method, CompiledMethod)
    if folder and folder.result.exists() and not any(folder.checkpoints.glob("*")):
        raise CwcfError(f"{folder.path} holds a finished run without its checkpoints; use a new --workdir to repeat it")
    checkpoints = folder.checkpoints if folder else None
    with plan.callbacks.phase("preparing to train"):
        programs = plan.cache.programs(run, method, plan.dataset, planning.devices(run, method))
        parts = checkpoints, plan.callbacks, stop_if_asked, plan.limit, plan.former
        jobs = learning.Jobs(run, method, plan.dataset, programs, *parts)
    return jobs.work()


def _other_training(
    plan: Plan, method: CompiledMethod, part: int, stop_if_asked: Callable[[], None]
) -> learning.Training:
    """Serves `Context.train` for a method that is not the run's own. It has checkpoints of its own, and no log."""
    run = plan.run
    method = method.resolved(plan.task, plan.context)
    programs = plan.cache.programs(run, method, plan.dataset, planning.devices(run, method, is_own=False))
    checkpoints = plan.folder.checkpoints / f"part{part}" if plan.folder else None
    quiet = plan.callbacks.without("on_start", "on_evaluation", "on_policy")
    return learning.Jobs(run, method, plan.dataset, programs, checkpoints, quiet, stop_if_asked, plan.limit, {}).work()


def _checked(outcome: Learned | Exception | None) -> Learned:
    if isinstance(outcome, Exception):
        raise outcome
    assert outcome
    return outcome
