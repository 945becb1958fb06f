import html
import re
import xml.dom.minidom

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.core.environment import Environment
from cwcf_jax.data.dataset import Dataset, Table, cut
from cwcf_jax.methods.method import Task
from cwcf_jax.problem import scores
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.report import evidence, made_up, page, templates

ROWS = 200


@pytest.fixture(scope="module")
def table():
    """Each row has a birth date and an account of its own, and neither is round."""
    random = np.random.default_rng(0)
    days = 10 * random.choice(1500, ROWS, replace=False) + random.choice([1, 3, 7, 9], ROWS)
    ill = random.random(ROWS) < 0.4
    return {
        "born": (np.datetime64("1970-01-01") + days).astype(str),
        "account": 10 * random.choice(np.arange(1000, 9000), ROWS, replace=False) + 3,
        "age": random.integers(20, 90, ROWS),
        "marker": random.normal(size=ROWS) + 2 * ill,
        "y": np.where(ill, "ill", "well"),
    }


@pytest.fixture(scope="module")
def run(table):
    costs = {"born": 0, "account": 0, "age": 0, "marker": 1}
    return cwcf.train(table, "y", costs=costs, lambda_=0.01, method="cascade", folds=2, verbose=False)


def words(run, path, result, **options):
    page.write(path, run.result | result, run.policy._saved, run._dataset, run._task, run._record, **options)
    body = path.read_text("utf-8").partition("<body")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


@pytest.fixture(scope="module")
def plain(run, tmp_path_factory):
    warnings = ["'born' is <b>odd</b>", "the floor was missed"]
    return words(run, tmp_path_factory.mktemp("report") / "a.html", {"warnings": warnings, "balanced": False})


@pytest.fixture(scope="module")
def with_rows(run, tmp_path_factory):
    result = {"warnings": [], "balanced": True}
    return words(run, tmp_path_factory.mktemp("report") / "a.html", result, rows=True)


def test_every_score_is_that_of_the_test_rows(run, plain):
    test = run.chosen["test"]
    assert test["accuracy"] != run.chosen["validation"]["accuracy"]
    accuracy = f"{100 * test['accuracy']:.1f} %"
    spend = scores.amount(test["mean_cost"])
    assert re.search(r"[\d.]+ % [a-z ]*accuracy", plain)[0] == f"{accuracy} accuracy"
    assert f"λ = 0.01 {spend} {accuracy}" in plain
    assert f"The policy {spend} {100 * test['error_cost']:.1f} %" in plain


def test_real_rows_are_shown_only_when_asked_for(table, plain, with_rows):
    personal = [*table["born"], *map(str, table["account"])]
    assert not [value for value in personal if value in plain]
    assert "(made up)" in plain and "It answers" in plain and "(row " not in plain
    row = int(re.search(r"\(row (\d+)\)", with_rows)[1]) - 1
    assert f"born = {table['born'][row]}" in with_rows and "shows real rows" in with_rows


def test_a_made_up_value_is_nobodys_or_common(run):
    splits = list(run._dataset.as_drawn.splits.values())
    groups = [splits[0].take(slice(first, first + 5)) for first in range(0, 100, 5)]
    values = made_up.cases(run.policy._saved, groups, splits).values
    holders = (values[:, None] == np.concatenate([split.values for split in splits])).sum(axis=1)
    assert not np.isnan(values).any() and ((holders == 0) | (holders >= 5)).all()


def test_warnings_come_first(plain):
    assert "Warning: 'born' is <b>odd</b> Warning: the floor was missed Method cascade" in plain


def test_balanced_classes_lead_with_balanced_accuracy(run, with_rows):
    first = re.search(r"[\d.]+ % [a-z ]*accuracy", with_rows)[0]
    assert first == f"{100 * run.chosen['test']['balanced_accuracy']:.1f} % balanced accuracy"


def test_the_panel_is_the_best_single_test_where_cheap_ones_would_crowd_it_out():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=500)
    values = random.normal(size=(500, 3)) + np.outer(labels, [1.2, 1.2, 8])
    tests = Test("a", ("a",), 0.3), Test("b", ("b",), 0.3), Test("dear", ("dear",), 10.1)
    problem = Problem(("a", "b", "dear"), tests, (0, 1))
    dataset = Dataset.from_table(Table(problem, values, labels, cut(np.arange(500), 300, 50)))
    task = Task(Environment(problem), dataset.splits["train"], (0.01,))
    truth = dataset.splits["test"].labels
    found = evidence.against_a_panel(dataset, task, scores.Record(truth, truth, np.full(150, 10.1), truth), 0)
    assert (found.panel, found.further, found.error_cost) == (["dear"], [], 0)


def test_characters_that_xml_forbids_do_not_break_a_drawing():
    line = "a\x00\x0b\x1f\ud800\ufffe\uffff<\U0001f600"
    box = {"x": 0, "y": 0, "width": 1, "height": 1, "parent": None, "is_answer": True, "lines": [(line, False)]}
    drawing = templates.render("flowchart.svg", {}, boxes=[box], size=(9, 9), line=1, padding=1, title="", note="")
    shown = xml.dom.minidom.parseString(drawing.encode()).getElementsByTagName("text")[0].firstChild.data
    assert shown == "a" + "\ufffd" * 6 + "<\U0001f600"
