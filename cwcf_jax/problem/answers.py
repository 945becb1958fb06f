"""Open answers: every case has answers of its own, and the policy returns one of those that it bought."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from cwcf_jax.problem.constraints import Array
from cwcf_jax.problem.scores import Record, Score, standard_error
from cwcf_jax.problem.target import Target

if TYPE_CHECKING:
    from cwcf_jax.problem.rules import Case


@dataclasses.dataclass(frozen=True)
class OpenAnswers(Target):
    """A label is [voters], 1 for each that is right. A belief is the chance of that, and 0 for one that is not known.

    Ending and prediction 0 give no answer, and n gives that of the nth voter.

    Attributes:
      voters: the columns that hold answers, each a `votes.Answers`.
    """

    name = "open answers"

    voters: tuple[str, ...]

    @property
    def head_size(self) -> int:
        return len(self.voters)

    @property
    def ending_count(self) -> int:
        return 1 + len(self.voters)

    def prior(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return np.zeros(len(self.voters))

    def risks(self, belief: Array) -> Array:
        return 1 - belief.__array_namespace__().concat([0 * belief[..., :1], belief], axis=-1)

    def legal_endings(self, case: "Case") -> Array:
        xp, columns = case.xp, np.array([case.rules.problem.columns.index(name) for name in self.voters])
        has_answered = case.known[..., columns] & ~xp.isnan(case.values[..., columns])
        return xp.concat([xp.ones((*case.seen.shape[:-1], 1), dtype=bool), has_answered], axis=-1)

    def prediction(self, ending: np.ndarray, belief: np.ndarray) -> np.ndarray:
        return ending

    def errors(self, record: Record) -> np.ndarray:
        right = np.pad(record.labels, ((0, 0), (1, 0)))
        return np.asarray(1 - right[np.arange(len(right)), record.prediction], np.float64)

    def answers(self, prediction: np.ndarray, belief: np.ndarray | None = None) -> list[Any]:
        """Returns whose answer each prediction is, or None. For labels, it joins the voters that are right."""
        if prediction.ndim == 2:
            return ["; ".join(np.array(self.voters, object)[row > 0]) for row in prediction]
        return [(None, *self.voters)[one] for one in prediction.tolist()]

    def scores(self, record: Record, full: bool) -> Score:
        right = 1 - self.errors(record)
        return {"accuracy": record.mean(right)} | (
            {"accuracy_se": standard_error(right, record.weights)} if full else {}
        )
