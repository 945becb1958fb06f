"""Puts a run's report together."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cwcf_jax import files
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.methods.method import Task
from cwcf_jax.problem import scores
from cwcf_jax.problem.answers import OpenAnswers
from cwcf_jax.problem.numbers import Numbers
from cwcf_jax.report import (
    classes,
    evidence,
    figures,
    groups,
    measures,
    numbers,
    references,
    routes,
    services,
    stories,
    templates,
)
from cwcf_jax.report.paths import Paths
from cwcf_jax.runtime.saved import SavedPolicy

MOST_ROWS = 20_000  # of the test rows, that are played again to see their purchases
MOST_CELLS = 4_000_000  # of their beliefs
MOST_TESTS = 30
_FILTERS: dict[str, Callable[[Any], str]] = {
    "money": scores.amount,
    "percent": measures.percent,
    "quantity": measures.quantity,
}


def write(
    path: Path,
    result: dict[str, Any],
    saved: SavedPolicy,
    dataset: Dataset,
    task: Task,
    record_of: Callable[[str], scores.Record],
    *,
    rows: bool = False,
    rivals: bool = True,
) -> None:
    """Writes the page. Its scores are those of the test rows, and it shows real rows only if `rows` is set.

    Without `rivals` it leaves out all that needs a model to be fitted, which takes most of its time.
    """
    problem, test, record = saved.problem, dataset.splits["test"], record_of("test")
    count = min(len(test), MOST_ROWS, MOST_CELLS // problem.target.head_size)
    paths = Paths(saved, test.take(np.linspace(0, len(test) - 1, count).astype(int)))
    ends = references.both(dataset) if rivals else [references.constant(dataset)]
    point = next(point for point in result["points"] if point["lambda"] == saved.chosen_lambda)
    template, own = _of_target(result, saved, dataset, task, record, rivals)
    orders = [] if own.get("flowchart") and not services.voters(dataset) else paths.orders()
    page = templates.render(
        template,
        _FILTERS,
        result=result,
        problem=problem,
        point=point,
        references=ends,
        measures=measures,
        measure=_measure(dataset, point["test"]),
        has_stakes=test.stakes is not None,
        weighted=_measure(dataset, point["test"]) != "accuracy" or problem.has_referral or test.stakes is not None,
        effective_rows=None if test.propensities is None else groups.effective_rows(groups.weights_of(record)),
        z=scores.Z,
        curve=figures.address(curve(result, dataset, ends)),
        comparison=evidence.against_a_panel(dataset, task, record, result["seed"]) if rivals else None,
        has_rivals=rivals,
        sample=paths.split,
        row_numbers=dataset.row_numbers[paths.split.source_rows],
        by_rounds=paths.by_rounds(),
        routes=routes.svg(paths, orders) if any(orders) else None,
        cascade=services.sections(result, dataset, paths, orders) if services.voters(dataset) else None,
        stories=stories.real(paths) if rows else stories.invented(paths, list(dataset.as_drawn.splits.values())),
        shows_rows=rows,
        **_purchases(paths),
        **own,
    )
    files.write_text(path, page)


def curve(result: dict[str, Any], dataset: Dataset, ends: list[references.Reference] | None = None) -> Any:
    points, chosen = {point["lambda"]: point["test"] for point in result["points"]}, result["chosen"]
    measure = _measure(dataset, own := points[chosen["lambda"]])
    title = measures.title(measure, dataset.problem.target.loss)
    ends = ends or references.both(dataset)
    return figures.curve(list(points.values()), own, ends, measure, title, chosen.get("mean_budget"))


def _of_target(
    result: dict[str, Any], saved: SavedPolicy, dataset: Dataset, task: Task, record: scores.Record, rivals: bool
) -> tuple[str, dict[str, Any]]:
    """Returns the template for the kind of target, and the values that it alone needs."""
    if saved.problem.classes:
        return "classes.html", classes.sections(result, saved, dataset, task, record, rivals)
    if isinstance(saved.problem.target, Numbers):
        return "numbers.html", numbers.sections(saved, record)
    return "answers.html" if isinstance(saved.problem.target, OpenAnswers) else "run.html", {}


def _measure(dataset: Dataset, score: scores.Score) -> str:
    """Returns the key of the figure that stands for the run's loss, in the user's unit where there is one."""
    target = dataset.problem.target
    key = measures.own(score, target.loss)[0]
    if key == "accuracy":
        return key if getattr(target, "error_costs", None) is None else "error_cost"
    return key if key != "loss" and dataset.splits["test"].stakes is None else "error_cost"


def _purchases(paths: Paths) -> dict[str, Any]:
    problem, shares, cost = paths.saved.problem, paths.purchase_shares(), paths.results.cost
    bought = [(problem.tests[one], shares[one]) for one in np.argsort(-shares, kind="stable") if shares[one]]
    handed_over = (paths.results.actions == problem.target.ending_count).any(axis=1) & problem.has_external
    quantiles = groups.quantiles(cost, paths.weights, [0.5, 0.9, 1]).tolist()
    if any(test.per for test in problem.tests):  # An exact bill would tell one row's value.
        quantiles = [_rounded_up(one) for one in quantiles]
    return {
        "bought": bought[:MOST_TESTS],
        "seldom": len(bought[MOST_TESTS:]),
        "never": [test.name for test, share in zip(problem.tests, shares, strict=True) if test.price and not share],
        "free": [test.name for test in problem.tests if not test.price],
        "handed_over": paths.record.mean(handed_over),
        "spend": figures.spend(cost, paths.weights, quantiles[-1]),
        "quantiles": quantiles,
    }


def _rounded_up(money: float) -> float:
    step = 10.0 ** (math.floor(math.log10(money or 1)) - 1)
    return float(f"{math.ceil(money / step - 1e-9) * step:.2g}")
