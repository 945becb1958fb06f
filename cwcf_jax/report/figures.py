"""The report's pictures, as SVG in data addresses. No text of the user's is in them."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from cwcf_jax.problem.scores import Score
from cwcf_jax.report.references import Reference

BLUE, ORANGE, GREY = "#1f6fb2", "#d9730d", "#6b7280"
Z = 1.96


def curve(
    points: Sequence[Score], chosen: Score, references: Sequence[Reference], measure: str, mean_budget: float | None
) -> Any:
    """Returns the figure of spend against `measure`, which is `accuracy` or `error_cost`."""
    figure, axes = _canvas(8.6, 4.0)

    def mark(scores: Sequence[Score], **style: Any) -> None:
        x, y, x_error, y_error = (
            np.array([score[name] for score in scores])
            for name in ("mean_cost", measure, "mean_cost_se", f"{measure}_se")
        )
        axes.errorbar(x, y, Z * y_error, Z * x_error, elinewidth=1, **style)

    mark(sorted(points, key=lambda score: score["mean_cost"]), color=BLUE, marker="o", markersize=4, label="the policy")
    mark([chosen], color=ORANGE, marker="o", markersize=9, linestyle="", label="the chosen point", zorder=5)
    for reference, marker in zip(references, "sD", strict=True):
        mark([reference.score], color=GREY, marker=marker, linestyle="", label=reference.name.lower())
    axes.axhline(references[-1].score[measure], color=GREY, linewidth=0.8, linestyle=":")
    if mean_budget is not None and mean_budget <= references[-1].score["mean_cost"]:
        axes.axvline(mean_budget, color=ORANGE, linewidth=1, linestyle="--", label="the mean budget")
    most, everything = max(score["mean_cost"] for score in points), references[-1].score["mean_cost"]
    if 0 < 5 * most < everything:  # or the curve would be squeezed against the axis
        ticks = [tick for tick in axes.xaxis.get_major_locator().tick_values(0, 1.1 * most) if tick >= 0]
        end = ticks[-1]
        places = [-end, end, 1.25 * end, 2 * end], [-end, end, everything, 4 * everything - 3 * end]
        axes.set_xscale("function", functions=(lambda x: np.interp(x, *places[::-1]), lambda x: np.interp(x, *places)))
        axes.set_xticks([*ticks, everything], [f"{tick:g}" for tick in ticks] + [f"… {everything:g}"])
        axes.set_xlim(-0.03 * end, everything + 0.2 * (everything - end))
    axes.set(xlabel="mean spend per case", ylabel="accuracy" if measure == "accuracy" else "mean error cost")
    axes.legend(frameon=False)
    return figure


def spend(costs: np.ndarray) -> str:
    figure, axes = _canvas(4.3, 3.0)
    axes.hist(costs, 30, range=(0, costs.max() or 1), weights=np.full(len(costs), 100 / len(costs)), color=BLUE)
    axes.axvline(costs.mean(), color=ORANGE, label="mean")
    axes.set(xlabel="spend per case", ylabel="% of cases")
    axes.legend(frameon=False)
    return address(figure)


def calibration(stated: np.ndarray, observed: np.ndarray) -> str:
    figure, axes = _canvas(4.3, 3.3)
    low = min(stated.min(), observed.min(), 0.9)
    axes.plot([low, 1], [low, 1], color=GREY, linewidth=0.8, linestyle=":")
    axes.plot(stated, observed, color=BLUE, marker="o", markersize=4)
    axes.set(xlabel="stated probability of the prediction", ylabel="share that was right")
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
