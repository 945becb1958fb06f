"""The expected utility of every test, as one compiled batch and as a plain loop over rows, tests and draws.

    python -m benchmarks.utility [--dataset=cube]

Both use the same untrained networks, and must agree. Prints JSON.
"""

import json
import sys
import time

import jax
import numpy as np

from cwcf_jax.cli import flags
from cwcf_jax.core.environment import Environment
from cwcf_jax.methods import Context, ExpectedUtility, Task
from cwcf_jax.methods.expected_utility.learner import UtilityLearner
from cwcf_jax.models import layers as dense
from cwcf_jax.models import utility as utility_model
from cwcf_jax.models.utility import Design, UtilityNetwork
from cwcf_jax.problem.rules import Rules
from cwcf_jax.training import loading
from cwcf_jax.training.config import RunConfig

ROWS, LOOPED_ROWS, REPEATS = 128, 4, 5


def plain_loop(rules: Rules, network: UtilityNetwork, design: Design, features: np.ndarray) -> np.ndarray:
    """For cases that have bought nothing, on data with no gaps."""

    def entropy(observation: np.ndarray) -> float:
        return float(utility_model.entropy(dense.apply(network.classifier, observation), design.class_weights))

    found, (mean, deviation, _) = np.zeros((len(features), len(rules.free))), utility_model.impute(network, features)
    for row, test in np.ndindex(found.shape):
        columns, after = rules.columns_of_test[test, : rules.column_counts[test]], []
        for normal in design.normal:
            observation = features[row].copy()
            observation[columns] = mean[row, columns] + deviation[row, columns] * normal[: len(columns)]
            observation[len(rules.problem.columns) + test] = 1
            after.append(entropy(observation))
        found[row, test] = entropy(features[row]) - np.mean(after)
    return found


def measure(run: RunConfig) -> dict[str, float]:
    run, dataset = loading.load(run, print)
    task = Task(Environment(dataset.problem), dataset.splits["train"], run.lambda_)
    method = UtilityLearner(ExpectedUtility().resolved(task, Context()), task)
    rules, network = task.env.rules, method.weights(method.init(jax.random.key(0)).shared)
    features = np.zeros((ROWS, dataset.problem.observation_size), np.float32)
    compiled = jax.jit(lambda own, seen: utility_model.utilities(rules, own, method.design, seen, jax.lax.map))
    batched, began = np.asarray(compiled(network, features)), time.perf_counter()
    for _ in range(REPEATS):
        compiled(network, features).block_until_ready()
    batch_seconds, began = (time.perf_counter() - began) / REPEATS / ROWS, time.perf_counter()
    looped = plain_loop(rules, jax.device_get(network), method.design, features[:LOOPED_ROWS])
    loop_seconds = (time.perf_counter() - began) / LOOPED_ROWS
    return {
        "compiled_rows_per_second": round(1 / batch_seconds),
        "loop_rows_per_second": round(1 / loop_seconds, 1),
        "speed_up": round(loop_seconds / batch_seconds, 1),
        "largest_difference": float(np.abs(looped - batched[:LOOPED_ROWS]).max()),
    }


if __name__ == "__main__":
    print(json.dumps(measure(RunConfig.from_flags({"dataset": "cube"} | flags.parse(sys.argv[1:], [RunConfig])))))
