"""What a released version stored must open whole. Never regenerate a sample: add one for a new format."""

import dataclasses
import json
import pickle
import shutil

import jax
import numpy as np
import onnx
import pandas as pd
import pytest

from cwcf_jax import Policy
from cwcf_jax.cli import main, train
from cwcf_jax.data.builtin.cube import cube
from cwcf_jax.runtime import logs, onnx_export, rollout, storage
from cwcf_jax.training.checkpoints import Checkpoints
from cwcf_jax.training.config import RunConfig
from tests.clinic import patients
from tests.helpers import ROOT, configure, last_checkpoint, make_task, metrics_of

KINDS = ROOT / "tests/samples/format1_kinds"  # trained on the made-up patients of tests/clinic.py


def without_new_keys(new, stored):
    if isinstance(new, dict):
        return {name: without_new_keys(new[name], value) for name, value in stored.items()}
    if isinstance(new, list):
        return [without_new_keys(*pair) for pair in zip(new, stored, strict=True)]
    return new


def assert_keeps_the_keys(new, stored):
    """Both are JSON. The new one may have a later format, and more keys at any depth."""
    new, stored = json.loads(new), json.loads(stored)
    assert new["format"] >= stored.pop("format") and without_new_keys(new, stored) == stored


@pytest.fixture(params=["format1", "format1_frontier", "format1_frontier_members"])
def sample(request):
    """A small run on cube, at two values of λ, and its result."""
    folder = ROOT / "tests/samples" / request.param
    return folder, json.loads((folder / "result.json").read_text())


def test_the_policy_still_gives_the_stored_result(sample):
    policy, table = Policy.load(sample[0]), cube()
    values, labels = table.values[table.split_rows["test"]], table.labels[table.split_rows["test"]]
    for point in sample[1]["points"]:
        results = rollout.classify(dataclasses.replace(storage.read(sample[0]), chosen_lambda=point["lambda"]), values)
        assert np.mean(results.prediction == labels) == pytest.approx(point["test"]["accuracy"], abs=1e-3)
        assert results.cost.mean() == pytest.approx(point["test"]["mean_cost"], abs=0.01)
        for row, prediction, cost in zip(values[:50], results.prediction, results.cost, strict=False):
            decision = policy.classify(dict(zip(policy.columns, row, strict=True)).get, point["lambda"])
            assert (decision.label, decision.cost) == (prediction, cost)


@pytest.mark.slow
def test_the_run_resumes_from_its_earlier_checkpoint(sample, tmp_path):
    folder = shutil.copytree(sample[0], tmp_path / "run")
    shutil.rmtree(max(folder.glob("checkpoints/*")))
    (folder / "result.json").unlink()
    earlier = last_checkpoint(folder).progress
    main(["train", f"--flagfile={folder}/config.flags", f"--workdir={folder}", "--noreport"])
    points = json.loads((folder / "result.json").read_text())["points"]
    for point, stored in zip(points, sample[1]["points"], strict=True):
        # `frontier` goes on from its weights with another update, so it may trade cost for accuracy a little otherwise.
        names = ["objective", "accuracy"] if "frontier" in sample[0].name else stored["test"]
        assert [point["test"][name] for name in names] == pytest.approx(
            [stored["test"][name] for name in names], rel=0.05
        )
    kept = len(earlier["history"])
    assert kept and metrics_of(folder)[:kept] == metrics_of(sample[0])[:kept]


@pytest.mark.parametrize("method", ["frontier", "joint", "expected_utility", "static", "adapt_gbrt"])
def test_each_kind_of_model_still_decides_as_it_did(method):
    stored, policy = json.loads((KINDS / "decisions.json").read_text()), Policy.load(KINDS / f"{method}.npz")
    for case, (label, cost, probability) in zip(stored["cases"], stored[method], strict=True):
        decision = policy.classify(case.get)
        assert (decision.label, decision.cost) == (label, cost)
        assert decision.probabilities["ill"] == pytest.approx(probability, abs=1e-4)


