"""`cwcf monitor` on a policy that needs no training: it buys a marker, and a scan while it is in doubt."""

import dataclasses
import functools
import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from cwcf_jax import GreedyModel, Policy
from cwcf_jax.cli import main
from cwcf_jax.data.dataset import Dataset, Split
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.quantity import DATE, Quantity
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.problem.schema import Schema
from cwcf_jax.runtime import expectations, significance, storage
from cwcf_jax.runtime.promises import Promise
from cwcf_jax.runtime.replay import Conditions
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.training import expected

COLUMNS = ("age", "marker", "scan")
PROBLEM = Problem(COLUMNS, tuple(Test(n, (n,), p) for n, p in zip(COLUMNS, (0, 1, 5), strict=True)), ("well", "ill"))
SCALING = Scaling(np.zeros(3, "f"), np.ones(3, "f"))
LAMBDAS = (0.01, 0.04)


@dataclasses.dataclass(frozen=True)
class Doubting(GreedyModel):
    def lambda_range(self):
        return 0.001, 1.0

    def predict(self, case):
        odds = np.nan_to_num(np.where(case.known, case.values, 0)) @ np.array([0, 1.5, 3])
        return np.stack([0 * odds, odds], axis=1)

    def acquire(self, case, lambda_):
        doubt = 1 / (1 + np.exp(np.abs(self.predict(case)[:, 1:])))
        return doubt * np.array([0, 1, 0.9]) - np.reshape(lambda_, (-1, 1)) * case.prices


def draw(count, seed, ill=0.5):
    random = np.random.default_rng(seed)
    labels = (random.random(count) < ill).astype(np.int32)
    return (random.normal(size=(count, 3)) + np.outer(labels - 0.5, [0, 1.5, 3])).astype("f"), labels


