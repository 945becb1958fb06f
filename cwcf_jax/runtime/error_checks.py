"""The monitor's comparison of errors, where labels may be known more often after some answers than after others."""

import numpy as np

from cwcf_jax.problem import text
from cwcf_jax.problem.problem import Problem
from cwcf_jax.runtime.checks import LEAST_RELATIVE_CHANGE, Check
from cwcf_jax.runtime.expectations import moments
from cwcf_jax.runtime.logged_cases import NO_LABEL
from cwcf_jax.runtime.replay import UNFINISHED
from cwcf_jax.runtime.significance import Moments, rise_p_value
from cwcf_jax.runtime.tallies import Tally

LEAST_LABELS = 10
MOST_UNLABELLED = 0.05  # the share of the cases whose answer may go without labels, for the errors of all to be known
UNEVEN = 1.5  # the ratio between two answers' shares of labelled cases, beyond which each answer is compared too


class Errors:
    """Weighs each labelled case by how many cases with its answer it stands for.

    Attributes:
      checks: of the errors of all cases, of the missed positives, and of the errors after each answer.
      notes: what could not be compared for want of labels.
      refusal: why labels that are there could not be used, if so.
    """

    def __init__(self, problem: Problem, tally: Tally) -> None:
        self._problem, self._expected = problem, tally.expected
        self.checks: list[Check] = []
        self.notes: list[str] = []
        self.refusal: str | None = None
        logged, replayed, truth, counts = np.array([(*key, count) for key, count in sorted(tally.outcomes.items())]).T
        has_label, answers = truth != NO_LABEL, problem.decision_costs.shape[1]
        cases, labels = (np.bincount(logged, among, answers) for among in (counts, counts * has_label))
        is_known = (labels > 0) & (labels >= np.minimum(LEAST_LABELS, cases / 2))
        if labels.sum() < LEAST_LABELS:
            self.notes.append(f"errors were not compared, since {labels.sum():.0f} lines have a label")
            return
        if tally.expected.errors[0] < LEAST_LABELS:
            self.notes.append("errors were not compared, since too few reference rows have a label")
            return
        first = truth[has_label][0]
        is_one_sided = (truth[has_label] == first).all() and labels.sum() < (1 - MOST_UNLABELLED) * cases.sum()
        if is_one_sided and labels[: len(problem.classes)].sum() - labels[first] >= LEAST_LABELS:
            self.refusal = f"every label is {problem.classes[first]!r}, so label the other cases of each answer too"
            return

        kept = has_label & is_known[logged]
        self._weights = (cases / np.maximum(labels, 1))[logged[kept]]
        self._counts, self._truth = counts[kept], truth[kept]
        # A case that was cut short has the benefit of the doubt: it counts as free of error.
        self._is_cut = replayed[kept] == UNFINISHED
        self._answer = np.where(self._is_cut, logged[kept], replayed[kept])
        self._confusion = np.zeros(problem.decision_costs.shape)
        for row, column, count in tally.expected.confusion:
            self._confusion[int(row), int(column)] = count

        is_whole = cases[~is_known].sum() <= MOST_UNLABELLED * cases.sum()
        if is_whole:
            self._compare_all()
        else:
            lacking = [self._name(answer) for answer in np.flatnonzero(~is_known & (cases > 0)).tolist()]
            self.notes.append(f"errors after {', '.join(lacking[:10])} were not compared, for want of labels")
        if not is_whole or self._weights.max() > UNEVEN * self._weights.min():
            for answer in np.flatnonzero(is_known).tolist():
                self._compare_answer(answer)
        if not self.checks:
            self.refusal = (
                "labels are known only after some answers, and too few reference rows give those answers' errors"
            )

    def _name(self, answer: int) -> str:
        classes = self._problem.classes
        return f"the answer {text.listing([classes[answer]])}" if answer < len(classes) else "a referral"

    @property
    def _measure(self) -> str:
        return "error rate" if self._problem.error_costs is None else "mean error cost"

    def _compare_all(self) -> None:
        problem = self._problem
        self._compare(self._measure, self._expected.errors, problem.decision_costs, np.ones(len(self._truth), bool))
        if (positive := problem.positive) is not None:
            is_missed = 1.0 - problem.classification.is_flagged(np.arange(problem.decision_costs.shape[1]))
            old = moments(is_missed, self._confusion[positive])
            self._compare(
                "missed positives", old, np.broadcast_to(is_missed, self._confusion.shape), self._truth == positive
            )

    def _compare_answer(self, answer: int) -> None:
        costs = self._problem.decision_costs
        old = moments(costs[:, answer], self._confusion[:, answer])
        self._compare(f"{self._measure} after {self._name(answer)}", old, costs, self._answer == answer)

    def _compare(self, name: str, old: Moments, costs: np.ndarray, among: np.ndarray) -> None:
        """Adds a check of the mean of `costs` [classes, answers] over some labelled cases. Only a rise is an alarm."""
        counts, weights = self._counts[among], self._weights[among]
        if min(old[0], counts.sum()) < LEAST_LABELS:
            return
        effective = counts * weights * (counts @ weights) / (counts @ weights**2) / self._expected.group_size
        new = moments((costs[self._truth, self._answer] * ~self._is_cut)[among], effective)
        before, after = old[1] / old[0], new[1] / new[0]
        seen = f"{after:.4g} in {counts.sum():,} labelled cases"
        is_large = after > (1 + LEAST_RELATIVE_CHANGE) * before
        self.checks.append(Check("errors", name, f"{before:.4g}", seen, rise_p_value(old, new, costs.max()), is_large))
