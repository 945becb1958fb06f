"""What a policy did on some rows: its purchases, and their order."""

from collections.abc import Iterator

import numpy as np

from cwcf_jax.data.dataset import Split
from cwcf_jax.models import FrontierModel
from cwcf_jax.problem import scores
from cwcf_jax.report import groups
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.saved import SavedPolicy, over_stakes

MOST_ROUNDS = 6
Order = tuple[int, ...]  # the tests that are bought at once


class Paths:
    def __init__(self, saved: SavedPolicy, split: Split) -> None:
        self.saved, self.split = saved, split
        self.model, self.lambda_ = saved.serving(None)
        external = split.external if saved.problem.has_external else None
        self._each = self.lambda_ if split.stakes is None else over_stakes(self.lambda_, split.stakes)
        self.results = rollout.run(self.model, saved.rules, split.values, self._each, external=external)
        self.record = self._record(self.results)
        self.weights = groups.weights_of(self.record)

    def by_rounds(self) -> dict[int, scores.Score]:
        """Returns the score with each number of rounds. `frontier` has also been trained for one more than its own."""
        rules, problem, found = self.saved.rules, self.saved.problem, {}
        for count in range(1, min(problem.rounds or -1, MOST_ROUNDS) + 1 + isinstance(self.model, FrontierModel)):
            terms = rules.terms._replace(rounds=np.int32(count))
            results = rollout.run(self.model, rules, self.split.values, self._each, terms=terms)
            found[count] = scores.full_score(problem, self._record(results), self.lambda_)
        return found

    def purchase_shares(self) -> np.ndarray:
        """[tests]: the share of cases that bought each, hand-overs aside."""
        problem, actions = self.saved.problem, self.results.actions
        rows, places = np.nonzero(actions >= 0)
        totals = np.bincount(actions[rows, places], self.weights[rows], problem.action_count)
        return np.asarray(totals[problem.terminal_count :] / (self.weights.sum() or 1))

    def orders(self) -> list[list[Order]]:
        """Returns each row's orders, in turn."""
        first, actions = self.saved.problem.terminal_count, self.results.actions
        if np.array_equal((actions >= first).sum(axis=1), self.results.rounds):
            return [[(action - first,) for action in row if action >= first] for row in actions.tolist()]
        # The results do not say where one round ends and the next begins.
        found: list[list[Order]] = [[] for _ in actions]
        for start in range(0, len(actions), rollout.BATCH_ROWS):
            for step in self.steps(slice(start, start + rollout.BATCH_ROWS)):
                for row, tests in zip(step.rows, step.ordered, strict=True):
                    found[start + row] += [tuple(np.flatnonzero(tests).tolist())] if tests.any() else []
        return found

    def steps(self, rows: slice) -> Iterator[rollout.Step]:
        values = self.split.values[rows]
        lambda_ = self._each[rows] if isinstance(self._each, np.ndarray) else self._each
        return rollout.steps(self.model, self.saved.rules.case(values), values, lambda_)

    def _record(self, results: rollout.Results) -> scores.Record:
        weights = self.split.weights_of(results.purchases(self.saved.problem))
        return results.record(self.split.labels, weights, self.split.stakes)
