"""Keeping the curve in order: spend never rises with λ, and no point is worse than the free columns alone."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from cwcf_jax.data import folds
from cwcf_jax.data.dataset import Split
from cwcf_jax.methods.baselines import panels
from cwcf_jax.methods.method import Candidate, Task
from cwcf_jax.models.guess import GuessModel
from cwcf_jax.problem.scores import Score
from cwcf_jax.runtime.saved import StandIn
from cwcf_jax.training.evaluation import ScoredModel

LEAST_ROWS = 10  # or groups of rows, to learn from the free columns


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """The model that serves each λ, with its scores.

    Attributes:
      jobs: the kept models. Each is for its values of λ, and all between them.
      guess: the model that buys nothing.
    """

    jobs: dict[tuple[float, ...], ScoredModel]
    guess: ScoredModel | None = None
    stand_ins: tuple[StandIn, ...] = ()

    @classmethod
    def of(cls, jobs: dict[tuple[float, ...], ScoredModel], guess: ScoredModel | None) -> Self:
        """With a `guess`, a λ whose own model is out of line gets a stand-in."""
        lambdas = [lambda_ for job in jobs for lambda_ in job]
        return cls(jobs, guess, find(cls(jobs).serving, lambdas, guess) if guess else ())

    def source(self, lambda_: float) -> float | None:
        """Returns the λ whose purchases are made at this one, or None for the guess."""
        return next((one.lambda_ for one in self.stand_ins if one.covers(lambda_)), lambda_)

    def serving(self, lambda_: float) -> ScoredModel:
        if (source := self.source(lambda_)) is None:
            assert self.guess
            return self.guess
        scored = next(scored for job, scored in self.jobs.items() if min(job) <= source <= max(job))
        return scored if source == lambda_ else scored.at(source)

    def outlook(self, lambda_: float) -> Score:
        return self.serving(lambda_).outlook(lambda_)

    def outcome(self, lambda_: float, splits: Sequence[str]) -> dict[str, Any]:
        """Returns what a point of result.json says of its model: the scores on `splits`, and any stand-in."""
        source = self.source(lambda_)
        remark = {"guess": True} if source is None else {} if source == lambda_ else {"stand_in": source}
        return remark | {split: self.serving(lambda_).score(split, lambda_, full=True) for split in splits}


def guess(task: Task, train: Split, held_out: int, seed: int) -> Candidate:
    """Returns the model that buys nothing. It reads the free columns, if they tell more than the prior does.

    Args:
      train: the training rows, with their weights.
      held_out: how many of their folds need a model that has not seen them.
    """
    rules, prior = task.rules, task.prior
    constant = Candidate(GuessModel(prior), held_out=[GuessModel(prior)] * held_out)
    columns = np.flatnonzero(rules.columns_of(rules.free))
    train = train.head(panels.MOST_ROWS)
    if not (len(columns) and panels.can_learn(task, columns)) or folds.most_folds(train) < LEAST_ROWS:
        return constant
    train, checked = panels.in_folds(train, held_out)
    fitted = panels.fit(task, train, columns, checked, seed)

    rows = panels.held_out_rows(train, checked)
    plain = np.broadcast_to(prior, fitted.held_out.shape)
    if panels.misfit(task.problem, rows, fitted.held_out) >= panels.misfit(task.problem, rows, plain):
        return constant
    model, *others = (GuessModel(prior, blend) for blend in fitted.stored())
    return Candidate(model, held_out=others[:held_out])


def find(own: Callable[[float], ScoredModel], lambdas: Sequence[float], guess: ScoredModel) -> tuple[StandIn, ...]:
    """Returns the values of λ that are served by the `guess`, or as another λ is. Only validation rows have a say.

    It goes from the highest λ down. Where a point spends less than one at a higher λ, the better of the two at the
    lower λ serves both. That is the cheaper one at the higher λ too, unless it is the one that was there already.
    """

    def objective(source: float | None, lambda_: float) -> float:
        found = (guess if source is None else own(source)).score("validation", source or 0.0, full=True)
        return found["error_cost"] + lambda_ * found["mean_cost"]

    def spend(source: float | None) -> float:
        return 0.0 if source is None else own(source).deployed(source)["mean_cost"]

    sources: dict[float, float | None] = {}
    previous: float | None = None
    for lambda_ in sorted(lambdas, reverse=True):
        dearer = [other for other, source in sources.items() if spend(source) > spend(lambda_) * (1 + 1e-9)]
        rival = previous if dearer else None
        if objective(rival, lambda_) >= objective(lambda_, lambda_) - 1e-9:
            previous = lambda_
            sources |= dict.fromkeys(dearer, lambda_)
        sources[lambda_] = previous

    rising = sorted(lambdas)
    highs = [following * (1 - 1e-5) for following in rising[1:]] + rising[-1:]
    return tuple(
        StandIn(low, high, sources[low]) for low, high in zip(rising, highs, strict=True) if sources[low] != low
    )
