"""Every recipe by name, and the way from a name to its runs and its exhibit."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.studies.comparison.exhibit import Exhibit
from cwcf_jax.studies.comparison.runs import Run, Series
from cwcf_jax.studies.reproduce import afabench, janisch, plans, shim
from cwcf_jax.studies.reproduce.replay import Replayer
from cwcf_jax.studies.sweep import grid
from cwcf_jax.studies.sweep.grid import PlannedRun

Curves = list[tuple[str, list[PlannedRun]]]  # each with its label
_SCALE_NOTES = {
    "quick": "Quick scale: shortened runs with the default preset, and few seeds. They are weaker than a method's "
    "own defaults, and are not the paper's settings.",
    "paper": "Paper scale: the papers' own settings where they give any.",
}


class Recipe(NamedTuple):
    title: str
    plan: Callable[[bool], list[plans.Curve]]  # given whether the scale is quick
    draw: Callable[[Sequence[Series], Replayer], Exhibit]


RECIPES = {
    "janisch-figure2": Recipe("What five values of λ buy on MiniBooNE", plans.janisch_figure_2, janisch.figure_2),
    "janisch-figure4": Recipe("All methods on eight data sets", plans.janisch_figure_4, janisch.figure_4),
    "janisch-figure5": Recipe("The agent without each of its parts", plans.janisch_figure_5, janisch.figure_5),
    "janisch-figure6": Recipe("Every run, and those that validation picks", plans.janisch_figure_6, janisch.figure_6),
    "janisch-figure7": Recipe("How fast each version learns", plans.janisch_figure_7, janisch.figure_7),
    "janisch-figure8": Recipe("A real, a fake and no external classifier", plans.janisch_figure_8, janisch.figure_8),
    "shim-table3": Recipe("Two episodes on CUBE", plans.shim_table_3, shim.table_3),
    "shim-table4": Recipe("Against LASSO and expected utility", plans.shim_table_4, shim.table_4),
    "shim-figure4": Recipe("Attention, and twins at unequal prices", plans.shim_figure_4, shim.figure_4),
    "afabench": Recipe("Five instances, at hard budgets and along the curve", plans.afabench, afabench.exhibit),
    "later-methods": Recipe("The default method beside the later ones", plans.later_methods, janisch.figure_4),
    "other-tables": Recipe("The named tables that neither paper has", plans.other_tables, janisch.figure_4),
}


def plan(
    names: Sequence[str], scale: str, datasets: Collection[str] | None, source: dict[str, Any]
) -> dict[str, Curves]:
    """`source` holds the flags that say where the data is."""
    for name in names:
        if name not in (*RECIPES, "all"):
            raise CwcfError(f"there is no recipe {name!r}; {text.Names([*RECIPES, 'all']).hint(name)}")
    curves = {name: RECIPES[name].plan(scale == "quick") for name in (RECIPES if "all" in names else names)}
    known = sorted({curve.grid["dataset"] for some in curves.values() for curve in some})
    if unknown := set(datasets or ()) - set(known):
        raise CwcfError(f"--dataset={min(unknown)} is not in {' or '.join(names)}, which has {', '.join(known)}")
    planned = {
        name: [(c.label, grid.expand({**c.grid, **source})) for c in some if c.grid["dataset"] in (datasets or known)]
        for name, some in curves.items()
    }
    return {name: some for name, some in planned.items() if some}


def draw(
    name: str, scale: str, folder: Path, curves: Curves, done: Collection[str], source: dict[str, Any]
) -> Exhibit | None:
    """From the runs that are done, if there is any."""
    series = [
        Series(label, [Run.read(folder / run.name) for run in runs if run.name in done]) for label, runs in curves
    ]
    if not (series := [one for one in series if one.runs]):
        return None
    lacking = [run.name for _, runs in curves for run in runs if run.name not in done]
    notes = [f"Incomplete: {len(lacking)} runs have not finished ({text.listing(lacking, 6)})."] if lacking else []
    made = RECIPES[name].draw(series, Replayer(source))
    return made._replace(title=f"{name}: {RECIPES[name].title}", notes=[*notes, _SCALE_NOTES[scale], *made.notes])
