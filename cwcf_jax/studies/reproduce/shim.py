"""The tables and the figure of the appendix of Shim, Hwang and Yang (NeurIPS 2018), from finished runs."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cwcf_jax.data.builtin import cube
from cwcf_jax.models.joint import JointModel
from cwcf_jax.runtime import rollout
from cwcf_jax.studies.comparison import compare, curves, published, runs
from cwcf_jax.studies.comparison.curves import COLOURS
from cwcf_jax.studies.comparison.exhibit import Exhibit, Picture, Table
from cwcf_jax.studies.comparison.protocol import Comparison
from cwcf_jax.studies.comparison.runs import Point, Series
from cwcf_jax.studies.reproduce.replay import Replay, Replayer

# By class: each step's feature, its value, and the true class's probability after it. The paper counts from 1.
_PUBLISHED_EPISODES: dict[int, list[tuple[Any, ...]]] = {
    8: [(None, None, 0.123), (7, 0.855, 0.169), (3, 0.667, 0.373), (5, 0.6796, 0.995)],
    5: [(None, None, 0.121), (7, 1.146, 0.985)],
}


def table_3(series: Sequence[Series], replay: Replayer) -> Exhibit:
    played, rows = replay(series[0].runs[0]), []
    for label, theirs in _PUBLISHED_EPISODES.items():
        cases = np.flatnonzero(played.rows.labels == label - 1)
        case = cases[np.abs(played.bought[cases].sum(axis=1) - (len(theirs) - 1)).argmin()]
        for source, steps in (("here", _episode(played, case)), ("shim2018", theirs)):
            rows += [[source, label, number, *step] for number, step in enumerate(steps)]
    caption = (
        "CUBE with σ = 0.1; features and classes count from 1. Ours is the first test case of the class whose length "
        "is nearest that of the paper's example, whether or not it is answered rightly."
    )
    header = ["source", "class", "step", "feature", "value", "probability_of_the_class"]
    return Exhibit("", [], [], [Table("episodes", caption, header, rows)])


def table_4(series: Sequence[Series], _: Replayer) -> Exhibit:
    panels, rows = runs.panels(series), []
    for panel in panels:
        theirs = {row.method: row for row in published.shim_table(panel.published_name)}
        for one in panel.series:
            mark = theirs.get(one.label, theirs["joint"])
            scores = [within(mark.features, mark.measure, seed.points).test for seed in one.by_seed()]
            values, features = [s[mark.measure] for s in scores], statistics.fmean(s["mean_features"] for s in scores)
            ours = [statistics.fmean(values), min(values), max(values), features, len(values)]
            rows.append([panel.title, one.label, mark.measure, *ours, mark.value, mark.features])
    caption = (
        "Test rows. Each seed gives its best point on validation among those within the published number of features, "
        "or else its cheapest. frontier is set against the paper's own method. The paper's IMT data is not public."
    )
    header = ["data", "method", "measure", "here", "low", "high", "features", "seeds"]
    header += ["published", "published_features"]
    made = compare.exhibit("", [Comparison(panel, 15) for panel in panels])
    return made._replace(tables=[Table("table4", caption, header, rows), *made.tables])


def within(features: float, measure: str, points: Sequence[Point]) -> Point:
    fitting = [point for point in points if point.validation["mean_features"] <= features]
    cheapest = min(points, key=lambda point: point.validation["mean_features"])
    return max(fitting, key=lambda point: point.validation[measure], default=cheapest)


def figure_4(series: Sequence[Series], replay: Replayer) -> Exhibit:
    twins = [one for one in series if one.runs[0].config["cube_twins"]]
    pictures = [_attention(replay(one.runs[0])) for one in series if one not in twins]
    rows: list[list[Any]] = [["joint", "shim2018", 0.92, 5.62, None, None, None]]
    for one in twins:
        played, score = replay(one.runs[0]), one.points[0].test
        prices, counts = np.array([test.price for test in played.saved.problem.tests]), played.bought.sum(axis=0)
        rows.append([one.label, "here", score["accuracy"], score["mean_features"], *cube.twin_tally(prices, counts)])
        pairs = cube.twin_pairs(prices)
        pictures.append(_twins(one.label, prices[pairs], counts[pairs]))
    header = ["method", "source", "accuracy", "features", "pairs_led_by_the_cheaper", "unequal_pairs", "its_share"]
    return Exhibit("", [], pictures, [Table("twins", "Test rows of CUBE with twins.", header, rows)])


def _episode(played: Replay, case: int) -> Iterator[tuple[Any, ...]]:
    saved, values, feature, value = played.saved, played.rows.values[case], None, None
    raw, rules = saved.scaling.invert(values), saved.rules
    for step in rollout.steps(saved.serving(None)[0], rules.case(values[None]), values[None], played.lambda_):
        yield feature, value, float(step.choice.probabilities[0, played.rows.labels[case]])
        column = int(step.choice.action[0]) - saved.problem.terminal_count
        feature, value = column + 1, float(raw[column])


def _attention(played: Replay) -> Picture:
    model, bought, labels = played.saved.serving(None)[0], played.bought, played.rows.labels
    assert isinstance(model, JointModel)
    figure, panels = curves.canvas(2)
    first = bought.sum(axis=1).argmax()
    cases = first, np.where(labels != labels[first], bought.sum(axis=1), -1).argmax()
    for axes, case in zip(panels, cases, strict=True):
        attention = model.attention(played.saved.rules.case(played.rows.values[[case]], bought[[case]]))
        columns = np.array([played.saved.position[name] for name in attention], int)
        number = labels[case] + 1
        axes.axvspan(number - 0.5, number + 2.5, color=COLOURS[1], alpha=0.15, label="the class's three bits")
        axes.bar(columns + 1, [np.mean(reads) for reads in attention.values()], color=COLOURS[0], label="attention")
        axes.plot(columns + 1, 0 * columns, "k^", markersize=4, clip_on=False, in_layout=False, label="bought")
        axes.set(xlabel="feature", ylabel="mean weight over the five reads", title=f"a case of class {number}")
        axes.set(xticks=range(1, bought.shape[1] + 1, 2), xlim=(0.3, bought.shape[1] + 0.7))
    panels[0].legend(frameon=False)
    return Picture("attention", "CUBE with σ = 0.1: the two dearest test cases of different classes.", figure)


def _twins(label: str, prices: np.ndarray, counts: np.ndarray) -> Picture:
    figure, (axes,) = curves.canvas(1)
    for side, name in enumerate(("the cheaper twin", "the dearer twin")):
        places = np.arange(len(counts)) + 0.8 + 0.4 * side
        bars = axes.bar(places, counts[:, side], 0.4, color=COLOURS[side], label=name)
        axes.bar_label(bars, [f"{price:.3f}" for price in prices[:, side]], fontsize=7, rotation=90, padding=2)
    axes.set(xlabel="pair", ylabel="purchases on test rows", title=label, xticks=range(1, len(counts) + 1))
    axes.margins(y=0.25)
    axes.legend(frameon=False, ncols=2)
    return Picture(f"twins-{label}", "Two features that tell the same, each with its price.", figure)
