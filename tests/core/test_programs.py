"""Runs share their compiled programs."""

import jax
import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.core.programs import SharedJit
from tests.helpers import SMALL_FRONTIER


@pytest.fixture
def compilations(monkeypatch):
    found, compile_ = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *given: found.append(given) or compile_(*given))
    return found


def test_a_program_is_shared_only_if_its_constants_are_the_same(compilations):
    def times(table):
        return SharedJit(lambda _, x: {"y": x * table}, {}, ())((), np.ones(300, "f"))["y"]

    first, second = np.random.default_rng(0).random((2, 300), "f")
    for table in first, second, first.copy():
        np.testing.assert_array_equal(times(table), table)
    assert len(compilations) == 2


@pytest.mark.slow
def test_a_table_of_a_similar_shape_compiles_nothing(compilations):
    def train(rows, columns, **flags):
        values = np.random.default_rng(rows).normal(size=(rows, columns))
        labels = values[:, 0] + values[:, 1] > 0
        return cwcf.train(values, labels, verbose=False, devices=1, boosting=False, **SMALL_FRONTIER | flags)

    train(300, 13, steps=10, lambda_=0.01)
    compilations.clear()
    assert len(train(380, 15, steps=14, lambda_=[0.003, 0.02], seed=3).policy.columns) == 15
    assert not compilations
