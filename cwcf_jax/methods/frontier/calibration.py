"""Temperature scaling (Guo et al., 2017) of the probabilities that a policy reports."""

import numpy as np

from cwcf_jax.models.layers import log_softmax

MOST_ROWS = 10_000
PRIOR_DEVIATION = 0.5  # of the temperature's logarithm: a few rows that are all right must not buy certainty


def temperature(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The most probable temperature, for logits [λ, rows, classes]. A row counts once, however many λ there are."""
    stride = -(-len(labels) // MOST_ROWS)
    logits, labels = logits[:, ::stride], labels[::stride]
    weights = np.ones(len(labels)) if weights is None else weights[::stride]
    weights = weights * (weights.sum() / ((weights**2).sum() or 1))  # They add up to Kish's sample size.

    def surprise(logarithm: float) -> float:
        log_likelihood = log_softmax(logits * np.float32(np.exp(-logarithm)))[:, np.arange(len(labels)), labels]
        return float(logarithm**2 / (2 * PRIOR_DEVIATION**2) - log_likelihood.mean(axis=0) @ weights)

    coarse = min(np.linspace(-2, 2, 17), key=surprise)
    return float(np.exp(min(coarse + np.linspace(-0.125, 0.125, 11), key=surprise)))


def post_stratified(weights: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Scales noisy weights [rows] so that the classes have their shares in `prior`, which every row's label tells."""
    totals = np.bincount(labels, weights, len(prior))
    return np.asarray(weights * (prior * weights.sum() / np.maximum(totals, 1e-30))[labels])
