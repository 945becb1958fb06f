import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data.tables import limits
from tests.clinic import PRICES, as_csv, patients, read, write

ROWS = patients(60)
CLEAN = as_csv(ROWS)


def changed(change, **options):
    return as_csv([ROWS[0], *([change(cell) for cell in row] for row in ROWS[1:])], **options)


def numbers_as(spell, **options):
    return changed(lambda cell: spell(cell) if isinstance(cell, float) else cell, **options)


def workbook(*pages):
    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    for rows in pages:
        page = book.create_sheet()
        for row in rows:
            page.append(row)
    book.save(content)
    return content.getvalue()


def npz(**arrays):
    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()


FRAME = pd.DataFrame(ROWS[1:], columns=ROWS[0])
SAVED_AS = {
    "tabs": as_csv(ROWS, delimiter="\t"),
    "pipes": as_csv(ROWS, delimiter="|"),
    "spaces": as_csv(ROWS, delimiter=" "),
    "semicolons and decimal commas": numbers_as(lambda number: str(number).replace(".", ","), delimiter=";"),
    "quoted decimal commas": numbers_as(lambda number: str(number).replace(".", ",")),
    "thousands": numbers_as("{:,}".format),
    "German thousands": numbers_as(lambda n: f"{n:,}".translate(str.maketrans(",.", ".,")), delimiter=";"),
    "French thousands": numbers_as(lambda n: f"{n:,}".replace(",", "\u202f").replace(".", ","), delimiter=";"),
    "exponents": numbers_as("{:.6E}".format),
    "a real minus": numbers_as(lambda number: str(number).replace("-", "\N{MINUS SIGN}")),
    "all quoted": as_csv(ROWS, quoting=1),
    "spaces after separators": as_csv(ROWS, quoting=1).replace('","', '", "'),
    "padded": changed(lambda cell: f" {cell}\xa0" if cell is not None else " "),
    "BOM": "\ufeff" + CLEAN,
    "UTF-16": as_csv(ROWS, delimiter="\t").encode("utf-16"),
    "Windows": as_csv(ROWS, lineterminator="\r\n").encode("cp1252"),
    "old Mac": as_csv(ROWS, lineterminator="\r"),
    "title": "Diagnosis, by patient,,,,,,\nExported today\n\n" + CLEAN,
    "Excel's hint": "sep=;\n" + as_csv(ROWS, delimiter=";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,,\n  \n", 5) + "\n\n",
    "closing separators": CLEAN.replace("\n", ",\n"),
    "closing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "no last line end": CLEAN.rstrip(),
    "gaps as ?": changed(lambda cell: "?" if cell is None else cell),
    "gaps as n/a": changed(lambda cell: " n/a" if cell is None else cell),
    "gaps as dashes": changed(lambda cell: "-" if cell is None else cell),
    "TRUE and FALSE": changed(lambda cell: {"yes": "TRUE", "no": "FALSE"}.get(cell, cell)),
    "1 and 0": changed(lambda cell: {"yes": 1, "no": 0}.get(cell, cell)),
    "a stray capital": CLEAN.replace("well", "Well ", 2).replace("north", "NORTH", 2),
    "pandas' index": FRAME.to_csv(),
    "spreadsheet errors": changed(lambda cell: "#DIV/0!" if cell is None else cell),
    "R's row names": as_csv([ROWS[0], *([f"p{n}", *row] for n, row in enumerate(ROWS[1:]))], delimiter=" ", quoting=2),
    "a remark": as_csv([[*row, "", "seen by AB" if n == 4 else ""] for n, row in enumerate(ROWS)]),
    "xlsx with a remark in the header's row": workbook([[*ROWS[0], None, "Draft"], *ROWS[1:]]),
    "xlsx with a summary": workbook([["diagnosis", *"abcdefghij"], ["ill", *range(10)]], ROWS),
    "gzip": gzip.compress(CLEAN.encode()),
    "Parquet": FRAME.astype({"région": "category"}).set_index(FRAME.index[::-1] ** 2).to_parquet(),
    "xlsx": workbook([["Notes"]], [["Patients"], [], *ROWS[:9], [], *ROWS[9:]]),
    "xlsx with ? for gaps": workbook([["?" if cell is None else cell for cell in row] for row in ROWS]),
    "NPZ": npz(**{name: np.array(FRAME[name].tolist()) for name in FRAME}),
}


