"""Supervised pre-training of the terminal actions' values on randomly masked rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from cwcf_jax import Environment, State
from cwcf_jax.methods import Inputs, shard_keys
from cwcf_jax.methods.q_learning.config import QConfig
from cwcf_jax.methods.q_learning.losses import terminal_loss
from cwcf_jax.methods.q_learning.q_network import QValues

BATCH = 1024
CHECK_EVERY = 100  # steps between looks at the held batch


def random_state(env: Environment, inputs: Inputs, key: jax.Array) -> State:
    """A random row with each test bought at probability p = u³, which favours early states."""
    row_key, density_key, mask_key = jax.random.split(key, 3)
    state = env.reset(jax.random.randint(row_key, (), 0, len(inputs.rows.labels)))
    drawn = jax.random.bernoulli(mask_key, jax.random.uniform(density_key) ** 3, state.bought.shape)
    remaining = env.observe(inputs.rows, state).remaining
    return env.reset(state.row, state.bought | (drawn & remaining))


def loss(
    config: QConfig, env: Environment, q: Callable[[jax.Array], QValues], inputs: Inputs, key: jax.Array
) -> jax.Array:
    """The loss on this device's share of the batch that `key` draws."""
    per_shard = -(-BATCH // config.shards)
    keys = jax.vmap(lambda key: jax.random.split(key, per_shard))(shard_keys(key, config.shards))
    states = jax.vmap(lambda key: random_state(env, inputs, key))(jnp.ravel(keys))
    features = jax.vmap(env.observe, (None, 0))(inputs.rows, states).features
    return terminal_loss(env, q(features), states, inputs)
