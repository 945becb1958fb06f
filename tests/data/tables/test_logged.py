"""Logs as a table, on made-up lines."""

import dataclasses
import json

import numpy as np
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data.dataset import PREFIXES
from cwcf_jax.data.tables import in_memory, logged
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.training.config import RunConfig
from tests.clinic import read, write

NAMES = ("age", "marker", "scan")
VALUES = np.random.RandomState(0).normal(size=(600, 3)).tolist()
ROWS = [[*row, int(row[1] + row[2] > 0)] for row in VALUES]


def line(row, bought=2, names=NAMES, **more):
    """The first column is free, and the policy answers by the second."""
    tests = [{"test": names[n], "price": n, "round": n, "values": {names[n]: row[n]}} for n in range(1, 1 + bought)]
    fixed = {"format": 1, "policy": "p", "lambda": 0.1, "known": {}, "unavailable": [], "cost": 0}
    outcome = {"prediction": int(row[1] > 0), "explored": bought == 2, "label": row[3]}
    return fixed | {"free": {names[0]: row[0]}, "bought": tests} | outcome | more


@pytest.fixture
def path(tmp_path):
    return lambda lines: write(tmp_path / "log.jsonl", "".join(json.dumps(one) + "\n" for one in lines))


@pytest.fixture
def alone(path):
    def table(lines, costs=None, kind=TableConfig, **flags):
        entries = costs and in_memory.price_list(costs, (), None, print)
        return logged.alone(kind(logs=path(lines), **flags), entries, print, ("validation", "test"))

    return table


@pytest.fixture
def beside(path, tmp_path):
    def table(rows, lines, names=NAMES, **flags):
        first, _ = read(tmp_path / "t.csv", [[*names, "diagnosis"], *rows], **flags)
        return logged.beside(first, TableConfig(data="t", label="diagnosis", logs=path(lines), **flags), print)

    return table


@pytest.mark.parametrize(
    ("spellings", "classes"),
    [
        ([(0, 1), ("0.0", "1.0")], (0, 1)),
        ([("well", "ill"), ("well", "ill"), ("Well", "Ill ")], ("ill", "well")),
        ([(False, True)], (False, True)),
        ([(0.5, 1)], (0.5, 1)),
        ([(False, True), (False, True), ("no", "yes")], ("False", "True")),
    ],
)
def test_labels_are_read_as_a_files_are_and_keep_their_type(spellings, classes, alone):
    table = alone([line(row, label=spellings[n % len(spellings)][row[3]]) for n, row in enumerate(ROWS[:90])])
    assert table.problem.classes == classes and len({*zip(table.labels, (row[3] for row in ROWS), strict=False)}) == 2


def test_a_known_column_needs_a_price_and_an_ignored_one_none(alone):
    lines = [line(row, 1, known={"scan": row[2]}, explored=True) for row in ROWS[:90]]
    for costs in (None, {"age": 0, "marker": 1}):
        with pytest.raises(CwcfError, match="'scan'"):
            alone(lines, costs)
        assert alone(lines, costs, ignore=("Scan",)).problem.columns == ("age", "marker")
    assert alone(lines, {"marker": 1, "scan": 5}, ignore=("age",)).values[0].tolist() == pytest.approx(ROWS[0][1:3])


def labelled_by_answer(every, bought=2):
    """All cases that were called 1 have a label, and one in `every` of the others."""
    return [line(row, bought) | ({} if row[1] > 0 or n % every == 1 else {"label": None}) for n, row in enumerate(ROWS)]


def test_labels_that_depend_on_the_answer_are_weighted_or_refused(alone):
    table = alone(labelled_by_answer(4))
    assert np.average(table.values[:, 1] > 0, weights=table.extras["weights"]) == pytest.approx(
        np.mean([row[1] > 0 for row in ROWS])
    )
    assert table.problem.columns == NAMES and any("is weighted" in warning for warning in table.warnings)
    with pytest.raises(CwcfError, match=r"labels for only 0 of the \d+ cases that were called 0"):
        alone(labelled_by_answer(1))
    with pytest.raises(CwcfError, match="certified by counting"):
        alone(labelled_by_answer(4), kind=RunConfig, sensitivity=0.9, positive="1")


