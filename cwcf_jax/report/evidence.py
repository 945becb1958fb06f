"""Whether a policy earns its keep: against the best fixed panel at the same spend, and against a small flowchart."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cwcf_jax.data import folds
from cwcf_jax.data.dataset import Dataset, Split
from cwcf_jax.methods.baselines import blends, forward, plans
from cwcf_jax.methods.method import Task
from cwcf_jax.methods.protocol import method as protocol
from cwcf_jax.models.model import cheapest_class
from cwcf_jax.models.protocol import ProtocolModel
from cwcf_jax.problem import scores
from cwcf_jax.runtime import rollout

CROSS_VALIDATED_BELOW, FAST_CROSS_VALIDATED_BELOW = 2500, 1000  # rows in all; the second under --preset=fast
SELECTION_ROWS, FITTED_ROWS = 2000, 20_000
SHORTLIST = 3
MOST_TESTS = 25  # in a panel. The search takes a step for each.
SKETCH_NODES, SKETCH_ROWS, SKETCH_BREADTHS = 15, 3000, (2, 2, 1, 1, 1)


class Comparison(NamedTuple):
    """Error costs and spends are means over the same rows."""

    policy: scores.Score
    panel: list[str]
    further: list[str]  # bought for a share of the cases, drawn by lot, so that the spends are equal
    further_share: float
    spend: float
    error_cost: float
    saving: float  # the panel's error cost less the policy's
    saving_se: float
    rows: int
    is_cross_validated: bool


def against_a_panel(
    dataset: Dataset,
    task: Task,
    lambda_: float,
    record_of: Callable[[str], scores.Record],
    seed: int,
    preset: str = "default",
) -> Comparison:
    """On a small table with folds, the out-of-fold rows count as well as the test rows."""
    problem, rules, (train, validation, test) = (
        dataset.problem,
        task.rules,
        map(dataset.splits.get, ("train", "validation", "test")),
    )
    assert train and validation and test
    records = [record_of("test")]
    if (
        pooled := len(train) == len(validation)
        and validation.folds is not None
        and len(train) + len(test) < (FAST_CROSS_VALIDATED_BELOW if preset == "fast" else CROSS_VALIDATED_BELOW)
    ):
        records.append(record_of("validation"))
    else:
        train = train.head(FITTED_ROWS)
        train = dataclasses.replace(train, folds=folds.assign(train.labels, train.groups, 5))
    record, (_, class_weights) = scores.joined(records), problem.error_weights(task.prior)
    spend, held_out = record.mean(record.cost), len(np.unique(train.folds)) if pooled and train.folds is not None else 1

    def errors_of(tests: list[int]) -> np.ndarray:
        fitted = blends.fit(train, plans.columns(rules, tests), class_weights, held_out, seed)
        beliefs = np.concatenate([fitted.predict(test.values), *[fitted.held_out] * pooled])
        return record._replace(prediction=cheapest_class(problem, beliefs)).errors(problem)

    within, beyond = _panels(task, spend, seed)
    low, high = (float(rules.money(plans.ticks(rules, tests))) for tests in (within, beyond))
    share, errors = (spend - low) / (high - low) if high > low else 0.0, errors_of(within)
    errors = errors + share * (errors_of(beyond) - errors) if share > 0.005 else errors
    savings, names = errors - record.errors(problem), [problem.tests[number].name for number in beyond]
    panel = (
        names[: len(within)],
        names[len(within) :] * (share > 0.005),
        share,
        low + share * (high - low),
        record.mean(errors),
    )
    difference = record.mean(savings), scores.standard_error(savings, record.weights)
    return Comparison(scores.full_score(problem, record, lambda_), *panel, *difference, len(errors), pooled)


def _panels(task: Task, spend: float, seed: int) -> tuple[list[int], list[int]]:
    """Returns the last panel of a forward selection within the spend, and the first beyond it if there is one."""
    chosen: list[int] = []
    for addition in forward.selection(task, SELECTION_ROWS, SHORTLIST, seed):
        if task.rules.money(plans.ticks(task.rules, chosen + addition.tests)) > spend:
            return chosen, chosen + addition.tests
        if len(chosen := chosen + addition.tests) >= MOST_TESTS:
            break
    return chosen, chosen


def sketch(task: Task, lambda_: float, tilt: float | None, test: Split) -> tuple[ProtocolModel, scores.Score]:
    """Returns a flowchart from a brief search on the training rows, and its own score on the test rows."""
    stakes = 1.0 if task.train.stakes is None else float(task.train.stakes.mean()) or 1.0
    own = dataclasses.replace(task, lambdas=(lambda_ / stakes,), tilts=(tilt,) if tilt else ())
    *_, largest = protocol.candidates(own, SKETCH_NODES, SKETCH_ROWS, SKETCH_BREADTHS)
    assert isinstance(largest.model, ProtocolModel)
    record = rollout.run(largest.model, task.rules, test.values, lambda_).record(test.labels, test.weights, test.stakes)
    return largest.model, scores.full_score(task.problem, record, lambda_)
