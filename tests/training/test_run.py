"""Whole runs, in this process."""

import json
import shutil
import struct

import jax
import numpy as np
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

from cwcf_jax import Policy
from cwcf_jax.cli import main
from cwcf_jax.data.builtin import uci
from cwcf_jax.training import checkpoints, chunks, hardware, schedule
from tests.helpers import SMALL_FLAGS, assert_same_run, last_checkpoint, metrics_of, train

pytestmark = pytest.mark.slow

FLAGS = ["--lambda=0.01,0.3", "--learning_rate=0.01"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train(folder, *FLAGS)
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_the_folder_records_the_run(finished):
    result, record = (json.loads((finished / name).read_text()) for name in ("result.json", "run.json"))
    assert [result[name] for name in ("format", "dataset", "method", "seed", "updates")] == [
        1,
        "wine",
        "retrace",
        0,
        80,
    ]
    assert record["data"]["rows"] == {"train": 70, "validation": 30, "test": 78}
    assert (len(record["data"]["sha256"]), record["versions"]["jax"]) == (64, jax.__version__)
    with Image.open(finished / "training.png") as picture:
        assert picture.width > 600
    for point in result["points"]:
        logged = [line["validation"] for line in metrics_of(finished) if line["lambda"] == point["lambda"]]
        best, guess = min(logged, key=lambda score: score["objective"]), result["ends"]["guess"]["validation"]
        assert point.get("guess", False) == (guess["objective"] < best["objective"])
        assert point["validation"].items() >= (guess if point.get("guess") else best).items()


def test_the_policy_gives_the_reported_scores_from_raw_values(finished):
    policy, table = Policy.load(finished), uci.wine()
    for point in json.loads((finished / "result.json").read_text())["points"]:
        for split in ("validation", "test"):
            rows = table.split_rows[split]
            cases = [dict(zip(policy.columns, values, strict=True)) for values in table.values[rows]]
            decisions = [policy.classify(case.get, point["lambda"]) for case in cases]
            accuracy = np.mean([decision.label for decision in decisions] == table.labels[rows])
            cost, features = np.mean([(decision.cost, len(decision.tests)) for decision in decisions], axis=0)
            objective = 1 - accuracy + point["lambda"] * cost
            expected = {
                "accuracy": accuracy,
                "mean_cost": cost,
                "mean_features": features,
                "objective": objective,
            }
            assert {name: point[split][name] for name in expected} == pytest.approx(expected)


def test_the_flagfile_repeats_the_run_and_each_step_compiles_once(finished, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    with jax.log_compiles():
        main(["train", f"--flagfile={finished}/config.flags"])
    (folder,) = tmp_path.glob("runs/wine-retrace-*")
    assert_same_run(folder, finished)
    compiled = [line.split()[1] for line in caplog.messages if line.startswith("Compiling")]
    assert compiled.count("jit(chunk)") == 3
    assert "jit(_evaluate)" not in compiled  # So few rows are played under NumPy.


def test_a_listed_lambda_trains_as_it_would_alone_and_seeds_differ(finished, tmp_path):
    listed = [line for line in metrics_of(finished) if line["lambda"] == 0.3]
    for seed in (0, 1):
        train(tmp_path / str(seed), *FLAGS, "--lambda=0.3", f"--seed={seed}")
        assert (metrics_of(tmp_path / str(seed)) == listed) == (seed == 0)


def test_a_finished_run_is_not_trained_again_whatever_the_hardware(finished, copy, monkeypatch):
    monkeypatch.setattr(chunks.Chunks, "run", pytest.fail)
    monkeypatch.setattr(hardware, "start_backend", lambda requested: 3)  # would change the default shards
    (copy / "result.json").unlink()
    train(copy, *FLAGS, "--spmd=pmap")
    assert_same_run(copy, finished)
    assert (copy / "result.json").read_text() == (finished / "result.json").read_text()


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ([*FLAGS, "--seed=1"], "--seed was 0 and is now 1"),
        ([*FLAGS, "--budget=2"], "--budget was unset and is now 2.0"),
        ([*FLAGS, "--nodueling"], "--dueling was true and is now false"),
        (FLAGS[1:], "--lambda was 0.01,0.3 and is now 0.01"),
    ],
)
def test_a_changed_config_is_refused_and_changes_nothing(copy, refusal, flags, reason):
    before = contents(copy)
    assert reason in refusal(copy, *flags, call=train)
    assert contents(copy) == before


def test_a_setting_newer_than_the_run_had_its_default(finished, copy, refusal):
    record = json.loads((copy / "run.json").read_text())
    del record["config"]["budget"], record["config"]["trace_decay"]
    (copy / "run.json").write_text(json.dumps(record))
    assert "--budget was unset and is now 2.0" in refusal(copy, *FLAGS, "--budget=2", call=train)
    assert "--trace_decay was 1.0 and is now 0.5" in refusal(copy, *FLAGS, "--trace_decay=0.5", call=train)
    train(copy, *FLAGS, "--trace_decay=1")
    assert_same_run(copy, finished)


