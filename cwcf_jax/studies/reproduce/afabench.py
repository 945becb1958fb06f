"""AFABench's protocol (Schütz et al., 2025): five instances of each data set, at hard budgets and along the curve."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from cwcf_jax.studies.comparison import curves, protocol
from cwcf_jax.studies.comparison.exhibit import Exhibit, Picture, Table
from cwcf_jax.studies.comparison.runs import Run, Series, grouped
from cwcf_jax.studies.comparison.tables import mean_and_range
from cwcf_jax.studies.reproduce.replay import Replayer

Line = Sequence[tuple[float, float]]  # one instance's cost and accuracy, at each budget or λ
_BUDGETS = {"cube_nm": (3, 5, 7, 10, 14), "mnist": (10, 20, 30)} | dict.fromkeys(("syn1", "syn2", "syn3"), (3, 5, 7))
_OTHER_BUDGETS = 5, 10, 15
_NOTE = (
    "Each seed has its own instance of the data. Nothing is chosen among seeds: a line is their mean on test rows, and "
    "its band their range. At a hard budget a policy runs at its lowest λ, and may stop early."
)


def exhibit(series: Sequence[Series], replay: Replayer) -> Exhibit:
    colours = dict(zip(dict.fromkeys(one.label for one in series), curves.COLOURS, strict=False))
    pictures, at_budgets, along_curve = [], [], []
    for same_data in grouped(series, lambda one: one.runs[0].result["dataset"]):
        name, (figure, (left, right)) = same_data[0].runs[0].result["dataset"], curves.canvas(2)
        for seeds in grouped(same_data, lambda one: one.label):
            label, budgets = seeds[0].label, _BUDGETS.get(name, _OTHER_BUDGETS)
            lambdas = [point.lambda_ for point in seeds[0].points]
            hard = [[(budget, _accuracy(replay, one.runs[0], budget)) for budget in budgets] for one in seeds]
            scores = [[point.test for point in one.points] for one in seeds]
            soft = [[(score["mean_cost"], score["accuracy"]) for score in own] for own in scores]
            _draw(left, hard, label, colours[label])
            _draw(right, soft, label, colours[label])
            for budget, points in zip(budgets, zip(*hard, strict=True), strict=True):
                at_budgets.append([name, label, budget, len(seeds), *mean_and_range([value for _, value in points])])
            for lambda_, own in zip(lambdas, zip(*scores, strict=True), strict=True):
                means = [statistics.fmean(score[key] for score in own) for key in ("mean_cost", "accuracy")]
                objectives = mean_and_range([protocol.objective(score, lambda_) for score in own])
                along_curve.append([name, label, lambda_, len(seeds), *means, *objectives])
        left.set(xlabel="hard budget", ylabel="accuracy", title=f"{name}, at hard budgets")
        right.set(xlabel="mean cost", title=f"{name}, along the curve")
        right.sharey(left)
        left.autoscale()
        figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=len(colours), frameon=False)
        pictures.append(Picture(name, f"Accuracy on {name}: the mean and range over instances.", figure))
    budget_header = ["data", "method", "budget", "seeds", "accuracy", "low", "high"]
    curve_header = ["data", "method", "lambda", "seeds", "mean_cost", "accuracy", "objective", "low", "high"]
    tables = [
        Table("budgets", "Accuracy at hard budgets.", budget_header, at_budgets),
        Table("curve", "The objective at each λ.", curve_header, along_curve),
    ]
    return Exhibit("", [_NOTE], pictures, tables)


def _accuracy(replay: Replayer, run: Run, budget: float) -> float:
    played = replay(run, min(point.lambda_ for point in run.points), budget)
    return float((played.results.prediction == played.rows.labels).mean())


def _draw(axes: Any, lines: Sequence[Line], label: str, colour: str) -> None:
    costs, values = np.transpose(lines, (2, 0, 1))
    axes.plot(costs.mean(axis=0), values.mean(axis=0), color=colour, label=label, marker="o", markersize=4.5)
    axes.fill_between(costs.mean(axis=0), values.min(axis=0), values.max(axis=0), color=colour, alpha=0.2, linewidth=0)
