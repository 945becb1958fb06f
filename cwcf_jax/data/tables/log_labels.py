"""The labels that were added to a log: their spellings, and whether having one depends on the policy's answer."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from cwcf_jax.data.tables import labels
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.errors import CwcfError
from cwcf_jax.runtime import logs, significance

BY_CHANCE = 0.01  # the p-value under which the answers' shares of labels count as different
LEAST_LABELS = 5  # that can stand for the unlabelled cases with the same answer
MOST_ANSWERS = 20  # that are told apart; the rarer ones count as one
BINS = 4  # of a number or a risk


class TooFewLabels(CwcfError):
    """Some answer's cases have next to no labels, so no weights can correct for them."""


def unified(cells: Cells, name: str, given: Sequence[Any], exact: bool) -> list[Any]:
    """Returns the labels with one value for each class that a table file's reading finds in them.

    Args:
      cells: the labels `given`, as the column `name` of a sheet that counts as a file.
    """
    classes = labels.classes_of(cells, name, exact)
    positions = labels.positions(cells, name, classes).tolist()
    commonest: dict[int, Any] = {}
    for (position, _, label), _ in collections.Counter(
        zip(positions, map(type, given), given, strict=True)
    ).most_common():
        commonest.setdefault(position, label)
    # JSON has types, so a class stays `true` or 0.5 where the lines agree on one.
    values = (
        commonest if len({*map(type, given)}) == 1 or {*map(type, given)} == {int, float} else dict(enumerate(classes))
    )
    return [values[position] for position in positions]


def answers_of(lines: Sequence[logs.Line], by_risk: bool) -> list[str]:
    """Returns what the policy did with each case, such as "called 'fraud'". Numbers and risks are told by their bin.

    Args:
      by_risk: whether the probability of two classes counts, and not only the likelier one.
    """
    answers = [_answer(line) for line in lines]
    common = dict(collections.Counter(answers).most_common(MOST_ANSWERS))
    answers = [answer if answer in common else "given a rare answer" for answer in answers]
    amounts = np.array([_amount(line, by_risk) for line in lines])
    if len(rows := np.flatnonzero(~np.isnan(amounts))):
        edges = np.quantile(amounts[rows], np.arange(1, BINS) / BINS)
        for row, number in zip(rows.tolist(), np.searchsorted(edges, amounts[rows]).tolist(), strict=True):
            answers[row] = f"in quarter {number + 1} by the policy's estimate"
    return answers


def _answer(line: logs.Line) -> str:
    if "voter" in line:
        return f"answered by {line['voter']!r}" if line["voter"] else "left without an answer"
    return "referred" if line.get("referred") else f"called {line['prediction']!r}"


def _amount(line: logs.Line, by_risk: bool) -> float:
    """Returns a line's first number, or its risk, or NaN."""
    chances = logs.parts_of(line.get("probabilities"))
    is_risk = by_risk and len(chances) == 2 and "voter" not in line
    amounts = logs.parts_of(line["prediction"]) if "interval" in line else chances[1:] * is_risk
    return amounts[0] if amounts and isinstance(amounts[0], float) else np.nan


def numbers(lines: Sequence[logs.Line]) -> tuple[str, ...]:
    """Returns the names of the numbers that the logged labels hold, if they hold several."""
    for given in (line.get(key) for key in ("prediction", "label") for line in lines):
        if isinstance(given, dict) and len(given) > 1:
            return tuple(given)
    return ()


def weights(answers: Sequence[str], is_labelled: np.ndarray, origin: str) -> np.ndarray | None:
    """Returns a weight for each labelled case, such that together they stand for all cases. None if they do as it is.

    A weight is the inverse of the share of labels among the cases with the same answer, scaled to a mean of 1.

    Args:
      answers: [cases], what the policy did with each, such as "called 'fraud'".
      is_labelled: [cases], boolean.
    """
    names, answer_of, sizes = np.unique(answers, return_inverse=True, return_counts=True)
    if len(names) < 2 or is_labelled.all() or not is_labelled.any():
        return None
    counts = np.bincount(answer_of, is_labelled)
    if significance.unevenness_p_value(counts, sizes) > BY_CHANCE:
        return None
    for number in np.flatnonzero((counts < LEAST_LABELS) & (sizes - counts > np.maximum(counts, LEAST_LABELS))):
        raise TooFewLabels(
            f"{origin} has labels for only {counts[number]:.0f} of the {sizes[number]:,} cases that were "
            f"{names[number]}, and for {counts.sum() - counts[number]:,.0f} others, so its labelled cases are not "
            "typical; label a random sample of the cases with each answer"
        )
    inverse = sizes[answer_of[is_labelled]] / counts[answer_of[is_labelled]]
    return np.asarray(inverse / inverse.mean())
