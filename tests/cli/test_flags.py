import runpy
import sys

import pytest

from cwcf_jax.cli import flags, main, train
from cwcf_jax.data.builtin.registry import DATASETS
from cwcf_jax.methods.q_learning.config import QConfig
from cwcf_jax.training.config import RunConfig


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--lambda=-0.1", "--lambda must be at least 0, not -0.1"),
        ("--lambda=nan", "--lambda must be a finite number"),
        ("--lambda=0.1,inf", "--lambda must be a finite number"),
        ("--lambda=1e39", "--lambda must be at most"),
        ("--lambda=0.1,0.1", "different values"),
        ("--lambda=", "--lambda="),
        ("--lambda=cheap", "cheap"),
        ("--lambda", "Missing value for flag --lambda"),
        ("--lamda=0.1", "Did you mean: lambda"),
        ("--method=magic", "--method must be one of"),
        ("--dataset=iris", "--dataset must be one of"),
        ("stray", "unexpected argument 'stray'"),
        ("--dueling false", "unexpected argument 'false'"),
        ("--steps=0", "--steps must be at least 1"),
        ("--steps=99999999999", "--steps must be at most"),
        ("--seed=-1", "--seed must be at least 0"),
        ("--learning_rate=0", "--learning_rate must be above 0"),
        ("--method=dqn --batch_steps=100", "multiple of --shards=8"),
        ("--method=retrace --trace_steps=5 --batch_steps=64", "times --trace_steps=5"),
        ("--preset=paper --memory_episodes=8", "at least --environments"),
        ("--nodueling", "--dueling is a flag of --method=retrace, dqn, linear, and this run's method is frontier"),
        ("--method=dqn --bins=4", "--bins is a flag of --method=frontier"),
        ("--method=frontier --preset=paper", "Frontier has no --preset=paper"),
        ("--depth=0", "--depth must be at least 1"),
        ("--environments=9", "multiple of --shards=8"),
        ("--devices=1000", "--devices"),
        ("--data=t.csv --label=y", "give either --data"),
        ("--ignore=ash", "--ignore is for --data"),
        ("--balanced --error_costs=e.csv", "give one"),
        ("--costs=absent.csv", "absent.csv: No such file"),
        ("--mean_budget=-1", "--mean_budget must be at least 0"),
        ("--method=joint --hpc=fake", "--hpc is for frontier, retrace, dqn, linear"),
        ("--method=full_svm --budget=1", "buys every test"),
        ("--method=static --preset=paper", "has no --preset=paper"),
        ("--task=stay", "--task is for --dataset=physionet"),
        ("--hpc=svn", "--hpc must be"),
        ("--hpc_in_sample", "needs --hpc=svm"),
        ("--workdir=gs://bucket/run", "local or mounted folder"),
        ("--workdir=", "--workdir is empty"),
        ("--flagfile=absent", "absent"),
        ("--dataset=mnist --nodownload --data_dir=here", "at here/mnist/train-images-idx3-ubyte.gz"),
    ],
)
def test_a_bad_flag_gets_one_line_and_leaves_nothing(arguments, message, refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in refusal("train", "--dataset=wine", *arguments.split())
    assert not list(tmp_path.iterdir())


def test_a_bad_command_gets_one_line(refusal):
    assert "unknown command 'trian'" in refusal("trian")
    assert "give either --data" in refusal("train")
    assert "is a file" in refusal("train", "--dataset=wine", f"--workdir={__file__}")
    assert "is on cube" in refusal(["--dataset=wine"], call=lambda arguments: main(arguments, dataset="cube"))


def test_a_flagfile_in_another_encoding_is_named_as_the_cause(refusal, tmp_path):
    (tmp_path / "run.flags").write_text("--label=café", "utf-16")
    assert "a --flagfile is not utf-8 text" in refusal("train", f"--flagfile={tmp_path / 'run.flags'}")


def test_only_given_flags_are_returned():
    given = flags.parse(["--lambda", "0,1e-2", "--nodueling", "--seed=0", "--retrace=true"], [RunConfig, QConfig])
    assert given == {"lambda": (0.0, 0.01), "dueling": False, "seed": 0, "retrace": True}


def test_help_explains_the_flags_of_the_run_and_of_the_chosen_method_only(capsys, tmp_path):
    def shown(*arguments):
        main(["train", *arguments, "--help"])
        return " ".join(capsys.readouterr().out.split())

    assert "--spmd How a step is spread over devices. One of shard_map, pmap. Default: shard_map." in shown()
    assert "--bins" in shown() and "--batch_steps" not in shown()
    (tmp_path / "run.flags").write_text("--dataset=wine\n--method=dqn\n")
    for arguments in (["--method", "linear"], ["--preset=paper"], [f"--flagfile={tmp_path / 'run.flags'}"]):
        assert "--batch_steps Steps in an update's batch." in shown(*arguments) and "--bins" not in shown(*arguments)
    assert "--depth Hidden layers. Default: 0." in shown("--method=linear")
    assert "--most_tests The most tests to buy. Default: 8." in shown("--method=examples.own_method:Cheapest")


@pytest.mark.parametrize("name", DATASETS)
def test_every_data_set_has_an_experiment(name, monkeypatch):
    calls = []
    monkeypatch.setattr(train, "start", lambda given, _: calls.append(given) or sys.exit(0))
    monkeypatch.setattr(sys, "argv", ["experiment", "--lambda=0.5"])
    with pytest.raises(SystemExit):
        runpy.run_module(f"experiments.{name}", run_name="__main__")
    assert calls == [{"dataset": name, "lambda": (0.5,)}]
