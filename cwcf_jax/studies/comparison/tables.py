"""A comparison's figures as tables."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from cwcf_jax.studies.comparison import paired, protocol
from cwcf_jax.studies.comparison.exhibit import Table
from cwcf_jax.studies.comparison.protocol import Comparison
from cwcf_jax.studies.comparison.runs import grouped

Row = list[Any]
_SCORES = ("mean_cost", "accuracy", "error_cost", "objective", "mean_features", "auroc")
_OF_OTHER_LOSSES = ("loss", "log_loss", "brier", "r2", "rmse", "mae", "coverage")


def of(comparisons: Sequence[Comparison]) -> list[Table]:
    def table(name: str, caption: str | None, header: str, rows: Any) -> Table:
        found = [[one.panel.title, *row] for one in comparisons for row in rows(one)]
        return Table(name, caption, ["data", *header.split()], found)

    keys = {key for one in comparisons if one.measure == "loss" for run in one.panel.runs for key in run.points[0].test}
    more = [key for key in _OF_OTHER_LOSSES if key in keys]
    scores = " ".join(f"{split}_{name}" for split in ("validation", "test") for name in (*_SCORES, *more))
    has_accuracy = any("accuracy" in one.panel.runs[0].points[0].test for one in comparisons)
    qualities = ["accuracy"] * has_accuracy + [key for key in more if key in ("loss", "r2")]
    spreads = " ".join(f"{name} {name}_low {name}_high" for name in (*qualities, "objective"))
    return [
        table(
            "summary",
            "Area under each curve: the mean height of the measure on test rows over costs from 0 to max cost. The "
            "first area is that of the hull over all seeds, a best case; the others are of each seed's own hull.",
            "method source measure max_cost area seeds seed_mean seed_low seed_high runs seconds_per_seed hardware",
            _summary,
        ),
        table(
            "best",
            "Test objective, loss + λ × cost, of the point that is best on validation rows; lower is better. The "
            "published point is the best on test rows, which favours it.",
            "lambda method objective published_method published_objective",
            _best,
        ),
        table(
            "seeds",
            "The spread over seeds on test rows, with no choice among them.",
            f"method lambda seeds mean_cost cost_low cost_high {spreads}",
            lambda one: _seeds(one, qualities),
        ),
        table(
            "paired",
            "Whether two methods differ: the first's test objective less the second's, with a 95 % interval. "
            "It is given at each λ that runs of both chose, but not under error costs or --weight. "
            "Seeds are averaged first.",
            "lambda first second difference low high p_value better",
            lambda one: paired.rows(one.panel),
        ),
        table("objectives", None, "lambda method source objective", _objectives),
        table("points", None, f"method seed lambda on_hull {scores} seconds run", lambda one: _points(one, more)),
    ]


def mean_and_range(values: Sequence[float | None]) -> Row:
    known = [value for value in values if value is not None]
    return [statistics.fmean(known), min(known), max(known)] if known else [None] * 3


def _lambdas(one: Comparison) -> list[float]:
    return sorted({point.lambda_ for series in one.panel.series for point in series.points})


def _summary(one: Comparison) -> Iterator[Row]:
    for series in one.panel.series:
        seeds, results = series.by_seed(), [run.result for run in series.runs]
        row = [series.label, "here", one.measure, one.max_cost, one.area(series), len(seeds)]
        seconds = round(sum(result["train_seconds"] for result in results) / len(seeds))
        hardware = "; ".join(sorted({result["hardware"] for result in results}))
        yield [*row, *mean_and_range([one.area(seed) for seed in seeds]), len(results), seconds, hardware]
    for curve in one.published_curves:
        if (area := one.published_area(curve)) is not None:
            yield [curve.method, curve.source, one.measure, one.max_cost, area, *[None] * 7]


def _objectives(one: Comparison) -> Iterator[Row]:
    for lambda_ in _lambdas(one):
        for series in one.panel.series:
            point = protocol.best_at(lambda_, series.points)
            yield [lambda_, series.label, "here", protocol.objective(point.test, lambda_)]
        for curve in one.published_curves:
            if (objective := one.published_objective(curve, lambda_)) is not None:
                yield [lambda_, curve.method, curve.source, objective]


def _best(one: Comparison) -> Iterator[Row]:
    labels = {run: series.label for series in one.panel.series for run in series.runs}
    for lambda_ in _lambdas(one):
        point = protocol.best_at(lambda_, [point for series in one.panel.series for point in series.points])
        objective, method = one.best_published(lambda_)
        yield [lambda_, labels[point.run], protocol.objective(point.test, lambda_), method, objective]


def _seeds(one: Comparison, qualities: Sequence[str]) -> Iterator[Row]:
    for series in one.panel.series:
        for points in grouped(sorted(series.points, key=lambda point: point.lambda_), lambda point: point.lambda_):
            spreads = [
                mean_and_range([p.test.get(name) for p in points]) for name in ("mean_cost", *qualities, "objective")
            ]
            seeds = len({point.run.result["seed"] for point in points})
            yield [series.label, points[0].lambda_, seeds, *(value for spread in spreads for value in spread)]


def _points(one: Comparison, more: Sequence[str]) -> Iterator[Row]:
    for series in one.panel.series:
        hull = one.hull(series)
        for point in series.points:
            result = point.run.result
            scores = [score.get(name) for score in (point.validation, point.test) for name in (*_SCORES, *more)]
            row = [series.label, result["seed"], point.lambda_, int(point in hull), *scores]
            yield [*row, result["train_seconds"], point.run.folder.path.name]
