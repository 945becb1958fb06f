"""The trained form of the `frontier` network, and how it is moved.

Parameters are a `FrontierNetwork` whose tables hold cosine coefficients, not values at the knots. Higher frequencies
are damped, so an embedding starts smooth and grows detail only where the rows insist.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.models.frontier.network import FrontierNetwork, Sums
from cwcf_jax.problem.problem import Problem

MOST_BRANCH_UNITS = 64  # ranking the tests costs this many products for each one on offer
MUON_SIZE = 0.2  # the root mean square of a Muon step, about that of Adam's
_HEAD_DECAY = 0.05


class Basis:
    """Turns coefficients into values at the knots."""

    def __init__(self, config: FrontierConfig, distinct_values: np.ndarray, has_gaps: bool) -> None:
        order = np.arange(config.bins + 1)
        self._cosines = np.eye(len(order) + has_gaps, dtype=np.float32)  # a gap has a coefficient of its own
        waves = np.cos(np.pi * np.outer(order, order) / config.bins)
        self._cosines[: len(order), : len(order)] = waves / np.maximum(order, 1)[None] ** config.smoothness
        # A column with two values needs two coefficients. More would only multiply its learning rate.
        self._used = np.ones((len(self._cosines), len(distinct_values), 1), np.float32)
        self._used[: len(order), :, 0] = order[:, None] < np.maximum(distinct_values, 2)[None]

    def network(self, parameters: FrontierNetwork) -> FrontierNetwork:
        def at_knots(table: jax.Array) -> jax.Array:
            return jnp.dot(self._cosines, (table * self._used).reshape(len(table), -1)).reshape(table.shape)

        return parameters._replace(tables=Sums(*map(at_knots, parameters.tables)))


def first_parameters(key: jax.Array, config: FrontierConfig, problem: Problem) -> FrontierNetwork:
    width, branch = config.width, min(config.width, MOST_BRANCH_UNITS)
    classes, tests, columns = len(problem.classes), len(problem.tests), len(problem.columns)
    entries = config.bins + 1 + problem.has_gaps
    # One draw for all, since each one takes XLA a third of a second to compile.
    counts = [2 * columns, 1, (config.depth - 1) * width, branch, classes]
    rows = jnp.split(jax.random.normal(key, (sum(counts), width)), np.cumsum(counts[:-1]))
    first_embeddings, bias, hidden, to_branch, from_belief = rows
    deep = (
        jnp.zeros((entries, columns, width)).at[:2].set(config.initial_scale * first_embeddings.reshape(2, -1, width))
    )
    return FrontierNetwork(
        tables=Sums(deep, jnp.zeros((entries, columns, classes))),
        level_kernel=jnp.zeros((3, width)).at[0].set(0.1 * bias[0]),
        hidden_kernels=tuple((2 / width) ** 0.5 * hidden.reshape(config.depth - 1, width, width)),
        hidden_biases=tuple(jnp.zeros(width) for _ in range(config.depth - 1)),
        class_kernel=jnp.zeros((width, classes)),
        class_bias=jnp.zeros(classes),
        branch_kernel=(2 / width) ** 0.5 * to_branch.T,
        belief_kernel=0.3 * from_belief[:, :branch],
        branch_bias=jnp.zeros(branch),
        state_kernel=jnp.zeros((branch, 3)),
        state_bias=jnp.array([-2.0, -1.0, 0.0]),
        gain_kernel=jnp.zeros((tests, branch)),
        gain_bias=jnp.zeros(tests),
        worth_kernel=jnp.zeros((tests, branch)),
        worth_bias=jnp.zeros(tests),
    )


class Optimiser:
    """Muon (Jordan, 2024) for the square hidden layers and Adam for the rest, with decoupled decay."""

    def __init__(self, config: FrontierConfig) -> None:
        self._config = config
        self._adam = optax.scale_by_adam(b2=0.99)
        matrices = (optax.contrib.MuonDimensionNumbers(),) * (config.depth - 1)
        muon = optax.contrib.scale_by_muon(ns_steps=4, beta=0.9, weight_dimension_numbers=matrices)
        self._muon = optax.chain(muon, optax.scale(MUON_SIZE * config.width**0.5)) if config.muon else self._adam

    def init(self, parameters: FrontierNetwork) -> Any:
        return self._adam.init(parameters._replace(hidden_kernels=())), self._muon.init(parameters.hidden_kernels)

    def descend(
        self, parameters: FrontierNetwork, gradients: FrontierNetwork, state: Any, rate: jax.Array, progress: jax.Array
    ) -> tuple[FrontierNetwork, Any]:
        config = self._config
        direction, adam = self._adam.update(gradients._replace(hidden_kernels=()), state[0])
        hidden, muon = self._muon.update(gradients.hidden_kernels, state[1])
        decays = jax.tree.map(lambda _: 0.0, parameters)._replace(
            tables=Sums(config.table_decay, 0.0),
            hidden_kernels=(config.weight_decay,) * len(hidden),
            class_kernel=config.weight_decay,
            branch_kernel=config.weight_decay,
            gain_kernel=_HEAD_DECAY,
            worth_kernel=_HEAD_DECAY,
        )
        rates = jax.tree.map(lambda _: rate, parameters)._replace(
            tables=Sums(config.table_rate * rate, config.additive_rate * rate)
        )
        parameters = jax.tree.map(
            lambda weight, change, decay, rate: weight - rate * (change + decay * weight),
            parameters,
            direction._replace(hidden_kernels=hidden),
            decays,
            rates,
        )
        if config.sparsity:
            # Late, since columns that tell something only together have no gradient until they have been met.
            strength = config.sparsity * jnp.clip(10 * progress - 1, 0, 1)
            tables = jax.tree.map(lambda table, rate: shrink(table, rate * strength), parameters.tables, rates.tables)
            parameters = parameters._replace(tables=tables)
        return parameters, (adam, muon)


def shrink(table: jax.Array, amount: jax.Array) -> jax.Array:
    """The proximal step of a group lasso over columns. It silences a column whose gradient is mostly noise."""
    size = jnp.sqrt((table[1:] ** 2).sum(axis=0).mean(axis=1) + 1e-12)
    return table * jnp.maximum(1 - amount / size, 0)[None, :, None]
