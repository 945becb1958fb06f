"""The one evaluator. A method only chooses actions; charging and scoring happen here."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cwcf_jax.core.environment import Environment, Rows, State
from cwcf_jax.core.sharding import Tree
from cwcf_jax.data.dataset import Split
from cwcf_jax.methods.interface import Method, seen_in
from cwcf_jax.models.model import Model
from cwcf_jax.problem import scores

STEPS_PER_CALL = 200  # keeps a compiled call short enough to heed a signal
MODEL_ROWS = 2048


class Outcomes(NamedTuple):
    """What happened to each row."""

    prediction: Any
    spent: Any  # ticks
    columns: Any  # how many were revealed
    class_scores: Any  # the method's own, at the last step


class _Queue(NamedTuple):
    """Rows pass through a fixed number of slots, so one long case does not hold up a whole batch."""

    slots: State
    previous: jax.Array  # each slot's last action
    notes: jax.Array
    next_row: jax.Array
    outcomes: Outcomes


class Scorer:
    def __init__(self, env: Environment, splits: dict[str, Split]) -> None:
        self._env, self._splits = env, splits

    def record(self, outcomes: Outcomes, split: str) -> scores.Record:
        cost = self._env.rules.money(outcomes.spent)
        return scores.Record(self._splits[split].labels, outcomes.prediction, cost, outcomes.columns)

    def score(self, outcomes: Outcomes, split: str, lambda_: float) -> scores.Score:
        return scores.score(self._env.problem, self.record(outcomes, split), lambda_)

    def full_score(self, outcomes: Outcomes, split: str, lambda_: float) -> scores.Score:
        problem = self._env.problem
        class_scores = None if problem.has_external else outcomes.class_scores  # a hand-over has no score
        return scores.full_score(problem, self.record(outcomes, split), lambda_, class_scores)


class ModelEvaluator(Scorer):
    """For a policy that is not compiled. The same environment shows each row to it, and charges it."""

    def __init__(self, env: Environment, splits: dict[str, Split]) -> None:
        super().__init__(env, splits)
        self._observe = jax.jit(jax.vmap(env.observe, (None, 0)))
        self._step = jax.jit(
            jax.vmap(lambda rows, state, action: env.step(rows, state, action, jnp.float32(0))[0], (None, 0, 0))
        )
        self._first = jax.jit(jax.vmap(env.reset))(jnp.arange(min(MODEL_ROWS, max(map(len, splits.values())))))

    def outcomes(self, model: Model, split: str, lambda_: float) -> Outcomes:
        rows, size = self._splits[split], len(self._first.row)
        batches = np.resize(np.arange(len(rows)), (-(-len(rows) // size), size))  # the last is filled up with repeats
        parts = [self._play(model, jax.device_put(Rows.of(rows.take(batch))), lambda_) for batch in batches]
        return Outcomes(*(np.concatenate(field)[: len(rows)] for field in zip(*parts, strict=True)))

    def _play(self, model: Model, rows: Rows, lambda_: float) -> Outcomes:
        rules, state, notes = self._env.rules, self._first, None
        going, action = np.arange(len(state.row)), np.zeros(len(state.row), np.int32)
        class_scores = np.zeros((len(going), len(rules.problem.classes)))
        while len(going):
            observation = jax.tree.map(operator.itemgetter(going), jax.device_get(self._observe(rows, state)))
            moves = model.moves(rules, seen_in(rules, observation)._replace(notes=notes), lambda_)
            if not observation.legal[np.arange(len(going)), moves.action].all():
                raise RuntimeError(f"{type(model).__name__} chose an action that is not legal")
            action[going], class_scores[going] = moves.action, np.log(np.maximum(moves.probabilities, 1e-300))
            state, buys = self._step(rows, state, action.copy()), moves.action >= rules.problem.terminal_count
            going, notes = going[buys], None if moves.notes is None else moves.notes[buys]
        state = jax.device_get(state)
        return Outcomes(state.prediction, state.spent, rules.column_count(state.bought), class_scores)


class Evaluator(Scorer):
    """Runs a greedy policy over named splits, with one compiled program for them all."""

    def __init__(self, env: Environment, method: Method, splits: dict[str, Split]) -> None:
        super().__init__(env, splits)
        self._method = method
        ends = np.cumsum([len(split) for split in splits.values()]).tolist()
        self._ranges = {name: (end - len(splits[name]), end) for name, end in zip(splits, ends, strict=True)}
        self._rows = jax.device_put(Rows.of(*splits.values()))
        self._slot_count = min(128 if jax.default_backend() == "cpu" else 8192, ends[-1])
        self._start = jax.jit(self._start_evaluation)
        self._advance = jax.jit(self._evaluate, donate_argnums=0)

    def outcomes(
        self, weights: Tree, split: str, lambda_: float, between_calls: Callable[[], None] = lambda: None
    ) -> Outcomes:
        first, end = self._ranges[split]
        weights, queue, busy = jax.device_put(weights), self._start(first), True
        while busy:
            between_calls()
            queue, busy = self._advance(queue, weights, self._rows, end, np.float32(lambda_))
        return Outcomes(*(np.array(field)[first:end] for field in queue.outcomes))

    def _start_evaluation(self, first: jax.Array) -> _Queue:
        slots = jax.vmap(self._env.reset)(first + jnp.arange(self._slot_count))
        blank = jnp.zeros(len(self._rows.labels), jnp.int32)
        outcomes = Outcomes(blank, blank, blank, jnp.zeros((len(blank), len(self._env.problem.classes))))
        previous = jnp.full(self._slot_count, -1, jnp.int32)
        notes = jnp.zeros((self._slot_count, self._method.note_size))
        return _Queue(slots, previous, notes, jnp.int32(first + self._slot_count), outcomes)

    def _evaluate(
        self, queue: _Queue, weights: Tree, rows: Rows, end: jax.Array, lambda_: jax.Array
    ) -> tuple[_Queue, jax.Array]:
        """Slots whose row lies at or beyond `end` idle along, and nothing of theirs is recorded."""
        env = self._env

        def busy(queue: _Queue) -> jax.Array:
            return (queue.slots.row < end).any()

        def step(carry: tuple[jax.Array, _Queue]) -> tuple[jax.Array, _Queue]:
            count, (slots, previous, notes, next_row, outcomes) = carry
            observation = jax.vmap(env.observe, (None, 0))(rows, slots)
            # A GPU would otherwise round to 10 bits, and disagree with the NumPy policy.
            with jax.default_matmul_precision("highest"):
                action, class_scores, notes = self._method.choose(weights, observation, previous, notes, lambda_)
            slots, _ = jax.vmap(env.step, (None, 0, 0, None))(rows, slots, action, lambda_)

            ended = slots.done & (slots.row < end)
            where = jnp.where(ended, slots.row, len(rows.labels))
            columns = jax.vmap(env.rules.column_count)(slots.bought)
            results = Outcomes(slots.prediction, slots.spent, columns, class_scores)
            outcomes = jax.tree.map(lambda old, new: old.at[where].set(new, mode="drop"), outcomes, results)
            fresh = jax.vmap(env.reset)(next_row + jnp.cumsum(ended) - 1)
            slots = jax.tree.map(lambda new, old: jax.vmap(jnp.where)(ended, new, old), fresh, slots)
            return count + 1, _Queue(slots, jnp.where(ended, -1, action), notes, next_row + ended.sum(), outcomes)

        _, queue = jax.lax.while_loop(
            lambda carry: (carry[0] < STEPS_PER_CALL) & busy(carry[1]), step, (jnp.int32(0), queue)
        )
        return queue, busy(queue)