def test_labels_that_are_only_late_need_no_weights(alone):
    table = alone([line(row) | ({"label": None} if n > 300 else {}) for n, row in enumerate(ROWS)])
    assert "weights" not in table.extras and "299 of the 600 lines" in table.warnings[0]


def test_unexplored_cases_whose_labels_depend_on_the_answer_teach_nothing(alone, beside):
    table = alone([*map(line, ROWS[:60]), *labelled_by_answer(4, 1)[60:]])
    assert PREFIXES not in table.split_rows and "were left out" in table.warnings[-1]
    with pytest.raises(CwcfError, match="depends on the policy's answer"):
        beside(ROWS[:60], labelled_by_answer(4, 1)[60:])


def test_copies_of_the_tables_rows_are_left_out_and_the_logs_own_stay_together(beside):
    whole, partial = [*range(50, 200), *range(100, 200)], [*range(20, 40), *range(190, 230)]
    table = beside(ROWS[:100], [*(line(ROWS[n]) for n in whole), *(line(ROWS[n], 1) for n in partial)])
    numbers = np.array([*range(100), *whole, *partial])
    found = [set(numbers[rows]) for rows in table.split_rows.values()]
    assert sum(map(len, found)) == 230 and found[-1] == set(range(200, 230))
    assert len(set(table.extras["groups"][table.split_rows["train"]])) == len(found[0])
    assert "80 cases" in table.warnings[-1]


def test_logs_beside_a_table_are_matched_and_checked_as_a_given_file_is(beside, tmp_path):
    names = ("Age ", "marker", "scan")
    test_data = write(tmp_path / "test.csv", [[*names, "diagnosis"], *ROWS[500:]])
    lines = [*map(line, ROWS[100:200]), line(["1,500", *ROWS[200][1:]])]
    table = beside(ROWS[:100], lines, names, test_data=test_data, decimal="point")
    assert [len(rows) for rows in table.split_rows.values()] == pytest.approx([160, 40, 100], abs=1)
    assert table.values[-1, 0] == 1500 and "'Age ' is unlike training" in table.warnings[-1]


def test_one_log_may_have_a_name_both_tidied_and_as_written(alone):
    written = ("age ", "marker", "scan ")
    table = alone([*map(line, ROWS[:40]), *(line(row, names=written) for row in ROWS[40:80])])
    assert table.problem.columns == written and not np.isnan(table.values).any()
    assert dataclasses.astuple(table.problem.tests[2])[1:3] == (("scan ",), 2)


def of_number(row, bought=2, **more):
    """The label is a whole number with few values, which a table's reading would take for classes."""
    outcome = {"prediction": row[1], "interval": [row[1] - 1, None], "label": round(row[1] + row[2])}
    return line(row, bought, **outcome | more)


def test_the_labels_are_numbers_if_the_policy_gave_numbers_or_the_loss_says_so(alone):
    lines = [of_number(row, 2 - n % 2) for n, row in enumerate(ROWS[:200])]
    lines[0]["label"], lines[2]["label"] = "NA", f" {lines[2]['label']} "
    table = alone(lines)
    assert table.problem.target.loss == "squared" and len(table.split_rows[PREFIXES]) == 100
    assert table.labels[:, 0].tolist() == [round(row[1] + row[2]) for row in ROWS[2:200:2] + ROWS[1:200:2]]
    assert alone(lines, loss="absolute").problem.target.loss == "absolute"
    assert -1 in alone(lines, loss="error").problem.classes
    assert alone([line(row) for row in ROWS[:90]], loss="squared").labels.shape == (90, 1)
    with pytest.raises(CwcfError, match="give --loss to say which"):
        alone([*lines, line(ROWS[0])])
    with pytest.raises(CwcfError, match=r"'long'"):
        alone([*lines, of_number(ROWS[0], label="long")])


