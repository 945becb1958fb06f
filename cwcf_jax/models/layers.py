"""Dense layers and activations, under NumPy or JAX, and their place in a policy file."""

import itertools
from collections.abc import Mapping

import numpy as np

from cwcf_jax.problem.rules import Array, Rules

Layers = tuple[tuple[Array, Array], ...]  # (kernel [inputs, outputs], bias [outputs])


def apply(layers: Layers, inputs: Array) -> Array:
    """Maps [..., inputs] to [..., outputs], with ReLU between the layers."""
    flat = inputs.reshape(-1, inputs.shape[-1])
    for depth, (kernel, bias) in enumerate(layers):
        flat = (relu(flat) if depth else flat) @ kernel + bias[None]
    return flat.reshape(*inputs.shape[:-1], flat.shape[-1])


def is_jax(array: Array) -> bool:
    return bool(array.__array_namespace__().__name__ != "numpy")


def relu(array: Array) -> Array:
    xp = array.__array_namespace__()
    return xp.where(array <= 0, 0, array) if is_jax(array) else xp.maximum(array, 0)  # In both, NaN stays visible.


def sigmoid(array: Array) -> Array:
    xp = array.__array_namespace__()
    return 1 / (1 + xp.exp(-xp.maximum(array, -60)))


def log_softmax(logits: Array) -> Array:
    xp = logits.__array_namespace__()
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


def softmax(logits: Array) -> Array:
    weights = logits.__array_namespace__().exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def probabilities(logits: Array, temperature: Array = 1.0) -> Array:
    """Returns the softmax, in float64 under NumPy so that likely classes do not all round to 1."""
    return softmax((logits if is_jax(logits) else logits.astype(np.float64)) / temperature)


def best(values: Array, legal: Array) -> tuple[Array, Array]:
    """Each row's first legal maximum, and its value. On a CPU, XLA's argmax takes several times as long."""
    xp = values.__array_namespace__()
    values = xp.where(legal, xp.fmax(values, -xp.inf), -xp.inf)  # NaN counts as −inf.
    if not is_jax(values):
        first = values.argmax(axis=1)
        return first, pick(values, first)
    top = values.max(axis=-1)
    numbers = xp.broadcast_to(xp.arange(values.shape[-1], dtype=xp.float32), values.shape)
    return xp.where(values == top[..., None], numbers, xp.inf).min(axis=-1).astype(xp.int32), top


def pick(values: Array, index: Array) -> Array:
    """Returns one entry [cases] of each row of `values` [cases, n]."""
    return index.__array_namespace__().take_along_axis(values, index[:, None], axis=1)[:, 0]


def after_buying(layers: Layers, rules: Rules, features: Array, tests: Array, values: Array) -> Array:
    """[cases, tests, draws, outputs]: what layers over observations would give after one more purchase.

    `values` [cases, tests, draws, widest panel] are what each of `tests` might bring. Only the change in the first
    layer is computed, so the cost does not grow with the number of columns.
    """
    xp, problem, ((kernel, _), *rest) = features.__array_namespace__(), rules.problem, layers
    columns = xp.asarray(rules.columns_of_test)[tests]
    present = (xp.arange(columns.shape[1])[None] < xp.asarray(rules.column_counts)[tests][:, None])[None, :, None]
    first = apply(layers[:1], features)[:, None, None] + kernel[len(problem.columns) + tests][None, :, None]
    gaps = xp.isnan(values)
    terms = [(xp.where(gaps | ~present, 0, values), 0)]
    if problem.has_gaps and not rules.gaps_are_known:
        terms.append(((gaps & present).astype(values.dtype), len(problem.columns) + len(problem.tests)))
    for amounts, offset in terms:
        first = first + (amounts[..., None] * kernel[offset + columns][None, :, None]).sum(axis=3)
    return apply(tuple(rest), relu(first)) if rest else first


def to_arrays(layers: Layers, prefix: str = "") -> dict[str, np.ndarray]:
    return {
        f"{prefix}{part}{depth}": np.asarray(array)
        for depth, layer in enumerate(layers)
        for part, array in zip(("kernel", "bias"), layer, strict=True)
    }


def from_arrays(arrays: Mapping[str, np.ndarray], prefix: str = "") -> Layers:
    depths = itertools.takewhile(lambda depth: f"{prefix}kernel{depth}" in arrays, itertools.count())
    return tuple((arrays[f"{prefix}kernel{depth}"], arrays[f"{prefix}bias{depth}"]) for depth in depths)
