"""Dense layers with ReLU between them, under NumPy or JAX, and their place in a policy file."""

import itertools
from collections.abc import Mapping

import numpy as np

from cwcf_jax.models.frontier.network import log_softmax, relu
from cwcf_jax.problem.rules import Array, Rules

Layers = tuple[tuple[Array, Array], ...]  # (kernel [inputs, outputs], bias [outputs])


def apply(layers: Layers, inputs: Array) -> Array:
    """[..., inputs] to [..., outputs]."""
    flat = inputs.reshape(-1, inputs.shape[-1])
    for depth, (kernel, bias) in enumerate(layers):
        flat = (relu(flat) if depth else flat) @ kernel + bias[None]
    return flat.reshape(*inputs.shape[:-1], flat.shape[-1])


def softmax(logits: Array) -> Array:
    return logits.__array_namespace__().exp(log_softmax(logits))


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
