"""Why a test is asked for, and what its result did. Both come from asking the model what it would answer at once."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from cwcf_jax.models.model import Choice, Model
from cwcf_jax.problem import text
from cwcf_jax.problem.rules import Case
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.outcomes import Change
from cwcf_jax.runtime.saved import SavedPolicy

GRID = 65  # values tried over a column's range, and as many again near its mean
REFINEMENTS = 12
MOST_CATEGORIES = 200


def at_once(model: Model, case: Case, lambda_: float) -> Choice:
    """Returns the choice in cases that may buy nothing more."""
    terms = case.terms._replace(may_hand_over=np.False_)
    case = case.replace(closed=np.ones_like(case.closed), terms=terms, cache=None, pending=None)
    return rollout.decide(model, case, lambda_)


def changes(saved: SavedPolicy, model: Model, case: Case, lambda_: float, columns: Sequence[str]) -> Iterator[Change]:
    """Yields the results of each column that change the answer. A panel's other columns stay at their means."""
    now = int(at_once(model, case, lambda_).action[0])
    classes = *saved.problem.classes, None
    for column in columns if saved.problem.target.ending_count > 1 else ():
        position = saved.position[column]

        def answers(raw: np.ndarray, position: int = position) -> np.ndarray:
            cases, own = case.take(np.zeros(len(raw), int)), [saved.position[name] for name in columns]
            cases.values[:, own], cases.seen[:, saved.rules.test_of_column[position]] = 0, True
            cases.values[:, position] = saved.scaling.apply(raw.astype(np.float32)[:, None], [position])[:, 0]
            return np.asarray(at_once(model, cases, lambda_).action)

        reading = saved.schema.columns[column]
        if reading.levels is not None:
            names = list(reading.levels)[:MOST_CATEGORIES]
            found = answers(np.array([reading.levels[name] for name in names])) if names else np.zeros(0, int)
            for answer in sorted(set(found.tolist()) - {now}):
                listed = [name for name, own in zip(names, found, strict=True) if own == answer]
                yield Change(column, "one of " * (len(listed) > 1) + text.listing(listed, 8), classes[answer])
            continue
        found = answers(values := _values(saved, column))
        edges = np.flatnonzero(found[1:] != found[:-1])
        low, high = values[edges], values[edges + 1]
        for _ in range(REFINEMENTS * bool(len(edges))):
            is_low = answers(middle := (low + high) / 2) == found[edges]
            low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
        bounds = [None, *(reading.shown(value) or f"{value:.3g}" for value in low.tolist()), None]
        for answer, (start, end) in zip(
            found[np.append(0, edges + 1)].tolist(), itertools.pairwise(bounds), strict=True
        ):
            if answer != now:
                span = f"{start} to {end}" if start and end else f"above {start}" if start else f"up to {end}"
                yield Change(column, span if start or end else "any value", classes[answer])


def effects(model: Model, case: Case, lambda_: float, tests: Sequence[int], label: int) -> list[float]:
    """Returns how far each of the `tests` of an ended case moved the belief's entry `label`."""
    cases = case.take(np.zeros(len(tests) + 1, int))
    for place, test in enumerate(tests):
        cases.seen[: place + 1, test] = cases.paid[: place + 1, test] = False
    cases = cases.replace(values=np.where(cases.known, cases.values, np.float32(0)))
    return list(np.diff(at_once(model, cases, lambda_).probabilities[:, label]).tolist())


def _values(saved: SavedPolicy, column: str) -> np.ndarray:
    """Returns rising encoded values over the column's training range."""
    near = saved.scaling.invert(np.linspace(-3, 3, GRID)[:, None], [saved.position[column]])[:, 0]
    if not (reading := saved.schema.columns[column]).range:
        return near
    low, high = (end - reading.offset for end in reading.range)
    return np.union1d(np.clip(near, low, high), np.linspace(low, high, GRID))
