"""The learner of `gdfs` (Covert et al., 2023): a soft pick, trained by the loss of the next prediction."""

import math

import jax
import jax.numpy as jnp
from chex import ArrayTree

from cwcf_jax.methods.masked.learner import Batch, SequentialLearner
from cwcf_jax.methods.neural.networks import cross_entropy
from cwcf_jax.models.layers import best
from cwcf_jax.models.masked import GDFSModel

STAGES, LAST_TEMPERATURE = 5, 0.1
LOGIT_GAIN = 0.75  # times ln(tests), the height of the noise that a pick must outbid; the authors' 1/γ
NATS_PER_ERROR = 3.0


class GDFSLearner(SequentialLearner):
    def model(self, weights: ArrayTree) -> GDFSModel:
        return GDFSModel(weights[0], weights[1], self.config.horizon)

    def loss(self, layers: ArrayTree, batch: Batch, progress: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        (predictor, selector), keys, task = layers, jax.random.split(key, 3), self.task
        before, legal = batch.case.features, batch.case.legal_tests
        noise = self.for_each_row(lambda key, count: jax.random.gumbel(key, (count, legal.shape[1])), keys[0])
        gain = LOGIT_GAIN * math.log(legal.shape[1])
        logits = gain * self.forward(selector, before, self.dropout(keys[1])) + noise
        temperature = LAST_TEMPERATURE ** (jnp.floor(progress * STAGES) / (STAGES - 1))
        soft = jax.nn.softmax(jnp.where(legal, logits, -1e9) / temperature) * legal

        # An observation is linear in its mask, so a soft pick is a share of the way to the one that has everything.
        columns = self.rules.columns_of(soft)
        shares = jnp.concatenate([columns, soft, *[columns] * task.problem.has_gaps], axis=-1)
        after = before + shares * (self.rules.features(batch.values, jnp.ones_like(legal)) - before)
        losses = cross_entropy(self.forward(predictor, after, self.dropout(keys[2])), batch.labels)
        # The paper has no prices. With equal ones this term is constant.
        error_unit, _ = task.problem.error_weights(task.prior)
        level = sum(task.lambdas) / len(task.lambdas) * self.rules.mean_price / error_unit
        charge = NATS_PER_ERROR * level * (soft * batch.case.relative_prices).sum(axis=-1)
        return (losses + charge).mean(), best(logits, legal)[0]
