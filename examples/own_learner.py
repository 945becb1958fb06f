"""A compiled learner of your own. It writes one update, and the run shards, checkpoints and evaluates it.

python examples/own_learner.py
cwcf sweep --workdir=runs/own --dataset=wine --method=examples.own_learner:Masked --seed=0,1 --vmap=2
"""

import dataclasses

import jax
import jax.numpy as jnp
import optax

import cwcf_jax as cwcf
from cwcf_jax import methods


@dataclasses.dataclass(frozen=True)
class ByWeight(cwcf.GreedyModel):
    """A linear classifier. It buys the test with the largest weights for its price, for as long as it is unsure."""

    traceable = True  # It uses only what NumPy and JAX arrays share, so its evaluations are compiled.

    kernel: jax.Array  # [features, classes]

    def predict(self, case: cwcf.Case) -> jax.Array:
        return case.features @ self.kernel

    def acquire(self, case: cwcf.Case, lambda_: float) -> jax.Array:
        xp, logits = case.values.__array_namespace__(), self.predict(case)
        doubt = 1 - 1 / xp.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1, keepdims=True)
        weight = self.kernel.std(axis=1)[case.rules.columns_of_test].max(axis=1)
        return doubt * weight[None] / weight.max() - 10 * lambda_ * case.prices


class MaskedLearner(methods.Learner):
    def __init__(self, method: "Masked", task: methods.Task) -> None:
        self.method, self.task = method, task

    def init(self, key: jax.Array) -> methods.Sharded:
        return methods.Sharded(jnp.zeros((self.task.problem.observation_size, len(self.task.problem.classes))))

    def step(self, state: methods.Sharded, inputs: methods.Inputs) -> tuple[methods.Sharded, methods.Report]:
        rules, rows = self.task.rules, inputs.rows

        def shard_loss(kernel: jax.Array, key: jax.Array) -> jax.Array:
            row_key, mask_key = jax.random.split(key)
            batch = jax.random.randint(row_key, (32,), 0, len(rows.labels))
            bought = jax.random.bernoulli(mask_key, 0.4, (32, len(rules.free))) | rules.free[None]
            logits = rules.features(rows.values[batch], bought) @ kernel
            return optax.softmax_cross_entropy(logits, jax.nn.one_hot(rows.labels[batch], logits.shape[1])).mean()

        keys = methods.shard_keys(inputs.key, self.method.shards)
        local = jax.value_and_grad(lambda kernel: jax.vmap(shard_loss, (None, 0))(kernel, keys).mean())(state.shared)
        loss, gradient = methods.mean_over_devices(local)
        return methods.Sharded(state.shared - self.method.learning_rate * gradient), methods.Report(loss)

    def weights(self, shared: jax.Array) -> jax.Array:
        return shared

    def model(self, weights: jax.Array) -> ByWeight:
        return ByWeight(weights)


@dataclasses.dataclass(frozen=True)
class Masked(methods.CompiledMethod):
    """Trains a linear classifier on rows with tests dropped at random."""

    spans_lambdas = True

    learning_rate: float = 0.1

    def learner(self, task: methods.Task) -> MaskedLearner:
        return MaskedLearner(self, task)


if __name__ == "__main__":
    cwcf.testing.check_method(Masked(steps=50))
    print(cwcf.train(dataset="wine", method=Masked(steps=300), lambda_=0.01))
