import jax.numpy as jnp
import numpy as np
import pytest

from cwcf_jax.methods.neural.returns import Trace, retrace


def random_trace(seed, steps=40):
    random = np.random.RandomState(seed)
    discount = np.where(random.rand(steps) < 0.2, 0, 0.9)
    discount[-1] = 0
    reward, expected, taken = -random.rand(3, steps)
    return Trace(*jnp.array([reward, discount, expected, taken, *random.uniform(0.01, 1, (2, steps))]))


@pytest.mark.parametrize(("seed", "decay"), [(0, 1.0), (1, 0.7), (2, 0.0)])
def test_equals_a_plain_loop_over_equation_7(seed, decay):
    trace = random_trace(seed)
    r, gamma, expected, taken, pi, mu = np.array(trace, float)

    def q(t):
        if gamma[t] == 0:
            return r[t]
        rho = decay * min(pi[t + 1] / mu[t + 1], 1)
        return r[t] + gamma[t] * expected[t + 1] + gamma[t] * rho * (q(t + 1) - taken[t + 1])

    targets, _ = retrace(trace, decay, jnp.float32(123))
    np.testing.assert_allclose(targets, [q(t) for t in range(len(r))], atol=1e-5)


def test_a_trace_can_be_cut_inside_an_episode():
    trace = random_trace(3)
    cut = 10 + int(np.flatnonzero(trace.discount[9:])[0])  # the step before it goes on
    late, bracket = retrace(Trace(*(field[cut:] for field in trace)), 1.0, jnp.float32(0))
    early, _ = retrace(Trace(*(field[:cut] for field in trace)), 1.0, bracket)
    np.testing.assert_allclose(np.r_[early, late], retrace(trace, 1.0, jnp.float32(0))[0], atol=1e-6)
