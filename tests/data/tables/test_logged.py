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
