"""Giving each category one number, such that categories which behave alike lie close together.

A column's embedding is a flexible function of that number, so a few categories each get a vector of their own, and
many share what is learned with their neighbours. Unlike one-hot columns, this costs no memory.
"""

import numpy as np

from cwcf_jax.data import folds
from cwcf_jax.data.tables import clusters
from cwcf_jax.data.tables.cells import Words
from cwcf_jax.data.tables.privacy import ANY, Holders
from cwcf_jax.problem import vocabulary
from cwcf_jax.problem.categories import Categories

FEW = 16  # as many as always get a knot each
WELL_FILLED = 100  # rows in the mean category, from which its place in the order gives little of a label away
PRIOR_ROWS = 10
FOLDS = 5
BOOLEAN = Categories({"no": 0.0, "yes": 1.0}, 0.5, boolean=True)


def fit(
    words: Words,
    labels: np.ndarray,
    train: np.ndarray,
    holders: Holders = ANY,
    weights: np.ndarray | None = None,
    may_cluster: bool = True,
) -> tuple[Categories, np.ndarray]:
    """Returns the codes, from the rows `train` alone, and the whole column in them.

    Categories that too few individuals have are not stored, and share the code of an unseen one. With many thin
    categories, a training row gets the code that the other folds give. Its own label would otherwise make a column
    of noise look worth buying.

    Args:
      labels: as in a `Table`.
      weights: [rows], how much each counts.
      may_cluster: whether categories may share a code, where their classes differ in more ways than one order shows.
    """
    train = train[words.of_row[train] >= 0]
    index, size = words.of_row[train], len(words.keys)
    weights = weights[train] / weights[train].mean() if weights is not None and weights[train].any() else None
    counts, is_common = np.bincount(index, minlength=size), holders.common(words.of_row, size)
    index = np.where(is_common[index], index, size)  # The rare categories are fitted as one more.
    weights = np.ones(len(train)) if weights is None else weights
    targets = (_targets if labels.ndim == 1 else _numeric_targets)(index, labels[train], weights)

    seen, unseen, found = np.flatnonzero((counts > 0) & is_common), 0.0, None
    classes = int(labels.max()) + 1 if labels.ndim == 1 else 0

    def table(part: np.ndarray | slice) -> np.ndarray:
        cells = index[part] * classes + labels[train][part]
        return np.bincount(cells, weights[part], (size + 1) * classes).reshape(-1, classes)

    if may_cluster and 2 < classes <= clusters.MOST_CLASSES and len(repeated := seen[counts[seen] > 1]) > FEW:
        of_classes = np.zeros(classes)
        of_classes[labels[train]] = targets
        found = clusters.Clusters.of(table(slice(None))[repeated], of_classes)

    def scores(part: np.ndarray | slice) -> np.ndarray:
        if found:
            return found.nearest(table(part)).astype(float)
        totals = np.bincount(index[part], (weights * targets)[part], size + 1)
        return np.round(totals / (np.bincount(index[part], weights[part], size + 1) + PRIOR_ROWS), 7)

    codes, is_ranked = scores(slice(None)), not found and len(seen) <= max(FEW, len(train) / WELL_FILLED)
    if is_ranked:
        order = np.unique(index)
        order = order[np.argsort(codes[order], kind="stable")]
        unseen = float(np.clip(np.searchsorted(codes[order], 0) - 0.5, 0, max(len(order) - 1, 0)))
        codes[order] = np.arange(len(order))
        unseen = float(codes[size]) if size in order else unseen
    else:
        seen = seen[counts[seen] > 1]
    if found:
        is_stored = np.isin(index, seen)
        index, unseen = np.where(is_stored, index, size), len(found.centres) // 2 - 0.5
        unseen = unseen if is_stored.all() else float(len(found.centres))
    codes = np.where(np.isin(np.arange(size), seen), codes[:size], unseen)
    by_name = {words.names[number]: float(codes[number]) for number in seen}
    filled = words.of_row[words.of_row >= 0]
    rare_share = np.count_nonzero(~np.isin(filled, seen)) / max(len(filled), 1)
    fitted = Categories(by_name, unseen, False, vocabulary.has_yes_and_no(words.keys), float(f"{rare_share:.2g}"))
    if len(set(words.keys)) < size:  # an unseen `aa` is later read as a seen `AA`, so it must be here too
        codes = np.array([fitted.encode("", name, ()) for name in words.names])
    column = np.append(codes, np.nan)[words.of_row]
    if not is_ranked:
        groups = holders.take(train).groups
        fold_of = np.arange(len(train)) % FOLDS if groups is None else folds.assign(labels[train], groups, FOLDS)
        for fold in range(FOLDS):
            own = (fold_of == fold) & (index < size)
            column[train[own]] = scores(fold_of != fold)[index[own]]
    return fitted, column


def _targets(index: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's class as a centred number, along the axis on which the commonest categories differ most."""
    if not len(index):
        return np.zeros(0)
    common = np.argsort(-np.bincount(index, weights), kind="stable")[:1000]
    place = np.full(index.max() + 1, len(common))
    place[common] = np.arange(len(common))
    table = np.zeros((len(common) + 1, labels.max() + 1))
    np.add.at(table, (place[index], labels), weights)
    sizes, prior = table.sum(axis=1, keepdims=True), table.sum(axis=0) / len(labels)
    # Correspondence analysis, so that a rare class counts for as much as a common one.
    spread = np.sqrt(np.maximum(prior, 1e-12))
    axis = np.linalg.svd((table - sizes * prior) / np.sqrt(sizes + PRIOR_ROWS) / spread, full_matrices=False)[2][0]
    targets = (axis / spread)[labels] * np.sign(axis[np.argmax(np.abs(axis) > 1e-6)])
    return np.asarray(targets - np.average(targets, weights=weights))


def _numeric_targets(index: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's label in standard units. Of several, it is the mix in which the categories' means differ most."""
    if not len(index):
        return np.zeros(0)
    weights = weights.astype(np.float64)
    centred = labels - np.average(labels, axis=0, weights=weights)
    standard = centred / (np.sqrt(np.average(centred**2, axis=0, weights=weights)) + 1e-300)
    totals = np.column_stack([np.bincount(index, weights * column) for column in standard.T])
    axis = np.linalg.svd(totals / np.sqrt(np.bincount(index, weights) + PRIOR_ROWS)[:, None], full_matrices=False)[2][0]
    return np.asarray(standard @ axis * np.sign(axis[np.argmax(np.abs(axis) > 1e-6)]))
