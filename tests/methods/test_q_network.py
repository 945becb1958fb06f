import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cwcf_jax.methods.q_learning.q_network import QFunction, QNetwork


@pytest.mark.parametrize("has_every", [False, True])
def test_the_folded_dueling_head_has_the_plain_values_and_gradients(has_every):
    network = QNetwork(actions=5, width=8, depth=1, dueling=True)
    parameters = jax.tree.map(lambda leaf: leaf + 0.1, network.init(jax.random.key(0), jnp.zeros((1, 6))))
    features, action = jax.random.normal(jax.random.key(1), (7, 6)), jnp.array([0, 4, 4, 2, 1, 0, 3])

    def plain(parameters):
        def layer(name, inputs):
            return inputs @ parameters["params"][f"{name}_kernel"] + parameters["params"][f"{name}_bias"][None]

        hidden = jnp.maximum(layer("hidden0", features), 0)
        advantage = layer("actions", hidden)
        values = layer("value", hidden) + advantage - advantage.mean(axis=1, keepdims=True)
        return (values[jnp.arange(7), action] ** 2).sum(), values

    def folded(parameters):
        q = QFunction(network, 6)
        taken = q(q.prepare(parameters["params"]), features).taken(action, has_every)
        return (taken**2).sum(), network.apply(parameters, features)

    results = [jax.tree.leaves(jax.jit(jax.grad(loss, has_aux=True))(parameters)) for loss in (plain, folded)]
    for expected, found in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
