"""Keeping each λ's best candidate, and then choosing a λ. Only the validation rows have a say."""

import dataclasses
import itertools
import json
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.frontier import calibration
from cwcf_jax.methods.method import Candidate
from cwcf_jax.models import FrontierModel
from cwcf_jax.models.model import Model
from cwcf_jax.training import stand_ins, trade_off
from cwcf_jax.training.evaluation import ScoredModel
from cwcf_jax.training.schedule import Progress, Record


class _Entry(NamedTuple):
    scored: ScoredModel
    number: int
    settings: dict[str, Any]


class Selection:
    def __init__(self, lambdas: tuple[float, ...]) -> None:
        self._lambdas, self._count, self._began = lambdas, 0, time.monotonic()
        self._best: dict[float, _Entry] = {}
        self._history: list[Record] = []

    def offer(self, candidate: Candidate, scored: ScoredModel) -> None:
        """Keeps the candidate for each λ at which it has the lowest objective so far."""
        self._count += 1
        for lambda_ in self._meant_for(candidate):
            rival = self._best.get(lambda_)
            if not rival or _objective(scored, lambda_) < _objective(rival.scored, lambda_):
                self._best[lambda_] = _Entry(scored, self._count, _settings(candidate))

    def log(self, candidate: Candidate, scored: ScoredModel) -> list[Record]:
        """Returns the records of the candidate that was last offered, and adds them to the history."""
        found = {lambda_: scored.score("validation", lambda_) for lambda_ in self._meant_for(candidate)}
        common = {
            "update": self._count,
            "seconds": round(time.monotonic() - self._began, 2),
            "candidate": _settings(candidate),
        }
        records = [{"lambda": lambda_, **common, "validation": score} for lambda_, score in found.items()]
        self._history += records
        return records

    def settings(self, lambda_: float) -> dict[str, Any]:
        return self._best[lambda_].settings

    def progress(self) -> Progress:
        """Returns the search in the terms of a training: each candidate counts as an update."""
        best = [(lambda_, self._best[lambda_]) for lambda_ in self._lambdas]
        points = [
            {"lambda": lambda_, "updates": self._count, "best_update": entry.number, "candidate": entry.settings}
            for lambda_, entry in best
        ]
        return Progress(points, self._history, seconds=time.monotonic() - self._began)

    def jobs(self) -> dict[tuple[float, ...], ScoredModel]:
        """Returns the kept models by their values of λ. One that is best at neighbouring values serves all between."""
        if lacking := [lambda_ for lambda_ in self._lambdas if lambda_ not in self._best]:
            raise CwcfError(f"the method's `fit` yielded no model for λ={lacking[0]:g}")
        lowest: dict[float, float] = {}
        for _, neighbours in itertools.groupby(sorted(self._lambdas), lambda value: self._best[value].number):
            lowest |= dict.fromkeys(span := list(neighbours), span[0])
        jobs = (tuple(other for other in self._lambdas if lowest[other] == lowest[one]) for one in self._lambdas)
        return {job: self._best[job[0]].scored for job in jobs}

    def _meant_for(self, candidate: Candidate) -> Sequence[float]:
        if not set(candidate.lambdas or ()) <= set(self._lambdas):
            raise CwcfError(f"a candidate's lambdas {candidate.lambdas} must be among the task's, {self._lambdas}")
        return candidate.lambdas or self._lambdas


class FinalEvaluation:
    """Chooses a λ on the validation rows, and only then scores the test rows."""

    def __init__(
        self,
        jobs: dict[tuple[float, ...], ScoredModel],
        mean_budget: float | None,
        choice: trade_off.Choice | None = None,
        guess: ScoredModel | None = None,
    ) -> None:
        """With a `guess`, which buys nothing, a λ whose own model is out of line gets a stand-in."""
        self._jobs, self._mean_budget, self._guess = jobs, mean_budget, guess
        lambdas = [lambda_ for job in jobs for lambda_ in job]
        self.stand_ins = stand_ins.find(self._own, lambdas, guess) if guess else ()
        self.choice = choice or trade_off.choose(
            lambda value: self.serving(value).outlook(value), lambdas, len(jobs) == 1, mean_budget
        )

    @property
    def guess(self) -> Model | None:
        """The model that buys nothing, if it serves any λ."""
        return self._guess.model if self._guess and any(one.lambda_ is None for one in self.stand_ins) else None

    def models(self) -> dict[tuple[float, ...], Model]:
        """Returns each job's model, with its temperature fitted at the nearest λ to the chosen one."""
        found = {job: scored.model for job, scored in self._jobs.items()}
        for job, model in found.items():
            if isinstance(model, FrontierModel):
                lambda_ = min(max(self._source(self.choice.lambda_) or self.choice.lambda_, min(job)), max(job))
                if (record := self._jobs[job].record("validation", lambda_)).logits is not None:
                    temperature = calibration.temperature(record.logits[None], record.labels, record.weights)
                    found[job] = dataclasses.replace(model, temperature=temperature)
        return found

    def serving(self, lambda_: float) -> ScoredModel:
        if (source := self._source(lambda_)) is None:
            assert self._guess
            return self._guess
        return self._own(lambda_) if source == lambda_ else self._own(source).at(source)

    def _source(self, lambda_: float) -> float | None:
        """Returns the λ whose purchases are made at this one, or None for the guess."""
        return next((one.lambda_ for one in self.stand_ins if one.covers(lambda_)), lambda_)

    def _own(self, lambda_: float) -> ScoredModel:
        return next(scored for job, scored in self._jobs.items() if min(job) <= lambda_ <= max(job))

    def points(self, trained: list[dict[str, Any]], splits: Sequence[str]) -> list[dict[str, Any]]:
        """Returns the trained points with their scores, and one more if the choice fell between them."""
        if all(point["lambda"] != self.choice.lambda_ for point in trained):
            trained = sorted(
                [*trained, trained[0] | {"lambda": self.choice.lambda_}], key=lambda point: point["lambda"]
            )
        return [point | self._outcome(point["lambda"], splits) for point in trained]

    def chosen(self) -> dict[str, Any]:
        choice = self.choice
        budget = {} if self._mean_budget is None else {"mean_budget": self._mean_budget, "met": choice.mean_budget_met}
        return {"lambda": choice.lambda_, "reason": choice.reason} | budget

    def _outcome(self, lambda_: float, splits: Sequence[str]) -> dict[str, Any]:
        source = self._source(lambda_)
        remark = {"guess": True} if source is None else {} if source == lambda_ else {"stand_in": source}
        return remark | {split: self.serving(lambda_).score(split, lambda_, full=True) for split in splits}


def _objective(scored: ScoredModel, lambda_: float) -> float:
    return scored.score("validation", lambda_)["objective"]


def _settings(candidate: Candidate) -> dict[str, Any]:
    """Returns them as JSON will hold them."""
    text = json.dumps(dict(candidate.settings), default=lambda value: getattr(value, "tolist", value.__str__)())
    return dict(json.loads(text, parse_constant=str))
