"""`budget_prune`: a bagged forest, pruned to what its tests are worth."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from cwcf_jax.methods import Candidate, Context, Task, boosted, ensembles, setting
from cwcf_jax.methods.baselines import pruning, search
from cwcf_jax.methods.baselines.search import Search
from cwcf_jax.models.trees import TreeModel, Trees

BAG_ROWS, BAG_CELLS = 20_000, 12_000_000  # a tree is grown on as many rows as either allows
PRICED_ROWS = 5_000  # over which the mean price is taken
SHORTLIST_SHARE = 0.8  # of the errors that all splits save
MOST_VALUES = 20_000_000  # nodes × classes


def grow(task: Task, count: int, columns_tried: float | str, seed: int, allowed: np.ndarray | None = None) -> Trees:
    """The trees split only on the columns in the mask `allowed`."""
    from sklearn.ensemble import RandomForestClassifier  # slow to import

    train, classes = task.train, len(task.problem.classes)
    bag = min(len(train), max(BAG_ROWS, BAG_CELLS // len(task.problem.columns)))
    forest = RandomForestClassifier(
        count,
        criterion="entropy",
        max_features=columns_tried,
        max_samples=bag,
        max_leaf_nodes=max(min(MOST_VALUES // (2 * count * classes), bag), 2),
        random_state=seed,
        n_jobs=-1,
    )
    with boosted.quietly():
        forest.fit(train.values if allowed is None else np.where(allowed, train.values, 0), train.labels)
    return ensembles.between_rows(ensembles.of_forest(forest, classes), train.values)


def node_errors(task: Task, trees: Trees) -> np.ndarray:
    """What each node's own answer costs on the training rows that reach it, as a share of the mean tree's error."""
    problem, train = task.problem, task.train
    costs = problem.decision_costs / problem.error_weights(task.prior)[0]
    answers, errors = (trees.value @ costs).argmin(axis=1), np.zeros(len(trees.column))
    for root in trees.roots:
        for row, node in pruning.paths(trees, root, train.values):
            np.add.at(errors, node, costs[train.labels[row], answers[node]])
    return errors / len(train) / len(trees.roots)


def shortlist(task: Task, trees: Trees) -> np.ndarray:
    """Returns the mask of the columns whose tests save the trees most errors for the price, and most errors in all."""
    errors, inner, owner = node_errors(task, trees), trees.column >= 0, task.rules.test_of_column
    falls = np.maximum(errors[inner] - errors[trees.children[inner]].sum(axis=1), 0)
    saved = np.bincount(owner[trees.column[inner]], falls, len(task.problem.tests))
    order = np.argsort(-saved / (search.relative_prices(task) + 1e-9), kind="stable")
    count = np.searchsorted(np.cumsum(saved[order]), SHORTLIST_SHARE * saved.sum()) + 1
    return np.asarray(np.isin(owner, order[:count]) | task.rules.free[owner])


@dataclasses.dataclass(frozen=True, kw_only=True)
class BudgetPrune(Search):
    """A bagged forest, pruned to what its tests are worth."""

    steps: int = 60
    trees: int = setting("Trees in the forest.", 40, at_least=1)

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        # Trees that may each choose among all columns ask for the same few. Those of a random forest err less together.
        bagged = grow(task, self.trees, 1.0, context.seed)
        yield from self._prunings(task, bagged, 1.4, {"columns_tried": 1.0})
        allowed = shortlist(task, bagged)
        del bagged
        yield from self._prunings(task, grow(task, self.trees, "sqrt", context.seed), 3, {"columns_tried": "sqrt"})
        # Pruning drops a minor test only with everything below it. Trees that never knew it find another way.
        if not allowed.all():
            settings = {"columns_tried": 1.0, "columns": int(allowed.sum())}
            yield from self._prunings(task, grow(task, self.trees, 1.0, context.seed, allowed), 2, settings)

    def _prunings(self, task: Task, trees: Trees, ratio: float, settings: dict[str, Any]) -> Iterator[Candidate]:
        priced = task.train.values[:PRICED_ROWS]
        pruner = pruning.Pruner(trees, node_errors(task, trees), task.rules.test_of_column, priced)
        for level in search.levels(task, 1 / 4, 2, ratio):
            splits, objective, bound = pruner.prune(level * search.relative_prices(task), self.steps)
            pruned = ensembles.cut(trees, splits)
            if splits.any():  # a tree that is cut to its root would only water the others down
                pruned = pruned._replace(roots=pruned.roots[splits[trees.roots]])
            found = {"level": level, "duality_gap": round(objective - bound, 5)}
            yield Candidate(TreeModel((pruned,), gives_logits=False), settings | found)
