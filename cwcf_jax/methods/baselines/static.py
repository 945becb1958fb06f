"""`static`, `random` and `full_mlp`: an order of the tests, and a network for each of its beginnings."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from cwcf_jax.methods import LOSSES, Candidate, Context, Estimate, Task
from cwcf_jax.methods.baselines import forward, panels, plans
from cwcf_jax.methods.baselines.search import NetworkConfig
from cwcf_jax.models import layers as dense
from cwcf_jax.models.cascade import PanelModel
from cwcf_jax.models.layers import log_softmax
from cwcf_jax.models.plan import PlanModel, planned_features

if TYPE_CHECKING:
    from cwcf_jax.methods.baselines.classifier import Fitter

SELECTION_ROWS = 4000
MOST_SELECTED = 100
MOST_BLENDED, BLENDED_ROWS, SHORTLIST = 14, 100_000, 6
GROWTH = 1.2  # from one fitted length to the next


def forward_selection(task: Task, layers: dense.Layers) -> Iterator[int]:
    """Each next test lowers the training loss most for its price, as a network for any subset judges."""
    rules, train, chosen = task.rules, task.train.head(SELECTION_ROWS), list[int]()
    target, (_, weights) = task.problem.target, task.problem.error_weights(task.prior)

    def loss(logits: np.ndarray) -> float:
        if isinstance(target, Estimate):
            return float(target.losses(target.belief(logits), train.labels).sum())
        return -float(
            weights[train.labels] @ log_softmax(logits + np.log(weights))[np.arange(len(train)), train.labels]
        )

    while len(chosen) < MOST_SELECTED:
        features = planned_features(rules, np.array(chosen, int), train.values)
        now, spent, ratios = loss(dense.apply(layers, features)), plans.ticks(rules, chosen), {}
        for test in np.flatnonzero(~rules.free).tolist():
            if test not in chosen and plans.affordable(rules, [*chosen, test]):
                values = train.values[:, None, None, rules.columns_of_test[test]]
                after = dense.after_buying(layers, rules, features, np.array([test]), values)[:, 0, 0]
                ratios[test] = (now - loss(after)) / max(plans.ticks(rules, [*chosen, test]) - spent, 1)
        if not ratios:
            return
        chosen.append(max(ratios, key=ratios.__getitem__))
        yield chosen[-1]


def _fitter(config: NetworkConfig, task: Task, seed: int) -> "Fitter":
    from cwcf_jax.methods.baselines.classifier import Fitter

    return Fitter(config, task, seed)


def _beginnings(fitter: "Fitter", task: Task, tests: Iterator[int]) -> Iterator[Candidate]:
    """Until the tests cost more, at the lowest λ, than guessing does."""
    rules, risk, chosen = task.rules, task.problem.guess_risk(task.prior), list[int]()
    yield from _fits(fitter, plans.ordered(rules, chosen))
    fitted = 0
    for test in tests:
        if not plans.affordable(rules, [*chosen, test]):
            continue
        if plans.least_charge(task, [*chosen, test]) > risk:
            break
        chosen.append(test)
        if len(chosen) >= int(GROWTH * fitted):
            fitted = len(chosen)
            yield from _fits(fitter, plans.ordered(rules, chosen))
    if fitted < len(chosen):
        yield from _fits(fitter, plans.ordered(rules, chosen))


def _fits(fitter: "Fitter", order: np.ndarray) -> Iterator[Candidate]:
    for steps, layers in fitter.fit(order):
        yield Candidate(PlanModel(order, layers), {"tests": len(order), "steps": steps})


def _blended(task: Task, seed: int) -> Iterator[Candidate]:
    """Yields ever longer panels under a blend with trees, until the tests alone cost more than the best one loses."""
    train = task.train.head(BLENDED_ROWS)
    # Rows repeat by their weights, and a row's copies must share its fold.
    train = dataclasses.replace(train, groups=train.source_rows if train.groups is None else train.groups)
    train, held_out = panels.in_folds(train)
    rows, best = panels.held_out_rows(train, held_out), np.inf
    additions = (addition.tests for addition in forward.selection(task, SELECTION_ROWS, SHORTLIST, seed))
    order, stages = list[int](), []
    for test in itertools.chain([None], itertools.islice(itertools.chain.from_iterable(additions), MOST_BLENDED)):
        order += [] if test is None else [test]
        if (charge := plans.least_charge(task, order)) > best:
            return
        fitted = panels.fit(task, train, plans.columns(task.rules, order), held_out, seed)
        stages.append(fitted.stored()[0])
        best = min(best, charge + panels.mean_error(task.problem, rows, fitted.held_out))
        yield Candidate(PanelModel(np.array(order, np.int32), tuple(stages)), {"tests": len(order), "blend": True})


class Static(NetworkConfig):
    """Forward selection by gain for the price. Every case buys the same tests."""

    losses = LOSSES

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        fitter = _fitter(self, task, context.seed)
        *_, (_, judge) = fitter.fit(None)
        yield from _beginnings(fitter, task, forward_selection(task, judge))
        # A proper loss shows the fine detail that a small network misses, and trees find.
        if isinstance(task.problem.target, Estimate):
            yield from _blended(task, context.seed)


class Random(NetworkConfig):
    """The tests in a random order. Every case buys the same ones."""

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        order = np.random.RandomState(context.seed).permutation(np.flatnonzero(~task.rules.free))
        return _beginnings(_fitter(self, task, context.seed), task, iter(order.tolist()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class FullMLP(NetworkConfig):
    """A neural classifier that buys every test."""

    yields_to_a_guess = False  # It marks one end of the trade-off.

    width: int = 256
    depth: int = 3

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        plans.everything(task)
        defaults = super().defaults(task, context)
        return defaults | {"steps": 2 * defaults["steps"]}

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        return _fits(_fitter(self, task, context.seed), plans.everything(task))
