"""Training rows with tests dropped at random, on which classifiers learn to do without them."""

import jax
import jax.numpy as jnp
from chex import ArrayTree

from cwcf_jax import Rows
from cwcf_jax.methods import Rules, join_shards, shard_keys


def draw(key: jax.Array, rules: Rules, rows: Rows, count: int, halves: bool) -> tuple[jax.Array, jax.Array]:
    """Draws `count` row numbers, and the tests that each keeps.

    With `halves`, as in Shim et al., each row comes twice: whole, and with every test dropped at 0.5. Otherwise each
    keeps a share u² of its tests, for a uniform u, which is nearer to the few that a policy has bought.
    """
    row_key, share_key, mask_key = jax.random.split(key, 3)
    numbers = jax.random.randint(row_key, (count,), 0, len(rows.labels))
    share = jax.random.uniform(share_key, (count, 1)) ** 2
    if halves:
        numbers, share = numbers[jnp.arange(count) // 2], jnp.where(jnp.arange(count)[:, None] % 2, 0.5, 1.0)
    kept = jax.random.uniform(mask_key, (count, len(rules.free))) < share
    on_offer = rules.case(rows.values[numbers]).remaining
    return numbers, (kept & on_offer) | rules.free[None]


def draw_in_shards(key: jax.Array, shards: int, rules: Rules, rows: Rows, count: int, halves: bool) -> ArrayTree:
    """Inside a step: returns this device's part of such a draw, which does not depend on the number of devices."""
    keys = shard_keys(key, shards)
    return join_shards(jax.vmap(lambda key: draw(key, rules, rows, count // shards, halves))(keys))
