"""Algorithm 1 of Shim et al.: n-step double Q-learning with no replay, beside a classifier on the visited states."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from chex import ArrayTree

from cwcf_jax import Rows, State, methods
from cwcf_jax.methods import Inputs, Learner, Report, Sharded, Stage, Task
from cwcf_jax.methods.joint.modules import MLP, SetEncoder
from cwcf_jax.methods.joint.settings import JointConfig
from cwcf_jax.methods.neural import dropping, exploration, networks, returns
from cwcf_jax.models import joint
from cwcf_jax.models.joint import Elements, JointModel, JointNetwork
from cwcf_jax.models.layers import pick

RETURN_STEPS = 4  # n: the steps that each case takes in an update, and so the longest return
LAST_EPSILON = 0.1  # Exploration falls from 1 to this over half the run.


class Parameters(NamedTuple):
    """Those of the three Flax modules."""

    encoder: ArrayTree
    classifier: ArrayTree
    q_head: ArrayTree


class JointState(NamedTuple):
    online: Parameters
    target: Parameters
    q_optimiser: Any  # over the encoder and the Q head
    class_optimiser: Any  # over the encoder and the classifier


class Played(NamedTuple):
    """Each field is [steps, environments, ...]."""

    bought: Elements
    label: jax.Array
    action: jax.Array  # 0 stops
    charge: jax.Array  # the reward for the purchase, if it is one
    at_stop: jax.Array  # the reward for stopping, whether or not it did


class JointLearner(Learner):
    def __init__(self, config: JointConfig, task: Task) -> None:
        self.config, self.env, self._row_count, problem = config, task.env, len(task.train), task.problem
        self._error_unit, self._class_weights = problem.error_weights(task.prior)
        self._slots, hidden = joint.most_slots(task.rules, config.horizon), (config.width // 2 * 2, *[config.width] * 2)
        self._encoder = SetEncoder(len(problem.columns), config.width)
        self._classifier = MLP((*hidden, len(problem.classes)))
        self._q_head = MLP((*hidden, 2 + len(problem.tests)), last_scale=0.1)
        self._adam = optax.chain(optax.clip_by_global_norm(5.0), optax.scale_by_adam())
        self.warm_up = [Stage("pre-training", self._pretrain)] * bool(config.pretrain_steps)

    def init(self, key: jax.Array) -> Sharded:
        config, keys, code = self.config, jax.random.split(key, 4), jnp.zeros((1, self._classifier.sizes[0]))
        online = Parameters(
            self._encoder.init(keys[0], method="arrays")["params"],
            self._classifier.init(keys[1], code)["params"],
            self._q_head.init(keys[2], code)["params"],
        )
        optimisers = (self._adam.init((online.encoder, head)) for head in (online.q_head, online.classifier))
        rows = jax.random.randint(keys[3], (config.shards, config.environments // config.shards), 0, self._row_count)
        return Sharded(JointState(online, online, *optimisers), jax.vmap(jax.vmap(self.env.reset))(rows))

    def weights(self, shared: JointState) -> Parameters:
        return shared.online

    def model(self, weights: Parameters) -> JointModel:
        network = JointNetwork(
            self._encoder.bind({"params": weights.encoder}).arrays(),
            self._classifier.bind({"params": weights.classifier}).layers,
            self._q_head.bind({"params": weights.q_head}).layers,
        )
        return JointModel(network, self.config.horizon)

    def gradients(self, state: Sharded, inputs: Inputs) -> tuple[State, tuple[jax.Array, ArrayTree, ArrayTree]]:
        """Plays n steps. Gives the cases after them, the loss, and the raw gradients of Q and of the classifier."""
        (online, target, *_), cases = state.shared, methods.join_shards(state.local)
        cases, played = self._play(online, cases, inputs)
        bought, allowed = self._look(inputs.rows, cases)
        last_code = self._encode(online.encoder, bought)
        best = jax.vmap(exploration.greedy)(self._values(online.q_head, last_code), allowed)
        last_value = self._values(target.q_head, self._encode(target.encoder, bought))
        reward = jnp.where(played.action > 0, played.charge, played.at_stop)
        if self.config.shaping:  # Ng et al. (1999). The luck of the label then cancels out of every return
            at_last = self._at_stop(online, last_code, inputs.rows.labels[cases.row])
            reward += jnp.where(played.action > 0, jnp.concat([played.at_stop[1:], at_last[None]]), 0) - played.at_stop
        goes_on = (played.action > 0).astype(jnp.float32)
        targets = returns.discounted(reward, goes_on, pick(last_value, best)).ravel()
        played = methods.join_shards(played)

        def q_loss(head: ArrayTree, code: jax.Array) -> jax.Array:
            return ((targets - pick(self._values(head, code), played.action)) ** 2).mean()

        # Both losses read one code, and each sends its own gradient back through the encoder.
        code, to_encoder = jax.vjp(lambda encoder: self._encode(encoder, played.bought), online.encoder)
        q_value, (q_head, q_code) = jax.value_and_grad(q_loss, (0, 1))(online.q_head, code)
        class_loss = jax.value_and_grad(self._class_loss, (0, 1))
        class_value, (class_head, class_code) = class_loss(online.classifier, code, played.label)
        found = q_value + class_value, (to_encoder(q_code)[0], q_head), (to_encoder(class_code)[0], class_head)
        by_shard = jax.tree.map(lambda new, old: new.reshape(old.shape), cases, state.local)
        return by_shard, methods.mean_over_devices(found)

    def step(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        config, learner = self.config, state.shared
        cases, (loss, q_gradients, class_gradients) = self.gradients(state, inputs)
        rate = config.learning_rate * inputs.rate_scale
        if config.cosine_decay:
            rate *= optax.cosine_decay_schedule(1.0, config.steps)(inputs.scheduled_step)
        direction, optimiser = self._adam.update(q_gradients, learner.q_optimiser)
        encoder, q_head = optax.tree.add_scale((learner.online.encoder, learner.online.q_head), -rate, direction)
        online = learner.online._replace(encoder=encoder, q_head=q_head)
        learner = self._teach_classifier(learner._replace(online=online, q_optimiser=optimiser), class_gradients, rate)
        target = optax.periodic_update(learner.online, learner.target, inputs.step + 1, config.target_every)
        return Sharded(learner._replace(target=target), cases), Report(loss)

    def _pretrain(self, state: Sharded, inputs: Inputs) -> tuple[Sharded, Report]:
        config, rules, rows, online = self.config, self.env.rules, inputs.rows, state.shared.online
        count, keys = 2 * config.environments // config.shards, methods.shard_keys(inputs.key, config.shards)
        drawn = jax.vmap(lambda key: dropping.draw(key, rules, rows, count, config.drop_halves))(keys)
        numbers, kept = methods.join_shards(drawn)
        if config.horizon < np.count_nonzero(~rules.free):
            # Thinned evenly, or the slots would favour the first columns.
            noise = jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, 1), (count, len(rules.free))))(keys)
            share = jnp.minimum(0.8 * config.horizon / jnp.maximum(kept.sum(axis=1, keepdims=True), 1), 1)
            kept = (kept & (methods.join_shards(noise) < share)) | rules.free[None]
        bought = joint.elements(rules, rows.values[numbers], kept, self._slots)

        def loss(parts: tuple[ArrayTree, ArrayTree]) -> jax.Array:
            return self._class_loss(parts[1], self._encode(parts[0], bought), rows.labels[numbers])

        value, gradients = methods.mean_over_devices(jax.value_and_grad(loss)((online.encoder, online.classifier)))
        learner = self._teach_classifier(state.shared, gradients, config.learning_rate)
        finished = inputs.step + 1 >= config.pretrain_steps
        return state._replace(shared=learner._replace(target=learner.online)), Report(value, finished)

    def _teach_classifier(self, learner: JointState, gradients: ArrayTree, rate: jax.Array | float) -> JointState:
        direction, optimiser = self._adam.update(gradients, learner.class_optimiser)
        parts = learner.online.encoder, learner.online.classifier
        direction = optax.tree.add_scale(direction, self.config.weight_decay, parts)
        encoder, classifier = optax.tree.add_scale(parts, -rate, direction)
        online = learner.online._replace(encoder=encoder, classifier=classifier)
        return learner._replace(online=online, class_optimiser=optimiser)

    def _play(self, network: Parameters, cases: State, inputs: Inputs) -> tuple[State, Played]:
        config, env, rows = self.config, self.env, inputs.rows
        epsilon = optax.linear_schedule(1.0, LAST_EPSILON, max(config.steps // 2, 1))(inputs.scheduled_step)
        nats_per_price = config.price_weight * inputs.lambda_ / self._error_unit
        shape = config.environments // config.shards, RETURN_STEPS
        keys = jax.vmap(lambda key: jax.random.split(key, shape))(methods.shard_keys(inputs.key, config.shards))

        def step(cases: State, keys: jax.Array) -> tuple[State, Played]:
            (bought, allowed), label = self._look(rows, cases), rows.labels[cases.row]
            code = self._encode(network.encoder, bought)
            action_keys, row_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
            values = self._values(network.q_head, code)
            action, _ = jax.vmap(exploration.epsilon_greedy, (0, 0, 0, None))(action_keys, values, allowed, epsilon)
            purchase = env.problem.terminal_count + jnp.maximum(action - 1, 0)
            following, charge = jax.vmap(env.step, (None, 0, 0, None))(rows, cases, purchase, nats_per_price)
            fresh = jax.vmap(lambda key: env.reset(jax.random.randint(key, (), 0, len(rows.labels))))(row_keys)
            following = methods.select(action > 0, following, fresh)
            return following, Played(bought, label, action, charge, self._at_stop(network, code, label))

        return jax.lax.scan(step, cases, methods.join_shards(keys).T)

    def _look(self, rows: Rows, cases: State) -> tuple[Elements, jax.Array]:
        case = jax.vmap(self.env.observe, (None, 0))(rows, cases)
        bought = joint.elements(case.rules, case.values, case.seen, self._slots)
        return bought, joint.open_actions(case, self.config.horizon)

    def _at_stop(self, network: Parameters, code: jax.Array, label: jax.Array) -> jax.Array:
        """Returns the label's log-probability, with more weight on classes that are costly to miss."""
        weights = self._class_weights[None]
        log_belief = jax.nn.log_softmax(self._logits(network.classifier, code) + np.log(weights))
        return pick(weights * log_belief, label)

    def _class_loss(self, classifier: ArrayTree, code: jax.Array, labels: jax.Array) -> jax.Array:
        return networks.cross_entropy(self._logits(classifier, code), labels).mean()

    def _encode(self, encoder: ArrayTree, bought: Elements) -> Any:
        return self._encoder.apply({"params": encoder}, bought)

    def _logits(self, classifier: ArrayTree, code: jax.Array) -> Any:
        return self._classifier.apply({"params": classifier}, code)

    def _values(self, q_head: ArrayTree, code: jax.Array) -> Any:
        return joint.dueling(self._q_head.apply({"params": q_head}, code))
