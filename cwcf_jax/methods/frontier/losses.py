"""The loss of `frontier` on a batch of played steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cwcf_jax import Rows
from cwcf_jax.methods.frontier import lanes
from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.methods.frontier.episodes import Steps
from cwcf_jax.methods.frontier.targets import Targets
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.network import FrontierNetwork, Sums
from cwcf_jax.models.frontier.planner import Planner

POLICY_WEIGHT = 3.0  # of the gain and worth heads, against the classifier
LOGIT_BOUND = 5.0
MEAN_WEIGHT = 0.1  # of learning a state's mean weight, against the classifier
MOST_RATIO = 30.0  # of a row's weight to that mean


class Batch(NamedTuple):
    """What each member learns from. Each field is [members, lanes, steps, ...]."""

    row: jax.Array
    place: jax.Array
    context: jax.Array
    entropy: jax.Array
    risk: jax.Array
    buys: jax.Array
    waits: jax.Array
    positions: jax.Array
    targets: Targets
    labels: jax.Array  # as the planner's target has them
    surcharges: jax.Array | None
    votes: jax.Array | None
    weight: jax.Array | None

    @classmethod
    def of(cls, config: FrontierConfig, steps: Steps, targets: Targets, labels: jax.Array) -> "Batch":
        state = steps.row, steps.place, steps.context, steps.assessment.entropy, steps.assessment.risk
        inputs = steps.surcharges, steps.votes, steps.weight
        played = cls(*state, steps.buys, steps.waits, steps.positions, targets, labels, *inputs)
        batch: Batch = jax.tree.map(lambda array: lanes.to_learners(array.swapaxes(0, 1), config), played)
        return batch


def loss(
    network: FrontierNetwork, planner: Planner, batch: Batch, rows: Rows, product: net.Product, shielding: float = 0
) -> jax.Array:
    """Returns the sum over the members, so that each has the gradient that it would have alone."""
    flat: Batch = jax.tree.map(flattened, batch)
    labels, wanted = flat.labels, flat.targets
    opening = planner.opening(network.tables, _members(flat.row)[:, None, None], rows.values[flat.row])
    sums = jax.tree.map(jnp.add, running_sums(planner, network, batch, product), opening)
    inputs = sums, flat.place, flat.context, product, jax.lax.stop_gradient, shielding
    outputs = net.forward(network, *inputs, planner.link(flat.votes), flat.surcharges)

    total = belief_loss(planner, outputs.logits, labels)
    heads = share_loss(outputs.gain.logits(wanted.test), flat.entropy[..., None], wanted.gain)
    heads += share_loss(outputs.worth.logits(wanted.test), flat.risk[..., None], wanted.worth)
    if flat.weight is not None and wanted.weight is not None:
        # Only the ratios of weights within a state remove bias. Their mean there would only add variance, so the
        # spare output learns it, and it is divided out. In a state that holds what caused the orders, nothing is left.
        mean = jax.lax.stop_gradient(jnp.exp(jnp.clip(outputs.external, -LOGIT_BOUND, LOGIT_BOUND)))
        ratio = jnp.minimum(flat.weight / mean, MOST_RATIO)
        surprise = (1 - ratio) * outputs.external
        total = total * ratio + MEAN_WEIGHT * (surprise - jax.lax.stop_gradient(surprise))
        heads *= jnp.minimum(wanted.weight / mean[..., None], MOST_RATIO)
    total += POLICY_WEIGHT * jnp.where(wanted.is_real, heads, 0).mean(axis=-1)
    if planner.rules.problem.has_external:
        errors = jnp.asarray(planner.scales.errors)
        total += share_loss(outputs.external, errors.max(), errors[labels, rows.external[flat.row]])
    return total.mean(axis=1).sum()


def running_sums(planner: Planner, network: FrontierNetwork, batch: Batch, product: net.Product) -> Sums:
    """Returns for each step the embeddings of the earlier purchases in its episode, by one small product per lane."""
    test, member = batch.targets.test[..., 0], _members(batch.row)[:, None, None]
    columns, present = planner.columns_of(test)
    embedded = net.embed(network.tables, planner.bins, member[..., None], columns, batch.positions, present)

    def earlier_in(breaks: jax.Array) -> jax.Array:
        """[..., steps, steps]: whether the second is a purchase before the first, with no break between them."""
        part, before = numbered(breaks), np.tri(breaks.shape[-1], k=-1, dtype=bool)
        return (part[..., :, None] == part[..., None, :]) & before[None, None] & batch.buys[..., None, :]

    is_in = earlier_in(~batch.buys & ~batch.waits)
    if network.pending_table is None:
        return Sums(*(flattened(product(is_in.astype(part.dtype), part)) for part in embedded))
    pending = earlier_in(~batch.buys)
    deep, additive = (product((is_in & ~pending).astype(part.dtype), part) for part in embedded)
    return Sums(flattened(deep + pending.astype(deep.dtype) @ network.pending_table[member, test]), flattened(additive))


def numbered(breaks: jax.Array) -> jax.Array:
    """[..., steps]: the number of each step's part of its lane. A break is the last step of a part."""
    return jnp.cumsum(breaks, axis=-1) - breaks


def belief_loss(planner: Planner, logits: jax.Array, labels: jax.Array) -> jax.Array:
    if planner.estimate:
        return jnp.asarray(planner.estimate.training_loss(logits, labels, jax.lax.stop_gradient))
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, logits.shape[-1])).sum(axis=-1)


def share_loss(logit: jax.Array, whole: jax.Array | float, target: jax.Array) -> jax.Array:
    """Least where whole × sigmoid(logit) is the mean target. Unlike a squared error, it keeps its slope near 0.

    A mean outside (0, whole) would drive the logit to infinity, so a penalty holds it near ±LOGIT_BOUND.
    """
    return whole * jax.nn.softplus(logit) - target * logit + 0.01 * jax.nn.relu(jnp.abs(logit) - LOGIT_BOUND) ** 2


def _members(array: jax.Array) -> np.ndarray:
    return np.arange(len(array), dtype=np.int32)


def flattened(array: jax.Array) -> jax.Array:
    """Turns [members, lanes, n, ...] into [members, lanes × n, ...]."""
    return array.reshape(len(array), -1, *array.shape[3:])
