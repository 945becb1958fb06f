"""The compiled step of `frontier`: play a batch with the averaged network, and learn from it once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cwcf_jax.core import networks, sharding
from cwcf_jax.core.environment import Observation
from cwcf_jax.core.sharding import Sharded
from cwcf_jax.methods.frontier import calibration, episodes, knots, losses, parameters
from cwcf_jax.methods.frontier.config import FrontierConfig, configure
from cwcf_jax.methods.interface import Choice, Inputs, Registration, Report, Stage, Task
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.model import FrontierModel
from cwcf_jax.models.frontier.network import Network, Sums
from cwcf_jax.models.frontier.planner import Design, Planner

WARM_UP_STEPS = 30
DECAY_SHARE = 0.7  # of the run, over which the learning rate falls linearly to 0


class Learner(NamedTuple):
    """The whole state. No episode outlives an update, so shards keep nothing."""

    online: Network
    average: Network
    optimiser: Any


class Weights(NamedTuple):
    network: Network
    temperature: Any  # []


class Frontier:
    def __init__(self, config: FrontierConfig, task: Task) -> None:
        self.config, self.env, problem = config, task.env, task.env.problem
        edges, distinct_values = knots.fit(task.train.values, task.train.labels if config.cliffs else None, config.bins)
        design = Design(task.lambdas, edges, task.prior, config.horizon, config.price_weight, config.worth_share)
        self.planner = Planner(task.env.rules, design)
        self._basis = parameters.Basis(config, distinct_values, problem.has_gaps)
        self._optimiser = parameters.Optimiser(config)
        self._product = networks.product_in(config.precision)
        self.stages = [Stage("learning", self._update)]
        self.note_size = config.width + len(problem.classes)

    def init(self, key: jax.Array, row_count: int) -> Sharded:
        online = parameters.first_parameters(key, self.config, self.env.problem)
        return Sharded(Learner(online, online, self._optimiser.init(online)), ())

    def weights(self, shared: Learner) -> Weights:
        return Weights(self._basis.network(shared.average), jnp.float32(1))

    def choose(
        self, weights: Weights, observation: Observation, previous: jax.Array, notes: jax.Array, lambda_: jax.Array
    ) -> Choice:
        """The notes are the running sums."""
        planner, tables, width = self.planner, weights.network.tables, self.config.width
        values, bought = jax.vmap(self.env.rules.shown)(observation.features)
        columns, present = planner.columns_of(jnp.maximum(previous - self.env.problem.terminal_count, 0))
        positions = net.positions(planner.design.knots, columns, jnp.take_along_axis(values, columns, axis=1))
        added = jnp.concat(net.embed(tables, planner.bins, columns, positions, present), axis=1)
        notes = jnp.where(previous[:, None] < 0, jnp.concat(planner.opening(tables, values), axis=1), notes + added)
        offer = jax.vmap(planner.offer)(values, bought, observation.legal)
        level = jnp.full(len(notes), lambda_) * planner.level_per_lambda
        assessment = planner.assess(weights.network, Sums(notes[:, :width], notes[:, width:]), level, offer)
        return Choice(assessment.action, assessment.logits, notes)

    def calibrate(self, weights: Weights, class_scores: np.ndarray, labels: np.ndarray) -> Weights:
        return weights._replace(temperature=np.array(calibration.temperature(class_scores, labels), np.float32))

    def export(self, weights: Weights, lambdas: tuple[float, ...]) -> FrontierModel:
        return FrontierModel(self.planner, jax.tree.map(np.array, weights.network), float(weights.temperature))

    def gradients(self, state: Sharded, inputs: Inputs) -> tuple[jax.Array, Network]:
        """The loss and raw gradients of a fresh batch from all shards."""
        config, planner, product = self.config, self.planner, self._product
        player, progress = self._basis.network(state.shared.average), inputs.step / config.steps
        steps = episodes.play(config, self.env, planner, player, inputs.rows, inputs.key, progress, product)

        def loss(online: Network) -> jax.Array:
            return losses.loss(self._basis.network(online), config, planner, steps, inputs.rows, product)

        return sharding.mean_over_devices(jax.value_and_grad(loss)(state.shared.online))

    def _update(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        config, learner, progress = self.config, state.shared, inputs.step / self.config.steps
        loss, gradients = self.gradients(state, inputs)
        rate = config.learning_rate * inputs.rate_scale * jnp.minimum((inputs.step + 1) / WARM_UP_STEPS, 1)
        rate *= jnp.minimum((1 - progress) / DECAY_SHARE, 1)
        online, optimiser = self._optimiser.descend(learner.online, gradients, learner.optimiser, rate, progress)
        average = optax.incremental_update(
            online, learner.average, jnp.maximum(config.target_rate, 2 / (inputs.step + 2))
        )
        return Sharded(Learner(online, average, optimiser), ()), Report(loss, jnp.bool_(False))


REGISTRATION = Registration(FrontierConfig, configure, Frontier, spans_lambdas=True)
