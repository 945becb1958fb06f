"""No stored number gives one row's value away."""

import dataclasses

import numpy as np
import pytest

from cwcf_jax.core.environment import Environment
from cwcf_jax.data import folds
from cwcf_jax.data.dataset import Split
from cwcf_jax.methods import ensembles
from cwcf_jax.methods.baselines import blends
from cwcf_jax.methods.baselines.adapt_gbrt import AdaptGBRT
from cwcf_jax.methods.baselines.budget_prune import BudgetPrune
from cwcf_jax.methods.baselines.cegb import CEGB
from cwcf_jax.methods.frontier import blending, knots
from cwcf_jax.methods.method import Candidate, Context, Task
from cwcf_jax.methods.protocol import method as protocol
from cwcf_jax.methods.protocol import thresholds
from cwcf_jax.models.guess import GuessModel
from cwcf_jax.models.masked import AACOModel
from cwcf_jax.models.plan import PlanModel
from cwcf_jax.models.trees import Trees
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.scaling import Scaling

ROWS = 201


@pytest.fixture(scope="module")
def task():
    """The columns are continuous, mostly zero, and whole numbers that one row each has."""
    random = np.random.default_rng(0)
    level = random.normal(size=ROWS)
    sparse = np.where(random.random(ROWS) < 0.7, 0, random.random(ROWS))
    serial = 10 * random.choice(5000, ROWS, replace=False) + random.choice([1, 3, 7, 9], ROWS)
    labels = ((level > 0.3) ^ (sparse > 0.5) ^ (serial > 40_000)).astype(np.int32)
    raw = np.stack([level, sparse, serial], axis=1).astype(np.float32)
    raw[::20, 0] = np.nan
    scaling = Scaling.fit(raw)
    train = Split(scaling.apply(raw), labels, labels, np.arange(ROWS), folds=folds.assign(labels, None, 2))
    problem = dataclasses.replace(Problem.one_test_per_column(list("abc"), range(2)), has_gaps=True)
    return Task(Environment(problem), train, (0.001,), scaling=scaling)


def rare(column):
    distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    return distinct[counts < 5].astype(np.float64)


def revealed(numbers, column):
    """Returns the numbers that are a rare value, or halfway between two neighbouring ones."""
    values = rare(column)
    telling = np.concatenate([values, (values[:-1] + values[1:]) / 2])
    return numbers[np.isclose(numbers[:, None], telling, rtol=2e-7, atol=0).any(axis=1)].tolist()


def searched(method):
    return lambda task: [trees for one in method.fit(task, Context()) for trees in one.model.ensembles]


def of_a_cascade(task):
    fitted = blends.fit(task.problem, task.train, np.arange(3), 2, 0)
    blend = fitted.stored()[0]
    return [Trees(*fields) for fields in (blend.boosted, blend.forest) if fields]


def of_a_protocol(task):
    return [one.model._tree for one in protocol.candidates(task, 15, ROWS, (2, 2, 1, 1))]


@pytest.mark.parametrize(
    "grow",
    [
        searched(CEGB(steps=8)),
        searched(BudgetPrune(steps=2, trees=2)),
        searched(AdaptGBRT(steps=1, alternations=1)),
        of_a_cascade,
        of_a_protocol,
    ],
    ids=["cegb", "budget_prune", "adapt_gbrt", "cascade", "protocol"],
)
def test_no_threshold_tells_a_value(task, grow):
    grown = grow(task)
    for number, column in enumerate(task.train.values.T):
        own = np.concatenate([trees.threshold[trees.column == number] for trees in grown])
        assert len(own) and not revealed(own, column)


def test_nor_does_one_of_the_trees_beside_frontiers_network(task, monkeypatch):
    @dataclasses.dataclass
    class Member:
        trees: Trees | None = None
        network_share: float = 1.0

    states = blending.States(task.train.values, np.arange(ROWS), np.ones(ROWS))
    endings, columns = np.ones((1, len(task.problem.tests)), bool), np.arange(len(task.problem.columns))
    visits = blending.Visits(states, np.zeros((ROWS, 2), np.float32), endings, columns)
    monkeypatch.setattr(blending, "_visited", lambda *_: visits)
    trees = blending.with_trees(Candidate(Member(), held_out=[Member()] * 2), task, Context()).model.trees
    for number, column in enumerate(task.train.values.T):
        assert not revealed(trees.threshold[trees.column == number], column)


def test_a_moved_threshold_keeps_every_row_on_its_side():
    column = np.array([-3, 0, 0, 1, np.nextafter(np.float32(1), 2), 7.5, np.nan], np.float32)
    before = np.array([-5e12, -3, -1, 0, 1, 4, 7.5, 3e38], np.float32)
    after = ensembles.between_values(before, column)
    np.testing.assert_array_equal(column[:, None] <= after, column[:, None] <= before)
    assert not np.isin([-3, 7.5], after).any()


def test_a_protocols_thresholds_have_five_rows_between_marks_and_shared_values_stay():
    marks, is_shared = thresholds._marks(np.concatenate([np.arange(12), np.full(5, 12), np.full(9, 13)]))
    assert marks.tolist() == [0, 5, 10, 12, 13] and is_shared.tolist() == [False] * 3 + [True] * 2


@pytest.mark.parametrize("bins", [2, 8, 32])
def test_no_knot_tells_a_value(task, bins):
    edges, _ = knots.fit(task.train.values, task.train.labels, bins)
    assert (np.diff(edges) > 0).all()
    for own, column in zip(edges, task.train.values.T, strict=True):
        assert not revealed(own, column)


@pytest.mark.parametrize("others", [[], [np.nan] * 9, [41.0], [0.0] * 99, [0.0] * 60 + [50.0] * 40])
def test_a_lone_value_cannot_be_solved_for(others):
    """Two tables that differ a little in that value give the same scaling and the same knots."""
    stored = []
    for lone in (73.21, 73.26):
        column = np.array([*others, lone], np.float32)[:, None]
        scaling = Scaling.fit(column, robust=True)
        stored.append([*scaling.mean, *scaling.deviation, *knots.fit(scaling.apply(column), None, 8)[0][0]])
    assert stored[0] == stored[1]


def test_a_model_holds_rows_if_it_or_a_part_of_it_does():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Committee(GuessModel):
        members: dict

    rows = np.zeros((3, 2))
    plain, machine = PlanModel(np.arange(2), ()), PlanModel(np.arange(2), (), centres=rows)
    assert machine.holds_rows and AACOModel((), rows, *[None] * 5).holds_rows and not plain.holds_rows
    assert Committee(rows[0], members={"all": [plain, machine]}).holds_rows
    assert not Committee(rows[0], members={"all": [plain]}).holds_rows
