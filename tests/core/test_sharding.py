"""Adam and clipping would hide a gradient that is off by the device count, so raw gradients are compared."""

import chex
import jax
import numpy as np
import pytest

from cwcf_jax.core.sharding import Devices
from cwcf_jax.methods import Inputs
from tests.helpers import make_agent, random_problem, random_split, rows_of, trained_state

pytestmark = pytest.mark.slow

PROBLEM = random_problem(7)
SPLIT = random_split(PROBLEM, 200)
LAYOUTS = [(1, "shard_map"), (4, "shard_map"), (1, "pmap"), (4, "pmap")]


def cpu_devices(count, spmd):
    return Devices(jax.devices("cpu")[:count], spmd)


@pytest.fixture(scope="module")
def on_one_device():
    return jax.device_get(trained_state(make_agent(PROBLEM, rows=200), SPLIT, 6, cpu_devices(1, "shard_map")))


@pytest.mark.parametrize("method", ["retrace", "dqn"])
def test_raw_gradients_do_not_depend_on_devices_or_mode(method, on_one_device):
    agent = make_agent(PROBLEM, method, dueling=True)
    inputs = Inputs(rows_of(SPLIT), np.float32(0.05), np.float32(1), jax.random.key(1), np.int32(3))
    results = []
    for layout in LAYOUTS:
        devices = cpu_devices(*layout)
        compiled = devices.compile(lambda state, inputs: (state, agent.gradients(state, inputs)))
        results.append(jax.device_get(compiled(devices.place(on_one_device), devices.replicate(inputs))[1]))
    assert all(np.abs(leaf).max() > 1e-4 for leaf in jax.tree.leaves(results[0]))
    chex.assert_trees_all_close(*results, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("spmd", ("shard_map", "pmap"))
def test_four_devices_in_short_chunks_train_as_one_does_and_compile_once(spmd, on_one_device, caplog):
    with jax.log_compiles():
        state = trained_state(make_agent(PROBLEM, rows=200), SPLIT, 6, cpu_devices(4, spmd), chunk=2)
    head = f"float32[16,{PROBLEM.action_count}]"  # an argument of each of the three stages
    assert sum(line.startswith("Compiling") and head in line for line in caplog.messages) == 3
    chex.assert_trees_all_close(jax.device_get(state), on_one_device, rtol=1e-3, atol=1e-5)


def test_shards_draw_their_own_numbers(on_one_device):
    assert len(np.unique(on_one_device.local.running.row, axis=0)) == 8
