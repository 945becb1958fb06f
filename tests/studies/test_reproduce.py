"""The recipes. Their plans are checked whole, and their drawing on tiny runs of made-up data."""

import csv
import dataclasses

import numpy as np
import pytest

from cwcf_jax import Policy
from cwcf_jax.cli import main
from cwcf_jax.data.builtin import cube, registry
from cwcf_jax.data.dataset import cut
from cwcf_jax.methods import Context, Method
from cwcf_jax.methods.registry import METHODS
from cwcf_jax.problem.problem import Problem
from cwcf_jax.runtime import storage
from cwcf_jax.studies.comparison import curves, exhibit
from cwcf_jax.studies.comparison.runs import Point, Run, Series
from cwcf_jax.studies.reproduce import afabench, janisch, plans, recipes, shim
from cwcf_jax.studies.reproduce.plans import Curve
from cwcf_jax.studies.reproduce.replay import Replayer
from cwcf_jax.studies.sweep import grid, worker
from cwcf_jax.studies.sweep.states import TaskFolder
from cwcf_jax.training.cache import Cache
from tests.helpers import SMALL, make_task


@pytest.fixture(autouse=True)
def barely_trained_policies_are_kept(monkeypatch):
    monkeypatch.setattr(Method, "yields_to_a_guess", False)


def runs_of(name, scale):
    return {run.name: run for _, runs in recipes.plan([name], scale, None, {})[name] for run in runs}


def trained(sweep, **flags):
    runs, cache = grid.expand(flags | {"devices": 1}), Cache()
    for run in runs:
        TaskFolder(sweep / run.name).prepare(run.flags)
        worker.train_all([run.flags | {"workdir": str(sweep / run.name)}], cache, 1)
    return [Run.read(sweep / run.name) for run in runs]


def tables_of(made, folder):
    exhibit.write(folder, made)
    assert all((folder / f"{picture.name}.png").stat().st_size > 5000 for picture in made.pictures)
    return {table.name: [dict(zip(table.header, row, strict=True)) for row in table.rows] for table in made.tables}


@pytest.mark.slow
@pytest.mark.parametrize("scale", plans.SCALES)
def test_every_planned_run_has_a_valid_config(scale):
    tasks = {
        wide: make_task(Problem.one_test_per_column([f"c{n}" for n in range(400 if wide else 20)], range(2)), 500)
        for wide in (False, True)
    }
    runs = [run for name in recipes.RECIPES for run in runs_of(name, scale).values()]
    at_their_defaults = {run.name for run in runs_of("later-methods", scale).values()}
    for first, *_ in grid.by_shape(runs):
        flags, method = first.flags, METHODS[first.flags["method"]]
        context = Context(0, flags.get("preset", "default"), flags["dataset"])
        config = method(**method.pick(flags)).resolved(tasks[flags["dataset"] in plans.IMAGES], context)
        if scale == "paper" and flags["method"] in ("retrace", "dqn", "linear") and first.name not in at_their_defaults:
            assert config.batch_steps == 50_000
    assert {run.flags["dataset"] for run in runs} == set(registry.DATASETS)


@pytest.mark.parametrize("scale", plans.SCALES)
def test_recipes_share_their_runs(scale):
    figure4 = runs_of("janisch-figure4", scale).keys()
    assert runs_of("janisch-figure2", scale).keys() < runs_of("janisch-figure6", scale).keys() < figure4
    studied = {(run.flags.get("hpc"), run.flags["dataset"]) for run in runs_of("janisch-figure8", scale).values()}
    knowing = "neighbour" if scale == "quick" else "svm"
    assert studied == {("svm", "miniboone"), (knowing, "forest2"), ("fake", "forest2"), (None, "forest2")}


@pytest.mark.slow
def test_one_command_trains_and_draws_what_it_can(tmp_path, monkeypatch, refusal, capsys):
    lines = [Curve("LASSO", {"dataset": name, "method": "lasso", "steps": 5}) for name in ("wine", "yeast")]
    monkeypatch.setitem(recipes.RECIPES, "tiny", recipes.Recipe("Tiny", lambda quick: lines, janisch.figure_4))
    command = [
        "reproduce",
        "tiny",
        f"--workdir={tmp_path}",
        "--nodownload",
        f"--data_dir={tmp_path / 'empty'}",
        "--jobs=1",
    ]
    assert "1 of 2 runs did not finish" in refusal(*command)
    assert "Incomplete: 1 runs" in (tmp_path / "figures/tiny/index.html").read_text("utf-8")
    main([*command, "--dataset=wine"])
    assert "0 to run; 1 done" in capsys.readouterr().out
    assert "Incomplete" not in (tmp_path / "figures/tiny/index.html").read_text("utf-8")
    with (tmp_path / "figures/tiny/summary.csv").open(encoding="utf-8") as file:
        assert {row["source"] for row in csv.DictReader(file)} == {"here", "janisch2019"}
    assert "janisch-figure4" in refusal("reproduce", "janisch-figur4")
    assert "--dataset=wine is not in shim-table3" in refusal("reproduce", "shim-table3", "--dataset=wine")


