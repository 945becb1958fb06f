"""Stored runs, sweeps and estimators name settings that have since become constants."""

import json
import pickle

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax import CostlyClassifier, CwcfError
from cwcf_jax.cli import flags, train
from cwcf_jax.methods import AUTO, DQN, Frontier, Joint
from cwcf_jax.studies.sweep import grid
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.launch import Launch
from cwcf_jax.training.run_folder import RunFolder
from tests.helpers import SMALL_FRONTIER


def method_of(*arguments):
    given = train.parse(["--dataset=cube", *arguments])
    return Launch(given).method_of(RunConfig.from_flags(given), given)


def test_the_fixed_value_is_dropped_and_another_is_refused():
    assert method_of("--method=dqn", "--eta_start=0.5", "--discount=1", "--min_learning_rate=1e-07") == DQN()
    assert method_of("--method=joint", "--return_steps=4", "--epsilon_end=0.1") == Joint()
    assert method_of("--epsilon=0.1", "--gain_label_share=0.7") == Frontier()
    for flag in ("--eta_start=0.3", "--discount=0.9"):
        with pytest.raises(CwcfError, match=f"{flag.partition('=')[0]} must be .*no longer a setting"):
            method_of("--method=dqn", flag)
    assert "eta_start" not in flags.describe(DQN)


def test_another_method_keeps_its_setting_of_that_name():
    assert method_of("--method=dqn", "--epsilon_end=0.2") == DQN(epsilon_end=0.2)


def test_a_folder_resumes_only_if_its_run_had_the_fixed_value(tmp_path):
    def claim(eta_start):
        record = {"format": 1, "config": {"eta_start": eta_start}, "given": ["eta_start"], "data": {}}
        (tmp_path / "run.json").write_text(json.dumps(record))
        then = {"balanced": False, "group_copies": False, "least_rows": 1, "scaling": "standard", "loss": "error"}
        config = RunConfig(dataset="cube", votes=False, cluster_categories=False, **then)
        with RunFolder(tmp_path).claim(config.as_flags(changes_result=True), [], DQN.field_defaults(), {}):
            return True

    assert claim(0.5)
    with pytest.raises(CwcfError, match=r"--eta_start was 0\.3"):
        claim(0.3)


@pytest.mark.parametrize("flag", [{"ramp": 0}, {"smoothness": 2.2}])
def test_a_new_run_is_refused_a_setting_that_is_gone(flag):
    with pytest.raises(CwcfError, match=f"--{next(iter(flag))} is no longer a setting"):
        cwcf.train(dataset="wine", verbose=False, **flag)


@pytest.mark.slow
def test_an_estimator_that_holds_the_former_defaults_fits_again():
    method = Frontier(steps=2, **SMALL_FRONTIER)
    vars(method).update(ramp=2.0, cliffs=True, smoothness=AUTO)
    assert CostlyClassifier(method=method).fit(np.eye(40)[:, :4], np.arange(40) % 2).classes_.tolist() == [0, 1]


def test_a_sweeps_folders_keep_their_names():
    """The names are those that the last release gave."""
    runs = grid.expand({"dataset": "cube", "method": ["dqn", "lasso"], "eta_start": 0.5})
    assert [run.name for run in runs] == ["cube-dqn-seed0-e2b2bad6", "cube-lasso-seed0-d65794fd"]


@pytest.mark.parametrize("stored_in", ["method", "options"])
def test_an_estimator_with_another_value_opens_and_refuses_to_fit_again(stored_in):
    estimator = CostlyClassifier(method=DQN(), options={})
    (vars(estimator.method) if stored_in == "method" else estimator.options)["eta_start"] = 0.3
    opened = pickle.loads(pickle.dumps(estimator))
    with pytest.raises(CwcfError, match=r"--eta_start must be 0\.5"):
        opened.fit(np.eye(40), np.arange(40) % 2)
