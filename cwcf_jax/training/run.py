"""A finished run."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cwcf_jax.data.dataset import Dataset
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.method import Task
from cwcf_jax.problem import scores
from cwcf_jax.problem.numbers import Numbers
from cwcf_jax.report import measures, page, rows
from cwcf_jax.runtime import targets
from cwcf_jax.runtime.policy import Policy
from cwcf_jax.runtime.predictions import number_columns
from cwcf_jax.training import verdict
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

    def report(self, path: str | os.PathLike[str], *, rows: bool = False, rivals: bool = True) -> None:
        """Writes the report, one HTML file that needs nothing else.

        With `rows` it shows some real test rows. Without `rivals` it fits no other model to compare the policy with.
        """
        dataset = self._with_test_rows("a report")
        page.write(
            Path(path).expanduser(),
            self.result,
            self.policy._saved,
            dataset,
            self._task,
            self._record,
            rows=rows,
            rivals=rivals,
        )

    @functools.cached_property
    def test_predictions(self) -> dict[str, list[Any]]:
        """The columns of test_predictions.csv: each row's number, label, prediction (none if referred) and cost.

        Numbers also have the `low` and `high` ends of their intervals.
        """
        dataset, record = self._with_test_rows("test_predictions"), self._record("test")
        saved, lambda_ = self.policy._saved, self.result["chosen"]["lambda"]
        found = rows.columns(dataset, record)
        if not isinstance(saved.problem.target, Numbers):
            return found
        assert record.belief is not None
        setting = targets.Setting(lambda_, lambda_, False)
        served = targets.serving(saved).columns(record.prediction, record.belief, setting, None)
        columns = number_columns(served["value"], served["interval"])
        return found | {name: column.tolist() for name, column in columns.items()}

    @property
    def chosen(self) -> dict[str, Any]:
        """The entry of `result["points"]` for the chosen λ."""
        return verdict.chosen_point(self.result)

    @property
    def warnings(self) -> list[str]:
        """What is wrong with the result: a missed promise, too few rows, or a policy that a guess beats."""
        return verdict.warnings(self.result)

    def __getstate__(self) -> dict[str, Any]:
        """A function that plays the rows holds compiled programs, so its outcomes take its place."""
        records = {split: self._record(split) for split in ("validation", "test") if split in self._dataset.splits}
        return vars(self) | {"_record": records.__getitem__}

    def __repr__(self) -> str:
        result, split = self.result, "test" if "test" in self.chosen else "validation"
        figures = (
            f"λ={self.chosen['lambda']:g}, {split} {measures.describe(self.chosen[split], result.get('loss', 'error'))}"
        )
        return f"<Run of {result['method']} on {result['dataset']}: {figures}>"

    def _with_test_rows(self, wanted: str) -> Dataset:
        if "test" not in self._dataset.splits:
            raise CwcfError(f"{wanted} needs test rows, and this run has test_split=False")
        return self._dataset
