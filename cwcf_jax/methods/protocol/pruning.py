"""The best tree of each size within a graph of questions, by dynamic programming."""

from typing import Any

import numpy as np

from cwcf_jax.methods import Rules
from cwcf_jax.methods.protocol.search import Node, Search
from cwcf_jax.models.protocol import ProtocolModel


class Pruner:
    def __init__(self, search: Search, rules: Rules, costs: np.ndarray, lambdas: np.ndarray, questions: int) -> None:
        """Solves many settings at once: each has `costs` [classes, decisions] and a λ."""
        self._search, self._rules, self._costs, self._lambdas = search, rules, costs, lambdas
        self._values: dict[Node, np.ndarray] = {}
        self._solve(search.root, questions)

    def model(self, setting: int, questions: int) -> ProtocolModel:
        """Returns the best protocol with at most so many questions."""
        nodes: list[dict[str, Any]] = []
        self._add(nodes, self._search.root, setting, questions)
        fields = {name: np.array([node[name] for node in nodes]) for name in nodes[0]}
        fields["orders"] = self._without_idle_tests(fields["orders"], fields["column"], fields["children"])
        return ProtocolModel(**fields)

    def _solve(self, node: Node, questions: int) -> np.ndarray:
        """Returns the least total cost [settings, 0 to `questions`] of the node's rows."""
        values = np.repeat((node.counts @ self._costs).min(axis=1, keepdims=True), questions + 1, axis=1)
        for option in node.options if questions else ():
            left, right = (self._solve(child, questions - 1) for child in option.children)
            left = left + (self._lambdas * option.price * node.counts.sum())[:, None]
            for used in range(questions):
                totals = left[:, used, None] + right[:, : questions - used]
                values[:, used + 1 :] = np.minimum(values[:, used + 1 :], totals)
        self._values[node] = values
        return values

    def _add(self, nodes: list[dict[str, Any]], node: Node, setting: int, questions: int) -> int:
        risks, place, grid = node.counts @ self._costs[setting], len(nodes), self._search.grid
        entry: dict[str, Any] = {"orders": np.zeros_like(self._rules.free), "column": -1, "threshold": np.float32(0)}
        entry |= {"raw_threshold": 0.0, "gap_goes_left": False, "children": (0, 0)}
        nodes.append(entry | {"counts": node.counts, "answer": risks.argmin()})
        least, best = risks.min() * (1 - 1e-9), None
        for option in node.options if questions else ():
            left, right = (self._values[child][setting, :questions] for child in option.children)
            totals = left + right[::-1] + self._lambdas[setting] * option.price * node.counts.sum()
            if totals.min() < least:
                least, best = totals.min(), (option, int(totals.argmin()))
        if best:
            (order, _, cut, (low, high)), used = best
            children = self._add(nodes, low, setting, used), self._add(nodes, high, setting, questions - 1 - used)
            nodes[place] |= {
                "orders": order,
                "column": self._search.columns[cut.slot],
                "threshold": grid.scaled[cut.slot, cut.border],
                "raw_threshold": grid.raw[cut.slot, cut.border],
                "gap_goes_left": cut.gap_goes_left,
                "children": children,
            }
        return place

    def _without_idle_tests(self, orders: np.ndarray, column: np.ndarray, children: np.ndarray) -> np.ndarray:
        """Drops from each order the tests that no later question reads or needs."""
        rules, wanted = self._rules, np.zeros_like(orders)
        prerequisites = rules.prerequisites
        for node in np.flatnonzero(column >= 0)[::-1]:
            wanted[node] = wanted[children[node]].any(axis=0)
            wanted[node, rules.test_of_column[column[node]]] = True
            for _ in prerequisites.needed:
                wanted[node, prerequisites.needed] |= (prerequisites.needs & wanted[node]).any(axis=1)
        return np.asarray(orders & wanted)
