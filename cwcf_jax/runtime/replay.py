"""Playing a policy on cases of which only some values may be known.

Held-out rows and logged cases both pass through `play`, so the monitor compares like with like, whatever the terms
under which a case was served.
"""

import collections
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.problem.rules import step, waited
from cwcf_jax.problem.scores import Record
from cwcf_jax.problem.target import Target
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.saved import SavedPolicy

ELSEWHERE = "*"  # stands for every path without a histogram of its own


class Conditions(NamedTuple):
    """What decides a case's path, beside its values."""

    lambda_: float
    budget: float | None = None
    prices: tuple[tuple[str, Any], ...] = ()  # of the tests whose price has changed
    stakes: float | None = None  # for all cases
    promised: tuple[str, ...] = ()  # the limits of a promise that the cases were held to
    asks_for_gaps: bool = False  # under `missing="unavailable"`: whether a gap shows only once it has been asked for
    deadline: float | None = None


class Paths(NamedTuple):
    arrivals: dict[tuple[int, str], list[int]]  # the rows, by test and path: the earlier tests, as in "0,3"
    reached: np.ndarray  # [rows, tests]: those whose values a case came to, without the free ones
    bought: np.ndarray  # [rows, tests]: those that it paid for, or wanted when it was cut short
    cost: np.ndarray  # [rows]: of `bought`
    is_cut: np.ndarray  # [rows]: whether the policy wanted a value that is not known
    ending: np.ndarray  # [rows]; like `belief` [rows, head_size], it means nothing for a case that was cut short
    belief: np.ndarray

    def record(self, target: Target, labels: np.ndarray, rows: Any = slice(None)) -> Record:
        """Returns what came of some rows, whose `labels` those are."""
        prediction = target.prediction(self.ending[rows], belief := self.belief[rows])
        return Record(labels, prediction, self.cost[rows], self.reached[rows].sum(axis=1), belief=belief)

    def among(self, own: Collection[tuple[int, str]]) -> dict[tuple[int, str], list[int]]:
        """Returns the `arrivals`, with each test's paths that are not in `own` joined as ELSEWHERE."""
        joined = collections.defaultdict[tuple[int, str], list[int]](list)
        for (test, key), rows in self.arrivals.items():
            joined[test, key if (test, key) in own else ELSEWHERE] += rows
        return joined


def play(
    saved: SavedPolicy,
    conditions: Conditions,
    values: np.ndarray,
    known: np.ndarray | None = None,
    stakes: np.ndarray | None = None,
) -> Paths:
    """Plays each case until it ends, or wants a test whose values are not known.

    Args:
        values: [rows, columns], scaled, with NaN for a gap and 0 for what is not known.
        known: [rows, tests]. By default all are.
        stakes: [rows], in place of `conditions.stakes`. A case with NaN is not played.
    """
    saved = under(saved, conditions)
    rules, count = saved.rules, len(values)
    known = np.ones((count, len(rules.free)), bool) if known is None else known
    kept: Collection[str] = conditions.promised
    if saved.promise and math.isclose(conditions.lambda_, saved.promise.lambda_, rel_tol=1e-6):
        kept = saved.promise.kept
    factor = conditions.stakes if stakes is None else np.nan_to_num(stakes, nan=1.0)
    model, levels, _ = (saved.as_trained if kept else saved).at_stakes(conditions.lambda_, factor)
    model = saved.guarded(model, kept)
    terms = saved.terms(conditions.budget, conditions.deadline)._replace(may_hand_over=np.False_)
    is_absent = np.zeros(known.shape, bool)
    if rules.gaps_are_known:
        is_absent |= np.isnan(values)[:, rules.columns_of_test].all(axis=-1)
    at_start = np.where(rules.columns_of(rules.free) | (not conditions.asks_for_gaps), values, np.float32(0))

    masks = np.zeros((2, *known.shape), bool)
    outcomes = np.ones(count, bool), np.zeros(count, int), np.zeros((count, saved.problem.target.head_size))
    paths = Paths(collections.defaultdict(list), masks[0], masks[1], np.zeros(count), *outcomes)
    playable = np.arange(count) if stakes is None else np.flatnonzero(~np.isnan(stakes))
    for first in range(0, len(playable), rollout.BATCH_ROWS):
        rows = playable[first : first + rollout.BATCH_ROWS]
        case = rules.case(at_start[rows]).replace(terms=terms)
        while len(rows):
            choice = rollout.decide(model, case, levels[rows] if np.ndim(levels) else levels)
            wanted = rollout.ordered(case, choice)
            goes_on = wanted.any(axis=1) & ~(wanted & ~known[rows]).any(axis=1)
            _note_arrivals(paths, rows, wanted & known[rows])

            # As in a session, a test that turns out to be absent is closed, and costs nothing.
            absent = wanted & is_absent[rows]
            case = waited(case, step(case, wanted & ~absent, values[rows]), wanted)
            shown = np.where(rules.columns_of(absent), np.float32(np.nan), case.values)
            case = case.replace(values=shown, closed=case.closed | absent, cache=None if absent.any() else choice.cache)
            paths.bought[rows] |= wanted & ~absent
            paths.cost[rows] = rules.money(case.spent)
            ends = ~wanted.any(axis=1)
            paths.is_cut[rows[ends]] = False
            paths.ending[rows[ends]] = choice.action[ends]
            paths.belief[rows[ends]] = choice.probabilities[ends]
            case, rows = case.take(np.flatnonzero(goes_on)), rows[goes_on]
    return paths


def under(saved: SavedPolicy, conditions: Conditions) -> SavedPolicy:
    """Returns the policy at the conditions' prices."""
    return saved.repriced(dict(conditions.prices)) if conditions.prices else saved


def _note_arrivals(paths: Paths, rows: np.ndarray, tests: np.ndarray) -> None:
    for place, test in np.argwhere(tests).tolist():
        row = int(rows[place])
        paths.arrivals[test, ",".join(map(str, paths.reached[row].nonzero()[0].tolist()))].append(row)
    paths.reached[rows] |= tests
