"""Whether a policy earns its keep: against the best fixed panel at the same spend, and against a small flowchart."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from cwcf_jax.data import folds
from cwcf_jax.data.dataset import Dataset, Split
from cwcf_jax.methods import boosted
from cwcf_jax.methods.baselines import blends, forward, plans
from cwcf_jax.methods.method import Task
from cwcf_jax.methods.protocol import method as protocol
from cwcf_jax.models.protocol import ProtocolModel
from cwcf_jax.problem import scores
from cwcf_jax.runtime import rollout

ALL_FOLDS_BELOW = 5000  # training rows; of more, a fifth are enough to choose a panel on
SELECTION_ROWS, FITTED_ROWS = 2000, 20_000
SHORTLIST = 3
SINGLES = 2  # tests that are tried alone
LEAST_SHARE = 0.005  # of the cases, for which further tests are worth a mention
MOST_TESTS = 25  # in a panel. The search takes a step for each.
SKETCH_NODES, SKETCH_ROWS, SKETCH_BREADTHS = 15, 3000, (2, 2, 1, 1, 1)


class Comparison(NamedTuple):
    """Error costs and spends are means over the test rows."""

    panel: list[str]
    further: list[str]  # bought for a share of the cases, drawn by lot, so that the spends are equal
    further_share: float
    spend: float
    error_cost: float
    saving: float  # the panel's error cost less the policy's
    saving_se: float


class _Panel(NamedTuple):
    tests: list[int]
    price: float
    held_out_error: float  # the mean error cost on training rows, by classifiers that had not seen them
    classifier: blends.Fitted


def against_a_panel(dataset: Dataset, task: Task, record: scores.Record, seed: int) -> Comparison:
    """Compares the policy's `record` on the test rows with the best panel that spends no more.

    Only training rows choose the panel.
    """
    problem = dataset.problem
    train = dataset.splits["train"].head(FITTED_ROWS)
    count, held_out = (3, 3) if len(train) < ALL_FOLDS_BELOW else (5, 1)
    fold = folds.assign(train.labels, train.groups, count)
    train = dataclasses.replace(train, folds=fold)
    held_out = min(held_out, int(fold.max()) + 1)
    spend = record.mean(record.cost) * (1 + 1e-9)  # A mean of equal bills may round to less than each.
    panels = [_fitted(task, train, tests, held_out, seed) for tests in _candidates(task, spend, seed)]
    base, wider, share = _best_mixture(panels, spend)

    def errors_of(panel: _Panel) -> np.ndarray:
        answers = problem.target.best_ending(panel.classifier.predict(dataset.splits["test"].values))
        return record._replace(prediction=answers).errors(problem)

    errors = (1 - share) * errors_of(base) + share * errors_of(wider)
    savings = errors - record.errors(problem)
    return Comparison(
        panel=[problem.tests[number].name for number in base.tests],
        further=[problem.tests[number].name for number in wider.tests if number not in base.tests],
        further_share=share,
        spend=base.price + share * (wider.price - base.price),
        error_cost=record.mean(errors),
        saving=record.mean(savings),
        saving_se=scores.standard_error(savings, record.weights),
    )


def _candidates(task: Task, spend: float, seed: int) -> list[list[int]]:
    """Returns the panels to choose among: none, the best single tests, and those of a forward selection.

    The selection goes by gain for the price, so it may fill the spend with cheap tests and miss one that beats them.
    """
    with boosted.quietly():
        singles = forward.single_tests(task, FITTED_ROWS)
    affordable = [tests for tests in singles if _price(task, tests) <= spend]
    panels = [[], *affordable[:SINGLES], *singles[:1]]
    chosen: list[int] = []
    for addition in forward.selection(task, SELECTION_ROWS, SHORTLIST, seed):
        if _price(task, chosen + addition.tests) > spend:
            panels.append(chosen + addition.tests)
            break
        if len(chosen := chosen + addition.tests) >= MOST_TESTS:
            break
    return list({frozenset(tests): tests for tests in [*panels, chosen]}.values())


def _price(task: Task, tests: list[int]) -> float:
    return float(task.rules.money(plans.ticks(task.rules, tests)))


def _fitted(task: Task, train: Split, tests: list[int], held_out: int, seed: int) -> _Panel:
    assert train.folds is not None
    _, class_weights = task.problem.error_weights(task.prior)
    classifier = blends.fit(train, plans.columns(task.rules, tests), class_weights, held_out, seed)
    rows = train.take(train.folds < held_out)
    errors = task.problem.decision_costs[rows.labels, task.problem.target.best_ending(classifier.held_out)]
    errors = errors if rows.stakes is None else errors * rows.stakes
    error = np.average(errors, weights=None if rows.weights is None else rows.weights + 1e-30)
    return _Panel(tests, _price(task, tests), float(error), classifier)


def _best_mixture(panels: list[_Panel], spend: float) -> tuple[_Panel, _Panel, float]:
    """Returns a panel within the spend, one that extends it, and the share of cases that the rest buys that for."""
    within = sorted((panel for panel in panels if panel.price <= spend), key=lambda panel: panel.price)
    mixtures = [(panel, panel, 0.0) for panel in within]
    for base, wider in itertools.product(within, panels):
        if wider.price > spend and set(base.tests) < set(wider.tests):
            share = (spend - base.price) / (wider.price - base.price)
            mixtures += [(base, wider, share)] if share > LEAST_SHARE else []

    def held_out_error(mixture: tuple[_Panel, _Panel, float]) -> float:
        base, wider, share = mixture
        return base.held_out_error + share * (wider.held_out_error - base.held_out_error)

    return min(mixtures, key=held_out_error)


def sketch(dataset: Dataset, task: Task, lambda_: float, tilt: float | None) -> tuple[ProtocolModel, scores.Score]:
    """Returns a flowchart from a brief search on the training rows, and its own score on the test rows."""
    # The task's rows may repeat by their weights, and one row's copies would pass for a value that several share.
    train = dataset.splits["train"]
    test = dataset.splits["test"]
    stakes = 1.0 if train.stakes is None else float(train.stakes.mean()) or 1.0
    own = dataclasses.replace(task, train=train, lambdas=(lambda_ / stakes,), tilts=(tilt,) if tilt else ())
    *_, largest = protocol.candidates(own, SKETCH_NODES, SKETCH_ROWS, SKETCH_BREADTHS)
    assert isinstance(largest.model, ProtocolModel)
    record = rollout.run(largest.model, task.rules, test.values, lambda_).record(test.labels, test.weights, test.stakes)
    return largest.model, scores.full_score(task.problem, record, lambda_)
