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


def test_one_value_is_scaled_to_the_same_bits_as_a_row():
    random = np.random.default_rng(0)
    rows = np.column_stack([with_outliers(1e9)[0], 1e6 + random.normal(size=600), 1e-30 * random.normal(size=600)])
    scaling = Scaling.fit(rows, robust=True)
    edges = scaling.mean + scaling.deviation * np.array([[-5], [5], [5 + 1e-6]])
    raw = np.vstack([rows, edges, np.outer([np.nan, 0, 3e38, -3e38, 1e11], np.ones(4))])
    singly = [[scaling.apply_to_one(value, column) for column, value in enumerate(row)] for row in raw.tolist()]
    np.testing.assert_array_equal(singly, scaling.apply(raw.astype("f")))
