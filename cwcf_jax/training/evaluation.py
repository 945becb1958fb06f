"""Scoring models on the held-out rows. A model only chooses actions; the rules charge."""

import functools
from collections.abc import Callable

from cwcf_jax.core.environment import Environment
from cwcf_jax.core.rollout import CompiledRollout
from cwcf_jax.core.sharding import Tree
from cwcf_jax.data.dataset import Split
from cwcf_jax.methods.compiled import Learner
from cwcf_jax.models.model import Model
from cwcf_jax.problem import scores
from cwcf_jax.problem.rules import Rules
from cwcf_jax.runtime import rollout

Play = Callable[[str, float], scores.Record]  # from a split's name and a λ


def play(model: Model, rules: Rules, splits: dict[str, Split], split: str, lambda_: float) -> scores.Record:
    rows = splits[split]
    external = rows.external if rules.problem.has_external else None
    return rollout.run(model, rules, rows.values, lambda_, external=external).record(rows.labels)


class LearnerEvaluator:
    """Plays a learner's weights: compiled if its model is traceable, and otherwise under NumPy."""

    def __init__(self, env: Environment, learner: Learner, splits: dict[str, Split]) -> None:
        self._env, self._learner, self._splits = env, learner, splits

    @functools.cached_property
    def _compiled(self) -> CompiledRollout:
        return CompiledRollout(self._env, self._learner.model, self._splits)

    def __call__(
        self, weights: Tree, split: str, lambda_: float, between_calls: Callable[[], None] = lambda: None
    ) -> scores.Record:
        if (model := self._learner.model(weights)).traceable:
            return self._compiled(weights, split, lambda_, between_calls)
        between_calls()
        return play(model, self._env.rules, self._splits, split, lambda_)


class ScoredModel:
    """A model with its scores, each computed when it is first wanted."""

    def __init__(self, model: Model, rules: Rules, play: Play) -> None:
        self.model, self._problem, self._play = model, rules.problem, functools.lru_cache(maxsize=2)(play)
        self._scores: dict[tuple[str, float, bool], scores.Score] = {}

    def record(self, split: str, lambda_: float) -> scores.Record:
        record = self._play(split, lambda_ if self.model.uses_lambda else 0.0)
        return record._replace(logits=None) if self._problem.has_external else record  # A hand-over has no logits.

    def score(self, split: str, lambda_: float, *, full: bool = False) -> scores.Score:
        if (key := (split, lambda_, full)) not in self._scores:
            self._scores[key] = (scores.full_score if full else scores.score)(
                self._problem, self.record(split, lambda_), lambda_
            )
        return self._scores[key]
