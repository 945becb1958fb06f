"""A user's own Flax module as the agent's Q-network."""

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

from cwcf_jax import Case, Choice, CwcfError, Model
from cwcf_jax.methods import Problem, Rules
from cwcf_jax.models import q, serialisation


def build(network: Any, problem: Problem) -> nn.Module:
    """Returns the module that the setting `network` stands for, once its shapes are known to fit."""
    shapes = f"[cases, {problem.observation_size}] to [cases, {problem.action_count}]"
    demand = f"network must be a Flax module from {shapes}"
    try:
        module = network if isinstance(network, nn.Module) else network(problem.action_count)
        features = jnp.zeros((2, problem.observation_size))
        values, variables = jax.eval_shape(module.init_with_output, jax.random.key(0), features)
        jax.eval_shape(module.apply, variables, features)
        shape = values.shape
    except Exception as error:
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 200)
        raise CwcfError(f"{demand}, or a function from the number of actions to one: {cause}") from error
    if shape != (2, problem.action_count):
        raise CwcfError(f"{demand}, one value for each class and test, but for two cases it gives {list(shape)}")
    if set(variables) != {"params"}:
        raise CwcfError(f"{demand} whose only variables are its params, but it has {sorted(variables)}")
    return module


@dataclasses.dataclass(frozen=True, eq=False)
class FlaxQModel(Model):
    """A policy file holds its parameters. The module comes from the method, and needs JAX."""

    kind = "flax_q_network"
    traceable = True

    module: nn.Module
    parameters: ArrayTree
    horizon: int = 0

    def decide(self, case: Case, lambda_: Array) -> Choice:
        case, features = q.within(case, self.horizon), case.features
        if not isinstance(features, np.ndarray):
            return q.choose(case, self._apply({"params": self.parameters}, features), lambda_)
        # A batch shrinks as its cases end. Padded to a power of 2, it needs few compilations.
        padded = np.resize(features, (1 << (len(features) - 1).bit_length(), features.shape[1]))
        values = np.asarray(self._apply({"params": self.parameters}, padded), "f")
        return q.choose(case, values[: len(features)], lambda_)

    @functools.cached_property
    def _apply(self) -> Callable[[ArrayTree, Array], Array]:
        return jax.jit(self.module.apply)

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self.module, "parameters": self.parameters, "horizon": self.horizon}

    def to_stored(self) -> serialisation.Stored:
        entry, arrays = serialisation.store_fields(self, "parameters")
        return entry | {"horizon": self.horizon}, arrays

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        raise serialisation.UnknownKind(cls.kind)

    @classmethod
    def with_network(cls, network: Any, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        module, stored = build(network, rules.problem), serialisation.restore_fields(entry, arrays, rules)["parameters"]
        variables = jax.eval_shape(module.init, jax.random.key(0), jnp.zeros((1, rules.problem.observation_size)))
        if jax.tree.map(np.shape, variables["params"]) != jax.tree.map(np.shape, stored):
            raise CwcfError("the method's network has other parameters than the one that the policy was trained with")
        return cls(module, stored, entry.get("horizon", 0))
