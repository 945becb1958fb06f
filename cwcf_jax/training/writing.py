"""The last step of a run: scoring the test rows, and handing the result and the policy to the listeners."""

import contextlib
import dataclasses
import functools
import json
from typing import Any

import numpy as np

from cwcf_jax.data.dataset import Dataset
from cwcf_jax.methods.method import Candidate
from cwcf_jax.problem.rules import Rules
from cwcf_jax.report import references
from cwcf_jax.runtime import rollout, storage
from cwcf_jax.runtime.intervals import Intervals
from cwcf_jax.runtime.policy import Policy
from cwcf_jax.runtime.promises import Promise, Spend
from cwcf_jax.runtime.saved import SavedPolicy, over_stakes
from cwcf_jax.training import evaluation, expected, fitting, intervals, verdict
from cwcf_jax.training.evaluation import ScoredModel
from cwcf_jax.training.planning import Plan
from cwcf_jax.training.run import Run
from cwcf_jax.training.run_folder import RESULT_FORMAT
from cwcf_jax.training.selection import Selected


def write(plan: Plan, selected: Selected) -> Run:
    calibrator = intervals.Calibrator.of(plan.run, plan.dataset, selected.curve, selected.lambda_)
    phase = plan.callbacks.phase
    with phase("calibrating intervals") if calibrator else contextlib.nullcontext():
        calibrated = calibrator.intervals if calibrator else None
    with phase("scoring the policy"):
        result = _result(plan, selected, calibrator)
        saved = _policy(plan, selected, result["chosen"], calibrated)
    with phase("recording what the monitor should expect"):
        saved = dataclasses.replace(saved, expected=expected.of(saved, plan.dataset, result["points"]))
    run = _run(plan, Policy(saved), result, selected.progress.history, selected.curve.serving(selected.lambda_))
    plan.limit.reserved = 0.0
    with phase("writing the report" if plan.run.report and plan.folder else "writing the results"):
        plan.callbacks.on_finish(run)
    return run


def already_written(plan: Plan) -> Run | None:
    """Returns the run that the plan's folder holds, if that has left all that it should."""
    folder = plan.folder
    if not (folder and (result := folder.finished_result(plan.run.report))):
        return None
    plan.callbacks.on_message("this run is already complete")
    policy = Policy(storage.read(folder.path, plan.method))
    lines = folder.metrics.read_bytes().splitlines() if folder.metrics.exists() else []
    scored = fitting.scored(plan, Candidate(policy._saved.serving(None)[0]))
    return _run(plan, policy, result, [json.loads(line) for line in lines], scored)


def _run(plan: Plan, policy: Policy, result: dict[str, Any], history: list[Any], chosen: ScoredModel) -> Run:
    record = functools.partial(chosen.record, lambda_=result["chosen"]["lambda"])
    return Run(policy, result, history, plan.folder.path if plan.folder else None, plan.dataset, plan.task, record)


def _result(plan: Plan, selected: Selected, calibrator: intervals.Calibrator | None) -> dict[str, Any]:
    dataset, lambda_, points = plan.dataset, selected.lambda_, selected.progress.points
    if all(point["lambda"] != lambda_ for point in points):  # The choice fell between two.
        points = sorted([*points, points[0] | {"lambda": lambda_}], key=lambda point: point["lambda"])
    splits = list(dataset.as_drawn.splits)[1:]
    outcome = calibrator.outcome if calibrator else selected.curve.outcome
    result = {
        "format": RESULT_FORMAT,
        **plan.header,
        "updates": selected.updates,
        "train_seconds": round(selected.progress.seconds, 2),
        "ends": references.ends(dataset),
        "chosen": selected.chosen | (calibrator.verdict if calibrator else {}),
        "points": [point | outcome(point["lambda"], splits) for point in points],
    }
    if selected.is_cut_short:
        result["time_limit"] = plan.run.time_limit
    if (validation := dataset.splits["validation"]).folds is not None:
        result["cross_validation"] = {"rows": len(validation), "training_rows": len(dataset.splits["train"])}
    if selected.yardstick and "test" in dataset.splits:
        settings, rival = selected.yardstick
        result["yardstick"] = {"method": settings["method"], "test": rival.score("test", lambda_, full=True)}
    return result | {"warnings": [*dataset.warnings, *verdict.warnings(result)]}


def _policy(plan: Plan, selected: Selected, chosen: dict[str, Any], calibrated: Intervals | None) -> SavedPolicy:
    dataset, curve = plan.dataset, selected.curve
    models = {job: scored.model for job, scored in curve.jobs.items()}
    return SavedPolicy(
        dataset.problem,
        dataset.scaling,
        models,
        dataset.schema,
        selected.lambda_,
        stand_ins=curve.stand_ins,
        guess=curve.guess.model if curve.guess and any(one.lambda_ is None for one in curve.stand_ins) else None,
        promise=Promise.of(chosen, bool(plan.run.stakes), _spends(plan, selected), calibrated),
        gap_shares=_gap_shares(dataset),
    )


def _spends(plan: Plan, selected: Selected) -> list[Spend]:
    """Returns what a mean budget needs to be met anew under other prices. A floor holds at one λ only."""
    run, problem, chosen = plan.run, plan.dataset.problem, selected.lambda_
    if run.mean_budget is None:
        return []
    rows = evaluation.deployed_rows(plan.dataset.splits["validation"])
    external = rows.external if problem.has_external else None
    spends = []
    for lambda_ in sorted({chosen, *(value for value in run.lambda_ if value > chosen and not run.sensitivity)}):
        scored = selected.curve.serving(lambda_)
        level = lambda_ if rows.stakes is None else over_stakes(lambda_, rows.stakes)
        results = rollout.run(scored.model, plan.task.rules, rows.values, level, external=external)
        purchases = results.purchases(problem)
        units, weights = purchases * plan.task.rules.amounts(rows.values), rows.weights_of(purchases)
        shares = np.average(units, axis=0, weights=None if weights is None else weights + 1e-300).tolist()
        deviations = units.std(axis=0).tolist() if problem.meters else []
        outlook = scored.outlook(lambda_)
        spends.append(Spend(lambda_, outlook["mean_cost"], outlook["mean_cost_se"], len(rows), shares, deviations))
    return spends


def _gap_shares(dataset: Dataset) -> tuple[float, ...]:
    """Returns each column's share of gaps, rounded up so that a single gap still shows.

    A test that nobody ordered brought no blank, so only the rows in which it was ordered count.
    """
    rules = Rules(dataset.problem)
    gaps, counts = np.zeros((2, len(dataset.problem.columns)))
    for split in [*dataset.as_drawn.splits.values(), *filter(None, [dataset.prefixes])]:
        is_gap = np.isnan(split.values)
        if split.propensities is None:
            is_counted = np.broadcast_to(True, is_gap.shape)
        else:
            is_counted = rules.columns_of((split.propensities > 0) | rules.unlearned)
        gaps += (is_gap & is_counted).sum(axis=0)
        counts += is_counted.sum(axis=0)
    return tuple((np.ceil(100 * (gaps / np.maximum(counts, 1))) / 100).tolist())