def test_each_kind_of_column_is_read_and_described(tmp_path):
    table, said = read(tmp_path / "t.csv", CLEAN, costs=write(tmp_path / "p.csv", PRICES))
    assert table.problem.columns == tuple(ROWS[0][:-1])
    assert [table.problem.classes[label] for label in table.labels] == [row[-1] for row in ROWS[1:]]
    for values, row in zip(table.values, ROWS[1:], strict=True):
        expected = [table.schema.encode(name, cell) for name, cell in zip(ROWS[0][:-1], row, strict=False)]
        np.testing.assert_array_equal(values, np.array(expected, "f"))
        assert (values[0], values[2], values[3]) == (row[0], row[2] == "yes", np.float32(row[3]))
    said = " ".join(said.split())
    assert "région 3 categories: 'east, far', 'north', 'süd' 1" in said
    assert "smoker yes or no 0.5" in said
    assert "6 missing 20 (18 after another of blood)" in said
    assert "warning" not in said


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(way, tmp_path):
    (clean, _), (table, _) = read(tmp_path / "clean.csv", CLEAN), read(tmp_path / "other", SAVED_AS[way], " Diagnosis")
    assert (table.problem, table.schema.categories) == (clean.problem, clean.schema.categories)
    assert [one.range for one in table.schema.quantities.values()] == [
        one.range for one in clean.schema.quantities.values()
    ]
    np.testing.assert_array_equal(table.values, clean.values)
    np.testing.assert_array_equal(table.labels, clean.labels)
    np.testing.assert_equal(table.split_rows, clean.split_rows)


def test_what_is_passed_over_is_said_and_rows_keep_their_numbers(tmp_path):
    table, said = read(tmp_path / "t.csv", "Title\n\n" + SAVED_AS["empty rows"])
    assert "passed over 1 line(s) above the header" in said and "empty row(s)" in said
    assert table.row_numbers[:7].tolist() == [7, 11, 15, 19, 23, 24, 25]


def with_cell(row, column, cell, **options):
    rows = [list(line) for line in ROWS]
    rows[row - 1][column] = cell
    return as_csv(rows, **options)


