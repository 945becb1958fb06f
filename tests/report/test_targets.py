"""Whole reports on numbers, on risks from tests that nobody ordered, and on open answers."""

import dataclasses
import html
import re

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.problem.scores import amount
from cwcf_jax.report import measures, stories
from cwcf_jax.report.paths import Paths

pytestmark = pytest.mark.slow
ROWS = 400
QUICK = {"method": "cascade", "folds": 2, "verbose": False}


@dataclasses.dataclass(frozen=True)
class Risk(cwcf.GreedyModel):
    """Orders the second column unless the first is far from its mean."""

    def predict(self, case):
        risk = 1 / (1 + np.exp(-np.where(case.known, np.nan_to_num(case.values), 0) @ [1, 3]))
        return np.stack([1 - risk, risk], axis=1)

    def acquire(self, case, lambda_):
        return np.outer(1.2 - np.abs(case.values[:, 0]), [0, 1])


class Known(cwcf.methods.Method):
    losses = ("log",)
    obeys = ("not_ordered",)

    def fit(self, task, context):
        yield Risk()


def words(run, folder):
    run.report(folder / "report.html")
    body = (folder / "report.html").read_text("utf-8").partition("<body")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def percent(share):
    return f"{100 * share:.1f} %"


def test_numbers_are_reported_in_their_own_unit_with_their_intervals(tmp_path):
    a, b, noise = np.random.default_rng(0).normal(size=(3, ROWS))
    table = {"a": a, "b": b, "<i>days": 500 + 100 * a + 40 * noise}
    run = cwcf.train(table, "<i>days", lambda_=0.01, **QUICK)
    page, test = words(run, tmp_path), run.chosen["test"]
    assert 30 < test["rmse"] < 60 and f"{test['rmse']:.4g} root mean squared error" in page
    assert f"<i>days All 100.0 % {percent(test['coverage'])} {measures.quantity(test['interval_width'])}" in page
    assert all(part in page for part in ("Predicted against true", "Order a", "(made up)", "best fixed panel"))
    assert "ccuracy" not in page and "estimates." not in page
    assert np.mean(run.test_predictions["loss"]) == pytest.approx(test["loss"])


def test_under_not_ordered_the_figures_are_weighted_estimates(tmp_path):
    random = np.random.default_rng(0)
    age, lactate = random.normal(size=(2, ROWS))
    died = random.random(ROWS) < 1 / (1 + np.exp(-age - 3 * lactate))
    lactate[random.random(ROWS) > np.where(age > 0, 0.9, 0.4)] = np.nan
    table = {"age": age, "lactate": lactate, "y": np.where(died, "died", "alive")}
    costs = {"age": 0, "lactate": 1}
    run = cwcf.train(table, "y", costs=costs, loss="log", missing="not_ordered", lambda_=0.01, method=Known())
    page, test, weights = words(run, tmp_path), run.chosen["test"], np.array(run.test_predictions["weight"])
    assert not weights.all() and f"rest on {weights.sum() ** 2 / (weights @ weights):.0f} effective rows" in page
    assert "biased if the orders depended on something that is not in the table" in page
    assert f"{test['log_loss']:.3f} log loss" in page and f"{test['auroc']:.3f} AUROC" in page
    assert abs(np.mean(run.test_predictions["cost"]) - test["mean_cost"]) > 0.001
    assert f"lactate 1.00 {percent(test['mean_cost'])}" in page
    assert f"is {percent(test['calibration_error'])}, sampling noise" in page
    assert "a probability of" in page and "blank" not in page


def test_a_cascade_of_open_answers_follows_each_cases_price_and_shows_no_answer(tmp_path):
    random = np.random.default_rng(0)
    hard, tokens = random.random(ROWS), random.integers(50, 900, ROWS)
    table = {"tokens": tokens, "ease": random.normal(-hard, 0.2), "y": [f"secret{row}" for row in range(ROWS)]}
    for name, skill in (("small", 0.6), ("large", 0.9)):
        table[name] = [f"secret{row}" + name * bool(hard[row] > skill) for row in range(ROWS)]
    prices = tmp_path / "prices.csv"
    prices.write_text("feature,cost,per,seconds\ntokens,0,,\nease,0,,\nsmall,0.001,tokens,1\nlarge,0.01,tokens,4\n")
    run = cwcf.train(table, "y", costs=prices, lambda_=0.001, **QUICK)
    page, test, rows = words(run, tmp_path), run.chosen["test"], np.array(run.test_predictions["row"]) - 1
    assert "secret" not in (tmp_path / "report.html").read_text("utf-8")
    assert f"large alone {amount(0.01 * tokens[rows].mean())} {percent(np.mean(hard[rows] <= 0.9))}" in page
    assert f"{test['median_seconds']:.4g} s median time 95th percentile {test['p95_seconds']:.4g} s" in page
    assert all(part in page for part in ("Who is asked after whom", "0.01 × tokens", "answer 1", "returns the answer"))
    real = stories.real(Paths(run.policy._saved, run._dataset.splits["test"]))
    assert real[-1].title == "A mistake" and "secret" not in repr(real)
