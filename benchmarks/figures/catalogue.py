"""Each figure: the commands behind it, and how their outcomes become tables and pictures."""

import csv
import json
import os
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.figures import pictures
from benchmarks.figures.jobs import Job, Outcome, benchmark, training
from benchmarks.figures.pages import duration, mean, spread, table
from cwcf_jax.studies.comparison import runs
from cwcf_jax.studies.comparison.protocol import Comparison

Outcomes = Mapping[Job, Outcome]


class Figure(NamedTuple):
    jobs: list[Job]
    write: Callable[[Outcomes], dict[str, str]]  # draws any pictures, and returns Markdown by the name of its place


SEEDS, LAMBDA = (0, 7, 41), 0.01
TITLES = {"miniboone": "MiniBooNE", "mnist": "MNIST", "cube_nm": "CUBE-NM"}


def _over_seeds(name: str, *flags: str) -> list[Job]:
    return [training(name, seed, *flags) for seed in SEEDS]


def _recipe(name: str, datasets: str) -> Job:
    arguments = "cwcf_jax", "reproduce", name, f"--dataset={datasets}", "--jobs=1", "--workdir={}"
    return Job(f"{name}-{datasets}", arguments)


def _exhibited(outcome: Outcome, name: str) -> list[dict[str, str]]:
    (path,) = outcome.folder.glob(f"figures/*/{name}.csv")
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def _comparison(outcome: Outcome) -> Comparison:
    return Comparison(runs.sort([runs.Run.read(outcome.folder)])[0])


NAMED = {
    name: _over_seeds(
        name, f"--dataset={name}", f"--lambda={'0.001,0.003,0.01,0.03' if name == 'miniboone' else LAMBDA}"
    )
    for name in ("miniboone", "mnist", "forest", "cube", "spam", "yeast", "wine")
}
NAMED["mnist"] = NAMED["mnist"][:1]  # the longest run


def named(outcomes: Outcomes) -> dict[str, str]:
    rows = []
    for name, jobs in NAMED.items():
        own = [outcomes[job] for job in jobs]
        for lambda_ in [point["lambda"] for point in own[0].result["points"]]:
            objective, accuracy, cost = (
                [one.test(lambda_)[key] for one in own] for key in ("objective", "accuracy", "mean_cost")
            )
            scores = [spread(objective), f"{_comparison(own[0]).best_published(lambda_)[0]:.3f}"]
            scores += [mean(accuracy), mean(cost, 1)]
            effort = [duration(one.seconds for one in own), f"{max(one.gigabytes for one in own):.1f} GB"]
            rows.append([TITLES.get(name, name), lambda_, *scores, *effort])
    large = [outcomes[job].folder for name in ("miniboone", "mnist", "forest") for job in NAMED[name]]
    pictures.beside_the_published(large, max_cost=20)
    pictures.bought_pixels(outcomes[NAMED["mnist"][0]].folder)
    header = ["Data", "λ", "Objective", "Best published", "Accuracy", "Mean cost", "Time", "Peak memory"]
    headline = [[row[0], row[2], row[3], row[6]] for row in rows if row[1] == LAMBDA and "(" in row[2]]
    return {
        "named": table(header, rows),
        "headline": table(["Data", "Objective at λ = 0.01", "Best published", "Time on one core"], headline),
    }


THYROID = {
    method: _over_seeds(f"thyroid-{method}", "--dataset=thyroid", f"--method={method}", "--mean_budget=30")
    for method in ("frontier", "protocol")
}


def thyroid(outcomes: Outcomes) -> dict[str, str]:
    rows = []
    for method, jobs in THYROID.items():
        scores = [outcomes[job].test() for job in jobs]
        rows.append([f"`{method}`", spread(s["accuracy"] for s in scores), spread((s["mean_cost"] for s in scores), 1)])
    pictures.top_of_the_report(outcomes[THYROID["frontier"][0]].folder)
    return {"thyroid": table(["`--method`", "Accuracy", "Mean spend"], rows)}


def _beside_rivals(lines: list[dict[str, Any]], rival: str, more: Mapping[str, Callable[[Any], str]]) -> str:
    lines = sorted((line for line in lines if "table" in line), key=lambda line: line["ratio"])
    rows = [
        [line["table"], f"{line['objective']:.3f}", f"{line[rival]:.3f}", f"{line['ratio']:.2f}"]
        + [cell(line) for cell in more.values()]
        for line in lines
    ]
    overall = statistics.geometric_mean(line["ratio"] for line in lines)
    rows.append(["Geometric mean", "", "", f"**{overall:.2f}**", *[""] * len(more)])
    return table(["Table", "Objective", "Rival", "Ratio", *more], rows)


SUITE = benchmark("suite", str(Path(os.environ.get("CWCF_DATA_DIR", ""), "tables").absolute()), "--again")


def suite(outcomes: Outcomes) -> dict[str, str]:
    more = {
        "Time": lambda line: duration([line["seconds"]]),
        "After a similar table": lambda line: duration([line["seconds_again"]]),
        "Peak memory": lambda line: f"{line['gigabytes']:.1f} GB",
    }
    return {"suite": _beside_rivals(outcomes[SUITE].lines, "best_baseline", more)}


