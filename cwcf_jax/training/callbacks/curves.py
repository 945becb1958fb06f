"""The picture of a run's training."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cwcf_jax import files
from cwcf_jax.report import measures
from cwcf_jax.training import schedule

_TITLES = measures.TITLES | {"objective": "objective (lower is better)", "mean_cost": "mean cost"}


def draw(path: Path, title: str, history: Sequence[schedule.Record], points: Sequence[dict[str, Any]]) -> None:
    from matplotlib.figure import Figure  # slow to import, and needed last

    names = ["objective", *measures.own(history[0]["validation"]), "mean_cost"]
    figure = Figure(figsize=(4 * len(names), 3.8), layout="constrained")
    is_search = "candidate" in history[0]
    lines = "validation" if is_search else "validation (solid), training rows (dashed)"
    figure.suptitle(f"{title}: {lines}, saved policy (dot)", parse_math=False)
    panels = dict(zip(names, figure.subplots(1, len(names)), strict=True))
    trained = {record["lambda"] for record in history}
    for number, point in enumerate(point for point in points if point["lambda"] in trained):
        lambda_, colour = point["lambda"], f"C{number}"
        records = [record for record in history if record["lambda"] == lambda_]
        updates = [record["update"] for record in records]
        for name, axes in panels.items():
            axes.plot(updates, _line(records, "validation", name), colour, label=f"λ = {lambda_:g}")
            if not is_search:
                axes.plot(updates, _line(records, "train", name), colour, linestyle="--", alpha=0.6)
            saved = records[updates.index(point["best_update"])]
            axes.plot(saved["update"], saved["validation"].get(name, math.nan), "o", color=colour)
    for name, axes in panels.items():
        axes.set(xlabel="candidate" if is_search else "updates", ylabel=_TITLES[name])
        axes.locator_params(axis="x", nbins=6)
        axes.grid(alpha=0.3)
    figure.legend(*panels["objective"].get_legend_handles_labels(), loc="outside right center")
    with files.replacing(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a file's name may be in any script
        figure.savefig(file, format="png", dpi=110)


def _line(records: Sequence[schedule.Record], split: str, name: str) -> list[float]:
    """Leaves a gap where a figure is not defined, as the AUROC of rows of one class is not."""
    return [record[split].get(name, math.nan) for record in records]
