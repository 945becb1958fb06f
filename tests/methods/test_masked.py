from pathlib import Path

import numpy as np
import pytest

import cwcf_jax as cwcf


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gdfs", "dime", "aaco"])
def test_a_gate_says_which_of_two_tests_to_buy(method, optimised):
    bits = np.random.RandomState(0).randint(2, size=(1500, 6))
    labels = 2 * bits[:, 0] + np.where(bits[:, 0], bits[:, 1], bits[:, 2])
    more = {"sets": 60} if method == "aaco" else {"horizon": 3}
    run = cwcf.train(bits, labels, method=method, lambda_=0.03, steps=800, width=32, devices=1, verbose=False, **more)
    assert run.chosen["test"]["accuracy"] == 1 and run.chosen["test"]["mean_cost"] < 2.6


def test_the_bounded_search_of_aaco_finds_a_set_as_good_as_any():
    saved = cwcf.Policy.load(Path(__file__).parents[1] / "samples/format2/aaco.npz")._saved
    model, random = saved.serving(None)[0], np.random.default_rng(0)
    for values in model.values[:20]:
        case = saved.rules.case(values[None])
        case = case.replace(seen=case.seen | (random.random(case.seen.shape) < 0.3))
        near, prices = model._nearest(case), random.uniform(0, 0.2, case.seen.shape[1])
        sets = np.vstack([model._best_set(case, near, prices), model.sets & case.legal_tests, 0 * case.seen]) > 0
        costs = model._losses(case, near, sets) + sets @ prices
        assert costs[0] == pytest.approx(costs.min(), abs=1e-5)
