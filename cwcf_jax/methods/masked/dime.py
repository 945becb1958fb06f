"""The learner of `dime` (Gadgil et al., 2024): a regression on the realised fall in cross-entropy."""

import jax
import jax.numpy as jnp

from cwcf_jax.core.sharding import Tree
from cwcf_jax.methods.compiled import Inputs
from cwcf_jax.methods.masked.learner import MaskedLearner, cross_entropy
from cwcf_jax.models import layers as dense
from cwcf_jax.models.masked import DIMEModel
from cwcf_jax.problem.rules import Case

EPSILON, EPSILON_DECAY, STAGES = 0.05, 0.2, 3


class DIMELearner(MaskedLearner):
    has_second_network = True

    def model(self, weights: Tree) -> DIMEModel:
        return DIMEModel(weights[0], weights[1], self.config.horizon, 0.0)

    def loss(self, layers: Tree, inputs: Inputs, key: jax.Array) -> jax.Array:
        (predictor, value), keys, config = layers, jax.random.split(key, 4), self.config
        values, labels = self.batch(inputs, keys[0])
        epsilon = EPSILON * EPSILON_DECAY ** jnp.floor(inputs.step / config.steps * STAGES)

        def rank(case: Case, noise: jax.Array) -> jax.Array:
            greedy = jax.nn.sigmoid(dense.apply(value, case.features)) / (case.relative_prices + 1e-9)
            return jnp.where(noise[:, :1] < epsilon, noise[:, 1:], greedy)

        noise = jax.random.uniform(keys[1], (config.horizon + 1, len(labels), len(self.rules.free) + 1))
        walk = self.walk(values, rank, noise)
        features = self.features(values, walk.seen)
        logits = self.forward(predictor, features, keys[2])
        losses, log_belief = cross_entropy(logits, labels), jax.nn.log_softmax(logits)
        entropy, fall = jax.lax.stop_gradient(
            (-(jnp.exp(log_belief) * log_belief).sum(axis=-1), losses[:-1] - losses[1:])
        )
        chosen = jnp.take_along_axis(self.forward(value, features[:-1], keys[3]), walk.test[:-1, :, None], axis=-1)
        errors = (entropy[:-1] * jax.nn.sigmoid(chosen[..., 0]) - fall) * walk.legal[:-1].any(axis=-1)
        return losses.mean() + (errors**2).mean()
