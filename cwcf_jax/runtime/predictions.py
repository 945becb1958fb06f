"""What a policy made of the rows of a table."""

import dataclasses
from typing import Any, Self

import numpy as np

from cwcf_jax.problem.problem import Label
from cwcf_jax.runtime import targets
from cwcf_jax.runtime.rollout import Results
from cwcf_jax.runtime.saved import SavedPolicy


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """The outcome for each row, in the table's order.

    Attributes:
      label: [rows], the predicted classes, numbers or open answers (None where no answer was bought). Several
        numbers are [rows, numbers].
      cost: [rows], what the tests cost.
      tests: for each row, the names of the tests that were bought, in order.
      probabilities: [rows, classes], in the order of `classes`. For open answers, [rows, voters]: the chance that
        each of `Policy.voters` is right, or 0 if it was not asked.
      rounds: [rows], how many each took, for a policy that works in rounds.
      referred: [rows], for a policy that can refer. The label of a referred row is the best guess.
      reason: [rows], under a sensitivity floor: why a row that left its certified path was flagged, or None.
      value: [rows], the predicted number; a dict of such by name for several.
      interval: [rows, 2], its low and its high end; a dict of such by name for several.
      seconds: [rows], the listed time of the tests, if the price list has times.
      voter: [rows], for open answers: the column whose answer `label` is, or None.
      probability: [rows], for open answers: the chance that `label` is right.
    """

    label: np.ndarray
    cost: np.ndarray
    tests: list[tuple[str, ...]]
    probabilities: np.ndarray
    classes: tuple[Label, ...]
    rounds: np.ndarray | None = None
    referred: np.ndarray | None = None
    reason: np.ndarray | None = None
    value: Any = None
    interval: Any = None
    seconds: np.ndarray | None = None
    voter: np.ndarray | None = None
    probability: np.ndarray | None = None

    @classmethod
    def of(cls, saved: SavedPolicy, results: Results, setting: targets.Setting, answers: Any = None) -> Self:
        """`answers` is [rows, voters], the open answers as they were written."""
        problem = saved.problem
        names, first = [test.name for test in problem.tests], problem.terminal_count
        tests = [tuple(names[action - first] for action in row.tolist() if action >= first) for row in results.actions]
        return cls(
            cost=results.cost,
            tests=tests,
            rounds=results.rounds if problem.rounds else None,
            referred=problem.target.is_referred(results.prediction),
            reason=results.reasons,
            seconds=results.seconds,
            **targets.serving(saved).columns(results.prediction, results.probabilities, setting, answers),
        )

    def __len__(self) -> int:
        return len(self.label)

    def to_dict(self) -> dict[str, Any]:
        """Returns the columns that `cwcf predict` writes, ready for `pandas.DataFrame`."""
        columns = {"prediction": self.label} if self.value is None else number_columns(self.value, self.interval)
        columns |= {"cost": self.cost, "tests": ["; ".join(names) for names in self.tests]}
        optional = "rounds", "seconds", "referred", "reason", "voter", "probability"
        columns |= {name: column for name in optional if (column := getattr(self, name)) is not None}
        return columns | {f"probability_{label}": self.probabilities[:, n] for n, label in enumerate(self.classes)}


def number_columns(value: Any, interval: Any) -> dict[str, Any]:
    """Returns `prediction`, `low` and `high`. For several numbers, each ends in `_name`."""
    if not isinstance(value, dict):
        return {"prediction": value, "low": interval[:, 0], "high": interval[:, 1]}
    return {
        f"{title}_{name}": column
        for name in value
        for title, column in number_columns(value[name], interval[name]).items()
    }
