"""Built-in methods train on prices for each case, and keep a budget and a deadline."""

import numpy as np
import pandas as pd
import pytest

import cwcf_jax as cwcf
from cwcf_jax.methods.registry import METHODS
from tests.test_check_method import QUICK

PRICES = pd.DataFrame(
    {
        "feature": ["tokens", "small", "large", "lookup"],
        "cost": [0, 1e-5, 1e-4, 0.01],
        "per": [None, "tokens", "tokens", None],
        "seconds": [None, 0.1, 2.0, 0.2],
    }
)
BUDGET, DEADLINE = 0.06, 2.1


def table():
    random = np.random.RandomState(0)
    labels = random.randint(2, size=300)
    results = {name: labels + random.normal(0, 0.7, 300) for name in ("small", "large", "lookup")}
    return pd.DataFrame(results | {"tokens": random.randint(20, 900, 300), "y": np.array(["no", "yes"])[labels]})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["frontier", "protocol", "cegb"])
def test_a_trained_policy_bills_each_case_and_keeps_its_limits(name):
    rows, method = table(), METHODS[name](**QUICK.get(name, {}))
    limits = {"budget": BUDGET, "deadline": DEADLINE, "lambda_": 0.1}
    run = cwcf.train(rows, "y", costs=PRICES, method=method, verbose=False, devices=1, **limits)
    found, listed = run.policy.predict(rows), PRICES.set_index("feature")
    for tokens, tests, cost in zip(rows["tokens"], found.tests, found.cost, strict=True):
        bought = listed.loc[list(tests)]
        assert cost == pytest.approx(bought["cost"] @ np.where(bought["per"].isna(), 1, tokens), rel=1e-12)
        assert cost <= BUDGET and round(bought["seconds"].sum(), 9) <= DEADLINE
    scores = run.result["points"][0]["test"]
    assert found.cost.any() and scores["median_seconds"] <= scores["p95_seconds"] <= DEADLINE


@pytest.mark.parametrize("name", ["full_mlp", "full_svm"])
def test_a_method_that_buys_everything_refuses_too_short_a_deadline(name):
    with pytest.raises(cwcf.CwcfError, match=r"buys every test.*--deadline"):
        cwcf.train(table(), "y", costs=PRICES, method=name, verbose=False, deadline=DEADLINE)