@pytest.mark.filterwarnings("ignore:Trying to unpickle")  # scikit-learn's, about its own version
@pytest.mark.parametrize("method", ["frontier", "retrace", "joint", "expected_utility", "lasso", "adapt_gbrt"])
def test_a_pickled_estimator_still_predicts_and_pickles_again(method):
    folder, (header, *rows) = ROOT / "tests/samples/format1_estimators", patients(300)
    expected, old = json.loads((folder / "expected.json").read_text())[method], (folder / f"{method}.pkl").read_bytes()
    table = pd.DataFrame(rows[:20], columns=header).drop(columns="diagnosis")
    for model in (pickle.loads(old), pickle.loads(pickle.dumps(pickle.loads(old)))):
        assert (model.predict(table).tolist(), model.spend(table).tolist()) == (expected["labels"], expected["spend"])
        np.testing.assert_allclose(model.predict_proba(table)[:, 0], expected["ill"], atol=1e-4)
        assert model.policy_.resume(expected["session"]).question.test == expected["question"]


@pytest.mark.slow
def test_a_half_finished_sweep_does_only_what_is_missing(tmp_path, capsys):
    """It was stopped by SIGTERM after `lasso` had finished, and while `joint` was learning."""
    sample = ROOT / "tests/samples/format1_stopped_sweep"
    sweep = shutil.copytree(sample, tmp_path / "sweep")
    flags = "--dataset=wine --method=lasso,joint --lambda=0.01 --seed=0 --steps=1200 --width=8 --environments=16"
    flags += " --pretrain_steps=50 --evaluate_every=200 --epoch_length=200 --jobs=1"
    main(["sweep", f"--workdir={sweep}", *flags.split()])
    assert "1 of 2 runs to do" in capsys.readouterr().out and len(list(sweep.iterdir())) == 2
    (joint,) = sweep.glob("*joint*")
    earlier = metrics_of(sample / joint.name)
    assert earlier and metrics_of(joint)[: len(earlier)] == earlier and "resuming" in (joint / "log.txt").read_text()
    (point,) = json.loads((joint / "result.json").read_text())["points"]
    assert point["updates"] == 1200 and point["test"]["accuracy"] > 0.8


def test_a_stored_session_still_resumes():
    session = Policy.load(KINDS / "frontier.npz").resume((KINDS / "session.json").read_text())
    assert (session.cost, session.question.test, session.question.price) == (12.5, "marker", 18)


def test_a_new_onnx_export_is_called_as_the_stored_one():
    stored = onnx.load(KINDS / "frontier.onnx")
    new = onnx.load_from_string(onnx_export.export(storage.read(KINDS / "frontier.npz")))
    assert (new.graph.input, new.graph.output) == (stored.graph.input, stored.graph.output)
    assert_keeps_the_keys(new.metadata_props[0].value, stored.metadata_props[0].value)


@pytest.mark.parametrize(
    ("name", "given"), [("joint", {"width": 8, "environments": 32}), ("expected_utility", {"width": 4})]
)
def test_the_checkpoints_of_other_learners_still_fit_their_state(name, given):
    task = make_task(storage.read(KINDS / f"{name}.npz").problem, 240)
    method = configure(name, task=task, **given).learner(task)
    state = jax.eval_shape(method.init, jax.random.key(0))
    checkpoint = Checkpoints(KINDS / f"{name}_checkpoints").latest(print)
    restored = checkpoint.fill({"state": state, "best": [method.weights(state.shared)]})
    kept = {id(leaf) for leaf in jax.tree.leaves(restored)}
    assert all(id(array) in kept for array in checkpoint.arrays.values())


@pytest.mark.parametrize("path", sorted(ROOT.glob("launch/*.flags")), ids=lambda path: path.name)
def test_launch_files_parse(path):
    given = train.parse([f"--flagfile={path}"])
    assert path.name.startswith(RunConfig(**RunConfig.pick(given)).dataset)


