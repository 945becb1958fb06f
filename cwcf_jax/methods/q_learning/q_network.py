"""The Q-network of Janisch et al. (2019), Figure 3, and one way to call it or any other Flax module."""

import dataclasses
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax.typing import DTypeLike

from cwcf_jax.methods.neural import networks
from cwcf_jax.models.waves import NO_WAVES, Waves


class Layer(NamedTuple):
    kernel: jax.Array  # [inputs, outputs]
    bias: jax.Array  # [outputs]

    def __call__(self, inputs: jax.Array, dtype: DTypeLike = jnp.float32) -> jax.Array:
        chex.assert_shape(inputs, (None, len(self.kernel)))
        return networks.multiply(inputs, self.kernel, dtype) + self.bias[None, :]


class QValues(NamedTuple):
    """Q(s, ·) for a batch of states. With a `head`, parts of it are computed without the rest, which XLA drops."""

    every: jax.Array  # [states, actions]
    head: Layer | None = None
    hidden: Any = None  # [states, width]: the head's input

    def taken(self, action: jax.Array, has_every: bool = False) -> jax.Array:
        """Returns Q(s, a) for one action per state. `has_every` says that the caller computes `every` anyway."""
        chex.assert_shape(action, (len(self.every),))
        picked = self.every[jnp.arange(len(action)), action]
        if self.head is None:
            return picked
        alone = (self.hidden * self.head.kernel.T[action]).sum(axis=1) + self.head.bias[action]
        return jnp.asarray(_with_gradient_of(picked, alone)) if has_every else alone

    def leading(self, count: int) -> jax.Array:
        """Returns [states, count] for the first `count` actions."""
        if self.head is None:
            return self.every[:, :count]
        return Layer(self.head.kernel[:, :count], self.head.bias[:count])(self.hidden)


class QNetwork(nn.Module):
    """Maps features [states, observation_size] to action values [states, actions]."""

    actions: int
    width: int
    depth: int
    dueling: bool
    waves: Waves = NO_WAVES

    def __call__(self, features: jax.Array) -> jax.Array:
        return _through(self.layers(features.shape[-1]), self.waves.widen(features), jnp.float32).every

    @nn.compact
    def layers(self, inputs: int) -> tuple[Layer, ...]:
        """Returns the network as plain dense layers.

        The dueling combination Q = V + A − mean(A) is linear in the last hidden layer. Applying it to the weights
        once per update, and not to every state's outputs, gives the same values and gradients for less work.
        """
        sizes = [inputs + self.waves.size] + [self.width] * self.depth
        hidden = [self._layer(f"hidden{n}", sizes[n], sizes[n + 1]) for n in range(self.depth)]
        head = self._layer("actions", sizes[-1], self.actions)
        if self.dueling:
            value = self._layer("value", sizes[-1], 1)
            head = jax.tree.map(lambda v, a: v + a - a.mean(axis=-1, keepdims=True), value, head)
        return (*hidden, head)

    def _layer(self, name: str, inputs: int, outputs: int) -> Layer:
        # Uniform within ±1/√inputs, the scale that the paper's learning rates were chosen for.
        initialiser = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        return Layer(
            self.param(f"{name}_kernel", initialiser, (inputs, outputs)),
            self.param(f"{name}_bias", nn.initializers.zeros, (outputs,)),
        )


@dataclasses.dataclass(frozen=True)
class QFunction:
    """A Flax module as the agent calls it: `prepare` once in an update, and then on any number of batches."""

    module: nn.Module
    inputs: int
    dtype: DTypeLike = jnp.float32

    @property
    def is_dense(self) -> bool:
        return type(self.module) is QNetwork

    def init(self, key: jax.Array) -> ArrayTree:
        return self.module.init(key, jnp.zeros((1, self.inputs)))["params"]

    def prepare(self, parameters: ArrayTree) -> ArrayTree:
        return self.module.apply({"params": parameters}, self.inputs, method="layers") if self.is_dense else parameters

    def __call__(self, prepared: ArrayTree, features: jax.Array) -> QValues:
        if self.is_dense:
            return _through(prepared, self.module.waves.widen(features), self.dtype)
        return QValues(jnp.asarray(self.module.apply({"params": prepared}, features), jnp.float32))


def _through(layers: tuple[Layer, ...], hidden: jax.Array, dtype: DTypeLike) -> QValues:
    for layer in layers[:-1]:
        hidden = jax.nn.relu(layer(hidden, dtype))
    return QValues(layers[-1](hidden, dtype), layers[-1], hidden)


@jax.custom_jvp
def _with_gradient_of(value: jax.Array, equal: jax.Array) -> jax.Array:
    """Returns `value` with the gradient of `equal`, the same numbers by another way. XLA drops the unused halves."""
    return value


_with_gradient_of.defjvp(lambda values, tangents: (values[0], tangents[1]))
