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

from benchmarks.updates import configured
from cwcf_jax.cli import train
from cwcf_jax.core.environment import Rows
from cwcf_jax.core.sharding import AXIS
from cwcf_jax.methods import Inputs


def summed(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        if equation.primitive.name.startswith("psum"):
            yield from (variable.aval for variable in equation.invars)
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from summed(inner)


def size(arrays: Any) -> int:
    return sum(array.size * array.dtype.itemsize for array in arrays)


def measure(given: dict[str, Any]) -> dict[str, int]:
    _, method, task = configured(given)
    learner, rows = method.learner(task), task.train
    state = learner.init(jax.random.key(0))
    inputs: Any = Inputs(
        Rows.of(rows), *jax.device_put((np.float32(0.01), np.float32(1), jax.random.key(0), 0, learner.constants))
    )
    step = jax.make_jaxpr(learner.step, axis_env=[(AXIS, 1)])(state, inputs)
    return {
        "bytes averaged in an update": size(summed(step.jaxpr)),
        "bytes of state on every device": size(jax.tree.leaves(state.shared)),
        "bytes of state spread over the shards": size(jax.tree.leaves(state.local)),
    }


if __name__ == "__main__":
    print(json.dumps(measure(train.parse(sys.argv[1:])), indent=2))
