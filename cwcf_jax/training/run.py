"""A finished run."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cwcf_jax.data.dataset import Dataset
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.method import Task
from cwcf_jax.problem import scores
from cwcf_jax.report import page
from cwcf_jax.runtime.policy import Policy
from cwcf_jax.training.schedule import Record


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `train` returns.

    Attributes:
      policy: the trained policy, with the chosen λ as its default.
      result: what result.json holds: each λ's validation and test scores under `points`, and the `chosen` λ.
      history: the evaluations during training, as in metrics.jsonl.
      workdir: the run's folder, if it has one.
    """

    policy: Policy
    result: dict[str, Any]
    history: list[Record]
    workdir: Path | None
    _dataset: Dataset
    _task: Task
    _record: Callable[[str], scores.Record]  # of a split, at the chosen λ

    def plot(self) -> Any:
        """Returns a Matplotlib figure of spend against quality on the test rows, with both ends of the trade-off."""
        return page.curve(self.result, self._with_test_rows("a plot"))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Writes the report, one HTML file that needs nothing else."""
        dataset = self._with_test_rows("a report")
        page.write(Path(path).expanduser(), self.result, self.policy._saved, dataset, self._task, self._record)

    @functools.cached_property
    def test_predictions(self) -> dict[str, list[Any]]:
        """The columns of test_predictions.csv: each row's number, label, prediction (none if referred) and cost."""
        dataset, record = self._with_test_rows("test_predictions"), self._record("test")
        return {
            "row": dataset.row_numbers[dataset.splits["test"].source_rows].tolist(),
            "label": [dataset.problem.classes[label] for label in record.labels],
            "prediction": [(*dataset.problem.classes, None)[label] for label in record.prediction],
            "cost": record.cost.tolist(),
        }

    @property
    def chosen(self) -> dict[str, Any]:
        """The entry of `result["points"]` for the chosen λ."""
        return next(point for point in self.result["points"] if point["lambda"] == self.result["chosen"]["lambda"])

    @property
    def warnings(self) -> list[str]:
        """What is wrong with the result: a mean budget or a floor that was missed, or a policy that a guess beats."""
        choice, point, found = self.result["chosen"], self.chosen, []
        if choice.get("met") is False:
            found.append(choice["reason"])
        elif point.get("test", point["validation"])["mean_cost"] > choice.get("mean_budget", math.inf):
            found.append("the mean budget held on the validation rows, but the test rows spent more")
        guess, own = self.result.get("ends", {}).get("guess", {}).get("validation"), point["validation"]["objective"]
        advice = "Try a lower --lambda, more --steps or another --method"
        if point.get("guess"):
            found.append(
                f"at λ={point['lambda']:g} a constant guess beat what was learned, and takes its place. {advice}"
            )
        # A gap within a standard error of the guess's score may be chance.
        elif guess and "sensitivity" not in choice and own > guess["objective"] + guess["error_cost_se"]:
            found.append(
                f"at λ={point['lambda']:g} the validation objective is {own:.4f}, and a constant guess that buys "
                f"nothing has {guess['objective']:.4f}. {advice}"
            )
        return found

    def __repr__(self) -> str:
        result, split = self.result, "test" if "test" in self.chosen else "validation"
        figures = f"λ={self.chosen['lambda']:g}, {split} {scores.describe(self.chosen[split])}"
        return f"<Run of {result['method']} on {result['dataset']}: {figures}>"

    def _with_test_rows(self, wanted: str) -> Dataset:
        if "test" not in self._dataset.splits:
            raise CwcfError(f"{wanted} needs test rows, and this run has test_split=False")
        return self._dataset
