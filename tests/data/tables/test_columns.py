"""Each kind of column, in the spellings that people give it."""

import datetime

import numpy as np
import pandas as pd
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data.tables import reading, rows, sources
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.config import TableConfig
from tests.clinic import as_csv, read, write

NAN = np.nan


@pytest.fixture
def column(tmp_path):
    """Reads a file whose column x repeats the cells."""

    def read_cells(cells, separator=",", **flags):
        lines = [["x", "diagnosis"], *([cell, n % 7 % 2] for n, cell in enumerate(cells.split("|") * 20))]
        return read(tmp_path / "t.csv", as_csv(lines, delimiter=separator), **flags)

    return read_cells


def from_memory(x, y=None, **flags):
    sheet = sources.from_memory("X", {"x": x, "y": np.arange(len(x)) % 7 % 2 if y is None else y})
    return reading.assemble({"train": sheet}, TableConfig(data="X", label="y", **flags), None, print)


def later(table, sheet, *flags):
    return rows.values(Cells(sheet, table.schema, *flags))


@pytest.mark.parametrize(
    ("cells", "values", "note"),
    [
        ("$ -|$ (5.00)|$ 1,200.00|-$ 3", [0, -5, 1200, -3], ""),
        ("- €|(5,50) €|12,- €|7,25- €", [0, -5.5, 12, -7.25], ""),
        ("60 kg|61.5KG|62", [60, 61.5, 62], ""),
        ("5 mg/dL|7,5 mg/dl", [5, 7.5], ""),
        ("4.5 10^9/L|5.5 10^9/L", [4.5, 5.5], ""),
        ("1 visit|2 visits", [1, 2], ""),
        ("<0.1|< 0.1|≤0.1|4|>5000", [0.05, 0.05, 0.05, 4, 5500], "'<0.1' was read as 0.05"),
        ("<5|1|9|>8", [0.5, 1, 9, 9.9], "above every measured value"),
        ("45%|40|50 %|0", [0.45, 0.4, 0.5, 0], "'40' was read as 40%"),
        ("45%|0.4", [0.45, 0.4], "'0.4' was read as 40%"),
        ("#VALUE!|#REF!|3|4", [NAN, NAN, 3, 4], ""),
        ("yes|Y|TRUE|No |n|false|0", [1, 1, 1, 0, 0, 0, 0], "yes or no"),
        ("Y|N|1|0", [1, 0, 1, 0], "yes or no"),
        (
            "0 days 01:30:00|1 day, 0:00:01|-1 days +23:00:00|PT2M|1h 5m|9:05 PM",
            [5400, 86401, -3600, 120, 3900, 75900],
            "",
        ),
        ("1.200|15", [1.2, 15], "if the point stands for thousands"),
        ("0389|420", [389, 420], "looks like a code"),
    ],
)
def test_values(cells, values, note, column):
    table, said = column(cells)
    np.testing.assert_array_equal(table.values[: len(values), 0], np.float32(values))
    np.testing.assert_array_equal(
        np.float32([table.schema.encode("x", cell) for cell in cells.split("|")]), np.float32(values)
    )
    assert note in said


@pytest.mark.parametrize(
    ("cells", "flags"),
    [
        ("2024-01-25|2024-02-03 15:30", {}),
        ("2024-01-25T01:00:00+01:00|2024-02-03T15:30:00.000000000Z", {}),
        ("2024/1/25|2024-02-03 15:30:00 UTC", {}),
        ("25-Jan-24|3-Feb-24 15:30", {}),
        ("1/25/2024|2/3/24 3:30 PM", {}),
        ("25.01.2024|03.02.2024 15:30:00", {}),
        ("Thursday, January 25, 2024|Sat, 3rd Feb 2024 16:30:00 +0100", {}),
        ("2024-01-25|03/02/2024 15:30", {"date_order": "day_first"}),
    ],
)
def test_dates(cells, flags, column):
    table, _ = column(cells, **flags)
    assert [table.schema.columns["x"].shown(value) for value in table.values[:2, 0]] == [
        "2024-01-25",
        "2024-02-03 15:30:00",
    ]
    assert table.values[1, 0] - table.values[0, 0] == pytest.approx(9 + 15.5 / 24)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("60 kg|132 lb", "row 3: 'x' is '132 lb', so the column mixes the units 'kg' and 'lb'"),
        ("70|80|150 lb", "a unit that the rest of the column lacks"),
        ("0%|100%|0.5", "percentage or a fraction"),
        ("46.132 €|893 €", "could be 46.132 or 46132; give --decimal"),
        ("25/01/2024|01/25/2024", "day first in '25/01/2024', but the month first in '01/25/2024'"),
        ("2024-01-02|2024-02-30|2024-01-05", "row 3: 'x' is '2024-02-30', which is no date"),
        ("59:30|1:02:10", "could be hours or minutes"),
    ],
)
def test_refusals(cells, message, column):
    with pytest.raises(CwcfError, match=message):
        column(cells)


