import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cwcf_jax.methods.neural import exploration

VALUES = jnp.array([jnp.inf, -3e9, -1e9, jnp.nan, -2e9])
LEGAL = jnp.array([False, True, True, False, True])
CHANCES = np.array([0, 0.1, 0.8, 0, 0.1])  # at ε = 0.3


def test_draws_legal_actions_with_the_stated_probability():
    keys = jax.random.split(jax.random.key(0), 20_000)
    actions, probs = jax.vmap(lambda key: exploration.epsilon_greedy(key, VALUES, LEGAL, 0.3))(keys)
    np.testing.assert_allclose(np.bincount(actions) / len(keys), CHANCES, atol=0.01)
    np.testing.assert_allclose(probs, CHANCES[actions], rtol=1e-6)


def test_illegal_values_never_enter_the_expectation():
    best = exploration.greedy(VALUES, LEGAL)
    assert exploration.epsilon_greedy_value(VALUES, best, LEGAL, 0.3) == pytest.approx(-1.3e9)
