import numpy as np
from scipy import special

from cwcf_jax.methods.baselines import blends


def test_the_logistic_regression_has_the_stated_penalty():
    """It leans on scikit-learn's default penalty, and this fails if a release changes that."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(40, 2))
    labels = inputs[:, 0] > 0
    weights = random.random(40)
    model = blends.logistic_regression((inputs, labels, weights), 3.0, tol=1e-8)
    residuals = labels - special.expit(model.decision_function(inputs))
    np.testing.assert_allclose(model.coef_[0], 3.0 * (weights * residuals) @ inputs, atol=1e-4)
