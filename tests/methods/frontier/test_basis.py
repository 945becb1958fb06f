import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cwcf_jax.methods.frontier import basis
from tests.helpers import make_frontier, random_problem, random_weights


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "ramp", "slices"), [(0, 0, 66), (4, 2, 66), (4, 2, 0)])
def test_one_pass_gives_the_values_and_the_gradient_of_the_products(seed, ramp, slices, monkeypatch):
    frontier = make_frontier(random_problem(seed))
    config, parameters, numbers = frontier.config, random_weights(frontier).network, np.arange(9)
    described = frontier.columns._replace(distinct=numbers, is_nominal=numbers % 3 == 2), 2.2, bool(seed), ramp
    one_pass = basis.Basis.of(*described)
    monkeypatch.setattr(basis, "FEW_ENTRIES", 0)
    monkeypatch.setattr(basis, "MOST_SLICES", slices)
    products = basis.Basis.of(*described)

    def outcome(own):
        slopes = jax.grad(lambda network: jnp.sin(own.network(network, config.bins).tables.deep).sum())
        return own.network(parameters, config.bins).tables, slopes(jax.device_put(parameters)).tables

    assert one_pass.by_column is not None and products.by_column is None
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), outcome(one_pass), outcome(products))
