import numpy as np
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data.tables import error_costs, prices
from cwcf_jax.problem.problem import Test
from tests.clinic import PRICES, patients, write

COLUMNS = patients(1)[0][:-1]
TESTS = (
    Test("age", ("age",), 0),
    Test("région", ("région",), 1),
    Test("smoker", ("smoker",), 0.5),
    Test("blood panel", ("sodium", "potassium"), 12.5, "blood", 10.5),
    Test("marker", ("marker",), 20, "blood", 18),
    Test("scan", ("scan",), 90),
)


def priced(path, content, columns=COLUMNS, unused=()):
    write(path, content)
    return prices.tests(prices.read(path, None, print), columns, unused)


@pytest.mark.parametrize(
    "content",
    [
        PRICES,
        PRICES.replace("potassium,,blood panel,,", "potassium,12.50,Blood Panel ,BLOOD,10.5").replace("0,,,", "0,-,,"),
        "Prices for 2026\n\n" + PRICES.replace("feature,cost", "Feature, Price").replace("scan", " SCAN"),
        PRICES.replace(",", ";").replace(".5", ",5 €").encode("cp1252"),
        PRICES.replace("90", "$90.00").replace("20", "USD 20").replace("age,0", "age,free"),
        PRICES.replace("\n", ",notes\n"),
        PRICES.replace("age,0", "age, $ -  ").replace("90", " $ 90.00 "),
        "Prices, as agreed,,,,,\n" + PRICES.replace("feature,cost", "Variable,Cost ($)"),
        PRICES.replace("feature,cost,test", "Test,Price in EUR,Panel").replace("90", '"90,- €"'),
        PRICES + "mri,400,,,\nTotal,524,,,\n,524,,,\n",
        PRICES.replace(
            "sodium,12.5,blood panel,blood,10.5", "chloride,12.5,blood panel,blood,10.5\nsodium,,blood panel,,"
        ),
        "\n".join([PRICES.splitlines()[0], *PRICES.splitlines()[:0:-1]]),
    ],
    ids=range(12),
)
def test_panels_free_features_and_groups(content, tmp_path):
    assert priced(tmp_path / "p.csv", content) == TESTS


def test_an_ignored_column_may_keep_its_price_even_its_panels(tmp_path):
    found = priced(tmp_path / "p.csv", PRICES, ["potassium"], [name for name in COLUMNS if name != "potassium"])
    assert found == (Test("blood panel", ("potassium",), 12.5, "blood", 10.5),)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("scan", "scna", "row 8: the table has no column 'scna'; did you mean 'scan'"),
        ("scan,90,,,\n", "", "no price for 'scan'"),
        ("scan,90", "scan,-90", "row 8: the price of 'scan' must be finite and at least 0"),
        ("scan,90", "scan,", "'scan' has no price"),
        ("scan,90", "scan,dear", "'dear', which is no number"),
        ("scan,90", "mri,90", "no price for 'scan', and prices 'mri', which the table lacks"),
        ("blood,18", "blood,10%", "row 7: 'discounted_cost' is '10%', a percentage"),
        ("discounted_cost", "Discounted cost (%)", "holds percentages"),
        ("discounted_cost", "discount", "did you mean 'discounted_cost'"),
        ("scan,90", "scan,<90", "a limit; write the amount itself"),
        ("cost,test", "Cost ($),Cost (€)", "has both"),
        ("scan,90", "Age,90", "'age' is priced a second time"),
        ("potassium,", "potassium,3", "'blood panel' is charged once, so it needs one cost"),
        ("blood,18", ",18", "discounted price but no group"),
        ("blood,18", "blood,21", "between 0 and its price"),
        ("discounted_cost", "discount_cost", "did you mean 'discounted_cost'"),
        ("feature,cost", "feature,cots", "did you mean 'cots'"),
    ],
)
def test_a_bad_price_list(old, new, message, tmp_path):
    with pytest.raises(CwcfError, match=message):
        priced(tmp_path / "p.csv", PRICES.replace(old, new))


def test_a_price_that_is_passed_over_gets_a_note(tmp_path):
    said = []
    write(tmp_path / "p.csv", "Test,Cost,Notes\na,1,x\nTotal,1,\n")
    assert prices.tests(prices.read(tmp_path / "p.csv", None, said.append), ["a"], say=said.append) == (
        Test("a", ("a",), 1),
    )
    assert "'Notes' is not used" in said[0] and "row 3: passed over the price of 'Total'" in said[1]


