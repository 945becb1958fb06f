"""The default optax transformation of `frontier`, and the group lasso that follows any."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from cwcf_jax.methods import AXIS
from cwcf_jax.methods.frontier.parameters import Parameters
from cwcf_jax.methods.frontier.recipe import Recipe
from cwcf_jax.methods.neural import networks
from cwcf_jax.models.frontier.network import Sums

MUON_SIZE = 0.2  # the root mean square of a Muon step, about that of Adam's
MUON_MOMENTUM = 0.9
# Factors of x, x³ and x⁵. Each is the minimax fit to 1 on the range that the last one leaves (Amsel et al., 2025).
# Together they take 0.007 to 1 into 0.6 to 1.4, about as four steps of Jordan's one quintic do.
QUINTICS = (8.1369, -23.404, 16.9722), (3.7847, -2.8005, 0.537), (2.9297, -2.1729, 0.4672)
HEAD_DECAY = 0.05
B2 = 0.99


def default(recipe: Recipe, precision: str = "float32") -> optax.GradientTransformation:
    """Returns Muon (Jordan, 2024) for the square hidden layers and AdamW for the rest, at the peak learning rate."""
    adam = optax.scale_by_adam(b2=B2)

    def descent(direction: optax.GradientTransformation, decay: Any, factor: Any = 1.0) -> optax.GradientTransformation:
        return optax.chain(direction, optax.add_decayed_weights(decay), optax.scale(-factor * recipe.learning_rate))

    # Flattened, a group of small arrays takes one kernel and not one for each, which shortens the compilation.
    groups = {
        "deep": descent(adam, recipe.table_decay, recipe.table_rate),
        "additive": descent(adam, 0.0, recipe.additive_rate),
        "square": descent(
            optax.chain(optax.trace(MUON_MOMENTUM, nesterov=True), _orthogonalise(precision)), recipe.weight_decay
        ),
        "dense": descent(optax.flatten(adam), recipe.weight_decay),
        "heads": descent(optax.flatten(adam), HEAD_DECAY),
        "rest": descent(optax.flatten(adam), 0.0),
    }
    return optax.partition(groups, _groups)


def _groups(parameters: Parameters) -> Parameters:
    square = (parameters.network.tables.deep.shape[-1],) * 2
    network = parameters.network.map(lambda _: "rest")._replace(
        tables=Sums("deep", "additive"),
        class_kernel="dense",
        branch_kernel="dense",
        gain_kernel="heads",
        worth_kernel="heads",
    )
    hidden = jax.tree.map(
        lambda leaf: "square" if leaf.shape[1:] == square else "dense" if leaf.ndim > 2 else "rest", parameters.hidden
    )
    return Parameters(network, hidden)


def _orthogonalise(precision: str) -> optax.GradientTransformation:
    """Muon's step. Unlike `optax.contrib.muon`, it shares the matrices out among the devices."""

    def update(momenta: Any, _: Any) -> Any:
        leaves, structure = jax.tree.flatten(momenta)
        if not leaves:
            return momenta
        stacked, width = jnp.stack(leaves), leaves[0].shape[-1]
        each = functools.partial(orthogonalised, precision=precision)
        steps = _shared_out(each, stacked.reshape(-1, width, width)).reshape(stacked.shape)
        return jax.tree.unflatten(structure, list(MUON_SIZE * width**0.5 * steps))

    return optax.stateless(update)


def _shared_out(function: Callable[[jax.Array], jax.Array], items: jax.Array) -> jax.Array:
    """Maps `items`, which every device has, with each device doing a part and all getting the whole."""
    devices = jax.lax.axis_size(AXIS)
    if devices == 1 or len(items) == 1:
        return function(items)
    each = -(-len(items) // devices)
    own = items[jnp.minimum(jax.lax.axis_index(AXIS) * each + jnp.arange(each), len(items) - 1)]
    return jax.lax.all_gather(function(own), AXIS, tiled=True)[: len(items)]


def orthogonalised(matrices: jax.Array, precision: str = "float32") -> jax.Array:
    """Brings the singular values of each of [matrices, width, width] near 1, by a Newton-Schulz iteration."""

    times = functools.partial(networks.multiply, dtype=precision)

    def improve(x: jax.Array, factors: jax.Array) -> tuple[jax.Array, None]:
        gram = times(x, networks.turned(networks.as_factor(x, precision)))
        return factors[0] * x + times(factors[1] * gram + factors[2] * times(gram, gram), x), None

    sizes = jnp.sqrt((matrices**2).sum(axis=(1, 2), keepdims=True))
    return jnp.asarray(jax.lax.scan(improve, matrices / (sizes + 1e-8), jnp.array(QUINTICS))[0])


def shrunk(parameters: Parameters, recipe: Recipe, strengths: jax.Array) -> Parameters:
    """The proximal step of a group lasso, of `strengths` [columns]. It silences those whose gradient is noise."""
    strength = strengths[None, None, :, None]

    def shrink(table: jax.Array, factor: jax.Array) -> jax.Array:
        size = jnp.sqrt((table[:, 1:] ** 2).sum(axis=1, keepdims=True).mean(axis=-1, keepdims=True) + 1e-12)
        return table * jnp.maximum(1 - strength * factor * recipe.learning_rate * recipe.sparsity / size, 0)

    tables = Sums(*map(shrink, parameters.network.tables, (recipe.table_rate, recipe.additive_rate)))
    return parameters._replace(network=parameters.network._replace(tables=tables))
