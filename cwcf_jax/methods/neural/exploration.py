"""Greedy and ε-greedy choice among the legal actions of one state. Callers vmap it."""

import chex
import jax
import jax.numpy as jnp

from cwcf_jax.models import layers


def greedy(action_values: jax.Array, legal: jax.Array) -> jax.Array:
    chex.assert_equal_shape([action_values, legal])
    return jnp.asarray(layers.best(jnp.asarray(action_values), legal)[0])


def epsilon_greedy_prob(action: jax.Array, best: jax.Array, legal: jax.Array, epsilon: jax.Array | float) -> jax.Array:
    """Returns the chance that the ε-greedy policy around `best` takes the legal `action`."""
    chex.assert_rank([action, best, legal], [0, 0, 1])
    return epsilon / legal.sum() + (1 - epsilon) * (action == best)


def epsilon_greedy_value(
    action_values: jax.Array, best: jax.Array, legal: jax.Array, epsilon: jax.Array | float
) -> jax.Array:
    """Returns the mean of `action_values` under the ε-greedy policy around `best`."""
    chex.assert_equal_shape([action_values, legal])
    return epsilon * jnp.where(legal, action_values, 0).sum() / legal.sum() + (1 - epsilon) * action_values[best]


def epsilon_greedy(
    key: jax.Array, action_values: jax.Array, legal: jax.Array, epsilon: jax.Array | float
) -> tuple[jax.Array, jax.Array]:
    """Draws an action, and gives the probability with which it was drawn."""
    coin, pick = jax.random.uniform(key, (2,))
    count = legal.sum()
    rank = jnp.minimum((pick * count).astype(jnp.int32), count - 1)
    any_legal = (jnp.cumsum(legal) <= rank).sum()
    best = greedy(action_values, legal)
    action = jnp.where(coin < epsilon, any_legal, best)
    return action, epsilon_greedy_prob(action, best, legal, epsilon)
