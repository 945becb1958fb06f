"""What an update is given beside the network: the table's constants, random numbers, and each lane's own terms."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from chex import Array

from cwcf_jax.methods import Rules, join_shards, shard_keys
from cwcf_jax.methods.frontier.basis import Basis
from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.methods.frontier.gates import Gates
from cwcf_jax.methods.frontier.lanes import RowSampler, below, normal
from cwcf_jax.methods.frontier.recipe import LANE_STEPS, PRICE_SPREAD, Recipe
from cwcf_jax.models.frontier.planner import Planner, Scales
from cwcf_jax.problem.constraints import NO_LIMIT

EDGE = 1.2  # widens the range from which λ is drawn, so that each end of it gets a twelfth of the draws
OTHER_ROUNDS_SHARE = 0.3  # of the lanes that get any number of rounds, up to one more than the problem's
LANE_DRAWS = 6  # beside one for each test's price, where those vary


class Constants(NamedTuple):
    """All that a step needs to know of the table, beside its rows."""

    scales: Scales
    terms: Any  # the prices and limits of `case.terms`
    tests: Array  # []: how many are real. The rest are padding.
    basis: Basis
    recipe: Recipe
    sampler: RowSampler
    gates: Gates
    jitter_scale: Array  # [columns]: 0 for categories
    log_tilts: Array | None  # [2]: the ends of their range

    def jittered(self, positions: jax.Array, columns: jax.Array, noise: jax.Array, bins: int) -> jax.Array:
        """Returns the positions of values in those columns, with jitter made from standard normal `noise`."""
        shift = self.recipe.jitter * bins * jnp.asarray(self.jitter_scale)[columns] * noise
        return jnp.clip(positions + shift, 0, bins)


class Uniforms(NamedTuple):
    """One step's uniform numbers, each [lanes]."""

    row: jax.Array
    lasting: jax.Array
    explore: jax.Array
    copy: jax.Array
    pick: jax.Array
    overrun: jax.Array
    detour: jax.Array
    mishap: jax.Array


class Draws(NamedTuple):
    """An update's uniform numbers. They come from one call, since each call is slow to compile."""

    lane: jax.Array  # [lanes, LANE_DRAWS + tests], for `LaneTerms`
    steps: jax.Array  # [lanes, LANE_STEPS + 1, the fields of `Uniforms`]; the first opens the lane
    noise: jax.Array  # [lanes, LANE_STEPS, widest panel]
    rehearsals: jax.Array  # [lanes, rehearsals, 2]: for a row, and for the episode that lends its tests

    @classmethod
    def of(cls, config: FrontierConfig, planner: Planner, key: jax.Array, lane_draws: int) -> Self:
        """Each shard draws its own numbers, and the shards lie side by side along the lanes."""
        widest = planner.rules.columns_of_test.shape[1]
        shapes = (
            (lane_draws,),
            (LANE_STEPS + 1, len(Uniforms._fields)),
            (LANE_STEPS, widest),
            (config.rehearsals, 2),
        )
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        size = config.lanes_per_shard, ends[-1]
        uniform = join_shards(jax.vmap(lambda key: jax.random.uniform(key, size))(shard_keys(key, config.shards)))
        parts = jnp.split(uniform, ends[:-1], axis=1)
        return cls(*(part.reshape(len(part), *shape) for part, shape in zip(parts, shapes, strict=True)))


class LaneTerms(NamedTuple):
    """What holds for all of a lane's episodes in an update. Each field has a leading axis of lanes."""

    place: jax.Array  # of λ in its range
    terms: Any
    tilt: jax.Array | None
    factors: jax.Array | None  # [tests], on the prices; 1 in most lanes

    @classmethod
    def of(cls, rules: Rules, constants: Constants, uniform: jax.Array) -> Self:
        place, limited, limit, rounds, tilt, repriced = uniform[:, :LANE_DRAWS].T
        ends, factors = constants.log_tilts, None
        if uniform.shape[1] > LANE_DRAWS:
            is_repriced = repriced[:, None] < constants.recipe.repricing
            factors = jnp.exp(is_repriced * PRICE_SPREAD * normal(uniform[:, LANE_DRAWS:]))
        return cls(
            jnp.clip(EDGE * (2 * place - 1), -1, 1),
            _terms(rules, constants, limited, limit, rounds),
            None if ends is None else jnp.exp(ends[0] + tilt * (ends[1] - ends[0])),
            factors,
        )


def _terms(rules: Rules, constants: Constants, limited: jax.Array, limit: jax.Array, rounds: jax.Array) -> Any:
    """Gives some lanes a tighter budget or deadline, or another number of rounds."""
    terms, share = constants.terms, constants.recipe.budget_share
    prices = jnp.asarray(terms.price, jnp.float32)
    least = jnp.where(prices > 0, prices, prices.max()).min()
    most = jnp.minimum(prices.sum(), constants.recipe.horizon * terms.ticks_per_price)
    drawn = (least * jnp.maximum(most / jnp.maximum(least, 1), 1) ** limit).astype(jnp.int32)
    # The heads see the money left, so where all prices are equal it should be a whole number of them.
    unit = jnp.maximum(jnp.where(terms.price > 0, terms.price, terms.price.max()).min(), 1)
    ceiling = NO_LIMIT if terms.budget is None else terms.budget
    tighter = jnp.minimum((drawn + unit // 2) // unit * unit, ceiling)
    terms = terms._replace(budget=jnp.where(limited < share, tighter, ceiling))
    if deadline := rules.deadline:
        whole = max(deadline.ticks.sum(), 1)
        quickest = deadline.ticks[deadline.ticks > 0].min(initial=whole)
        drawn = (quickest * (whole / quickest) ** limit).astype(jnp.int32)
        ceiling = NO_LIMIT if terms.deadline is None else terms.deadline
        terms = terms._replace(deadline=jnp.where(1 - limited < share, jnp.minimum(drawn, ceiling), ceiling))
    if terms.rounds is not None:
        others = 1 + below(rounds / OTHER_ROUNDS_SHARE, terms.rounds + 1)
        terms = terms._replace(rounds=jnp.where(rounds < OTHER_ROUNDS_SHARE, others, terms.rounds))
    return terms