def column_of(*cells, separator=","):
    return as_csv([["x", "diagnosis"], *([cell, n % 2] for n, cell in enumerate(cells * 20))], delimiter=separator)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (as_csv(ROWS[:1]), "no rows below its header"),
        ("x,diagnosis\n1,a\n2,b\n", "too few rows"),
        (as_csv(ROWS[1:]), "has no column 'diagnosis'|must name each column once"),
        (CLEAN.replace("diagnosis", "diagnoses"), "did you mean 'diagnoses'"),
        (CLEAN.replace("scan", "age"), "2 columns named 'age'"),
        (CLEAN[:-12], "row 61 has 6 cell"),
        (CLEAN + "Total,3\n", "row 62 has 2 cell"),
        (CLEAN + CLEAN, "row 62: 'age' is 'age', which is no number"),
        (with_cell(9, 7, "@").replace("@", '"ill'), "row 9.*quotation mark"),
        (with_cell(5, 3, "low"), "row 5: 'sodium' is 'low', which is no number; .*--missing_values"),
        (with_cell(5, 3, "inf"), "row 5: 'sodium' is inf"),
        (with_cell(5, 3, "1e39"), "too large"),
        (with_cell(7, 7, ""), "row 7: the label 'diagnosis' is missing"),
        (with_cell(7, 7, "NA"), "is 'NA', which means missing"),
        (CLEAN.replace("well", "ill"), "is always 'ill'"),
        (column_of("1,234", "950"), "row 2: 'x' is '1,234', which could be 1234 or 1.234; give --decimal"),
        (column_of("1.234", "950", separator=";"), "could be 1.234 or 1234"),
        (column_of("$5", "€5"), "mixes the currencies"),
        (column_of("01/02/2024", "03/04/2024"), "could be 2024-02-01 or 2024-01-02; give --date_order"),
        (CLEAN.encode() + CLEAN.encode("cp1252"), "mixes encodings: line 62"),
        (CLEAN.replace("süd", "南").replace("é", "e").replace("ill", "病気、").encode("shift_jis"), "save it as UTF-8"),
        ("id,x,diagnosis\n" + "".join(f"{n},4,5,{n % 2}\n" for n in range(30)), "row 2 has 4 cell"),
        (workbook([["Notes"]], [*ROWS, ["old", *ROWS[1][1:]]]), "sheet 'Sheet1', row 62: 'age' is 'old'"),
        (CLEAN.encode("utf-16-le"), "save it as UTF-8"),
        (SAVED_AS["gzip"][:-30], "is damaged"),
        (SAVED_AS["Parquet"][:-30], "is damaged"),
        (SAVED_AS["xlsx"][:-30], "is damaged"),
        (workbook(ROWS, ROWS), "two sheets that fit.*--sheet"),
        (npz(diagnosis=np.array([{}, {}])), "is damaged.*pickle"),
        (npz(diagnosis=np.ones(3), X=np.ones((4, 2))), "'diagnosis' has 3 rows but 'x0' has 4"),
        (pd.DataFrame({"x": [[1], [2]] * 9, "diagnosis": [0, 1] * 9}).to_parquet(), "'x' holds list"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 80 else "",
)
def test_a_doubtful_file_is_refused_with_the_cause(content, message, tmp_path):
    with pytest.raises(CwcfError, match=message):
        read(tmp_path / "t.csv", content)


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        (column_of("1,234", "950"), {"decimal": "point"}, [1234, 950]),
        (column_of("1,234", "950"), {"decimal": "comma"}, [1.234, 950]),
        (column_of("1,234", "9,5"), {}, [1.234, 9.5]),
        (column_of("1,234", "9.5"), {"decimal": "comma"}, [1234, 9.5]),
        (column_of("1.234", "950"), {}, [1.234, 950]),
        ("x;y;diagnosis\n" + "1.234;0,5;0\n950;2;1\n" * 9, {}, [1234, 950]),
        (column_of("12%", "0.5"), {}, [0.12, 0.5]),
        (column_of("$1,200", "-$3"), {}, [1200, -3]),
        (column_of("-999.0", "3", "n.d."), {"missing_values": ("-999", "N.D.")}, [np.nan, 3, np.nan]),
        (workbook([["x", "diagnosis"], *[[1.234, 0], ["2,5", 1]] * 9]), {}, [1.234, 2.5]),
    ],
    ids=range(10),
)
def test_numbers(content, flags, expected, tmp_path):
    table, _ = read(tmp_path / "t.csv", content, **flags)
    np.testing.assert_array_equal(table.values[: len(expected), 0], np.array(expected, "f"))


def test_a_sheet_can_be_chosen(tmp_path):
    content = workbook(ROWS, ROWS[:41])
    assert len(read(tmp_path / "t.xlsx", content, sheet="sheet1")[0].labels) == 40
    with pytest.raises(CwcfError, match=r"no sheet 'Shet1'.*did you mean 'Sheet1'"):
        read(tmp_path / "t.xlsx", content, sheet="Shet1")


def test_a_workbook_holds_table_and_prices_beside_a_sheet_that_cannot_be_read(tmp_path):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(["name" if cell == "age" else "group" if cell == "scan" else cell for cell in row])
    page = book.create_sheet("Prices")
    for row in [["feature", "cost"], *([cell.value, 3] for cell in book.active[1][:-1])]:
        page.append(row)
    scratch = book.create_sheet("Scratch")
    scratch["A1"] = scratch["XFD1048576"] = 1
    book.save(path := tmp_path / "t.xlsx")
    table, _ = read(path, None, costs=str(path))
    assert len(table.labels) == 60 and [test.price for test in table.problem.tests] == [3] * 7


def test_codes_that_only_look_like_yes_and_no_stay_apart(tmp_path):
    table, _ = read(tmp_path / "t.csv", column_of("n", "f", "t"))
    assert len(set(table.values[:, 0])) == 3


def test_a_matrix_in_an_npz_file_gives_numbered_or_named_columns(tmp_path):
    arrays = {"X": np.arange(40.0).reshape(20, 2), "y": np.arange(20) % 2}
    assert read(tmp_path / "t.npz", npz(**arrays), "y")[0].problem.columns == ("x0", "x1")
    table, _ = read(tmp_path / "t.npz", npz(**arrays, feature_names=["a", "b"]), "y")
    assert (table.problem.columns, table.problem.classes, table.values[3].tolist()) == (("a", "b"), (0, 1), [6, 7])


