"""A plain neural predictor on observations, compiled once for all the fits of a search."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cwcf_jax import Rows
from cwcf_jax.methods import Estimate, Task
from cwcf_jax.methods.baselines.search import NetworkConfig
from cwcf_jax.methods.neural import dropping, networks
from cwcf_jax.models import layers as dense

BATCH_ROWS = 256
CHUNK = 200
SNAPSHOTS = (0.04, 0.2, 1.0)  # shares of the steps; validation picks among them, which is early stopping
AVERAGING = 0.02


class Fitter:
    def __init__(self, config: NetworkConfig, task: Task, seed: int) -> None:
        self._config, self._rules, problem = config, task.rules, task.problem
        self._rows, (key, self._key) = jax.device_put(Rows.of(task.train)), jax.random.split(jax.random.key(seed))
        sizes = [problem.observation_size, *[config.width] * config.depth, problem.target.head_size]
        self._first = networks.first_layers(key, sizes)
        self._optimiser = optax.chain(optax.scale_by_adam(), optax.add_decayed_weights(config.weight_decay))
        self._run = jax.jit(self._steps)

    def fit(self, order: np.ndarray | None) -> Iterator[tuple[int, dense.Layers]]:
        """Averaged weights after more and more steps, on the tests in `order` or, for None, on random subsets."""
        planned = self._rules.free | np.isin(np.arange(len(self._rules.free)), [] if order is None else order)
        state, step = (self._first, self._first, self._optimiser.init(self._first)), 0
        for end in sorted({max(round(share * self._config.steps), 1) for share in SNAPSHOTS}):
            while step < end:
                state = self._run(state, self._rows, planned, order is None, step, step := min(step + CHUNK, end))
            yield end, jax.tree.map(np.array, state[1])

    def _losses(self, logits: jax.Array, labels: jax.Array) -> Any:
        if isinstance(target := self._rules.problem.target, Estimate):
            return target.training_loss(logits, labels, jax.lax.stop_gradient)
        return networks.cross_entropy(logits, labels)

    def _steps(self, state: Any, rows: Rows, planned: jax.Array, at_random: jax.Array, start: int, end: int) -> Any:
        config, rules = self._config, self._rules

        def step(number: jax.Array, state: Any) -> Any:
            layers, average, optimiser = state
            drawn, kept = dropping.draw(jax.random.fold_in(self._key, number), rules, rows, BATCH_ROWS, halves=False)
            features = rules.features(rows.values[drawn], jnp.where(at_random, kept, planned[None]))
            labels = rows.labels[drawn]
            gradients = jax.grad(lambda own: self._losses(dense.apply(own, features), labels).mean())(layers)
            direction, optimiser = self._optimiser.update(gradients, optimiser, layers)
            layers = optax.tree.add_scale(layers, -config.learning_rate * (1 - number / config.steps), direction)
            average = optax.incremental_update(layers, average, jnp.maximum(AVERAGING, 4 / (number + 4)))
            return layers, average, optimiser

        with jax.default_matmul_precision("highest"):
            return jax.lax.fori_loop(start, end, step, state)
