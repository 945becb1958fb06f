"""Optimal pruning of an ensemble under feature costs (Nan, Wang and Saligrama, 2016).

It minimises the summed error of the leaves + the mean over rows of the prices of the tests that any tree asks of the
row. That is a linear programme with integral optimum. A multiplier β for each tree, test and row separates the trees.
"""

from typing import NamedTuple

import numpy as np

from cwcf_jax.models.trees import Trees

GAP = 1e-4  # between the best pruning and the dual bound, relative, at which to stop


class Pruning(NamedTuple):
    splits: np.ndarray  # [nodes]: those that stay inner nodes
    objective: float
    bound: float  # no pruning has a lower objective


class Pruner:
    def __init__(self, trees: Trees, errors: np.ndarray, test_of_column: np.ndarray, values: np.ndarray) -> None:
        """`errors` [nodes] is what each node would add to the objective as a leaf. `values` are the priced rows."""
        self._trees, self._errors, self._layers, self._rows = trees, errors, trees.layers(), len(values)
        # A meeting is the first node on a row's path through a tree that asks for some test. A need is a row's test.
        tests, nodes, needs = int(test_of_column.max()) + 1, [], []
        for root in trees.roots:
            met = np.zeros((len(values), tests), bool)
            for row, node in paths(trees, root, values):
                row, node = row[trees.column[node] >= 0], node[trees.column[node] >= 0]
                test = test_of_column[trees.column[node]]
                first, met[row, test] = ~met[row, test], True
                nodes.append(node[first])
                needs.append(row[first] * tests + test[first])
        self._node = np.concatenate(nodes)
        distinct, self._need = np.unique(np.concatenate(needs), return_inverse=True)
        self._test = distinct % tests

    def prune(self, prices: np.ndarray, steps: int) -> Pruning:
        """Subgradient ascent on β, projected so that the trees share each need's whole price, as at the optimum.

        The projection is the entropic one: a tree that goes on asking for a test takes on more of its price.
        """
        price, shares = prices[self._test] / self._rows, np.ones(len(self._node))
        best, bound = Pruning(np.zeros(len(self._errors), bool), np.inf, 0.0), 0.0
        for step in range(steps):
            shares /= np.bincount(self._need, shares)[self._need]
            splits, dual = self._best_subtrees(shares * price[self._need])
            asks, bound = splits[self._node], max(bound, dual)
            paid = np.bincount(self._need, asks) > 0
            # What one tree has paid for, the others may use for nothing.
            splits, error = self._best_subtrees(np.where(paid | (price == 0), 0, np.inf)[self._need])
            objective = error + price[np.bincount(self._need, splits[self._node]) > 0].sum()
            if objective < best.objective:
                best = Pruning(splits, float(objective), bound)
            if best.objective - bound <= GAP * best.objective:
                break
            shares = np.maximum(np.where(asks, shares * np.exp(1 / np.sqrt(step + 1)), shares), 1e-9)
        return best._replace(bound=bound)

    def _best_subtrees(self, beta: np.ndarray) -> tuple[np.ndarray, float]:
        """V(h) = min(e(h), B(h) + V(left) + V(right)), where B sums the β of the meetings at h."""
        trees, value, splits = self._trees, self._errors.copy(), np.zeros(len(self._errors), bool)
        tolls = np.bincount(self._node, beta, len(value))
        for nodes in reversed(self._layers):
            below = tolls[nodes] + value[trees.children[nodes]].sum(axis=1)
            splits[nodes], value[nodes] = below < value[nodes] - 1e-15, np.minimum(below, value[nodes])
        for nodes in self._layers:
            splits[trees.children[nodes[~splits[nodes]]]] = False
        return splits, float(value[trees.roots].sum())


def paths(trees: Trees, root: int, values: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each depth of one tree: the rows that get there, and their nodes."""
    row, node, found = np.arange(len(values)), np.full(len(values), root), []
    while len(row):
        found.append((row, node))
        row, node = row[trees.column[node] >= 0], node[trees.column[node] >= 0]
        node = trees.child(node, values[row, trees.column[node]])
    return found
