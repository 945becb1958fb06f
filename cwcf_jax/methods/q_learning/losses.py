"""The agent's losses, and their gradients on one device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from chex import ArrayTree

from cwcf_jax import Case, Environment, State
from cwcf_jax.methods import Inputs
from cwcf_jax.methods.neural import exploration, returns
from cwcf_jax.methods.q_learning import replay
from cwcf_jax.methods.q_learning.config import QConfig
from cwcf_jax.methods.q_learning.q_network import QFunction, QValues
from cwcf_jax.models.q import within

CPU_MICROBATCH = 640  # steps whose activations stay in cache between the forward and the backward pass


class Transitions(NamedTuple):
    """Replayed steps, each field with one leading entry per step."""

    state: State
    case: Case
    action: jax.Array
    behaviour_prob: jax.Array
    reward: jax.Array
    following: State
    cut: jax.Array  # the batch lacks the next step, so this one has no target and only serves to bootstrap


def terminal_loss(env: Environment, values: QValues, states: State, inputs: Inputs) -> jax.Array:
    """The squared error of the terminal actions' values, whose targets the label alone gives."""
    rewards = jax.vmap(env.terminal_rewards, (None, 0, None))(inputs.rows, states, inputs.lambda_)
    return jnp.mean((values.leading(env.problem.terminal_count) - rewards) ** 2)


def random_state(env: Environment, inputs: Inputs, key: jax.Array) -> State:
    """A random row with each test bought at probability p = u³, which favours early states."""
    row_key, density_key, mask_key = jax.random.split(key, 3)
    row = jax.random.randint(row_key, (), 0, len(inputs.rows.labels))
    drawn = jax.random.bernoulli(mask_key, jax.random.uniform(density_key) ** 3, env.rules.free.shape)
    return env.reset(row, env.rules.free | (drawn & env.rules.case(inputs.rows.values[row]).remaining))


