"""Training the classifier and the Gaussian imputers of `expected_utility`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from chex import ArrayTree
from scipy import special

from cwcf_jax import Rows
from cwcf_jax.methods import Inputs, Learner, Report, Sharded, Task, mean_over_devices
from cwcf_jax.methods.expected_utility.config import ExpectedUtilityConfig
from cwcf_jax.methods.neural import dropping, networks
from cwcf_jax.models import layers as dense
from cwcf_jax.models import utility as utility_model
from cwcf_jax.models.utility import Design, UtilityModel, UtilityNetwork

IMPUTER_UNITS = 16


class UtilityLearner(Learner):
    def __init__(self, config: ExpectedUtilityConfig, task: Task) -> None:
        self.config, self.env = config, task.env
        error_unit, class_weights = task.problem.error_weights(task.prior)
        # One draw from each of equally likely strata, in another order for each column of a panel.
        middles = (np.arange(config.samples)[:, None] + 0.5) / config.samples
        strata = np.tile(middles, task.rules.columns_of_test.shape[1])
        normal, uniform = (np.random.default_rng(seed).permuted(strata, axis=0) for seed in (0, 1))
        parts = special.ndtri(normal), uniform, class_weights, config.price_weight / error_unit
        self.design = Design(*(np.asarray(part, np.float32) for part in parts))
        self._optimiser = optax.chain(
            optax.clip_by_global_norm(5.0), optax.scale_by_adam(), optax.add_decayed_weights(config.weight_decay)
        )

    def init(self, key: jax.Array) -> Sharded:
        problem, width, keys = self.env.problem, self.config.width, jax.random.split(key)
        columns = len(problem.columns)
        network = UtilityNetwork(
            networks.first_layers(keys[0], [problem.observation_size, width, width, len(problem.classes)]),
            networks.first_layers(keys[1], [problem.observation_size, 2 * width, columns * IMPUTER_UNITS]),
            jnp.zeros((columns, IMPUTER_UNITS, 3)),
            jnp.zeros((columns, 3)),
        )
        return Sharded({"network": network, "optimiser": self._optimiser.init(network)})

    def weights(self, shared: ArrayTree) -> UtilityNetwork:
        network: UtilityNetwork = shared["network"]
        return network

    def model(self, weights: UtilityNetwork) -> UtilityModel:
        is_compiled = isinstance(weights.head_bias, jax.Array)
        return UtilityModel(weights, self.design, jax.lax.map if is_compiled else utility_model.in_turn)

    def gradients(self, state: Sharded, inputs: Inputs) -> tuple[jax.Array, UtilityNetwork]:
        config, rules, rows = self.config, self.env.rules, inputs.rows
        drawn = dropping.draw_in_shards(inputs.key, config.shards, rules, rows, config.batch_rows, config.drop_halves)
        return mean_over_devices(jax.value_and_grad(self._loss)(self.weights(state.shared), rows, *drawn))

    def _loss(self, network: UtilityNetwork, rows: Rows, numbers: jax.Array, kept: jax.Array) -> jax.Array:
        """Cross-entropy, and the negative log-likelihood of what was dropped."""
        rules, values = self.env.rules, rows.values[numbers]
        features, gaps = rules.features(values, kept), jnp.isnan(values)
        logits = dense.apply(network.classifier, features)
        mean, deviation, gap_logit = utility_model.impute(network, features)
        surprise = jnp.where(gaps, 0, ((jnp.nan_to_num(values) - mean) / deviation) ** 2 / 2 + jnp.log(deviation))
        if rules.problem.has_gaps:
            surprise += optax.sigmoid_binary_cross_entropy(gap_logit, gaps)
        imputation = jnp.where(kept[:, rules.test_of_column], 0, surprise).mean()
        return networks.cross_entropy(logits, rows.labels[numbers]).mean() + imputation

    def step(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        (loss, gradients), network = self.gradients(state, inputs), self.weights(state.shared)
        direction, optimiser = self._optimiser.update(gradients, state.shared["optimiser"], network)
        rate = self.config.learning_rate * inputs.rate_scale * (1 - inputs.scheduled_step / self.config.steps)
        network = optax.tree.add_scale(network, -rate, direction)
        return Sharded({"network": network, "optimiser": optimiser}), Report(loss)
