"""The learner of `dime` (Gadgil et al., 2024): a regression on the realised fall in cross-entropy."""

import jax
import jax.numpy as jnp
from chex import ArrayTree

from cwcf_jax.methods.masked.learner import Batch, SequentialLearner
from cwcf_jax.methods.neural.networks import cross_entropy
from cwcf_jax.models.layers import best
from cwcf_jax.models.masked import DIMEModel

EPSILON, EPSILON_DECAY, STAGES = 0.05, 0.2, 3


class DIMELearner(SequentialLearner):
    def model(self, weights: ArrayTree) -> DIMEModel:
        return DIMEModel(weights[0], weights[1], self.config.horizon, 0.0)

    def loss(self, layers: ArrayTree, batch: Batch, progress: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        (predictor, value), keys, case = layers, jax.random.split(key, 3), batch.case
        legal, epsilon = case.legal_tests, EPSILON * EPSILON_DECAY ** jnp.floor(progress * STAGES)
        shares = jax.nn.sigmoid(self.forward(value, case.features, self.dropout(keys[0])))
        noise = self.for_each_row(lambda key, count: jax.random.uniform(key, (count, 1 + legal.shape[1])), keys[1])
        test = best(jnp.where(noise[:, :1] < epsilon, noise[:, 1:], shares / (case.relative_prices + 1e-9)), legal)[0]
        bought = legal & jax.nn.one_hot(test, legal.shape[1], dtype=bool)

        kept = self.dropout(keys[2])  # the same units before and after, so that the two losses can be compared
        logits = self.forward(predictor, case.features, kept)
        before, log_belief = cross_entropy(logits, batch.labels), jax.nn.log_softmax(logits)
        features = self.rules.features(batch.values, case.seen | bought)
        after = cross_entropy(self.forward(predictor, features, kept), batch.labels)
        entropy, fall = jax.lax.stop_gradient((-(jnp.exp(log_belief) * log_belief).sum(axis=-1), before - after))
        errors = (entropy * (shares * bought).sum(axis=1) - fall) * legal.any(axis=1)
        return before.mean() + (errors**2).mean(), test

    @property
    def _last_step(self) -> int:
        """The predictor learns on the state before a purchase, so an episode goes on to the one after its last."""
        return int(self.config.horizon)
