"""The runs behind each recipe, at both scales. Recipes share runs wherever their settings are the same."""

import itertools
from typing import Any, NamedTuple

from cwcf_jax.data.builtin.physionet import TASKS
from cwcf_jax.studies.comparison import published
from cwcf_jax.studies.sweep.grid import Grid

SCALES = ("quick", "paper")
IMAGES = ("mnist", "cifar", "cifar2")
_SMALL, _TWO_CLASSES = ("wine", "yeast"), ("miniboone", "forest2", "cifar2")
_PAPER_LAMBDAS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1)
_LAMBDAS = (0.001, 0.003, 0.01, 0.03)
_AGENTS: dict[str, dict[str, Any]] = {
    "RL": {"method": "retrace", "hpc": "svm", "hpc_in_sample": True},
    "RL-nopretrain": {"method": "retrace", "hpc": "svm", "hpc_in_sample": True, "pretrain": False},
    "RL-outoffold": {"method": "retrace", "hpc": "svm"},
    "RL-fakehpc": {"method": "retrace", "hpc": "fake"},
    "RL-nohpc": {"method": "retrace"},
    "RL-dqn": {"method": "dqn"},
    "RL-lin": {"method": "linear"},
}
_RIVALS = ("frontier", "gdfs", "dime", "aaco", "cascade", "retrace")
_QUICK_ON_MNIST: dict[str, dict[str, Any]] = {  # a few minutes each
    "frontier": {"steps": 3000},
    "gdfs": {"steps": 5000},
    "dime": {"steps": 5000},
    "aaco": {"steps": 5000, "width": 128},
    "cascade": {},
    "retrace": {"steps": 4000},
}
_ABLATIONS = ("RL", "RL-nopretrain", "RL-nohpc", "RL-dqn")
_FEW_ROWS: dict[str, Any] = {"train_rows": 10_000, "held_out_rows": 20_000, "lambda": (0.0003, 0.001)}
_QUICK_JOINT_LAMBDA = {"mortality": 0.0008, "stay": 0.002, "cardiac": 0.0008, "surgery": 0.001}


class Curve(NamedTuple):
    """One line of a figure, under the paper's name for it."""

    label: str
    grid: Grid


def janisch_figure_2(quick: bool) -> list[Curve]:
    return [_agent("RL", "miniboone", quick, {"lambda": (*_LAMBDAS, 0.1), "seed": 0})]


def janisch_figure_4(quick: bool) -> list[Curve]:
    names = ("miniboone", "forest", "cifar", "mnist", "wine", "yeast", "forest2", "cifar2")
    return [curve for name in names for curve in _all_methods(name, quick)]


def janisch_figure_5(quick: bool) -> list[Curve]:
    return [_agent(label, "miniboone", quick) for label in _ABLATIONS]


def janisch_figure_6(quick: bool) -> list[Curve]:
    return [_agent("RL", "miniboone", quick)]


def janisch_figure_7(quick: bool) -> list[Curve]:
    runs = {"lambda": (0.01,), "seed": list(range(2 if quick else 10))}
    return [_agent(label, "miniboone", quick, runs) for label in _ABLATIONS]


def janisch_figure_8(quick: bool) -> list[Curve]:
    spending = _agent("RL", "miniboone", quick, {"lambda": (0.001,), "seed": 0})
    curves = [spending]
    for label in ("RL", "RL-outoffold", "RL-nohpc", "RL-fakehpc"):
        grid = _agent(label, "forest2", quick).grid
        if quick:  # On few rows a tuned SVM would not learn them by heart, as the paper's did. A neighbour does.
            grid = {**grid, **_FEW_ROWS}
            grid |= {"hpc": "neighbour"} if grid.get("hpc") == "svm" else {}
        curves.append(Curve(label, grid))
    # The harm shows only if the learner would do as well alone, and a shortened Q-learner would not.
    for label, external in (("frontier-hpc", {"hpc": "neighbour", "hpc_in_sample": True}), ("frontier", {})) * quick:
        flags = {"dataset": "forest2", "method": "frontier", "preset": "fast", "seed": 0}
        curves.append(Curve(label, _FEW_ROWS | flags | external))
    return curves


def shim_table_3(quick: bool) -> list[Curve]:
    return [_joint({"dataset": "cube", "cube_sigma": 0.1, "lambda": (0.01,), "seed": 0}, quick)]


def shim_table_4(quick: bool) -> list[Curve]:
    curves = []
    for task in (None, *TASKS):
        data: dict[str, Any] = {"dataset": "physionet", "task": task} if task else {"dataset": "cube"}
        data |= {"seed": 0} if quick else {"seed": [0, 1, 2]}
        features = {row.method: row.features for row in published.shim_table(f"physionet-{task}" if task else "cube")}
        lambdas = (0.0005, 0.001, 0.002, 0.004, 0.008) if task else (0.003, 0.01, 0.02)
        one = (_QUICK_JOINT_LAMBDA[task] if task else 0.01,)
        utility: dict[str, Any] = {"evaluate_every": 10_000} if quick else {"preset": "paper"}
        utility["lambda"] = lambdas[-3:] if quick else lambdas
        lasso = {"preset": "paper", "budget": features["LASSO"], "lambda": (0.0001,), "seed": 0}
        curves += [
            _joint(data | {"lambda": one if quick else lambdas}, quick),
            Curve("LASSO", data | {"method": "lasso"} | lasso),
            Curve("EU", data | {"method": "expected_utility"} | utility),
            Curve("frontier", data | {"method": "frontier", "mean_budget": features["joint"]}),
        ]
    return curves


