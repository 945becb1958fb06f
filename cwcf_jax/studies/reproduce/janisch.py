"""The figures of Janisch, Pevný and Lisý (AAAI 2019), drawn from finished runs."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from cwcf_jax.studies.comparison import compare, curves, protocol, runs, tables
from cwcf_jax.studies.comparison.curves import COLOURS
from cwcf_jax.studies.comparison.exhibit import Exhibit, Picture, Table
from cwcf_jax.studies.comparison.protocol import Comparison
from cwcf_jax.studies.comparison.runs import Run, Series
from cwcf_jax.studies.reproduce import pixels
from cwcf_jax.studies.reproduce.plans import IMAGES
from cwcf_jax.studies.reproduce.replay import Replay, Replayer

# Fixed, so that areas can be compared between scales.
_MAX_COSTS = {"miniboone": 20, "forest": 15, "forest2": 15, "wine": 4, "yeast": 4} | dict.fromkeys(IMAGES, 50)
_PIXEL_LAMBDA = 0.01


def figure_2(series: Sequence[Series], _: Replayer) -> Exhibit:
    figure, (axes,) = curves.canvas(1)
    points = sorted(series[0].points, key=lambda point: point.lambda_)
    for point, colour in zip(points, COLOURS, strict=False):
        path = [(record["validation"]["mean_cost"], record["validation"]["accuracy"]) for record in _log(point.run)]
        axes.plot(*zip(*path, strict=True), color=colour, alpha=0.35, marker=".", linewidth=0.8)
        axes.plot(point.test["mean_cost"], point.test["accuracy"], "o", color=colour, label=f"λ = {point.lambda_:g}")
    axes.set(xlabel="mean cost", ylabel="accuracy", title="miniboone")
    axes.legend(frameon=False)
    caption = "One run for each λ: its validation scores during training (faint), and the saved policy on test rows."
    rows = [[point.lambda_, point.test["mean_cost"], point.test["accuracy"]] for point in points]
    table = Table("runs", "Test rows.", ["lambda", "mean_cost", "accuracy"], rows)
    return Exhibit("", [], [Picture("figure2", caption, figure)], [table])


def figure_4(series: Sequence[Series], replay: Replayer) -> Exhibit:
    made, pictures = compare.exhibit("", _comparisons(series)), []
    for one in series:
        name = one.runs[0].result["dataset"]
        if name in IMAGES and one.label in ("frontier", "RL", "RL-nohpc"):
            point = protocol.best_at(_PIXEL_LAMBDA, one.points)
            pictures.append(pixels.picture(name, one.label, replay(point.run, point.lambda_)))
    return made._replace(pictures=[*made.pictures, *pictures])


def figure_5(series: Sequence[Series], _: Replayer) -> Exhibit:
    return compare.exhibit("", _comparisons(series, "fig5"))


def figure_6(series: Sequence[Series], _: Replayer) -> Exhibit:
    (one,), (figure, panels) = _comparisons(series), curves.canvas(2)
    for axes, split in zip(panels, ("validation", "test"), strict=True):
        for points, style in (
            (series[0].points, {"color": COLOURS[7], "linestyle": "", "marker": "x", "label": "every run"}),
            (one.hull(series[0]), {"color": COLOURS[0], "marker": "o", "label": "the validation hull"}),
        ):
            scores = [getattr(point, split) for point in points]
            axes.plot([score["mean_cost"] for score in scores], [score["accuracy"] for score in scores], **style)
        axes.set(xlabel="mean cost", ylabel="accuracy", title=f"miniboone, {split} rows")
    panels[0].legend(frameon=False)
    picture = Picture("figure6", "The full agent's runs over λ and seeds, and those that validation picks.", figure)
    return Exhibit("", [], [picture], tables.of([one]))


def figure_7(series: Sequence[Series], _: Replayer) -> Exhibit:
    (figure, (axes,)), rows = curves.canvas(1), []
    for one, colour in zip(series, COLOURS, strict=False):
        logs = [_log(run) for run in one.runs]
        updates = [record["update"] for record in max(logs, key=len)]
        by_seed = [([r["update"] for r in log], [-r["validation"]["objective"] for r in log]) for log in logs]
        rewards = np.array([np.interp(updates, *own) for own in by_seed])  # A run that stopped early stays level.
        mean, low, high = rewards.mean(axis=0), rewards.min(axis=0), rewards.max(axis=0)
        axes.plot(updates, mean, color=colour, label=one.label)
        axes.fill_between(updates, low, high, color=colour, alpha=0.15, linewidth=0)
        columns = updates, mean.tolist(), low.tolist(), high.tolist()
        rows += [[one.label, len(logs), *row] for row in zip(*columns, strict=True)]
    axes.set(xlabel="updates", ylabel="mean reward on validation rows", title="miniboone, λ = 0.01")
    axes.legend(frameon=False)
    caption = "The reward, which is minus the objective: its mean and range over seeds. Pre-training is not counted."
    table = Table("rewards", None, ["method", "seeds", "update", "mean", "low", "high"], rows)
    return Exhibit("", [], [Picture("figure7", caption, figure)], [table])


def figure_8(series: Sequence[Series], replay: Replayer) -> Exhibit:
    study = [one for one in series if one.runs[0].result["dataset"] == "forest2"]
    # The paper's Figure 8b is not among the published points. Those of its Figure 4 would crowd out the runs.
    panels = [Comparison(panel, with_published=False) for panel in runs.panels(study)]
    made = compare.exhibit("", panels) if study else Exhibit("", [], [], [])
    made = made._replace(tables=[_overfitting(study), *made.tables]) if study else made
    for one in series:
        if one not in study:
            picture, table = _spending(replay(one.runs[0]))
            made = made._replace(pictures=[picture, *made.pictures], tables=[table, *made.tables])
    return made


def _overfitting(study: Sequence[Series]) -> Table:
    rows = []
    for one in study:
        for point in one.points:
            log = [record for record in _log(point.run) if record["lambda"] == point.lambda_]
            trained = min(log, key=lambda record: record["validation"]["objective"])["train"]["objective"]
            scores = [point.test[name] for name in ("objective", "accuracy", "mean_cost")]
            rows.append([one.label, point.lambda_, point.run.result["seed"], trained, *scores])
    header = ["method", "lambda", "seed", "training_objective", "test_objective", "test_accuracy", "test_mean_cost"]
    caption = "An external classifier that has seen the training rows looks better on them than it is."
    return Table("overfitting", caption, header, rows)


def _spending(replay: Replay) -> tuple[Picture, Table]:
    counts = replay.bought.sum(axis=1)
    handed_over = (replay.results.actions == len(replay.saved.problem.classes)).any(axis=1)
    figure, (axes,) = curves.canvas(1)
    axes.hist(
        [counts[~handed_over], counts[handed_over]],
        np.arange(counts.max() + 2) - 0.5,
        stacked=True,
        color=[COLOURS[0], "black"],
        label=["classified", "handed to the external classifier"],
    )
    axes.set(xlabel="features bought", ylabel="test rows", title=f"miniboone, λ = {replay.lambda_:g}")
    axes.legend(frameon=False)
    few = counts < 15
    rows: list[list[Any]] = [
        ["cases with under 15 features", float(few.mean()), 0.40],
        ["of the others, handed over", float(handed_over[~few].mean()) if not few.all() else None, 0.19],
        ["of all, handed over", float(handed_over.mean()), None],
    ]
    caption = "Shares of the test rows. The paper does not give its λ."
    table = Table("spending", caption, ["share", "here", "published"], rows)
    return Picture("figure8a", "How many features the full agent buys before it answers or hands over.", figure), table


def _comparisons(series: Sequence[Series], figure: str | None = None) -> list[Comparison]:
    return [Comparison(panel, _MAX_COSTS.get(panel.title), figure) for panel in runs.panels(series)]


def _log(run: Run) -> list[dict[str, Any]]:
    return [json.loads(line) for line in run.folder.metrics.read_text().splitlines()]
