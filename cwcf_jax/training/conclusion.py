"""After training: choose a λ on the validation rows, and only then look at the test rows."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from cwcf_jax import files
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.problem.scores import Score
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.training import trade_off
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.evaluation import Evaluator, ModelEvaluator, Outcomes
from cwcf_jax.training.schedule import Record

Job = tuple[float, ...]  # the values of λ that one model is trained for


@dataclasses.dataclass(frozen=True)
class Trained:
    """What a trainer hands on."""

    policy: SavedPolicy
    evaluator: Evaluator | ModelEvaluator
    weights: dict[Job, Any]
    points: list[dict[str, Any]]  # for each λ, how its training went
    history: list[Record]
    updates: int
    seconds: float

    def job(self, lambda_: float) -> Job:
        return next(job for job in self.weights if min(job) <= lambda_ <= max(job))

    def outcomes(self, split: str, lambda_: float) -> Outcomes:
        return self.evaluator.outcomes(self.weights[self.job(lambda_)], split, lambda_)


class Conclusion:
    def __init__(self, run: RunConfig, trained: Trained) -> None:
        self._trained = trained
        self._played = functools.lru_cache(maxsize=2)(trained.outcomes)
        self._score = functools.cache(self._full_score)
        validate = functools.partial(self._score, "validation")
        self._choice = trade_off.choose(validate, run.lambda_, len(trained.weights) == 1, run.mean_budget)
        self._mean_budget = run.mean_budget
        self.policy = dataclasses.replace(trained.policy, chosen_lambda=self._choice.lambda_)

    def points(self, splits: tuple[str, ...]) -> list[dict[str, Any]]:
        """One for each listed λ, and one more if the choice fell between them."""
        points, chosen = list(self._trained.points), self._choice.lambda_
        if all(point["lambda"] != chosen for point in points):
            points = sorted([*points, points[0] | {"lambda": chosen}], key=lambda point: point["lambda"])
        return [point | {split: self._score(split, point["lambda"]) for split in splits} for point in points]

    def chosen(self) -> dict[str, Any]:
        choice = self._choice
        budget = {} if self._mean_budget is None else {"mean_budget": self._mean_budget, "met": choice.mean_budget_met}
        return {"lambda": choice.lambda_, "reason": choice.reason} | budget

    def write_test_rows(self, path: Path, dataset: Dataset) -> None:
        split, classes = dataset.splits["test"], dataset.problem.classes
        record = self._trained.evaluator.record(self._outcomes("test", self._choice.lambda_), "test")
        rows = zip(
            dataset.row_numbers[split.source_rows].tolist(),
            (classes[label] for label in record.labels),
            (classes[label] for label in record.prediction),
            record.cost.tolist(),
            strict=True,
        )
        files.write_csv(path, ("row", "label", "prediction", "cost"), rows)

    def _outcomes(self, split: str, lambda_: float) -> Outcomes:
        is_search = isinstance(self._trained.evaluator, ModelEvaluator)  # whose candidates act the same at any λ
        return self._played(split, self._trained.job(lambda_)[0] if is_search else lambda_)

    def _full_score(self, split: str, lambda_: float) -> Score:
        return self._trained.evaluator.full_score(self._outcomes(split, lambda_), split, lambda_)
