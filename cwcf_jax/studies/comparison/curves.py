"""Cost against quality, one panel for each data set."""

import itertools
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from cwcf_jax.studies.comparison import protocol, published
from cwcf_jax.studies.comparison.protocol import Comparison

COLOURS = (
    *("#1f6fb2", "#d9730d", "#2e9e5b", "#9467bd", "#c8323e", "#8c564b"),
    *("#17a5b8", "#6b7280", "#d45fb0", "#a3a322", "#1b1f24"),
    *("#7fb2e0", "#f0b066", "#86cf9f", "#4b3a8f", "#7a1420"),
)
_COUNTERPARTS = {
    "RL": "retrace",
    "RL-dqn": "dqn",
    "RL-lin": "linear",
    "BudgetPrune": "budget_prune",
    "Adapt-Gbrt": "adapt_gbrt",
    "plainNN": "full_mlp",
    "SVM": "full_svm",
    "LASSO": "lasso",
    "EU": "expected_utility",
}


def canvas(count: int, height: float = 3.7) -> tuple[Any, list[Any]]:
    from matplotlib.figure import Figure  # slow to import

    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(4.6 * columns, 7.5), height * rows + 0.9), layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
    return figure, panels


def band(axes: Any, lines: Sequence[Sequence[tuple[float, float]]], colour: str) -> None:
    """Shades the range of several lines of (cost, value), over the costs that all of them reach."""
    rising = [np.array(sorted(line)).T for line in lines]
    least, most = max(costs[0] for costs, _ in rising), min(costs[-1] for costs, _ in rising)
    if len(lines) > 1 and least < most:
        grid = np.unique(np.concatenate([costs for costs, _ in rising]).clip(least, most))
        values = [np.interp(grid, *line) for line in rising]
        axes.fill_between(grid, np.min(values, axis=0), np.max(values, axis=0), color=colour, alpha=0.2, linewidth=0)


def draw(comparisons: Sequence[Comparison]) -> Any:
    figure, panels = canvas(len(comparisons), 3.7 if len(comparisons) > 1 else 5)
    labels = dict.fromkeys(series.label for one in comparisons for series in one.panel.series)
    spare = itertools.cycle(COLOURS)
    colours = {label: next(spare) for label in labels}
    methods = {s.runs[0].result["method"]: s.label for one in comparisons[::-1] for s in one.panel.series[::-1]}
    for name in dict.fromkeys(curve.method for one in comparisons for curve in one.published_curves):
        if name not in colours:
            colours[name] = colours.get(methods.get(_COUNTERPARTS.get(name, ""), "")) or next(spare)
    for axes, one in zip(panels, comparisons, strict=True):
        _panel(axes, one, colours)

    entries = {handle.get_label(): handle for axes in panels for handle in axes.get_legend_handles_labels()[0]}
    names = sorted(entries, key=lambda label: label.endswith(", published"))
    sources = dict.fromkeys(curve.source for one in comparisons for curve in one.published_curves)
    credit = f" Published: {'; '.join(published.CREDITS[source] for source in sources)}." if sources else ""
    note = "Test rows. Lines join the points chosen on validation rows; faint dots are the others."
    note += " A band is the range over seeds." * any(len(s.by_seed()) > 1 for c in comparisons for s in c.panel.series)
    note += credit
    width = figure.get_figwidth()
    figure.legend(
        [entries[name] for name in names],
        [name.replace("$", r"\$") for name in names],
        loc="outside lower center",
        ncols=max(int(width * 12 / (max(map(len, names)) + 8)), 1),
        frameon=False,
        fontsize=9,
        title=textwrap.fill(note, int(width * 16)),
        title_fontsize=8,
    )
    return figure


def _panel(axes: Any, one: Comparison, colours: dict[str, str]) -> None:
    """Without --max_cost, the axes take in every point."""
    shown: list[tuple[float, float]] = []

    def plot(costs: Sequence[float], values: Sequence[float], **style: Any) -> None:
        shown.extend(zip(costs or [0], values, strict=False))
        if costs:
            axes.plot(costs, values, **style)
        else:
            axes.axhline(values[0], **style | {"marker": "", "linewidth": 1})

    for curve in one.published_curves:
        style = {"color": colours[curve.method], "label": f"{curve.method}, published", "linestyle": "--"}
        plot(curve.costs, curve.values, marker="s", markersize=4, markerfacecolor="white", linewidth=1, **style)
    for series in one.panel.series:
        chosen = sorted((point.test for point in one.hull(series)), key=lambda score: score["mean_cost"])
        costs = [] if protocol.sees_everything(series) else [score["mean_cost"] for score in chosen]
        values, colour = [score[one.measure] for score in chosen], colours[series.label]
        plot(costs, values, color=colour, label=series.label, marker="o", markersize=4.5, linewidth=1.8, zorder=4)
        if costs:
            every = [(point.test["mean_cost"], point.test[one.measure]) for point in series.points]
            axes.scatter(*zip(*every, strict=True), s=12, color=colour, alpha=0.3, linewidths=0)
            shown += every
            hulls = (one.hull(seed) for seed in series.by_seed())
            band(axes, [[(p.test["mean_cost"], p.test[one.measure]) for p in hull] for hull in hulls], colour)
    right = 1.08 * (one.given_max_cost or max(cost for cost, _ in shown) or one.max_cost)
    axes.set(xlim=(-0.02 * right, right), xlabel="mean cost", ylabel=one.measure_title)
    axes.set_title(one.panel.title, parse_math=False)
    if seen := [value for cost, value in shown if cost <= right]:
        margin = 0.06 * (max(seen) - min(seen)) or 0.05 * max(seen) or 0.05
        axes.set_ylim(min(seen) - margin, max(seen) + margin)
