"""The bytes that the devices average in one update, counted in the traced step. Nothing is timed.

    python -m benchmarks.exchange --dataset=mnist --method=retrace

It takes the flags of `cwcf train`. Prints JSON.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import jax
import jax.extend.core
import numpy as np

from cwcf_jax.cli import flags, train
from cwcf_jax.core.environment import Environment, Rows
from cwcf_jax.core.sharding import AXIS
from cwcf_jax.methods.interface import Inputs, Registration, Task
from cwcf_jax.methods.registry import METHODS
from cwcf_jax.training import loading
from cwcf_jax.training import run as running
from cwcf_jax.training.config import RunConfig


def summed(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        if equation.primitive.name.startswith("psum"):
            yield from (variable.aval for variable in equation.invars)
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from summed(inner)


def size(arrays: Any) -> int:
    return sum(array.size * array.dtype.itemsize for array in arrays)


def measure(given: dict[str, Any]) -> dict[str, int]:
    run, dataset = loading.load(RunConfig.from_flags(given), lambda _: None)
    registration, rows = METHODS[run.method], dataset.splits["train"]
    assert isinstance(registration, Registration), "a search uses one device"
    task = Task(Environment(dataset.problem), rows, run.lambda_)
    method = registration.build(running.configure_method(run, dataset, given), task)
    state = jax.eval_shape(lambda key: method.init(key, len(rows)), jax.random.key(0))
    inputs: Any = Inputs(Rows.of(rows), *jax.device_put((np.float32(0.01), np.float32(1), jax.random.key(0), 0)))
    step = jax.make_jaxpr(method.stages[-1].step, axis_env=[(AXIS, 1)])(state, inputs)
    return {
        "bytes averaged in an update": size(summed(step.jaxpr)),
        "bytes of state on every device": size(jax.tree.leaves(state.shared)),
        "bytes of state spread over the shards": size(jax.tree.leaves(state.local)),
    }


if __name__ == "__main__":
    print(json.dumps(measure(flags.parse(sys.argv[1:], train.CONFIGS)), indent=2))
