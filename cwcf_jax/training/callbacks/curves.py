"""The picture of a run's training."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cwcf_jax import files
from cwcf_jax.training import schedule

_PANELS = {"objective": "objective (lower is better)", "accuracy": "accuracy", "mean_cost": "mean cost"}


def draw(path: Path, title: str, history: Sequence[schedule.Record], points: Sequence[dict[str, Any]]) -> None:
    from matplotlib.figure import Figure  # slow to import, and needed last

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    is_search = "candidate" in history[0]
    lines = "validation" if is_search else "validation (solid), training rows (dashed)"
    figure.suptitle(f"{title}: {lines}, saved policy (dot)", parse_math=False)
    names = [name for name in _PANELS if name in history[0]["validation"]]
    panels = dict(zip(names, figure.subplots(1, len(names)), strict=True))
    trained = {record["lambda"] for record in history}
    for number, point in enumerate(point for point in points if point["lambda"] in trained):
        lambda_, colour = point["lambda"], f"C{number}"
        records = [record for record in history if record["lambda"] == lambda_]
        updates = [record["update"] for record in records]
        for name, axes in panels.items():
            axes.plot(updates, [record["validation"][name] for record in records], colour, label=f"λ = {lambda_:g}")
            if not is_search:
                axes.plot(updates, [record["train"][name] for record in records], colour, linestyle="--", alpha=0.6)
            saved = records[updates.index(point["best_update"])]
            axes.plot(saved["update"], saved["validation"][name], "o", color=colour)
    for name, axes in panels.items():
        axes.set(xlabel="candidate" if is_search else "updates", ylabel=_PANELS[name])
        axes.locator_params(axis="x", nbins=6)
        axes.grid(alpha=0.3)
    figure.legend(*panels["objective"].get_legend_handles_labels(), loc="outside right center")
    with files.replacing(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a file's name may be in any script
        figure.savefig(file, format="png", dpi=110)
