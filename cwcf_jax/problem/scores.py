"""The figures by which a policy is judged, from what happened to each row."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.problem.problem import Problem

Score = dict[str, float]
Z = 1.96  # standard errors on either side of a 95 % interval
SHARPNESS = 3  # an answer with twice the risk of the best is drawn an eighth as often
SCREENING = {"sensitivity": "sensitivity", "specificity": "specificity", "ppv": "PPV", "npv": "NPV"}


class Record(NamedTuple):
    """Each field has one entry per row."""

    labels: np.ndarray
    prediction: np.ndarray
    cost: np.ndarray
    columns: np.ndarray  # how many were revealed
    logits: np.ndarray | None = None  # [rows, classes], at the last step
    rounds: np.ndarray | None = None
    weights: np.ndarray | None = None  # how much each row counts
    stakes: np.ndarray | None = None  # a factor on its error costs

    def errors(self, problem: Problem) -> np.ndarray:
        """Returns each row's error cost. A prediction of one past the last class is a referral."""
        costs = problem.decision_costs[self.labels, self.prediction]
        return np.asarray(costs if self.stakes is None else costs * self.stakes)

    def mean(self, values: np.ndarray, among: np.ndarray | slice = slice(None)) -> float:
        weights = None if self.weights is None else self.weights[among] + 1e-300
        return float(np.average(values[among], weights=weights))


def joined(records: Sequence[Record], order: np.ndarray | slice = slice(None)) -> Record:
    """Returns the records end to end, and then in the given order."""
    fields: list[Any] = [
        None if any(part is None for part in parts) else np.concatenate(parts)[order]
        for parts in zip(*records, strict=True)
    ]
    return Record(*fields)


def score(problem: Problem, record: Record, lambda_: float) -> Score:
    mean_cost = record.mean(record.cost)
    return {
        "accuracy": record.mean(record.prediction == record.labels),
        "mean_cost": mean_cost,
        "mean_features": record.mean(record.columns),
        "objective": record.mean(record.errors(problem)) + lambda_ * mean_cost,
    }


def softened_objective(problem: Problem, record: Record, lambda_: float) -> float:
    """Returns the objective if a near tie between answers were drawn by lot. On few rows it is far less noisy."""
    assert record.logits is not None
    belief = np.exp(record.logits - record.logits.max(axis=1, keepdims=True))
    risks = belief @ problem.decision_costs + 1e-30
    chances = (risks.min(axis=1, keepdims=True) / risks) ** SHARPNESS
    errors = (chances * problem.decision_costs[record.labels]).sum(axis=1) / chances.sum(axis=1)
    return record.mean((errors if record.stakes is None else errors * record.stakes) + lambda_ * record.cost)


def full_score(problem: Problem, record: Record, lambda_: float) -> Score:
    """Returns the score with standard errors, and with what the problem adds: AUROC, referrals, rounds, sensitivity."""
    errors, right = record.errors(problem), record.prediction == record.labels
    counts = np.bincount(record.labels, record.weights)
    hits = np.bincount(record.labels, right if record.weights is None else right * record.weights)
    found = score(problem, record, lambda_) | {
        "error_cost": record.mean(errors),
        "balanced_accuracy": float(np.mean(hits[counts > 0] / counts[counts > 0])),
        "accuracy_se": standard_error(right, record.weights),
        "error_cost_se": standard_error(errors, record.weights),
        "mean_cost_se": standard_error(record.cost, record.weights),
    }
    if record.logits is not None and len(problem.classes) == 2:
        area = auroc(record.logits[:, 1] - record.logits[:, 0], record.labels == 1)
        found |= {} if area is None else {"auroc": area}
    if problem.has_referral:
        referred = record.prediction == len(problem.classes)
        found["referred"] = record.mean(referred)
        found |= {} if referred.all() else {"error_rate_unreferred": record.mean(~right, ~referred)}
    if problem.rounds and record.rounds is not None:
        found["mean_rounds"] = record.mean(record.rounds)
    return found | screening(problem, record)


def screening(problem: Problem, record: Record) -> Score:
    """Returns sensitivity, specificity and predictive values, each with the ends of its 95 % interval.

    A referred case counts as flagged, since a person looks at it. A rate with no case behind it is left out.
    """
    if problem.positive is None:
        return {}
    ill, flagged, found = record.labels == problem.positive, is_flagged(problem, record.prediction), Score()
    groups = {"sensitivity": ill, "specificity": ~ill, "ppv": flagged, "npv": ~flagged}
    for name, among in ((name, among) for name, among in groups.items() if among.any()):
        weights = np.ones(among.sum()) if record.weights is None else record.weights[among] + 1e-30
        share = record.mean(ill == flagged, among)
        low, high = wilson(share, float(weights.sum() ** 2 / (weights.astype(float) ** 2).sum()))
        found |= {name: share, f"{name}_low": low, f"{name}_high": high}
    return found


def is_flagged(problem: Problem, prediction: np.ndarray) -> np.ndarray:
    return np.asarray((prediction == problem.positive) | (prediction == len(problem.classes)))


def wilson(share: float, count: float) -> tuple[float, float]:
    """Returns Wilson's 95 % interval for a share of so many cases."""
    pull = Z**2 / count
    middle, reach = share + pull / 2, math.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4)
    return max((middle - reach) / (1 + pull), 0.0), min((middle + reach) / (1 + pull), 1.0)


def standard_error(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    if weights is not None:
        values = (values - np.average(values, weights=weights + 1e-30)) * weights / (weights.mean() or 1)
    return float(values.std() / math.sqrt(max(len(values) - 1, 1)))


def auroc(scores: np.ndarray, positive: np.ndarray) -> float | None:
    """The chance that a positive row outscores a negative one, a tie counting half. None without both kinds."""
    if positive.all() or not positive.any():
        return None
    negatives = np.sort(scores[~positive])
    below = sum(np.searchsorted(negatives, scores[positive], side).mean() for side in ("left", "right"))
    return float(below / 2 / len(negatives))


def describe_screening(found: Score) -> str:
    """Returns the rates that a score has of those for a positive class and for referral."""
    parts = [
        f"{title} {found[name]:.1%} ({found[name + '_low']:.1%} to {found[name + '_high']:.1%})"
        for name, title in SCREENING.items()
        if name in found
    ]
    parts += [f"{found['referred']:.1%} referred"] if "referred" in found else []
    parts += [f"{found['error_rate_unreferred']:.1%} of the rest wrong"] if "error_rate_unreferred" in found else []
    return ", ".join(parts)


def describe(found: Score) -> str:
    return f"accuracy {found['accuracy']:.4f}, cost {amount(found['mean_cost'])}, objective {found['objective']:.4f}"


def amount(money: float) -> str:
    """Two decimals, or three digits of a small sum that needs them."""
    return f"{money:,.2f}" if money >= 1 or money == round(money, 2) else f"{money:.3g}"
