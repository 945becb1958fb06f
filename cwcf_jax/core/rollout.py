"""The episode loop as a compiled program, for evaluating a learner while it trains."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from cwcf_jax.core.environment import Environment, Rows, State, select
from cwcf_jax.core.sharding import Tree
from cwcf_jax.data.dataset import Split
from cwcf_jax.errors import CwcfError
from cwcf_jax.models.model import Model
from cwcf_jax.problem.scores import Record

STEPS_PER_CALL = 200  # keeps a compiled call short enough to heed a signal


class _Outcomes(NamedTuple):
    """Each field has one entry per row."""

    prediction: jax.Array
    spent: jax.Array  # ticks
    columns: jax.Array
    logits: jax.Array


class _Queue(NamedTuple):
    """Rows pass through a fixed number of slots, so one long case does not hold up a whole batch."""

    slots: State
    is_new: jax.Array  # [slots]: the cache is still that of the slot's last case
    cache: Any
    next_row: jax.Array
    outcomes: _Outcomes


class CompiledRollout:
    """Plays the model of any weights over named splits, with one compiled program for them all."""

    def __init__(self, env: Environment, model_of: Callable[[Tree], Model], splits: dict[str, Split]) -> None:
        self._env, self._model_of, self._splits = env, model_of, splits
        ends = np.cumsum([len(split) for split in splits.values()]).tolist()
        self._ranges = {name: (end - len(splits[name]), end) for name, end in zip(splits, ends, strict=True)}
        self._rows = jax.device_put(Rows.of(*splits.values()))
        self._slot_count = min(128 if jax.default_backend() == "cpu" else 8192, ends[-1])
        self._start = jax.jit(self._start_evaluation)
        self._advance = jax.jit(self._evaluate, donate_argnums=0)

    def __call__(
        self, weights: Tree, split: str, lambda_: float, between_calls: Callable[[], None] = lambda: None
    ) -> Record:
        (first, end), weights = self._ranges[split], jax.device_put(weights)
        queue, busy = self._start(weights, self._rows, first), True
        while busy:
            between_calls()
            queue, busy = self._advance(queue, weights, self._rows, end, np.float32(lambda_))
        prediction, spent, columns, logits = (np.array(field)[first:end] for field in queue.outcomes)
        if (prediction < 0).any():
            raise CwcfError(
                f"{type(self._model_of(weights)).__name__} chose an action that is not legal; see `case.legal`"
            )
        rows = self._splits[split]
        return Record(rows.labels, prediction, self._env.rules.money(spent), columns, logits, None, rows.weights)

    def _start_evaluation(self, weights: Tree, rows: Rows, first: jax.Array) -> _Queue:
        slots = jax.vmap(self._env.reset)(first + jnp.arange(self._slot_count))
        cache = self._model_of(weights).start(jax.vmap(self._env.observe, (None, 0))(rows, slots))
        blank = jnp.zeros(len(rows.labels), jnp.int32)
        outcomes = _Outcomes(blank, blank, blank, jnp.zeros((len(blank), len(self._env.problem.classes))))
        is_new, cache = jnp.ones(self._slot_count, bool), jax.tree.map(jnp.zeros_like, cache)
        return _Queue(slots, is_new, cache, jnp.int32(first + self._slot_count), outcomes)

    def _evaluate(
        self, queue: _Queue, weights: Tree, rows: Rows, end: jax.Array, lambda_: jax.Array
    ) -> tuple[_Queue, jax.Array]:
        """Slots whose row lies at or beyond `end` idle along, and nothing of theirs is recorded."""
        env, model = self._env, self._model_of(weights)

        def busy(queue: _Queue) -> jax.Array:
            return (queue.slots.row < end).any()

        def step(carry: tuple[jax.Array, _Queue]) -> tuple[jax.Array, _Queue]:
            count, (slots, is_new, cache, next_row, outcomes) = carry
            case = jax.vmap(env.observe, (None, 0))(rows, slots)
            # A GPU would otherwise round to 10 bits, and disagree with the NumPy policy.
            with jax.default_matmul_precision("highest"):
                choice = model.decide(case.replace(cache=select(is_new, model.start(case), cache)), lambda_)
            chex.assert_shape(choice.action, (self._slot_count,))
            # An illegal purchase changes nothing, and would repeat for ever. It ends the case, with a mark.
            is_legal = jnp.take_along_axis(case.legal, choice.action[:, None], axis=1, mode="fill", fill_value=False)[
                :, 0
            ]
            slots, _ = jax.vmap(env.step, (None, 0, 0, None))(
                rows, slots, jnp.where(is_legal, choice.action, 0), lambda_
            )

            ended = slots.done & (slots.row < end)
            where = jnp.where(ended, slots.row, len(rows.labels))
            logits = jnp.log(jnp.maximum(choice.probabilities, 1e-37)) if choice.logits is None else choice.logits
            results = _Outcomes(
                jnp.where(is_legal, slots.prediction, -1), slots.spent, env.rules.column_count(slots.bought), logits
            )
            outcomes = jax.tree.map(lambda old, new: old.at[where].set(new, mode="drop"), outcomes, results)
            slots = select(ended, jax.vmap(env.reset)(next_row + jnp.cumsum(ended) - 1), slots)
            return count + 1, _Queue(slots, ended, choice.cache, next_row + ended.sum(), outcomes)

        _, queue = jax.lax.while_loop(
            lambda carry: (carry[0] < STEPS_PER_CALL) & busy(carry[1]), step, (jnp.int32(0), queue)
        )
        return queue, busy(queue)
