"""The compiled step of `frontier`: play a batch with the averaged network, and learn from it once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cwcf_jax.core import networks, sharding
from cwcf_jax.core.sharding import Sharded
from cwcf_jax.methods.compiled import Inputs, Learner, Report
from cwcf_jax.methods.frontier import calibration, episodes, knots, losses, parameters
from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.methods.method import Task
from cwcf_jax.models.frontier.model import FrontierModel
from cwcf_jax.models.frontier.network import FrontierNetwork
from cwcf_jax.models.frontier.planner import Design, Planner

WARM_UP_STEPS = 30
DECAY_SHARE = 0.7  # of the run, over which the learning rate falls linearly to 0


class FrontierState(NamedTuple):
    """The whole state. No episode outlives an update, so shards keep nothing."""

    online: FrontierNetwork
    average: FrontierNetwork
    optimiser: Any


class Weights(NamedTuple):
    network: FrontierNetwork
    temperature: Any  # []


class FrontierLearner(Learner):
    def __init__(self, config: FrontierConfig, task: Task) -> None:
        self.config, self.env, problem = config, task.env, task.problem
        edges, distinct_values = knots.fit(task.train.values, task.train.labels if config.cliffs else None, config.bins)
        design = Design(task.lambdas, edges, task.prior, config.horizon, config.price_weight, config.worth_share)
        self.planner = Planner(task.rules, design)
        self._basis = parameters.Basis(config, distinct_values, problem.has_gaps)
        self._optimiser = parameters.Optimiser(config)
        self._product = networks.product_in(config.precision)

    def init(self, key: jax.Array) -> Sharded:
        online = parameters.first_parameters(key, self.config, self.env.problem)
        return Sharded(FrontierState(online, online, self._optimiser.init(online)))

    def weights(self, shared: FrontierState) -> Weights:
        return Weights(self._basis.network(shared.average), jnp.float32(1))

    def model(self, weights: Weights) -> FrontierModel:
        return FrontierModel(self.planner, *weights)

    def calibrate(self, weights: Weights, logits: np.ndarray, labels: np.ndarray) -> Weights:
        return weights._replace(temperature=np.array(calibration.temperature(logits, labels), np.float32))

    def gradients(self, state: Sharded, inputs: Inputs) -> tuple[jax.Array, FrontierNetwork]:
        """Returns the loss and raw gradients of a fresh batch from all shards."""
        config, planner, product = self.config, self.planner, self._product
        player, progress = self._basis.network(state.shared.average), inputs.step / config.steps
        steps = episodes.play(config, self.env, planner, player, inputs.rows, inputs.key, progress, product)

        def loss(online: FrontierNetwork) -> jax.Array:
            return losses.loss(self._basis.network(online), config, planner, steps, inputs.rows, product)

        return sharding.mean_over_devices(jax.value_and_grad(loss)(state.shared.online))

    def step(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        config, learner, progress = self.config, state.shared, inputs.step / self.config.steps
        loss, gradients = self.gradients(state, inputs)
        rate = config.learning_rate * inputs.rate_scale * jnp.minimum((inputs.step + 1) / WARM_UP_STEPS, 1)
        rate *= jnp.minimum((1 - progress) / DECAY_SHARE, 1)
        online, optimiser = self._optimiser.descend(learner.online, gradients, learner.optimiser, rate, progress)
        average = optax.incremental_update(
            online, learner.average, jnp.maximum(config.target_rate, 2 / (inputs.step + 2))
        )
        return Sharded(FrontierState(online, average, optimiser)), Report(loss)


class Frontier(FrontierConfig):
    """The default method: one training for the whole cost-accuracy curve."""

    def learner(self, task: Task) -> FrontierLearner:
        return FrontierLearner(self, task)
