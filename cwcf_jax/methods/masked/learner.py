"""What the three learners share: networks with dropout, the predictor's training on random masks, and the episodes."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from chex import ArrayTree

from cwcf_jax import Case, State, methods
from cwcf_jax.methods import Inputs, Learner, Report, Sharded, Stage, Task
from cwcf_jax.methods.masked.config import MaskedConfig, SequentialConfig
from cwcf_jax.methods.neural import dropping, networks
from cwcf_jax.models import layers as dense
from cwcf_jax.models.masked import MaskedModel

BLOCKS = 8  # of episodes, which take turns, so that updates in a row do not all learn from the same rows


class MaskedLearner(Learner):
    """It trains the predictor alone."""

    has_second_network = False

    def __init__(self, config: MaskedConfig, task: Task) -> None:
        self.config: Any = config
        self.task, self.rules, self._optimiser = task, task.rules, optax.scale_by_adam(b2=0.99)
        self._product, self._rows_per_shard = networks.product_in("float32"), config.batch_rows // config.shards

    def init(self, key: jax.Array) -> Sharded:
        problem, keys = self.task.problem, jax.random.split(key)
        outputs = [len(problem.classes), len(problem.tests)][: 1 + self.has_second_network]
        body = [problem.observation_size, self.config.width, self.config.width]
        layers = [networks.first_layers(keys[number], [*body, size], 0.3) for number, size in enumerate(outputs)]
        return Sharded({"networks": layers, "optimiser": self._optimiser.init(layers)})

    def weights(self, shared: ArrayTree) -> ArrayTree:
        return shared["networks"]

    def model(self, weights: ArrayTree) -> MaskedModel:
        return MaskedModel(weights[0])

    def step(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        return self._fit_predictor(self.config.steps, state, inputs)

    def forward(self, layers: dense.Layers, features: jax.Array, kept: jax.Array) -> jax.Array:
        """With the hidden units that `dropout` has kept."""
        for (kernel, bias), mask in zip(layers[:-1], kept, strict=True):
            features = jax.nn.relu(self._product(features, kernel) + bias[None]) * mask
        return self._product(features, layers[-1][0]) + layers[-1][1][None]

    def dropout(self, key: jax.Array) -> jax.Array:
        """Returns a factor for each unit, [hidden layers, rows, width]. A byte decides, as random bits are slow."""
        width, kept = self.config.width, round(256 * (1 - self.config.dropout))
        if kept == 256:
            return jnp.ones((2, 1, 1))
        words = self.for_each_row(lambda key, count: jax.random.bits(key, (count, -(-width // 2))), key)
        drawn = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(len(words), 2, -1)[..., :width]
        return (drawn.swapaxes(0, 1) < kept) * (256 / kept)

    def for_each_row(self, draw: Callable[[jax.Array, int], ArrayTree], key: jax.Array) -> ArrayTree:
        """Joins what each of this device's shards draws for its rows."""
        keys = methods.shard_keys(key, self.config.shards)
        return methods.join_shards(jax.vmap(lambda key: draw(key, self._rows_per_shard))(keys))

    def _fit_predictor(self, steps: int, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        config, rows = self.config, inputs.rows
        rows_key, dropout_key = jax.random.split(inputs.key)
        numbers, kept = dropping.draw_in_shards(rows_key, config.shards, self.rules, rows, config.batch_rows, False)

        def loss(layers: ArrayTree) -> jax.Array:
            logits = self.forward(layers[0], self.rules.features(rows.values[numbers], kept), self.dropout(dropout_key))
            return networks.cross_entropy(logits, rows.labels[numbers]).mean()

        value, gradients = methods.mean_over_devices(jax.value_and_grad(loss)(state.shared["networks"]))
        shared = self._descend(state.shared, gradients, inputs, steps)
        return state._replace(shared=shared), Report(value, inputs.step + 1 >= steps)

    def _descend(self, shared: ArrayTree, gradients: ArrayTree, inputs: Inputs, steps: int) -> ArrayTree:
        direction, optimiser = self._optimiser.update(gradients, shared["optimiser"])
        rate = self.config.learning_rate * inputs.rate_scale * (1 - inputs.step / steps)
        return {"networks": optax.tree.add_scale(shared["networks"], -rate, direction), "optimiser": optimiser}


class Episodes(NamedTuple):
    """A shard's own, each field [blocks, rows, ...]."""

    state: State
    left: jax.Array  # purchases until the episode ends


class Batch(NamedTuple):
    case: Case
    values: jax.Array  # the whole rows
    labels: jax.Array


class SequentialLearner(MaskedLearner):
    """Trains a second network beside the predictor. An update takes one step in each episode of a block.

    The papers unroll whole episodes. One state each of many episodes tells more for the same work, and needs no loop.
    """

    has_second_network = True

    def __init__(self, config: SequentialConfig, task: Task) -> None:
        super().__init__(config, task)
        if config.pretrain_steps:
            self.warm_up = [Stage("pre-training", functools.partial(self._fit_predictor, config.pretrain_steps))]

    @abc.abstractmethod
    def loss(self, layers: ArrayTree, batch: Batch, progress: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the loss, and the test that each case buys if any is legal."""

    def init(self, key: jax.Array) -> Sharded:
        network_key, rows_key = jax.random.split(key)
        shape = self.config.shards, BLOCKS, self._rows_per_shard
        rows = jax.random.randint(rows_key, shape, 0, len(self.task.train))
        # The first episodes end early, one after another, so that a batch has states of every depth.
        left = jnp.arange(rows.size).reshape(shape) % (self._last_step + 1)
        return super().init(network_key)._replace(local=Episodes(jax.vmap(jax.vmap(self._begin))(rows), left))

    def step(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        env, rows = self.task.env, inputs.rows
        block = inputs.step % BLOCKS
        loss_key, rows_key = jax.random.split(inputs.key)
        states, left = methods.join_shards(jax.tree.map(lambda leaf: leaf[:, block], state.local))
        case = jax.vmap(env.observe, (None, 0))(rows, states)
        batch = Batch(case, rows.values[states.row], rows.labels[states.row])
        loss = jax.value_and_grad(self.loss, has_aux=True)
        (value, test), gradients = loss(state.shared["networks"], batch, inputs.step / self.config.steps, loss_key)
        value, gradients = methods.mean_over_devices((value, gradients))

        following, _ = jax.vmap(env.step, (None, 0, 0, None))(rows, states, env.problem.terminal_count + test, 0.0)
        fresh = self.for_each_row(lambda key, count: jax.random.randint(key, (count,), 0, len(rows.labels)), rows_key)
        ends = (left == 0) | ~case.legal_tests.any(axis=1)
        moved = Episodes(
            methods.select(ends, self._begin(fresh), following), jnp.where(ends, self._last_step, left - 1)
        )
        local = jax.tree.map(lambda old, new: old.at[:, block].set(new.reshape(old[:, 0].shape)), state.local, moved)
        return Sharded(self._descend(state.shared, gradients, inputs, self.config.steps), local), Report(value)

    @property
    def _last_step(self) -> int:
        return int(self.config.horizon - 1)

    def _begin(self, rows: jax.Array) -> State:
        return jax.vmap(self.task.env.reset)(rows)