@pytest.mark.parametrize(("lambda_", "warns"), [(0.01, False), (0.1, True)])
def test_a_policy_that_loses_to_a_constant_guess_is_warned_of(tmp_path, capsys, lambda_, warns):
    flags = ["--dataset=wine", "--method=full_svm", f"--lambda={lambda_}", "--noreport"]  # it pays 13 for a case
    main(["train", *flags, f"--workdir={tmp_path}"])
    assert ("a constant guess that buys nothing" in capsys.readouterr().err) == warns


def test_changed_data_is_refused(copy, refusal, monkeypatch):
    table = uci.wine()
    table.values[5, 5] += 1
    monkeypatch.setattr(uci, "wine", lambda: table)
    assert "other data" in refusal(copy, *FLAGS, call=train)


def test_files_of_unknown_origin_are_not_overwritten(copy, refusal):
    (copy / "run.json").write_text("{")
    assert "run.json is damaged" in refusal(copy, *FLAGS, call=train)
    (copy / "run.json").unlink()
    assert "but no run.json" in refusal(copy, *FLAGS, call=train)


def test_a_finished_run_without_checkpoints_is_left_alone(copy, refusal):
    shutil.rmtree(copy / "checkpoints")
    before = contents(copy)
    assert "finished run without its checkpoints" in refusal(copy, *FLAGS, call=train)
    assert contents(copy) == before


def test_a_failed_save_is_one_line_and_spares_the_checkpoint_before(tmp_path, refusal, monkeypatch):
    save = checkpoints.ocp.save

    def fill_the_disk(path, *arguments, **options):
        if path.name != "000001":
            raise OSError("No space left on device")
        save(path, *arguments, **options)

    monkeypatch.setattr(checkpoints.ocp, "save", fill_the_disk)
    assert "No space left" in refusal(tmp_path, *FLAGS, "--checkpoint_every=5", call=train)
    assert last_checkpoint(tmp_path).progress["step"] == 5


def test_divergence_stops_the_run_and_spares_its_checkpoint(finished, tmp_path, refusal, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(schedule, "rate_scale", lambda config, history: 1e30 if len(history) >= 5 else 1.0)
        assert "training diverged" in refusal(tmp_path, *FLAGS, "--checkpoint_every=5", call=train)
    assert last_checkpoint(tmp_path).progress["step"] == 10
    assert Policy.load(tmp_path).lambdas == (0.01,)
    train(tmp_path, *FLAGS)
    assert_same_run(tmp_path, finished)


def test_the_papers_schedule_lowers_the_rate_and_stops_early(tmp_path):
    result = train(tmp_path, "--preset=paper", "--method=linear", "--epoch_length=4", "--steps=2000")
    assert result["updates"] < 2000
    assert metrics_of(tmp_path)[-1]["rate_scale"] < 1


def test_the_agent_learns_to_use_a_good_external_classifier(tmp_path, refusal):
    file = tmp_path / "oracle.csv"
    np.savetxt(file, uci.wine().labels, "%d")
    flags = [f"--hpc={file}", "--lambda=0", "--method=linear", "--steps=600", "--learning_rate=0.02"]
    assert train(tmp_path / "run", *flags)["points"][0]["test"]["mean_features"] > 8
    file.write_text("0\n" * 178)
    assert "hpc_sha256 has changed" in refusal(tmp_path / "run", *flags, call=train)


def test_a_fitted_external_classifier_is_kept_and_a_budget_binds_it(tmp_path):
    result = train(tmp_path, "--hpc=svm", "--budget=0.5", "--lambda=0", "--method=dqn")
    assert 0 < result["points"][0]["test"]["mean_cost"] <= 0.5
    assert np.mean(np.load(tmp_path / "external.npy") == uci.wine().labels) > 0.9


def test_tensorboard_has_each_evaluation_once(copy):
    for _ in range(2):
        train(copy, *FLAGS, "--tensorboard")
    (path,) = copy.glob("tensorboard/lambda=0.3/events*")
    content, found = path.read_bytes(), []
    while content:
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        found += [value.simple_value for value in event.summary.value if value.tag == "validation/objective"]
    assert found == pytest.approx([line["validation"]["objective"] for line in metrics_of(copy)[20:]])


def test_mnist_end_to_end(real_data, tmp_path):
    flags = [
        f"--data_dir={real_data('mnist')}",
        "--nodownload",
        "--budget=10",
        "--evaluate_every=40",
        "--epoch_length=40",
    ]
    main([*SMALL_FLAGS, *flags, "--steps=40", f"--workdir={tmp_path}"], dataset="mnist")
    decision = Policy.load(tmp_path).classify(lambda pixel: 0)
    assert decision.label in range(10) and decision.cost <= 10


def test_a_learner_that_loses_to_a_constant_guess_gives_way_to_it(tmp_path, capsys):
    flags = ["--dataset=wine", "--method=linear", "--lambda=0.3", "--steps=1", "--noreport", "--devices=1"]
    main(["train", *flags, *SMALL_FLAGS[1:], f"--workdir={tmp_path}"])
    assert "takes its place" in capsys.readouterr().err and Policy.load(tmp_path).classify({}.__getitem__).cost == 0
    main(["export", f"--model={tmp_path}", f"--onnx={tmp_path}/guess.onnx"])
