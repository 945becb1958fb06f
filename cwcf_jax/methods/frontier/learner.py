"""The compiled step of `frontier`: play a batch, and learn from it once."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cwcf_jax import CwcfError
from cwcf_jax.methods import Inputs, Learner, Report, Rules, Sharded, Task, mean_over_devices
from cwcf_jax.methods.frontier import calibration, episodes, hidden, knots, losses, optimizer, padding, targets
from cwcf_jax.methods.frontier.basis import Basis
from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.methods.frontier.draws import Constants, Draws
from cwcf_jax.methods.frontier.gates import Gates
from cwcf_jax.methods.frontier.lanes import RowSampler
from cwcf_jax.methods.frontier.parameters import Forward, Parameters, first_parameters
from cwcf_jax.methods.frontier.recipe import Recipe
from cwcf_jax.methods.frontier.rehearsal import Rehearsals
from cwcf_jax.methods.neural import networks
from cwcf_jax.models.frontier.ballot import Ballot
from cwcf_jax.models.frontier.model import FrontierModel
from cwcf_jax.models.frontier.network import FrontierNetwork
from cwcf_jax.models.frontier.planner import Design, Planner

MOST_NAMED_CLASSES = 128  # beyond which, with votes, the network has no output for each
HIGHEST_TILT = 1000  # that is trained; beyond it the heads extrapolate
WORTH_FLOOR = 0.005  # the share of the risk that a test must save beyond its price
RISE_STEPS = 30  # over which the learning rate rises
DECAY_SHARE = 0.7  # of the run, over which the learning rate falls linearly to 0
BRIEF_STEPS = 6000  # up to which compiling is much of a run's time


class FrontierState(NamedTuple):
    """What all devices share. Each shard also keeps the episodes that its lanes carry into the next update."""

    online: Parameters
    average: Parameters  # the policy; it lags too far to play
    optimizer: optax.OptState


class Weights(NamedTuple):
    network: FrontierNetwork
    temperature: Any  # []
    hidden: Any = None  # the parameters of a user's module


class FrontierLearner(Learner):
    """The step sees a padded table, and the model the real one."""

    initialises_on_host = True

    def __init__(self, config: FrontierConfig, task: Task) -> None:
        self.config, self.task, self.env, self.recipe = config, task, task.env, Recipe.of(config, task)
        if not (config.optimizer is None or isinstance(config.optimizer, optax.GradientTransformation)):
            raise CwcfError(f"optimizer must be an optax transformation, as optax.adamw(1e-3) is: {config.optimizer!r}")
        ballot, recipe = _ballot(task), self.recipe
        self.columns = knots.of(task, config.bins, ballot)
        ranking = config.horizon, float(recipe.price_weight), float(recipe.worth_share), WORTH_FLOOR
        design = Design(_trained_lambdas(task), self.columns.knots, task.prior, *ranking, ballot)
        self.planner = Planner(task.rules, design)

        self.is_brief = config.steps <= BRIEF_STEPS
        problem = padding.problem(task) if self.is_brief else task.problem
        columns = self.columns.padded(len(problem.columns))
        self.padded = Planner(Rules(problem), dataclasses.replace(design, knots=columns.knots))
        self.constants = self._constants(task, columns)
        rows = dataclasses.replace(task.train, weights=None, stakes=None, groups=None, folds=None)
        self.rows = padding.rows(rows if task.prefixes is None else rows.joined(task.prefixes), len(problem.columns))
        self.precision, self._product = config.precision, networks.product_in(config.precision)
        self._module = hidden.MLP(config.depth - 1, self._product) if config.network is None else config.network

    def _constants(self, task: Task, columns: knots.Columns) -> Constants:
        terms, tests = task.rules.terms, self.padded.rules.free.shape
        prices = {name: padding.array(getattr(terms, name), tests) for name in terms._fields[:4]}
        tilts = [min(task.tilts), min(max(task.tilts), HIGHEST_TILT)] if task.tilts else None
        return Constants(
            self.planner.scales._replace(knots=columns.knots, prices=prices["relative_price"]),
            terms._replace(**prices),
            np.int32(len(task.problem.tests)),
            Basis.of(columns, self.recipe.smoothness, task.problem.has_gaps),
            Recipe(*map(np.float32, self.recipe)),
            RowSampler.of(task.train, task.prefixes, self.config.folds),
            Gates.of(task, len(columns.knots)),
            columns.is_ordered.astype(np.float32),
            None if tilts is None else np.log(tilts, dtype=np.float32),
        )

    def init(self, key: jax.Array) -> Sharded:
        seed = np.asarray(jax.random.key_data(key)).tolist()
        return self.state_from(first_parameters(seed, self.config, self.recipe, self.padded))

    def state_from(self, online: Parameters) -> Sharded:
        if self.config.optimizer is None:  # Its state starts at zero, so nothing needs compiling.
            shapes = jax.eval_shape(optimizer.default(self.recipe).init, online)
            moments = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        else:
            moments = jax.tree.map(np.array, jax.jit(self.config.optimizer.init)(online))
        shared = FrontierState(online, jax.tree.map(np.copy, online), moments)
        return Sharded(shared, episodes.nothing_carried(self.config, self.padded, self.constants))

    def migrate(self, arrays: dict[str, np.ndarray], settings: Mapping[str, Any]) -> tuple[Sharded, list[Any]] | None:
        from cwcf_jax.methods.frontier import migration

        return migration.of(self, arrays, settings)

    def weights(self, shared: FrontierState) -> Weights:
        network, layers = shared.average
        network = padding.unpadded(self.constants.basis.network(network, self.config.bins), self.env.problem)
        if self.config.network is None:
            kernels, biases = hidden.layers_of(layers)
            network, layers = network._replace(hidden_kernels=kernels, hidden_biases=biases), None
        network = network.map(lambda array: array[0]) if self.config.members == 1 else network
        return Weights(network, np.array(1, np.float32), layers)

    def model(self, weights: Weights) -> FrontierModel:
        parts = self.planner, weights.network, weights.temperature
        if self.config.network is None:
            return FrontierModel(*parts, shrinkage=self.config.shrinkage)
        own = {"module": self._module, "parameters": weights.hidden}
        return hidden.FlaxFrontierModel(*parts, shrinkage=self.config.shrinkage, **own)

    def held_out(self, weights: Weights) -> Sequence[FrontierModel]:
        return [self.model(weights).member(number) for number in range(self.config.members * (self.config.folds > 1))]

    def calibrate(self, weights: Weights, logits: np.ndarray, labels: np.ndarray) -> Weights:
        if not self.env.problem.classes:
            return weights
        return weights._replace(temperature=np.array(calibration.temperature(logits, labels), np.float32))

    def forward(self, parameters: Parameters, constants: Constants) -> Forward:
        network = constants.basis.network(parameters.network, self.config.bins)
        return Forward.of(network, self._module, parameters.hidden, self._product)

    def play(self, state: Sharded, inputs: Inputs) -> tuple[episodes.Played, Draws]:
        constants = inputs.constants
        planner = self.padded.with_scales(constants.scales)
        draws = Draws.of(self.config, planner, inputs.key, state.local.draws.shape[-1])
        forward = self.forward(state.shared.online, constants)
        progress = inputs.scheduled_step / constants.recipe.steps
        player = episodes.Player(self.config, planner, constants, forward, inputs.rows, draws, state.local, progress)
        return player.play(), draws

    def gradients(self, state: Sharded, inputs: Inputs) -> tuple[jax.Array, Parameters, episodes.Carried]:
        """Returns the loss and raw gradients of a fresh batch from all shards, and what this device's lanes carry."""
        config, constants, rows = self.config, inputs.constants, inputs.rows
        planner = self.padded.with_scales(constants.scales)
        played, draws = self.play(state, inputs)
        labels = jax.vmap(planner.truth)(rows.values[played.steps.row], rows.labels[played.steps.row])
        wanted = targets.of(planner, constants.recipe, constants.gates, played.steps, labels)
        batch = losses.Batch.of(config, played, wanted, labels)
        rehearsals = Rehearsals.of(config, planner, constants, played, rows, draws) if config.rehearsals else None

        def loss(online: Parameters) -> jax.Array:
            forward = self.forward(online, constants)
            total = losses.loss(forward, planner, batch, rows, constants.recipe.shielding)
            return total if rehearsals is None else total + rehearsals.loss(forward, planner, rows)

        total, gradients = mean_over_devices(jax.value_and_grad(loss)(state.shared.online))
        return total, gradients, played.carried

    def step(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        (online, average, moments), recipe = state.shared, inputs.constants.recipe
        loss, gradients, carried = self.gradients(state, inputs)
        progress = inputs.scheduled_step / recipe.steps
        schedule = inputs.rate_scale * jnp.minimum((inputs.step + 1) / RISE_STEPS, 1)
        schedule *= jnp.minimum((1 - progress) / DECAY_SHARE, 1)
        descent = self.config.optimizer or optimizer.default(recipe, self.precision)
        updates, moments = descent.update(gradients, moments, online)
        online = optax.apply_updates(online, optax.tree.scale(schedule, updates))
        # The lasso starts late, since columns that tell something only together have no gradient until they have met.
        if self.config.sparsity:
            strengths = schedule * jnp.clip(10 * progress - 1, 0, 1) * ~inputs.constants.gates.columns
            online = optimizer.shrunk(online, recipe, strengths)
        average = optax.incremental_update(online, average, 1 / (1 + recipe.averaging * inputs.step))
        return Sharded(FrontierState(online, average, moments), carried), Report(loss / self.config.members)


def _trained_lambdas(task: Task) -> tuple[float, ...]:
    """Stakes divide λ, so they widen its range."""
    low, high = task.stakes
    return task.lambdas if low == high == 1 else (min(task.lambdas) / high, max(task.lambdas) / low)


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
