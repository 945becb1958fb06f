import dataclasses
import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data.tables import rows
from cwcf_jax.problem import text
from cwcf_jax.problem.categories import Categories
from cwcf_jax.problem.column import Column
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.quantity import Quantity
from cwcf_jax.problem.schema import Schema

SCHEMA = Schema(
    {
        "pain": Categories({"asymptomatic": 0, "typical": 1}, 0.5),
        "smoker": Categories({"no": 0, "yes": 1}, 0.5, boolean=True),
        "age": Quantity(range=(20, 90), fences=(-85, 195)),
        "income": Quantity(convention=",", unit="€"),
        "share": Quantity(unit="%", range=(0.3, 0.5)),
        "any share": Quantity(unit="%", range=(0, 1)),
        "seen": Quantity("date", "day_first", offset=19724, range=(19700, 19750), fences=(19600, 19850)),
        "wait": Quantity("duration"),
        "stay": Quantity(unit="day"),
        "other": Quantity(),
    },
)
NOON = "2024-01-03T12:00"


@pytest.mark.parametrize(
    ("column", "raws", "value"),
    [
        ("income", ["8.200", "8200 €", 8200, np.int64(8200)], 8200),
        ("income", ["1,234", 1.234, np.float32(1.234), Decimal("1.234")], 1.234),
        ("share", ["40%", "40", 40, 0.4], 0.4),
        ("age", ["40%", "40"], 40),
        ("seen", ["03/01/2024 12:00", pd.Timestamp(NOON, tz="UTC"), datetime.datetime.fromisoformat(NOON)], 1.5),
        ("seen", [np.datetime64(NOON, unit) for unit in ("h", "m", "s", "ns")], 1.5),
        ("seen", [datetime.date(2024, 1, 3), np.datetime64("2024-01-03"), pd.Timestamp("2024-01-03")], 1),
        ("seen", [pd.NaT, np.datetime64("NaT", "s"), "-"], np.nan),
        ("wait", ["36:00", datetime.timedelta(1.5), pd.Timedelta(hours=36), np.timedelta64(36, "h")], 129600),
        ("wait", [np.timedelta64(1500, "ms"), np.timedelta64(1_500_000_000, "ns"), "PT1.5S"], 1.5),
        ("stay", ["1.5 days", 1.5, pd.Timedelta(hours=36), "36 h"], 1.5),
    ],
)
def test_a_raw_value_means_the_same_once_a_session_has_stored_it(column, raws, value):
    stored = json.loads(json.dumps(raws, default=text.storable))
    keys = [text.key(raw) for raw in raws if column in ("seen", "wait")]
    np.testing.assert_allclose([SCHEMA.encode(column, raw) for raw in raws + stored + keys], value, rtol=1e-6)


@pytest.mark.parametrize(
    ("column", "raw", "message"),
    [
        ("income", "$5", "mixes the currencies"),
        ("any share", "0.5", "could be 0.5% or 50%"),
        ("age", "60 kg", "a unit that the rest of the column lacks"),
        ("seen", 45293, "must be a date or blank"),
        ("wait", 90, "must be a duration or blank"),
    ],
)
def test_a_value_that_does_not_suit_its_column_is_refused(column, raw, message):
    with pytest.raises(CwcfError, match=message):
        SCHEMA.encode(column, raw)


@pytest.mark.parametrize(
    ("column", "raw", "nearest"),
    [
        ("smoker", "yess", "yes"),
        ("smoker", "flase", "no"),
        ("smoker", -1, None),
        ("smoker", 2, None),
        ("pain", "asymptomatc", "asymptomatic"),
        ("age", "630", 90),
        ("age", -999, 20),
        ("seen", "1924-01-03", "2023-12-09"),
    ],
)
def test_a_strange_value_is_accepted_and_flagged(column, raw, nearest):
    strange = SCHEMA.strange(column, raw)
    assert (strange.column, strange.value, strange.nearest) == (column, raw, nearest)
    assert repr(column) in strange.message and str(raw) in strange.message


def test_known_values_and_gaps_are_not_strange():
    usual = [("smoker", "Y"), ("smoker", "-"), ("pain", " Typical"), ("age", 104), ("age", None), ("other", 1e9)]
    assert [SCHEMA.strange(*answer) for answer in usual] == [None] * len(usual)


def test_a_value_is_shown_as_its_column_is_written():
    shown = [SCHEMA.columns[column].shown(0.5) for column in ("age", "pain", "share", "income", "seen", "wait")]
    assert shown == [None, "an unseen category", "50%", "0.5 €", "2024-01-02 12:00:00", "0.5 s"]


def test_format_1_is_read_as_it_was():
    codes = {"codes": {"7": 0.0, "#DIV/0!": 1.0, "yes": 2.0, "no": 3.0}, "unseen": 0.5, "boolean": False}
    stored = {"categories": {"c": codes}, "missing_values": ["-9"], "label": "y"}
    schema = Schema.from_json(stored).completed(Problem.one_test_per_column("nc", (0, 1)))
    assert list(schema.columns) == ["n", "c"] and not schema.to_json()["quantities"]
    assert [schema.encode("c", raw) for raw in ("007", "#DIV/0!", "Y")] == [0, 1, 0.5]
    assert [schema.encode("n", raw) for raw in ("8.200 €", "40%", "$5")] == [8.2, 0.4, 5]


def test_a_new_kind_of_column_is_one_class(monkeypatch):
    monkeypatch.setattr(Column, "kinds", dict(Column.kinds))

    @dataclasses.dataclass(frozen=True)
    class Length(Column):
        name = "lengths"
        most: int

        def encode(self, name, raw, marks):
            return float(len(raw))

        def are_strange(self, values):
            return values > self.most

        def doubt(self, raw, value):
            return None, "too long"

    stored = json.loads(json.dumps(Schema({"note": Length(3)}).to_json()))
    schema = Schema.from_json(stored)
    found = rows.read({"note": ["ab", None, "abcd"]}, schema)
    np.testing.assert_array_equal(found.values[:, 0], [2, np.nan, 4])
    assert "1 of 3 rows; row 3 has 'abcd', too long" in found.sheet.warnings[0]
    assert schema.strange("note", "abcd").message == "'note' is 'abcd', too long"
    del Column.kinds["lengths"]
    with pytest.raises(CwcfError, match="'lengths' that this release lacks"):
        Schema.from_json(stored)
