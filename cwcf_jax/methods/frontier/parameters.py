"""The trained form of the `frontier` network, whose tables hold the coefficients of a `Basis`, and how it is moved."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from chex import Array

from cwcf_jax.methods import AXIS
from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.models.frontier.network import FrontierNetwork, Sums
from cwcf_jax.models.frontier.planner import Planner, context_size

MOST_BRANCH_UNITS = 64  # ranking the tests costs this many products for each one on offer
MUON_SIZE = 0.2  # the root mean square of a Muon step, about that of Adam's
MUON_MOMENTUM = 0.9
# Factors of x, x³ and x⁵. Each is the minimax fit to 1 on the range that the last one leaves (Amsel et al., 2025).
# Together they take 0.007 to 1 into 0.6 to 1.4, about as four steps of Jordan's one quintic do.
QUINTICS = (8.1369, -23.404, 16.9722), (3.7847, -2.8005, 0.537), (2.9297, -2.1729, 0.4672)
_HEAD_DECAY = 0.05


class Hyperparameters(NamedTuple):
    """The settings that vary with the table and shape no array. As arguments, they cause no new compilation."""

    steps: Array
    learning_rate: Array
    table_rate: Array
    additive_rate: Array
    jitter: Array
    sparsity: Array
    weight_decay: Array
    table_decay: Array
    warm_up: Array
    lookahead: Array
    worth_label_share: Array
    discount: Array
    detours: Array
    budget_share: Array
    repricing: Array
    averaging: Array

    @classmethod
    def of(cls, config: FrontierConfig) -> Self:
        return cls(*(np.float32(getattr(config, name)) for name in cls._fields))


def first_parameters(seed: list[int], config: FrontierConfig, planner: Planner, has_context: bool) -> FrontierNetwork:
    """Draws them on the host, which is quicker than compiling the draw."""
    random = np.random.default_rng(seed)
    members = [_first_member(random, config, planner) for _ in range(config.members)]
    network = jax.tree.map(lambda *leaves: np.stack(leaves), *members) if len(members) > 1 else members[0]
    network = network if has_context else network._replace(context_kernel=None)
    return network.map(lambda array: array.astype(np.float32))


def _first_member(random: np.random.Generator, config: FrontierConfig, planner: Planner) -> FrontierNetwork:
    width, branch = config.width, min(config.width, MOST_BRANCH_UNITS)
    problem, ballot = planner.rules.problem, planner.ballot
    tests, columns = len(problem.tests), len(problem.columns)
    classes, summary = planner.sizes
    class_bias = np.zeros(classes)
    if ballot:  # A vote starts out about as likely right as wrong.
        class_bias[-len(ballot) :] = np.log(planner.target.head_size)
    entries = config.bins + 1 + problem.has_gaps
    deep, level = np.zeros((entries, columns, width)), np.zeros((3, width))
    deep[:2], level[0] = random.normal(0, config.initial_scale, (2, columns, width)), random.normal(0, 0.1, width)
    return FrontierNetwork(
        tables=Sums(deep, np.zeros((entries, columns, classes))),
        level_kernel=level,
        hidden_kernels=tuple(random.normal(0, (2 / width) ** 0.5, (config.depth - 1, width, width))),
        hidden_biases=tuple(np.zeros((config.depth - 1, width))),
        class_kernel=np.zeros((width, classes)),
        class_bias=class_bias,
        branch_kernel=random.normal(0, (2 / width) ** 0.5, (width, branch)),
        belief_kernel=random.normal(0, 0.3, (summary, branch)),
        branch_bias=np.zeros(branch),
        state_kernel=np.zeros((branch, 3)),
        state_bias=np.array([-2.0, -1.0, 0.0]),
        gain_kernel=np.zeros((tests, branch)),
        gain_bias=np.zeros(tests),
        worth_kernel=np.zeros((tests, branch)),
        worth_bias=np.zeros(tests),
        context_kernel=random.normal(0, 0.15, (context_size(planner.rules), branch)),
        pending_table=random.normal(0, 0.3, (tests, width)) if problem.rounds else None,
        vote_kernel=random.normal(0, config.initial_scale, (ballot.input_size, width)) if ballot else None,
        price_kernel=np.zeros((tests, branch)) if config.repricing or any(test.per for test in problem.tests) else None,
    )


class MuonState(NamedTuple):
    count: Array
    mu: tuple[Array, ...]  # the momentum of each hidden kernel


class Optimiser:
    """Muon (Jordan, 2024) for the square hidden layers and Adam for the rest, with decoupled decay."""

    def __init__(self, config: FrontierConfig) -> None:
        self._adam, self._is_sparse, self._has_muon = optax.scale_by_adam(b2=0.99), bool(config.sparsity), config.muon

    def init(self, parameters: FrontierNetwork) -> Any:
        """Returns the state as NumPy arrays."""

        def adam(tree: Any) -> Any:
            return optax.ScaleByAdamState(np.zeros((), np.int32), *(jax.tree.map(np.zeros_like, tree) for _ in "mv"))

        hidden = adam(parameters.hidden_kernels)
        return adam(parameters._replace(hidden_kernels=())), (MuonState(*hidden[:2]),) if self._has_muon else hidden

    def descend(
        self,
        parameters: FrontierNetwork,
        gradients: FrontierNetwork,
        state: Any,
        hyper: Hyperparameters,
        rate: jax.Array,
        progress: jax.Array,
    ) -> tuple[FrontierNetwork, Any]:
        direction, adam = self._adam.update(gradients._replace(hidden_kernels=()), state[0])
        hidden, muon = (_muon if self._has_muon else self._adam.update)(gradients.hidden_kernels, state[1])
        decays = parameters.map(lambda _: 0.0)._replace(
            tables=Sums(hyper.table_decay, 0.0),
            hidden_kernels=(hyper.weight_decay,) * len(hidden),
            class_kernel=hyper.weight_decay,
            branch_kernel=hyper.weight_decay,
            gain_kernel=_HEAD_DECAY,
            worth_kernel=_HEAD_DECAY,
        )
        table_rates = Sums(hyper.table_rate * rate, hyper.additive_rate * rate)
        rates = parameters.map(lambda _: rate)._replace(tables=table_rates)
        parameters = jax.tree.map(
            lambda weight, change, decay, rate: weight - rate * (change + decay * weight),
            parameters,
            direction._replace(hidden_kernels=hidden),
            decays,
            rates,
        )
        if self._is_sparse:
            # Late, since columns that tell something only together have no gradient until they have been met.
            strength = hyper.sparsity * jnp.clip(10 * progress - 1, 0, 1)
            tables = jax.tree.map(lambda table, rate: shrink(table, rate * strength), parameters.tables, rates.tables)
            parameters = parameters._replace(tables=tables)
        return parameters, (adam, muon)


def _muon(gradients: tuple[jax.Array, ...], state: tuple[MuonState]) -> tuple[tuple[jax.Array, ...], tuple[MuonState]]:
    """Orthogonalises the Nesterov momentum. Unlike Optax's, it shares the matrices out among the devices."""
    count, beta = state[0].count + 1, MUON_MOMENTUM
    mu = jax.tree.map(lambda old, new: beta * old + (1 - beta) * new, state[0].mu, gradients)
    if not gradients:
        return (), (MuonState(count, mu),)
    ahead = beta / (1 - beta ** (count + 1)) * jnp.stack(mu) + (1 - beta) / (1 - beta**count) * jnp.stack(gradients)
    width = ahead.shape[-1]
    steps = _shared_out(_orthogonalised, ahead.reshape(-1, width, width)).reshape(ahead.shape)
    return tuple(MUON_SIZE * width**0.5 * steps), (MuonState(count, mu),)


