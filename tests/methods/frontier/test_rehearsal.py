"""Fresh rows under the tests of played episodes."""

import dataclasses

import jax
import numpy as np
import pytest

from cwcf_jax.core.sharding import Devices
from cwcf_jax.data import folds
from cwcf_jax.methods import Inputs
from cwcf_jax.methods.frontier import lanes, rehearsal
from cwcf_jax.methods.frontier.rehearsal import Rehearsals
from cwcf_jax.models.frontier import network as net
from tests.helpers import SMALL_FRONTIER, configure, make_task, random_problem, random_state, rows_of, with_rules

COUNT = 3


def rehearsed(task, **given):
    frontier = configure("frontier", task=task, **SMALL_FRONTIER | {"rehearsals": COUNT} | given).learner(task)
    planner, state = frontier.padded, random_state(frontier)

    def draw(state, inputs):
        played, draws = frontier.play(state, inputs)
        drawn = Rehearsals.of(frontier.config, planner, inputs.constants, played, inputs.rows, draws)
        parts = frontier.forward(state.shared.online, inputs.constants), planner, inputs.rows
        return state, (played.steps, drawn, drawn.logits(*parts), drawn.loss(*parts))

    inputs = Inputs(rows_of(frontier.rows), 0.0, 1.0, jax.random.key(0), 500, frontier.constants)
    found = Devices(jax.devices()[:1]).compile(draw)(jax.tree.map(np.array, state), inputs)[1]
    return frontier, frontier.weights(state.shared).network, *jax.device_get(found)


def episodes_of(steps, lane):
    found = [set()]
    for buys, waits, test in zip(steps.buys[:, lane], steps.waits[:, lane], steps.test[:, lane], strict=True):
        if buys:
            found[-1].add(int(test))
        elif not waits:
            found.append(set())
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "room"), [(0, 9), (4, 6), (10, 9), (25, 6)])
def test_a_fresh_row_is_seen_as_in_play_under_the_tests_of_an_episode_of_its_lane(seed, room, monkeypatch):
    monkeypatch.setattr(rehearsal, "MOST_KNOTS", room * (SMALL_FRONTIER["bins"] + 1))
    monkeypatch.setattr(rehearsal, "LEAST_COLUMNS", 0)
    problem = with_rules(random_problem(seed), seed) if seed > 16 else random_problem(seed)
    task = make_task(problem, 200, (0.01, 1.0))
    frontier, network, steps, drawn, logits, _ = rehearsed(task, jitter=0)
    planner, rules, fold_of = frontier.planner, task.rules, folds.assign(task.train.labels, None, 2)
    columns = np.arange(9) if drawn.columns is None else drawn.columns
    purchases = rules.columns_of(np.bincount(steps.test[steps.buys], minlength=len(rules.free)))
    assert sorted(purchases[columns]) == sorted(purchases)[-room:]
    assert drawn.shown.any() and len(np.unique(drawn.row)) > 30

    for member, own in enumerate(lanes.to_learners(np.arange(steps.row.shape[1]), frontier.config)):
        assert (fold_of[drawn.row[member]] != member).all()
        values = task.train.values[drawn.row[member]]
        for lane, shown, closed in zip(own.repeat(COUNT), drawn.shown[member], rules.case(values).closed, strict=True):
            allowed = [list(tests - set(np.flatnonzero(closed))) for tests in episodes_of(steps, lane)]
            assert shown.tolist() in [np.isin(rules.test_of_column[columns], tests).tolist() for tests in allowed]

    values, member = task.train.values[drawn.row], np.arange(2)[:, None, None]
    positions = net.positions(planner.scales.knots, columns, values[..., columns])
    bought = net.embed(network.tables, planner.bins, member, columns, positions, drawn.shown)
    sums = jax.tree.map(np.add, bought, planner.opening(network.tables, member, values))
    expected = net.forward(network._replace(context_kernel=None), sums, drawn.place).logits
    np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.slow
def test_a_logged_case_is_not_rehearsed_under_tests_that_it_never_had():
    task = make_task(rows=200)
    logged = dataclasses.replace(task.train.head(100), script=np.zeros((100, 1), np.int32))
    frontier, _, _, drawn, logits, loss = rehearsed(dataclasses.replace(task, prefixes=logged))
    is_whole = drawn.row < 200
    chances = np.take_along_axis(jax.nn.softmax(logits), frontier.rows.labels[drawn.row][..., None], -1)[..., 0]
    assert 0.3 < is_whole.mean() < 0.9
    assert loss == pytest.approx((-np.log(chances) * is_whole).mean(axis=1).sum(), rel=1e-4)
