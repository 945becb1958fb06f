"""The papers' way to turn many runs into one curve: choose on the validation rows, then read off the test rows."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.problem.scores import Score
from cwcf_jax.studies.comparison import published
from cwcf_jax.studies.comparison.runs import Panel, Point, Series, grouped

MEASURES = {"accuracy": "accuracy", "error_cost": "mean error cost", "auroc": "AUROC"}
LOSSES = {
    "log": "log loss",
    "brier": "Brier score",
    "squared": "squared error ÷ the best constant's",
    "absolute": "absolute error ÷ the best constant's",
}
_SEE_EVERYTHING = ("full_mlp", "full_svm")


class Published(NamedTuple):
    method: str
    source: str
    costs: list[float]  # empty for a classifier that sees everything
    values: list[float]


def upper_hull(costs: Sequence[float], values: Sequence[float]) -> list[int]:
    """The points, cheapest first, that no other point and no mixture of two others matches for less."""
    hull: list[int] = []
    for new in sorted(range(len(costs)), key=lambda place: (costs[place], -values[place])):
        if hull and values[new] <= values[hull[-1]]:
            continue
        while len(hull) > 1:
            left, middle = hull[-2:]
            rise_to_middle, rise_to_new = values[middle] - values[left], values[new] - values[left]
            if rise_to_middle * (costs[new] - costs[left]) > rise_to_new * (costs[middle] - costs[left]):
                break
            hull.pop()
        hull.append(new)
    return hull


def mean_height(costs: Sequence[float], values: Sequence[float], max_cost: float) -> float:
    """The area under the line through the points, from 0 to `max_cost`, over that width. It is level after the last."""
    order = np.argsort(costs, kind="stable")
    x, y = np.array(costs)[order], np.array(values)[order]
    within = x < max_cost
    return float(np.trapezoid([*y[within], np.interp(max_cost, x, y)], [*x[within], max_cost]) / max_cost)


def objective(score: Score, lambda_: float) -> float:
    return score["error_cost"] + lambda_ * score["mean_cost"]


def best_at(lambda_: float, points: Sequence[Point]) -> Point:
    return min(points, key=lambda point: objective(point.validation, lambda_))


def sees_everything(series: Series) -> bool:
    return series.runs[0].result["method"] in _SEE_EVERYTHING


@dataclasses.dataclass
class Comparison:
    """One panel under the protocol."""

    panel: Panel
    given_max_cost: float | None = None
    figure: str | None = None  # of the paper, if not its main comparison
    with_published: bool = True

    @functools.cached_property
    def measure(self) -> str:
        if self.panel.runs[0].loss != "error":
            return "loss"
        scores = [score for series in self.panel.series for p in series.points for score in (p.validation, p.test)]
        if any(p.measure == "auroc" for p in self._published_points) and all("auroc" in score for score in scores):
            return "auroc"
        plain = all("accuracy" in score and abs(score["error_cost"] + score["accuracy"] - 1) < 1e-6 for score in scores)
        return "accuracy" if plain else "error_cost"

    @property
    def measure_title(self) -> str:
        return MEASURES.get(self.measure) or LOSSES.get(self.panel.runs[0].loss, "loss")

    @functools.cached_property
    def max_cost(self) -> float:
        """By default that of the dearest chosen or lone published point, but for classifiers that see everything."""
        curves = [series for series in self.panel.series if not sees_everything(series)] or self.panel.series
        dearest = max(self.hull(series)[-1].validation["mean_cost"] for series in curves)
        dearest = max([dearest, *(curve.costs[0] for curve in self.published_curves if len(curve.costs) == 1)])
        return self.given_max_cost or float(f"{dearest:.3g}") or 1.0

    @functools.cached_property
    def ends(self) -> dict[str, Any] | None:
        return next((run.result["ends"] for run in self.panel.runs if "ends" in run.result), None)

    @functools.cached_property
    def published_curves(self) -> list[Published]:
        """The ablations of Figure 5 are drawn only when they are asked for."""
        points = self._published_points
        return self._curves([p for p in points if (p.figure == self.figure if self.figure else p.figure != "fig5")])

    def best_published(self, lambda_: float) -> tuple[float | None, str | None]:
        """The lowest objective in any figure, and its method."""
        found = [(self.published_objective(c, lambda_), c.method) for c in self._curves(self._published_points)]
        return min((pair for pair in found if pair[0] is not None), default=(None, None))

    def hull(self, series: Series) -> list[Point]:
        points = series.points
        return [points[place] for place in self._hull([point.validation for point in points])]

    def area(self, series: Series) -> float | None:
        """The curve starts from the best constant guess at no cost, which takes part in the hull."""
        if self.ends is None or sees_everything(series):
            return None
        pairs = [(self._guess("validation"), self._guess("test")), *((p.validation, p.test) for p in series.points)]
        chosen = [pairs[place][1] for place in self._hull([validation for validation, _ in pairs])]
        if chosen[0]["mean_cost"]:  # free on the validation rows only
            chosen.insert(0, self._guess("test"))
        return mean_height([s["mean_cost"] for s in chosen], [s[self.measure] for s in chosen], self.max_cost)

    def published_area(self, curve: Published) -> float | None:
        if self.ends is None or len(curve.costs) < 2:
            return None
        return mean_height([0, *curve.costs], [self._guess("test")[self.measure], *curve.values], self.max_cost)

    def published_objective(self, curve: Published, lambda_: float) -> float | None:
        """Its best point on test rows, since its validation scores are not known."""
        costs = curve.costs or ([self.ends["price_of_everything"]] if self.ends else [])
        if self.measure != "accuracy" or not costs:
            return None
        return min(1 - value + lambda_ * cost for cost, value in zip(costs, curve.values, strict=True))

    @functools.cached_property
    def _published_points(self) -> list[published.Point]:
        return published.points(self.panel.published_name) if self.with_published else []

    def _curves(self, points: Sequence[published.Point]) -> list[Published]:
        curves = grouped((p for p in points if p.measure == self.measure), lambda p: (p.figure, p.method))
        return [
            Published(
                curve[0].method,
                curve[0].source,
                [point.mean_cost for point in curve if point.mean_cost is not None],
                [point.value for point in curve],
            )
            for curve in curves
        ]

    def _guess(self, split: str) -> Score:
        assert self.ends is not None
        return {"auroc": 0.5} | self.ends["guess"][split]

    def _hull(self, scores: Sequence[Score]) -> list[int]:
        sign = -1 if self.measure in ("error_cost", "loss") else 1
        return upper_hull([score["mean_cost"] for score in scores], [sign * score[self.measure] for score in scores])
