"""The figures by which a policy is judged, from what happened to each row."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from cwcf_jax.problem.problem import Problem

Score = dict[str, float]
Z = 1.96  # standard errors on either side of a 95 % interval
LEAST_PROBABILITY = 1e-12  # so that one sure mistake has a finite log loss
CALIBRATION_BINS = 10
MOST_RANKED_CLASSES = 100  # beyond which no AUROC is computed
SCREENING = {"sensitivity": "sensitivity", "specificity": "specificity", "ppv": "PPV", "npv": "NPV"}


class Record(NamedTuple):
    """Each field has one entry per row."""

    labels: np.ndarray
    prediction: np.ndarray
    cost: np.ndarray
    columns: np.ndarray  # how many were revealed
    logits: np.ndarray | None = None  # [rows, head_size], at the last step
    rounds: np.ndarray | None = None
    weights: np.ndarray | None = None  # how much each row counts
    stakes: np.ndarray | None = None  # a factor on its error costs
    belief: np.ndarray | None = None  # [rows, head_size], as the policy reports it
    seconds: np.ndarray | None = None  # how long each waited for its tests, if the price list has times

    def errors(self, problem: "Problem") -> np.ndarray:
        """Returns each row's error cost."""
        return self.at_stakes(problem.target.errors(self))

    def at_stakes(self, costs: np.ndarray) -> np.ndarray:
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


def score(problem: "Problem", record: Record, lambda_: float, full: bool = False) -> Score:
    """Returns the target's own figures, the spend and the objective. A `full` score also has standard errors."""
    errors, mean_cost = record.errors(problem), record.mean(record.cost)
    found = problem.target.scores(record, full) | {
        "loss": record.mean(errors),
        "mean_cost": mean_cost,
        "mean_features": record.mean(record.columns),
        "objective": record.mean(errors) + lambda_ * mean_cost,
    }
    if full:
        found["error_cost"] = record.mean(errors)
        found["error_cost_se"] = standard_error(errors, record.weights)
        found["mean_cost_se"] = standard_error(record.cost, record.weights)
    if full and problem.rounds and record.rounds is not None:
        found["mean_rounds"] = record.mean(record.rounds)
    if full and problem.missing == "not_ordered" and record.weights is not None:
        found["effective_rows"] = float(record.weights.sum() ** 2 / ((record.weights**2).sum() + 1e-30))
        found["support"] = float(record.weights.mean())
    if full and record.seconds is not None:
        weights = None if record.weights is None else record.weights + 1e-300
        times = np.quantile(record.seconds, [0.5, 0.95], weights=weights, method="inverted_cdf")
        found["median_seconds"], found["p95_seconds"] = times.tolist()
    return found


def full_score(problem: "Problem", record: Record, lambda_: float) -> Score:
    return score(problem, record, lambda_, full=True)


def softened_objective(problem: "Problem", record: Record, lambda_: float) -> float:
    return record.mean(record.at_stakes(problem.target.softened_errors(record)) + lambda_ * record.cost)


def wilson(share: float, count: float) -> tuple[float, float]:
    """Returns Wilson's 95 % interval for a share of so many cases."""
    pull = Z**2 / count
    middle, reach = share + pull / 2, math.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4)
    return max((middle - reach) / (1 + pull), 0.0), min((middle + reach) / (1 + pull), 1.0)


def standard_error(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    if weights is not None:
        values = (values - np.average(values, weights=weights + 1e-30)) * weights / (weights.mean() or 1)
    return float(values.std() / math.sqrt(max(len(values) - 1, 1)))


def auroc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None = None) -> float | None:
    """The chance that a positive row outscores a negative one, a tie counting half. None without both kinds."""
    weights = np.ones(len(scores)) if weights is None else weights
    ranks = np.unique(scores, return_inverse=True)[1]
    positives, negatives = (np.bincount(ranks, weights * among) for among in (positive, ~positive))
    if not (positives.any() and negatives.any()):
        return None
    return float(positives @ (negatives.cumsum() - negatives / 2) / (positives.sum() * negatives.sum()))


def probability_scores(record: Record) -> Score:
    """Returns the log loss, the Brier score, the calibration error and the AUROC of a record's probabilities.

    As in scikit-learn, the Brier score of two classes counts one of them. The AUROC of more is the mean of each
    against the rest.
    """
    found = Score()
    if record.logits is None:
        return found
    count = record.logits.shape[1]
    if (belief := record.belief) is not None:
        of_truth = belief[np.arange(len(belief)), record.labels]
        squares = np.einsum("ij,ij->i", belief, belief) - 2 * of_truth + 1
        counts, stated, observed = reliability(record)
        found["log_loss"] = record.mean(-np.log(np.maximum(of_truth, LEAST_PROBABILITY)))
        found["brier"] = record.mean(squares) / (2 if count == 2 else 1)
        found["calibration_error"] = float(np.average(np.abs(stated - observed), weights=counts))
    areas = []
    if count == 2:
        areas = [auroc(record.logits[:, 1] - record.logits[:, 0], record.labels == 1, record.weights)]
    elif belief is not None and count <= MOST_RANKED_CLASSES:
        areas = [auroc(belief[:, one], record.labels == one, record.weights) for one in range(count)]
    known = [area for area in areas if area is not None]
    return found | ({"auroc": float(np.mean(known))} if known else {})


def reliability(record: Record) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns for bins of about equal size their weight, their mean stated probability and how often it came true.

    Of two classes the probability is that of the second, and of more that of the likeliest.
    """
    assert record.belief is not None
    named = record.belief.argmax(axis=1) if record.belief.shape[1] > 2 else np.ones(len(record.belief), int)
    stated = record.belief[np.arange(len(named)), named]
    weights = np.ones(len(named)) if record.weights is None else record.weights + 1e-30
    edges = np.quantile(stated, np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS)
    bins = np.unique(np.searchsorted(edges, stated), return_inverse=True)[1]
    counts = np.bincount(bins, weights)
    came_true = record.labels == named
    return counts, np.bincount(bins, weights * stated) / counts, np.bincount(bins, weights * came_true) / counts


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


def amount(money: float) -> str:
    """Two decimals, or three digits of a small sum that needs them."""
    return f"{money:,.2f}" if money >= 1 or money == round(money, 2) else f"{money:.3g}"