def shim_figure_4(quick: bool) -> list[Curve]:
    twins = {"dataset": "cube", "cube_twins": True, "lambda": (0.2,), "seed": 0}
    return [*shim_table_3(quick), _joint(twins, quick), Curve("frontier", twins | {"method": "frontier"})]


def other_tables(quick: bool) -> list[Curve]:
    curves = []
    for name in ("spam", "heart", "thyroid"):
        data = {"dataset": name, "seed": 0 if quick else [0, 1, 2]} | ({"lambda": _LAMBDAS} if name == "spam" else {})
        curves += [
            Curve("frontier", data | {"method": "frontier", "seed": [0, 1, 2]}),
            Curve("static", data | {"method": "static"}),
            Curve("plainNN", data | {"method": "full_mlp"}),
        ]
    return curves


def later_methods(quick: bool) -> list[Curve]:
    curves = []
    for name, method in itertools.product(("cube", "spam", "miniboone", "mnist"), _RIVALS):
        flags = {"dataset": name, "method": method, "lambda": (0.01,), "seed": 0 if quick else [0, 1, 2]}
        if quick:  # `aaco` searches at every step of every row, so there are fewer of its sets, and of all rows.
            flags |= {"sets": 100} if method == "aaco" else {}
            flags |= {"held_out_rows": 5000} if name == "miniboone" else {}
            flags |= {"held_out_rows": 1000} | _QUICK_ON_MNIST[method] if name == "mnist" else {}
        curves.append(Curve(method, flags))
    return curves


def afabench(quick: bool) -> list[Curve]:
    names = ("cube_nm", "syn1", "syn2", "syn3", "miniboone") + ("physionet", "mnist") * (not quick)
    methods = ("frontier", "dime") + ("gdfs", "aaco", "cascade", "static") * (not quick)
    rows = {"held_out_rows": 5000} if quick else {}
    return [
        Curve(method, {"dataset": name, "instance": seed, "method": method, "seed": seed, "lambda": _LAMBDAS} | rows)
        for name, method, seed in itertools.product(names, methods, range(5))
    ]


def _all_methods(name: str, quick: bool) -> list[Curve]:
    is_large = name not in (*_SMALL, "miniboone")
    lambdas = _PAPER_LAMBDAS if not quick else _LAMBDAS[1:] if name in IMAGES else _LAMBDAS
    data = {"dataset": name, "lambda": lambdas, "seed": 0 if quick and name not in _SMALL else [0, 1, 2]}
    frontier: dict[str, Any] = {"seed": [0, 1, 2]}
    if quick and is_large:
        frontier = {"steps": 6000, "horizon": 40} if name in IMAGES else {"steps": 8000}
    # On the large sets, fitting and asking an SVM would take longer than all the rest of a quick recipe.
    agents = ("RL-nohpc" if quick and is_large else "RL", "RL-dqn", "RL-lin")
    curves = [
        Curve("frontier", data | {"method": "frontier"} | frontier),
        *(_agent(label, name, quick) for label in agents),
        Curve("BudgetPrune", data | {"method": "budget_prune"} | ({"steps": 30, "trees": 20} if quick else {})),
        Curve("plainNN", data | {"method": "full_mlp", "seed": 0}),
    ]
    if name in _TWO_CLASSES:  # as in the paper
        shorter = {"steps": 40, "alternations": 1} if quick else {}
        curves.append(Curve("Adapt-Gbrt", data | {"method": "adapt_gbrt"} | shorter))
    if not (quick and is_large):
        curves.append(Curve("SVM", data | {"method": "full_svm", "seed": 0}))
    return curves


def _agent(label: str, name: str, quick: bool, runs: dict[str, Any] | None = None) -> Curve:
    flags: dict[str, Any]
    if not quick:
        flags = {"preset": "paper", "lambda": _PAPER_LAMBDAS, "seed": [0, 1, 2]}
        flags |= {"hpc_rows": 200_000} if _AGENTS[label].get("hpc") == "svm" else {}
    elif name in _SMALL:
        flags = {"steps": 600, "width": 64, "environments": 256, "batch_steps": 512, "memory_episodes": 4000}
        flags |= {"lambda": (0.01, 0.03, 0.1), "seed": [0, 1, 2]}
    elif name == "miniboone":
        flags = {"steps": 2000, "evaluate_every": 200}
        flags |= {"lambda": (*_LAMBDAS, 0.1), "seed": [0, 1]} if label == "RL" else {"lambda": _LAMBDAS[1:], "seed": 0}
    else:
        flags = {"steps": 2000, "evaluate_every": 1000, "epoch_length": 1000, "seed": 0}
        flags |= {"lambda": (0.003, 0.01) if name.endswith("2") else (0.01, 0.03)}
        if name in IMAGES and label == "RL-lin":  # it buys hundreds of pixels, which makes every step slow
            flags["lambda"] = (0.01,)
    return Curve(label, {"dataset": name} | _AGENTS[label] | flags | (runs or {}))


def _joint(flags: dict[str, Any], quick: bool) -> Curve:
    size = {"steps": 4000 if flags["dataset"] == "cube" else 3000} if quick else {"preset": "paper"}
    return Curve("joint", flags | {"method": "joint"} | size)
