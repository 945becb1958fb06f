"""The protocol on made-up results, whose figures can be worked out by hand."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import optimize

from cwcf_jax.cli import main
from cwcf_jax.data.builtin.registry import DATASETS
from cwcf_jax.studies.comparison import curves, protocol, published, runs
from cwcf_jax.studies.comparison.protocol import Comparison
from tests.helpers import ROOT


def score(cost, accuracy, lambda_=0.0, error_scale=1):
    objective = error_scale * (1 - accuracy) + lambda_ * cost
    return {"accuracy": accuracy, "mean_cost": cost, "mean_features": cost, "objective": objective}


def write_run(folder, points, *, seed=0, dataset="wine", sha="a", error_scale=1, **config):
    """`points` gives (cost, accuracy) on validation and on test, by λ."""
    folder.mkdir(parents=True)
    guess = score(0, 0.5) | {"error_cost": 0.5 * error_scale}
    result = {
        "format": 1,
        "dataset": dataset,
        "method": "dqn",
        "seed": seed,
        "train_seconds": 10,
        "hardware": "1 × cpu",
    }
    result |= {
        "data": {"sha256": sha},
        "ends": {"guess": {"validation": guess, "test": guess}, "price_of_everything": 50},
    }
    result["points"] = [
        {"lambda": value, "validation": score(*seen, value, error_scale), "test": score(*unseen, value, error_scale)}
        for value, (seen, unseen) in points.items()
    ]
    (folder / "result.json").write_text(json.dumps(result))
    record = {
        "format": 1,
        "config": {"dataset": dataset, "seed": seed} | config,
        "given": ["seed", *config],
        "data": {},
    }
    (folder / "run.json").write_text(json.dumps(record))


@pytest.fixture
def two_seeds(tmp_path):
    write_run(tmp_path / "a", {0.1: ((1, 0.8), (1, 0.7)), 0.01: ((3, 0.9), (3, 0.9))})
    write_run(tmp_path / "deep/b", {0.1: ((2, 0.8), (2, 0.99)), 0.01: ((4, 0.85), (4, 1.0))}, seed=1)  # best on test
    return tmp_path


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("seed", range(8))
def test_the_hull_is_the_best_mixture_at_every_cost(seed):
    random = np.random.RandomState(seed)
    costs, values = random.randint(0, 8, 12).astype(float), random.randint(0, 9, 12) / 8
    hull = protocol.upper_hull(costs, values)
    assert (np.diff(costs[hull]) > 0).all() and (np.diff(values[hull]) > 0).all()
    assert (np.diff(np.diff(values[hull]) / np.diff(costs[hull])) < 0).all()
    for budget in np.linspace(costs.min(), 8, 7):
        best = optimize.linprog(-values, [costs], [budget], [np.ones(12)], [1])
        assert np.interp(budget, costs[hull], values[hull]) == pytest.approx(-best.fun)


def test_areas_by_hand():
    assert protocol.mean_height([0, 2], [0.5, 1.0], 4) == (1.5 + 2) / 4
    assert protocol.mean_height([4, 0], [1.0, 0.0], 2) == 0.25


def test_validation_chooses_and_test_is_reported(two_seeds):
    main(["report", str(two_seeds), "--max_cost=4"])
    output = two_seeds / "comparison"
    assert [(row["seed"], row["on_hull"]) for row in rows(output / "points.csv")] == [("0", "1")] * 2 + [("1", "0")] * 2
    ours, *theirs = rows(output / "summary.csv")
    first, second = (0.6 + 1.6 + 0.9) / 4, (1.49 + 1.99) / 4
    figures = [float(ours[name]) for name in ("area", "seed_low", "seed_high", "seeds", "seconds_per_seed")]
    assert figures == pytest.approx([first, first, second, 2, 10])
    assert {row["method"] for row in theirs} == {"RL", "RL-dqn", "RL-lin", "BudgetPrune"}
    low = rows(output / "best.csv")[0]
    assert [float(low["objective"]), float(low["published_objective"])] == pytest.approx([0.13, 0.0498])
    spread = rows(output / "seeds.csv")[1]
    assert [float(spread[name]) for name in ("accuracy", "accuracy_low", "accuracy_high")] == [0.845, 0.7, 0.99]
    assert (output / "curves.pdf").read_bytes().startswith(b"%PDF") and (output / "curves.png").read_bytes()[
        1:4
    ] == b"PNG"
    assert "Janisch, Pevný and Lisý" in (output / "index.html").read_text("utf-8")


def test_unlike_runs_stay_apart(tmp_path):
    point = {0.1: ((1, 0.8), (1, 0.7))}
    for name, options in {
        "a": {"width": 8, "steps": 5},
        "b": {"width": 8, "steps": 5, "seed": 1},
        "c": {"width": 16, "steps": 5, "hpc": "svm"},
        "d": {"dataset": "cube", "sha": "b", "cube_sigma": 0.1},
        "e": {"sha": "c"},
    }.items():
        write_run(tmp_path / name, point, **options)
    (tmp_path / "e/config.flags").write_text("--costs=mine.csv\n")
    panels = runs.sort(runs.find([tmp_path, tmp_path / "a"])[0])
    assert [panel.title for panel in panels] == ["wine", "cube (cube_sigma=0.1)", "wine (own costs)"]
    assert [(one.label, len(one.runs)) for one in panels[0].series] == [("dqn width=8", 2), ("dqn hpc=svm width=16", 1)]
    assert [bool(Comparison(panel).published_curves) for panel in panels] == [True, False, False]


def test_with_error_costs_lower_is_better(tmp_path):
    write_run(tmp_path / "a", {1: ((1, 0.8), (1, 0.8)), 0.5: ((2, 0.7), (2, 0.7))}, error_scale=100)
    (panel,) = runs.sort(runs.find([tmp_path, tmp_path / "a"])[0])
    one = Comparison(panel)
    assert one.measure == "error_cost" and not one.published_curves
    assert [point.lambda_ for point in one.hull(panel.series[0])] == [1]
    assert one.area(panel.series[0]) == pytest.approx((50 + 20) / 2)


def test_a_bad_run_is_left_out_by_name_and_text_stays_text(two_seeds, capsys, refusal):
    write_run(two_seeds / "c", {0.1: ((1, 0.8), (1, 0.7))}, dataset="=<script>$\\x$", sha="c")
    for name, content in {"torn": '{"format": 1, "poi', "hollow": '{"format": 1}', "future": '{"format": 2}'}.items():
        (two_seeds / name).mkdir()
        (two_seeds / name / "result.json").write_text(content)
    main(["report", str(two_seeds), "--nopublished", f"--output={two_seeds / 'out'}"])
    notes = capsys.readouterr().err.splitlines()
    assert len(notes) == 3 and "upgrade" in notes[0] and "damaged" in notes[1]
    page = (two_seeds / "out/index.html").read_text("utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page and "torn" in page and "janisch2019" not in page
    assert rows(two_seeds / "out/summary.csv")[1]["data"].startswith("'=")
    assert "no finished run" in refusal("report", str(two_seeds / "torn"))
    assert "is not a folder" in refusal("report", str(two_seeds / "nowhere"))
    assert "name at least one folder" in refusal("report")


def test_the_stored_samples_are_compared_without_jax(tmp_path):
    code = "import sys; from cwcf_jax.cli import main; main(sys.argv[1:]); assert 'jax' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", code, "report", "tests/samples", f"--output={tmp_path}"], cwd=ROOT, check=True
    )
    assert len(rows(tmp_path / "points.csv")) == sum(
        len(json.loads(path.read_text())["points"]) for path in (ROOT / "tests/samples").rglob("result.json")
    )


def test_the_published_points_give_the_known_best_objectives(tmp_path):
    known = {"miniboone": [0.069, 0.082, 0.110, 0.159], "forest": [0.055, 0.068, 0.100, 0.185]}
    for name, objectives in known.items():
        write_run(tmp_path / name, {0.1: ((1, 0.8), (1, 0.7))}, dataset=name)
        one = Comparison(*runs.sort(runs.find([tmp_path / name])[0]))
        found = [one.best_published(value)[0] for value in (0.001, 0.003, 0.01, 0.03)]
        assert found == pytest.approx(objectives, abs=6e-4)
    assert {point.dataset.split("-")[0] for point in published._all()} <= set(DATASETS)
    assert {point.source for point in published._all()} == set(published.CREDITS)


@pytest.mark.parametrize("max_cost", [None, 5])
def test_the_figure_crops_no_point_but_those_beyond_max_cost(tmp_path, max_cost):
    points = {
        1: ((0, 0.5), (0, 0.4)),
        0.1: ((2, 0.9), (4, 0.9)),
        0.05: ((3, 0.8), (3, 0.99)),
        0.01: ((30, 0.6), (30, 0.2)),
    }
    write_run(tmp_path / "a", points)
    (axes,) = curves.draw([Comparison(runs.sort(runs.find([tmp_path])[0])[0], max_cost, with_published=False)]).axes
    shown = [axes.viewLim.contains(*test) for _, test in points.values()]
    assert shown == [True, True, True, max_cost is None]


def test_a_report_in_any_folder_spares_the_data_and_names_a_missed_promise(tmp_path, refusal):
    sweep = tmp_path / """[a]*? %j #é文 'b' "c\""""
    write_run(sweep / "a", {0.1: ((1, 0.8), (1, 0.7))})
    result = json.loads((sweep / "a/result.json").read_text()) | {"warnings": ["a column leaks"]}
    (sweep / "a/result.json").write_text(
        json.dumps(result | {"chosen": {"lambda": 0.1, "met": False, "reason": "why"}})
    )
    (sweep / "a/config.flags").write_text(f"--data={tmp_path / 'points.csv'}\n")
    (tmp_path / "points.csv").write_text("mine")
    assert "would overwrite an input" in refusal("report", str(sweep), f"--output={tmp_path}")
    assert (tmp_path / "points.csv").read_text() == "mine"
    main(["report", str(sweep)])
    page = (sweep / "comparison/index.html").read_text()
    assert "misses its promise: why" in page and "Warning on wine: a column leaks" in page