FORMAT_2 = ROOT / "tests/samples/format2"  # also trained on the patients


@pytest.mark.parametrize("name", ["frontier", "rounds", "cascade", "protocol", "gdfs", "dime", "aaco"])
def test_each_kind_of_model_of_format_2_still_decides_as_it_did(name):
    cases, policy = json.loads((KINDS / "decisions.json").read_text())["cases"], Policy.load(FORMAT_2 / f"{name}.npz")
    lines = [entry for _, entry in logs.read(FORMAT_2 / f"{name}.jsonl", pytest.fail)]
    assert any(line["bought"] for line in lines)
    for case, line in zip(cases, lines, strict=False):
        found = json.loads(policy.classify(case.get).to_json())
        assert found == line | {"probabilities": pytest.approx(line["probabilities"], abs=1e-4)}


def test_a_session_of_format_2_still_resumes():
    state = (FORMAT_2 / "session.json").read_text()
    session = Policy.load(FORMAT_2 / "rounds.npz").resume(state)
    assert_keeps_the_keys(session.to_json(), state)
    assert session.cost > 0


def test_a_pickled_session_of_format_2_goes_on_and_pickles_again():
    case = json.loads((KINDS / "decisions.json").read_text())["cases"][0]
    old = pickle.loads((FORMAT_2 / "session.pkl").read_bytes())
    _, line = next(logs.read(FORMAT_2 / "frontier.jsonl", pytest.fail))
    for session in (pickle.loads(pickle.dumps(old)), old):
        assert session.cost > 0
        decision = session.run(case.get)
        assert (decision.label, decision.cost) == (line["prediction"], line["cost"])


FORMAT_3 = ROOT / "tests/samples/format3"  # trained on the patients, under a floor and under a mean budget


@pytest.mark.parametrize("name", ["floor", "mean_budget"])
def test_a_policy_of_format_3_still_keeps_its_promise(name):
    cases, policy = json.loads((KINDS / "decisions.json").read_text())["cases"], Policy.load(FORMAT_3 / f"{name}.npz")
    lines = [entry for _, entry in logs.read(FORMAT_3 / f"{name}.jsonl", pytest.fail)]
    assert policy.promise.met and any(line["bought"] for line in lines)
    assert any("reason" in line or line["lambda"] != policy.chosen_lambda for line in lines)
    for case, line in zip(cases, lines, strict=False):
        found = json.loads(policy.classify(case.get, budget=line.get("budget"), prices=line.get("prices")).to_json())
        assert found == line | {"probabilities": pytest.approx(line["probabilities"], abs=1e-4)}


def test_a_session_and_an_onnx_file_of_format_3_are_still_read_and_written():
    state, saved = json.loads((FORMAT_3 / "session.json").read_text()), storage.read(FORMAT_3 / "floor.npz")
    assert json.loads(Policy(saved).resume(json.dumps(state)).to_json()).items() >= state.items()
    stored, new = onnx.load(FORMAT_3 / "floor.onnx"), onnx.load_from_string(onnx_export.export(saved))
    assert (new.graph.input, new.graph.output) == (stored.graph.input, stored.graph.output)


@pytest.mark.parametrize("name", ["risk", "numbers", "votes", "open_answers"])
def test_each_kind_of_target_of_format_3_is_still_answered_as_it_was(name):
    cases, policy = json.loads((FORMAT_3 / "cases.json").read_text())[name], Policy.load(FORMAT_3 / f"{name}.npz")
    lines = [entry for _, entry in logs.read(FORMAT_3 / f"{name}.jsonl", pytest.fail)]
    for case, line in zip(cases, lines, strict=True):
        found = json.loads(policy.classify(case.get).to_json())
        assert jax.tree.structure(found) == jax.tree.structure(line)
        assert jax.tree.leaves(found) == pytest.approx(jax.tree.leaves(line), abs=1e-4)
