"""The labels that were added to a log: their spellings, and whether having one depends on the policy's answer."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from cwcf_jax.data.tables import labels
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.errors import CwcfError

BY_CHANCE = 0.01  # the p-value under which the answers' shares of labels count as different
LEAST_LABELS = 5  # that can stand for the unlabelled cases with the same answer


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
    counts, share = np.bincount(answer_of, is_labelled), is_labelled.mean()
    statistic = ((counts - share * sizes) ** 2 / (share * (1 - share) * sizes)).sum()
    if special.chdtrc(len(names) - 1, statistic) > BY_CHANCE:
        return None
    for number in np.flatnonzero((counts < LEAST_LABELS) & (sizes - counts > np.maximum(counts, LEAST_LABELS))):
        raise TooFewLabels(
            f"{origin} has labels for only {counts[number]:.0f} of the {sizes[number]:,} cases that were "
            f"{names[number]}, and for {counts.sum() - counts[number]:,.0f} others, so its labelled cases are not "
            "typical; label a random sample of the cases with each answer"
        )
    inverse = sizes[answer_of[is_labelled]] / counts[answer_of[is_labelled]]
    return np.asarray(inverse / inverse.mean())
