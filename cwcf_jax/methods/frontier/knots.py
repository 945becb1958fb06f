"""Where each column's embedding may bend."""

from typing import NamedTuple

import numpy as np
from scipy import special

from cwcf_jax.methods import LEAST_SHARED, Task
from cwcf_jax.models.frontier.ballot import Ballot

MOST_ROWS = 20_000
TAIL = 0.01  # the share of rows beyond each outer knot, so that one outlier cannot stretch a bin
MOST_CLIFFS = 2
CLIFF_SHARE = 0.25  # of a column's usual range of ranks, added at each cliff
FALSE_CLIFFS = 1e-3  # the chance that a column of noise is given one
MOST_VOTED_CLASSES = 16  # Of more, a voter errs too seldom in each for an embedding of its own.
MOST_CLASSES = 50  # beyond which no cliffs are sought


class Columns(NamedTuple):
    """How each column is embedded."""

    knots: np.ndarray  # [columns, bins + 1]
    distinct: np.ndarray  # [columns]: the count of its values
    is_nominal: np.ndarray  # [columns]: whether each knot has an embedding of its own
    is_ordered: np.ndarray  # [columns]: whether a value near it means much the same, so that it may be jittered

    def padded(self, count: int) -> "Columns":
        return Columns(*(field[np.minimum(np.arange(count), len(field) - 1)] for field in self))


def of(task: Task, bins: int, ballot: Ballot | None) -> Columns:
    values, labels = task.train.values, task.train.labels
    if labels.ndim > 1:
        labels = (labels[:, 0] > np.median(labels[:, 0])).astype(int)
    edges, distinct = fit(values, labels, bins)
    is_nominal, counts = np.zeros(len(edges), bool), task.category_counts
    for column, count in enumerate(() if counts is None else counts.tolist()):
        if count and (own := of_categories(values[:, column], count, bins)) is not None:
            edges[column], is_nominal[column] = own, True
    if ballot:
        # Where there is room, each class that a voter names has a knot. Otherwise only an abstention differs.
        has_room = not ballot.is_anonymous and len(task.problem.classes) <= min(bins, MOST_VOTED_CLASSES)
        codes = np.arange(bins + 1) - 1 if has_room else np.linspace(-1, 0, bins + 1)
        edges[ballot.columns] = codes / ballot.units[:, None]
        distinct[ballot.columns], is_nominal[ballot.columns] = 2, has_room
    return Columns(edges, distinct, is_nominal, ~is_nominal & ~np.isin(np.arange(len(edges)), task.voters))


def fit(values: np.ndarray, labels: np.ndarray | None, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Rising knots [columns, bins + 1] at even quantiles, and each column's count of distinct values.

    A repeated value counts for no more than one bin's rows. Otherwise the black of an image, or the zero of a count,
    would take most of the knots. A cliff in the `labels` gets several to itself, so that an embedding can follow it.
    No knot rests on a value that few rows have.
    """
    stride = -(-len(values) // MOST_ROWS)
    sample = np.ascontiguousarray(values[::stride].T)
    labels = labels[::stride] if labels is not None and bins >= 8 and labels.max() < MOST_CLASSES else None
    knots, distinct_counts = np.zeros((len(sample), bins + 1), np.float32), np.zeros(len(sample), np.int32)
    for number, column in enumerate(sample):
        known = ~np.isnan(column)
        distinct, counts = np.unique(column[known], return_counts=True)
        distinct_counts[number] = len(distinct)
        if len(distinct) < 2 or counts.sum() < LEAST_SHARED:
            knots[number] = distinct[counts >= LEAST_SHARED].sum() + np.linspace(0, 1, bins + 1)
            continue
        weights = np.minimum(counts, max(counts.sum() / max(bins, 8), 1))
        ranks = np.cumsum(weights) - weights / 2
        found = []
        if labels is not None and len(distinct) > 2:
            found = cliffs(labels[known][np.argsort(column[known], kind="stable")], np.cumsum(counts)[:-1])
        for cliff in found:
            ranks[cliff + 1 :] += CLIFF_SHARE * weights.sum()
        wanted = ranks[0] + np.linspace(TAIL, 1 - TAIL, bins + 1) * np.ptp(ranks)
        knots[number] = np.interp(wanted, ranks, _blurred(distinct, counts, found))
    return knots, distinct_counts


def _blurred(distinct: np.ndarray, counts: np.ndarray, borders: list[int]) -> np.ndarray:
    """Returns the rising `distinct` values, with each rare one replaced by a rounded mean of the rows around it.

    Args:
      distinct: [values], at least two.
      counts: [values], the rows that have each.
      borders: the positions of the values after which there is a cliff. No mean reaches across one.
    """
    parts = []
    for side in np.split(np.arange(len(distinct)), np.sort(np.array(borders, int)) + 1):
        rows = distinct[side].repeat(counts[side]).astype(np.float64)
        middles = np.cumsum(counts[side]) - (counts[side] + 1) // 2
        windows = middles[:, None] + np.arange(LEAST_SHARED) - LEAST_SHARED // 2
        parts.append(rows.take(windows, mode="clip").mean(axis=1))
    means = np.concatenate(parts)
    for border in borders:  # The two values at a cliff are only rounded, so that it stays sharp.
        means[border : border + 2] = distinct[border : border + 2]
    # A mean of one rare value and shared ones could be solved for it. This rounding keeps the order.
    gaps = np.pad(np.diff(means), 1, mode="edge")
    steps = np.ldexp(1.0, np.frexp(np.minimum(gaps[:-1], gaps[1:]))[1] - 3)
    return np.where(counts >= LEAST_SHARED, distinct, np.round(means / steps) * steps)


def of_categories(values: np.ndarray, count: int, bins: int) -> np.ndarray | None:
    """Returns knots with one at each of `count` categories, if there is room."""
    distinct = np.unique(values[~np.isnan(values)])
    if not 2 < len(distinct) <= count <= bins + 1:
        return None
    beyond = distinct[-1] + (distinct[-1] - distinct[-2]) * np.arange(1, bins + 2 - len(distinct))
    return np.concatenate([distinct, beyond]).astype(np.float32)


def cliffs(labels: np.ndarray, borders: np.ndarray) -> list[int]:
    """Those of the `borders` between sorted rows at which the class changes at once, as at a clinical threshold.

    It is a G-test between a few rows on either side, too few for a gradual change to show.
    """
    window = int(np.clip(len(labels) / 64, 10, 50))
    totals = np.concatenate([np.zeros((1, labels.max() + 1)), np.cumsum(np.eye(labels.max() + 1)[labels], axis=0)])
    left = totals[borders] - totals[np.maximum(borders - window, 0)]
    right = totals[np.minimum(borders + window, len(labels))] - totals[borders]

    def entropy(counts: np.ndarray) -> np.ndarray:
        return np.asarray(special.entr(counts).sum(axis=1) - special.entr(counts.sum(axis=1)))

    statistic = 2 * (entropy(left + right) - entropy(left) - entropy(right))
    least = special.chdtri(max(labels.max(), 1), FALSE_CLIFFS / len(borders))
    found: list[int] = []
    while len(found) < MOST_CLIFFS and statistic.max() > least:
        found.append(int(statistic.argmax()))
        statistic[np.abs(borders - borders[found[-1]]) < window] = 0
    return found
