"""The network of `frontier`. The same functions run on NumPy arrays in deployment and on JAX tracers in training.

Its first layer is a running sum: a bought value adds one embedding, so nothing here grows with the columns on
offer except the last product, which ranks the tests.

An ensemble is one network with a leading axis of members on every array. The shapes below leave that axis out.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.models.layers import log_softmax, relu, sigmoid
from cwcf_jax.problem.rules import Array

Product = Callable[[Array, Array], Array]
FEW_TESTS = 100  # up to which a product with a whole head is quicker than picking its rows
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
    context_kernel: Array | None = None  # [features, branch], on the money and rounds left, and the tilt
    pending_table: Array | None = None  # [tests, width]: stands for a test that is ordered, until its result is in

    def map(self, function: Callable[[Array], Array]) -> "FrontierNetwork":
        def apply(part: Any) -> Any:
            if isinstance(part, tuple):
                return Sums(*map(function, part)) if isinstance(part, Sums) else tuple(map(function, part))
            return None if part is None else function(part)

        return FrontierNetwork(*map(apply, self))

    def folded_heads(self) -> list[tuple[Array, Array]]:
        """Returns the gain's and the worth's head as plain layers on the branch, the part that tests share included."""
        heads = (self.gain_kernel, self.gain_bias), (self.worth_kernel, self.worth_bias)
        return [
            (kernel.mT + self.state_kernel[:, :, number, None], (bias + self.state_bias[:, number, None])[:, None])
            for number, (kernel, bias) in enumerate(heads)
        ]

    def stacked(self) -> "FrontierNetwork":
        """Returns it with the axis of members, which a single network is stored without."""
        return self if self.class_bias.ndim == 2 else self.map(lambda array: array[None])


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


def embed(tables: Sums, bins: int, member: Array, columns: Array, places: Array, present: Array) -> Sums:
    """Returns the sum of the embeddings of those of the `columns` [..., n] that are present, at their `places`.

    `member` says whose tables serve each, and has as many axes. An embedding is linear between knots (Gorishniy et
    al., 2022). A gap in data that had none adds nothing.
    """
    xp = places.__array_namespace__()
    _, entries, column_count, _ = tables.deep.shape
    gap = xp.isnan(places)
    places = xp.where(gap, 0, places)
    lower = xp.minimum(xp.floor(places), bins - 1)
    upper_share = ((places - lower) * present)[..., None]
    lower_share = ((1 - (places - lower)) * (present if entries > bins + 1 else present & ~gap))[..., None]
    first_row = member * (entries * column_count) + columns
    lower_row = xp.where(gap, entries - 1, lower).astype(xp.int32) * column_count + first_row
    upper_row = (lower.astype(xp.int32) + 1) * column_count + first_row
    both = xp.stack([lower_row, upper_row])

    def summed(table: Array) -> Array:
        below, above = table.reshape(-1, table.shape[-1])[both]
        parts = below * lower_share + above * upper_share
        return parts[..., 0, :] if parts.shape[-2] == 1 else parts.sum(axis=-2)

    return Sums(*map(summed, tables))


def forward(
    network: FrontierNetwork,
    sums: Sums,
    place: Array,
    context: Array | None = None,
    product: Product = operator.matmul,
    detach: Callable[[Array], Array] = lambda array: array,
    shielding: float = 0,
) -> Outputs:
    """Runs each member on its own `sums`. `place` [cases] is where λ lies in the trained range, from −1 to 1.

    The branch reads the belief through `detach`, and the share `shielding` of the last hidden layer too.
    """
    xp, place = sums.deep.__array_namespace__(), place[..., None]
    hidden = relu(sums.deep + product(xp.concat([place * 0 + 1, place, place * place], axis=-1), network.level_kernel))
    for kernel, bias in zip(network.hidden_kernels, network.hidden_biases, strict=True):
        hidden = relu(product(hidden, kernel) + bias[:, None])
    logits = product(hidden, network.class_kernel) + network.class_bias[:, None] + sums.additive
    branch = product(BELIEF_GAIN * xp.exp(log_softmax(detach(logits))), network.belief_kernel)
    if network.context_kernel is not None:
        branch = branch + product(context, network.context_kernel)
    if shielding:
        hidden = hidden + shielding * (detach(hidden) - hidden)
    branch = relu(product(hidden, network.branch_kernel) + branch + network.branch_bias[:, None])
    shared = product(branch, network.state_kernel) + network.state_bias[:, None]
    return Outputs(logits, branch, shared[..., 0], shared[..., 1], shared[..., 2])


def every_gain_logit(network: FrontierNetwork, outputs: Outputs, product: Product = operator.matmul) -> Array:
    """[cases, tests]."""
    return product(outputs.branch, network.gain_kernel.mT) + network.gain_bias[:, None] + outputs.gain[..., None]


def every_worth_logit(network: FrontierNetwork, outputs: Outputs, product: Product = operator.matmul) -> Array:
    return product(outputs.branch, network.worth_kernel.mT) + network.worth_bias[:, None] + outputs.worth[..., None]


def gain_logit(network: FrontierNetwork, outputs: Outputs, tests: Array, product: Product = operator.matmul) -> Array:
    """[cases, n], for so many `tests` each."""
    return _chosen(network.gain_kernel, network.gain_bias, outputs.branch, tests, product) + outputs.gain[..., None]


def worth_logit(network: FrontierNetwork, outputs: Outputs, tests: Array, product: Product = operator.matmul) -> Array:
    return _chosen(network.worth_kernel, network.worth_bias, outputs.branch, tests, product) + outputs.worth[..., None]


def _chosen(kernel: Array, bias: Array, branch: Array, tests: Array, product: Product) -> Array:
    members, count, width = kernel.shape
    if count <= FEW_TESTS:
        xp, every = branch.__array_namespace__(), product(branch, kernel.mT) + bias[:, None]
        return xp.take_along_axis(every, xp.broadcast_to(tests, (members, *tests.shape[1:])), axis=-1)
    rows = tests + count * np.arange(members, dtype=np.int32)[:, None, None]
    # On a CPU, XLA sums the rows of a matrix ten times as fast as the last axis of these four.
    terms = (branch[:, :, None] * kernel.reshape(-1, width)[rows]).reshape(-1, width)
    return terms.sum(axis=1).reshape(rows.shape) + bias.reshape(-1)[rows]


class Opinion(NamedTuple):
    """What the members make of a batch of cases. A head is computed only when it is asked for."""

    network: FrontierNetwork
    outputs: Outputs
    merge: Callable[[Array], Array]  # from [members, their cases, ...] to [cases, ...]
    spread: Callable[[Array], Array]  # the other way
    logits: Array  # [cases, classes]
    product: Product = operator.matmul

    def gain_shares(self) -> Array:
        """[cases, tests]: the share of the entropy that each removes."""
        return self.merge(sigmoid(every_gain_logit(self.network, self.outputs, self.product)))

    def worth_shares(self) -> Array:
        """[cases, tests]: the share of the risk that each saves."""
        return self.merge(sigmoid(every_worth_logit(self.network, self.outputs, self.product)))

    def worth_share(self, test: Array) -> Array:
        return self.merge(sigmoid(worth_logit(self.network, self.outputs, self.spread(test[:, None]), self.product)))[
            :, 0
        ]

    def external_share(self) -> Array:
        return self.merge(sigmoid(self.outputs.external))
