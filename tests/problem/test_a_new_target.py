"""A target that this file alone defines goes through a run, its report, the policy file and a session."""

import dataclasses
import json

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.data.dataset import Table, cut
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.target import Target
from cwcf_jax.training import loading, planning, trainer
from cwcf_jax.training.cache import Cache
from cwcf_jax.training.launch import Launch


@dataclasses.dataclass(frozen=True)
class Number(Target):
    """A belief is a mean and a variance, and an error costs its square."""

    name = "number"
    head_size = 2

    def prior(self, labels, weights):
        mean = np.average(labels, weights=weights)
        return np.array([mean, np.average((labels - mean) ** 2, weights=weights)])

    def risks(self, belief):
        return belief[..., 1:]

    def prediction(self, ending, belief):
        return belief[:, 0]

    def errors(self, record):
        return (record.labels - record.prediction) ** 2

    def scores(self, record, full):
        return {"bias": record.mean(record.prediction - record.labels)}


@dataclasses.dataclass(frozen=True)
class Sum(cwcf.GreedyModel):
    """Least squares on independent columns. Each removes the square of its slope from the variance."""

    intercept: float
    slopes: np.ndarray

    def predict(self, case):
        mean = self.intercept + np.where(case.known, case.values, 0) @ self.slopes
        return np.stack([mean, ~case.known @ self.slopes**2], axis=1)

    def acquire(self, case, lambda_):
        return self.slopes**2 - lambda_ * case.prices


class LeastSquares(cwcf.methods.Method):
    def fit(self, task, context):
        yield Sum(float(task.prior[0]), np.linalg.lstsq(task.train.values, task.train.labels - task.prior[0])[0])


class Numbers(Cache):
    def data(self, run, *_):
        values = np.random.default_rng(0).normal(size=(1000, 3))
        tests = Test("a", ("a",), 0), Test("b", ("b",), 1), Test("c", ("c",), 1)
        table = Table(Problem(("a", "b", "c"), tests, Number()), values, 10 + values @ [1, 2, 0.5], {})
        return loading.prepare(run, dataclasses.replace(table, split_rows=cut(np.arange(1000), 600, 200)))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    given = {"dataset": "cube", "lambda": (0.01, 1.0, 100.0), "mean_budget": 1.5}
    launch = Launch(given | {"workdir": str(tmp_path_factory.mktemp("run"))}, LeastSquares())
    with planning.plan(launch, [], Numbers()) as plan:
        return trainer.carry_out(plan)


def test_the_run_scores_and_chooses_by_it(run):
    scores = {point["lambda"]: point["test"] for point in run.result["points"]}
    assert [scores[value]["mean_cost"] for value in (0.01, 1.0, 100.0)] == [2, 1, 0]
    assert [scores[value]["error_cost"] for value in (0.01, 1.0, 100.0)] == pytest.approx([0, 0.25, 4.25], 0.2, 0.01)
    assert run.chosen["test"]["mean_cost"] == 1 and abs(run.chosen["test"]["bias"]) < 0.1
    assert run.test_predictions["prediction"] == pytest.approx(run.test_predictions["label"], abs=2)


def test_the_report_speaks_of_no_classes(run):
    page = (run.workdir / "report.html").read_text()
    assert "mean error cost" in page and "How often each test is bought" in page
    assert "ccuracy" not in page and "Confusion" not in page


def test_a_stored_policy_answers_with_a_number(run):
    policy, case = cwcf.Policy.load(run.workdir), {"a": 1, "b": 2, "c": 0}
    session = policy.start(known={"a": 1})
    assert session.question.would_change == ()
    decision = policy.resume(session.to_json()).run(case.get)
    assert (decision.label, decision.tests, decision.probabilities) == (pytest.approx(15, abs=0.1), ("b",), {})
    assert decision.effects == {"b": pytest.approx(4, abs=0.2)}
    assert json.loads(decision.to_json())["prediction"] == decision.label
    assert policy.predict({name: [value] for name, value in case.items()}).label.tolist() == [decision.label]
