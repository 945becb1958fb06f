"""The decision process of Janisch et al. (2019), Algorithm 2, for one case. Callers vmap it."""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from cwcf_jax.data.dataset import Split
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Case, Rules, order, receive

jax.tree_util.register_dataclass(Case)


class Rows(NamedTuple):
    """A table of cases. Pass it to compiled code as an argument: a closure would copy it into the program."""

    values: jax.Array  # [rows, columns], scaled; NaN is a gap
    labels: jax.Array  # [rows]
    external: jax.Array  # [rows]: the external classifier's predictions; unused without one

    @classmethod
    def of(cls, *splits: Split) -> "Rows":
        """Returns the splits end to end, still on the host."""
        fields: list[Any] = [np.concatenate([getattr(split, name) for split in splits]) for name in cls._fields]
        return cls(*fields)


class State(NamedTuple):
    """A `Case` on a row of a table. It names that row, so a policy must be shown `Environment.observe` and not this."""

    row: jax.Array  # []
    case: Case  # without its terms, which never change
    is_read: jax.Array  # []: `reset` has no table, so until the first step the case says only what it has paid for
    prediction: jax.Array  # []: −1 until the case has ended

    @property
    def bought(self) -> jax.Array:
        """[tests]: free or bought."""
        return self.case.paid

    @property
    def spent(self) -> jax.Array:
        """[], in ticks."""
        return self.case.spent

    @property
    def done(self) -> jax.Array:
        return self.prediction >= 0


class Environment:
    """Pure `reset`, `observe` and `step` for one case, to be jitted and vmapped.

    Actions are numbered classes first, then the external classifier or referral if there is one, then the tests.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.rules = Rules(problem)

    def reset(self, row: ArrayLike, bought: ArrayLike | None = None, spent: ArrayLike = 0) -> State:
        """Returns a new case on that row. It knows the free tests, or those `bought` one by one for `spent` ticks."""
        chex.assert_rank(row, 0)
        bought = jnp.asarray(self.rules.free if bought is None else bought)
        blank = self.rules.case(jnp.zeros(len(self.problem.columns)), bought, jnp.asarray(spent, jnp.int32))
        return State(jnp.asarray(row), blank.replace(terms=None), jnp.bool_(False), jnp.int32(-1))

    def observe(self, rows: Rows, state: State) -> Case:
        """Returns all that a policy may see, such as `features`, `legal` and `prices`."""
        chex.assert_shape(state.bought, self.rules.free.shape)
        chex.assert_shape(rows.values, (len(rows.labels), len(self.problem.columns)))
        first = self.rules.case(jnp.asarray(rows.values)[state.row], jnp.asarray(state.bought), state.spent)
        case: Case = jax.tree.map(functools.partial(jnp.where, state.is_read), state.case, first.replace(terms=None))
        return case.replace(terms=first.terms)

    def step(self, rows: Rows, state: State, action: ArrayLike, lambda_: ArrayLike) -> tuple[State, jax.Array]:
        """Takes a legal action, and returns the next state and the reward −(error cost + λ × price).

        An ended case stays as it is, with no reward. A test that is already bought is not charged again.
        """
        chex.assert_rank([state.row, action, lambda_], 0)
        action, case = jnp.asarray(action, jnp.int32), self.observe(rows, state)
        following = receive(order(case, case.orders(action) & ~state.done), jnp.asarray(rows.values)[state.row])
        ends = ~state.done & (action < self.problem.terminal_count)
        answer = self._answer(rows, state, jnp.where(ends, action, 0))
        error = jnp.where(ends, self._error_costs(rows, state)[answer], 0)
        reward = -error - lambda_ * self.rules.money(following.spent - state.spent)
        prediction = jnp.where(ends, answer, state.prediction)
        return State(state.row, following.replace(terms=None), jnp.bool_(True), prediction), reward

    def terminal_rewards(self, rows: Rows, state: State, lambda_: ArrayLike) -> jax.Array:
        """Returns the reward [terminal actions] for ending an open case in each way."""
        rewards = -self._error_costs(rows, state)
        if not self.problem.has_external:
            return rewards
        return jnp.append(rewards, self.step(rows, state, len(rewards), lambda_)[1])

    def _answer(self, rows: Rows, state: State, ending: jax.Array) -> jax.Array:
        if not self.problem.has_external:
            return ending
        return jnp.where(ending == len(self.problem.classes), rows.external[state.row], ending)

    def _error_costs(self, rows: Rows, state: State) -> jax.Array:
        target = self.problem.target
        if target.loss != "error" or not target.classes:
            what = target.name if target.loss == "error" else f"--loss={target.loss}"
            raise CwcfError(f"the environment has no reward for {what}: it scores only classes under --loss=error")
        return jnp.asarray(self.problem.decision_costs, jnp.float32)[rows.labels[state.row]]


def select(condition: jax.Array, when_true: Any, when_false: Any) -> Any:
    """Picks between two batches of states, or other trees with a leading axis of cases, case by case."""
    chex.assert_rank(condition, 1)
    return jax.tree.map(lambda true, false: jax.vmap(jnp.where)(condition, true, false), when_true, when_false)
