"""Expected utility (Shim et al., 2018, appendix C), under NumPy or JAX: buy what should lower the entropy most."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from cwcf_jax.models import layers as dense
from cwcf_jax.models.layers import Layers, log_softmax, relu, sigmoid
from cwcf_jax.models.model import GreedyModel
from cwcf_jax.models.serialisation import Stored
from cwcf_jax.problem.rules import Array, Case, Rules

CHUNK_FLOATS = 1 << 21  # in one chunk's hidden layer
LEAST_DEVIATION = 0.05  # or a column with few values would take all of the loss


class UtilityNetwork(NamedTuple):
    classifier: Layers
    imputers: Layers  # a shared hidden layer, and then each column's own, side by side
    head_kernel: Array  # [columns, units, 3]: the mean, the deviation and the logit of a gap
    head_bias: Array  # [columns, 3]


class Design(NamedTuple):
    """What is fixed before training. Every case gets the same draws, so a policy is deterministic."""

    normal: np.ndarray  # [samples, widest panel]
    uniform: np.ndarray  # [samples, widest panel]: a draw is a gap if this is below its probability
    class_weights: np.ndarray  # [classes]: the relative cost of missing each
    nats_per_lambda: np.ndarray  # []: a test is bought if its utility per price exceeds λ times this


def impute(network: UtilityNetwork, features: Array) -> tuple[Array, Array, Array]:
    """[cases, columns] each: the mean and deviation of every column's Gaussian, and the logit of a gap."""
    xp = features.__array_namespace__()
    hidden = relu(dense.apply(network.imputers, features)).reshape(len(features), *network.head_kernel.shape[:2])
    outputs = (hidden[..., None] * network.head_kernel[None]).sum(axis=2) + network.head_bias[None]
    return outputs[..., 0], LEAST_DEVIATION + xp.logaddexp(outputs[..., 1], 0), outputs[..., 2]


def entropy(logits: Array, class_weights: np.ndarray) -> Array:
    """Shannon's, under 0/1 errors. Otherwise the classes that are costly to miss weigh more."""
    weights = class_weights.reshape(*[1] * (logits.ndim - 1), -1)
    return -(dense.softmax(logits) * weights * log_softmax(logits + np.log(weights))).sum(axis=-1)


def in_turn(function: Callable[[Array], Array], chunks: np.ndarray) -> np.ndarray:
    return np.stack([function(chunk) for chunk in chunks])


def utilities(
    rules: Rules, network: UtilityNetwork, design: Design, features: Array, each: Callable = in_turn
) -> Array:
    """[cases, tests]: the expected fall in entropy. `each` maps over chunks of tests, which bounds the memory."""
    xp, count, problem = features.__array_namespace__(), len(features), rules.problem
    mean, deviation, gap_logit = impute(network, features)
    gap_chance = features[:, -len(problem.columns) :] if rules.gaps_are_known else sigmoid(gap_logit) * problem.has_gaps

    def entropy_after(tests: Array) -> Array:
        columns = xp.asarray(rules.columns_of_test)[tests]
        drawn = mean[:, columns][:, :, None] + deviation[:, columns][:, :, None] * design.normal[None, None]
        drawn = xp.where(design.uniform[None, None] < gap_chance[:, columns][:, :, None], xp.nan, drawn)
        logits = dense.after_buying(network.classifier, rules, features, tests, drawn)
        return entropy(logits, design.class_weights).mean(axis=2).T

    tests = len(problem.tests)
    floats = count * tests * design.normal.size * len(network.classifier[0][1])
    chunk_count = min(-(-floats // CHUNK_FLOATS), tests)
    chunks = np.resize(np.arange(tests), (chunk_count, -(-tests // chunk_count)))
    after = each(entropy_after, chunks).reshape(-1, count)[:tests].T
    return entropy(dense.apply(network.classifier, features), design.class_weights)[:, None] - after


@dataclasses.dataclass(frozen=True, eq=False)
class UtilityModel(GreedyModel):
    kind = "expected_utility"
    traceable = True

    network: UtilityNetwork
    design: Design
    each: Callable = in_turn  # `jax.lax.map` in a compiled program

    def predict(self, case: Case) -> Array:
        return dense.apply(self.network.classifier, case.features)

    def acquire(self, case: Case, lambda_: Array) -> Array:
        """Returns how far each test's utility per price exceeds the threshold that λ sets."""
        xp, rules = case.seen.__array_namespace__(), case.rules
        prices = xp.maximum(case.prices, rules.money(1)).astype(xp.float32)
        ratios = utilities(rules, self.network, self.design, case.features, self.each) / prices
        return ratios - xp.float32(lambda_) * self.design.nats_per_lambda

    def to_stored(self) -> Stored:
        classifier, imputers, head_kernel, head_bias = self.network
        arrays = dense.to_arrays(classifier, "class_") | dense.to_arrays(imputers, "imputer_") | self.design._asdict()
        return {}, arrays | {"head_kernel": head_kernel, "head_bias": head_bias}

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        layers = dense.from_arrays(arrays, "class_"), dense.from_arrays(arrays, "imputer_")
        network = UtilityNetwork(*layers, arrays["head_kernel"], arrays["head_bias"])
        return cls(network, Design(*(arrays[name] for name in Design._fields)))
