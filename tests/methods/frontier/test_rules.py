"""What is derived from the data before and after training."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import softmax

from cwcf_jax.methods import Context, Frontier
from cwcf_jax.methods.frontier import calibration, knots
from cwcf_jax.methods.frontier.recipe import Recipe
from cwcf_jax.models.frontier import network as net
from cwcf_jax.problem.problem import Problem
from cwcf_jax.runtime import rollout
from cwcf_jax.training import resources
from tests.helpers import configure, make_frontier, make_task, randomised

WIDE = Problem.one_test_per_column([f"c{number}" for number in range(300)], range(2))


def test_knots_rise_and_spread_the_rows_despite_ties_outliers_and_gaps():
    random = np.random.RandomState(0)
    normal, sparse = random.normal(size=4000), np.where(random.rand(4000) < 0.9, 0, random.rand(4000))
    gappy, flag = np.where(normal > 1, np.nan, normal), np.arange(4000) == 7
    values = np.stack([normal, sparse, gappy, flag, np.full(4000, 5.0), np.full(4000, np.nan)], axis=1).astype("f")
    values[0, 0] = 1e30
    edges, distinct = knots.fit(values, random.randint(2, size=4000), 8)
    assert (np.diff(edges) > 0).all()
    assert distinct[3:].tolist() == [2, 1, 0]
    positions = net.positions(edges, np.arange(6), values)
    np.testing.assert_array_equal(np.isnan(positions), np.isnan(values))
    assert np.histogram(positions[:, 0], 8)[0] == pytest.approx(500, rel=0.08)
    assert np.unique(positions[:, 3]).tolist() == [0, 8]
    assert 0.3 < edges[1, 6] < edges[1, 7] < 0.9  # the zeros have not taken the knots


def test_a_sharp_threshold_gets_knots_of_its_own_and_a_gradual_change_does_not():
    random = np.random.RandomState(0)
    values = random.normal(size=(3000, 1)).astype("f")
    plain, _ = knots.fit(values, np.zeros(3000, int), 16)
    gradual, _ = knots.fit(values, (values[:, 0] + random.normal(size=3000) > 1).astype(int), 16)
    sharp, _ = knots.fit(values, ((values[:, 0] > 1.3) & (random.rand(3000) < 0.7)).astype(int), 16)
    np.testing.assert_array_equal(gradual, plain)
    assert np.count_nonzero(np.abs(sharp - 1.3) < 0.02) >= 3


def test_an_embedding_is_linear_between_knots_and_a_gap_has_its_own():
    table = np.array([1, 3, 9, 100], "f").reshape(4, 1, 1)
    places, columns = np.array([[0], [0.5], [1.25], [2], [np.nan]], "f"), np.zeros((5, 1), int)
    for rows, gap in [(table, 100), (table[:3], 0)]:
        embedded = net.embed(net.Sums(rows[None], rows[None]), 2, 0, columns, places, columns == 0)
        assert embedded.deep[:, 0].tolist() == [1, 2, 4.5, 9, gap]


@pytest.mark.parametrize("truth", [0.5, 1, 3])
def test_the_temperature_is_recovered(truth):
    random = np.random.RandomState(0)
    logits = 2 * random.normal(size=(8000, 4)).astype("f")
    labels = (softmax(logits, axis=1).cumsum(axis=1) < random.rand(8000, 1)).sum(axis=1)
    assert calibration.temperature(truth * logits[None], labels) == pytest.approx(truth, rel=0.05)


def test_a_few_right_answers_do_not_buy_certainty():
    assert 0.5 < calibration.temperature(np.tile(np.array([3, 0], "f"), (1, 20, 1)), np.zeros(20, int)) < 1


@pytest.mark.parametrize(
    ("lambdas", "budget", "horizon"),
    [((0.005, 0.1), None, 39), ((0.1,), None, 11), ((0,), None, 128), ((0,), 5, 5), ((0,), 0, 1)],
)
def test_the_horizon_follows_the_lowest_lambda_and_the_budget(lambdas, budget, horizon):
    task = make_task(dataclasses.replace(WIDE, budget=budget), 1001, lambdas)
    task.train.labels[:] = np.arange(1001) % 2
    assert configure("frontier", task=task).horizon == horizon


def test_the_recipe_reads_the_size_and_the_hardware_but_no_value_and_no_name():
    noise, clear = make_task(rows=3000), make_task(rows=3000)
    clear.train.labels[:] = clear.train.values[:, 0] > 0
    assert configure("frontier", task=noise, horizon=9) == configure("frontier", task=clear, horizon=9)
    assert configure("frontier", dataset="mnist") == configure("frontier", dataset="wine")
    three, usual = configure("frontier", accelerators=3), configure("frontier")
    assert three.shards % 3 == 0 and three.environments > usual.environments and three.steps < usual.steps


@pytest.mark.parametrize(
    ("flags", "rows", "precision"),
    [("avx2 avx512_bf16", 50_000, "bfloat16"), ("avx2 avx512_bf16", 500, "float32"), ("avx512f", 50_000, "float32")],
)
def test_a_wide_network_trains_in_bfloat16_on_a_cpu_that_has_it(flags, rows, precision, tmp_path):
    assert not resources.multiplies_bfloat16(tmp_path)
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {flags}\n")
    task, context = make_task(WIDE, rows), Context(has_bfloat16=resources.multiplies_bfloat16(tmp_path))
    assert Frontier().resolved(task, context).precision == precision
    assert Frontier(precision="float32").resolved(task, context).precision == "float32"


def test_fine_embeddings_need_many_rows_in_all_and_for_each_column():
    def smoothness(rows, columns):
        task = make_task(Problem.one_test_per_column([f"c{number}" for number in range(columns)], range(2)), rows)
        return Recipe.of(Frontier(horizon=5).resolved(task, Context()), task).smoothness

    assert smoothness(200_000, 10) < smoothness(40_000, 10) == smoothness(40_000, 2) < smoothness(40_000, 50)


def test_a_few_more_rows_change_no_number_of_the_recipe_by_much():
    whole = make_task(Problem.one_test_per_column("ab", range(2)), 300_000)
    tasks = [dataclasses.replace(whole, train=whole.train.head(int(rows))) for rows in np.geomspace(100, 90_000, 150)]
    numbers = np.array([Recipe.of(configure("frontier", task=task, folds=5), task) for task in tasks], float)
    assert (np.abs(np.diff(numbers, axis=0)) <= 0.15 * numbers.max(axis=0)).all()


@pytest.mark.parametrize(
    ("given", "rows", "expected"),
    [
        ({}, 300, (5, 5)),
        ({}, 3, (1, 1)),
        ({"preset": "fast"}, 300, (2, 6)),
        ({}, 3000, (2, 6)),
        ({"members": 3}, 300, (3, 6)),
        ({"folds": 1}, 300, (1, 1)),
        ({"folds": 8}, 300, (4, 8)),
    ],
)
def test_members_and_folds_fit_each_other_and_the_rows(given, rows, expected):
    method = configure("frontier", task=make_task(rows=rows), **given)
    assert (method.members, method.folds) == expected


def test_each_category_gets_a_knot_and_an_embedding_of_its_own():
    task = make_task(Problem.one_test_per_column("ab", range(2)), 400)
    task.train.values[:, 0] = np.arange(400) % 7 * 0.5
    task = dataclasses.replace(task, category_counts=np.array([7, 0]))
    learner = configure("frontier", task=task, members=1).learner(task)
    places = net.positions(learner.planner.design.knots, np.zeros(7, int), task.train.values[:7, 0])
    assert places.tolist() == list(range(7))
    parameters = learner.init(jax.random.key(0)).shared.online.network.map(np.zeros_like)
    parameters.tables.deep[:, 3] = 1
    tables = learner.constants.basis.network(parameters, learner.config.bins).tables.deep[0, ..., 0]
    assert np.flatnonzero(tables[:, 0]).tolist() == [3] and np.count_nonzero(tables[:, 1]) > 5


def test_weights_that_miss_the_known_share_of_a_class_do_not_pull_the_temperature_along():
    labels = (np.arange(4000) % 5 == 0).astype(int)
    logits, weights = np.tile(np.log(np.array([0.8, 0.2], "f")), (1, 4000, 1)), np.where(labels, 0.5, 1)
    assert calibration.temperature(logits, labels, weights) < 0.7
    weights = calibration.post_stratified(weights, labels, np.array([0.8, 0.2]))
    assert calibration.temperature(logits, labels, weights) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("columns", "steps", "share"), [(50, 3000, 0.6), (400, 3000, 0), (50, 300, 0)])
def test_without_folds_a_worth_is_scored_on_labels_in_a_long_run_on_a_narrow_table(columns, steps, share):
    task = make_task(Problem.one_test_per_column([f"c{n}" for n in range(columns)], range(2)), 500)
    assert Recipe.of(Frontier(folds=1, steps=steps).resolved(task, Context()), task).worth_label_share == pytest.approx(
        share
    )


def test_shrinking_takes_nearly_all_of_a_small_worth_and_little_of_a_large_one():
    shares = np.array([[0, 0.01, 0.1, 0.9]], "f")
    shrunk = net.EnsembleOutputs(None, None, shares, None, None).shrunk(0.1)
    np.testing.assert_allclose(shrunk.worth_shares, [[0, 0.001 / 1.1, 0.05, 0.81]], rtol=1e-5)
    assert shrunk.worth_share(np.array([2])) == pytest.approx(0.05)


def test_a_policy_of_few_rows_shrinks_its_worths_and_is_stored_so():
    learner = make_frontier(Problem.one_test_per_column("abcdefgh", range(2)))
    weights = learner.weights(learner.init(jax.random.key(0)).shared)
    model, rules = learner.model(weights._replace(network=randomised(weights.network))), learner.task.rules
    entry, arrays = model.to_stored()
    earlier = {key: value for key, value in entry.items() if key != "shrinkage"}
    own, stored, plain = (
        rollout.run(one, rules, learner.task.train.values, 0.1).cost
        for one in (model, model.from_stored(entry, arrays, rules), model.from_stored(earlier, arrays, rules))
    )
    np.testing.assert_array_equal(stored, own)
    assert (own <= plain).all()
    assert own.mean() < 0.9 * plain.mean()
