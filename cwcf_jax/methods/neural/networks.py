"""Dense layers in JAX: their products, their loss and their first weights."""

import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

FEW_TERMS = 3  # up to which a CPU adds up outer products sooner than it multiplies matrices


def multiply(left: jax.Array, right: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Multiplies in `dtype` and accumulates in float32. TensorFloat-32 is a way to multiply float32 arrays."""
    dtype = jnp.float32 if dtype == "tensorfloat32" else dtype
    return jnp.matmul(left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)


def product_in(dtype: DTypeLike) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """Returns inputs @ kernel, multiplied in `dtype` and accumulated in float32, with a gradient that suits a CPU."""

    def times(left: jax.Array, right: jax.Array) -> jax.Array:
        if left.shape[-1] > FEW_TERMS or right.shape[-1] <= FEW_TERMS:
            return multiply(left, right, dtype)
        # XLA fuses these with the operation that follows, which spares a pass over the result.
        return functools.reduce(jnp.add, (left[..., n, None] * right[..., None, n, :] for n in range(left.shape[-1])))

    def backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        # XLA sends a product with a transposed left side to a kernel several times slower. The barriers keep it
        # from folding the transposes back in; the narrower side is the cheaper one to transpose, unless the rows
        # are so few that transposing the result would cost more.
        (inputs, kernel), barrier = saved, jax.lax.optimization_barrier
        if min(inputs.shape[-1], inputs.shape[-2] // 2) <= gradient.shape[-1]:
            return times(gradient, kernel.mT), times(barrier(inputs.mT), gradient)
        return times(gradient, kernel.mT), barrier(times(barrier(gradient.mT), inputs)).mT

    if jax.default_backend() != "cpu":
        return functools.partial(multiply, dtype=dtype)
    product = jax.custom_vjp(lambda inputs, kernel: times(inputs, kernel))
    product.defvjp(lambda inputs, kernel: (times(inputs, kernel), (inputs, kernel)), backward)
    return product


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Returns the loss [rows] of `logits` [rows, classes]."""
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, logits.shape[-1])).sum(axis=-1)


def first_layers(
    key: jax.Array, sizes: Sequence[int], last_scale: float = 1.0
) -> tuple[tuple[jax.Array, jax.Array], ...]:
    """Returns layers between `sizes`, with LeCun's variance. One draw serves all, as each is slow to compile."""
    shapes = list(itertools.pairwise(sizes))
    ends = np.cumsum([inputs * outputs for inputs, outputs in shapes])
    parts = jnp.split(jax.random.uniform(key, (ends[-1],), minval=-(3**0.5), maxval=3**0.5), ends[:-1])
    scales = [1.0] * (len(shapes) - 1) + [last_scale]
    return tuple(
        (part.reshape(shape) * scale / shape[0] ** 0.5, jnp.zeros(shape[1]))
        for part, shape, scale in zip(parts, shapes, scales, strict=True)
    )
