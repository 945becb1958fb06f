"""The network of `frontier`. Training runs these functions under JAX, batches under NumPy, and sessions and ONNX
trace them.

Its first layer is a running sum: a bought value adds one embedding, so nothing here grows with the columns on
offer except the last product, which ranks the tests.

An ensemble is one network with a leading axis of members on every array. The shapes below leave that axis out.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.models.layers import is_jax, pick, relu, sigmoid, softmax
from cwcf_jax.problem.rules import Array

Product = Callable[[Array, Array], Array]
Layers = Callable[[Array], Array]  # over [members, cases, units]
FEW_TESTS = 100  # up to which a product with a whole head is quicker than picking its rows
FEW_BINS = 4  # up to which XLA adds their parts sooner one by one
BELIEF_GAIN = 3.0  # brings class probabilities to the size of the branch's other inputs


class Link(NamedTuple):
    """What the class layer's outputs stand for. The default is class logits."""

    read: Callable[[Array], tuple[Array, Array]] = lambda outputs: (outputs, softmax(outputs))  # logits and a summary
    agreement: Array | None = None  # [cases, inputs], among the voters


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
    state_kernel: Array  # [branch, 3]: for the gain, the worth and the external classifier's error
    state_bias: Array
    gain_kernel: Array  # [tests, branch]
    gain_bias: Array
    worth_kernel: Array  # [tests, branch]
    worth_bias: Array
    context_kernel: Array | None = None  # [features, branch], on the money and rounds left, and the tilt
    pending_table: Array | None = None  # [tests, width]: stands for a test that is ordered, until its result is in
    vote_kernel: Array | None = None  # [inputs, width], on the voters' agreement
    price_kernel: Array | None = None  # [tests, branch], on how far each price is from that of training

    def map(self, function: Callable[[Array], Array]) -> "FrontierNetwork":
        def apply(part: Any) -> Any:
            if isinstance(part, tuple):
                return Sums(*map(function, part)) if isinstance(part, Sums) else tuple(map(function, part))
            return None if part is None else function(part)

        return FrontierNetwork(*map(apply, self))

    def hidden_layers(self, hidden: Array) -> Array:
        for kernel, bias in zip(self.hidden_kernels, self.hidden_biases, strict=True):
            hidden = relu(hidden @ kernel + bias[:, None])
        return hidden

    def stacked(self) -> "FrontierNetwork":
        """Returns it with the axis of members, which a single network is stored without."""
        return self if self.class_bias.ndim == 2 else self.map(lambda array: array[None])


class Head(NamedTuple):
    """A last layer with one logit for each test. Training needs only a few of them, so it is applied on demand."""

    branch: Array  # [cases, branch]: its input
    kernel: Array  # [tests, branch]
    bias: Array  # [tests]
    product: Product

    def logits(self, tests: Array | None = None) -> Array:
        """Returns [cases, n] for the `tests` [cases, n], or by default [cases, tests] for all."""
        members, count, width = self.kernel.shape
        if tests is None or count <= FEW_TESTS:
            every = self.product(self.branch, self.kernel.mT) + self.bias[:, None]
            return every if tests is None else every.__array_namespace__().take_along_axis(every, tests, axis=-1)
        rows = tests + count * np.arange(members, dtype=np.int32)[:, None, None]
        # On a CPU, XLA sums the rows of a matrix ten times as fast as the last axis of these four.
        terms = (self.branch[:, :, None] * self.kernel.reshape(-1, width)[rows]).reshape(-1, width)
        return terms.sum(axis=1).reshape(rows.shape) + self.bias.reshape(-1)[rows]


class Outputs(NamedTuple):
    """Each member's own."""

    logits: Array  # [cases, classes]
    gain: Head
    worth: Head
    external: Array  # [cases]: the logit of the external classifier's error


class EnsembleOutputs(NamedTuple):
    """The members' outputs as one, without their axis."""

    logits: Array  # [cases, classes]
    gain_shares: Array  # [cases, tests]: the share of the entropy that each removes
    worth_shares: Array  # [cases, tests]: the share of the risk that each saves
    external_share: Array  # [cases]: the external classifier's error, over the largest
    worth_share: Callable[[Array], Array]  # from one test for each case to its entry of `worth_shares`

    @classmethod
    def of(cls, outputs: Outputs, merge: Callable[[Array], Array]) -> "EnsembleOutputs":
        """`merge` turns [members, their cases, ...] into [cases, ...]."""
        heads = outputs.gain.logits(), outputs.worth.logits(), outputs.external
        gain, worth, external = (merge(sigmoid(logits)) for logits in heads)
        return cls(merge(outputs.logits), gain, worth, external, lambda test: pick(worth, test))

    def shrunk(self, shrinkage: float) -> "EnsembleOutputs":
        """Lowers each worth, a small one to nearly nothing and a large one by less than `shrinkage`."""
        worth = self.worth_shares * self.worth_shares / (self.worth_shares + shrinkage)
        return self._replace(worth_shares=worth, worth_share=lambda test: pick(worth, test))


_CLASSES = Link()


def positions(knots: Array, columns: Array, values: Array) -> Array:
    """Where values lie among their columns' knots, from 0 at the first to the number of bins. A gap stays NaN."""
    xp = values.__array_namespace__()
    starts = xp.asarray(knots[:, :-1])
    widths = xp.maximum(knots[:, 1:] - starts, 1e-12)
    parts = xp.minimum(xp.maximum((values[..., None] - starts[columns]) / widths[columns], 0), 1)
    if is_jax(values) and parts.shape[-1] <= FEW_BINS:
        return sum(parts[..., number] for number in range(parts.shape[-1]))
    return parts.sum(axis=-1)