@pytest.mark.slow
def test_janischs_figures(tmp_path, monkeypatch):
    """On 4 × 4 images, under the name of the real ones."""
    table = cube.cube(16)
    small = dataclasses.replace(table, split_rows=cut(np.arange(900), 500, 200))
    monkeypatch.setitem(registry.DATASETS, "mnist", lambda store: small)
    runs = trained(
        tmp_path, dataset="mnist", method="retrace", hpc="fake", steps=20, seed=0, **SMALL, **{"lambda": (0.001, 0.01)}
    )
    series, replay = [Series("RL", runs)], Replayer({})
    played, score = replay(runs[0]), runs[0].points[0].test
    assert np.mean(played.results.prediction == played.rows.labels) == score["accuracy"]
    kept = ~(played.results.actions == 8).any(axis=1)
    assert played.bought[kept].any()
    np.testing.assert_array_equal(played.bought.sum(axis=1)[kept], played.results.cost[kept])

    made = janisch.figure_4(series, replay)
    assert [picture.name for picture in made.pictures] == ["curves", "pixels-mnist-RL"]
    assert tables_of(made, tmp_path / "4")["summary"][0]["runs"] == 2
    assert tables_of(janisch.figure_2(series, replay), tmp_path / "2")["runs"][0]["accuracy"] == score["accuracy"]
    assert len(tables_of(janisch.figure_6(series, replay), tmp_path / "6")["points"]) == 2
    rewards = tables_of(janisch.figure_7([Series("RL", runs[:1])], replay), tmp_path / "7")["rewards"]
    assert max(row["mean"] for row in rewards) == pytest.approx(-runs[0].points[0].validation["objective"])
    assert tables_of(janisch.figure_8(series, replay), tmp_path / "8")["spending"][2]["here"] == pytest.approx(
        1 - kept.mean()
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("error:constrained_layout")
def test_shims_tables_and_figure(tmp_path, monkeypatch):
    whole = registry.DATASETS["cube"]

    def fewer_rows(store, **options):
        return dataclasses.replace(whole(store, **options), split_rows=cut(np.arange(900), 500, 200))

    monkeypatch.setitem(registry.DATASETS, "cube", fewer_rows)
    joint = trained(
        tmp_path, dataset="cube", method="joint", steps=4, pretrain_steps=0, width=8, horizon=3, environments=8
    )
    twins = trained(tmp_path, dataset="cube", cube_twins=True, cube_columns=20, method="lasso", steps=10)
    series, replay = [Series("joint", joint)], Replayer({})
    tables_of(shim.figure_4(series, replay), tmp_path / "untrained")
    saved = storage.read(joint[0].folder.path)
    saved.serving(None)[0].network.q_head[-1][1][1] = -100  # the bias for stopping, so that every case buys its three
    storage.write(joint[0].folder.policy, saved)

    episodes = tables_of(shim.table_3(series, replay), tmp_path / "3")["episodes"]
    ours = [row for row in episodes if row["source"] == "here"]
    table, policy = whole(None), Policy.load(joint[0].folder.path)
    for label in (5, 8):
        start, *steps = [row for row in ours if row["class"] == label]
        values = table.values[700:900][table.labels[700:900] == label - 1][0]
        decision = policy.classify(dict(zip(policy.columns, values, strict=True)).get)
        assert start["feature"] is None and len(steps) == 3
        assert [policy.columns[row["feature"] - 1] for row in steps] == list(decision.tests)
        assert [row["value"] for row in steps] == pytest.approx([values[row["feature"] - 1] for row in steps], abs=1e-4)
        assert steps[-1]["probability_of_the_class"] == pytest.approx(decision.probabilities[label - 1], abs=1e-5)
    (row,) = tables_of(shim.table_4(series, replay), tmp_path / "4")["table4"]
    assert (row["here"], row["published"], row["published_features"]) == (
        joint[0].points[0].test["accuracy"],
        0.87,
        6.4,
    )
    made = shim.figure_4([*series, Series("lasso", twins)], replay)
    assert tables_of(made, tmp_path / "f")["twins"][1]["unequal_pairs"] == 9
    assert [picture.name for picture in made.pictures] == ["attention", "twins-lasso"]
    for axes in made.pictures[0].figure.axes:
        weights = axes.containers[0].datavalues
        assert len(weights) == 3 and weights.sum() == pytest.approx(1)


def test_table_4_chooses_on_validation_within_the_published_count():
    points = [
        Point(None, lambda_, {"mean_features": features, "auroc": seen}, {"auroc": unseen})
        for lambda_, features, seen, unseen in [(1, 3, 0.7, 0.99), (2, 6, 0.8, 0.5), (3, 9, 0.9, 0.9)]
    ]
    assert [shim.within(count, "auroc", points).lambda_ for count in (2, 7, 9)] == [1, 2, 3]


def test_afabench_averages_instances_and_keeps_each_budget(tmp_path):
    flags = {"dataset": "cube_nm", "cube_nm_rows": 200, "method": "lasso", "steps": 5, "lambda": (0.0001, 0.1)}
    runs = [trained(tmp_path, instance=seed, seed=seed, **flags)[0] for seed in (0, 1)]
    tables = tables_of(afabench.exhibit([Series("LASSO", [run]) for run in runs], Replayer({})), tmp_path / "figure")
    objectives = [run.points[0].test["objective"] for run in runs]
    assert [tables["curve"][0][key] for key in ("seeds", "objective", "low")] == pytest.approx(
        [2, np.mean(objectives), min(objectives)]
    )
    assert [row["budget"] for row in tables["budgets"]] == [3, 5, 7, 10, 14]
    played = [Replayer({})(run, 0.0001, 3) for run in runs]
    assert max(one.results.cost.max() for one in played) == 3 < runs[0].points[0].test["mean_cost"]
    assert tables["budgets"][0]["high"] == max(np.mean(one.results.prediction == one.rows.labels) for one in played)


def test_a_band_spans_the_seeds_where_all_have_a_curve():
    _, (axes,) = curves.canvas(1)
    curves.band(axes, [[(4, 0.8), (0, 0.4)], [(1, 0.3), (5, 0.9)]], "red")
    curves.band(axes, [[(1, 0.5), (2, 0.6)]], "red")
    (shape,) = axes.collections
    assert set(map(tuple, shape.get_paths()[0].vertices.round(3))) == {(1, 0.3), (1, 0.5), (4, 0.75), (4, 0.8)}