class QLoss:
    """Equation 3, against the target network `target`."""

    def __init__(
        self, config: QConfig, env: Environment, q: QFunction, target: ArrayTree, eta: jax.Array, inputs: Inputs
    ) -> None:
        self._config, self._env, self._target, self._eta, self._inputs = config, env, target, eta, inputs
        self._q = q
        self._observe: Callable[[State], Case] = jax.vmap(
            lambda state: within(env.observe(inputs.rows, state), config.horizon)
        )

    def value_and_grad(self, online: ArrayTree, episodes: replay.Episodes, steps: replay.Steps) -> ArrayTree:
        """Returns the mean loss and gradients of `steps` [traces, length], in microbatches from last to first."""
        parts = _microbatch_count(steps.time.size)
        is_last = jnp.zeros(steps.time.shape, bool).at[:, -1].set(True)
        microbatches = jax.tree.map(lambda leaf: leaf.reshape(parts, -1), (steps, is_last))

        def accumulate(carry: tuple[Any, jax.Array], part: tuple[replay.Steps, jax.Array]) -> tuple[Any, None]:
            total, bracket = carry
            batch = self._replay(episodes, *part)
            (loss, bracket), gradients = jax.value_and_grad(self._loss, has_aux=True)(online, batch, bracket)
            return (jax.tree.map(jnp.add, total, (loss, gradients)), bracket), None

        zero = jnp.float32(0)
        start = ((zero, jax.tree.map(jnp.zeros_like, online)), zero)
        (total, _), _ = jax.lax.scan(accumulate, start, microbatches, reverse=True)
        return jax.tree.map(lambda leaf: leaf / parts, total)

    def _replay(self, episodes: replay.Episodes, steps: replay.Steps, is_last: jax.Array) -> Transitions:
        state = replay.states_at(self._env, episodes, steps)
        action = episodes.action[steps].astype(jnp.int32)
        step = jax.vmap(self._env.step, (None, 0, 0, None))
        following, reward = step(self._inputs.rows, state, action, self._inputs.lambda_)
        cut = is_last & ~following.done & self._config.retrace
        return Transitions(state, self._observe(state), action, episodes.behaviour_prob[steps], reward, following, cut)

    def _loss(self, online: ArrayTree, batch: Transitions, bracket: jax.Array) -> tuple[jax.Array, jax.Array]:
        config = self._config
        features = batch.case.features
        values = self._q(online, features)
        # XLA drops whichever of these a configuration does not use.
        online_values, target_values = values.every, self._q(self._target, features).every
        best = self._best(online_values, target_values, batch.case.legal)

        if config.retrace:
            targets, bracket = self._retrace_targets(target_values, best, batch, bracket)
        else:
            targets = self._one_step_targets(online, batch)
        if config.action_gap:
            # Advantage learning (Bellemare et al., 2016), on tests only: terminal values stay true.
            behind = jnp.maximum(_pick(target_values, best) - _pick(target_values, batch.action), 0)
            targets -= config.action_gap * jnp.where(batch.following.done, 0, behind)
        # No reward is positive, so no value is. Clipping comes after the recursion, not inside it.
        errors = values.taken(batch.action, config.replays_every_value) - jnp.minimum(targets, 0)

        loss = jnp.mean(jnp.where(batch.cut, 0, errors) ** 2)
        if config.terminal_weight:
            loss += config.terminal_weight * terminal_loss(self._env, values, batch.state, self._inputs)
        if config.shrinkage:
            loss += config.shrinkage * self._shrinkage_loss(online_values, batch)
        return loss, bracket

    def _best(self, online_values: jax.Array, target_values: jax.Array, legal: jax.Array) -> jax.Array:
        return jax.vmap(exploration.greedy)(online_values if self._config.double_q else target_values, legal)

    def _retrace_targets(
        self, values: jax.Array, best: jax.Array, batch: Transitions, bracket: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Equation 7, under the η-greedy target policy."""
        legal, taken_value, per_step = batch.case.legal, _pick(values, batch.action), (0, 0, 0, None)
        trace = returns.Trace(
            # A cut step's target is its own value, so it adds no correction to the steps before it.
            reward=jnp.where(batch.cut, taken_value, batch.reward),
            discount=jnp.where(batch.cut | batch.following.done, 0.0, 1.0),
            expected_value=jax.vmap(exploration.epsilon_greedy_value, per_step)(values, best, legal, self._eta),
            taken_value=taken_value,
            target_prob=jax.vmap(exploration.epsilon_greedy_prob, per_step)(batch.action, best, legal, self._eta),
            behaviour_prob=batch.behaviour_prob,
        )
        return returns.retrace(trace, self._config.trace_decay, bracket)

    def _one_step_targets(self, online: ArrayTree, batch: Transitions) -> jax.Array:
        """Equation 5, or with double Q-learning equation 6."""
        case = self._observe(batch.following)
        values = self._q(self._target, case.features).every
        best = self._best(self._q(online, case.features).every, values, case.legal)
        return batch.reward + jnp.where(batch.following.done, 0, _pick(values, best))

    def _shrinkage_loss(self, values: jax.Array, batch: Transitions) -> jax.Array:
        """The squared distance of each legal test's value from paying for it and then classifying as now.

        Among hundreds of rarely tried tests, noise otherwise always lifts one above stopping.
        """
        problem = self._env.problem
        stopping = jnp.minimum(values[:, : len(problem.classes)].max(axis=1, keepdims=True), 0)
        useless = stopping - self._inputs.lambda_ * batch.case.prices
        errors = values[:, problem.terminal_count :] - jax.lax.stop_gradient(useless)
        return jnp.mean(jnp.where(batch.case.legal_tests, errors, 0) ** 2)


def _pick(values: jax.Array, action: jax.Array) -> jax.Array:
    return values[jnp.arange(len(values)), action]


def _microbatch_count(steps: int) -> int:
    """The divisor of `steps` that comes nearest to cache-sized parts. An accelerator takes all at once."""
    if jax.default_backend() != "cpu":
        return 1
    wanted = steps / CPU_MICROBATCH
    divisors = (parts for parts in range(1, int(4 * wanted) + 2) if steps % parts == 0)
    return min(divisors, key=lambda parts: max(parts / wanted, wanted / parts))
