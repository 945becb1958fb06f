"""The price list's `per` and `seconds`, from a file or a DataFrame to the problem that a run trains on."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data.tables import in_memory, prices
from cwcf_jax.problem.problem import Test
from cwcf_jax.problem.rules import Rules
from cwcf_jax.training import loading
from cwcf_jax.training.config import RunConfig

LIST = """feature,cost,test,per,seconds
tokens,0,,,
small,0.00000015,,tokens,0.25
large,0.00001,vendor,tokens,90
large_sure,,vendor,,
lookup,0.002,,,0
"""
COLUMNS = ["tokens", "small", "large", "large_sure", "lookup"]
TESTS = (
    Test("tokens", ("tokens",), 0),
    Test("small", ("small",), 1.5e-7, per="tokens", seconds=0.25),
    Test("vendor", ("large", "large_sure"), 1e-5, per="tokens", seconds=90),
    Test("lookup", ("lookup",), 0.002, seconds=0),
)
TOKENS = np.random.RandomState(0).randint(20, 900, 200)


def entries(folder, content):
    (folder / "prices.csv").write_text(content)
    return prices.read(folder / "prices.csv", None, print)


def loaded(folder, content=LIST, tokens=TOKENS, **flags):
    random = np.random.RandomState(1)
    table = {name: random.normal(size=200).round(2) for name in COLUMNS} | {"tokens": tokens, "y": ["a", "b"] * 100}
    pd.DataFrame(table).to_csv(folder / "rows.csv", index=False)
    (folder / "prices.csv").write_text(content)
    run = RunConfig(data=str(folder / "rows.csv"), label="y", costs=str(folder / "prices.csv"), **flags)
    return loading.load(run, lambda _: None)


@pytest.mark.parametrize(
    "content",
    [
        LIST,
        LIST.replace("per,seconds", " Per,Seconds").replace(",tokens,", ", TOKENS ,"),
        LIST.replace("0.25", "250 ms").replace("90", "1.5 min"),
        LIST.replace("0.25", "0.25s").replace("90", "0:01:30"),
        LIST.replace(",", ";").replace(".", ",").replace("0,00000015", "1,5E-07"),
        LIST.replace("tokens,0,,,", "tokens,0,,tokens,0").replace("0.002,,,", "0.002,,-,"),
        LIST.replace("vendor,,\n", "vendor,tokens,90\n").replace("0.002,,,", "0.002,,NA,"),
    ],
    ids=range(7),
)
def test_a_list_is_read_however_it_is_written(tmp_path, content):
    assert prices.tests(entries(tmp_path, content), COLUMNS) == TESTS


@pytest.mark.parametrize("as_time", [lambda seconds: seconds, lambda seconds: pd.to_timedelta(seconds, unit="s")])
def test_a_data_frame_gives_the_same(tmp_path, as_time):
    entries(tmp_path, LIST)
    frame = pd.read_csv(tmp_path / "prices.csv")
    frame["seconds"] = as_time(frame["seconds"])
    assert prices.tests(in_memory.price_list(frame, COLUMNS, None, print), COLUMNS) == TESTS


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (",tokens,0.25", ",token,0.25", "row 3: 'small' is priced per 'token', which is not a column.*'tokens'"),
        (",tokens,0.25", ",y,0.25", "per 'y', which is not a feature"),
        (",tokens,0.25", ",lookup,0.25", "per 'lookup', which must be known before anything is bought"),
        ("vendor,,\n", "vendor,lookup,\n", "'vendor' needs one `per`"),
        ("vendor,,\n", "vendor,,3\n", "needs one time"),
        ("0.25", "", "row 3: 'small' has no seconds, though other tests do"),
        ("0.25", "-1", "row 3: the seconds of 'small' must be finite and at least 0"),
        ("0.25", "quick", "row 3: 'seconds' is 'quick'"),
        ("0.25", "<1", "row 3: 'seconds' is '<1'"),
        ("0.25", "5%", "row 3: 'seconds' is '5%'"),
        ("0.25", "$2", r"row 3: 'seconds' is '\$2'"),
        ("90", "1:30", "row 4: 'seconds' is '1:30', which could be hours or minutes"),
        ("tokens,0,,,", "tokens,0,,,2", "'tokens' is free, and so known from the start"),
        ("seconds", "second", "did you mean 'seconds'"),
    ],
)
def test_a_faulty_list_is_refused(tmp_path, old, new, fault):
    with pytest.raises(CwcfError, match=fault):
        loaded(tmp_path, LIST.replace(old, new))


@pytest.mark.parametrize(
    ("tokens", "fault"),
    [
        ([*TOKENS[:5], None, *TOKENS[6:]], "row 7: tests are priced per 'tokens', so every case needs a value"),
        ([*TOKENS[:5], -2, *TOKENS[6:]], "row 7: .* cannot be negative, but is -2"),
        (["short", "long"] * 100, "must hold amounts, but it was read as text"),
        (pd.date_range("2026-01-01", periods=200), "must hold amounts, but it was read as dates"),
    ],
)
def test_a_column_that_gives_no_price_is_refused(tmp_path, tokens, fault):
    with pytest.raises(CwcfError, match=fault):
        loaded(tmp_path, tokens=tokens)


@pytest.mark.parametrize("tokens", [TOKENS, TOKENS / 100, TOKENS + 10**5, TOKENS + 10**9, TOKENS % 2], ids=range(5))
def test_each_row_is_billed_for_its_own_raw_value(tmp_path, tokens):
    _, dataset = loaded(tmp_path, LIST.replace("0.002", "0"), tokens)
    rules, (meter,) = Rules(dataset.problem), dataset.problem.meters
    tolerance = 1e-14 if meter.largest <= 2**24 else 3e-7  # Beyond that a float32 holds no single units.
    for split in dataset.splits.values():
        np.testing.assert_allclose(
            rules.case(split.values).listed_prices[:, 2], 1e-5 * tokens[split.source_rows], tolerance
        )
    relative = rules.case(dataset.splits["train"].values).relative_prices[:, 1:3]
    assert relative.mean() == pytest.approx(1, rel=0.05)
    assert meter.largest >= 8 * tokens[dataset.splits["train"].source_rows].max() and np.log2(meter.largest) % 1 == 0


def test_the_default_lambdas_are_those_of_a_typical_case(tmp_path):
    run, dataset = loaded(tmp_path)
    typical = dataset.problem.meters[0].typical
    fixed = LIST.replace("0.00000015,,tokens", f"{1.5e-7 * typical:.9f},,")
    fixed = fixed.replace("0.00001,vendor,tokens", f"{1e-5 * typical:.9f},vendor,")
    assert run.lambda_ == loaded(tmp_path, fixed)[0].lambda_


def test_a_run_folder_tells_lists_apart_by_both(tmp_path):
    lists = LIST, LIST.replace("0.25", "0.5"), LIST.replace(",tokens,90", ",,90")
    assert len({loading.describe(loaded(tmp_path, one)[1])["costs_sha256"] for one in lists}) == 3


def test_the_deadline_needs_times(tmp_path):
    assert loaded(tmp_path, deadline=2.0)[1].problem.deadline == 2
    untimed = "\n".join(line.rpartition(",")[0] for line in LIST.splitlines())
    assert loaded(tmp_path, untimed)[1].problem.constraints == ()
    with pytest.raises(CwcfError, match="add the column `seconds` to the price list"):
        loaded(tmp_path, untimed, deadline=2.0)


def test_a_new_list_changes_prices_alone(tmp_path):
    said = []
    assert prices.repriced(entries(tmp_path, LIST), TESTS, said.append)["small"] == (1.5e-7, None) and not said
    prices.repriced(entries(tmp_path, "feature,cost,seconds\nsmall,0.1,3\n"), TESTS, said.append)
    assert "small per tokens" in said[0] and "passed over the new seconds of 'small'" in said[1]
    with pytest.raises(CwcfError, match="'small' is priced per case, but per 'tokens' in training"):
        prices.repriced(entries(tmp_path, LIST.replace(",tokens,0.25", ",,0.25")), TESTS, print)
    with pytest.raises(CwcfError, match="is priced per 'tokens', but per case in training"):
        prices.repriced(entries(tmp_path, LIST), [dataclasses.replace(test, per=None) for test in TESTS], print)
