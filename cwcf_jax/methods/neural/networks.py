"""Dense layers in JAX: their products, their loss and their first weights."""

import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

LEAST_NARROWED = 32  # terms of a sum, below which a CPU gains nothing from bfloat16
LEAST_WRITTEN = 70_000  # entries, below which one more loop takes longer to compile than it would save
FEW_TERMS = 3  # up to which a CPU adds up outer products sooner than it multiplies matrices


def as_factor(array: jax.Array, dtype: DTypeLike) -> jax.Array:
    """TensorFloat-32 is a way to multiply float32 arrays."""
    return array.astype(jnp.float32 if dtype == "tensorfloat32" else dtype)


def multiply(left: jax.Array, right: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Multiplies in `dtype` and accumulates in float32."""
    return jnp.matmul(as_factor(left, dtype), as_factor(right, dtype), preferred_element_type=jnp.float32)


def written_out(array: jax.Array, least: int = LEAST_WRITTEN) -> jax.Array:
    """Keeps XLA from computing an array anew in each loop that reads it. On a CPU, a barrier does not."""
    if jax.default_backend() != "cpu" or array.size < least:
        return array
    return jnp.asarray(jax.lax.cond(jax.lax.optimization_barrier(np.True_), lambda one: one, jnp.zeros_like, array))


def transposed(matrices: jax.Array) -> jax.Array:
    """Writes the transpose out. Folded into a product, it would send a CPU to a kernel several times slower."""
    return jnp.asarray(jax.lax.optimization_barrier(matrices.mT.reshape(-1)).reshape(matrices.mT.shape))


def turned(matrices: jax.Array) -> jax.Array:
    """Returns the transpose as a product's second factor. A CPU folds that in at no cost, but only in float32."""
    return matrices.mT if matrices.dtype == jnp.float32 else transposed(matrices)


def product_in(dtype: DTypeLike) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """Returns inputs @ kernel, multiplied in `dtype` and accumulated in float32, with a gradient that suits a CPU."""
    if jax.default_backend() != "cpu":
        return functools.partial(multiply, dtype=dtype)
    barrier = jax.lax.optimization_barrier

    def narrowed(inputs: jax.Array, kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
        if dtype != "bfloat16" or kernel.shape[-2] < LEAST_NARROWED:
            return inputs, kernel
        return inputs.astype(dtype), kernel.astype(dtype)

    def times(left: jax.Array, right: jax.Array) -> jax.Array:
        if left.shape[-1] > FEW_TERMS or right.shape[-1] <= FEW_TERMS:
            return multiply(left, right, left.dtype)
        # XLA fuses these with the operation that follows, which spares a pass over the result.
        left, right = left.astype(jnp.float32), right.astype(jnp.float32)
        return functools.reduce(jnp.add, (left[..., n, None] * right[..., None, n, :] for n in range(left.shape[-1])))

    def forward(inputs: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        inputs, kernel = narrowed(inputs, kernel)
        inputs = written_out(inputs)
        return times(inputs, kernel), (inputs, kernel)

    def backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        (inputs, kernel), gradient = saved, written_out(gradient.astype(saved[0].dtype))
        of_inputs = times(gradient, turned(kernel))
        # The narrower side is the cheaper one to transpose, unless so few rows make the result the dearer.
        if min(inputs.shape[-1], inputs.shape[-2] // 2) <= gradient.shape[-1]:
            return of_inputs, barrier(times(transposed(inputs), gradient))
        return of_inputs, barrier(times(transposed(gradient), inputs)).mT

    product = jax.custom_vjp(lambda inputs, kernel: times(*narrowed(inputs, kernel)))
    product.defvjp(forward, backward)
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
