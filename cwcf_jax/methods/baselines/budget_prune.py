"""`budget_prune`: a bagged forest, pruned to what its tests are worth."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from cwcf_jax.methods.baselines import ensembles, pruning, search
from cwcf_jax.methods.baselines.search import Search
from cwcf_jax.methods.method import Candidate, Context, Task
from cwcf_jax.models.trees import TreeModel, Trees
from cwcf_jax.settings import setting

BAG_ROWS, BAG_CELLS = 20_000, 12_000_000  # a tree is grown on as many rows as either allows
PRICED_ROWS = 5_000  # over which the mean price is taken
MOST_VALUES = 20_000_000  # nodes × classes


def grow(task: Task, count: int, columns_tried: float | str, seed: int) -> Trees:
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
    ).fit(train.values, train.labels)
    return ensembles.of_forest(forest, classes)


def node_errors(task: Task, trees: Trees) -> np.ndarray:
    """What each node's own answer costs on the training rows that reach it, as a share of the mean tree's error."""
    problem, train = task.problem, task.train
    costs = problem.decision_costs / problem.error_weights(task.prior)[0]
    answers, errors = (trees.value @ costs).argmin(axis=1), np.zeros(len(trees.column))
    for root in trees.roots:
        for row, node in pruning.paths(trees, root, train.values):
            np.add.at(errors, node, costs[train.labels[row], answers[node]])
    return errors / len(train) / len(trees.roots)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BudgetPrune(Search):
    """A bagged forest, pruned to what its tests are worth."""

    steps: int = 60
    trees: int = setting("Trees in the forest.", 40, at_least=1)

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        # Trees that may each choose among all columns ask for the same few. Those of a random forest err less together.
        for columns_tried, ratio in ((1.0, 1.4), ("sqrt", 3)):
            trees = grow(task, self.trees, columns_tried, context.seed)
            priced = task.train.values[:PRICED_ROWS]
            pruner = pruning.Pruner(trees, node_errors(task, trees), task.rules.test_of_column, priced)
            for level in search.levels(task, 1 / 4, 2, ratio):
                splits, objective, bound = pruner.prune(level * search.relative_prices(task), self.steps)
                settings = {"columns_tried": columns_tried, "level": level, "duality_gap": round(objective - bound, 5)}
                pruned = ensembles.cut(trees, splits)
                if splits.any():  # a tree that is cut to its root would only water the others down
                    pruned = pruned._replace(roots=pruned.roots[splits[trees.roots]])
                yield Candidate(TreeModel((pruned,), gives_logits=False), settings)
