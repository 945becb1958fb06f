"""`gdfs`, `dime` and `aaco`: each trains once, and then offers the policies along its curve."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from cwcf_jax.methods import AUTO, Candidate, Context, Learner, Task, setting
from cwcf_jax.methods.masked.config import MaskedConfig, SequentialConfig
from cwcf_jax.models.masked import AACOModel

THRESHOLDS = np.geomspace(0.5, 16, 9)  # times the level of a λ
MOST_SEARCHED = 1_500_000  # sets × training rows
MOST_ROWS = 20_000  # that an `aaco` policy holds


class GDFS(SequentialConfig):
    """Greedy dynamic feature selection (Covert et al., 2023). Every case buys the same number of tests."""

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        """At the full rate, a long run kills most of the selector's units."""
        values = super().defaults(task, context)
        return values | {"learning_rate": min(values["learning_rate"], 17.5 / values["steps"])}

    def learner(self, task: Task) -> Learner:
        from cwcf_jax.methods.masked.gdfs import GDFSLearner

        return GDFSLearner(self, task)

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        model: Any = context.train(self)[0].model
        for count in range(self.horizon + 1):
            yield Candidate(dataclasses.replace(model, count=count), {"tests": count})


class DIME(SequentialConfig):
    """Buys the highest estimated information for the price, while that is above a threshold (Gadgil et al., 2024)."""

    def learner(self, task: Task) -> Learner:
        from cwcf_jax.methods.masked.dime import DIMELearner

        return DIMELearner(self, task)

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        model: Any = context.train(self)[0].model
        level = task.rules.mean_price / task.problem.error_weights(task.prior)[0]
        for lambda_ in task.lambdas:
            for threshold in (lambda_ * level * THRESHOLDS).tolist():
                yield Candidate(dataclasses.replace(model, threshold=threshold), {"threshold": threshold}, (lambda_,))


@dataclasses.dataclass(frozen=True, kw_only=True)
class AACO(MaskedConfig):
    """Judges sets of further tests on a case's nearest training rows (Valancius et al., 2024), which it holds."""

    neighbours: int = setting("Training rows on which a set of tests is judged.", 20, at_least=1)
    sets: int = setting("Random sets of tests that are judged at each step.", AUTO, at_least=1)
    price_weight: float = setting("A set's price counts as this × λ × price, in nats.", 3.0, at_least=0)

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        """Every row that is scored needs a search at each step, so a large table gets fewer sets."""
        return super().defaults(task, context) | {"sets": int(np.clip(MOST_SEARCHED // len(task.train), 100, 1000))}

    def learner(self, task: Task) -> Learner:
        from cwcf_jax.methods.masked.learner import MaskedLearner

        return MaskedLearner(self, task)

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        trained: Any = context.train(self)[0].model
        random, train, tests = np.random.default_rng(context.seed), task.train.head(MOST_ROWS), len(task.problem.tests)
        sizes = random.integers(1, min(tests, 10) + 1, (self.sets, 1))
        sets = random.random((self.sets, tests)).argsort(axis=1) < sizes
        unit, weights = task.problem.error_weights(task.prior)
        search = sets, self.neighbours, self.price_weight / unit
        yield Candidate(AACOModel(trained.predictor, train.values, train.labels, weights, *search))