def _shared_out(function: Callable[[jax.Array], jax.Array], items: jax.Array) -> jax.Array:
    """Maps `items`, which every device has, with each device doing a part and all getting the whole."""
    devices = jax.lax.axis_size(AXIS)
    if devices == 1 or len(items) == 1:
        return function(items)
    each = -(-len(items) // devices)
    own = items[jnp.minimum(jax.lax.axis_index(AXIS) * each + jnp.arange(each), len(items) - 1)]
    return jax.lax.all_gather(function(own), AXIS, tiled=True)[: len(items)]


def _orthogonalised(matrices: jax.Array) -> jax.Array:
    """Brings the singular values of each of [matrices, width, width] near 1, by a Newton-Schulz iteration."""

    def improve(x: jax.Array, factors: jax.Array) -> tuple[jax.Array, None]:
        gram = x @ x.mT
        return factors[0] * x + (factors[1] * gram + factors[2] * (gram @ gram)) @ x, None

    sizes = jnp.sqrt((matrices**2).sum(axis=(1, 2), keepdims=True))
    return jnp.asarray(jax.lax.scan(improve, matrices / (sizes + 1e-8), jnp.array(QUINTICS))[0])


def shrink(table: jax.Array, amount: jax.Array) -> jax.Array:
    """The proximal step of a group lasso over columns. It silences a column whose gradient is mostly noise."""
    size = jnp.sqrt((table[..., 1:, :, :] ** 2).sum(axis=-3, keepdims=True).mean(axis=-1, keepdims=True) + 1e-12)
    return table * jnp.maximum(1 - amount / size, 0)
