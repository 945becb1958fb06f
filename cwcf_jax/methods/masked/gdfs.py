"""The learner of `gdfs` (Covert et al., 2023): a soft pick, trained by the loss of the next prediction."""

import jax
import jax.numpy as jnp

from cwcf_jax.core.sharding import Tree
from cwcf_jax.methods.compiled import Inputs
from cwcf_jax.methods.masked.learner import MaskedLearner, cross_entropy
from cwcf_jax.models import layers as dense
from cwcf_jax.models.masked import GDFSModel

STAGES, LAST_TEMPERATURE = 5, 0.1
NATS_PER_ERROR = 3.0


class GDFSLearner(MaskedLearner):
    has_second_network = True

    def model(self, weights: Tree) -> GDFSModel:
        return GDFSModel(weights[0], weights[1], self.config.horizon)

    def loss(self, layers: Tree, inputs: Inputs, key: jax.Array) -> jax.Array:
        (predictor, selector), keys, config = layers, jax.random.split(key, 4), self.config
        values, labels = self.batch(inputs, keys[0])
        walk = self.walk(values, lambda case, _: dense.apply(selector, case.features), jnp.zeros(config.horizon))
        temperature = LAST_TEMPERATURE ** (jnp.floor(inputs.step / config.steps * STAGES) / (STAGES - 1))
        before = self.features(values, walk.seen)
        logits = self.forward(selector, before, keys[1]) + jax.random.gumbel(keys[2], walk.legal.shape)
        soft = jax.nn.softmax(jnp.where(walk.legal, logits, -1e9) / temperature) * walk.legal

        # An observation is linear in its mask, so a soft pick is a share of the way to the one that has everything.
        columns = soft[..., self.rules.test_of_column]
        shares = jnp.concatenate([columns, soft, *[columns] * self.task.problem.has_gaps], axis=-1)
        after = before + shares * (self.features(values, jnp.ones_like(walk.seen)) - before)
        # The paper has no prices. With equal ones this term is constant.
        level = sum(self.task.lambdas) / len(self.task.lambdas) * self.rules.mean_price
        charge = (
            NATS_PER_ERROR
            * level
            / self.task.problem.error_weights(self.task.prior)[0]
            * (soft * walk.prices).sum(axis=-1)
        )
        return (cross_entropy(self.forward(predictor, after, keys[3]), labels) + charge).mean()
