"""The monitor's comparison of errors, where labels may be known more often after some answers than after others."""

import math
from typing import Any

import numpy as np

from cwcf_jax.runtime import significance
from cwcf_jax.runtime.checks import LEAST_RATE_CHANGE, LEAST_RELATIVE_CHANGE, Check
from cwcf_jax.runtime.expectations import LEAST_LABELS
from cwcf_jax.runtime.gauges import Figure
from cwcf_jax.runtime.significance import Moments
from cwcf_jax.runtime.tallies import Tally

MOST_UNLABELLED = 0.05  # the share of the cases whose answer may go without labels, for the errors of all to be known
UNEVEN = 1.5  # the ratio between two answers' shares of labelled cases, beyond which each answer is compared too
BY_CHANCE = 0.01  # the p-value under which those shares count as different


class Errors:
    """Weighs each labelled case by how many cases with its answer it stands for. An answer is a bin of the first dial.

    Attributes:
      checks: of each figure over all cases, and of the loss after each answer.
      notes: what could not be compared for want of labels.
      refusal: why labels that are there could not be used, if so.
    """

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self.checks: list[Check] = []
        self.notes: list[str] = []
        self.refusal: str | None = None
        cases, labels = tally.logged, tally.labelled
        if labels.sum() < LEAST_LABELS:
            self.notes.append(f"errors were not compared, since {labels.sum():.0f} lines have a label")
            return
        if tally.expected.errors[0] < LEAST_LABELS:
            self.notes.append("errors were not compared, since too few reference rows have a label")
            return
        is_one_sided = len(tally.truths) == 1 and labels.sum() < (1 - MOST_UNLABELLED) * cases.sum()
        if is_one_sided and tally.wrong >= LEAST_LABELS:
            only = tally.gauge.target.classes[min(tally.truths)]
            self.refusal = f"every label is {only!r}, so label the other cases of each answer too"
            return

        is_known = (labels > 0) & (labels >= np.minimum(LEAST_LABELS, cases / 2))
        is_whole = cases[~is_known].sum() <= MOST_UNLABELLED * cases.sum()
        self._weights = is_known * cases / np.maximum(labels, 1)
        if not is_whole and significance.unevenness_p_value(labels, cases) > BY_CHANCE:
            # Labels that are spread thinly over many answers, but evenly, stand for all cases as they are.
            self._weights = np.ones(len(cases))
            self._compare_all()
            return
        if is_whole:
            self._compare_all()
        else:
            lacking = [self._name(answer) for answer in np.flatnonzero(~is_known & (cases > 0)).tolist()]
            self.notes.append(f"errors after {', '.join(lacking[:10])} were not compared, for want of labels")
        if not is_whole or self._weights.max() > UNEVEN * self._weights[is_known].min():
            for answer in np.flatnonzero(is_known).tolist():
                self._compare_answer(answer)
        if not self.checks:
            self.refusal = (
                "labels are known only after some answers, and too few reference rows give those answers' errors"
            )

    def _name(self, answer: int) -> str:
        return self._tally.gauge.dials[0].described(self._tally.edges[0], answer)

    def _compare_all(self) -> None:
        tally = self._tally
        stored = tally.expected.figures | {tally.gauge.figures[0].name: tally.expected.errors}
        for figure, sums in zip(tally.gauge.figures, tally.figures, strict=True):
            self._compare(figure, figure.promised or stored.get(figure.name), sums.sum(axis=1))

    def _compare_answer(self, answer: int) -> None:
        tally = self._tally
        loss = tally.gauge.figures[0]
        figure = loss._replace(name=f"{loss.name} after {self._name(answer)}")
        self._compare(figure, tally.expected.errors_after.get(str(answer)), tally.figures[0, :, answer])

    def _compare(self, figure: Figure, old: Moments | None, sums: np.ndarray) -> None:
        """Adds a check of a figure, whose moments `sums` [logged answers, 3] are those of some labelled cases."""
        counts, weights = sums[:, 0], self._weights
        count = counts[weights > 0].sum()
        if not old or min(old[0], count) < LEAST_LABELS:
            return
        before, after = old[1] / old[0], (weights @ sums[:, 1]) / (weights @ counts)
        # Kish's effective size, or less if the heavy cases are also those that vary most.
        squares = sums @ [after**2, -2 * after, 1] + 1e-12 * counts
        scale = min((weights @ one) / (weights**2 @ one) for one in (counts, squares))
        new: Any = weights @ sums * scale / self._tally.expected.group_size
        if figure.is_signed:
            if new[0] < LEAST_LABELS:
                return
            p_value = significance.change_p_value(old, new)
            least = LEAST_RELATIVE_CHANGE * math.sqrt(old[2] / old[0])
            is_large = not min(before, 0) - least <= after <= max(before, 0) + least
        else:
            p_value = significance.rise_p_value(old, new, figure.top)
            is_large = after - before > (LEAST_RELATIVE_CHANGE * before if not figure.promised else LEAST_RATE_CHANGE)
        expected = f"at most {before:.4g}, as promised" if figure.promised else f"{before:.4g}"
        seen = f"{after:.4g} in {count:,.0f} labelled cases"
        self.checks.append(Check("errors", figure.name, expected, seen, p_value, bool(is_large)))
