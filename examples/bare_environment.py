"""The environment in a loop of your own: a random agent plays every validation row in one compiled program.

python examples/bare_environment.py
"""

import jax
import jax.numpy as jnp

import cwcf_jax as cwcf

env, rows = cwcf.load_environment(dataset="cube", budget=5)


def episode(rows: cwcf.Rows, row: jax.Array, key: jax.Array) -> tuple[cwcf.State, jax.Array]:
    def act(state: cwcf.State, key: jax.Array) -> tuple[cwcf.State, jax.Array]:
        case = env.observe(rows, state)  # A network would read `case.features`.
        action = jax.random.categorical(key, jnp.where(case.legal, 0.0, -jnp.inf))
        return env.step(rows, state, action, 0.01)  # An ended case stays as it is, with no reward.

    state, rewards = jax.lax.scan(act, env.reset(row), jax.random.split(key, len(env.problem.tests) + 1))
    return state, rewards.sum()


if __name__ == "__main__":
    labels = rows["validation"].labels
    keys = jax.random.split(jax.random.key(0), len(labels))
    states, returns = jax.jit(jax.vmap(episode, (None, 0, 0)))(rows["validation"], jnp.arange(len(labels)), keys)
    accuracy, spend = jnp.mean(states.prediction == labels), env.rules.money(states.spent).mean()
    print(f"accuracy {accuracy:.3f}, cost {spend:.2f}, objective {-returns.mean():.3f}")