def embed(tables: Sums, bins: int, member: Array, columns: Array, positions: Array, present: Array) -> Sums:
    """Returns the sum of the embeddings of a few columns, by reading two rows of the tables for each.

    Args:
      member: whose tables serve each, with as many axes as `columns`.
      columns: [..., n].
      positions: [..., n], of their values among the knots.
      present: [..., n], False for those that add nothing.
    """
    xp = positions.__array_namespace__()
    rows, weights = neighbours(tables, bins, member, columns, positions, present)
    weights = weights[..., None]

    def summed(table: Array) -> Array:
        below, above = xp.asarray(table.reshape(-1, table.shape[-1]))[rows]
        parts = below * weights[0] + above * weights[1]
        return parts[..., 0, :] if parts.shape[-2] == 1 else parts.sum(axis=-2)

    return Sums(*map(summed, tables))


def neighbours(
    tables: Sums, bins: int, member: Array, columns: Array, positions: Array, present: Array
) -> tuple[Array, Array]:
    """Returns the rows [2, ..., n] of the flattened tables between which `embed` interpolates, and their weights."""
    xp = positions.__array_namespace__()
    _, entry_count, column_count, _ = tables.deep.shape
    positions = _with_gaps_last(positions, bins)[None]
    lower = xp.minimum(xp.floor(positions), entry_count - 2)
    sides = np.arange(2, dtype=np.float32).reshape(2, *[1] * (lower.ndim - 1))
    row = lower.astype(xp.int32) * column_count + (member * (entry_count * column_count) + columns)[None]
    rows = xp.concat([row, row + column_count])  # With a broadcast in its place, an update on a CPU is 8 % slower.
    return rows, _interpolation(positions, lower + sides) * present[None]


def places(bins: int, positions: Array, present: Array) -> Array:
    """Returns the positions for `embed_all`. That of a column which is not present lies beyond every entry."""
    return positions.__array_namespace__().where(present, _with_gaps_last(positions, bins), np.float32(-1))


def embed_all(tables: Sums, places: Array, product: Product = operator.matmul) -> Sums:
    """As `embed`, by one product, for the `places` [members or 1, cases, columns] of all columns."""
    members, entry_count, column_count, _ = tables.deep.shape
    entries = np.arange(entry_count, dtype=np.float32)[None, None, :, None]
    weights = _interpolation(places[:, :, None], entries).reshape(len(places), -1, entry_count * column_count)
    return Sums(*(product(weights, table.reshape(members, -1, table.shape[-1])) for table in tables))


def _with_gaps_last(positions: Array, bins: int) -> Array:
    """A gap has the entry after the last knot. Where the training rows had none, there is none, and it adds nothing."""
    return positions.__array_namespace__().fmin(positions, bins + 1)


def _interpolation(positions: Array, entries: Array) -> Array:
    """Returns the weights of a table's entries: an embedding is linear between knots (Gorishniy et al., 2022)."""
    return positions.__array_namespace__().maximum(1 - abs(positions - entries), 0)


def forward(
    network: FrontierNetwork,
    sums: Sums,
    place: Array,
    context: Array | None = None,
    product: Product = operator.matmul,
    detach: Callable[[Array], Array] = lambda array: array,
    shielding: Array | None = None,
    link: Link = _CLASSES,
    surcharges: Array | None = None,
    layers: Layers | None = None,
) -> Outputs:
    """Runs each member on its own cases.

    Args:
      sums: [cases, ...], the embeddings of what is known.
      place: [cases], where λ lies in the trained range, from −1 to 1.
      context: [cases, `context_size`], which only the heads read.
      product: multiplies inputs with a kernel.
      detach: stops gradients. The heads read the belief through it, and the share `shielding` of the last layer.
      link: the heads read its summary of the belief.
      surcharges: [cases, tests], the logarithm of each price over that of training. Only the heads read them.
      layers: in place of the network's own hidden layers.
    """
    place = place[..., None]
    powers = place.__array_namespace__().concat([place * 0 + 1, place, place * place], axis=-1)
    hidden = sums.deep + product(powers, network.level_kernel)
    hidden = relu(hidden if link.agreement is None else hidden + product(link.agreement, network.vote_kernel))
    hidden = (layers or network.hidden_layers)(hidden)
    logits, summary = link.read(product(hidden, network.class_kernel) + network.class_bias[:, None] + sums.additive)

    branch = product(detach(summary) * BELIEF_GAIN, network.belief_kernel)
    if surcharges is not None and network.price_kernel is not None:
        branch = branch + product(surcharges, network.price_kernel)
    if context is not None and network.context_kernel is not None:
        branch = branch + product(context, network.context_kernel)
    if shielding is not None:
        hidden = hidden + shielding * (detach(hidden) - hidden)
    branch = relu(product(hidden, network.branch_kernel) + branch + network.branch_bias[:, None])

    # Each head has a part that all tests share. Added to the weights, it costs nothing for each case.
    kernel, bias = network.state_kernel, network.state_bias
    gain = Head(branch, network.gain_kernel + kernel[:, None, :, 0], network.gain_bias + bias[:, :1], product)
    worth = Head(branch, network.worth_kernel + kernel[:, None, :, 1], network.worth_bias + bias[:, 1:2], product)
    return Outputs(logits, gain, worth, external=product(branch, kernel[..., 2:])[..., 0] + bias[:, 2:])
