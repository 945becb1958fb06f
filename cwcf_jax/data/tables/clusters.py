"""Clustering many categories by their mix of classes, where no single order could keep the classes apart."""

from typing import NamedTuple, Self

import numpy as np

MOST_CLUSTERS = 15  # With the rare categories' own, each gets a knot.
MOST_CATEGORIES = 20_000  # the commonest, to which the centres are fitted
MOST_CLASSES = 128
PRIOR_ROWS = 1
SURE = 1.2  # times what the strongest axis of pure noise would reach


class Clusters(NamedTuple):
    prior: np.ndarray  # [classes]
    centres: np.ndarray  # [clusters, classes]

    @classmethod
    def of(cls, table: np.ndarray, scores: np.ndarray) -> Self | None:
        """Returns the clusters in the order of their mean score, or None if one axis tells all that there is.

        Args:
          table: [categories, classes], the counts of rows.
          scores: [classes].
        """
        table = table[np.argsort(-table.sum(axis=1), kind="stable")[:MOST_CATEGORIES]]
        sizes, prior = table.sum(axis=1, keepdims=True), table.sum(axis=0) / table.sum()
        residuals = (table - sizes * prior) / np.sqrt(np.maximum(sizes * prior, 1))
        if np.linalg.svd(residuals, compute_uv=False)[1] < SURE * np.sqrt(table.shape).sum():
            return None
        from sklearn.cluster import KMeans

        mixes = _mixes(table, prior)
        count = min(MOST_CLUSTERS, len(np.unique(mixes, axis=0)))
        centres = KMeans(count, n_init=3, random_state=0).fit(mixes, sample_weight=sizes[:, 0]).cluster_centers_
        used = np.unique(cls(prior, centres).nearest(table))
        centres = np.round(centres[used], 7)  # Threads add up in any order.
        return cls(prior, centres[np.argsort(centres @ scores, kind="stable")])

    def nearest(self, table: np.ndarray) -> np.ndarray:
        distances = (self.centres**2).sum(axis=1) - 2 * _mixes(table, self.prior) @ self.centres.T
        return np.asarray(distances.argmin(axis=1))


def _mixes(table: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return np.asarray((table + PRIOR_ROWS * prior) / (table.sum(axis=1, keepdims=True) + PRIOR_ROWS))
