"""The network of Shim et al. (2018), under NumPy or JAX: a set encoder that a classifier and a Q head share."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from cwcf_jax.models import layers as dense
from cwcf_jax.models.layers import Layers, relu, sigmoid
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.models.serialisation import Stored
from cwcf_jax.problem.rules import Array, Case, Rules

READS = 5
_PARTS = ("element", "lstm", "class", "q")  # the stacks of layers, as a policy file names them


class Encoder(NamedTuple):
    identity: Array  # [columns, width]: the first layer's rows for the one-hot index, with its bias
    reading: Array  # [2, width]: its rows for the value, and for a gap
    element: Layers  # the later layers, which end in the memory's size
    lstm: Layers  # one layer, from the last read-out and state to the four gates


class JointNetwork(NamedTuple):
    encoder: Encoder
    classifier: Layers
    q_head: Layers  # ends in the state's value, and the advantages of stopping and of each test


class Elements(NamedTuple):
    """A set for each case. Each field is [cases, slots]."""

    columns: Array
    values: Array
    present: Array


def elements(rules: Rules, values: Array, seen: Array, slots: int) -> Elements:
    """The first `slots` columns of the tests that are `seen` [cases, tests]."""
    xp = values.__array_namespace__()
    counts = xp.cumsum(seen[:, rules.test_of_column], axis=1)
    columns = (counts[:, None, :] <= xp.arange(slots)[None, :, None]).sum(axis=2)
    present, columns = columns < values.shape[1], xp.minimum(columns, values.shape[1] - 1)
    return Elements(columns, xp.where(present, xp.take_along_axis(values, columns, axis=1), 0), present)


def encode(encoder: Encoder, bought: Elements) -> tuple[Array, Array]:
    """The code of each set [cases, 2 × memory], and the attention [cases, reads, slots] (Vinyals et al., 2016)."""
    xp = bought.values.__array_namespace__()
    gaps, (value_row, gap_row) = xp.isnan(bought.values)[..., None], encoder.reading[:, None, None]
    reading = xp.where(gaps, gap_row, xp.nan_to_num(bought.values)[..., None] * value_row)
    memory = dense.apply(encoder.element, relu(encoder.identity[bought.columns] + reading))
    memory = memory / xp.sqrt((memory**2).sum(axis=-1, keepdims=True) + 1e-8)
    read = state = cell = xp.zeros((len(memory), memory.shape[-1]), dtype=memory.dtype)
    attention = []
    for _ in range(READS):
        gates = dense.apply(encoder.lstm, xp.concat([read, state], axis=1))
        enter, forget, leave, candidate = xp.split(gates, 4, axis=1)
        cell = sigmoid(forget) * cell + sigmoid(enter) * xp.tanh(candidate)
        state = sigmoid(leave) * xp.tanh(cell)
        # Both sides of the product are short vectors, so the exponential cannot overflow.
        weights = xp.where(bought.present, xp.exp((memory * state[:, None]).sum(axis=2)), 0)
        attention.append(weights / xp.maximum(weights.sum(axis=1, keepdims=True), 1e-12))
        read = (attention[-1][..., None] * memory).sum(axis=1)
    code = xp.where(bought.present.any(axis=1, keepdims=True), xp.concat([read, state], axis=1), 0)
    return code, xp.stack(attention, axis=1)


def dueling(outputs: Array) -> Array:
    """Turns the Q head's outputs into action values [cases, 1 + tests]. Stopping comes first."""
    return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(axis=1, keepdims=True)


def open_actions(case: Case, horizon: int) -> Array:
    """Returns the mask [cases, 1 + tests] of stopping and the tests that may be bought."""
    xp = case.seen.__array_namespace__()
    may_buy = case.paid.sum(axis=1, keepdims=True) < horizon + int(case.rules.free.sum())
    return xp.concat([xp.ones_like(may_buy), case.legal_tests & may_buy], axis=1)


def most_slots(rules: Rules, horizon: int) -> int:
    """Returns the most columns that a case can have seen after `horizon` purchases."""
    return int(np.sort(rules.column_counts[~rules.free])[::-1][:horizon].sum() + rules.column_count(rules.free))


@dataclasses.dataclass(frozen=True, eq=False)
class JointModel(Model):
    kind = "joint"
    traceable = True

    network: JointNetwork
    horizon: int

    def decide(self, case: Case, lambda_: Array) -> Choice:
        xp, problem, network = case.seen.__array_namespace__(), case.rules.problem, self.network
        code, _ = encode(network.encoder, self._elements(case))
        logits, values = dense.apply(network.classifier, code), dueling(dense.apply(network.q_head, code))
        best = xp.where(open_actions(case, self.horizon), values, -xp.inf).argmax(axis=1)
        probabilities = dense.probabilities(logits)
        action = xp.where(best == 0, problem.target.best_ending(probabilities), problem.terminal_count + best - 1)
        return Choice(action, probabilities, logits, values[:, 1:])

    def attention(self, case: Case) -> dict[str, list[float]]:
        bought = self._elements(case)
        weights, columns = encode(self.network.encoder, bought)[1][0], bought.columns[0, bought.present[0]]
        return {case.rules.problem.columns[column]: weights[:, slot].tolist() for slot, column in enumerate(columns)}

    def _elements(self, case: Case) -> Elements:
        xp, rules = case.seen.__array_namespace__(), case.rules
        slots = int(rules.column_count(case.seen).max()) if xp is np else most_slots(rules, self.horizon)
        values = case.values if rules.problem.has_gaps else xp.nan_to_num(case.values)
        return elements(rules, values, case.seen, max(slots, 1))

    def to_stored(self) -> Stored:
        encoder, classifier, q_head = self.network
        arrays = {"identity": encoder.identity, "reading": encoder.reading}
        for name, layers in zip(_PARTS, (encoder.element, encoder.lstm, classifier, q_head), strict=True):
            arrays |= dense.to_arrays(layers, f"{name}_")
        return {"horizon": self.horizon}, arrays

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        element, lstm, *heads = (dense.from_arrays(arrays, f"{name}_") for name in _PARTS)
        network = JointNetwork(Encoder(arrays["identity"], arrays["reading"], element, lstm), *heads)
        return cls(network, entry["horizon"])
