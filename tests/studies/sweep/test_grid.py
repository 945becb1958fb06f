import pytest

from cwcf_jax.cli import train
from cwcf_jax.errors import CwcfError
from cwcf_jax.studies.sweep import grid
from cwcf_jax.studies.sweep.states import TaskFolder


def names(**axes):
    return [run.name for run in grid.expand(axes)]


def test_each_lambda_is_a_run_only_where_it_is_a_training():
    runs = grid.expand(
        {"dataset": ["wine", "cube"], "method": ["frontier", "dqn", "lasso"], "lambda": (0.1, 0.01), "seed": [0, 1]}
    )
    assert len(runs) == 2 * 2 * (1 + 2 + 1)
    lambdas = {(run.flags["method"], run.flags["lambda"]) for run in runs}
    assert lambdas == {("frontier", (0.01, 0.1)), ("lasso", (0.01, 0.1)), ("dqn", (0.01,)), ("dqn", (0.1,))}
    assert [len(group) for group in grid.by_shape(runs)] == [2, 4, 2] * 2


def test_a_flag_goes_to_the_runs_that_have_a_use_for_it():
    axes = {"dataset": ["wine", "cube"], "method": ["dqn", "lasso"], "cube_sigma": [0.1], "dueling": [True, False]}
    runs = grid.expand(axes | {"hpc": ["none", "svm"], "hpc_in_sample": [True]})
    assert len(runs) == 2 * (4 + 1)
    for run in runs:
        assert ("cube_sigma" in run.flags) == (run.flags["dataset"] == "cube")
        assert ("dueling" in run.flags) == (run.flags["method"] == "dqn")
        assert ("hpc_in_sample" in run.flags) == (run.flags.get("hpc") == "svm")
    with pytest.raises(CwcfError, match="no run of this sweep has a use for --dueling"):
        names(dataset="wine", dueling=[True])


def test_a_fitted_classifier_keeps_seeds_apart():
    runs = grid.expand({"dataset": "wine", "method": "dqn", "hpc": "svm", "lambda": (0.1, 0.2), "seed": [0, 1]})
    assert [{run.flags["seed"] for run in group} for group in grid.by_shape(runs)] == [{0}, {1}]


def test_a_name_follows_from_what_changes_the_result(tmp_path):
    assert names(dataset="wine", method="lasso", **{"lambda": (0.03, 0.01)}) == ["wine-lasso-seed0-834eb92c"]
    plain = names(dataset="wine")
    assert names(dataset="wine", method="frontier", seed=0, hpc="none", devices=2, report=True) == plain
    assert names(dataset="wine", width=8) != plain

    first, moved = tmp_path / "a.csv", tmp_path / "b.csv"
    for path in (first, moved):
        path.write_text("feature,cost\nx,1\n")
    priced = names(dataset="wine", costs=str(first))
    assert priced == names(dataset="wine", costs=str(moved)) != plain
    moved.write_text("feature,cost\nx,25\n")
    assert names(dataset="wine", costs=str(moved)) != priced


def test_a_tasks_flagfile_gives_its_flags_back(tmp_path):
    table = tmp_path / """-it's "$(a)", b; #c %d.csv"""
    table.write_text("x\n")
    given = {
        "data": str(table),
        "label": " `y` \\ é",
        "ignore": ("a, b", 'q"'),
        "lambda": (1e-7, 0.1),
        "balanced": True,
    }
    (run,) = grid.expand(given)
    folder = TaskFolder(tmp_path / run.name)
    folder.prepare(run.flags)
    assert train.parse([f"--flagfile={folder.task}"]) == run.flags | {"workdir": str(folder.path)}
    assert run.name.startswith("it_s_a_b_c_d-frontier-seed0-")
    for label in ("y\n--seed=3", "y "):
        with pytest.raises(CwcfError, match="a flagfile cannot hold it"):
            folder.prepare(run.flags | {"label": label})