def test_points_beside_whole_numbers_between_tabs_need_the_decimal_mark(column):
    with pytest.raises(CwcfError, match="give --decimal"):
        column("46.132|893", "\t")
    assert column("46.132|893", "\t", decimal="comma")[0].values[0, 0] == 46132


@pytest.mark.parametrize(
    ("cells", "is_doubted"),
    [
        *((cells, False) for cells in ("1st|2nd|3rd", "3G|4G|5G", "<30|30-50|>50", "<=50K|>50K", "2010-11|2012-13")),
        *((cells, True) for cells in ("~5|~6|7", "$5k|$12k", "<0.1|<0.1|4|lost|<0.2", "6 months|1 year")),
    ],
)
def test_codes_and_bands_stay_categories_and_near_numbers_get_a_warning(cells, is_doubted, column):
    table, _ = column(cells)
    assert set(table.schema.categories["x"].codes) == set(cells.split("|"))
    assert any("look like numbers" in warning for warning in table.warnings) == is_doubted


@pytest.mark.parametrize("cells", ["AA|Aa|aa", "0389|389|00389", "T|t"])
def test_codes_keep_their_identity_under_categorical(cells, column):
    table, _ = column(cells, categorical=("x",))
    codes = [table.schema.encode("x", cell) for cell in cells.split("|")]
    assert codes == table.values[: len(codes), 0].tolist() and len(set(codes)) == len(codes)
    assert not any("as one" in warning for warning in table.warnings)


def test_merged_letter_case_names_its_remedy_but_spellings_of_yes_need_none(column):
    assert "--categorical=x keeps them apart" in column("AA|Aa|bb")[0].warnings[0]
    assert "'north' and 'north.'" in column("north|north.|south")[0].warnings[0]
    table, _ = column("yes|yes|Y|no|no|FALSE|unknown")
    assert set(table.schema.categories["x"].codes) == {"yes", "no", "unknown"}
    assert table.schema.encode("x", True) == table.values[0, 0] == table.values[2, 0]
    assert not any("as one" in warning for warning in table.warnings)


@pytest.mark.parametrize("first", [41110000011, 123456789012345678])
def test_long_codes_match_after_a_gap_has_made_them_floats(first):
    codes = pd.Series([first, first + 1000, 5] * 20)
    table, floats = from_memory(codes, categorical=("x",)), codes.astype(float).mask(codes == 5)
    expected = [*table.values[:2, 0], NAN]
    np.testing.assert_array_equal(later(table, sources.from_memory("X", {"x": floats}))[:3, 0], expected)
    np.testing.assert_array_equal([table.schema.encode("x", code) for code in floats[:3]], expected)
    assert table.schema.strange("x", first + 1)


def test_intervals_are_categories_with_or_without_gaps():
    table = from_memory(pd.cut([1, 5, 9] * 20, [0, 3, 6, 10]))
    sheet = sources.from_memory("X", {"x": pd.cut([1, 5, NAN], [0, 3, 6, 10])})
    np.testing.assert_array_equal(later(table, sheet)[:, 0], [*table.values[:2, 0], NAN])
    assert len(table.schema.categories["x"].codes) == 3 and not sheet.warnings


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_the_time_unit_makes_no_difference(unit):
    dates = pd.Series(pd.to_datetime(["2024-01-02 06:00", "2024-01-05 18:00", None] * 20)).dt.as_unit(unit)
    assert np.diff(from_memory(dates).values[:2, 0]) == 3.5
    np.testing.assert_array_equal(from_memory(dates - dates[0]).values[:3, 0], [0, 3.5 * 86400, NAN])


