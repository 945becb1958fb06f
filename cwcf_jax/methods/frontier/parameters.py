"""The trained form of the `frontier` network, and its first values."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from chex import ArrayTree

from cwcf_jax.methods.frontier import hidden
from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.methods.frontier.recipe import Recipe
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.network import FrontierNetwork, Sums
from cwcf_jax.models.frontier.planner import Planner, context_size

MOST_BRANCH_UNITS = 64  # ranking the tests costs this many products for each one on offer


class Parameters(NamedTuple):
    """Every array has a leading axis of members."""

    network: FrontierNetwork  # without hidden layers; its tables hold the coefficients of a `Basis`
    hidden: ArrayTree  # the Flax module's


class Forward(NamedTuple):
    """A network that is ready to run in a step: its tables hold the values at the knots."""

    network: FrontierNetwork
    layers: net.Layers
    product: net.Product

    @classmethod
    def of(cls, network: FrontierNetwork, module: nn.Module, parameters: ArrayTree, product: net.Product) -> "Forward":
        return cls(network, functools.partial(hidden.applied, module, parameters), product)

    def __call__(self, sums: Sums, place: jax.Array, context: jax.Array | None, **options: Any) -> net.Outputs:
        return net.forward(self.network, sums, place, context, self.product, layers=self.layers, **options)


def first_parameters(seed: list[int], config: FrontierConfig, recipe: Recipe, planner: Planner) -> Parameters:
    """Draws them on the host, which is quicker than compiling the draw. Only a user's module draws its own."""
    random, members, width = np.random.default_rng(seed), config.members, config.width
    if config.network is None:
        kernels = random.normal(0, (2 / width) ** 0.5, (config.depth - 1, members, width, width))
        features, layers = width, hidden.parameters_of(tuple(kernels), tuple(np.zeros(kernels.shape[:3])))
    else:
        features, keys = hidden.traced(config.network, width)[0], jax.random.split(jax.random.key(seed[-1]), members)
        draw = jax.jit(jax.vmap(config.network.init, (0, None)))
        layers = draw(keys, np.zeros((1, width), np.float32)).get("params", {})
    networks = [_first_member(random, config, recipe, planner, features) for _ in range(members)]
    drawn = Parameters(jax.tree.map(lambda *leaves: np.stack(leaves), *networks), layers)
    return Parameters(*jax.tree.map(lambda leaf: np.array(leaf, np.float32), drawn))


def _first_member(
    random: np.random.Generator, config: FrontierConfig, recipe: Recipe, planner: Planner, features: int
) -> FrontierNetwork:
    width, branch = config.width, min(config.width, MOST_BRANCH_UNITS)
    problem, ballot = planner.rules.problem, planner.ballot
    tests, columns = len(problem.tests), len(problem.columns)
    classes, summary = planner.sizes
    class_bias = np.zeros(classes)
    if ballot:  # A vote starts out about as likely right as wrong.
        class_bias[-len(ballot) :] = np.log(planner.target.head_size)
    entries = config.bins + 1 + problem.has_gaps
    deep, level = np.zeros((entries, columns, width)), np.zeros((3, width))
    deep[:2] = random.normal(0, recipe.initial_scale, (2, columns, width))
    level[0] = random.normal(0, 0.1, width)
    return FrontierNetwork(
        tables=Sums(deep, np.zeros((entries, columns, classes))),
        level_kernel=level,
        hidden_kernels=(),
        hidden_biases=(),
        class_kernel=np.zeros((features, classes)),
        class_bias=class_bias,
        branch_kernel=random.normal(0, (2 / features) ** 0.5, (features, branch)),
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
        vote_kernel=random.normal(0, recipe.initial_scale, (ballot.input_size, width)) if ballot else None,
        price_kernel=np.zeros((tests, branch)) if recipe.repricing or problem.meters else None,
    )
