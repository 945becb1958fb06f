"""A user's Flax module and optax transformation."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import cwcf_jax as cwcf
from cwcf_jax.problem.problem import Problem
from cwcf_jax.runtime import onnx_export
from tests.helpers import SMALL_FRONTIER, make_frontier, random_split, trained_state

PROBLEM = Problem.one_test_per_column("abcd", range(2))


class Narrow(nn.Module):
    size: int = 5

    @nn.compact
    def __call__(self, hidden):
        return nn.tanh(nn.Dense(self.size)(hidden))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"network": "mlp"}, "network must be a Flax module"),
        ({"network": nn.BatchNorm(use_running_average=True)}, "only variables are its params"),
        ({"optimizer": optax.adam}, "optimizer must be an optax transformation"),
    ],
)
def test_a_part_that_does_not_fit_is_refused(given, cause):
    with jax.numpy_rank_promotion("allow"), pytest.raises(cwcf.CwcfError, match=cause):
        make_frontier(PROBLEM, **given).init(jax.random.key(0))


@pytest.mark.slow
def test_the_optimiser_makes_every_step():
    frontier = make_frontier(PROBLEM, optimizer=optax.set_to_zero(), sparsity=0)
    first, last = (trained_state(frontier, random_split(PROBLEM, 200), updates).shared.online for updates in (0, 3))
    np.testing.assert_equal(*jax.device_get([jax.tree.leaves(first), jax.tree.leaves(last)]))


@pytest.mark.slow
def test_a_policy_with_its_own_module_opens_only_with_that_module(tmp_path):
    method = cwcf.methods.Frontier(network=Narrow(), steps=20, **SMALL_FRONTIER)
    run = cwcf.train(dataset="wine", method=method, verbose=False, devices=1, workdir=tmp_path, report=False)
    policy, case = cwcf.Policy.load(tmp_path, method=method), dict.fromkeys(run.policy.columns, 2.0)
    assert policy.classify(case.get).probabilities == run.policy.classify(case.get).probabilities
    with pytest.raises(cwcf.CwcfError, match="method"):
        cwcf.Policy.load(tmp_path)
    with pytest.raises(cwcf.CwcfError, match="other parameters"):
        cwcf.Policy.load(tmp_path, method=cwcf.methods.Frontier(network=Narrow(6)))
    with pytest.raises(cwcf.CwcfError, match="ONNX is for"):
        onnx_export.export(policy._saved)
