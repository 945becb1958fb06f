"""The episode loop under NumPy: a model decides, and the rules charge.

Evaluation, batch prediction and the report run `steps` on whole rows. A session takes the same two calls, `decide`
and `rules.step`, one answer at a time.
"""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.models.promised import CertifiedPath
from cwcf_jax.problem import scores
from cwcf_jax.problem.meters import significant
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Case, Rules, Terms, step
from cwcf_jax.runtime.saved import SavedPolicy

BATCH_ROWS = 1024
Lambda = float | np.ndarray  # one for all cases or, for a model that spans a range, one for each


class Step(NamedTuple):
    rows: np.ndarray  # those that were still open
    choice: Choice
    case: Case  # after the choice has been paid for
    ordered: np.ndarray  # [cases, tests]


class Results(NamedTuple):
    prediction: np.ndarray  # [rows]: as the target gives them
    cost: np.ndarray  # [rows]
    columns: np.ndarray  # [rows]: how many were revealed
    logits: np.ndarray  # [rows, classes]
    probabilities: np.ndarray  # [rows, classes]
    actions: np.ndarray  # [rows, most steps]: the tests in order, the action that ended the case, and then −1
    rounds: np.ndarray  # [rows]
    reasons: np.ndarray | None = None  # [rows], under a sensitivity floor: why each left its path, or None
    seconds: np.ndarray | None = None  # [rows], if the tests have times

    def purchases(self, problem: Problem) -> np.ndarray:
        """Returns the mask [rows, tests] of what each row bought. A hand-over buys all."""
        taken = np.zeros((len(self.actions), problem.action_count + 1), bool)
        np.put_along_axis(taken, self.actions.astype(int), True, axis=1)
        handed_over = taken[:, problem.terminal_count - 1, None] & problem.has_external
        return np.asarray(taken[:, problem.terminal_count : -1] | handed_over)

    def record(
        self, labels: np.ndarray, weights: np.ndarray | None = None, stakes: np.ndarray | None = None
    ) -> scores.Record:
        outcome = self.prediction, self.cost, self.columns, self.logits, self.rounds
        return scores.Record(labels, *outcome, weights, stakes, self.probabilities, self.seconds)


def decide(model: Model, case: Case, lambda_: Lambda) -> Choice:
    """Returns the model's choice in a batch of cases, once it is known to be legal and finite."""
    problem, count, name = case.rules.problem, len(case.values), type(model).__name__
    with np.errstate(over="ignore", invalid="ignore"):
        choice = model.decide(case if case.cache else case.replace(cache=model.start(case)), lambda_)
    action, probabilities = np.asarray(choice.action), np.asarray(choice.probabilities)
    if (action.shape, probabilities.shape) != (
        (count,),
        (count, problem.target.head_size),
    ) or action.dtype.kind not in "iu":
        raise CwcfError(f"{name} must give an integer action [cases] and probabilities [cases, classes]")
    if np.count_nonzero(np.isfinite(probabilities)) < probabilities.size:
        sizes = np.nan_to_num(np.abs(case.values)).max(axis=0)
        cause = f"; the value of {problem.columns[sizes.argmax()]!r} is far outside the range of the training data"
        raise CwcfError(f"{name} gave probabilities that are not finite" + cause * bool(sizes.max() > 1e3))
    if action is not choice.action or probabilities is not choice.probabilities:
        choice = choice._replace(action=action, probabilities=probabilities)
    if count == 1 and choice.tests is None:  # a session's usual step, checked in fewer calls
        test = (only := int(action[0])) - problem.terminal_count
        if 0 <= only < problem.target.ending_count or (0 <= test < len(problem.tests) and case.legal_tests[0, test]):
            return choice
    exists = (action >= 0) & (action < problem.action_count)
    if not (legal := exists & case.legal[np.arange(count), action * exists]).all():
        raise CwcfError(f"{name} chose the action {action[~legal][0]}, which is not legal; see `case.legal`")
    if choice.tests is not None:
        _check_order(name, case, action, np.asarray(choice.tests))
    return choice


def _check_order(name: str, case: Case, action: np.ndarray, tests: np.ndarray) -> None:
    first = case.orders(action)
    if tests.shape != first.shape or (first & ~tests).any() or (tests.any(axis=1) != first.any(axis=1)).any():
        raise CwcfError(f"{name} must give a mask of tests [cases, tests] that holds its action, if that is a test")
    if (tests & ~case.legal_tests).any() or (first & ~case.may_join(tests & ~first)).any():
        raise CwcfError(f"{name} ordered tests that are not legal together; see `case.may_join`")


def ordered(case: Case, choice: Choice) -> np.ndarray:
    """Returns the mask [cases, tests] of what a choice buys."""
    return np.asarray(case.orders(choice.action) if choice.tests is None else choice.tests)


def steps(model: Model, case: Case, values: np.ndarray, lambda_: Lambda) -> Iterator[Step]:
    """Plays a batch of cases to their ends. `values` [cases, columns] are the scaled results of all their tests."""
    rows = np.arange(len(values))
    while len(rows):
        choice = decide(model, case, of_rows(lambda_, rows))
        case = step(case, tests := ordered(case, choice), values[rows]).replace(cache=choice.cache)
        yield Step(rows, choice, case, tests)
        going = np.flatnonzero(choice.action >= case.rules.problem.terminal_count)
        case, rows = case.take(going), rows[going]