def write_run_of_loss(folder, loss, losses, *, sha="a", label="y", method="frontier", **own):
    """`losses` gives each test row's loss, by spend. The first spend is that of the chosen λ, 0.1."""
    write_run(folder, {0.1: ((0, 0), (0, 0))}, dataset="table", sha=sha, label=label)
    result = json.loads((folder / "result.json").read_text())

    def scored(cost, value, lambda_):
        spend = {"mean_cost": cost, "mean_features": cost, "objective": value + lambda_ * cost}
        return own | spend | {"loss": value, "error_cost": value}

    result["points"] = [
        {"lambda": value} | dict.fromkeys(("validation", "test"), scored(cost, np.mean(each), value))
        for value, (cost, each) in zip((0.1, 0.01, 0.001), losses.items(), strict=False)
    ]
    result["ends"]["guess"] = dict.fromkeys(("validation", "test"), scored(0, 1.0, 0))
    result |= {"loss": loss, "method": method, "chosen": {"lambda": 0.1}}
    (folder / "result.json").write_text(json.dumps(result))
    cost, each = next(iter(losses.items()))
    lines = [f"{row},1.5,2.5,{cost},{value}" for row, value in enumerate(each)]
    (folder / "test_predictions.csv").write_text("\n".join(["row,label,prediction,cost,loss", *lines]))


