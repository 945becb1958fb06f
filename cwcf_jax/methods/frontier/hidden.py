"""The hidden layers of `frontier` as a Flax module, and the model of a policy whose module is the user's own."""

import dataclasses
import functools
import textwrap
from collections.abc import Callable
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from chex import Array, ArrayTree

from cwcf_jax import Case, Choice, CwcfError
from cwcf_jax.methods import Rules
from cwcf_jax.models import serialisation
from cwcf_jax.models.frontier.model import FrontierModel
from cwcf_jax.models.frontier.network import Product
from cwcf_jax.models.layers import relu


class MLP(nn.Module):
    """The default. A policy holds its layers as plain arrays, and so runs without Flax."""

    layers: int
    product: Product = jnp.matmul

    @nn.compact
    def __call__(self, hidden: Array) -> Array:
        for _ in range(self.layers):
            dense = nn.Dense(hidden.shape[-1], dot_general=lambda left, right, *_, **__: self.product(left, right))
            hidden = relu(dense(hidden))
        return hidden


def parameters_of(kernels: tuple[Array, ...], biases: tuple[Array, ...]) -> ArrayTree:
    """Returns the parameters of an `MLP` with those layers."""
    layers = enumerate(zip(kernels, biases, strict=True))
    return {f"Dense_{depth}": {"kernel": kernel, "bias": bias} for depth, (kernel, bias) in layers}


def layers_of(parameters: Any) -> tuple[tuple[Array, ...], ...]:
    """Returns the kernels and the biases of an `MLP`."""
    return tuple(tuple(parameters[f"Dense_{n}"][part] for n in range(len(parameters))) for part in ("kernel", "bias"))


def traced(module: Any, width: int) -> tuple[int, ArrayTree]:
    """Returns the size of a module's output and the shapes of its parameters, once it is known to fit."""
    demand = f"network must be a Flax module from [cases, {width}] to [cases, any size]"
    if not isinstance(module, nn.Module):
        raise CwcfError(f"{demand}, not {textwrap.shorten(repr(module), 80)}")
    try:
        inputs = jax.ShapeDtypeStruct((2, width), np.float32)
        outputs, variables = jax.eval_shape(lambda x: module.init_with_output(jax.random.key(0), x), inputs)
        jax.eval_shape(module.apply, variables, inputs)
        shape = outputs.shape
    except Exception as error:
        raise CwcfError(f"{demand}: {textwrap.shorten(f'{type(error).__name__}: {error}', 200)}") from error
    if len(shape) != 2 or shape[0] != 2:
        raise CwcfError(f"{demand}, but for two cases it gives {list(shape)}")
    if set(variables) - {"params"}:
        raise CwcfError(f"{demand} whose only variables are its params, but it has {sorted(variables)}")
    return shape[1], variables.get("params", {})


def applied(module: nn.Module, parameters: ArrayTree, hidden: Array) -> Array:
    """Runs each member on its own cases. All arrays have a leading axis of members."""
    return jnp.asarray(jax.vmap(module.apply)({"params": parameters}, hidden), jnp.float32)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class FlaxFrontierModel(FrontierModel):
    """A policy file holds its parameters. The module comes from the method, and needs JAX."""

    kind = "flax_frontier"

    module: nn.Module
    parameters: ArrayTree  # with a leading axis of members

    def member(self, number: int) -> Self:
        own = jax.tree.map(lambda leaf: leaf[number : number + 1], self.parameters)
        return dataclasses.replace(super().member(number), parameters=own)

    def decide(self, case: Case, lambda_: Array) -> Choice:
        return self.decide_untraced(case, lambda_)

    def hidden_layers(self, hidden: Array) -> Array:
        if not isinstance(hidden, np.ndarray):
            return applied(self.module, self.parameters, hidden)
        # A batch shrinks as its cases end. Padded to a power of 4, it needs few compilations.
        count = hidden.shape[1]
        padded = np.pad(hidden, ((0, 0), (0, 4 ** (((count - 1).bit_length() + 1) // 2) - count), (0, 0)))
        return np.asarray(_compiled(_Same(self.module))(self.parameters, padded))[:, :count]

    def to_stored(self) -> serialisation.Stored:
        entry, arrays = super().to_stored()
        own_entry, own_arrays = serialisation.store_fields(self, "parameters")
        return entry | own_entry, arrays | own_arrays

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        raise serialisation.UnknownKind(cls.kind)

    @classmethod
    def with_network(cls, module: Any, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        plain = FrontierModel.from_stored(entry, arrays, rules)
        stored = serialisation.restore_fields(entry, arrays, rules)["parameters"]
        _, shapes = traced(module, plain.network.tables.deep.shape[-1])
        if jax.tree.map(np.shape, shapes) != jax.tree.map(lambda leaf: leaf.shape[1:], stored):
            raise CwcfError("the method's network has other parameters than the one that the policy was trained with")
        fields = {field.name: getattr(plain, field.name) for field in dataclasses.fields(plain)}
        return cls(**fields, module=module, parameters=stored)


@dataclasses.dataclass(frozen=True, eq=False)
class _Same:
    """A module as a key. One with a list among its fields has no hash of its own."""

    module: nn.Module

    def __hash__(self) -> int:
        return id(self.module)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.module is self.module


@functools.lru_cache(maxsize=8)
def _compiled(key: _Same) -> Callable[[ArrayTree, Array], Array]:
    return jax.jit(functools.partial(applied, key.module))
