"""Targets for Q-learning."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

_Line = tuple[jax.Array, jax.Array]  # a slope and an offset


class Trace(NamedTuple):
    """Consecutive steps, each field [steps]. Episodes may follow one another."""

    reward: jax.Array
    discount: jax.Array  # γ, or 0 at the last step of an episode
    expected_value: jax.Array  # the mean of Qφ(s_t, ·) under the target policy π
    taken_value: jax.Array  # Qφ(s_t, a_t)
    target_prob: jax.Array  # π(a_t | s_t)
    behaviour_prob: jax.Array  # μ(a_t | s_t)


def retrace(trace: Trace, trace_decay: float, following: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Equation 7 of Janisch et al. (2019), after Munos et al. (2016).

        q_t = r_t + γ [ E_π Qφ(s_{t+1}, ·) + c_{t+1} (q_{t+1} − Qφ(s_{t+1}, a_{t+1})) ]
        c_t = trace_decay × min(π(a_t | s_t) / μ(a_t | s_t), 1)

    The paper prints the expectation under π(s_t); it is under π(s_{t+1}).

    Args:
      following: the square bracket of the last step, if its episode goes on beyond this trace.

    Returns:
      The targets q, and the `following` for the steps just before these. A long trace can so be worked
      through in pieces, last piece first.
    """
    chex.assert_rank(trace, 1)
    chex.assert_equal_shape(trace)
    weight = trace_decay * jnp.minimum(trace.target_prob / trace.behaviour_prob, 1)
    offset = trace.expected_value + weight * (trace.reward - trace.taken_value)
    brackets = discounted(offset, weight * trace.discount, following)
    return trace.reward + trace.discount * jnp.append(brackets[1:], following), brackets[0]


def discounted(reward: jax.Array, discount: jax.Array, last: jax.Array) -> jax.Array:
    """Returns R_t = reward_t + discount_t × R_{t+1} for [steps, ...], given the R that comes after the `last` step."""

    def in_turn() -> jax.Array:
        return jax.lax.scan(
            lambda later, line: (line[1] + line[0] * later,) * 2, last, (discount, reward), reverse=True
        )[1]

    def in_parallel() -> jax.Array:  # Each R is linear in the next one, so they can be composed in any grouping.
        slopes, offsets = jax.lax.associative_scan(_compose, (discount, reward), reverse=True)
        return jnp.asarray(offsets + slopes * last[None])

    # A CPU runs a scalar loop faster, and compiles it sooner. An accelerator launches kernels for each iteration.
    return jax.lax.platform_dependent(cpu=in_turn, default=in_parallel)


def _compose(later: _Line, earlier: _Line) -> _Line:
    return earlier[0] * later[0], earlier[1] + earlier[0] * later[1]
