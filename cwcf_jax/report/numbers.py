"""What a report says of a policy for numbers, beyond what it says of any."""

from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.problem.numbers import Numbers
from cwcf_jax.problem.scores import Record
from cwcf_jax.report import figures, groups
from cwcf_jax.report.rows import true_numbers
from cwcf_jax.runtime import intervals, targets
from cwcf_jax.runtime.saved import SavedPolicy

MOST_PICTURES = 6


class Coverage(NamedTuple):
    """Of the intervals of some of the cases."""

    title: str
    share: float  # of the cases
    held: float
    width: float


class Number(NamedTuple):
    name: str
    suffix: str  # of its keys in a score
    picture: str | None
    coverages: list[Coverage]  # none if the intervals are unbounded


def sections(saved: SavedPolicy, record: Record) -> dict[str, Any]:
    """Returns the values of numbers.html, from the `record` of the test rows."""
    target, weights = saved.problem.target, groups.weights_of(record)
    assert isinstance(target, Numbers) and record.belief is not None
    low, high = intervals.ends(target, targets.factors(saved, saved.serving(None)[1]), record.belief)
    held = (low <= record.labels) & (record.labels <= high)
    widths = target.decode(high) - target.decode(low)
    truths = true_numbers(target, record.labels)
    values = target.decode(record.prediction)
    numbers = []
    for place, name in enumerate(target.names):
        points = binned(values[:, place], truths[:, place], weights)
        picture = figures.against_truth(*points.T) if len(points) and place < MOST_PICTURES else None
        own = coverages(held[:, place], widths[:, place], weights)
        numbers.append(Number(name, f":{name}" * (len(target.names) > 1), picture, own))
    return {"numbers": numbers, "promise": saved.promise}


def binned(values: np.ndarray, truths: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns [bins, 3]: for bins of the predicted value, its mean, and the mean and the deviation of the truth."""
    found = []
    for rows in groups.bins(values, weights):
        value, truth = np.average([values[rows], truths[rows]], axis=1, weights=weights[rows])
        found.append((value, truth, np.average((truths[rows] - truth) ** 2, weights=weights[rows]) ** 0.5))
    return np.array(found)


def coverages(held: np.ndarray, widths: np.ndarray, weights: np.ndarray) -> list[Coverage]:
    """Returns that of all intervals and, if their widths differ, of the narrower and the wider ones."""
    if not (np.isfinite(widths).all() and weights.any()):
        return []
    parts = {"All": np.arange(len(held))}
    if len(halves := groups.bins(widths, weights, 2)) == 2:
        parts |= dict(zip(("The narrower", "The wider"), halves, strict=True))
    return [
        Coverage(title, weights[rows].sum() / weights.sum(), *np.average([held[rows], widths[rows]], 1, weights[rows]))
        for title, rows in parts.items()
    ]
