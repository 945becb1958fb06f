"""What a report says of a policy for classes, beyond what it says of any."""

from typing import Any

import numpy as np

from cwcf_jax.data.dataset import Dataset, Split
from cwcf_jax.methods.method import Task
from cwcf_jax.models import ProtocolModel
from cwcf_jax.problem import scores
from cwcf_jax.problem.classes import Classes
from cwcf_jax.report import evidence, figures, flowchart
from cwcf_jax.report.paths import Paths
from cwcf_jax.runtime.rollout import Results
from cwcf_jax.runtime.saved import SavedPolicy

MOST_CLASSES = 12
CALIBRATION_GROUPS = 10


def sections(
    result: dict[str, Any], saved: SavedPolicy, dataset: Dataset, task: Task, record: scores.Record, paths: Paths
) -> dict[str, Any]:
    """Returns the values of classes.html. `record` is of all test rows, and `paths` of a sample of them."""
    target, (simple, lambda_) = saved.problem.classification, saved.serving(None)
    point = next(point for point in result["points"] if point["lambda"] == saved.chosen_lambda)
    simple_score = None
    if not isinstance(simple, ProtocolModel):
        simple, simple_score = evidence.sketch(dataset, task, lambda_, point.get("candidate", {}).get("tilt"))
    tests = [one["test"] for one in result["points"]]
    return _quality(target, paths.results, paths.split) | {
        "balanced_accuracy_se": _balanced_accuracy_se(record),
        "comparison": evidence.against_a_panel(dataset, task, record, result["seed"]),
        "flowchart": flowchart.svg(saved, simple),
        "simple_score": simple_score,
        "rate_curves": None if target.positive is None else figures.rates(tests, point["test"]),
    }


def _balanced_accuracy_se(record: scores.Record) -> float:
    right = record.prediction == record.labels
    weights = np.ones(len(right)) if record.weights is None else record.weights
    classes = [record.labels == label for label in np.unique(record.labels[weights > 0])]
    return float(np.linalg.norm([scores.standard_error(right[own], weights[own]) for own in classes]) / len(classes))


def _quality(target: Classes, results: Results, rows: Split) -> dict[str, Any]:
    class_count, labels = len(target.classes), rows.labels
    confusion = np.zeros((class_count, class_count + 1), int)
    np.add.at(confusion, (labels, results.prediction), 1)
    areas = [scores.auroc(results.probabilities[:, label], labels == label) for label in range(class_count)]
    defined = [area for area in areas if area is not None]

    of_disease = class_count == 2 and target.positive is not None
    subject = (
        np.full(len(labels), target.positive)
        if of_disease
        else target.positions(results.prediction, results.probabilities)
    )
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
