"""What a policy made of the rows of a table."""

import dataclasses
from typing import Any, Self

import numpy as np

from cwcf_jax.problem.problem import Label, Problem
from cwcf_jax.runtime.rollout import Results


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """The outcome for each row, in the table's order.

    Attributes:
      label: [rows], the predicted classes.
      cost: [rows], what the tests cost.
      tests: for each row, the names of the tests that were bought, in order.
      probabilities: [rows, classes], in the order of `classes`.
      rounds: [rows], how many each took, for a policy that works in rounds.
      referred: [rows], for a policy that can refer. The label of a referred row is the best guess.
      reason: [rows], under a sensitivity floor: why a row that left its certified path was flagged, or None.
    """

    label: np.ndarray
    cost: np.ndarray
    tests: list[tuple[str, ...]]
    probabilities: np.ndarray
    classes: tuple[Label, ...]
    rounds: np.ndarray | None = None
    referred: np.ndarray | None = None
    reason: np.ndarray | None = None

    @classmethod
    def of(cls, problem: Problem, results: Results) -> Self:
        names, first = [test.name for test in problem.tests], problem.terminal_count
        tests = [tuple(names[action - first] for action in row.tolist() if action >= first) for row in results.actions]
        target = problem.target
        labels = target.answers(results.prediction, results.probabilities)
        is_mixed = len(set(map(type, target.classes))) > 1
        return cls(
            label=np.array(labels, object if is_mixed else np.array([*target.classes, *labels[:1]]).dtype),
            cost=results.cost,
            tests=tests,
            probabilities=results.probabilities,
            classes=target.classes,
            rounds=results.rounds if problem.rounds else None,
            referred=target.is_referred(results.prediction),
            reason=results.reasons,
        )

    def __len__(self) -> int:
        return len(self.label)

    def to_dict(self) -> dict[str, Any]:
        """Returns the columns that `cwcf predict` writes, ready for `pandas.DataFrame`."""
        columns = {"prediction": self.label, "cost": self.cost, "tests": ["; ".join(names) for names in self.tests]}
        optional = {"rounds": self.rounds, "referred": self.referred, "reason": self.reason}
        columns |= {name: column for name, column in optional.items() if column is not None}
        return columns | {f"probability_{label}": self.probabilities[:, n] for n, label in enumerate(self.classes)}
