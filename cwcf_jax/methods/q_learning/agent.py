"""Algorithm 1: pre-train, fill the memory with a random agent, then learn and act in turn."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from chex import ArrayTree

from cwcf_jax import Model, methods
from cwcf_jax.methods import AXIS, Inputs, Learner, Report, Sharded, Stage, Task
from cwcf_jax.methods.neural import exploration
from cwcf_jax.methods.q_learning import losses, own_network, replay
from cwcf_jax.methods.q_learning.config import QConfig
from cwcf_jax.methods.q_learning.own_network import FlaxQModel
from cwcf_jax.methods.q_learning.q_network import QFunction, QNetwork
from cwcf_jax.models.q import QModel, within
from cwcf_jax.models.waves import Waves

FIRST_LAG = 0.1  # errors, by which a pessimistic agent first values a test below a guess
FIRST_ETA = 0.5  # the randomness of Retrace's target policy, which then falls to 0
MIN_LEARNING_RATE = 1e-7
MAX_GRADIENT_NORM = 1.0
PRETRAINING_BATCH = 1024
CHECK_EVERY = 100  # pre-training steps between looks at the held batch


class QState(NamedTuple):
    """The shared state."""

    online: ArrayTree
    target: ArrayTree
    optimiser: optax.OptState
    held_loss: jax.Array  # []: pre-training's last loss on its held batch


class Actor(NamedTuple):
    """The state of one shard."""

    running: replay.Episodes
    memory: replay.Memory


class QLearner(Learner):
    name = "Q-learning"

    def __init__(self, config: QConfig, task: Task) -> None:
        self.config, self.env, self._row_count, problem = config, task.env, len(task.train), task.problem
        if config.network is None:
            waves = Waves.of(task.rules, task.train.values, config.waves)
            module: Any = QNetwork(problem.action_count, config.width, config.depth, config.dueling, waves)
        else:
            module = own_network.build(config.network, problem)
        self._prior = task.prior
        self.precision = config.precision
        self.q = QFunction(module, problem.observation_size, config.precision)
        self._optimiser = optax.chain(optax.clip_by_global_norm(MAX_GRADIENT_NORM), optax.scale_by_adam())
        fill = Stage("filling the replay memory", self._fill)
        self.warm_up = [Stage("pre-training", self._pretrain), fill] if config.pretrain else [fill]

    def init(self, key: jax.Array) -> Sharded:
        config = self.config
        network_key, rows_key = jax.random.split(key)
        online = self.q.init(network_key)
        if config.pessimism:
            online = self._pessimistic(online)
        rows = jax.random.randint(rows_key, (config.shards, config.environments // config.shards), 0, self._row_count)
        memory = replay.empty_memory(self.env, config.memory_episodes // config.shards)
        actors = jax.vmap(lambda rows: Actor(replay.begin(self.env, rows), memory))(rows)
        return Sharded(QState(online, online, self._optimiser.init(online), jnp.float32(jnp.inf)), actors)

    def weights(self, shared: QState) -> ArrayTree:
        return shared.target if self.config.average_policy else shared.online

    def model(self, weights: ArrayTree) -> Model:
        if not self.q.is_dense:
            return FlaxQModel(self.q.module, weights, self.config.horizon)
        layers = tuple((kernel, bias) for kernel, bias in self.q.prepare(weights))
        return QModel(layers, self.config.horizon, self.q.module.waves)

    def gradients(self, state: Sharded, inputs: Inputs) -> tuple[jax.Array, ArrayTree]:
        """Returns the loss and raw gradients of a batch drawn from all shards' memories."""
        config, (learner, actors) = self.config, state
        keys = methods.shard_keys(inputs.key, config.shards)
        length = config.trace_steps if config.retrace else 1
        count = config.batch_steps // config.shards // length
        steps = jax.vmap(lambda key, memory: replay.sample_traces(key, memory, count, length))(keys, actors.memory)
        # The device's memories are read as one.
        first_slot = jnp.arange(len(keys))[:, None, None] * (config.memory_episodes // config.shards)
        steps = methods.join_shards(steps._replace(episode=steps.episode + first_slot))
        episodes = methods.join_shards(actors.memory.episodes)

        eta = self._anneal(FIRST_ETA, 0.0, inputs.scheduled_step)
        q_loss = losses.QLoss(config, self.env, self.q, self.q.prepare(learner.target), eta, inputs)
        online, to_parameters = jax.vjp(self.q.prepare, learner.online)
        loss, gradients = q_loss.value_and_grad(online, episodes, steps)
        return methods.mean_over_devices((loss, to_parameters(gradients)[0]))

    def learning_rate(self, step: jax.Array, rate_scale: jax.Array) -> jax.Array:
        config = self.config
        rate = config.learning_rate * rate_scale
        if config.cosine_decay:
            rate *= optax.cosine_decay_schedule(1.0, config.steps)(step)
        return jnp.maximum(rate, min(MIN_LEARNING_RATE, config.learning_rate))

    def step(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        config, (learner, actors) = self.config, state
        act_key, batch_key = jax.random.split(inputs.key)
        epsilon = self._anneal(config.epsilon_start, config.epsilon_end, inputs.scheduled_step)
        actors = self._act(actors, self.q.prepare(learner.online), epsilon, inputs._replace(key=act_key))
        loss, gradients = self.gradients(Sharded(learner, actors), inputs._replace(key=batch_key))
        learner = self._descend(learner, gradients, self.learning_rate(inputs.scheduled_step, inputs.rate_scale))
        target = optax.incremental_update(learner.online, learner.target, config.target_rate)
        return Sharded(learner._replace(target=target), actors), Report(loss)

    def _pessimistic(self, layer: ArrayTree) -> ArrayTree:
        """Returns a linear Q under which every case ends at once, with a guess."""
        problem, unit = self.env.problem, self.env.problem.error_weights(self._prior)[0]
        endings, bias = -self._prior @ problem.decision_costs, jnp.zeros_like(layer["actions_bias"])
        bias = (bias + endings.max() - FIRST_LAG * unit).at[: len(endings)].set(endings)
        mask = slice(len(problem.columns), len(problem.columns) + len(problem.tests))
        kernel = jnp.zeros_like(layer["actions_kernel"])
        kernel = kernel.at[mask, problem.terminal_count :].set(-self.config.pessimism * unit)
        value = {"value_kernel": kernel.mean(axis=1, keepdims=True), "value_bias": bias.mean(keepdims=True)}
        return {"actions_kernel": kernel, "actions_bias": bias} | (value if self.config.dueling else {})

    def _fill(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        actors = self._act(state.local, None, 1.0, inputs)
        fewest = jax.lax.pmin(actors.memory.size.min(), AXIS)
        full = fewest == self.config.memory_episodes // self.config.shards
        return state._replace(local=actors), Report(jnp.float32(0), full)

    def _pretrain(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        """Fits the terminal actions' values on randomly masked rows."""
        env, shards = self.env, self.config.shards

        def batch_loss(parameters: ArrayTree, key: jax.Array) -> jax.Array:
            keys = jax.vmap(lambda key: jax.random.split(key, -(-PRETRAINING_BATCH // shards)))(
                methods.shard_keys(key, shards)
            )
            states = jax.vmap(lambda key: losses.random_state(env, inputs, key))(jnp.ravel(keys))
            features = jax.vmap(env.observe, (None, 0))(inputs.rows, states).features
            return losses.terminal_loss(env, self.q(self.q.prepare(parameters), features), states, inputs)

        loss, gradients = methods.mean_over_devices(jax.value_and_grad(batch_loss)(state.shared.online, inputs.key))
        learner = self._descend(state.shared, gradients, self.config.pretrain_rate)
        due = (inputs.step + 1) % CHECK_EVERY == 0
        held_loss = jax.lax.cond(due, batch_loss, lambda *_: jnp.float32(0), learner.online, jax.random.key(0))
        held_loss = jnp.where(due, methods.mean_over_devices(held_loss), learner.held_loss)
        finished = (due & (held_loss >= learner.held_loss)) | (inputs.step + 1 >= self.config.pretrain_steps)
        learner = learner._replace(target=learner.online, held_loss=held_loss)
        return state._replace(shared=learner), Report(loss, finished)

    def _act(self, actors: Actor, online: ArrayTree | None, epsilon: jax.Array | float, inputs: Inputs) -> Actor:
        """Takes one ε-greedy step in every environment. At ε = 1 no network is needed."""
        env, rows = self.env, inputs.rows

        def act_in_shard(actor: Actor, key: jax.Array) -> Actor:
            action_key, rows_key = jax.random.split(key)
            states = replay.current_states(env, actor.running)
            case = jax.vmap(lambda state: within(env.observe(rows, state), self.config.horizon))(states)
            legal = case.legal
            values = jnp.zeros(legal.shape) if online is None else self.q(online, case.features).every
            keys = jax.random.split(action_key, len(legal))
            action, behaviour_prob = jax.vmap(exploration.epsilon_greedy, (0, 0, 0, None))(keys, values, legal, epsilon)
            following, _ = jax.vmap(env.step, (None, 0, 0, None))(rows, states, action, inputs.lambda_)
            running = replay.extend(actor.running, action, behaviour_prob, following)
            next_rows = jax.random.randint(rows_key, action.shape, 0, len(rows.labels))
            memory = replay.store(actor.memory, running, following.done)
            return Actor(replay.restart(env, running, following.done, next_rows), memory)

        return jax.vmap(act_in_shard)(actors, methods.shard_keys(inputs.key, self.config.shards))

    def _descend(self, learner: QState, gradients: ArrayTree, rate: jax.Array | float) -> QState:
        direction, optimiser = self._optimiser.update(gradients, learner.optimiser)
        online = jax.tree.map(lambda weight, change: weight - rate * change, learner.online, direction)
        return learner._replace(online=online, optimiser=optimiser)

    def _anneal(self, start: float, end: float, step: jax.Array) -> jax.Array:
        return optax.linear_schedule(start, end, self.config.exploration_steps)(step)
