"""The network of `frontier`. The same functions run on NumPy arrays in deployment and on JAX tracers in training.

Its first layer is a running sum: a bought value adds one embedding, so nothing here grows with the columns on
offer except the last product, which ranks the tests.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

from cwcf_jax.models.layers import log_softmax, relu
from cwcf_jax.problem.rules import Array

Product = Callable[[Array, Array], Array]
BELIEF_GAIN = 3.0  # brings class probabilities to the size of the branch's other inputs


class Sums(NamedTuple):
    """A pair of vectors, [..., width] and [..., classes]: one embedding, a sum of them or a table of them."""

    deep: Array  # goes through the hidden layers
    additive: Array  # goes straight to the class logits, as in a generalised additive model


class FrontierNetwork(NamedTuple):
    tables: Sums  # [knots, columns, ...], and one more leading entry for a gap if the data has gaps
    level_kernel: Array  # [3, width], on 1, x and x² for λ's place x in its range
    hidden_kernels: tuple[Array, ...]  # [width, width]
    hidden_biases: tuple[Array, ...]
    class_kernel: Array  # [width, classes]
    class_bias: Array
    branch_kernel: Array  # [width, branch]
    belief_kernel: Array  # [classes, branch]
    branch_bias: Array
    state_kernel: Array  # [branch, 3]: see `Outputs`
    state_bias: Array
    gain_kernel: Array  # [tests, branch]
    gain_bias: Array
    worth_kernel: Array  # [tests, branch]
    worth_bias: Array


class Outputs(NamedTuple):
    logits: Array  # [cases, classes]
    branch: Array  # [cases, branch]: what the heads for single tests read
    gain: Array  # [cases]: the part of the gain's logit that all tests share
    worth: Array  # [cases]: the same for the worth
    external: Array  # [cases]: the logit of the external classifier's error


def positions(knots: Array, columns: Array, values: Array) -> Array:
    """Where values lie among their columns' knots, from 0 at the first to the number of bins. A gap stays NaN."""
    xp = values.__array_namespace__()
    edges = xp.asarray(knots)[columns]
    widths = xp.maximum(edges[..., 1:] - edges[..., :-1], 1e-12)
    return xp.clip((values[..., None] - edges[..., :-1]) / widths, 0, 1).sum(axis=-1)


def embed(tables: Sums, bins: int, columns: Array, places: Array, present: Array) -> Sums:
    """[cases, n] columns and their positions to the sum of the embeddings of those that are present.

    An embedding is linear between knots (Gorishniy et al., 2022). A gap in data that had none adds nothing.
    """
    xp = places.__array_namespace__()
    entries, column_count = tables.deep.shape[:2]
    gap = xp.isnan(places)
    places = xp.where(gap, 0, places)
    lower = xp.minimum(xp.floor(places), bins - 1)
    upper_share = (places - lower) * present
    lower_share = (1 - (places - lower)) * (present if entries > bins + 1 else present & ~gap)
    lower_row = xp.where(gap, entries - 1, lower).astype(xp.int32) * column_count + columns
    upper_row = (lower.astype(xp.int32) + 1) * column_count + columns

    def summed(table: Array) -> Array:
        rows = table.reshape(entries * column_count, -1)
        return (rows[lower_row] * lower_share[..., None] + rows[upper_row] * upper_share[..., None]).sum(axis=1)

    return Sums(*map(summed, tables))


def forward(
    network: FrontierNetwork,
    sums: Sums,
    place: Array,
    product: Product = operator.matmul,
    detach: Callable[[Array], Array] = lambda array: array,
) -> Outputs:
    """`place` is [cases]: where λ lies in the trained range, from −1 to 1."""
    xp = sums.deep.__array_namespace__()
    bias, slope, curve = network.level_kernel[:, None, :]
    hidden = relu(sums.deep + bias + place[:, None] * (slope + place[:, None] * curve))
    for kernel, bias in zip(network.hidden_kernels, network.hidden_biases, strict=True):
        hidden = relu(product(hidden, kernel) + bias[None])
    logits = product(hidden, network.class_kernel) + network.class_bias[None] + sums.additive
    belief = product(BELIEF_GAIN * xp.exp(log_softmax(detach(logits))), network.belief_kernel)
    branch = relu(product(hidden, network.branch_kernel) + belief + network.branch_bias[None])
    shared = product(branch, network.state_kernel) + network.state_bias[None]
    return Outputs(logits, branch, shared[:, 0], shared[:, 1], shared[:, 2])


def every_gain_logit(network: FrontierNetwork, outputs: Outputs, product: Product = operator.matmul) -> Array:
    """[cases, tests]."""
    return product(outputs.branch, network.gain_kernel.T) + network.gain_bias[None] + outputs.gain[:, None]


def every_worth_logit(network: FrontierNetwork, outputs: Outputs, product: Product = operator.matmul) -> Array:
    return product(outputs.branch, network.worth_kernel.T) + network.worth_bias[None] + outputs.worth[:, None]


def gain_logit(network: FrontierNetwork, outputs: Outputs, test: Array) -> Array:
    """[cases], for one test each. Its gradient touches one row of the head."""
    return (outputs.branch * network.gain_kernel[test]).sum(axis=1) + network.gain_bias[test] + outputs.gain


def worth_logit(network: FrontierNetwork, outputs: Outputs, test: Array) -> Array:
    return (outputs.branch * network.worth_kernel[test]).sum(axis=1) + network.worth_bias[test] + outputs.worth
