"""The sensitivity floor, on made-up scores whose true sensitivity is known."""

import dataclasses
import json

import numpy as np
import pytest
from scipy import stats

import cwcf_jax as cwcf
from cwcf_jax import methods
from cwcf_jax.cli import main
from cwcf_jax.data.dataset import Table, cut
from cwcf_jax.problem.problem import Problem
from cwcf_jax.training import floor, loading, planning, trainer
from cwcf_jax.training.cache import Cache
from cwcf_jax.training.launch import Launch
from tests.clinic import PRICES, patients, write

SHIFT = 2.0


@dataclasses.dataclass(frozen=True)
class Threshold(cwcf.GreedyModel):
    limit: float

    def predict(self, case):
        return np.stack([0 * case.values[:, 0], case.values[:, 0] - self.limit], axis=1)

    def acquire(self, case, lambda_):
        return 0 * case.prices


class Tilting(methods.Method):
    obeys = ("sensitivity",)

    def fit(self, task, context):
        return (methods.Candidate(Threshold(0.5 - np.log(tilt) / 3), tilt=tilt) for tilt in task.tilts)


class Drawn(Cache):
    def __init__(self, seed, validation):
        super().__init__()
        self._random, self._validation = np.random.RandomState(seed), validation

    def data(self, run, *_):
        labels = np.arange(320 + self._validation) % 2
        values = (self._random.normal(size=len(labels)) + SHIFT * labels)[:, None]
        problem = Problem.one_test_per_column(["score"], ("well", "ill"), [0])
        return loading.prepare(run, Table(problem, values, labels, cut(np.arange(len(labels)), 300, self._validation)))


def certify(seed, validation):
    given = {"dataset": "cube", "lambda": (0.01,), "sensitivity": 0.9, "positive": "ill"}
    with planning.plan(Launch(given, Tilting(), needs_folder=False), [], Drawn(seed, validation)) as plan:
        run = trainer.carry_out(plan)
    saved = run.policy._saved
    return run, stats.norm.sf(saved.scaling.invert(np.array([saved.serving(None)[0].limit]))[0] - SHIFT)


@pytest.mark.slow
def test_a_certified_floor_is_truly_missed_no_more_often_than_the_confidence_allows():
    runs, truths = zip(*(certify(seed, 300) for seed in range(200)), strict=True)
    assert all(run.result["chosen"]["met"] and run.result["chosen"]["guarantee"] == "exact" for run in runs)
    assert np.mean(np.array(truths) < 0.9) <= 0.1
    assert np.mean(truths) < 0.96  # It does not get there by flagging everyone.


def test_too_few_positives_claim_nothing_and_are_told_how_many_are_needed():
    run, _ = certify(0, 30)
    assert (run.result["chosen"]["met"], run.result["chosen"]["guarantee"]) == (False, None)
    assert "at least 22 held-out rows of that class, and there are 15" in run.warnings[0]


def test_the_count_that_is_needed_is_the_least_that_passes():
    assert floor.positives_needed(0.95, 0.9) == 45
    assert [floor.is_certified(*counts, 0.95, 0.9) for counts in ((0, 44), (0, 45), (1, 76), (1, 77))] == [0, 1, 0, 1]


@pytest.mark.slow
def test_every_rule_at_once_on_a_small_table(tmp_path, capsys, optimised):
    prices = (
        PRICES.replace("discounted_cost", "discounted_cost,requires").replace(",\n", ",,\n").replace(".5\n", ".5,\n")
    )
    costs = write(tmp_path / "prices.csv", prices.replace("blood,18\n", "blood,18,Sodium; smoker\n"))
    flags = [
        f"--data={write(tmp_path / 'a.csv', patients(400))}",
        "--label=diagnosis",
        f"--costs={costs}",
        "--steps=300",
    ]
    flags += ["--rounds=2", "--refer_cost=0.3", "--sensitivity=0.95", "--positive=ILL", "--lambda=0.001,0.003"]
    main(["train", *flags, "--width=16", "--devices=1", f"--workdir={tmp_path / 'run'}"])
    result, page = json.loads((tmp_path / "run/result.json").read_text()), (tmp_path / "run/report.html").read_text()
    assert (result["chosen"]["met"], result["chosen"]["guarantee"]) == (True, "approximate")
    assert all(
        point["validation"]["sensitivity"] > 0.95 and point["test"]["mean_rounds"] <= 2 for point in result["points"]
    )
    assert cwcf.Policy.load(tmp_path / "run").tests[4].requires == ("blood panel", "smoker")
    assert "sensitivity" in capsys.readouterr().out
    for words in (
        "guarantee is approximate",
        "further round is worth",
        "positive predictive value",
        "cross-validated",
        "Referred",
    ):
        assert words in page


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--sensitivity=0.9"], "needs --positive"),
        (["--positive=7"], "--positive=7 is not a class"),
        (["--method=lasso", "--rounds=2"], "cannot be trained under --rounds; these can: frontier, protocol"),
        (["--method=joint", "--refer_cost=0.2"], "cannot be trained under --refer_cost"),
        (["--method=retrace", "--sensitivity=0.9", "--positive=1"], "cannot be trained under --sensitivity"),
    ],
)
def test_a_rule_that_cannot_be_kept_is_refused(refusal, tmp_path, flags, cause):
    assert cause in refusal("train", "--dataset=wine", f"--workdir={tmp_path}", *flags)
