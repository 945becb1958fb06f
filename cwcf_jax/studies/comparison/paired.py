"""Whether two methods differ, by a paired test on the same test rows."""

import csv
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from cwcf_jax.problem import scores
from cwcf_jax.studies.comparison.runs import Panel, Run, Series, grouped

LEVEL = 0.05


def rows(panel: Panel) -> Iterator[list[Any]]:
    """Yields a line for each pair of series and each λ that runs of both have chosen."""
    objectives = {series.label: _by_lambda(series) for series in panel.series}
    for (first, own), (second, other) in itertools.combinations(objectives.items(), 2):
        for lambda_ in sorted(own.keys() & other.keys()):
            differences = own[lambda_] - other[lambda_]
            mean, error = float(differences.mean()), scores.standard_error(differences)
            p_value = float(2 * special.ndtr(-abs(mean) / error)) if error else float(mean == 0)
            better = "neither" if p_value >= LEVEL else first if mean < 0 else second
            yield [lambda_, first, second, mean, mean - scores.Z * error, mean + scores.Z * error, p_value, better]


def _by_lambda(series: Series) -> dict[float, np.ndarray]:
    """Returns each test row's objective, averaged over seeds."""
    found = [(run.result["chosen"]["lambda"], own) for run in series.runs if (own := _objectives(run)) is not None]
    return {group[0][0]: np.mean([own for _, own in group], axis=0) for group in grouped(found, lambda pair: pair[0])}


def _objectives(run: Run) -> np.ndarray | None:
    """None unless the run has kept its rows, and they give its own objective, as they do where each error costs 1.

    Weighted rows are rescaled, so that their plain mean and its standard error are the weighted ones.
    """
    try:
        lambda_ = run.result["chosen"]["lambda"]
        with run.folder.test_rows.open(encoding="utf-8", newline="") as file:
            found = [
                (_loss(row) + lambda_ * float(row["cost"]), float(row.get("weight", 1))) for row in csv.DictReader(file)
            ]
        own, weights = np.array(found).T
        mean = np.average(own, weights=weights)
    except (OSError, KeyError, ValueError, TypeError, ZeroDivisionError):
        return None
    stated = [point.test["objective"] for point in run.points if point.lambda_ == lambda_]
    return mean + (own - mean) * weights / weights.mean() if np.allclose(mean, stated) else None


def _loss(row: dict[str, str]) -> float:
    return float(row["loss"]) if "loss" in row else row["label"] != row["prediction"]
