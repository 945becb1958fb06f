"""Methods, models and networks from outside the package."""

import dataclasses
import json
import pickle
import shutil

import flax.linen as nn
import jax
import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax import CwcfError, Policy, methods
from cwcf_jax.cli import main
from cwcf_jax.data.builtin import uci
from cwcf_jax.training import evaluation
from examples.own_learner import ByWeight, Masked, MaskedLearner
from examples.own_method import Cheapest, FixedTests
from tests.helpers import ROOT, SMALL, assert_close_run, assert_same_run, spawn

WINE = {"dataset": "wine", "verbose": False, "devices": 1}
ROWS = uci.wine().values[::9]


def decisions(policy, lambda_=None):
    found = policy.predict(ROWS, lambda_)
    return found.label.tolist(), found.tests, found.probabilities.round(5).tolist()


@pytest.mark.slow
def test_a_method_runs_by_name_with_its_flags_and_is_not_run_twice(tmp_path, monkeypatch, refusal):
    command = ["train", "--dataset=wine", "--method=examples.own_method:Cheapest", f"--workdir={tmp_path}"]
    main([*command, "--most_tests=3"])
    before = (tmp_path / "result.json").read_text()
    (point,) = json.loads(before)["points"]
    assert point["updates"] == 4 and point["candidate"]["tests"] == point["test"]["mean_features"]
    assert "examples.own_method:Cheapest" in (tmp_path / "report.html").read_text()
    assert decisions(Policy.load(tmp_path)) == decisions(cwcf.train(method=Cheapest(3), **WINE).policy)

    monkeypatch.setattr(Cheapest, "fit", pytest.fail)
    main([*command, "--most_tests=3"])
    assert (tmp_path / "result.json").read_text() == before
    assert "--most_tests was 3" in refusal(*command, "--most_tests=9")
    assert "--most_tests must be at least 0" in refusal(*command, "--most_tests=-1")
    assert "--bins is a flag of --method=frontier" in refusal(*command, "--bins=4")


def test_a_file_never_causes_an_import(tmp_path):
    cwcf.train(method=Cheapest(2), **WINE).policy.save(tmp_path / "policy.npz")
    program = """
import sys, cwcf_jax
try:
    cwcf_jax.Policy.load(sys.argv[1])
except cwcf_jax.CwcfError as error:
    print(error)
assert "examples.own_method" not in sys.modules
"""
    printed, log = spawn("-c", program, tmp_path).communicate()
    assert "'examples.own_method:FixedTests'" in printed and "--method=module:Name" in printed and not log


def test_a_run_folder_never_causes_an_import(tmp_path, refusal, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "planted.py").write_text("open('imported', 'w')")
    cwcf.train(method="lasso", workdir="run", report=False, **WINE)
    record = json.loads((tmp_path / "run/run.json").read_text())
    record |= {"config": record["config"] | {"method": "planted:X"}, "given": ["dataset"]}
    (tmp_path / "run/run.json").write_text(json.dumps(record))
    assert "--method was planted:X" in refusal("train", "--dataset=wine", "--workdir=run")
    assert not (tmp_path / "imported").exists()


@pytest.mark.slow
def test_a_module_in_the_current_folder_serves_a_sweep_and_the_policys_commands(tmp_path):
    shutil.copy(ROOT / "examples/own_learner.py", tmp_path / "mine.py")

    def command(*arguments):
        process = spawn("-P", "-m", "cwcf_jax", *arguments, cwd=tmp_path)
        return "".join(process.communicate()), process.returncode

    grid = ["--dataset=wine", "--method=mine:Masked,lasso", "--learning_rate=0.1,0.2", "--seed=0,1", "--steps=20"]
    said, status = command("sweep", "--workdir=s", *grid, "--vmap=2", "--jobs=1")
    assert (status, said.splitlines()[-1]) == (0, "6 done"), said
    run, *others = tmp_path.glob("s/wine-Masked-seed*")
    assert len(others) == 3
    assert "--method=module:Name" in command("export", f"--model={run}", "--output=p.npz")[0]
    assert command("export", f"--model={run}", "--output=p.npz", "--method=mine:Masked")[1] == 0


class Untraced(ByWeight):
    traceable = False


class UntracedLearner(MaskedLearner):
    def model(self, weights):
        return Untraced(weights)


class MaskedUnderNumpy(Masked):
    def learner(self, task):
        return UntracedLearner(self, task)


@pytest.mark.slow
def test_a_compiled_learner_is_sharded_checkpointed_and_evaluated(tmp_path):
    flags = WINE | {"lambda_": [0.003, 0.03], "steps": 40, "checkpoint_every": 25, "report": False}
    run = cwcf.train(method=Masked, workdir=tmp_path / "one", **flags)
    assert run.chosen["test"]["accuracy"] > 0.8 and len(run.history) == 20
    cwcf.train(method=Masked, workdir=tmp_path / "four", **flags | {"devices": 4})
    assert_close_run(tmp_path / "four", tmp_path / "one")
    untraced = cwcf.train(method=MaskedUnderNumpy, **flags)
    assert untraced.result["points"] == run.result["points"]

    again = shutil.copytree(tmp_path / "one", tmp_path / "again")
    shutil.rmtree(max(again.glob("checkpoints/*")))
    cwcf.train(method=Masked, workdir=again, **flags)
    assert_same_run(again, tmp_path / "one")


