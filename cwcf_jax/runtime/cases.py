"""Cases in progress: what each has seen and paid. A session has one, and a table has many."""

import dataclasses
from typing import Self

import numpy as np

from cwcf_jax.models.model import Model, Moves, View
from cwcf_jax.problem.rules import Rules


@dataclasses.dataclass(eq=False)
class Cases:
    """Each field has one row per case. The first three are those of a `View`."""

    values: np.ndarray
    seen: np.ndarray
    paid: np.ndarray
    closed: np.ndarray  # [cases, tests]: cannot be had
    spent: np.ndarray  # [cases], in ticks
    notes: np.ndarray | None = None

    @classmethod
    def begin(cls, rules: Rules, count: int) -> Self:
        free = np.tile(rules.free, (count, 1))
        values = np.zeros((count, len(rules.problem.columns)), np.float32)
        return cls(values, free, free.copy(), np.zeros_like(free), np.zeros(count, np.int64))

    def take(self, rows: np.ndarray) -> "Cases":
        """A copy of some cases."""
        return Cases(*(None if field is None else field[rows] for field in vars(self).values()))  # type: ignore[arg-type]

    def pay(self, rules: Rules, rows: np.ndarray, tests: np.ndarray) -> np.ndarray:
        """Charges each of `rows` for one test, and returns the ticks."""
        prices = rules.prices(self.paid[rows])[np.arange(len(rows)), tests]
        self.spent[rows] += prices
        self.paid[rows, tests] = self.seen[rows, tests] = True
        return prices

    def legal(self, rules: Rules, *, may_hand_over: bool) -> np.ndarray:
        problem = rules.problem
        legal = rules.legal_actions(self.values, self.paid, self.spent)
        legal[:, problem.terminal_count :] &= ~self.seen & ~self.closed
        legal[:, len(problem.classes) : problem.terminal_count] &= may_hand_over
        return legal

    def moves(self, model: Model, rules: Rules, legal: np.ndarray, lambda_: float, explain: bool = True) -> Moves:
        with np.errstate(over="ignore", invalid="ignore"):
            return model.moves(rules, View(self.values, self.seen, self.paid, legal, explain, self.notes), lambda_)
