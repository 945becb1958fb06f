"""Why a test is asked for, and what its result did. Both come from asking the model what it would answer at once."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cwcf_jax.models.model import Choice, Model
from cwcf_jax.problem import text
from cwcf_jax.problem.answers import OpenAnswers
from cwcf_jax.problem.numbers import Numbers
from cwcf_jax.problem.rules import Case
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.outcomes import Change
from cwcf_jax.runtime.saved import SavedPolicy

GRID = 65  # values tried over a column's range, and as many again near its mean
REFINEMENTS = 12
MOST_CATEGORIES = 200
LEAST_SHIFT = 0.01  # of a number, in standard units, that counts as another answer


def at_once(model: Model, case: Case, lambda_: float) -> Choice:
    """Returns the choice in cases that may buy nothing more."""
    terms = case.terms._replace(may_hand_over=np.False_)
    case = case.replace(closed=np.ones_like(case.closed), terms=terms, cache=None, pending=None)
    return rollout.decide(model, case, lambda_)


def changes(saved: SavedPolicy, model: Model, case: Case, lambda_: float, columns: Sequence[str]) -> tuple[Change, ...]:
    """Returns the results of each column that change the answer. A panel's other columns stay at their means."""
    trial, target = _Trial(saved, model, case, lambda_, columns), saved.problem.target
    # A vote has no mean, so what comes with one cannot be varied alone.
    varied = [column for column in columns if saved.schema.columns[column].is_exact] or columns
    if isinstance(target, OpenAnswers):
        return tuple(change for column in varied if column in target.voters for change in _of_answers(trial, column))
    find = _of_numbers if isinstance(target, Numbers) else _of_classes if target.classes else None
    return tuple(change for column in varied for change in find(trial, column)) if find else ()


def beliefs(model: Model, case: Case, lambda_: float, tests: Sequence[int]) -> np.ndarray:
    """Returns an ended case's beliefs [tests + 1, head_size] before its `tests`, and after each of them."""
    cases = case.take(np.zeros(len(tests) + 1, int))
    for place, test in enumerate(tests):
        cases.seen[: place + 1, test] = cases.paid[: place + 1, test] = False
    cases = cases.replace(values=np.where(cases.known, cases.values, np.float32(0)))
    return np.asarray(at_once(model, cases, lambda_).probabilities)


@dataclasses.dataclass(frozen=True)
class _Trial:
    """Tries out results of the test that brings the `columns`."""

    saved: SavedPolicy
    model: Model
    case: Case
    lambda_: float
    columns: Sequence[str]

    def now(self) -> Any:
        return self._predictions(self.case)[0]

    def after(self, column: str, encoded: np.ndarray) -> np.ndarray:
        saved, position = self.saved, self.saved.position[column]
        cases = self.case.take(np.zeros(len(encoded), int))
        cases.values[:, [saved.position[name] for name in self.columns if name not in saved.meters]] = 0
        cases.seen[:, saved.rules.test_of_column[position]] = True
        cases.values[:, position] = saved.scaling.apply(encoded.astype(np.float32)[:, None], [position])[:, 0]
        return self._predictions(cases)

    def _predictions(self, cases: Case) -> np.ndarray:
        choice = at_once(self.model, cases, self.lambda_)
        return self.saved.problem.target.prediction(choice.action, choice.probabilities)


def _of_classes(trial: _Trial, column: str) -> Iterator[Change]:
    now, classes = int(trial.now()), (*trial.saved.problem.classes, None)
    reading = trial.saved.schema.columns[column]
    if (levels := reading.levels) is not None:
        names = list(levels)[:MOST_CATEGORIES]
        found = trial.after(column, np.array([levels[name] for name in names])) if names else np.zeros(0, int)
        for answer in sorted(set(found.tolist()) - {now}):
            listed = [name for name, own in zip(names, found, strict=True) if own == answer]
            yield Change(column, "one of " * (len(listed) > 1) + text.listing(listed, 8), classes[answer])
        return
    found = trial.after(column, values := _values(trial.saved, column))
    edges = np.flatnonzero(found[1:] != found[:-1])
    low, high = values[edges], values[edges + 1]
    for _ in range(REFINEMENTS * bool(len(edges))):
        is_low = trial.after(column, middle := (low + high) / 2) == found[edges]
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    bounds = [None, *(reading.shown(value) or f"{value:.3g}" for value in low.tolist()), None]
    for answer, (start, end) in zip(found[np.append(0, edges + 1)].tolist(), itertools.pairwise(bounds), strict=True):
        if answer != now:
            span = f"{start} to {end}" if start and end else f"above {start}" if start else f"up to {end}"
            yield Change(column, span if start or end else "any value", classes[answer])


def _of_numbers(trial: _Trial, column: str) -> Iterator[Change]:
    """Yields the value after each category, or after a low and a high amount."""
    saved, reading = trial.saved, trial.saved.schema.columns[column]
    if reading.levels is None:
        span = _values(saved, column)
        usual = saved.scaling.invert(np.array([[-1.5], [1.5]]), [saved.position[column]])[:, 0]
        amounts = np.unique(np.clip(usual, span[0], span[-1])).tolist()
        results = {f"at {reading.shown(amount) or f'{amount:.3g}'}": amount for amount in amounts}
    else:
        results = {text.listing([name]): code for name, code in list(reading.levels.items())[:MOST_CATEGORIES]}
    if results:
        found = trial.after(column, np.array(list(results.values())))
        shifts = abs(found - trial.now()).max(axis=1)
        for result, value, shift in zip(results, saved.problem.target.answers(found), shifts, strict=True):
            if shift >= LEAST_SHIFT:
                yield Change(column, result, value)


def _of_answers(trial: _Trial, column: str) -> Iterator[Change]:
    """Yields what follows if the column agrees with each answer so far, or with none."""
    saved, case, voters = trial.saved, trial.case, trial.saved.schema.voters
    positions = [saved.position[voter] for voter in voters]
    codes = saved.scaling.invert(case.values[:, positions], positions)[0]
    said = [None, *np.where(case.known[0, positions] & ~np.isnan(codes), codes, np.array(None)).tolist()]
    results = {code: f"the same answer as {voters[said.index(code) - 1]!r}" for code in said if code is not None}
    results[min(set(range(len(said))) - set(said))] = "a new answer" if results else "any answer"
    now = said[trial.now()]
    for (code, result), ending in zip(results.items(), trial.after(column, np.array(list(results))), strict=True):
        voter = (None, *voters)[ending]
        if (code if voter == column else said[ending]) != now:
            yield Change(column, result, voter)


def _values(saved: SavedPolicy, column: str) -> np.ndarray:
    """Returns rising encoded values over the column's training range."""
    near = saved.scaling.invert(np.linspace(-3, 3, GRID)[:, None], [saved.position[column]])[:, 0]
    if not (reading := saved.schema.columns[column]).range:
        return near
    low, high = (end - reading.offset for end in reading.range)
    return np.union1d(np.clip(near, low, high), np.linspace(low, high, GRID))
