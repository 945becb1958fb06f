"""The episode loop under NumPy: a model decides, and the rules charge.

Evaluation, batch prediction and the report run `steps` on whole rows. A session takes the same two calls, `decide`
and `rules.step`, one answer at a time.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.problem import scores
from cwcf_jax.problem.rules import Case, Rules, Terms, step
from cwcf_jax.runtime.saved import SavedPolicy

BATCH_ROWS = 512


class Step(NamedTuple):
    rows: np.ndarray  # those that were still open
    choice: Choice
    case: Case  # after the choice has been paid for


class Results(NamedTuple):
    prediction: np.ndarray  # [rows]: positions among the classes
    cost: np.ndarray  # [rows]
    columns: np.ndarray  # [rows]: how many were revealed
    logits: np.ndarray  # [rows, classes]
    probabilities: np.ndarray  # [rows, classes]
    actions: np.ndarray  # [rows, most steps]: the tests in order, the action that ended the case, and then −1

    def record(self, labels: np.ndarray) -> scores.Record:
        return scores.Record(labels, self.prediction, self.cost, self.columns, self.logits)


def decide(model: Model, case: Case, lambda_: float) -> Choice:
    """Returns the model's choice in a batch of cases, once it is known to be legal and finite."""
    problem, count, name = case.rules.problem, len(case.values), type(model).__name__
    with np.errstate(over="ignore", invalid="ignore"):
        choice = model.decide(case if case.cache else case.replace(cache=model.start(case)), lambda_)
    action, probabilities = np.asarray(choice.action), np.asarray(choice.probabilities)
    if (action.shape, probabilities.shape) != (
        (count,),
        (count, len(problem.classes)),
    ) or action.dtype.kind not in "iu":
        raise CwcfError(f"{name} must give an integer action [cases] and probabilities [cases, classes]")
    if not np.isfinite(probabilities).all():
        sizes = np.nan_to_num(np.abs(case.values)).max(axis=0)
        cause = f"; the value of {problem.columns[sizes.argmax()]!r} is far outside the range of the training data"
        raise CwcfError(f"{name} gave probabilities that are not finite" + cause * bool(sizes.max() > 1e3))
    exists = (action >= 0) & (action < problem.action_count)
    if not (legal := exists & case.legal[np.arange(count), action * exists]).all():
        raise CwcfError(f"{name} chose the action {action[~legal][0]}, which is not legal; see `case.legal`")
    return choice._replace(action=action, probabilities=probabilities)


def steps(model: Model, case: Case, values: np.ndarray, lambda_: float) -> Iterator[Step]:
    """Plays a batch of cases to their ends. `values` [cases, columns] are the scaled results of all their tests."""
    rows = np.arange(len(values))
    while len(rows):
        choice = decide(model, case, lambda_)
        case = step(case, case.orders(choice.action), values[rows]).replace(cache=choice.cache)
        yield Step(rows, choice, case)
        going = np.flatnonzero(choice.action >= case.rules.problem.terminal_count)
        case, rows = case.take(going), rows[going]


def run(
    model: Model,
    rules: Rules,
    values: np.ndarray,
    lambda_: float,
    *,
    terms: Terms | None = None,
    closed: np.ndarray | bool = False,
    external: np.ndarray | None = None,
) -> Results:
    """Plays scaled rows. The tests in the mask `closed` cannot be had.

    A case can be handed over only if `external` gives the external classifier's answer for each row.
    """
    count, class_count = len(values), len(rules.problem.classes)
    terms = (terms or rules.terms)._replace(may_hand_over=np.bool_(external is not None))
    prediction, spent, columns = np.zeros((3, count), np.int64)
    logits, probabilities = np.zeros((2, count, class_count))
    actions: list[np.ndarray] = []
    for first in range(0, count, BATCH_ROWS):
        batch = values[first : first + BATCH_ROWS]
        start = rules.case(batch)
        played = steps(model, start.replace(closed=start.closed | closed, terms=terms), batch, lambda_)
        for depth, (rows, choice, case) in enumerate(played):
            if depth == len(actions):
                actions.append(np.full(count, -1, np.int16))
            actions[depth][first + rows] = choice.action
            ends = choice.action < rules.problem.terminal_count
            rows, belief = first + rows[ends], choice.probabilities[ends]
            prediction[rows], spent[rows], probabilities[rows] = choice.action[ends], case.spent[ends], belief
            columns[rows] = rules.column_count(case.paid[ends])
            logits[rows] = (
                np.log(np.maximum(belief, 1e-300, dtype=float)) if choice.logits is None else choice.logits[ends]
            )
    if external is not None:
        handed_over = prediction == class_count
        prediction[handed_over] = external[handed_over]
        probabilities[handed_over] = np.eye(class_count)[prediction[handed_over]]
    return Results(prediction, rules.money(spent), columns, logits, probabilities, np.stack(actions, axis=1))


def classify(
    saved: SavedPolicy,
    encoded: np.ndarray,
    lambda_: float | None = None,
    budget: float | None = None,
    unavailable: Collection[str] = (),
) -> Results:
    """Plays rows that are encoded but not yet scaled, without the `unavailable` columns."""
    (model, lambda_), lacking = saved.serving(lambda_), set(unavailable)
    closed = np.array([lacking.issuperset(test.columns) for test in saved.problem.tests])
    return run(model, saved.rules, saved.scaling.apply(encoded), lambda_, terms=saved.terms(budget), closed=closed)


def wander(case: Case, values: np.ndarray, random: np.random.Generator, purchases: int) -> Case:
    """Makes up to so many random legal purchases in each case, to reach states that a model would not choose."""
    for _ in range(purchases):
        legal = case.legal_tests
        drawn = np.where(legal, random.random(legal.shape), -1).argmax(axis=1)
        tests = legal & (np.arange(legal.shape[1]) == drawn[:, None]) & (random.random((len(legal), 1)) < 0.5)
        case = step(case, tests, values)
    return case