class Stubborn(ByWeight):
    def decide(self, case, lambda_):
        choice = super().decide(case, lambda_)
        return choice._replace(action=0 * choice.action + 5)


def test_a_compiled_evaluation_refuses_an_illegal_action(monkeypatch):
    monkeypatch.setattr(MaskedLearner, "model", lambda self, weights: Stubborn(weights))
    monkeypatch.setattr(evaluation, "LEAST_COMPILED_CELLS", 0)
    with pytest.raises(CwcfError, match="Stubborn chose an action that is not legal"):
        cwcf.train(method=Masked(steps=2), **WINE)


@dataclasses.dataclass(frozen=True)
class Committee(cwcf.GreedyModel):
    members: tuple
    weights: dict

    def predict(self, case):
        return sum(member.predict(case) for member in self.members) * self.weights["scale"]

    def acquire(self, case, lambda_):
        return self.members[0].acquire(case, lambda_)


@dataclasses.dataclass(frozen=True)
class Bagging(methods.Method):
    rates: tuple[float, ...] = (0.1, 0.3)

    def fit(self, task, context):
        members = tuple(context.train(Masked(steps=20, learning_rate=rate))[0].model for rate in self.rates)
        yield from members
        yield methods.Candidate(Committee(members, {"scale": 0.5}), {"size": np.int64(2)}, task.lambdas[:1])


@pytest.mark.slow
def test_a_method_can_train_learners_and_yield_a_model_of_models(tmp_path):
    run = cwcf.train(method=Bagging(), lambda_=[0.003, 0.03], workdir=tmp_path, report=False, **WINE)
    assert [(record["update"], record["candidate"]) for record in run.history][-2:] == [(2, {}), (3, {"size": 2})]
    assert sorted(path.name for path in tmp_path.glob("checkpoints/*")) == ["part0", "part1"]

    members = tuple(FixedTests(np.arange(13) < 2, np.eye(26, 3) * n, np.zeros(3)) for n in (1, 2))
    policy = Policy(dataclasses.replace(run.policy._saved, models={(0.1,): Committee(members, {"scale": 2})}))
    policy.save(tmp_path / "committee.npz")
    assert decisions(Policy.load(tmp_path / "committee.npz")) == decisions(pickle.loads(pickle.dumps(policy)))


class Small(nn.Module):
    actions: int
    width: int = 8

    @nn.compact
    def __call__(self, features):
        return nn.Dense(self.actions)(nn.tanh(nn.Dense(self.width)(features)))


@pytest.mark.slow
def test_a_q_network_of_ones_own_trains_resumes_and_loads_with_its_method(tmp_path):
    agent, flags = methods.Retrace(network=Small, steps=40, **SMALL), WINE | {"workdir": tmp_path, "report": False}
    with jax.numpy_rank_promotion("allow"):
        run = cwcf.train(method=agent, **flags)
        assert cwcf.train(method=agent, **flags).result["points"] == run.result["points"]
        loaded = Policy.load(tmp_path, method=methods.DQN(network=Small(16)))
        assert decisions(loaded) == decisions(run.policy) == decisions(pickle.loads(pickle.dumps(run.policy)))
        table = uci.wine()
        found = loaded.predict(table.values[table.split_rows["test"]])
        assert found.cost.mean() == pytest.approx(run.chosen["test"]["mean_cost"])
        with pytest.raises(CwcfError, match="give the method that trained it"):
            Policy.load(tmp_path)
        with pytest.raises(CwcfError, match="other parameters"):
            Policy.load(tmp_path, method=methods.DQN(network=Small(16, 9)))
        with pytest.raises(CwcfError, match="--network was"):
            cwcf.train(method=dataclasses.replace(agent, network=None), **flags)
        with pytest.raises(CwcfError, match=r"to \[cases, 16\].* gives \[2, 5\]"):
            cwcf.train(method=dataclasses.replace(agent, network=Small(5)), **WINE)


class Undecorated(methods.Method):
    size: int = 3

    def fit(self, task, context):
        return []


@dataclasses.dataclass(frozen=True)
class Yielding(methods.Method):
    found: object = ()

    def fit(self, task, context):
        return self.found


@dataclasses.dataclass(frozen=True)
class Clashing(Yielding):
    seed: int = 1


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Undecorated, "needs @dataclasses.dataclass"),
        (Clashing, "'seed', which is a flag of every run"),
        (Yielding, "yielded no model for λ=0.01"),
        (Yielding(["text"]), "must yield a Model or a Candidate, not str"),
        (methods.Method, "cannot be built"),
        ("examples.own_method:FixedTests", "is not a subclass or an instance"),
        ("examples.own_method:Cheepest", "has no attribute 'Cheepest'"),
        ("absent:Mine", "No module named 'absent'"),
        ("examples/own_method.py:Cheapest", "module:Name as in"),
    ],
)
def test_a_faulty_method_gets_a_clear_error(method, message):
    with pytest.raises(CwcfError, match=message):
        cwcf.train(method=method, **WINE)
