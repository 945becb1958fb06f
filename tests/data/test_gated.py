"""The made-up tasks with a gate, and the instances of a named data set."""

import numpy as np
import pytest

from cwcf_jax.data.builtin import gated
from cwcf_jax.data.builtin.registry import DatasetConfig
from cwcf_jax.errors import CwcfError


def named(**flags):
    return DatasetConfig(**flags).named_table(None)


def test_cube_nm_has_its_published_shape_and_best_accuracy():
    table = named(dataset="cube_nm")
    assert table.values.shape == (1000, 55) and [test.price for test in table.problem.tests] == [1] * 51
    assert [len(rows) for rows in table.split_rows.values()] == [600, 200, 200]
    table, means = named(dataset="cube_nm", cube_nm_rows=20_000), np.full((8, 10), 0.5)
    for label in range(8):
        means[label, label : label + 3] = [int(bit) for bit in f"{label:03b}"[::-1]]
    block = table.values[:, 5:].reshape(-1, 5, 10)[np.arange(20_000), table.values[:, :5].argmax(axis=1)]
    nearest = ((block[:, None] - means[None]) ** 2).sum(axis=2).argmin(axis=1)
    assert np.mean(nearest == table.labels) == pytest.approx(0.86, abs=0.01)


@pytest.mark.parametrize(("number", "fewest", "best"), [(1, 4, 0.812), (2, 4, 0.805), (3, 5, 0.829)])
def test_syn_has_its_published_optimum(number, fewest, best):
    table = named(dataset=f"syn{number}")
    chances = gated.syn_chances(number, table.values)
    assert np.mean((chances > 0.5) == table.labels) == pytest.approx(best, abs=0.005)
    relevant = gated.syn_relevant(number, table.values)
    assert relevant.sum(axis=1).mean() == pytest.approx(fewest, abs=0.02)
    np.testing.assert_array_equal(gated.syn_chances(number, table.values * relevant), chances)


def test_an_instance_is_another_draw_or_another_split():
    usual, same, other = (named(dataset="cube_nm", instance=instance).values for instance in (None, 0, 1))
    assert (usual == same).all() and not (usual == other).any()
    first, second = (named(dataset="wine", instance=instance).split_rows for instance in (0, 1))
    assert [len(rows) for rows in first.values()] == [106, 35, 37]
    assert sorted(np.concatenate(list(first.values()))) == list(range(178))
    assert set(first["test"]) != set(second["test"])
    with pytest.raises(CwcfError, match="--instance is for --dataset"):
        DatasetConfig(instance=0)
