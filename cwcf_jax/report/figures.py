"""The report's pictures, as SVG in data addresses. No text of the user's is in them."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from cwcf_jax.problem.scores import SCREENING, Score, Z
from cwcf_jax.report import measures
from cwcf_jax.report.references import Reference

BLUE, ORANGE, GREY = "#1f6fb2", "#d9730d", "#6b7280"
CROWDED = 10  # the greatest spend over the least, from which an axis is logarithmic


def curve(
    points: Sequence[Score],
    chosen: Score,
    references: Sequence[Reference],
    measure: str,
    title: str,
    mean_budget: float | None,
) -> Any:
    """Returns the figure of spend against `measure`, which is a key of the scores."""
    figure, axes = _canvas(8.6, 4.0)

    def mark(scores: Sequence[Score], **style: Any) -> None:
        x, y = (np.array([score[key] for score in scores]) for key in ("mean_cost", measure))
        x_error, y_error = (
            np.array([measures.standard_error(score, key) for score in scores]) for key in ("mean_cost", measure)
        )
        axes.errorbar(x, y, Z * y_error, Z * x_error, elinewidth=1, **style)

    mark(sorted(points, key=lambda score: score["mean_cost"]), color=BLUE, marker="o", markersize=4, label="the policy")
    mark([chosen], color=ORANGE, marker="o", markersize=9, linestyle="", label="the chosen point", zorder=5)
    for reference, marker in zip(references, "sD", strict=False):
        mark([reference.score], color=GREY, marker=marker, linestyle="", label=reference.name.lower())
    axes.axhline(references[-1].score[measure], color=GREY, linewidth=0.8, linestyle=":")
    if mean_budget is not None and mean_budget <= references[-1].score["mean_cost"]:
        axes.axvline(mean_budget, color=ORANGE, linewidth=1, linestyle="--", label="the mean budget")
    most, everything = max(score["mean_cost"] for score in points), references[-1].score["mean_cost"]
    if (
        not _spread_out(axes, [score["mean_cost"] for score in points], max(most, everything))
        and 0 < 5 * most < everything
    ):
        # The axis is broken, or the curve would be squeezed against its start.
        ticks = [tick for tick in axes.xaxis.get_major_locator().tick_values(0, 1.1 * most) if tick >= 0]
        end = ticks[-1]
        places = [-end, end, 1.25 * end, 2 * end], [-end, end, everything, 4 * everything - 3 * end]
        axes.set_xscale("function", functions=(lambda x: np.interp(x, *places[::-1]), lambda x: np.interp(x, *places)))
        axes.set_xticks([*ticks, everything], [f"{tick:g}" for tick in ticks] + [f"… {everything:g}"])
        axes.set_xlim(-0.03 * end, everything + 0.2 * (everything - end))
    axes.set(xlabel="mean spend per case", ylabel=title)
    axes.legend(frameon=False)
    return figure


def rates(points: Sequence[Score], chosen: Score) -> str:
    """Returns sensitivity, specificity and the predictive values against spend, with their intervals."""
    figure, axes = _canvas(8.6, 3.6)
    for (name, title), colour in zip(SCREENING.items(), (ORANGE, BLUE, "#3d9a5f", GREY), strict=True):
        own = sorted((score for score in points if name in score), key=lambda score: score["mean_cost"])
        x, y, low, high = ([score[key] for score in own] for key in ("mean_cost", name, f"{name}_low", f"{name}_high"))
        is_main = title.islower()
        axes.plot(x, y, color=colour, marker="o", markersize=4, linestyle="-" if is_main else ":", label=title)
        axes.fill_between(x, low, high, color=colour, alpha=0.12 if is_main else 0, linewidth=0)
    axes.axvline(chosen["mean_cost"], color=GREY, linewidth=1, linestyle="--", label="the chosen point")
    _spread_out(axes, spends := [score["mean_cost"] for score in points], max(spends))
    axes.set(xlabel="mean spend per case", ylim=(None, 1.02))
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return address(figure)


def _spread_out(axes: Any, spends: Sequence[float], end: float) -> bool:
    """Makes the axis logarithmic if the spends would crowd at its start, and says whether it did. 0 keeps a place."""
    paid = [spend for spend in spends if spend > 0]
    if len(paid) < 3 or max(paid) < CROWDED * min(paid) or np.median(paid) > end / 5:
        return False
    least = 10 ** np.floor(np.log10(max(min(paid), end / 1e4)))
    axes.set_xscale("symlog", linthresh=least, linscale=0.4)
    ticks = [tick for tick in np.outer(least * 10.0 ** np.arange(6), [1, 3]).ravel() if tick <= 1.5 * end]
    axes.set_xticks([0, *ticks], ["0", *(f"{tick:g}" for tick in ticks)])
    axes.set_xlim(-0.15 * least, 1.5 * end)
    return True


def spend(costs: np.ndarray, weights: np.ndarray, most: float) -> str:
    figure, axes = _canvas(4.3, 3.0)
    shares = weights / (weights.sum() or 1)
    axes.hist(np.minimum(costs, most), 30, range=(0, most or 1), weights=100 * shares, color=BLUE)
    axes.axvline(costs @ shares, color=ORANGE, label="mean")
    axes.set(xlabel="spend per case", ylabel="% of cases")
    axes.legend(frameon=False)
    return address(figure)


def calibration(stated: np.ndarray, observed: np.ndarray, of_one_class: bool) -> str:
    figure, axes = _canvas(4.3, 3.3)
    ends = min(stated.min(), observed.min(), 0.9), max(stated.max(), observed.max(), 0.1)
    axes.plot(ends, ends, color=GREY, linewidth=0.8, linestyle=":")
    axes.plot(stated, observed, color=BLUE, marker="o", markersize=4)
    subject, share = ("class", "observed rate") if of_one_class else ("prediction", "share that was right")
    axes.set(xlabel=f"stated probability of the {subject}", ylabel=share)
    return address(figure)


def against_truth(predicted: np.ndarray, true: np.ndarray, deviations: np.ndarray) -> str:
    figure, axes = _canvas(4.3, 3.3)
    axes.errorbar(predicted, true, deviations, color=BLUE, marker="o", markersize=4, linestyle="", elinewidth=1)
    axes.axline((predicted[0], predicted[0]), slope=1, color=GREY, linewidth=0.8, linestyle=":")
    axes.locator_params(axis="x", nbins=5)
    axes.set(xlabel="predicted", ylabel="true")
    return address(figure)


def _canvas(width: float, height: float) -> tuple[Any, Any]:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return figure, axes


def address(figure: Any) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
