"""Names are kept as they were written, and a DataFrame's headings and index are matched or refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cwcf_jax as cwcf
from cwcf_jax import CwcfError
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.data.tables import in_memory, reading, rows, sources
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.problem import text
from tests.clinic import as_csv, read

NAMES = ["glucose ", " age", "blood  pressure", "weight\n(kg)", "doctor\u2019s score", "CRP\uff08mg\uff09", "a\x1b[2J"]
ROWS = [[*row, n % 2] for n, row in enumerate(np.random.RandomState(0).normal(size=(40, len(NAMES))).tolist())]
X = pd.DataFrame({"a": np.arange(40.0) % 7, "b": np.arange(40.0)}, index=[f"case {n}" for n in range(40)])
Y = pd.Series(np.arange(40) % 3, X.index)


def from_objects(**objects):
    config = TableConfig(**{name: in_memory.PLACEHOLDERS[name] for name in objects})
    return reading.read(config, print, objects)


def test_columns_keep_their_names_but_the_account_and_the_digest_have_them_tidied(tmp_path):
    table, said = read(tmp_path / "t.csv", [[*NAMES, "diagnosis"], *ROWS])
    tidied, _ = read(tmp_path / "t.csv", [[*map(text.tidy, NAMES), "diagnosis"], *ROWS])
    assert list(table.problem.columns) == NAMES and "\x1b" not in said and "  weight (kg) " in said
    assert Dataset.from_table(table).digest == Dataset.from_table(tidied).digest
    frame = pd.DataFrame(ROWS).iloc[:, :-1].set_axis(NAMES, axis=1)
    np.testing.assert_array_equal(rows.read(frame, tidied.schema).values, table.values)


def test_fetch_is_asked_for_the_written_names():
    frame = pd.DataFrame(ROWS, columns=[*NAMES, "y"])
    policy = cwcf.train(frame, "y", costs=dict.fromkeys(NAMES, 0), method="lasso", lambda_=0.01, verbose=False).policy
    asked = []
    policy.classify(lambda name: asked.append(name) or frame[name][0])
    assert asked == list(policy.columns) == NAMES


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("a, b, diagnosis", ("a", "b")),
        ("a , b , diagnosis", ("a", "b")),
        ('a, "b, c",diagnosis', ("a", "b, c")),
        ("a , b,diagnosis", ("a ", " b")),
        ('" a"," b"," diagnosis"', (" a", " b")),
    ],
)
def test_a_space_after_every_separator_is_padding(header, names, tmp_path):
    assert read(tmp_path / "t.csv", f"{header}\n" + as_csv(row[-3:] for row in ROWS))[0].problem.columns == names


@pytest.mark.parametrize(
    ("frame", "classes"),
    [
        (pd.DataFrame([[0, 1], [8, 0]], ["Well", "Ill"], ["WELL", "ill "]), ("ill", "well")),
        (pd.DataFrame([[8, 0], [0, 1]], ["ill", "well"], ["well", "ill"]), ("ill", "well")),
        (pd.DataFrame({"true": ["well", "ill"], "well": [0, 8], "ill": [1, 0]}), ("ill", "well")),
        (pa.table({"true": ["well", "ill"], "well": [0, 8], "ill": [1, 0]}), ("ill", "well")),
        (pd.DataFrame([[0, 8], [1, 0]], columns=["ill", "well"]), ("ill", "well")),
        (pd.DataFrame([[0, 8], [1, 0]]), ("ill", "well")),
        (pd.DataFrame([[8, 0], [0, 1]], columns=[1, 0]), (0, 1)),
        (pd.DataFrame({"true": [1, 0], 0: [1, 0], 1: [0, 8]}).sort_values("true"), (0, 1)),
        (pd.DataFrame([[0, 1], [8, 0]], [True, False], [True, False]), (False, True)),
    ],
)
def test_error_costs_are_matched_by_their_headings(frame, classes):
    assert in_memory.error_matrix(frame, classes, None) == ((0, 8), (1, 0))


@pytest.mark.parametrize(
    "sides", [{"columns": ["well", "ill"]}, {"index": ["well", "ill"]}, {"index": ["a", "b"], "columns": ["a", "b"]}]
)
def test_error_costs_whose_headings_do_not_settle_the_order_are_refused(sides):
    with pytest.raises(CwcfError, match="error_costs must have a header of the predicted classes"):
        in_memory.error_matrix(pd.DataFrame([[0, 1], [8, 0]], **sides), ("ill", "well"), None)


def test_an_integer_is_a_name_where_columns_are_numbered_and_otherwise_a_position():
    assert in_memory.column_names(pd.DataFrame({2: [1], 0: [1], 1: [1]}), [0]) == ["0"]
    assert in_memory.column_names(X, np.int64(1)) == in_memory.column_names(X, [False, True]) == ["b"]


def test_a_series_is_matched_by_its_index():
    table = from_objects(data=X, label=Y[::-1], weight=X["b"][::-1], costs=pd.Series({"b": 2, "a": 1}))
    assert table.labels.tolist() == Y.tolist() and table.extras["weights"].tolist() == X["b"].tolist()
    assert [test.price for test in table.problem.tests] == [1, 2]
    assert in_memory.rows_of(X, table.schema, X["b"][::-1]).stakes.tolist() == X["b"].tolist()
    assert sources.from_memory("X", {"a": X["a"], "b": X["b"][::-1]}).columns["b"].to_pylist() == X["b"].tolist()
    assert from_objects(data=X, label=Y.reset_index(drop=True)).labels.tolist() == Y.tolist()
    listed = from_objects(data=X, label=Y, costs=pd.DataFrame({"cost": [2, 1]}, ["b", "a"]))
    assert listed.problem == table.problem


def test_an_index_that_may_only_count_the_rows_or_that_names_others_is_refused():
    with pytest.raises(CwcfError, match="the index of y is in another order"):
        from_objects(data=X.reset_index(drop=True), label=Y.reset_index(drop=True)[::-1])
    with pytest.raises(CwcfError, match="the index of groups differs"):
        from_objects(data=X, label=Y, group_by=Y.add_prefix("other "))


@pytest.mark.parametrize("costs", [{"a": np.ones(40), "b": 1}, np.ones((40, 2)), [np.ones(40), 1]])
def test_a_price_for_each_row_is_refused(costs):
    with pytest.raises(CwcfError, match="a price for each row is not supported"):
        from_objects(data=X, label=Y, costs=costs)


def test_categories_as_polars_exports_them():
    def column(*words):
        return pa.DictionaryArray.from_arrays(pa.array([0, 1] * 20, pa.uint32()), pa.array(words, pa.string_view()))

    frame = pa.table({"ward": column("7", "12"), "y": column("well", "ill")})
    table = reading.read(TableConfig(data="table", label="y"), print, {"data": frame}, ("validation",))
    assert set(table.schema.categories["ward"].codes) == {"7", "12"} and table.problem.classes == ("ill", "well")
    np.testing.assert_array_equal(rows.read(frame, table.schema).values, table.values)
