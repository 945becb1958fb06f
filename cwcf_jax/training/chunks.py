"""A learner's stages as compiled chunks of steps, with no return to the host inside one."""

import copy
import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from cwcf_jax.core.environment import Rows
from cwcf_jax.core.sharding import DeviceFunction, Devices, Sharded, Tree
from cwcf_jax.data.dataset import Split
from cwcf_jax.methods.compiled import PRECISIONS, Inputs, Learner, Stage

CHUNK_SECONDS = 1.0  # how long a signal or the progress bar may have to wait
MOST_STEPS = 200  # XLA's CPU runtime can hold memory for every iteration until a loop ends


class Tally(NamedTuple):
    """How far a stage has come."""

    step: int
    loss_sum: float
    finished: bool = False


class Request(NamedTuple):
    """One member's next chunk. Serving it consumes `state`."""

    chunks: "Chunks"
    state: Sharded
    stage: int
    tally: Tally
    until: int
    lambda_: float
    rate_scale: float
    pace: float = 1.0


class Chunks:
    """A step's random numbers follow from the seed and its number, so chunk lengths never affect results."""

    def __init__(self, learner: Learner, devices: Devices, train: Split, seed: int, is_hurried: bool = False) -> None:
        self._devices, is_brief = devices, learner.is_brief or is_hurried
        self._rows = devices.replicate((Rows.of(train if learner.rows is None else learner.rows), learner.constants))
        self._init = learner.init if learner.initialises_on_host else jax.jit(learner.init)
        chunks = [_repeat(stage, learner.precision) for stage in learner.stages]
        self._alone = [devices.compile(chunk, is_brief) for chunk in chunks]
        self._side_by_side = [devices.compile(_vmapped(chunk), is_brief) for chunk in chunks]
        self._seed(seed)

    def with_seed(self, seed: int) -> Self:
        """Returns the chunks of another member, with the same compiled programs and the same copy of the rows."""
        other = copy.copy(self)
        other._seed(seed)
        return other

    def shares_programs(self, other: "Chunks") -> bool:
        return self._alone is other._alone

    def first_state(self) -> Sharded:
        return self._devices.place(self._init(self._init_key))

    def place(self, state: Sharded) -> Sharded:
        return self._devices.place(state)

    def fetch(self, state: Sharded) -> Sharded:
        return self._devices.fetch(state)

    def run(
        self,
        state: Sharded,
        stage: int,
        tally: Tally,
        *,
        until: int,
        lambda_: float,
        rate_scale: float = 1.0,
        pace: float = 1.0,
    ) -> tuple[Sharded, Tally]:
        """Steps on to step `until`, or to the stage's own end. Consumes `state`."""
        own = self._own_arguments(stage, tally, lambda_, rate_scale, pace)
        state, outputs = self._alone[stage](state, (self._rows, self._count(until - tally.step), own))
        return state, _tally(outputs)

    def run_together(self, requests: Sequence[Request]) -> list[tuple[Sharded, Tally]]:
        """Steps members of one stage along a vmapped axis, as far as the shortest request asks for."""
        (stage,) = {request.stage for request in requests}
        count = self._count(min(request.until - request.tally.step for request in requests))
        own = [r.chunks._own_arguments(stage, r.tally, r.lambda_, r.rate_scale, r.pace) for r in requests]
        states = Sharded([r.state.shared for r in requests], [r.state.local for r in requests])
        states, outputs = self._side_by_side[stage](states, (self._rows, count, own))
        return [(Sharded(shared, local), _tally(one)) for shared, local, one in zip(*states, outputs, strict=True)]

    def _seed(self, seed: int) -> None:
        self._init_key, stage_keys = _keys(np.uint32(seed), len(self._alone))
        self._stage_keys = self._devices.replicate(list(np.asarray(stage_keys)))

    def _count(self, steps: int) -> jax.Array:
        count: jax.Array = self._devices.replicate(np.int32(steps))
        return count

    def _own_arguments(self, stage: int, tally: Tally, lambda_: float, rate_scale: float, pace: float = 1.0) -> Tree:
        numbers = *map(np.float32, (lambda_, rate_scale, pace)), np.int32(tally.step), np.float32(tally.loss_sum)
        return self._stage_keys[stage], *self._devices.replicate(numbers)


def next_length(steps: int, seconds: float) -> int:
    """Returns how many steps to ask for next, given that the last chunk ran `steps` in `seconds`."""
    return int(np.clip(steps * CHUNK_SECONDS / max(seconds, 1e-9), 1, MOST_STEPS))


@functools.partial(jax.jit, static_argnums=1, compiler_options={"xla_backend_optimization_level": 0})
def _keys(seed: jax.Array, stages: int) -> tuple[jax.Array, jax.Array]:
    """Returns the key of the first state, and the data of each stage's. It runs once, so it is not optimised."""
    keys = jax.random.split(jax.random.key(seed), 1 + stages)
    return keys[0], jax.random.key_data(keys[1:])


def _tally(outputs: Tree) -> Tally:
    return Tally(*(output.item() for output in jax.device_get(outputs)))


def _repeat(stage: Stage, precision: str) -> DeviceFunction:
    Carry = tuple[Sharded, tuple[jax.Array, jax.Array, jax.Array]]

    def chunk(state: Sharded, arguments: Tree) -> Carry:
        # Steps are counted from 0 here. Members then share the loop's condition, and vmap need not
        # select between two copies of the whole state in every step.
        (rows, constants), count, (key_data, lambda_, rate_scale, pace, first, loss_sum) = arguments
        key = jax.random.wrap_key_data(key_data)

        def unfinished(carry: Carry) -> jax.Array:
            _, (taken, _, finished) = carry
            return (taken < count) & ~finished

        def take_step(carry: Carry) -> Carry:
            state, (taken, loss_sum, _) = carry
            step = first + taken
            inputs = Inputs(rows, lambda_, rate_scale, jax.random.fold_in(key, step), step, constants, pace)
            with jax.default_matmul_precision(PRECISIONS[precision]):
                state, report = stage.step(state, inputs)
            return state, (taken + 1, loss_sum + report.loss, jnp.asarray(report.finished, bool))

        start = state, (jnp.int32(0), loss_sum, jnp.bool_(False))
        state, (taken, loss_sum, finished) = jax.lax.while_loop(unfinished, take_step, start)
        return state, (first + taken, loss_sum, finished)

    return chunk


def _vmapped(chunk: DeviceFunction) -> DeviceFunction:
    """Adds the member axis. It takes and gives lists, so that every member keeps arrays of its own."""

    def stack(trees: Sequence[Tree]) -> Tree:
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)

    def chunks(states: Sharded, arguments: Tree) -> tuple[Sharded, Tree]:
        rows, count, own = arguments
        (shared, local), outputs = jax.vmap(chunk, (0, (None, None, 0)))(
            Sharded(*map(stack, states)), (rows, count, stack(own))
        )
        shared, local, outputs = (
            [jax.tree.map(operator.itemgetter(member), tree) for member in range(len(own))]
            for tree in (shared, local, outputs)
        )
        return Sharded(shared, local), outputs

    return chunks
