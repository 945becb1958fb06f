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
