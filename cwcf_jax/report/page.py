"""Puts a run's report together."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cwcf_jax import files
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.methods.method import Task
from cwcf_jax.models import ProtocolModel
from cwcf_jax.problem import scores
from cwcf_jax.problem.problem import Problem
from cwcf_jax.report import evidence, figures, flowchart, references, templates
from cwcf_jax.report.paths import Paths
from cwcf_jax.runtime.rollout import Results
from cwcf_jax.runtime.saved import SavedPolicy

MOST_ROWS = 20_000  # of the test rows, behind everything but the curve
MOST_TESTS = 30
MOST_CLASSES = 12
CALIBRATION_GROUPS = 10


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
    record = record_of("test")
    paths = Paths(saved, sample)
    ends = references.both(dataset)
    point = next(point for point in result["points"] if point["lambda"] == saved.chosen_lambda)
    shares = paths.purchase_shares()
    bought = [
        (problem.tests[number], shares[number]) for number in np.argsort(-shares, kind="stable") if shares[number]
    ]
    model, lambda_ = saved.serving(None)
    simple, simple_score = model, None
    if not isinstance(simple, ProtocolModel):
        simple, simple_score = evidence.sketch(dataset, task, lambda_, point.get("candidate", {}).get("tilt"))

    page = templates.render(
        "run.html",
        {"money": scores.amount, "percent": lambda share: f"{100 * share:.1f}\xa0%"},
        result=result,
        balanced_accuracy_se=_balanced_accuracy_se(record),
        problem=problem,
        point=point,
        references=ends,
        z=scores.Z,
        curve=figures.address(curve(result, dataset, ends)),
        sample=sample,
        row_numbers=dataset.row_numbers[sample.source_rows],
        bought=bought[:MOST_TESTS],
        seldom=len(bought[MOST_TESTS:]),
        never=[test.name for test, share in zip(problem.tests, shares, strict=True) if test.price and not share],
        free=[test.name for test in problem.tests if not test.price],
        handed_over=np.mean((paths.results.actions == len(problem.classes)).any(axis=1)) * problem.has_external,
        spend=figures.spend(paths.results.cost),
        quantiles=np.quantile(paths.results.cost, [0.5, 0.9, 1], method="higher"),
        comparison=evidence.against_a_panel(dataset, task, record, result["seed"]),
        flowchart=flowchart.svg(saved, simple),
        simple_score=simple_score,
        by_rounds=paths.by_rounds(),
        rate_curves=None
        if problem.positive is None
        else figures.rates([one["test"] for one in result["points"]], point["test"]),
        shows_rows=rows,
        stories=paths.real_stories() if rows else paths.made_up_stories(list(dataset.as_drawn.splits.values())),
        **_quality(problem, paths.results, sample.labels),
    )
    files.write_text(path, page)


def curve(result: dict[str, Any], dataset: Dataset, ends: list[references.Reference] | None = None) -> Any:
    points, chosen = {point["lambda"]: point["test"] for point in result["points"]}, result["chosen"]
    measure = "accuracy" if dataset.problem.error_costs is None else "error_cost"
    ends = ends or references.both(dataset)
    return figures.curve(list(points.values()), points[chosen["lambda"]], ends, measure, chosen.get("mean_budget"))


def _balanced_accuracy_se(record: scores.Record) -> float:
    right = record.prediction == record.labels
    weights = np.ones(len(right)) if record.weights is None else record.weights
    classes = [record.labels == label for label in np.unique(record.labels[weights > 0])]
    return float(np.linalg.norm([scores.standard_error(right[own], weights[own]) for own in classes]) / len(classes))


def _quality(problem: Problem, results: Results, labels: np.ndarray) -> dict[str, Any]:
    class_count = results.probabilities.shape[1]
    confusion = np.zeros((class_count, class_count + 1), int)
    np.add.at(confusion, (labels, results.prediction), 1)
    areas = [scores.auroc(results.probabilities[:, label], labels == label) for label in range(class_count)]
    defined = [area for area in areas if area is not None]

    of_disease = class_count == 2 and problem.positive is not None
    subject = np.full(len(labels), problem.positive) if of_disease else results.classes(problem)
    stated = results.probabilities[np.arange(len(labels)), subject]
    groups = np.array_split(np.argsort(stated, kind="stable"), np.clip(len(labels) // 20, 1, CALIBRATION_GROUPS))
    claims, hits = np.array([(stated[rows].mean(), np.mean((subject == labels)[rows])) for rows in groups]).T
    return {
        "confusion": confusion,
        "shown_classes": np.sort(np.argsort(-confusion.sum(axis=1), kind="stable")[:MOST_CLASSES]),
        "areas": areas,
        "mean_area": np.mean(defined) if defined else None,
        "calibration": figures.calibration(claims, hits, of_disease),
        "of_disease": of_disease,
        "calibration_groups": len(groups),
        "calibration_error": np.abs(claims - hits).mean(),
    }
