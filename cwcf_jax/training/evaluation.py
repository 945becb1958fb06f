"""Scoring models on the held-out rows. A model only chooses actions; the rules charge."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from cwcf_jax.core.environment import Environment
from cwcf_jax.core.rollout import CompiledRollout
from cwcf_jax.core.sharding import Tree
from cwcf_jax.data.dataset import Split
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.compiled import CompiledMethod, Learner
from cwcf_jax.methods.method import Candidate
from cwcf_jax.models.guess import AtLambda
from cwcf_jax.models.model import Model
from cwcf_jax.problem import scores
from cwcf_jax.problem.rules import Rules
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.saved import over_stakes

LEAST_COMPILED_CELLS = 20_000  # of the validation rows; fewer are played before a compilation would end
LEAST_TIMED_ROWS = 256
DEPLOYED = "validation, by the deployed model"  # the name of a split
DEPLOYED_ROWS = 3000
SCORED_TRAINING_ROWS = 20_000  # the most on which the training reward is measured, where it steers the learning rate
SHOWN_TRAINING_ROWS = 500  # where it is only shown
MOST_KEPT_CELLS = 1_000_000  # of the outcomes that a model keeps, since selection and the report ask for them again
Play = Callable[[str, float], scores.Record]  # from a split's name and a λ


def deployed_rows(validation: Split) -> Split:
    """Returns the split `DEPLOYED`. It has no folds, so the deployed model plays it and not the held-out ones."""
    return dataclasses.replace(validation.head(DEPLOYED_ROWS), folds=None)


def scored_training_rows(validation: Split, method: CompiledMethod) -> int:
    steers = method.rate_decay != 1 and validation.folds is None
    return min(len(validation), SCORED_TRAINING_ROWS if steers else max(SHOWN_TRAINING_ROWS, len(validation) // 20))


def play(candidate: Candidate, rules: Rules, splits: dict[str, Split], split: str, lambda_: float) -> scores.Record:
    """Plays a split. Rows that were trained on and have a fold are played by the model that held it out."""
    return _play_rows(candidate, rules, splits[split], lambda_)


def _play_rows(candidate: Candidate, rules: Rules, rows: Split, lambda_: rollout.Lambda) -> scores.Record:
    def play_fold(fold: int, part: np.ndarray) -> scores.Record:
        return _play(candidate.held_out[fold], rules, rows.take(part), rollout.of_rows(lambda_, part))

    if rows.folds is None:
        return _play(candidate.model, rules, rows, lambda_)
    if len(candidate.held_out) <= rows.folds.max():
        raise CwcfError("cross-validation needs a `held_out` model for each fold, and this candidate lacks some")
    return _by_fold(rows, play_fold)


def _by_fold(rows: Split, play_fold: Callable[[int, np.ndarray], scores.Record]) -> scores.Record:
    assert rows.folds is not None
    parts = {fold: np.flatnonzero(rows.folds == fold) for fold in np.unique(rows.folds).tolist()}
    records = [play_fold(fold, part) for fold, part in parts.items()]
    return scores.joined(records, np.argsort(np.concatenate(list(parts.values()))))


def _play(model: Model, rules: Rules, rows: Split, lambda_: rollout.Lambda) -> scores.Record:
    external = rows.external if rules.problem.has_external else None
    each = lambda_ if rows.stakes is None else over_stakes(lambda_, rows.stakes)
    results = rollout.run(model, rules, rows.values, each, external=external)
    weights = rows.weights if rows.propensities is None else rows.weights_of(results.purchases(rules.problem))
    return results.record(rows.labels, weights, rows.stakes)


def is_accelerated() -> bool:
    return jax.default_backend() != "cpu"


class LearnerEvaluator:
    """Plays a learner's weights: compiled if its model is traceable and the rows are many, or else under NumPy."""

    def __init__(self, env: Environment, learner: Learner, splits: dict[str, Split]) -> None:
        self._env, self._learner, self._splits = env, learner, splits
        self._of_folds: dict[int, CompiledRollout] = {}

    @functools.cached_property
    def _compiled(self) -> CompiledRollout:
        return CompiledRollout(self._env, self._learner.model, self._splits)

    def __call__(
        self, weights: Tree, split: str, lambda_: float, between_calls: Callable[[], None] = lambda: None
    ) -> scores.Record:
        model, rows = self._learner.model(weights), self._splits[split]
        if not self._compiles(model):
            between_calls()
            candidate = Candidate(model, held_out=self._learner.held_out(weights))
            return play(candidate, self._env.rules, self._splits, split, lambda_)
        if rows.folds is None:
            return self._compiled(weights, split, lambda_, between_calls)

        def play_fold(fold: int, part: np.ndarray) -> scores.Record:
            if fold not in self._of_folds:
                self._of_folds[fold] = CompiledRollout(
                    self._env, lambda weights: self._learner.held_out(weights)[fold], {split: rows.take(part)}
                )
            return self._of_folds[fold](weights, split, lambda_, between_calls)

        return _by_fold(rows, play_fold)

    def at_each(
        self, weights: Tree, split: str, lambdas: Sequence[float], between_calls: Callable[[], None]
    ) -> dict[float, scores.Record]:
        """Plays a split at several λ. Few rows go through the model once for all of them, to spare NumPy's calls."""
        model, rows = self._learner.model(weights), self._splits[split]
        if self._compiles(model) or not model.lambda_range() or len(rows) > rollout.BATCH_ROWS:
            return {lambda_: self(weights, split, lambda_, between_calls) for lambda_ in lambdas}
        between_calls()
        candidate = Candidate(model, held_out=self._learner.held_out(weights))
        repeated = rows.take(np.tile(np.arange(len(rows)), len(lambdas)))
        record = _play_rows(candidate, self._env.rules, repeated, np.repeat(lambdas, len(rows)))
        parts = np.arange(len(repeated)).reshape(len(lambdas), -1)
        return {lambda_: scores.joined([record], part) for lambda_, part in zip(lambdas, parts, strict=True)}

    def seconds_per_row(self, weights: Tree, lambda_: float, clock: Callable[[], float]) -> tuple[float, float]:
        """Returns how long an episode takes here, and under NumPy, from a sample of the validation rows."""
        model, validation = self._learner.model(weights), self._splits["validation"]
        # A sample that is a small part of the rows keeps the timing short even for a slow model.
        rows = validation.head(min(max(len(validation) // 10, LEAST_TIMED_ROWS), rollout.BATCH_ROWS))
        began = clock()
        _play(model, self._env.rules, rows, lambda_)
        under_numpy = (clock() - began) / len(rows)
        if not self._compiles(model):
            return under_numpy, under_numpy
        self._compiled(weights, "validation", lambda_, most=1)  # The first call compiles.
        began = clock()
        played = self._compiled(weights, "validation", lambda_, most=self._compiled.timed_rows)
        return (clock() - began) / len(played.labels), under_numpy

    def _compiles(self, model: Model) -> bool:
        validation = self._splits["validation"]
        if not model.traceable or validation.stakes is not None or validation.propensities is not None:
            return False
        if validation.folds is None:
            return validation.values.size >= LEAST_COMPILED_CELLS
        # Each held-out model is a program of its own. A CPU would play its fold sooner than it compiled that.
        return is_accelerated() and validation.values.size >= LEAST_COMPILED_CELLS * (validation.folds.max() + 1)


class ScoredModel:
    """A model with its scores, each computed when it is first wanted.

    It keeps its last two records, and more if it is told that its `longest` split is short.
    """

    def __init__(
        self,
        model: Model,
        rules: Rules,
        play: Play,
        is_out_of_fold: bool = False,
        held_out: Sequence[Model] = (),
        longest: int = MOST_KEPT_CELLS,
    ) -> None:
        kept = max(MOST_KEPT_CELLS // (longest * (rules.problem.target.head_size + 2)), 2)
        self.held_out = held_out
        self._is_out_of_fold = is_out_of_fold
        self.model, self._problem, self._play = model, rules.problem, functools.lru_cache(maxsize=kept)(play)
        self._scores: dict[tuple[str, float], tuple[scores.Score, scores.Score]] = {}
        self._rules = rules
        self._pinned: dict[float, ScoredModel] = {}

    def at(self, lambda_: float) -> "ScoredModel":
        """Returns the model that makes this λ's purchases at every λ."""
        if not self.model.uses_lambda:
            return self
        if lambda_ not in self._pinned:
            model = AtLambda(self.model, lambda_)
            self._pinned[lambda_] = ScoredModel(
                model, self._rules, lambda split, _: self._play(split, lambda_), self._is_out_of_fold
            )
        return self._pinned[lambda_]

    def recalibrated(self, model: Model) -> "ScoredModel":
        """Returns the scores of a model that acts as this one does, with other probabilities for the same logits."""
        if model is self.model:
            return self

        def play(split: str, lambda_: float) -> scores.Record:
            record = self._play(split, lambda_)
            belief = None if record.logits is None else model.belief(record.logits)
            return record if belief is None else record._replace(belief=belief)

        return ScoredModel(model, self._rules, play, self._is_out_of_fold, self.held_out)

    def deployed(self, lambda_: float) -> scores.Score:
        """Returns the score of the model itself on validation rows, which under cross-validation it has seen."""
        return self.score(DEPLOYED if self._is_out_of_fold else "validation", lambda_, full=True)

    def record(self, split: str, lambda_: float) -> scores.Record:
        record = self._play(split, lambda_ if self.model.uses_lambda else 0.0)
        return record._replace(logits=None) if self._problem.has_external else record  # A hand-over has no logits.

    def score(self, split: str, lambda_: float, *, full: bool = False) -> scores.Score:
        if (key := (split, lambda_)) not in self._scores:
            record = self.record(split, lambda_)
            self._scores[key] = (
                scores.score(self._problem, record, lambda_),
                scores.full_score(self._problem, record, lambda_),
            )
        return self._scores[key][full]

    def outlook(self, lambda_: float) -> scores.Score:
        """Returns the validation score by which a λ is chosen.

        Out-of-fold rows are few, so their error is smoothed by the risk that the models state. And those are not the
        model that is deployed, which may spend more, as it buys a test for all cases that only some of them buy.
        """
        found = self.score("validation", lambda_, full=True)
        if not self._is_out_of_fold or (record := self.record("validation", lambda_)).logits is None:
            return found
        target = self._problem.target
        stated = record.at_stakes(target.risks(target.belief(record.logits)).min(axis=1))
        error = (scores.softened_objective(self._problem, record, 0.0) + record.mean(stated)) / 2
        dearer = max(found, self.deployed(lambda_), key=lambda score: score["mean_cost"])
        return found | {"error_cost": error, "mean_cost": dearer["mean_cost"], "mean_cost_se": dearer["mean_cost_se"]}
