"""The third step of a run: keeping each λ's best candidate, and choosing a λ. Only validation rows have a say."""

import collections
import dataclasses
import itertools
import json
import time
from typing import Any, NamedTuple

from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.method import Candidate
from cwcf_jax.training import fitting, floor, stand_ins, trade_off
from cwcf_jax.training.evaluation import ScoredModel
from cwcf_jax.training.fitting import Fitted
from cwcf_jax.training.planning import Plan
from cwcf_jax.training.schedule import Progress, Record
from cwcf_jax.training.stand_ins import Curve


class Selected(NamedTuple):
    curve: Curve
    chosen: dict[str, Any]  # as in result.json
    progress: Progress  # in a search, each candidate counts as an update
    updates: int
    yardstick: tuple[dict[str, Any], ScoredModel] | None  # its settings and its model at the chosen λ
    is_cut_short: bool  # by a time limit

    @property
    def lambda_(self) -> float:
        return float(self.chosen["lambda"])


class _Entry(NamedTuple):
    scored: ScoredModel
    number: int  # of the candidate, from 1
    settings: dict[str, Any]


def select(plan: Plan, fitted: Fitted, guess: ScoredModel | None = None) -> Selected:
    run, began = plan.run, time.monotonic()
    best: dict[bool, dict[float, _Entry]] = {False: {}, True: {}}  # by whether it is the yardstick's
    counts = collections.Counter[bool]()
    floors: dict[bool, floor.Floor] = {}
    history: list[Record] = []

    def offer(candidate: Candidate, scored: ScoredModel) -> None:
        counts[candidate.is_yardstick] += 1
        entry = _Entry(scored, counts[candidate.is_yardstick], _settings(candidate))
        records = _keep_if_best(best[candidate.is_yardstick], entry, candidate.lambdas or run.lambda_)
        if not (fitted.progress or candidate.is_yardstick):  # A compiled method has logged its own evaluations.
            records = [record | {"seconds": round(time.monotonic() - began, 2)} for record in records]
            history.extend(records)
            plan.callbacks.on_evaluation(records)

    for candidate, scored in fitted.candidates:
        if not set(candidate.lambdas or ()) <= set(run.lambda_):
            raise CwcfError(f"a candidate's lambdas {candidate.lambdas} must be among the task's, {run.lambda_}")
        if run.sensitivity:
            floors.setdefault(candidate.is_yardstick, floor.Floor(run, plan.dataset)).offer(candidate, scored)
        else:
            offer(candidate, scored)
    for limit, lambda_ in itertools.product(floors.values(), run.lambda_):
        offer(*limit.winner(lambda_))

    own = best[False]
    curve = Curve.of(_jobs(own, run.lambda_), guess)
    chosen = _chosen(plan, curve, floors.get(False))
    curve = _calibrated(plan, curve, chosen["lambda"])
    points: list[dict[str, Any]]
    if fitted.progress is None:
        points = [
            {"lambda": value, "updates": counts[False], "best_update": own[value].number} for value in run.lambda_
        ]
        progress = Progress(points, history, seconds=time.monotonic() - began)
    else:
        progress = fitted.progress
    if fitted.progress is None or own[run.lambda_[0]].settings:
        points = [point | {"candidate": own[point["lambda"]].settings} for point in progress.points]
        progress = dataclasses.replace(progress, points=points)
    yardstick = None
    if rivals := best[True]:
        yardstick = rivals[run.lambda_[0]].settings, Curve(_jobs(rivals, run.lambda_)).serving(chosen["lambda"])
    return Selected(curve, chosen, progress, fitted.updates or counts[False], yardstick, fitted.is_cut_short)


def _keep_if_best(best: dict[float, _Entry], entry: _Entry, lambdas: tuple[float, ...]) -> list[Record]:
    """Puts an entry into `best` at each λ where it has the lowest objective so far, and returns its records."""
    records = []
    for lambda_ in lambdas:
        score = entry.scored.score("validation", lambda_)
        if lambda_ not in best or score["objective"] < best[lambda_].scored.score("validation", lambda_)["objective"]:
            best[lambda_] = entry
        records.append({"lambda": lambda_, "update": entry.number, "candidate": entry.settings, "validation": score})
    return records


def _jobs(best: dict[float, _Entry], lambdas: tuple[float, ...]) -> dict[tuple[float, ...], ScoredModel]:
    """Returns the kept models by their values of λ. One that is best at neighbouring values serves all between."""
    if lacking := [lambda_ for lambda_ in lambdas if lambda_ not in best]:
        raise CwcfError(f"the method's `fit` yielded no model for λ={lacking[0]:g}")
    lowest: dict[float, float] = {}
    for _, neighbours in itertools.groupby(sorted(lambdas), lambda value: best[value].number):
        lowest |= dict.fromkeys(span := list(neighbours), span[0])
    jobs = (tuple(other for other in lambdas if lowest[other] == lowest[one]) for one in lambdas)
    return {job: best[job[0]].scored for job in jobs}


def _calibrated(plan: Plan, curve: Curve, chosen: float) -> Curve:
    """Returns the curve with each model's probabilities fitted to the validation rows at the λ nearest the chosen."""
    lambda_, jobs = curve.source(chosen) or chosen, {}
    for job, scored in curve.jobs.items():
        record = scored.record("validation", min(max(lambda_, min(job)), max(job)))
        jobs[job] = scored.recalibrated(plan.method.calibrated(scored.model, record))
    return dataclasses.replace(curve, jobs=jobs)


def fit_guess(plan: Plan) -> ScoredModel | None:
    """Returns the model that buys nothing, unless a floor or stakes ask for more than the least mean objective."""
    method, run = plan.method, plan.run
    if not method.yields_to_a_guess or run.sensitivity or run.stakes:
        return None
    held_out = method.cross_validation[1] if method.cross_validation else 0
    own = method.guess(plan.task, plan.context)
    return fitting.scored(plan, own or stand_ins.guess(plan.task, plan.dataset.splits["train"], held_out, run.seed))


def _chosen(plan: Plan, curve: Curve, limit: floor.Floor | None) -> dict[str, Any]:
    run = plan.run
    if limit:
        choice = limit.choose()
    else:
        choice = trade_off.choose(curve.outlook, run.lambda_, len(curve.jobs) == 1, run.mean_budget)
    chosen = {"lambda": choice.lambda_, "reason": choice.reason}
    chosen |= {} if run.mean_budget is None else {"mean_budget": run.mean_budget, "met": choice.mean_budget_met}
    return chosen | (limit.verdict(choice, curve.outlook(choice.lambda_)["mean_cost"]) if limit else {})


def _settings(candidate: Candidate) -> dict[str, Any]:
    """Returns them as JSON will hold them."""
    text = json.dumps(dict(candidate.settings), default=lambda value: getattr(value, "tolist", value.__str__)())
    return dict(json.loads(text, parse_constant=str))