def trained(values, labels, problem=PROBLEM, schema=None, **extras):
    """The rows serve as training rows, and their halves as the test and the validation rows."""
    rows = Split(values, labels, 0 * labels, np.arange(len(labels)), **extras)
    splits = {"train": rows, "test": rows.head(len(rows) // 2), "validation": rows.take(slice(len(rows) // 2, None))}
    saved = SavedPolicy(problem, SCALING, {LAMBDAS: Doubting()}, schema or Schema(), LAMBDAS[0])
    dataset = Dataset(problem, SCALING, splits, rows.source_rows, "", saved.schema)
    return dataclasses.replace(saved, expected=expected.of(saved, dataset, [{"lambda": one} for one in LAMBDAS]))


def served(saved, values, labels, declares_gaps=False, **terms):
    lines = []
    for row, label in zip(values.tolist(), labels, strict=True):
        case = {name: value for name, value in zip(COLUMNS, row, strict=True) if value == value}
        terms |= {"unavailable": set(COLUMNS) - case.keys()} if declares_gaps else {}
        line = json.loads(Policy(saved).classify(case.get, **terms).to_json())
        lines.append(line | {"label": PROBLEM.classes[label]})
    return lines


@functools.cache
def plain():
    return trained(*draw(1200, 0))


@functools.cache
def usual():
    return served(plain(), *draw(600, 1))


class Said(NamedTuple):
    status: int
    alarms: set[str]
    text: str


@pytest.fixture
def monitor(tmp_path, capsys):
    def run(lines, *flags, saved=None):
        storage.write(tmp_path / "policy.npz", saved or plain())
        (tmp_path / "log").write_text("".join(json.dumps(line) + "\n" for line in lines))
        status = 0
        try:
            main(["monitor", f"--model={tmp_path}", f"--logs={tmp_path / 'log'}", *flags])
        except SystemExit as stopped:
            status = stopped.code
        text = "".join(capsys.readouterr())
        assert ("no alarm" in text) == (status == 0)
        return Said(status, set(re.findall(r"^alarm: (.*?): expected", text, re.MULTILINE)), text)

    return run


@pytest.mark.parametrize(
    "terms", [{}, {"lambda_": 0.03}, {"prices": {"scan": 5.5}}, {"stakes": 2}, {"budget": 100}, {"explore": 1}]
)
def test_a_paid_test_is_compared_under_any_terms_that_bought_enough(monitor, terms):
    values, labels = draw(120, 2)
    assert monitor(served(plain(), values, labels, **terms)).status == 0
    drifted = monitor(served(plain(), values + np.array([0, 0, 2]), labels, **terms))
    assert "column 'scan'" in drifted.alarms and "column 'marker'" not in drifted.alarms


def test_what_cannot_be_compared_is_an_error_until_rows_are_given(monitor, tmp_path):
    lines = usual()[:200] + served(plain(), *draw(200, 3), budget=1) + served(plain(), *draw(200, 4), stakes=0.15)
    said = monitor(lines)
    assert said.status == 1 and "lack values that the policy needs" in said.text
    assert "No alarm" not in (tmp_path / "log.monitor.html").read_text()
    np.savez(tmp_path / "rows.npz", **dict(zip(COLUMNS, draw(800, 5)[0].T, strict=True)))
    said = monitor(lines, f"--data={tmp_path / 'rows.npz'}")
    assert said.status == 0 and "600 were compared in full" in said.text
    assert (
        "would overwrite an input"
        in monitor(lines, *(f"--{f}={tmp_path / 'rows.npz'}" for f in ("data", "output"))).text
    )


def test_an_exports_lines_are_compared_with_the_run_or_the_export(monitor):
    export = plain().capped(50).repriced({"scan": 4})
    lines = served(export, *draw(150, 3))
    assert monitor(lines).status == monitor(lines, saved=export).status == monitor(usual(), saved=export).status == 0


def test_under_a_floor_a_budget_is_compared_only_with_rows_and_a_lost_positive_is_an_alarm(monitor, tmp_path):
    saved = trained(*draw(1200, 0), PROBLEM.with_target(positive=1))
    saved = dataclasses.replace(saved, promise=Promise(LAMBDAS[0], True, sensitivity=0.9))
    lines = served(saved, *draw(150, 3), budget=3, prices={"marker": 2})
    said = monitor(lines, saved=saved)
    assert said.status == 1 and "the sensitivity floor referred or flagged" in said.text
    np.savez(tmp_path / "rows.npz", **dict(zip(COLUMNS, draw(800, 5)[0].T, strict=True)))
    assert "150 were compared in full" in monitor(lines, f"--data={tmp_path / 'rows.npz'}", saved=saved).text
    lost = [line | ({} if number % 4 else {"label": "ill"}) for number, line in enumerate(usual())]
    assert "errors 'missed positives'" in monitor(lost, saved=saved).alarms


def test_bills_above_a_promised_mean_budget_are_an_alarm(monitor):
    mean = np.mean([line["cost"] for line in usual()])
    kept, broken = ([line | {"promise": {"mean_budget": share * mean}} for line in usual()] for share in (1, 0.8))
    assert monitor(kept).status == 0 and monitor(broken).alarms == {"spend 'mean budget'"}


def test_a_test_that_no_reference_buys_is_not_passed(monitor):
    values, labels = draw(1200, 0)
    rows = expectations.Rows(values, labels, np.ones(1200), np.arange(1200))
    frugal = dataclasses.replace(plain(), models={(0.001, 0.2): Doubting()})
    way = Conditions(0.2)
    stored = expectations.Expectations({}, {way: expectations.summarise(frugal, way, rows)}).to_json()
    frugal = dataclasses.replace(frugal, expected=stored)
    said = monitor(served(frugal, *draw(200, 3)), saved=frugal)
    assert said.status == 1 and "bought 'scan', which the policy mostly does without" in said.text


def test_a_few_stray_lines_are_noted_many_are_an_error_and_order_never_matters(monitor):
    strays = [usual()[0] | {"policy": "other"}, *served(plain(), *draw(2, 3), lambda_=0.04)]
    said = monitor(strays + usual())
    assert said.status == 0 and "1 lines are of another policy" in said.text and "2 lines under assorted" in said.text
    assert monitor((strays + usual())[::-1]) == said
    assert monitor(usual() + strays[:1] * 20).status == 1
    assert "too few to compare" in monitor(usual()[:10]).text


def test_an_outage_and_a_blank_column_are_alarms(monitor):
    values, labels = draw(60, 3)
    assert "outage 'scan'" in monitor(usual() + served(plain(), values, labels, unavailable="scan")).alarms
    gappy = draw(1200, 0)
    gappy[0][::50] = np.nan
    saved = trained(*gappy, dataclasses.replace(PROBLEM, has_gaps=True))
    values[:, 2] = np.nan
    assert "blank 'scan'" in monitor(served(saved, values, labels), saved=saved).alarms


@pytest.mark.parametrize("declares_gaps", [False, True])
def test_usual_gaps_are_no_outage_whether_or_not_they_are_known_beforehand(monitor, declares_gaps):
    def with_gaps(count, seed, share):
        values, labels = draw(count, seed)
        values[:, 1:][np.random.default_rng(seed + 9).random((count, 2)) < share] = np.nan
        return values, labels

    saved = trained(*with_gaps(1200, 0, 0.3), dataclasses.replace(PROBLEM, has_gaps=True, missing="unavailable"))
    assert monitor(served(saved, *with_gaps(300, 1, 0.3), declares_gaps), saved=saved).status == 0
    assert "blank 'marker'" in monitor(served(saved, *with_gaps(100, 1, 0.8), declares_gaps), saved=saved).alarms


def test_dates_weights_and_groups_raise_no_false_alarm(monitor):
    values, labels = draw(1200, 0)
    dated = trained(values, labels, schema=Schema({"age": Quantity(DATE, range=(-4, 4), fences=(-9, 9))}))
    assert monitor([line | {"free": {"age": "2031-01-01"}} for line in usual()], saved=dated).status == 0

    rare = served(plain(), *draw(400, 1, ill=0.1))
    assert monitor(rare).status == 2
    assert monitor(rare, saved=trained(values, labels, weights=9.0 - 8 * labels)).status == 0

    groups = np.arange(1200) // 20
    assert monitor(usual(), saved=trained(values[groups], labels[groups])).status == 2
    grouped = trained(values[groups], labels[groups], groups=groups)
    assert monitor(usual(), saved=grouped).status == 0
    assert monitor(usual()[:30] * 20, saved=grouped).status == 0


@pytest.mark.parametrize("side", [-1, 1])
def test_ties_hide_no_drift(monitor, side):
    values, labels = draw(1200, 0)
    values[:, 0] = np.where(values[:, 0] > 1.2, side * values[:, 0], 0)

    def lines(threshold, factor=1):
        ages = (line["free"]["age"] for line in usual())
        return [
            line | {"free": {"age": side * factor * age * (age > threshold)}}
            for line, age in zip(usual(), ages, strict=True)
        ]

    saved = trained(values, labels)
    assert monitor(lines(1.2), saved=saved).status == 0
    assert monitor(lines(0), saved=saved).alarms == monitor(lines(1.2, 3), saved=saved).alarms == {"column 'age'"}


def test_labels_after_some_answers_only_give_the_right_verdict(monitor):
    values, labels = draw(1200, 0, ill=0.1)
    saved = trained(values, labels)
    lines = served(saved, *draw(600, 1, ill=0.1))

    def labelled(lines, kept):
        return [line | ({} if kept(number, line) else {"label": np.nan}) for number, line in enumerate(lines)]

    said = monitor(labelled(lines, lambda _, line: line["prediction"] == "ill"), saved=saved)
    assert said.status == 0 and "errors after the answer 'well' were not compared" in said.text
    assert monitor(labelled(lines, lambda n, line: line["prediction"] == "ill" or n % 10 == 0), saved=saved).status == 0
    missing = [line | ({"label": "ill"} if number % 6 == 0 else {}) for number, line in enumerate(lines)]
    said = monitor(labelled(missing, lambda _, line: line["prediction"] == "well"), saved=saved)
    assert said.alarms == {"errors \"error rate after the answer 'well'\""}
    said = monitor(labelled(missing, lambda _, line: line["label"] == "ill"), saved=saved)
    assert said.status == 1 and "every label is 'ill'" in said.text


def test_neither_the_policy_nor_the_page_gives_a_value_away(monitor, tmp_path):
    values, labels = draw(1200, 0)
    values[:, 0] = np.where(values[:, 0] > 1.2, values[:, 0].round(2), 0)
    saved = trained(values, labels, schema=Schema({"age": Quantity(range=(0, 4), fences=(-9, 9))}))
    edges = [cell.edges for cell in expectations.Expectations.from_json(saved, saved.expected).columns.values()]
    assert min(map(len, edges)) >= 7
    # Every value moves, but for the tie, and no edge follows.
    moved = trained(values * np.float32(1.00001), labels)
    assert edges == [cell.edges for cell in expectations.Expectations.from_json(moved, moved.expected).columns.values()]

    said = monitor([line | {"free": {"age": 31337}} for line in usual()], saved=saved)
    assert "31337" in said.text and "31337" not in (tmp_path / "log.monitor.html").read_text()


def test_the_expectations_of_format_2_are_still_used(monitor):
    saved = storage.read(Path(__file__).parents[1] / "samples/format2/cascade.npz")
    stored = expectations.Expectations.from_json(saved, saved.expected)
    assert stored.summaries and all(one.cases > 0 and not one.answers for one in stored.summaries.values())

    old = {}
    for lambda_, entry in plain().expected.items():
        old[lambda_] = {key: entry[key] for key in ("cases", "cells", "purchases", "spend", "errors")}
        old[lambda_]["cells"] = entry["cells"] | {"age": {"": {"edges": [0.0], "counts": [600, 600, 0]}}}
    saved = dataclasses.replace(plain(), expected=old)
    assert monitor(usual(), saved=saved).status == 0
    drifted = [line | {"free": {"age": 1}, "label": "ill"} for line in usual()]
    assert monitor(drifted, saved=saved).alarms == {"column 'age'", "errors 'error rate'"}


@pytest.mark.parametrize("damage", [{"budget": "6"}, {"stakes": -1}, {"prices": {"scan": 5}}, {"unavailable": [[]]}])
def test_damaged_terms_are_named(monitor, damage):
    said = monitor([usual()[0], usual()[1] | damage])
    assert said.status == 1 and "line 2: its " in said.text


def test_unknown_cases_fill_the_bins_that_lack_most():
    old, new = np.array([50.0, 25, 25, 0]), np.array([0.0, 20, 5, 1])
    assert significance.filled(old, new, 10) == pytest.approx([10, 20, 5, 1])
    assert significance.filled(old, new, 25) == pytest.approx([20, 20, 10, 1])
    assert significance.filled(old, new, 375) == pytest.approx([200, 100, 100, 1])


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_a_rise_is_no_more_often_significant_than_its_p_value_says(share):
    counts = np.random.default_rng(0).binomial([600, 25], share, (3000, 2))
    found = [significance.rise_p_value((600, old, old), (25, new, new), 1) for old, new in counts.tolist()]
    assert np.mean(np.array(found) < 0.01) < 0.013
