"""What a report says of a policy for classes, beyond what it says of any."""

from typing import Any

import numpy as np

from cwcf_jax.data.dataset import Dataset
from cwcf_jax.methods.method import Task
from cwcf_jax.models import ProtocolModel
from cwcf_jax.problem import scores
from cwcf_jax.problem.classes import Classes
from cwcf_jax.report import evidence, figures, flowchart, groups, services, stories
from cwcf_jax.runtime.saved import SavedPolicy

MOST_CLASSES = 12


def sections(
    result: dict[str, Any], saved: SavedPolicy, dataset: Dataset, task: Task, record: scores.Record, rivals: bool = True
) -> dict[str, Any]:
    """Returns the values of classes.html, from the `record` of the test rows."""
    target, (simple, lambda_) = saved.problem.classification, saved.serving(None)
    point = next(point for point in result["points"] if point["lambda"] == saved.chosen_lambda)
    simple_score = None
    if rivals and not isinstance(simple, ProtocolModel) and _suits_a_protocol(dataset):
        simple, simple_score = evidence.sketch(dataset, task, lambda_, point.get("candidate", {}).get("tilt"))
    tests = [one["test"] for one in result["points"]]
    return {
        **_confusion(target, record),
        **_calibration(target, record),
        "balanced_accuracy_se": _balanced_accuracy_se(record),
        "flowchart": flowchart.svg(saved, simple) if isinstance(simple, ProtocolModel) else None,
        "simple_score": simple_score,
        "is_risk": stories.is_risk(target),
        "rate_curves": None if target.positive is None else figures.rates(tests, point["test"]),
    }


def _suits_a_protocol(dataset: Dataset) -> bool:
    """Whether thresholds at fixed prices, with one class at each leaf, are a fair rival."""
    problem = dataset.problem
    has_other_rules = problem.constraints or any(test.per for test in problem.tests)
    is_plain = problem.target.loss == "error" and dataset.splits["test"].propensities is None
    has_few_classes = len(problem.classes) <= scores.MOST_RANKED_CLASSES
    return is_plain and has_few_classes and not has_other_rules and not services.voters(dataset)


def _balanced_accuracy_se(record: scores.Record) -> float:
    right, weights = record.prediction == record.labels, groups.weights_of(record)
    classes = [record.labels == label for label in np.unique(record.labels[weights > 0])]
    errors = [scores.standard_error(right[own], weights[own]) for own in classes]
    return float(np.linalg.norm(errors) / max(len(classes), 1))


def _confusion(target: Classes, record: scores.Record) -> dict[str, Any]:
    """Weights are scaled to a mean of 1, so that the matrix still sums to the number of rows."""
    assert record.belief is not None
    count, weights = len(target.classes), groups.weights_of(record)
    totals = np.bincount(record.labels, weights := weights / (weights.mean() or 1), count)
    shown = np.sort(np.argsort(-totals, kind="stable")[:MOST_CLASSES]).tolist()
    return {
        "confusion": {
            one: np.bincount(record.prediction, weights * (record.labels == one), count + 1) for one in shown
        },
        "areas": {one: scores.auroc(record.belief[:, one], record.labels == one, weights) for one in shown},
    }


def _calibration(target: Classes, record: scores.Record) -> dict[str, Any]:
    sizes, stated, observed = scores.reliability(record)
    error = float(np.average(np.abs(stated - observed), weights=sizes))
    subject = stories.subject(target)
    if subject == 0:
        sizes, stated, observed = sizes[::-1], 1 - stated[::-1], 1 - observed[::-1]
    joined = _joined(sizes / sizes.sum() * groups.effective_rows(groups.weights_of(record)))
    points = [np.bincount(joined, sizes * values) / np.bincount(joined, sizes) for values in (stated, observed)]
    return {
        "calibration": figures.calibration(points[0], points[1], subject is not None),
        "subject": None if subject is None else target.classes[subject],
        "calibration_groups": len(points[0]),
        "calibration_error": error,
    }


def _joined(rows: np.ndarray) -> np.ndarray:
    """Numbers neighbouring bins of so many `rows` alike, until each number has enough to be drawn."""
    numbers, number, filled = [], 0, 0.0
    for place, own in enumerate(rows):
        if min(filled, rows[place:].sum()) > groups.BIN_ROWS - 1e-6:
            number, filled = number + 1, 0.0
        numbers.append(number)
        filled += own
    return np.array(numbers)
