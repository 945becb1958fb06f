"""The loss of `frontier` on a batch of played steps."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cwcf_jax.core.environment import Rows
from cwcf_jax.methods.frontier import targets
from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.methods.frontier.episodes import Steps
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.network import FrontierNetwork, Sums
from cwcf_jax.models.frontier.planner import Planner

POLICY_WEIGHT = 3.0  # of the gain and worth heads, against the classifier
LOGIT_BOUND = 5.0


def loss(
    network: FrontierNetwork, config: FrontierConfig, planner: Planner, steps: Steps, rows: Rows, product: net.Product
) -> jax.Array:
    labels = rows.labels[steps.row]
    wanted = (
        targets.learnable(steps),
        targets.gain(config, planner, steps, labels),
        targets.worth(config, planner, steps, labels),
    )
    shape = steps.buys.T.shape
    steps, labels, (learnable, gain, worth) = jax.tree.map(_by_environment, (steps, labels, wanted))

    bought = running_sums(planner, network.tables, steps, shape)
    sums = jax.tree.map(jnp.add, bought, planner.opening(network.tables, rows.values[steps.row]))
    outputs = net.forward(network, sums, steps.place, product, jax.lax.stop_gradient)

    total = optax.softmax_cross_entropy(outputs.logits, jax.nn.one_hot(labels, outputs.logits.shape[1]))
    heads = share_loss(net.gain_logit(network, outputs, steps.test), steps.assessment.entropy, gain)
    heads += share_loss(net.worth_logit(network, outputs, steps.test), steps.assessment.risk, worth)
    total += POLICY_WEIGHT * jnp.where(learnable, heads, 0)
    if planner.rules.problem.has_external:
        error = jnp.asarray(planner.errors)[labels, rows.external[steps.row]]
        total += share_loss(outputs.external, planner.errors.max(), error)
    return total.mean()


def running_sums(planner: Planner, tables: Sums, steps: Steps, shape: tuple[int, ...]) -> Sums:
    """For each step, the embeddings of the earlier purchases in its episode, summed by one small product per lane.

    The steps come flat, and `shape` is (environments, steps).
    """
    columns, present = planner.columns_of(steps.test)
    embedded = net.embed(tables, planner.bins, columns, steps.positions, present)
    ends = ~steps.buys.reshape(shape)
    episode = jnp.cumsum(ends, axis=1) - ends
    earlier = (episode[:, :, None] == episode[:, None, :]) & np.tri(shape[1], k=-1, dtype=bool)[None]
    return Sums(*((earlier.astype(part.dtype) @ part.reshape(*shape, -1)).reshape(part.shape) for part in embedded))


def share_loss(logit: jax.Array, whole: jax.Array | float, target: jax.Array) -> jax.Array:
    """Least where whole × sigmoid(logit) is the mean target. Unlike a squared error, it keeps its slope near 0.

    A mean outside (0, whole) would drive the logit to infinity, so a penalty holds it near ±LOGIT_BOUND.
    """
    return whole * jax.nn.softplus(logit) - target * logit + 0.01 * jax.nn.relu(jnp.abs(logit) - LOGIT_BOUND) ** 2


def _by_environment(array: jax.Array) -> jax.Array:
    """[steps, environments, ...] to one flat axis, each environment's steps together."""
    return array.swapaxes(0, 1).reshape(-1, *array.shape[2:])