def of_rows(lambda_: Lambda, rows: np.ndarray | slice) -> Lambda:
    return lambda_[rows] if isinstance(lambda_, np.ndarray) and lambda_.ndim else lambda_


def run(
    model: Model,
    rules: Rules,
    values: np.ndarray,
    lambda_: Lambda,
    *,
    terms: Terms | None = None,
    closed: np.ndarray | bool = False,
    external: np.ndarray | None = None,
) -> Results:
    """Plays scaled rows. The tests in the mask `closed`, [tests] or [rows, tests], cannot be had.

    A case can be handed over only if `external` gives the external classifier's answer for each row.
    """
    count, target = len(values), rules.problem.target
    terms = (terms or rules.terms)._replace(may_hand_over=np.bool_(external is not None))
    ending, spent, columns, rounds = np.zeros((4, count), np.int64)
    logits, probabilities = np.zeros((2, count, target.head_size))
    listed_cost = np.zeros(count)
    seconds = np.zeros(count) if rules.deadline else None
    reasons = np.full(count, None, object) if isinstance(model, CertifiedPath) else None
    closed = np.broadcast_to(closed, (count, len(rules.free)))
    taken: list[np.ndarray] = []  # each [2, n]: row and action
    for first in range(0, count, BATCH_ROWS):
        batch = slice(first, first + BATCH_ROWS)
        start = rules.case(values[batch])
        start = start.replace(closed=start.closed | closed[batch], terms=terms.take(batch))
        for rows, choice, case, tests in steps(model, start, values[batch], of_rows(lambda_, batch)):
            takers, actions = rows, choice.action
            if choice.tests is not None:
                others, numbers = np.nonzero(tests & ~case.orders(choice.action))
                takers, actions = (
                    np.append(rows, rows[others]),
                    np.append(actions, rules.problem.terminal_count + numbers),
                )
            taken.append(np.stack([first + takers, actions]))
            if not rules.has_whole_ticks:
                listed_cost[first + rows] += case.replace(paid=case.paid & ~tests).listed_bill(tests)
            if reasons is not None:
                reasons[first + rows] = model.reasons(choice)  # type: ignore[attr-defined]
            ends = choice.action < rules.problem.terminal_count
            rows, belief = first + rows[ends], choice.probabilities[ends]
            ending[rows], spent[rows], probabilities[rows] = choice.action[ends], case.spent[ends], belief
            columns[rows], rounds[rows] = rules.column_count(case.paid[ends]), case.rounds[ends]
            if seconds is not None and rules.deadline:
                seconds[rows] = rules.deadline.elapsed(case)[ends]
            logits[rows] = target.logits(belief) if choice.logits is None else choice.logits[ends]
    prediction = target.prediction(ending, probabilities)
    if external is not None:
        handed_over = ending == target.ending_count
        prediction[handed_over] = external[handed_over]
        probabilities[handed_over] = np.eye(target.head_size)[external[handed_over]]
    paths = _by_row(*np.concatenate(taken, axis=1), count=count)
    cost = rules.money(spent) if rules.has_whole_ticks else significant(listed_cost)
    return Results(prediction, cost, columns, logits, probabilities, paths, rounds, reasons, seconds)


def _by_row(rows: np.ndarray, actions: np.ndarray, *, count: int) -> np.ndarray:
    """Turns actions [n], each of one of `count` rows, into [count, most] padded with −1."""
    by_row = np.argsort(rows, kind="stable")
    rows = rows[by_row]
    place = np.arange(len(rows)) - np.searchsorted(rows, rows)
    table = np.full((count, place.max() + 1), -1, np.int16)
    table[rows, place] = actions[by_row]
    return table


def classify(
    saved: SavedPolicy,
    encoded: np.ndarray,
    lambda_: float | None = None,
    budget: float | None = None,
    unavailable: Collection[str] = (),
    stakes: np.ndarray | None = None,
    warn: Callable[[str], None] = lambda _: None,
    deadline: float | None = None,
) -> Results:
    """Plays rows that are encoded but not yet scaled, without the `unavailable` columns, and keeps any promise."""
    saved.check_meters(encoded, unavailable)
    lambda_, promise = saved.promised(lambda_, deadline)
    kept = promise.kept if promise else {}
    if promise:
        promise.check_stakes(stakes)
    model, level, untrained = (saved.as_trained if kept else saved).at_stakes(lambda_, stakes)
    for warning in filter(None, (saved.check_gaps(encoded, unavailable), untrained)):
        warn(warning)

    rules, is_named = saved.rules, np.isin(saved.problem.columns, list(unavailable))
    closed = np.asarray(is_named[rules.columns_of_test].all(axis=-1))
    if (lacking := np.isnan(encoded) & saved.gapless & ~is_named).any():
        closed = closed | lacking[:, rules.columns_of_test].any(axis=-1)
    model = saved.guarded(model, kept, unavailable)
    return run(model, rules, saved.scaling.apply(encoded), level, terms=saved.terms(budget, deadline), closed=closed)


def wander(case: Case, values: np.ndarray, random: np.random.Generator, purchases: int) -> Case:
    """Makes up to so many random legal purchases in each case, to reach states that a model would not choose."""
    for _ in range(purchases):
        legal = case.legal_tests
        drawn = np.where(legal, random.random(legal.shape), -1).argmax(axis=1)
        tests = legal & (np.arange(legal.shape[1]) == drawn[:, None]) & (random.random((len(legal), 1)) < 0.5)
        case = step(case, tests, values)
    return case
