"""Parquet and CSV, where Arrow's defaults and ours could differ from what a file says."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data.tables import sources
from tests.clinic import read, write

LABELS = [0, 1] * 30
DATES = pa.array([datetime.datetime(1500, 1, 1), datetime.datetime(9999, 12, 31)] * 30)


@pytest.mark.parametrize("given", ["part.parquet", "."])
def test_int96_dates_do_not_wrap_round(given, tmp_path):
    pq.write_table(pa.table({"x": DATES}), tmp_path / "part.parquet", use_deprecated_int96_timestamps=True)
    assert sources.read(tmp_path / given, ["x"]).columns["x"].to_pylist() == DATES.to_pylist()


def test_a_folder_of_parts_is_one_table(tmp_path):
    for site, values in (("007", pa.nulls(2)), ("7", [1, 2]), ("8", [0.5, 1.5])):
        (folder := tmp_path / f"site={site}").mkdir()
        pq.write_table(pa.table({"x": values}), folder / "part-0.parquet")
    (tmp_path / "_SUCCESS").touch()
    found = {name: column.to_pylist() for name, column in sources.read(tmp_path, ["x"]).columns.items()}
    assert found == {"x": [None, None, 1, 2, 0.5, 1.5], "site": ["007", "007", "7", "7", "8", "8"]}
    pq.write_table(pa.table({"x": [1], "z": [1]}), folder / "part-1.parquet")
    with pytest.raises(CwcfError, match=r"part-1\.parquet has the column 'z'"):
        sources.read(tmp_path, ["x"])
    (tmp_path / "empty").mkdir()
    with pytest.raises(CwcfError, match="without Parquet files"):
        sources.read(tmp_path / "empty", ["x"])


@pytest.mark.parametrize(
    "cells",
    [[f"{n},5 kg" for n in range(60)], [f"{1950 + n}-01-02" for n in range(60)], ["~5", "~6", "7"] * 20],
)
def test_dictionary_encoded_text_is_read_and_checked_as_plain_text_is(cells, tmp_path):
    tables = []
    for column in (pa.array(cells), pa.array(cells).dictionary_encode()):
        pq.write_table(pa.table({"x": column, "diagnosis": LABELS}), tmp_path / "t.parquet")
        tables.append(read(tmp_path / "t.parquet", None)[0])
    assert (tables[0].schema, tables[0].warnings) == (tables[1].schema, tables[1].warnings)


@pytest.mark.parametrize("space", ["", " ", "  "])
def test_quoted_cells_are_kept_as_they_are(space, tmp_path):
    cells = ['say, "hi"', "b, ", 'a, "', "plain"]
    quoted = [cell.replace('"', '""') for cell in cells]
    write(tmp_path / "t.csv", "n,x\n" + "".join(f'5" disk,{space}"{cell}"\n' for cell in quoted))
    assert sources.read(tmp_path / "t.csv", ["x"]).columns["x"].to_pylist() == cells


def test_na_is_a_code_under_categorical_unless_it_stands_among_numbers(tmp_path):
    rows = [["x", "grade", "diagnosis"], *[["NA", "NA", "NA"], ["DE", 1, "EU"], ["", 2, "EU"]] * 20]
    table, _ = read(tmp_path / "t.csv", rows, categorical=("x", "grade", "diagnosis"))
    assert np.isnan(table.values[:3]).tolist() == [[False, True], [False, False], [True, False]]
    assert table.problem.classes == ("EU", "NA")
    np.testing.assert_array_equal([table.schema.encode("x", raw) for raw in ("NA", np.nan)], table.values[[0, 2], 0])
