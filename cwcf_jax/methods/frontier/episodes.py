"""Playing episodes. Each environment packs as many as fit into a fixed number of steps, with no padding."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cwcf_jax.core import sharding
from cwcf_jax.core.environment import Environment, Rows, State, select
from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.network import FrontierNetwork, Sums
from cwcf_jax.models.frontier.planner import Assessment, Planner

FIRST_EPSILON = 0.6
LASTING_SHARE = 0.02  # of episodes that never stop by choice; at the start, all
COPY_SHARE = 0.7  # of exploratory purchases that copy another case's best test, which is likelier to be useful
EDGE = 1.2  # widens the range from which λ is drawn, so that each end of it gets a twelfth of the draws


class Dice(NamedTuple):
    """One step's uniform numbers, each [environments]."""

    row: jax.Array
    lasting: jax.Array
    explore: jax.Array
    copy: jax.Array
    pick: jax.Array
    overrun: jax.Array


class Steps(NamedTuple):
    """Each field is [steps, environments, ...]. A step that buys nothing ends its episode."""

    row: jax.Array
    place: jax.Array  # of λ in its range
    assessment: Assessment
    buys: jax.Array
    test: jax.Array
    charge: jax.Array  # λ × that test's price
    positions: jax.Array  # of the test's values among their knots, jittered


class _Running(NamedTuple):
    state: State
    sums: Sums  # of what has been bought
    lasting: jax.Array


def play(
    config: FrontierConfig,
    env: Environment,
    planner: Planner,
    network: FrontierNetwork,
    rows: Rows,
    key: jax.Array,
    progress: jax.Array,
    product: net.Product,
) -> Steps:
    """One batch for this device's shards, `progress` of the way through the run."""
    terminal_count, test_count = env.problem.terminal_count, len(env.problem.tests)
    place, dice, noise = _draw(config, key, planner.rules.columns_of_test.shape[1])
    level, lane = planner.level_at(place), jnp.arange(len(place))
    per_shard = config.environments // config.shards
    warmth = jnp.maximum(1 - progress / config.warm_up, 0)
    epsilon = config.epsilon + warmth * max(FIRST_EPSILON - config.epsilon, 0)

    def begin(dice: Dice) -> _Running:
        state = jax.vmap(env.reset)(_below(dice.row, len(rows.labels)))
        sums = Sums(*(jnp.zeros((len(lane), table.shape[-1])) for table in network.tables))
        return _Running(state, sums, dice.lasting < LASTING_SHARE + warmth)

    def step(running: _Running, drawn: tuple[Dice, jax.Array]) -> tuple[_Running, Steps]:
        (state, sums, lasting), (dice, noise) = running, drawn
        case = jax.vmap(env.observe, (None, 0))(rows, state)
        offer, known = planner.offer(case), jax.tree.map(jnp.add, sums, planner.opening(network.tables, case.values))
        assessment = planner.assess(network, known, level, offer, product)

        neighbour = lane - lane % per_shard + _below(dice.pick, per_shard)
        other = jnp.where(dice.copy < COPY_SHARE, assessment.test[neighbour], _below(dice.pick, test_count))
        explores = (dice.explore < epsilon) & offer.legal[lane, terminal_count + other]
        test = jnp.where(explores, other, assessment.test)
        # The cost of stopping is known in every state, so going on past the greedy stop loses no information.
        goes_on = (assessment.surplus > 0) | lasting | (dice.overrun < config.overrun)
        buys = goes_on & offer.legal[lane, terminal_count + test]

        columns, present = planner.columns_of(test)
        positions = net.positions(planner.design.knots, columns, rows.values[state.row[:, None], columns])
        positions = jnp.clip(positions + config.jitter * planner.bins * noise, 0, planner.bins)
        record = Steps(state.row, place, assessment, buys, test, level * offer.prices[lane, test], positions)

        state, _ = jax.vmap(env.step, (None, 0, 0, None))(rows, state, terminal_count + test, jnp.float32(0))
        sums = jax.tree.map(jnp.add, sums, net.embed(network.tables, planner.bins, columns, positions, present))
        following = _Running(state, sums, lasting)
        return select(buys, following, begin(dice)), record

    first, later = (jax.tree.map(lambda leaf, part=part: leaf[part], dice) for part in (0, slice(1, None)))
    return jax.lax.scan(step, begin(first), (later, noise))[1]


def _draw(config: FrontierConfig, key: jax.Array, widest: int) -> tuple[jax.Array, Dice, jax.Array]:
    """Each shard's own numbers, with the shards side by side along the environments."""
    count = config.environments // config.shards

    def in_shard(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        dice_key, noise_key = jax.random.split(key)
        uniform = jax.random.uniform(dice_key, (count, len(Dice._fields) + 1, config.lane_steps + 1))
        return uniform, jax.random.normal(noise_key, (count, config.lane_steps, widest))

    uniform, noise = sharding.join_shards(jax.vmap(in_shard)(sharding.shard_keys(key, config.shards)))
    for_place, *dice = jnp.moveaxis(uniform, 0, -1)
    return jnp.clip(EDGE * (2 * for_place[0] - 1), -1, 1), Dice(*dice), noise.swapaxes(0, 1)


def _below(uniform: jax.Array, count: int) -> jax.Array:
    return jnp.minimum((uniform * count).astype(jnp.int32), count - 1)
