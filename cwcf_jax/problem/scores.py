"""The figures by which a policy is judged, from what happened to each row."""

import math
from typing import NamedTuple

import numpy as np

from cwcf_jax.problem.problem import Problem

Score = dict[str, float]


class Record(NamedTuple):
    """Each field has one entry per row."""

    labels: np.ndarray
    prediction: np.ndarray
    cost: np.ndarray
    columns: np.ndarray  # how many were revealed
    logits: np.ndarray | None = None  # [rows, classes], at the last step


def score(problem: Problem, record: Record, lambda_: float) -> Score:
    mean_cost = float(record.cost.mean())
    return {
        "accuracy": float(np.mean(record.prediction == record.labels)),
        "mean_cost": mean_cost,
        "mean_features": float(record.columns.mean()),
        "objective": float(problem.error_matrix[record.labels, record.prediction].mean()) + lambda_ * mean_cost,
    }


def full_score(problem: Problem, record: Record, lambda_: float) -> Score:
    """Returns the score with standard errors and, for two classes, the AUROC of the record's logits."""
    errors, right = problem.error_matrix[record.labels, record.prediction], record.prediction == record.labels
    counts = np.bincount(record.labels)
    found = score(problem, record, lambda_) | {
        "error_cost": float(errors.mean()),
        "balanced_accuracy": float(np.mean(np.bincount(record.labels, right)[counts > 0] / counts[counts > 0])),
        "accuracy_se": standard_error(right),
        "error_cost_se": standard_error(errors),
        "mean_cost_se": standard_error(record.cost),
    }
    if record.logits is not None and len(problem.classes) == 2:
        area = auroc(record.logits[:, 1] - record.logits[:, 0], record.labels == 1)
        found |= {} if area is None else {"auroc": area}
    return found


def standard_error(values: np.ndarray) -> float:
    return float(values.std() / math.sqrt(max(len(values) - 1, 1)))


def auroc(scores: np.ndarray, positive: np.ndarray) -> float | None:
    """The chance that a positive row outscores a negative one, a tie counting half. None without both kinds."""
    if positive.all() or not positive.any():
        return None
    negatives = np.sort(scores[~positive])
    below = sum(np.searchsorted(negatives, scores[positive], side).mean() for side in ("left", "right"))
    return float(below / 2 / len(negatives))


def describe(found: Score) -> str:
    return f"accuracy {found['accuracy']:.4f}, cost {amount(found['mean_cost'])}, objective {found['objective']:.4f}"


def amount(money: float) -> str:
    """Two decimals, or three digits of a small sum that needs them."""
    return f"{money:,.2f}" if money >= 1 or money == round(money, 2) else f"{money:.3g}"
