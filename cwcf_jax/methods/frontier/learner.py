"""The compiled step of `frontier`: play a batch with the averaged network, and learn from it once."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cwcf_jax.methods import Inputs, Learner, Report, Sharded, Task, mean_over_devices
from cwcf_jax.methods.frontier import calibration, episodes, knots, losses, parameters, targets
from cwcf_jax.methods.frontier.basis import Basis
from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.methods.frontier.lanes import RowSampler
from cwcf_jax.methods.frontier.rehearsal import Rehearsals
from cwcf_jax.methods.neural import networks
from cwcf_jax.models.frontier.ballot import Ballot
from cwcf_jax.models.frontier.model import FrontierModel
from cwcf_jax.models.frontier.network import FrontierNetwork
from cwcf_jax.models.frontier.planner import Design, Planner

MOST_NAMED_CLASSES = 128  # beyond which, with votes, the network has no output for each
HIGHEST_TILT = 1000  # that is trained; beyond it the heads extrapolate
WARM_UP_STEPS = 30
DECAY_SHARE = 0.7  # of the run, over which the learning rate falls linearly to 0


class FrontierState(NamedTuple):
    """The whole state. No episode outlives an update, so shards keep nothing."""

    online: FrontierNetwork
    average: FrontierNetwork  # of the last few dozen updates. It plays, and gives the targets.
    optimiser: Any
    long_average: FrontierNetwork | None = None  # the policy, if there is one; it lags too far to play


class Weights(NamedTuple):
    network: FrontierNetwork
    temperature: Any  # []


class FrontierLearner(Learner):
    initialises_on_host = True

    def __init__(self, config: FrontierConfig, task: Task) -> None:
        self.config, self.env, problem, train = config, task.env, task.problem, task.train
        ballot = _ballot(task)
        edges, distinct, is_nominal = knots.of(task, config, ballot)
        ranking = config.horizon, config.price_weight, config.worth_share, config.worth_floor
        self.planner = Planner(task.rules, Design(config.trained_lambdas(task), edges, task.prior, *ranking, ballot))
        self.constants = episodes.Constants(
            self.planner.scales,
            task.rules.terms,
            Basis.of(config, edges, distinct, is_nominal, problem.has_gaps),
            parameters.Hyperparameters.of(config),
            RowSampler.of(train, task.prefixes, config.folds),
            (~is_nominal & ~np.isin(np.arange(len(edges)), task.voters)).astype(np.float32),
            np.log([min(task.tilts), min(max(task.tilts), HIGHEST_TILT)], dtype=np.float32) if task.tilts else None,
        )
        if task.prefixes is not None:
            plain = dataclasses.replace(train, weights=None, stakes=None, groups=None, folds=None)
            self.rows = plain.joined(task.prefixes)
        self._has_context = bool(config.budget_share or problem.rounds or problem.constraints or task.tilts)
        self._optimiser = parameters.Optimiser(config)
        self.precision, self._product = config.precision, networks.product_in(config.precision)

    def init(self, key: jax.Array) -> Sharded:
        seed = np.asarray(jax.random.key_data(key)).tolist()
        online = parameters.first_parameters(seed, self.config, self.planner, self._has_context)
        long_average = online.map(np.copy) if self.config.averaging else None
        return Sharded(FrontierState(online, online.map(np.copy), self._optimiser.init(online), long_average))

    def weights(self, shared: FrontierState) -> Weights:
        policy = shared.long_average or shared.average
        return Weights(self.constants.basis.network(policy, self.config.bins), np.array(1, np.float32))

    def model(self, weights: Weights) -> FrontierModel:
        return FrontierModel(self.planner, *weights)

    def held_out(self, weights: Weights) -> Sequence[FrontierModel]:
        return [self.model(weights).member(number) for number in range(self.config.members * (self.config.folds > 1))]

    def calibrate(self, weights: Weights, logits: np.ndarray, labels: np.ndarray) -> Weights:
        if not self.env.problem.classes:
            return weights
        return weights._replace(temperature=np.array(calibration.temperature(logits, labels), np.float32))

    def play(self, network: FrontierNetwork, inputs: Inputs) -> episodes.Steps:
        constants = inputs.constants
        planner = self.planner.with_scales(constants.scales)
        player = episodes.Player(
            self.config, planner, constants, network.stacked(), inputs.rows, inputs.key, self._product
        )
        return player.play(inputs.scheduled_step / constants.hyper.steps)

    def gradients(self, state: Sharded, inputs: Inputs) -> tuple[jax.Array, FrontierNetwork]:
        """Returns the loss and raw gradients of a fresh batch from all shards."""
        config, constants = self.config, inputs.constants
        planner = self.planner.with_scales(constants.scales)
        steps = self.play(constants.basis.network(state.shared.average, config.bins), inputs)
        labels = jax.vmap(planner.truth)(inputs.rows.values[steps.row], inputs.rows.labels[steps.row])
        wanted = targets.of(planner, constants.hyper, config.trace_decay, steps, labels)
        batch = losses.Batch.of(config, steps, wanted, labels)
        rehearsals = None
        if config.rehearsals:
            key = jax.random.fold_in(inputs.key, config.shards)  # which no shard plays with
            rehearsals = Rehearsals.draw(config, planner, constants, steps, inputs.rows, key)

        def loss(online: FrontierNetwork) -> jax.Array:
            network = constants.basis.network(online, config.bins).stacked()
            total = losses.loss(network, planner, batch, inputs.rows, self._product, config.shielding)
            if rehearsals is not None:
                total += rehearsals.loss(network, planner, inputs.rows, self._product)
            return total

        return mean_over_devices(jax.value_and_grad(loss)(state.shared.online))

    def step(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        (online, average, optimiser, long_average), hyper = state.shared, inputs.constants.hyper
        (loss, gradients), progress = self.gradients(state, inputs), inputs.scheduled_step / hyper.steps
        rate = hyper.learning_rate * inputs.rate_scale * jnp.minimum((inputs.step + 1) / WARM_UP_STEPS, 1)
        rate *= jnp.minimum((1 - progress) / DECAY_SHARE, 1)
        online, optimiser = self._optimiser.descend(online, gradients, optimiser, hyper, rate, progress)
        average = _pulled(average, online, jnp.maximum(self.config.target_rate, 2 / (inputs.step + 2)))
        if long_average:
            long_average = _pulled(long_average, average, 1 / (1 + hyper.averaging * inputs.step))
        return Sharded(FrontierState(online, average, optimiser, long_average)), Report(loss / self.config.members)


def _ballot(task: Task) -> Ballot | None:
    """Classes are anonymous only if they are many, and no rule tells one from another."""
    problem, voters = task.problem, task.voters
    if not len(voters):
        return None
    units = task.scaling.deviation[voters]
    if not problem.classes:
        return Ballot(voters, units, is_anonymous=True)
    if len(problem.classes) <= MOST_NAMED_CLASSES or problem.error_costs or task.tilts or problem.has_external:
        return Ballot(voters, units)
    return Ballot(voters, units, is_anonymous=True, commonest=int(task.prior.argmax()))


def _pulled(average: FrontierNetwork, towards: FrontierNetwork, share: jax.Array) -> Any:
    return jax.tree.map(lambda old, new: old + share * (new - old), average, towards)