def test_runs_are_compared_by_their_loss_and_only_under_one_loss_and_label(tmp_path):
    write_run_of_loss(tmp_path / "a", "squared", {1: [0.4, 0.6], 2: [0.2], 3: [0.3]}, r2=0.5)
    write_run_of_loss(tmp_path / "b", "squared", {1: [0.6, 0.81]}, method="lasso", r2=0.3)
    write_run_of_loss(tmp_path / "c", "absolute", {1: [0.1, 0.2]}, method="static", r2=0.5)
    write_run_of_loss(tmp_path / "d", "squared", {1: [0.1, 0.2]}, method="cascade", sha="b", label="z", r2=0.5)
    write_run_of_loss(tmp_path / "e", "log", {1: [0.1, 0.2]}, accuracy=0.9)
    main(["report", str(tmp_path)])
    summary = rows(tmp_path / "comparison/summary.csv")
    assert [(row["data"], row["method"], row["measure"]) for row in summary] == [
        ("table (label=y, loss=squared)", "frontier", "loss"),
        ("table (label=y, loss=squared)", "lasso", "loss"),
        ("table (label=y, loss=absolute)", "static", "loss"),
        ("table (label=z, loss=squared)", "cascade", "loss"),
        ("table (label=y, loss=log)", "frontier", "loss"),
    ]
    assert float(summary[0]["area"]) == pytest.approx((0.75 + 0.35) / 2)
    (paired,) = rows(tmp_path / "comparison/paired.csv")
    assert (paired["second"], paired["better"]) == ("lasso", "frontier")
    assert float(paired["difference"]) == pytest.approx(-0.205)
    assert [row["on_hull"] for row in rows(tmp_path / "comparison/points.csv")[:3]] == ["1", "1", "0"]
