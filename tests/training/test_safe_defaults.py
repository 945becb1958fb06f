"""What a run does by default about its curve, a dominant class, its promise and its files."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax import methods
from cwcf_jax.cli import main
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Rules
from cwcf_jax.problem.scores import Record
from cwcf_jax.runtime import onnx_export
from cwcf_jax.training import schedule
from cwcf_jax.training.evaluation import ScoredModel
from cwcf_jax.training.stand_ins import Curve
from tests.helpers import random_policy, random_problem

RULES = Rules(Problem.one_test_per_column("x", (0, 1)))


@dataclasses.dataclass(frozen=True)
class Buying(cwcf.GreedyModel):
    """Buys so many tests, and answers by the sum of what it has bought."""

    count: int

    def predict(self, case):
        total = np.where(case.known, case.values, 0)[:, ~case.rules.free].sum(axis=1)
        return np.stack([0 * total, total], axis=1)

    def acquire(self, case, lambda_):
        return 0 * case.prices + ((case.paid & ~case.rules.free).sum(axis=1, keepdims=True) < self.count)


@dataclasses.dataclass(frozen=True)
class Fixed(methods.Method):
    counts: tuple[int, ...] = (1,)  # for each λ

    def fit(self, task, context):
        for lambda_, count in zip(task.lambdas, self.counts * len(task.lambdas), strict=False):
            yield methods.Candidate(Buying(count), lambdas=(lambda_,))


class Keeping(Buying):
    holds_rows = True


def table(share=0.5, rows=600):
    random = np.random.default_rng(0)
    ill = random.random(rows) < share
    return {name: random.normal(size=rows) + 2 * ill - 1 for name in "abc"} | {"y": ill.astype(int)}


def scored(points):
    """A model with an error rate and a spend at each λ."""

    def play(split, lambda_):
        error, spend = points[lambda_]
        return Record(np.zeros(100, int), 1 * (np.arange(100) < 100 * error), np.full(100, spend), np.zeros(100))

    return ScoredModel(Buying(0), RULES, play)


@pytest.mark.parametrize("seed", range(20))
def test_spend_never_rises_with_lambda_and_no_point_loses_to_the_guess(seed):
    random, lambdas = np.random.default_rng(seed), (0.001, 0.003, 0.01, 0.03, 0.1)
    points = {value: (random.uniform(0, 0.45), random.uniform(0, 10)) for value in lambdas}
    curve = Curve.of({lambdas: scored(points)}, scored(dict.fromkeys((0.0, *lambdas), (0.3, 0.0))))
    scores = [curve.outcome(value, ["validation"])["validation"] for value in lambdas]
    assert (np.diff([score["mean_cost"] for score in scores]) <= 1e-9).all()
    assert max(score["objective"] for score in scores) <= 0.3 + 1e-9


def test_a_curve_that_is_in_order_is_left_alone():
    points = {0.001: (0.05, 9.0), 0.01: (0.1, 4.0), 0.1: (0.15, 1.0)}
    assert Curve.of({tuple(points): scored(points)}, scored({0.0: (0.3, 0.0)})).stand_ins == ()


def test_the_guess_reads_the_free_columns_and_a_stand_in_survives_saving(tmp_path):
    costs, lambdas = {"a": 0, "b": 1, "c": 1}, (1e-4, 1e-3, 1.0)
    run = cwcf.train(table(), "y", costs=costs, lambda_=lambdas, method=Fixed((0, 2, 1)), verbose=False)
    lowest, middle, highest = run.result["points"]
    assert (lowest["stand_in"], highest["guess"]) == (1e-3, True) and highest["test"]["accuracy"] > 0.78
    run.policy.save(tmp_path / "policy.npz")
    spends = [cwcf.Policy.load(tmp_path).predict(table(), value).cost.mean() for value in lambdas]
    assert spends == [2, 2, 0] and "stand_in" not in middle
    assert onnx_export.export(dataclasses.replace(run.policy._saved, chosen_lambda=1.0))  # onnxruntime has agreed


@pytest.mark.parametrize(
    ("share", "flags", "is_balanced"),
    [
        (0.1, {}, True),
        (0.2, {}, False),
        (0.1, {"balanced": False}, False),
        (0.1, {"lambda_": 0.01}, False),
        (0.1, {"error_costs": [[0, 1], [1, 0]]}, False),
    ],
)
def test_a_dominant_class_is_weighed_down_unless_the_user_has_said_what_counts(recwarn, share, flags, is_balanced):
    run = cwcf.train(table(share), "y", method=Fixed(), verbose=False, **flags)
    costs = run.policy._saved.problem.error_matrix
    assert (costs[1, 0] > 5 * costs[0, 1]) == is_balanced == run.result.get("balanced", False)
    for said in (run.result["warnings"], [str(warning.message) for warning in recwarn]):
        assert any("--nobalanced" in line for line in said) == is_balanced


def test_the_temperature_is_fitted_to_the_deployed_logits_and_their_weights():
    random, (model,) = np.random.default_rng(0), random_policy(random_problem(0)).models.values()
    margins = random.normal(0, 2, 8000)
    labels = 1 * (random.random(8000) < 1 / (1 + np.exp(-margins)))
    weights = 1.0 * (np.arange(8000) < 4000)
    logits = np.stack([0 * margins, margins * np.where(weights, 3, 0.2)], axis=1)
    record = Record(labels, labels, margins, margins, logits, weights=weights)
    assert methods.Frontier().calibrated(model, record).temperature == pytest.approx(3, rel=0.1)


def test_under_folds_the_kept_evaluation_has_the_least_softened_objective():
    def record(update, objective, softened):
        score = {"objective": objective}
        return {"update": update, "softened": softened, "train": score, "validation": score}

    assert schedule.best(schedule.pooled([record(1, 0.1, 0.3), record(2, 0.2, 0.25)]))["update"] == 2


def test_a_run_can_be_pickled():
    run = cwcf.train(table(), "y", lambda_=0.01, method=Fixed(), verbose=False)
    copy = pickle.loads(pickle.dumps(run))
    assert (copy.result, copy.test_predictions) == (run.result, run.test_predictions)
    assert copy.policy.predict(table()).tests == run.policy.predict(table()).tests


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = table(rows=200) | {"copy": table(rows=200)["y"]}
    np.savetxt("table.csv", np.transpose(list(columns.values())), "%g", ",", header=",".join(columns), comments="")
    (tmp_path / "prices.csv").write_text("feature,cost\na,1\nb,1\nc,1\ncopy,1\n")
    return ["--data=table.csv", "--label=y", "--costs=prices.csv", "--method=lasso", "--lambda=1e-5", "--noreport"]


def test_a_run_that_misses_its_promise_keeps_its_folder_and_exits_with_3(files, tmp_path):
    for _ in ("trained", "already complete"):
        with pytest.raises(SystemExit) as stopped:
            main(["train", *files, "--mean_budget=0.5", "--workdir=run"])
        assert stopped.value.code == 3
    about_the_data, about_the_result = json.loads((tmp_path / "run/result.json").read_text())["warnings"]
    assert "gives the label away" in about_the_data and "cannot be met" in about_the_result
    with pytest.warns(UserWarning, match="a mean budget of 0.5, and did not meet that"):
        assert not cwcf.Policy.load("run").promise.met


def test_no_command_writes_over_an_input(files, tmp_path, refusal):
    main(["train", *files, "--workdir=run"])
    (tmp_path / "link.csv").symlink_to("prices.csv")
    (tmp_path / "my.flags").write_text("--model=run\n")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    rows = ["--model=run", "--costs=prices.csv", "--data=table.csv"]
    for command in (
        ["predict", *rows, "--output=link.csv"],
        ["evaluate", *rows, "--output=run/result.json"],
        ["export", "--flagfile", "my.flags", "--output=my.flags"],
        ["export", "--model=run", "--output=a", "--onnx=./a"],
        ["ask", *rows[:2], "--state=prices.csv"],
        ["train", *files, "--data=run/test_predictions.csv", "--workdir=run"],
    ):
        line = refusal(*command)
        assert "overwrite an input" in line or "the same file" in line
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_policy_that_holds_rows_leaves_only_when_asked_to(tmp_path, refusal):
    policy = cwcf.Policy(dataclasses.replace(random_policy(RULES.problem), models={(0.01,): Keeping(1)}))
    with pytest.raises(cwcf.CwcfError, match="with_rows=True"):
        policy.save(tmp_path / "policy.npz")
    policy.save(tmp_path / "policy.npz", with_rows=True)
    command = "export", f"--model={tmp_path}", f"--output={tmp_path}/shared.npz"
    assert "--with_rows" in refusal(*command) and not (tmp_path / "shared.npz").exists()
    main([*command, "--with_rows"])
    assert cwcf.Policy.load(tmp_path / "shared.npz").lambdas == (0.01,)
