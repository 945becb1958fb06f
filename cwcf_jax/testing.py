"""`check_method`: the contract of a method, as one call for its tests."""

import dataclasses
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from cwcf_jax.data.dataset import Dataset, Table, cut
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods import registry
from cwcf_jax.methods.method import Method
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.numbers import NUMBER_LOSSES, Numbers
from cwcf_jax.problem.probabilities import Probabilities
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.rules import Case
from cwcf_jax.problem.target import LOSSES, Target
from cwcf_jax.runtime import rollout, storage
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.training import loading, planning, trainer
from cwcf_jax.training.cache import Cache
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.launch import Launch

__all__ = ["check_method"]

_LAMBDAS = (0.001, 0.02)
_ROWS = 400, 150, 100  # for training, validation and the checks
_TESTS = (
    Test("free", ("free",), 0),
    Test("panel", ("a", "b"), 3, "draw", 2),
    Test("marker", ("marker",), 2.5, "draw", 1.5),
    Test("cheap", ("cheap",), 1),
    Test("noise", ("noise",), 0.5),
    Test("dear", ("dear",), 8),
)


def check_method(method: Method | type[Method] | str, **flags: Any) -> None:
    """Trains a method twice on a small made-up problem, and raises AssertionError if it breaks the contract.

    Its models must not read a value that has not been bought, must choose legal actions under any budget and
    with tests that cannot be had, must be the same for the same seed, and must decide the same once saved and loaded.
    The problem has a free column, a panel, a shared set-up cost and gaps.

    It is trained once more for each further loss in its `losses`: on three classes, on two numbers under `squared`,
    and on one under `absolute`.

    Args:
      method: with settings that train quickly. It need not learn well.
      **flags: further flags of a run, such as `missing="unavailable"` or `hpc="fake"`. With `loss`, only that
        one is checked.
    """
    instance = registry.resolve(method)
    given = {"dataset": "cube", "method": registry.name_of(instance), "lambda": _LAMBDAS} | flags
    losses = [str(given.pop("loss"))] if "loss" in given else list(instance.losses)
    for number, loss in enumerate(losses):
        try:
            _check(Launch(given, instance, needs_folder=False), instance, _MadeUpData(loss), twice=not number)
        except CwcfError as error:
            under = f" under the loss {loss}" * (loss != "error")
            raise AssertionError(f"{type(instance).__name__} fails the check{under}: {error}") from error


def _check(launch: Launch, method: Method, cache: Cache, twice: bool) -> None:
    saved, dataset = _fit(launch, cache)
    again = _fit(launch, cache)[0] if twice else saved
    storage.dump(file := io.BytesIO(), saved)
    loaded = storage.load(file, "its saved policy", method)
    for lambda_ in saved.lambdas:
        model, twin, restored = (policy.learned(lambda_)[0] for policy in (saved, again, loaded))
        for case, poisoned in _cases(saved, dataset.splits["test"].values):
            first = rollout.decide(model, case, lambda_)
            _same(first, model, case, lambda_, "is not deterministic: it decides differently when asked again")
            _same(first, model, poisoned, lambda_, "peeks at a value that has not been bought; see `case.known`")
            _same(first, twin, case, lambda_, "is not deterministic by seed; draw from `context.seed` alone")
            _same(first, restored, case, lambda_, "does not survive saving: once loaded, it decides differently")


class _MadeUpData(Cache):
    def __init__(self, loss: str) -> None:
        super().__init__()
        self._loss = loss

    def data(self, run: RunConfig, *_: Any) -> tuple[RunConfig, Dataset]:  # type: ignore[override]
        random, columns = np.random.RandomState(0), tuple(column for test in _TESTS for column in test.columns)
        labels = random.randint(3, size=sum(_ROWS))
        shifts = np.array([[0, 0, 0, 0, 0, 0, 0], [0.5, 2, 0, 1, 1, 0, 2], [0, 0, 2, 2, -1, 0, 4]])
        values = random.normal(size=(len(labels), len(columns))) + shifts[labels]
        target, labels = self._target(labels, values)
        values[random.rand(*values.shape) < 0.05] = np.nan
        rows = cut(np.arange(len(labels)), *_ROWS[:2])
        return loading.prepare(run, Table(Problem(columns, _TESTS, target), values, labels, rows))

    def _target(self, classes: np.ndarray, values: np.ndarray) -> tuple[Target, np.ndarray]:
        """Returns the target for the loss, and its labels."""
        if self._loss not in LOSSES:
            raise CwcfError(f"the losses are {', '.join(LOSSES)}")
        if self._loss not in NUMBER_LOSSES:
            names = "one", "two", "three"
            return Classes(names) if self._loss == "error" else Probabilities(names, loss=self._loss), classes
        count = 2 if self._loss == "squared" else 1
        labels = np.stack([10 * classes + values[:, 1], np.exp(values[:, 3] / 3)], axis=1)[:, :count]
        return Numbers.fitted(("first", "second")[:count], self._loss, labels[: _ROWS[0]]), labels


def _fit(launch: Launch, cache: Cache) -> tuple[SavedPolicy, Dataset]:
    with planning.plan(launch, [], cache) as plan:
        return trainer.carry_out(plan).policy._saved, plan.dataset


def _cases(saved: SavedPolicy, values: np.ndarray) -> Iterator[tuple[Case, Case]]:
    """Yields batches of reachable cases, each with a copy in which the unknown values are not 0."""
    random, start = np.random.default_rng(0), saved.rules.case(values)
    for purchases, budget, closed_share in (
        (0, None, 0),
        (3, None, 0),
        (30, None, 0),
        (2, 3.5, 0),
        (0, 0, 0),
        (2, None, 0.4),
    ):
        closed = start.closed | ((random.random(start.closed.shape) < closed_share) & ~start.seen)
        batch = rollout.wander(start.replace(closed=closed, terms=saved.terms(budget)), values, random, purchases)
        for case in (batch, batch.take(np.arange(1))):
            poison = random.normal(0, 5, case.values.shape).astype(np.float32)
            yield case, dataclasses.replace(case, values=np.where(case.known, case.values, poison))


def _same(expected: Choice, model: Model, case: Case, lambda_: float, fault: str) -> None:
    found = rollout.decide(model, case, lambda_)
    read = (expected.action < case.rules.problem.terminal_count) | (len(case.values) == 1)
    if (found.action != expected.action).any() or not np.allclose(
        found.probabilities[read], expected.probabilities[read], atol=1e-6
    ):
        raise CwcfError(f"its model {type(model).__name__} {fault}")
