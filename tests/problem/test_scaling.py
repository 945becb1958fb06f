import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.problem.scaling import Scaling


def with_outliers(size):
    values = np.random.RandomState(0).normal(size=(600, 2))
    labels = values[:, 0] > 0
    values[::60, 0] = np.where(labels[::60], size, -size)
    return values, labels


@pytest.mark.parametrize("size", [999_999, 1e30])
def test_outliers_leave_the_other_values_spread_out_in_order_and_can_be_undone(size):
    values = with_outliers(size)[0].astype("f")
    scaling = Scaling.fit(values, robust=True)
    scaled = scaling.apply(values)
    assert scaling.compressed.tolist() == [True, False] and np.abs(scaled).max() < 10
    assert scaled[np.abs(values[:, 0]) < 10, 0].std() == pytest.approx(1, abs=0.05)
    assert (np.diff(scaled[np.argsort(values[:, 0]), 0]) >= 0).all()
    np.testing.assert_allclose(scaling.invert(scaled), np.clip(values, -1e12, 1e12), rtol=0.05, atol=1e-5)


def test_a_method_learns_despite_them_unless_it_follows_the_paper():
    def accuracy(**flags):
        return cwcf.train(*with_outliers(1e9), method="lasso", lambda_=0.001, verbose=False, **flags).chosen["test"][
            "accuracy"
        ]

    assert accuracy() > 0.95 and accuracy(preset="paper") < 0.7