def test_dates_among_datetimes_do_not_cut_off_the_time():
    assert (
        np.diff(from_memory([datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 12)] * 20).values[:2, 0]) == 0.5
    )


def test_only_a_column_that_float32_would_blur_gets_an_offset():
    random = np.random.RandomState(0)
    table = from_memory(np.array([20240311, 20240312, 20240313] * 20))
    assert [table.schema.columns["x"].shown(value) for value in table.values[:3, 0]] == [
        "20240311",
        "20240312",
        "20240313",
    ]
    for values in (
        random.normal(size=50_000),
        random.lognormal(17, 2, 50_000).round(),
        random.randint(2**24, size=999),
    ):
        np.testing.assert_array_equal(from_memory(values).values[:, 0], values.astype("f"))


@pytest.mark.parametrize(
    ("cells", "flags", "classes"),
    [
        ("0389|389|0420", {}, ("0389", "389", "0420")),
        ("Yes|Yes|Y|TRUE|No|No|n", {}, ("No", "Yes")),
        ("1.0|-1|+1", {}, (-1, 1)),
        ("AA|Aa|aa", {"categorical": ("x",)}, ("AA", "Aa", "aa")),
    ],
)
def test_labels_in_a_file(cells, flags, classes, column):
    table, _ = column(cells, label="x", **flags)
    assert table.problem.classes == classes and set(table.labels) == set(range(len(classes)))


@pytest.mark.parametrize("labels", [[True, False], [2.0, 10.0], [0.5, 1.5], ["2", "10"], ["b", "B", "NA"]])
def test_labels_from_memory_come_back_as_given(labels):
    y = labels[1:] * 30 + labels[:1]
    table = from_memory(np.arange(len(y)) % 5, np.array(y), loss="error")
    assert list(table.problem.classes) == np.unique(y).tolist()
    assert [table.problem.classes[number] for number in table.labels] == y
    assert f"the class {table.problem.classes[table.labels[-1]]!r} has fewer" in table.warnings[-1]


def test_a_measured_label_that_is_asked_for_as_classes_is_told_of_the_losses_for_numbers():
    with pytest.raises(CwcfError, match="looks like a measurement; --loss=squared"):
        from_memory(np.zeros(100), np.arange(100) / 8, loss="error")


@pytest.mark.parametrize(
    ("rows", "flags", "value", "is_warned"),
    [
        ([["8.200", "1"]], (), 8200, False),
        ([["8,200", "1,5"]], (), 8.2, False),
        ([["8.200", "1"], ["8.25", "1"]], (), 8.2, True),
        ([["8,200", "1.5"]], (), 8200, True),
        ([["8.200", "1"]], ("point",), 8.2, True),
    ],
)
def test_a_later_file_keeps_the_decimal_mark_unless_it_shows_another(rows, flags, value, is_warned, tmp_path):
    table, _ = read(tmp_path / "t.csv", "x;z;diagnosis\n" + "8.200;0,5;0\n5;2;1\n" * 20)
    write(tmp_path / "new.csv", [["x", "z"], *rows])
    sheet = sources.read(tmp_path / "new.csv", ["x"])
    assert later(table, sheet, *flags)[0, 0] == np.float32(value)
    assert any("training table had a decimal comma" in line for line in sheet.warnings) == is_warned


def test_a_later_file_gets_one_warning_for_each_strange_column(tmp_path):
    table, _ = read(tmp_path / "t.csv", "age,ward,diagnosis\n" + "20,north,0\n80,south,1\n50,south,1\n" * 20)
    sheet = sources.from_memory("X", {"age": [30, 630, 700], "ward": ["nort", "nort", None]})
    later(table, sheet)
    assert sheet.warnings == [
        "X: 'age' is unlike training in 2 of 3 rows; row 2 has '630', far outside the training range of 20 to 80",
        "X: 'ward' is unlike training in 2 of 3 rows; row 1 has 'nort', a category that the policy does not know; "
        "did you mean 'north'?",
    ]


@pytest.mark.parametrize("draw", ["lognormal", "exponential", "normal", "poisson"])
def test_ordinary_tails_are_not_strange(draw):
    values = getattr(np.random.RandomState(0), draw)(size=2300)
    schema = from_memory(values[:300]).schema
    assert not any(schema.strange("x", value) for value in values[300:])
    assert schema.strange("x", 99999).nearest == schema.quantities["x"].range[1]
