"""Puts a run's report together."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cwcf_jax import files
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.methods.method import Task
from cwcf_jax.problem import scores
from cwcf_jax.problem.problem import Problem
from cwcf_jax.report import classes, figures, references, templates
from cwcf_jax.report.paths import Paths
from cwcf_jax.runtime.saved import SavedPolicy

MOST_ROWS = 20_000  # of the test rows, behind everything but the curve
MOST_TESTS = 30


def write(
    path: Path,
    result: dict[str, Any],
    saved: SavedPolicy,
    dataset: Dataset,
    task: Task,
    record_of: Callable[[str], scores.Record],
    *,
    rows: bool = False,
) -> None:
    """Writes the page. Its scores are those of the test rows, and it shows real rows only if `rows` is set."""
    problem, test = saved.problem, dataset.splits["test"]
    sample = test.take(np.linspace(0, len(test) - 1, min(len(test), MOST_ROWS)).astype(int))
    paths = Paths(saved, sample)
    ends = references.both(dataset)
    point = next(point for point in result["points"] if point["lambda"] == saved.chosen_lambda)
    shares = paths.purchase_shares()
    bought = [
        (problem.tests[number], shares[number]) for number in np.argsort(-shares, kind="stable") if shares[number]
    ]
    own: dict[str, Any] = {}
    if problem.classes:
        own = classes.sections(result, saved, dataset, task, record_of("test"), paths)
        own["stories"] = paths.real_stories() if rows else paths.made_up_stories(list(dataset.as_drawn.splits.values()))
    page = templates.render(
        "classes.html" if own else "run.html",
        {"money": scores.amount, "percent": lambda share: f"{100 * share:.1f}\xa0%"},
        result=result,
        problem=problem,
        point=point,
        references=ends,
        weighted=_measure(problem) != "accuracy" or problem.has_referral or sample.stakes is not None,
        z=scores.Z,
        curve=figures.address(curve(result, dataset, ends)),
        sample=sample,
        row_numbers=dataset.row_numbers[sample.source_rows],
        bought=bought[:MOST_TESTS],
        seldom=len(bought[MOST_TESTS:]),
        never=[test.name for test, share in zip(problem.tests, shares, strict=True) if test.price and not share],
        free=[test.name for test in problem.tests if not test.price],
        handed_over=np.mean((paths.results.actions == problem.target.ending_count).any(axis=1)) * problem.has_external,
        spend=figures.spend(paths.results.cost),
        quantiles=np.quantile(paths.results.cost, [0.5, 0.9, 1], method="higher"),
        by_rounds=paths.by_rounds(),
        shows_rows=rows,
        **own,
    )
    files.write_text(path, page)


def curve(result: dict[str, Any], dataset: Dataset, ends: list[references.Reference] | None = None) -> Any:
    points, chosen = {point["lambda"]: point["test"] for point in result["points"]}, result["chosen"]
    measure = _measure(dataset.problem)
    ends = ends or references.both(dataset)
    return figures.curve(list(points.values()), points[chosen["lambda"]], ends, measure, chosen.get("mean_budget"))


def _measure(problem: Problem) -> str:
    return "accuracy" if problem.classes and problem.error_costs is None else "error_cost"
