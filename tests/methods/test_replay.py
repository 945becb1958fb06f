import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cwcf_jax.core.environment import Environment
from cwcf_jax.methods.neural import exploration
from cwcf_jax.methods.q_learning import replay
from tests.helpers import random_problem, random_split, rows_of, slow_but

PROBLEM = random_problem(7)
ENV = Environment(PROBLEM)


def memory_of(lengths, capacity):
    episodes = replay.begin(ENV, jnp.arange(len(lengths)))._replace(length=jnp.array(lengths))
    return replay.store(replay.empty_memory(ENV, capacity), episodes, jnp.ones(len(lengths), bool))


def test_the_ring_keeps_the_newest_finished_episodes():
    memory = replay.empty_memory(ENV, 5)
    for first in (10, 20, 30):
        memory = replay.store(memory, replay.begin(ENV, first + jnp.arange(3)), jnp.array([True, False, True]))
    assert memory.episodes.row.tolist() == [32, 12, 20, 22, 30]
    assert (memory.head, memory.size) == (1, 5)


def test_stored_episodes_give_back_the_states_that_were_played():
    rows = rows_of(random_split(PROBLEM, 500))

    @jax.jit
    def play(running, memory, time):
        states = replay.current_states(ENV, running)
        legal = jax.vmap(ENV.observe, (None, 0))(rows, states).legal
        keen = jnp.broadcast_to(jnp.arange(PROBLEM.action_count, dtype=float), legal.shape)
        keys = jax.random.split(jax.random.key(time), 4)
        action, prob = jax.vmap(exploration.epsilon_greedy, (0, 0, 0, None))(keys, keen, legal, 0.4)
        following, _ = jax.vmap(ENV.step, (None, 0, 0, None))(rows, states, action, jnp.float32(0))
        running = replay.extend(running, action, prob, following)
        memory = replay.store(memory, running, following.done)
        return replay.restart(ENV, running, following.done, 4 * time + jnp.arange(4)), memory

    running, memory = replay.begin(ENV, jnp.arange(4)), replay.empty_memory(ENV, 12)
    for time in range(1, 40):
        running, memory = play(running, memory, time)
    assert memory.size == 12
    step, observe, episodes = jax.jit(ENV.step), jax.jit(ENV.observe), memory.episodes
    for slot in range(12):
        state = ENV.reset(episodes.row[slot])
        for time in range(episodes.length[slot]):
            rebuilt = replay.states_at(ENV, episodes, replay.Steps(jnp.array([slot]), jnp.array([time])))
            rebuilt = jax.tree.map(lambda leaf: leaf[0], rebuilt)
            assert rebuilt.row == state.row
            chex.assert_trees_all_equal(observe(rows, rebuilt), observe(rows, state))
            state, _ = step(rows, state, episodes.action[slot, time], jnp.float32(0))
        assert state.done


@pytest.mark.parametrize("length", slow_but([3], [1, 3, 30]))
def test_traces_follow_episodes_and_are_uniform_over_steps_at_every_position(length):
    lengths = np.array([1, 7, 4])
    episode, time = np.array(replay.sample_traces(jax.random.key(0), memory_of(lengths, 8), 12_000, length))
    ended = (time == lengths[episode] - 1)[:, :-1]
    np.testing.assert_array_equal(time[:, 1:], np.where(ended, 0, time[:, :-1] + 1))
    np.testing.assert_array_equal(episode[:, 1:][~ended], episode[:, :-1][~ended])
    stored = [[number, step] for number, count in enumerate(lengths) for step in range(count)]
    for position in (0, -1):
        found, counts = np.unique(np.c_[episode[:, position], time[:, position]], axis=0, return_counts=True)
        assert found.tolist() == stored
        np.testing.assert_allclose(counts, 1000, rtol=0.12)
