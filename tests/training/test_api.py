"""`cwcf_jax.train`, and the other public names."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import cwcf_jax as cwcf
from cwcf_jax import CwcfError
from cwcf_jax.cli import main
from tests.clinic import PRICES, patients, write
from tests.helpers import ROOT, SMALL_FRONTIER, assert_same_run, slow_but, spawn

HEADER, *ROWS = patients(400)
FRAME = pd.DataFrame(ROWS, columns=HEADER)
X, Y = FRAME.drop(columns="diagnosis"), FRAME["diagnosis"]
QUICK = {"method": "lasso", "lambda_": [0.001, 0.01], "verbose": False}


@pytest.mark.slow
def test_a_frame_a_path_and_arrays_give_the_same_run_and_write_nothing(tmp_path, monkeypatch, capsys):
    data, costs = write(tmp_path / "t.csv", [HEADER, *ROWS]), write(tmp_path / "p.csv", PRICES)
    monkeypatch.chdir(tmp_path)
    run, *others = (
        cwcf.train(FRAME, label="diagnosis", costs=pd.read_csv(costs), **QUICK),
        cwcf.train(tmp_path / "t.csv", "diagnosis", costs=tmp_path / "p.csv", **QUICK),
        cwcf.train(X, Y.to_numpy(), costs=costs, **QUICK),
    )
    assert all(other.result["points"] == run.result["points"] for other in others)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["p.csv", "t.csv"] and capsys.readouterr() == ("", "")

    policy = run.policy
    assert policy.prices["blood panel"] == 12.5 and policy.tests[3].columns == ("sodium", "potassium")
    assert policy.chosen_lambda == run.result["chosen"]["lambda"] == run.chosen["lambda"]
    decisions = [policy.classify(row.get) for _, row in X[:30].iterrows()]
    for table in (FRAME.iloc[:, ::-1], data, X.to_numpy()):
        found = policy.predict(table)
        rows = list(zip(found.label, found.cost, found.tests, strict=True))
        assert len(found) == 400 and rows[:30] == [(one.label, one.cost, one.tests) for one in decisions]
    assert list(pd.DataFrame(found.to_dict())) == ["prediction", "cost", "tests", "probability_ill", "probability_well"]
    assert policy.predict(X, budget=13).cost.max() <= 13 < found.cost.max()
    assert not any("marker" in tests for tests in policy.predict(X.drop(columns="marker"), unavailable="marker").tests)

    assert run.plot().axes[0].get_ylabel() == "accuracy"
    run.report("a.html")
    assert "blood panel" in (tmp_path / "a.html").read_text()


class Events(cwcf.Callback):
    def __init__(self):
        self.records, self.policies, self.ends = [], [], []

    def on_evaluation(self, records):
        self.records += records

    def on_policy(self, policy):
        self.policies.append(policy)

    def on_finish(self, run):
        self.ends.append(run)

    def close(self):
        self.ends.append("closed")


@pytest.mark.slow
def test_a_method_object_is_the_command_line_run_and_callbacks_hear_it(tmp_path):
    flags, events = SMALL_FRONTIER | {"steps": 20}, Events()
    common = {"dataset": "wine", "lambda_": 0.01, "devices": 1, "report": False}
    run = cwcf.train(method=cwcf.methods.Frontier(**flags), workdir=tmp_path / "a", callbacks=[events], **common)
    assert events.records == run.history and events.ends == [run, "closed"] and events.policies[0].lambdas == (0.01,)
    assert run.result == json.loads((tmp_path / "a/result.json").read_text()) and run.workdir == tmp_path / "a"
    main(["train", f"--flagfile={tmp_path}/a/config.flags", f"--workdir={tmp_path}/b"])
    assert_same_run(tmp_path / "b", tmp_path / "a")
    assert cwcf.train(**flags, **common).result["points"] == run.result["points"]
    with pytest.raises(CwcfError, match="--width was 16 and is now 8"):
        cwcf.train(method=cwcf.methods.Frontier(**flags | {"width": 8}), workdir=tmp_path / "a", **common)


@pytest.mark.parametrize("classes", slow_but([("007", "7x")], [(False, True), (0.5, 1.0), (2, 10), ("007", "7x")]))
def test_labels_come_back_as_they_were_given(classes, tmp_path):
    labels = Y.map(dict(zip(("ill", "well"), classes, strict=True)))
    flags = QUICK | ({"loss": "error"} if isinstance(classes[0], float) else {})  # Fractions are numbers by default.
    for run in (cwcf.train(X, labels, **flags), cwcf.train(X.assign(y=labels), "y", **flags)):
        run.policy.save(tmp_path / "policy.npz")
        policy = cwcf.Policy.load(tmp_path)
        assert repr(policy.classes) == repr(classes) and np.mean(policy.predict(X).label == labels) > 0.8


def test_held_out_rows_groups_and_error_costs_may_be_objects():
    costs = pd.DataFrame([[0, 1], [5, 0]], index=["well", "ill"], columns=["well", "ill"])
    apart = cwcf.train(X[:300], Y[:300], test_data=(X[300:], Y[300:]), error_costs=costs, **QUICK)
    joined = cwcf.train(FRAME[:300], "diagnosis", test_data=FRAME[300:], error_costs=[[0, 5], [1, 0]], **QUICK)
    assert apart.result["points"] == joined.result["points"] and apart.result["data"]["rows"]["test"] == 100
    run = cwcf.train(X, Y, group_by=np.arange(400) // 100, test_split=False, **QUICK)
    assert run.result["data"]["rows"] == {"train": 300, "validation": 100}
    with pytest.raises(CwcfError, match="needs test rows"):
        run.plot()


def test_what_the_command_line_warns_of_is_a_python_warning():
    with pytest.warns(UserWarning, match="'copy' all but gives the label away"):
        cwcf.train(X.assign(copy=Y), Y, **QUICK)
    with pytest.warns(UserWarning, match="a constant guess that buys nothing"):
        cwcf.train(dataset="wine", method="full_svm", lambda_=0.1, verbose=False)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"lamda": 0.1}, "no setting 'lamda'; did you mean 'lambda'"),
        ({"bins": 4}, "--bins is a flag of --method=frontier"),
        ({"steps": 2.5}, "--steps must be a whole number, not 2.5"),
        ({"lambda_": "cheap"}, "--lambda must be a number"),
        ({"label": Y[:10]}, "X has 400 rows, but y has 10"),
        ({"label": Y.where(Y.index != 7)}, "label at position 7 is missing"),
        ({"label": None}, "needs --label"),
        ({"test_data": X}, "is a pair"),
        ({"categorical": [9]}, "has 7 columns"),
        ({"tensorboard": True}, "needs a workdir"),
        ({"dataset": "wine"}, "give either"),
    ],
)
def test_a_bad_keyword_is_named(keywords, message):
    with pytest.raises(CwcfError, match=message):
        cwcf.train(**{"data": X, "label": Y} | QUICK | keywords)


def test_a_method_checks_its_settings_when_it_is_made():
    assert cwcf.methods.Frontier(width=np.int64(64), learning_rate=1) == cwcf.methods.Frontier(
        width=64, learning_rate=1.0
    )
    with pytest.raises(CwcfError, match="--depth must be at least 0"):
        cwcf.methods.Linear(depth=-1)


def test_the_environment_of_a_table():
    env, rows = cwcf.load_environment(X, Y, costs=dict.fromkeys(X, 2.0) | {"age": 0}, budget=3)
    state, reward = env.step(rows["test"], env.reset(5), 2 + list(X).index("scan"), 0.25)
    case = env.observe(rows["test"], state)
    assert reward == -0.5 and case.legal.tolist() == [True, True] + [False] * 7
    assert case.values.tolist() == np.where(np.isin(list(X), ["age", "scan"]), rows["test"].values[5], 0).tolist()


def test_the_reference_lists_every_public_name_and_importing_needs_no_jax():
    page = (ROOT / "docs/reference.md").read_text()
    for name in (*dir(cwcf), *cwcf.methods.__all__, *cwcf.testing.__all__):
        assert re.search(rf"`(\w+\.)?{name}\b", page), name
    assert all(getattr(cwcf, name) for name in dir(cwcf))
    assert spawn("-c", "import sys; from cwcf_jax import *; print('jax' in sys.modules)").communicate()[0] == "False\n"
