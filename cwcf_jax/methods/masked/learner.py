"""What the three learners share: networks with dropout, the predictor's training on random masks, and a greedy walk."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cwcf_jax.core import dropping, networks, sharding
from cwcf_jax.core.sharding import Sharded, Tree
from cwcf_jax.methods.compiled import Inputs, Learner, Report, Stage
from cwcf_jax.methods.masked.config import MaskedConfig
from cwcf_jax.methods.method import Task
from cwcf_jax.models import layers as dense
from cwcf_jax.models.masked import MaskedModel
from cwcf_jax.problem.rules import Case, step

Loss = Callable[[Tree, Inputs, jax.Array], jax.Array]  # of the networks, on the batch of one shard's key


class Walk(NamedTuple):
    """Each field is [steps, rows, ...], of the states before each purchase."""

    seen: jax.Array
    legal: jax.Array
    prices: jax.Array  # relative
    test: jax.Array


class MaskedLearner(Learner):
    """By itself it trains the predictor alone. A subclass with a second network overrides `loss` and `model`."""

    has_second_network = False

    def __init__(self, config: MaskedConfig, task: Task) -> None:
        self.config: Any = config
        self.task, self.rules, self._optimiser = task, task.rules, optax.scale_by_adam()
        if getattr(config, "pretrain_steps", 0):
            self.warm_up = [Stage("pre-training", self._pretrain)]

    def init(self, key: jax.Array) -> Sharded:
        problem, keys = self.task.problem, jax.random.split(key)
        outputs = [len(problem.classes), len(problem.tests)][: 1 + self.has_second_network]
        body = [problem.observation_size, self.config.width, self.config.width]
        layers = [networks.first_layers(keys[number], [*body, size], 0.3) for number, size in enumerate(outputs)]
        return Sharded({"networks": layers, "optimiser": self._optimiser.init(layers)})

    def weights(self, shared: Tree) -> Tree:
        return shared["networks"]

    def model(self, weights: Tree) -> MaskedModel:
        return MaskedModel(weights[0])

    def step(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        state, loss = self._descend(self.loss, state, inputs, self.config.steps)
        return state, Report(loss)

    def loss(self, layers: Tree, inputs: Inputs, key: jax.Array) -> jax.Array:
        rows_key, dropout_key = jax.random.split(key)
        numbers, kept = dropping.draw(rows_key, self.rules, inputs.rows, self._rows_per_shard, halves=False)
        logits = self.forward(layers[0], self.rules.features(inputs.rows.values[numbers], kept), dropout_key)
        return cross_entropy(logits, inputs.rows.labels[numbers]).mean()

    def forward(self, layers: dense.Layers, features: jax.Array, key: jax.Array) -> jax.Array:
        """With dropout. A row keeps the same units through its whole walk, so that its losses can be compared."""
        (*hidden, last), keep = layers, 1 - self.config.dropout
        kept = jax.random.bernoulli(key, keep, (len(hidden), features.shape[-2], self.config.width)) / keep
        for layer, mask in zip(hidden, kept, strict=True):
            features = jax.nn.relu(dense.apply((layer,), features))
            features *= jnp.broadcast_to(mask, features.shape)
        return jnp.asarray(dense.apply((last,), features))

    def batch(self, inputs: Inputs, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        numbers = jax.random.randint(key, (self._rows_per_shard,), 0, len(inputs.rows.labels))
        return inputs.rows.values[numbers], inputs.rows.labels[numbers]

    def walk(self, values: jax.Array, rank: Callable[[Case, jax.Array], jax.Array], noise: jax.Array) -> Walk:
        """Buys the legal test that `rank` puts first, once for each entry of `noise`."""

        def buy(case: Case, noise: jax.Array) -> tuple[Case, Walk]:
            legal = case.legal_tests
            test = jnp.where(legal, rank(case, noise), -jnp.inf).argmax(axis=1)
            chosen = legal & jax.nn.one_hot(test, legal.shape[1], dtype=bool)
            return step(case, chosen, values), Walk(case.seen, legal, case.relative_prices, test)

        return jax.lax.stop_gradient(jax.lax.scan(buy, self.rules.case(values), noise)[1])

    def features(self, values: jax.Array, seen: jax.Array) -> jax.Array:
        """[steps, rows, observation_size]."""
        return jnp.asarray(self.rules.features(jnp.broadcast_to(values, (len(seen), *values.shape)), seen))

    @property
    def _rows_per_shard(self) -> int:
        return int(self.config.batch_rows // self.config.shards)

    def _pretrain(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        steps = self.config.pretrain_steps
        state, loss = self._descend(lambda *given: MaskedLearner.loss(self, *given), state, inputs, steps)
        return state, Report(loss, inputs.step + 1 >= steps)

    def _descend(self, loss: Loss, state: Sharded, inputs: Inputs, steps: int) -> tuple[Sharded, jax.Array]:
        layers, keys = state.shared["networks"], sharding.shard_keys(inputs.key, self.config.shards)
        local = jax.value_and_grad(lambda own: jax.vmap(loss, (None, None, 0))(own, inputs, keys).mean())(layers)
        value, gradients = sharding.mean_over_devices(local)
        direction, optimiser = self._optimiser.update(gradients, state.shared["optimiser"])
        rate = self.config.learning_rate * inputs.rate_scale * (1 - inputs.step / steps)
        return Sharded({"networks": optax.tree.add_scale(layers, -rate, direction), "optimiser": optimiser}), value


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    truth = jnp.broadcast_to(jax.nn.one_hot(labels, logits.shape[-1]), logits.shape)
    return -(jax.nn.log_softmax(logits) * truth).sum(axis=-1)
