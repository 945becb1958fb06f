"""The schema and the warnings hold no value of a single row, and category codes respect weights."""

import json

import numpy as np
import pytest

from cwcf_jax.data.dataset import Dataset
from cwcf_jax.data.tables import privacy, ranges
from cwcf_jax.problem.quantity import Quantity
from cwcf_jax.problem.schema import Schema
from tests.clinic import read, write


def table_of(tmp_path, flags=None, **columns):
    count = len(next(iter(columns.values())))
    columns = {"diagnosis": np.arange(count) % 7 % 2} | columns
    return read(tmp_path / "t.csv", [list(columns), *zip(*columns.values(), strict=True)], **flags or {})


@pytest.mark.parametrize("common", [3, 40])
def test_rare_categories_are_not_stored_and_are_read_alike_in_training_and_later(common, tmp_path):
    cells = [f"ward {n}" for n in range(common)] * 20 + ["RARE-A"] * 4 + ["RARE-B", "RARE-C"] * 2
    table, _ = table_of(tmp_path, x=cells)
    schema = Schema.from_json(json.loads(stored := json.dumps(table.schema.to_json())))
    assert "RARE" not in stored and len(schema.categories["x"].codes) == common
    assert set(table.values[-8:, 0]) == {schema.encode("x", "RARE-A")}
    assert "new or was rare in training" in schema.strange("x", "RARE-A").message
    assert Dataset.from_table(table).category_counts.tolist() == [4 if common == 3 else 0]
    assert "RARE-A" in table_of(tmp_path, {"least_rows": 1}, x=cells)[0].schema.categories["x"].codes


def test_a_patients_many_rows_count_once_but_a_few_sites_are_no_individuals(tmp_path):
    cells = ["mine"] * 10 + ["a", "b"] * 145
    table, _ = table_of(tmp_path, {"group_by": "who"}, x=cells, who=np.arange(300) // 10)
    assert set(table.schema.categories["x"].codes) == {"a", "b"}
    table, _ = table_of(tmp_path, {"group_by": "who"}, x=cells, who=np.arange(300) % 4)
    assert set(table.schema.categories["x"].codes) == {"a", "b", "mine"}


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("number", np.random.RandomState(0).lognormal(size=99)),
        ("number", np.arange(20.0, 91)),
        ("number", 20240300 + np.arange(31.0)),
        ("number", np.array([7.25])),
        ("date", np.arange(-9000.0, -8000)),
    ],
)
def test_no_bound_or_offset_is_a_single_rows_value(kind, values):
    fitted = ranges.fit(Quantity(kind), values, privacy.Holders(5))
    assert not {*fitted.range, *fitted.fences, fitted.offset} & set(values)
    assert fitted.fences[0] <= fitted.range[0] < values.min() <= values.max() < fitted.range[1] <= fitted.fences[1]
    np.testing.assert_allclose(np.float32(values - fitted.offset) + np.float64(fitted.offset), values, 0, 1e-5)
    assert ranges.fit(Quantity(kind), np.tile(values, 5), privacy.Holders(5)).range == (values.min(), values.max())


def test_a_bound_does_not_move_with_the_one_row_that_sets_it():
    found = {
        ranges.fit(Quantity(), np.append(np.arange(20.0, 80), top), privacy.Holders(5)).range for top in (86, 87, 88)
    }
    assert found == {(15, 90)}


def test_results_beyond_a_limit_do_not_show_the_furthest_measurement(tmp_path):
    table, _ = table_of(tmp_path, x=["0.137", "8123", *["<5", "7", ">900"] * 20])
    assert (table.schema.quantities["x"].below, table.schema.quantities["x"].above) == (0.05, 11000)


def test_only_the_console_quotes_cells(tmp_path):
    rows = [["code", "dose", "ward", "size", "diagnosis"], [1, "7", "Zq-ward", 98765, 0]]
    flags = {"test_data": write(tmp_path / "test.csv", rows), "costs": str(tmp_path / "p.csv")}
    write(tmp_path / "p.csv", "feature,cost\ncode,1\ndose,1\nward,1\nsize,1\nmri,1\n")
    table, said = table_of(
        tmp_path,
        flags,
        code=["04711", *range(3, 10)] + [1] * 32,
        dose=["~4321", *["7", "~8", "~9"] * 13],
        ward=["Xy", "XY", *["a", "b"] * 19],
        size=np.arange(40) % 9,
    )
    shared = "\n".join(table.warnings).replace(str(tmp_path), "")
    for cell in ("04711", "~4321", "Xy", "Zq-ward", "98765"):
        assert cell in said and cell not in shared
    assert said.count("warning: ") == len(table.warnings) and "the price of 'mri'" in shared


def test_category_codes_follow_the_weights(tmp_path):
    shop, label = np.arange(240) // 2 % 6, np.arange(240) % 2
    table, _ = table_of(
        tmp_path, {"weight": "n"}, diagnosis=label, x=[f"shop {n}" for n in shop], n=np.where(label == shop % 2, 90, 10)
    )
    codes = table.schema.categories["x"].codes
    assert [int(name[-1]) % 2 for name in sorted(codes, key=codes.get)] in ([0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0])


def test_the_flags_that_an_older_run_inherits_give_codes_without_weights(tmp_path):
    shop, label = np.arange(240) // 2 % 6, np.arange(240) % 2
    columns = {"diagnosis": label, "x": [f"shop {n}" for n in shop], "n": np.where(label == shop % 2, 90, 10)}
    older = {"least_rows": 1, "group_copies": False}
    weighted, _ = table_of(tmp_path, older | {"weight": "n"}, **columns)
    plain, _ = table_of(tmp_path, older | {"ignore": ("n",)}, **columns)
    assert weighted.schema == plain.schema
