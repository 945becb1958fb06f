import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from cwcf_jax import CwcfError, files
from cwcf_jax.problem import scores, text
from cwcf_jax.problem.categories import Categories
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.quantity import Quantity
from cwcf_jax.problem.schema import Schema

SCHEMA = Schema(
    {"c": Categories({"Red": 1, "2": 2}, 1.5), "b": Categories({"no": 0, "yes": 1}, 0.5, True), "n": Quantity()},
    ("-9",),
)


@pytest.mark.parametrize(
    ("column", "raws", "value"),
    [
        ("n", [1.5, "1.5", " 1,5 ", "+1.50", "15e-1", "€ 1,50", "150%", Decimal("1.5"), np.float32(1.5)], 1.5),
        ("n", ["1,234,567", "1.234.567", "1 234 567", "1'234'567", "12,34,567", "1234567."], 1234567),
        ("n", ["(2.5)", "2,5-", "($2.50)", "\uff0d\uff12.\uff15"], -2.5),
        ("n", [".25", ",25", "0,250"], 0.25),
        ("n", [None, math.nan, pd.NA, "", "?", "NA", "-", -9, "-9.0"], math.nan),
        ("c", ["red", " RED", b"Red"], 1),
        ("c", [2, 2.0, "2,0", "02"], 2),
        ("c", ["blue", 3, "none"], 1.5),
        ("b", [True, np.True_, 1, 1.0, "Y", "true"], 1),
        ("b", ["maybe"], 0.5),
        ("b", [None, "-"], math.nan),
    ],
)
def test_every_spelling_of_a_value(column, raws, value):
    np.testing.assert_array_equal([SCHEMA.encode(column, raw) for raw in raws], value)


@pytest.mark.parametrize("raw", ["1,234", "1.2.3", "1,2,3", "12 34", "--1", "1e", "1e999", "0x10", "$", "1_000"])
def test_what_is_not_plainly_a_number_is_refused(raw):
    with pytest.raises(CwcfError, match="the value of 'n'"):
        SCHEMA.encode("n", raw)


def test_an_exact_name_wins_and_a_doubtful_one_is_refused():
    names = text.Names(["T", "t", "blood_pressure", "a b", "A_B"])
    assert [names.get(name) for name in ("T", "t ", " Blood  Pressure", "x")] == ["T", "t", "blood_pressure", None]
    with pytest.raises(CwcfError, match="could mean"):
        names.get("A B")


def test_text_in_a_csv_file_is_never_a_formula(tmp_path):
    files.write_csv(
        tmp_path / "out.csv", ["=a"], [[cell] for cell in ("=1+1", "@x", "-1+2", "+a", " =b", -1, "-1.5", "+")]
    )
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        *("'=a", "'=1+1", "'@x", "'-1+2", "'+a", "' =b"),
        *("-1", "-1.5", "+"),
    ]


def test_scores_equal_scikit_learns():
    random = np.random.RandomState(0)
    labels = (random.rand(200) < 0.3).astype(int)
    class_scores = random.randint(4, size=(200, 2)) + np.eye(2)[labels]
    record = scores.Record(labels, class_scores.argmax(axis=1), random.rand(200), np.ones(200), class_scores)
    found = scores.full_score(Problem.one_test_per_column(["x"], (0, 1)), record, 0.1)
    assert found["auroc"] == pytest.approx(roc_auc_score(labels, class_scores[:, 1] - class_scores[:, 0]))
    assert found["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, record.prediction))
    assert found["mean_cost_se"] == pytest.approx(record.cost.std(ddof=1) / 200**0.5)