def test_warns_of_ids_and_copies_of_the_label_and_of_nothing_else(tmp_path):
    header, *rows = patients(200)
    extra = [
        [f"P{n}", 1000 + n, n // 2, row[-1][0], 7.5 + n / 999 + (row[-1] == "ill"), f"{n}-{n % 7}"]
        for n, row in enumerate(rows)
    ]
    names = ["name", "record", "patient_id", "code", "refund", "dose"]
    content = [names + header, *(new + row for new, row in zip(extra, rows, strict=True))]
    warnings = [line for line in read(tmp_path / "t.csv", content)[1].splitlines() if line.startswith("warning")]
    kinds = ["like an id"] * 3 + ["gives the label away"] * 2 + ["look like numbers or dates"]
    assert len(warnings) == 6
    assert all(repr(name) in line and kind in line for name, kind, line in zip(names, kinds, warnings, strict=True))
    table, said = read(tmp_path / "t.csv", None, ignore=tuple(name.upper() for name in names))
    assert "warning" not in said and len(table.problem.columns) == 7


def test_given_files_are_matched_by_name_and_shape_no_encoder(tmp_path):
    header, *rows = patients(40, seed=1)
    rows[0][1] = "west"
    other = write(tmp_path / "test.csv", [[name.upper() for name in header[::-1]], *(row[::-1] for row in rows)])
    table, said = read(tmp_path / "t.csv", CLEAN, test_data=other)
    assert {name: len(rows) for name, rows in table.split_rows.items()} == {"train": 48, "validation": 12, "test": 40}
    assert table.values[table.split_rows["test"], 0].tolist() == [row[0] for row in rows]
    assert "west" not in table.schema.categories["région"].codes and "has 'west', a category that" in said
    third = write(tmp_path / "validation.csv", patients(20, seed=2))
    assert len(read(tmp_path / "t.csv", None, test_data=other, validation_data=third)[0].split_rows["train"]) == 60
    with pytest.raises(CwcfError, match=r"has rows both in .*t.csv and in .*test.csv"):
        read(tmp_path / "t.csv", None, test_data=other, group_by="age")
    with pytest.raises(CwcfError, match=r"label 'wel' is not a class.*did you mean 'well'"):
        read(tmp_path / "t.csv", None, test_data=write(tmp_path / "test.csv", CLEAN.replace("well", "wel")))


@pytest.mark.parametrize("way", ["tabs", "Parquet", "xlsx", "NPZ"])
@pytest.mark.parametrize(
    ("what", "limit"), [("rows", 59), ("columns", 7), ("classes", 1), ("categories", 2), ("bytes", 99)]
)
def test_limits(what, limit, way, tmp_path, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, what, limit)
    with pytest.raises(CwcfError, match=f"{what}, and the limit is {limit}"):
        read(tmp_path / "t", SAVED_AS[way])


STAYS = "ward,age,days\n" + "".join(f"{'AB'[row % 2]},{20 + row},{row % 7 + 0.5}\n" for row in range(40))


@pytest.mark.parametrize("footer", ["Total,1580,135", "GRAND TOTAL:,,135.0", "Summe,1580,"])
def test_a_last_row_of_totals_is_no_case(footer, tmp_path):
    (clean, _), (table, said) = (
        read(tmp_path / "a.csv", STAYS, "days"),
        read(tmp_path / "b.csv", STAYS + footer, "days"),
    )
    assert "passed over the totals in row 42" in said
    np.testing.assert_array_equal(table.labels, clean.labels)
    np.testing.assert_array_equal(table.values, clean.values)


def test_a_last_row_that_is_only_called_a_total_is_named_unless_others_are_called_so_too(tmp_path):
    with pytest.raises(CwcfError, match="row 42 is called 'Total', so it looks like a footer"):
        read(tmp_path / "a.csv", STAYS + "Total,39.5,3.4", "days")
    assert len(read(tmp_path / "b.csv", STAYS.replace("B", "total") + "Total,39.5,3.4", "days")[0].labels) == 41