PLANNING = {part: benchmark("planning", part) for part in ("syn1", "syn2", "syn3", "narrow", "wide")}
MORE_ROWS = [
    training("cube_nm", seed, "--dataset=cube_nm", "--cube_nm_rows=10000", f"--instance={seed}") for seed in SEEDS
]


def planning(outcomes: Outcomes) -> dict[str, str]:
    lines = {part: outcomes[job].lines for part, job in PLANNING.items()}
    syn = [
        [part, *(spread((line[key] for line in own), 2) for key in ("purchases", "useless"))]
        for part, own in lines.items()
        if "purchases" in own[0]
    ]
    gates = [
        [title, spread(line["objective"] for line in lines[part]), mean(line["optimum"] for line in lines[part])]
        for part, title in {"narrow": "A gate among 20 columns", "wide": "A gate among 200 columns"}.items()
    ]
    gates.append(["CUBE-NM, 8,000 rows", spread(outcomes[job].test()["objective"] for job in MORE_ROWS), ""])
    return {
        "syn": table(["Data", "Purchases until all that matter are in", "Useless tests bought, if it may stop"], syn),
        "gates": table(["Data", "Objective", "Optimum"], gates),
    }


AFABENCH = {name: _recipe("afabench", name) for name in ("cube_nm",)}


def afabench(outcomes: Outcomes) -> dict[str, str]:
    def cell(row: dict[str, str], key: str) -> str:
        return "{:.3f} ({:.3f} to {:.3f})".format(*(float(row[name]) for name in (key, "low", "high")))

    rows = []
    for name, job in AFABENCH.items():
        pictures.copy(outcomes[job].folder / f"figures/afabench/{name}.png", f"afabench-{name}.png")
        budgets = [row for row in _exhibited(outcomes[job], "budgets") if float(row["budget"]) in (5, 10)]
        for row in _exhibited(outcomes[job], "curve"):
            if float(row["lambda"]) == LAMBDA:
                hard = [cell(one, "accuracy") for one in budgets if one["method"] == row["method"]]
                rows.append([TITLES[name], f"`{row['method']}`", cell(row, "objective"), *hard])
    header = ["Data", "Method", "Objective at λ = 0.01", "Accuracy within 5 tests", "Within 10"]
    return {"afabench": table(header, rows)}


AGENT = training("miniboone-retrace", 0, "--dataset=miniboone", "--method=retrace", f"--lambda={LAMBDA}")


def agent(outcomes: Outcomes) -> dict[str, str]:
    own, comparison = outcomes[AGENT], _comparison(outcomes[AGENT])
    (curve,) = (curve for curve in comparison.published_curves if curve.method == "RL")
    objectives = own.test()["objective"], comparison.published_objective(curve, LAMBDA)
    row = ["MiniBooNE", *map("{:.3f}".format, objectives), duration([own.seconds])]
    return {"agent": table(["Data", "Objective", "Published", "Time"], [row])}


PANELS = benchmark("losses", "panels")


def losses(outcomes: Outcomes) -> dict[str, str]:
    def coverage(line: dict[str, Any]) -> str:
        return ", ".join(f"{line[key]:.2f}" for key in ("coverage", "narrow_half", "wide_half") if key in line)

    return {"panels": _beside_rivals(outcomes[PANELS].lines, "panel", {"Coverage": coverage})}


RIVALS = benchmark("cascades", "rivals")


def cascades(outcomes: Outcomes) -> dict[str, str]:
    return {"cascades": _beside_rivals(outcomes[RIVALS].lines, "better_rival", {})}


SCALING = benchmark("scaling")
LIMITED = training("forest-limited", 0, "--dataset=forest", f"--lambda={LAMBDA}", "--time_limit=60")


def speed(outcomes: Outcomes) -> dict[str, str]:
    ratios, limited = json.loads(outcomes[SCALING].output), outcomes[LIMITED]
    rows = []
    for size in ("rows", "columns"):
        own = ratios[f"10 × {size}, over the base"]
        figure = f"{own['seconds']:.1f} times the time, {own['gigabytes']:.1f} times the memory"
        rows.append([f"Ten times the {size} of a table of 50,000 by 50", figure])
    figure = f"Ends after {limited.seconds:.0f} s, with an objective of {limited.test()['objective']:.3f}"
    return {"speed": table(["Work", "Figure"], [*rows, ["forest with `--time_limit=60`", figure]])}


FIGURES = {
    "named": Figure([job for jobs in NAMED.values() for job in jobs], named),
    "thyroid": Figure([job for jobs in THYROID.values() for job in jobs], thyroid),
    "suite": Figure([SUITE], suite),
    "planning": Figure([*PLANNING.values(), *MORE_ROWS], planning),
    "afabench": Figure([*AFABENCH.values()], afabench),
    "agent": Figure([AGENT], agent),
    "losses": Figure([PANELS], losses),
    "cascades": Figure([RIVALS], cascades),
    "speed": Figure([SCALING, LIMITED], speed),
}
