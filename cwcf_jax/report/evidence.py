"""Whether a policy earns its keep: against the best fixed panel at the same spend, and against a small flowchart."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cwcf_jax.data.dataset import Dataset
from cwcf_jax.methods import boosted
from cwcf_jax.methods.baselines import blends, forward, panels, plans
from cwcf_jax.methods.method import Task
from cwcf_jax.methods.protocol import method as protocol
from cwcf_jax.models.protocol import ProtocolModel
from cwcf_jax.problem import scores
from cwcf_jax.problem.problem import Problem
from cwcf_jax.runtime import rollout

SELECTION_ROWS = 2000
SHORTLIST = 3
SINGLES = 2  # tests that are tried alone
FAR_BEHIND = 3.0  # standard errors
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
    model: str  # what reads the panel


class _Panel(NamedTuple):
    tests: list[int]
    price: float
    held_out_error: float  # the mean error cost on training rows, by predictors that had not seen them
    predictor: blends.Fitted


def against_a_panel(dataset: Dataset, task: Task, record: scores.Record, seed: int) -> Comparison | None:
    """Compares the policy's `record` on the test rows with the best panel that spends no more.

    Only training rows choose the panel. None means that no learner here knows the target or, under
    --missing=not_ordered, that too few rows have all of the panel's tests.
    """
    problem, rules, test = dataset.problem, task.rules, dataset.splits["test"]
    train, held_out = panels.in_folds(dataset.splits["train"].head(panels.MOST_ROWS))
    if not panels.can_learn(task, np.arange(len(problem.columns))):
        return None
    spend = record.mean(record.cost) * (1 + 1e-9)  # A mean of equal bills may round to less than each.

    def price(tests: list[int]) -> float:
        return plans.spend(rules, test, tests)

    def fitted(tests: list[int]) -> _Panel:
        own = panels.having(rules, train, tests)
        predictor = panels.fit(task, own, plans.columns(rules, tests), held_out, seed)
        error = panels.mean_error(problem, panels.held_out_rows(own, held_out), predictor.held_out)
        return _Panel(tests, price(tests), error, predictor)

    def on_test_rows(panel: _Panel) -> scores.Record:
        found = panels.record(problem, test, panel.predictor.predict(test.values))
        return found._replace(weights=test.weights_of(plans.mask(rules, panel.tests)))

    candidates = [tests for tests in _candidates(task, price, spend, seed) if panels.are_enough(rules, train, tests)]
    base, wider, share = _best_mixture(list(map(fitted, candidates)), spend)
    if not panels.are_enough(rules, test, wider.tests):
        return None
    errors = (1 - share) * _by_row(problem, on_test_rows(base))
    errors += share * _by_row(problem, on_test_rows(wider)) if share else 0
    savings = errors - _by_row(problem, record)
    return Comparison(
        panel=[problem.tests[number].name for number in base.tests],
        further=[problem.tests[number].name for number in wider.tests if number not in base.tests],
        further_share=share,
        spend=base.price + share * (wider.price - base.price),
        error_cost=max(float(errors.mean()), 0.0),
        saving=float(savings.mean()),
        saving_se=scores.standard_error(savings),
        model=wider.predictor.description,
    )


def _by_row(problem: Problem, record: scores.Record) -> np.ndarray:
    """Returns [rows] whose plain mean and standard error are those of the weighted mean error cost.

    Records that weigh the same rows differently can then be compared row by row.
    """
    errors = record.errors(problem).astype(np.float64)
    if record.weights is None:
        return errors
    mean = record.mean(errors)
    return np.asarray(mean + (errors - mean) * record.weights / (record.weights.mean() or 1))


def _candidates(task: Task, price: Callable[[list[int]], float], spend: float, seed: int) -> list[list[int]]:
    """Returns the panels to choose among: none, the best single tests, and those of a forward selection.

    The selection goes by gain for the price, so it may fill the spend with cheap tests and miss one that beats them.
    """
    with boosted.quietly():
        singles = forward.single_tests(task, panels.MOST_ROWS)
    affordable = itertools.islice((tests for tests in singles if price(tests) <= spend), SINGLES)
    alone, found = list(affordable), []
    alone += [tests for tests in singles[:1] if tests not in alone]
    chosen: list[int] = []
    for addition in forward.selection(task, SELECTION_ROWS, SHORTLIST, seed):
        if price(chosen + addition.tests) > spend:
            found.append(chosen + addition.tests)
            break
        if len(chosen := chosen + addition.tests) >= MOST_TESTS:
            break
    if len(chosen) > 1:  # A full fit is slow, so a test that a quick one shows to be far behind gets none.
        rows = task.train.head(SELECTION_ROWS)
        panel, *others = boosted.side_by_side(lambda tests: forward.judged(task, rows, tests, seed), [chosen, *alone])
        alone = [tests for tests, other in zip(alone, others, strict=True) if not _is_far_behind(other, panel)]
    return list({frozenset(tests): tests for tests in [[], *alone, *found, chosen]}.values())


def _is_far_behind(one: forward.Judgement, other: forward.Judgement) -> bool:
    weights, excess = np.minimum(one.weights, other.weights) + 1e-30, one.losses - other.losses
    return bool(np.average(excess, weights=weights) > FAR_BEHIND * scores.standard_error(excess, weights))


def _best_mixture(fitted: list[_Panel], spend: float) -> tuple[_Panel, _Panel, float]:
    """Returns a panel within the spend, one that extends it, and the share of cases that the rest buys that for."""
    within = sorted((panel for panel in fitted if panel.price <= spend), key=lambda panel: panel.price)
    mixtures = [(panel, panel, 0.0) for panel in within]
    for base, wider in itertools.product(within, fitted):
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
