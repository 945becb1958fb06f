"""Episode replay on the device, for one shard.

An episode is stored as its row number and its actions, never as observations. Any of its states is rebuilt
in one comparison, from the step at which each test was bought.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from cwcf_jax import Environment, State

NEVER = 2**15 - 1


class Episodes(NamedTuple):
    """Episodes side by side. Per-step entries beyond `length` mean nothing."""

    row: jax.Array  # [episodes]
    length: jax.Array  # [episodes]
    bought_at: jax.Array  # [episodes, tests]: the step; −1 if free, NEVER if not bought
    action: jax.Array  # [episodes, tests + 1]
    behaviour_prob: jax.Array  # [episodes, tests + 1]
    spent: jax.Array  # [episodes, tests + 1]: ticks before the step


class Memory(NamedTuple):
    """A ring of finished episodes."""

    episodes: Episodes
    head: jax.Array  # []: the slot that is written next
    size: jax.Array  # []


class Steps(NamedTuple):
    """Addresses of steps."""

    episode: jax.Array
    time: jax.Array


def begin(env: Environment, rows: jax.Array) -> Episodes:
    """One episode of no steps for each of `rows`."""
    count, tests = len(rows), len(env.problem.tests)
    return Episodes(
        row=rows,
        length=jnp.zeros(count, jnp.int32),
        bought_at=jnp.broadcast_to(jnp.where(env.rules.free, -1, NEVER).astype(jnp.int16), (count, tests)),
        action=jnp.zeros((count, tests + 1), jnp.int16),
        behaviour_prob=jnp.zeros((count, tests + 1), jnp.float32),
        spent=jnp.zeros((count, tests + 1), jnp.int32),
    )


def states_at(env: Environment, episodes: Episodes, steps: Steps) -> State:
    """The states in which those steps were, or will be, taken."""
    chex.assert_rank(steps, 1)
    bought = episodes.bought_at[steps.episode] < steps.time[:, None].astype(jnp.int16)
    return jax.vmap(env.reset)(episodes.row[steps.episode], bought, episodes.spent[steps])


def current_states(env: Environment, episodes: Episodes) -> State:
    return states_at(env, episodes, Steps(jnp.arange(len(episodes.row)), episodes.length))


def extend(episodes: Episodes, action: jax.Array, behaviour_prob: jax.Array, following: State) -> Episodes:
    """Appends one step to every episode."""
    chex.assert_equal_shape([episodes.row, action, behaviour_prob, following.spent])
    each, time = jnp.arange(len(episodes.row)), episodes.length
    just_bought = following.bought & (episodes.bought_at == NEVER)
    return Episodes(
        row=episodes.row,
        length=time + 1,
        bought_at=jnp.where(just_bought, time[:, None].astype(jnp.int16), episodes.bought_at),
        action=episodes.action.at[each, time].set(action.astype(jnp.int16)),
        behaviour_prob=episodes.behaviour_prob.at[each, time].set(behaviour_prob),
        spent=episodes.spent.at[each, time + 1].set(following.spent, mode="drop"),
    )


def restart(env: Environment, episodes: Episodes, done: jax.Array, rows: jax.Array) -> Episodes:
    """Replaces the episodes that are `done` with new ones on `rows`."""
    chex.assert_equal_shape([episodes.row, done, rows])
    fresh = begin(env, rows)
    return episodes._replace(
        row=jnp.where(done, fresh.row, episodes.row),
        length=jnp.where(done, fresh.length, episodes.length),
        bought_at=jnp.where(done[:, None], fresh.bought_at, episodes.bought_at),
    )


def empty_memory(env: Environment, capacity: int) -> Memory:
    return Memory(begin(env, jnp.zeros(capacity, jnp.int32)), jnp.int32(0), jnp.int32(0))


def store(memory: Memory, episodes: Episodes, done: jax.Array) -> Memory:
    """Writes the episodes that are `done` over the oldest ones."""
    chex.assert_equal_shape([episodes.row, done])
    capacity = len(memory.episodes.row)
    assert len(done) <= capacity, "two episodes would share a slot"
    slots = jnp.where(done, (memory.head + jnp.cumsum(done) - 1) % capacity, capacity)
    stored = jax.tree.map(lambda ring, new: ring.at[slots].set(new, mode="drop"), memory.episodes, episodes)
    count = done.sum()
    return Memory(stored, (memory.head + count) % capacity, jnp.minimum(memory.size + count, capacity))


def sample_traces(key: jax.Array, memory: Memory, count: int, length: int) -> Steps:
    """[count, length]: traces of uniformly drawn episodes, one episode after another with no padding.

    A trace's first episode may lack its beginning, and its last its end. The last step is uniform over all
    stored steps, and that makes every position so, even where episodes are longer than traces.
    """

    def pack(last: Steps, rest: jax.Array) -> Steps:
        # Episodes and positions count back from the end of the trace.
        drawn = jnp.append(last.episode, rest)
        ends = jnp.cumsum(jnp.append(last.time + 1, memory.episodes.length[rest]))
        owner = jnp.cumsum(jnp.zeros(length, jnp.int32).at[ends].set(1, mode="drop"))
        time = ends[owner] - 1 - jnp.arange(length)
        return Steps(drawn[owner][::-1], time[::-1])

    last_key, rest_key = jax.random.split(key)
    rest = jax.random.randint(rest_key, (count, length - 1), 0, memory.size)
    return jax.vmap(pack)(_sample_steps(last_key, memory, count), rest)


def _sample_steps(key: jax.Array, memory: Memory, count: int) -> Steps:
    """`count` independent steps, uniform over all that are stored."""
    lengths = memory.episodes.length
    ends = jnp.cumsum(lengths)
    drawn = jax.random.randint(key, (count,), 0, ends[-1])
    episode = jnp.searchsorted(ends, drawn, side="right")
    return Steps(episode, drawn - ends[episode] + lengths[episode])
