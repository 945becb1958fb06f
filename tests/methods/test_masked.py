from pathlib import Path

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.models import layers as dense
from cwcf_jax.models.masked import AACOModel
from cwcf_jax.problem.rules import Rules
from tests.helpers import configure, make_task, random_problem, random_split, trained_state


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gdfs", "dime", "aaco"])
def test_a_gate_says_which_of_two_tests_to_buy(method, optimised):
    bits = np.random.RandomState(0).randint(2, size=(1500, 6))
    labels = 2 * bits[:, 0] + np.where(bits[:, 0], bits[:, 1], bits[:, 2])
    more = {"sets": 60} if method == "aaco" else {"horizon": 3}
    run = cwcf.train(bits, labels, method=method, lambda_=0.03, steps=800, width=32, devices=1, verbose=False, **more)
    assert run.chosen["test"]["accuracy"] == 1 and run.chosen["test"]["mean_cost"] < 2.6


def test_the_bounded_search_of_aaco_finds_a_set_as_good_as_any():
    saved = cwcf.Policy.load(Path(__file__).parents[1] / "samples/format2/aaco.npz")._saved
    model, random = saved.serving(None)[0], np.random.default_rng(0)
    for values in model.values[:20]:
        case = saved.rules.case(values[None])
        case = case.replace(seen=case.seen | (random.random(case.seen.shape) < 0.3))
        near, prices = model._nearest(case), random.uniform(0, 0.2, case.seen.shape[1])
        sets = np.vstack([model._best_set(case, near, prices), model.sets & case.legal_tests, 0 * case.seen]) > 0
        costs = model._losses(near, sets) + sets @ prices
        assert costs[0] == pytest.approx(costs.min(), abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_aaco_scores_a_set_as_the_whole_predictor_would(seed):
    problem, random = random_problem(seed), np.random.default_rng(seed)
    rules, rows, classes = Rules(problem), random_split(problem, 5), len(problem.classes)
    shapes = (problem.observation_size, 8), (8, classes)
    predictor = tuple((random.normal(size=shape), random.normal(size=shape[1])) for shape in shapes)
    sets = random.random((6, len(problem.tests))) < 0.4
    model = AACOModel(predictor, rows.values, rows.labels, np.ones(classes), sets, 5, 1.0)
    case = rules.case(rows.values[:1], rules.free[None] | (np.arange(len(problem.tests)) == 1))
    for tests, loss in zip(sets, model._losses(model._nearest(case), sets), strict=True):
        features = rules.features(np.where(case.known, case.values, rows.values), (case.seen | tests).repeat(5, axis=0))
        log_belief = dense.log_softmax(dense.apply(predictor, features))
        assert loss == pytest.approx(-log_belief[np.arange(5), rows.labels].mean(), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "deepest"), [("gdfs", 2), ("dime", 3)])
def test_a_batch_has_states_of_every_depth_up_to_the_horizon(method, deepest):
    task = make_task(rows=200)
    learner = configure(method, task=task, width=8, horizon=3, pretrain_steps=0).learner(task)
    depths = np.asarray(trained_state(learner, task.train, 60).local.state.bought).sum(axis=-1)
    assert all(set(block.ravel().tolist()) >= set(range(deepest)) for block in depths.swapaxes(0, 1))
    assert depths.max() == deepest