def test_whole_numbers_stay_classes_if_the_policy_gave_classes(alone):
    lines = [line(row, label=n % 40) for n, row in enumerate(ROWS[:400])]
    table = alone([*lines, line(ROWS[400], 1, label=99), line(ROWS[401], 1, label=3)])
    assert len(table.problem.classes) == 40 and len(table.split_rows[PREFIXES]) == 1
    assert any("1 cases" in warning and "no whole case has" in warning for warning in table.warnings)


def test_several_numbers_are_given_by_name_or_in_order(alone):
    def of_two(row, label):
        return of_number(row, prediction={"sum": row[1], "age2": 0.0}, label=label)

    lines = [of_two(row, {"age2": 2 * row[0], "sum": row[1] + row[2]}) for row in ROWS[:80]]
    table = alone([*lines, of_two(ROWS[80], [7.5, 8.5]), of_two(ROWS[81], {"sum": 1, "age2": None})])
    assert table.problem.target.names == ("sum", "age2") and table.schema.label == "sum,age2"
    assert table.labels[[0, -1]].ravel().tolist() == pytest.approx([ROWS[0][1] + ROWS[0][2], 2 * ROWS[0][0], 7.5, 8.5])
    with pytest.raises(CwcfError, match="line 1: its label holds several values"):
        alone(lines, loss="log")
    with pytest.raises(CwcfError, match=r"line 81: .*'sum'"):
        alone([*lines, of_two(ROWS[80], {"age2": 1})])


def test_numbers_join_a_table_and_are_weighted_if_their_labels_follow_the_estimate(beside):
    rows = [[*row[:3], row[1] + row[2]] for row in ROWS[:100]]
    lines = [of_number(row) | ({} if row[1] > 0 or n % 4 == 0 else {"label": None}) for n, row in enumerate(ROWS[100:])]
    table = beside(rows, lines)
    assert table.labels[100:, 0].tolist() == [one["label"] for one in lines if one["label"] is not None]
    is_high, weights = table.values[100:, 1] > 0, table.extras["weights"][100:]
    assert is_high.mean() > 0.7 and np.average(is_high, weights=weights) == pytest.approx(0.5, abs=0.08)


def test_risks_are_weighted_if_labels_follow_them_though_the_answer_never_changes(alone):
    risks = [0.5 / (1 + np.exp(-row[1])) for row in ROWS]
    lines = [
        one | {"prediction": 0, "probabilities": [1 - risk, risk]}
        for one, risk in zip(labelled_by_answer(4), risks, strict=True)
    ]
    table = alone(lines, loss="log")
    assert np.average(table.values[:, 1] > 0, weights=table.extras["weights"]) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("is_open", [False, True])
def test_votes_and_open_answers_are_recognised(alone, is_open):
    def said(n, row):
        question, bought = f"{n} " * is_open, 2 if n < 100 else 1
        words = [f"{question}w{(n + place * (row[place] > 0.7)) % 5}" for place in (1, 2)]
        one = line(row, bought, prediction=words[0], label=f"{question}W{n % 5}") | (
            {"voter": "marker"} if is_open else {}
        )
        for purchase, word in zip(one["bought"], words, strict=False):
            purchase["values"] = {purchase["test"]: word}
        return one

    table = alone([said(n, row) for n, row in enumerate(ROWS[:150])])
    assert {table.schema.columns[name].name for name in NAMES[1:]} == {"answers" if is_open else "votes"}
    is_right = table.labels[:, 0] if is_open else table.values[:, 1] == table.labels
    assert is_right.tolist() == [row[1] <= 0.7 for row in ROWS[:150]]


def test_prices_that_differ_by_case_need_a_price_list_with_per(alone, tmp_path):
    lines = [line([abs(row[0]), *row[1:]]) for row in ROWS[:90]]
    for one in lines:
        one["bought"][1]["price"] = 2 * one["free"]["age"]
    with pytest.raises(CwcfError, match="price of 'scan' differs from case to case; give --costs, with `per`"):
        alone(lines)
    costs = write(tmp_path / "prices.csv", "feature,cost,per\nage,0,\nmarker,1,\nscan,2,age\n")
    assert [test.per for test in alone(lines, costs).problem.tests] == [None, None, "age"]