@pytest.mark.parametrize("price", ["1.200 €", "1.200", "$1.200"])
def test_a_thousands_point_in_a_price_is_never_assumed_to_be_decimal(price, tmp_path):
    write(path := tmp_path / "p.csv", f"feature,cost\na,15\nb,{price}\n")
    with pytest.raises(CwcfError, match="give --decimal"):
        prices.read(path, None, print)
    assert [prices.read(path, mark, print)[1].cost for mark in ("comma", "point")] == [1200, 1.2]


def test_turneys_files(tmp_path):
    expense, columns = "a:\t\t1.00,\t1.00\r\nb:\t7.27,\t5.17\r\n\r\n", ["a", "b"]
    with pytest.raises(CwcfError, match="line 2: 'b' has a discounted price, but no group"):
        priced(tmp_path / "x.expense", expense, columns)
    shared = (Test("a", ("a",), 1), Test("b", ("b",), 7.27, "A", 5.17))
    assert priced(tmp_path / "x.group", "A, B.\n\nb:\tA.\n", columns) == shared
    assert priced(tmp_path / "x.expense", expense, columns) == shared
    assert priced(tmp_path / "x.cost", "a: 1.00\nb: 7.27\n", columns) == (shared[0], Test("b", ("b",), 7.27))
    with pytest.raises(CwcfError, match="line 2: expected `name: price`"):
        priced(tmp_path / "x.cost", "a: 1.00\nb: 7,27\n", columns)


@pytest.mark.parametrize(
    ("content", "classes"),
    [
        (",ill,well\nill,0,500\nwell,20,0\n", ("ill", "well")),
        ("Costs\ntrue;Well;ILL\nwell;;20,0 €\n ill;500 €;\n", ("ill", "well")),
        ("true,True,False\nTrue,0,500\nFalse,20,0\n", (True, False)),
        ("true,true,false\ntrue,0,500\nfalse,20,0\n", ("true", "false")),
        ("Costs of errors,,\n,No,Yes\nY,500,$ -\nN,,20\n", (1, 0)),
        ("true,7,07\n07,500,0\n7,0,20\n", ("07", "7")),
        ('"ill" "well"\n"ill" 0 500\n"well" 20 0\n', ("ill", "well")),
        ("true,ill,well,Notes\nill,0,500,missed\nwell,20,0,\nTotal,20,500,\n", ("ill", "well")),
        ("well,ill,true\n500,0,ill\n0,20,well\n", ("ill", "well")),
        (",0,1\n0,0,500\n1,20,0\n", (0, 1)),
    ],
)
def test_error_costs_are_matched_by_name(content, classes, tmp_path):
    write(tmp_path / "e.csv", content)
    assert error_costs.read(tmp_path / "e.csv", classes, None) == ((0, 500), (20, 0))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,500\n20,0\n", "must have a header of the predicted classes"),
        ("ill,well\n0,500\n20,0\n", "each begin with a true class"),
        ("predicted,ill,well\nill,0,5\nwell,2,0\n", "first column is called 'predicted'"),
        (",ill,wel\nill,0,5\nwell,2,0\n", "did you mean 'well'"),
        (",ill,well\nill,0,5\n", "one row for the class 'well', but has 0"),
        (",ill,well\nill,0,-5\nwell,2,0\n", "row 2: the cost of predicting 'well' must be"),
        (",ill,well\nill,0,\nwell,2,0\n", "row 2: the cost of predicting 'well' must be"),
        (",ill,well\nill,0,2.000\nwell,300,0\n", "could be 2 or 2000; give --decimal"),
        (",ill,well\nill,0,0\nwell,0,0\n", "all 0"),
    ],
)
def test_bad_error_costs(content, message, tmp_path):
    write(tmp_path / "e.csv", content)
    with pytest.raises(CwcfError, match=message):
        error_costs.read(tmp_path / "e.csv", ("ill", "well"), None)


def test_balanced_costs_give_one_minus_balanced_accuracy():
    labels, prediction = np.array([0] * 8 + [1] * 2), np.array([0] * 6 + [1] * 3 + [0])
    assert np.array(error_costs.balanced(labels, 2))[labels, prediction].mean() == pytest.approx(
        1 - (6 / 8 + 1 / 2) / 2
    )
