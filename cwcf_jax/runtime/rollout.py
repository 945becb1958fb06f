"""A policy at work on whole rows, many at a time. It makes the decisions that a session would."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from cwcf_jax.models.model import Model, Moves
from cwcf_jax.problem.rules import Rules
from cwcf_jax.runtime.cases import Cases
from cwcf_jax.runtime.saved import SavedPolicy

BATCH_ROWS = 512


class Step(NamedTuple):
    rows: np.ndarray  # those still open
    moves: Moves
    spent: np.ndarray  # by each of them, in ticks, this step included


class Results(NamedTuple):
    prediction: np.ndarray  # [rows]: positions among the classes
    cost: np.ndarray  # [rows]
    probabilities: np.ndarray  # [rows, classes]
    actions: np.ndarray  # [rows, most steps]: the tests in order, the action that ended the case, and then −1


def steps(
    model: Model, rules: Rules, values: np.ndarray, lambda_: float, closed: np.ndarray, may_hand_over: bool
) -> Iterator[Step]:
    """`values` is [rows, columns], scaled. `closed` [tests] cannot be had for any row.

    Only for a single row do all models give probabilities before the last step.
    """
    problem, cases, rows = rules.problem, Cases.begin(rules, len(values)), np.arange(len(values))
    cases.closed |= closed
    if problem.missing == "unavailable":
        cases.closed |= rules.all_gaps(values)
    known_gaps = np.isnan(values) & (problem.missing == "unavailable")
    while len(rows):
        cases.values = np.where(cases.seen[:, rules.test_of_column] | known_gaps[rows], values[rows], np.float32(0))
        moves = cases.moves(
            model, rules, cases.legal(rules, may_hand_over=may_hand_over), lambda_, explain=len(values) == 1
        )
        cases.notes = moves.notes
        buying = np.flatnonzero(moves.action >= problem.terminal_count)
        cases.pay(rules, buying, moves.action[buying] - problem.terminal_count)
        if problem.has_external:
            cases.spent += (moves.action == len(problem.classes)) * rules.external_price(cases.values, cases.paid)
        yield Step(rows, moves, cases.spent)
        cases, rows = cases.take(buying), rows[buying]


def run(
    model: Model,
    rules: Rules,
    values: np.ndarray,
    lambda_: float,
    *,
    closed: np.ndarray | None = None,
    external: np.ndarray | None = None,
) -> Results:
    """Without `external`, its answer for each row, no case is handed over."""
    count, class_count = len(values), len(rules.problem.classes)
    closed = np.zeros_like(rules.free) if closed is None else closed
    prediction, spent = np.zeros(count, np.int64), np.zeros(count, np.int64)
    probabilities = np.zeros((count, class_count))
    actions: list[np.ndarray] = []
    for first in range(0, count, BATCH_ROWS):
        batch = steps(model, rules, values[first : first + BATCH_ROWS], lambda_, closed, external is not None)
        for depth, step in enumerate(batch):
            if depth == len(actions):
                actions.append(np.full(count, -1, np.int16))
            rows = first + step.rows
            actions[depth][rows] = prediction[rows] = step.moves.action
            spent[rows], probabilities[rows] = step.spent, step.moves.probabilities
    if external is not None:
        handed_over = prediction == class_count
        prediction[handed_over] = external[handed_over]
        probabilities[handed_over] = np.eye(class_count)[prediction[handed_over]]
    return Results(prediction, rules.money(spent), probabilities, np.stack(actions, axis=1))


def classify(saved: SavedPolicy, encoded: np.ndarray, unavailable: Collection[str] = ()) -> Results:
    """At the policy's default λ, from rows that are encoded but not yet scaled."""
    model, lambda_ = saved.serving(None)
    lacking = set(unavailable)
    closed = np.array([lacking.issuperset(test.columns) for test in saved.problem.tests])
    return run(model, saved.rules, saved.scaling.apply(encoded), lambda_, closed=closed)
