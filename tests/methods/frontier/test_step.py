"""The parts of one update, against plain loops."""

import dataclasses
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from cwcf_jax.core import networks
from cwcf_jax.core.sharding import Devices, Sharded
from cwcf_jax.methods import Inputs
from cwcf_jax.methods.frontier import episodes, losses, targets
from cwcf_jax.models.frontier import network as net
from cwcf_jax.problem.problem import Problem
from tests.helpers import make_frontier, random_network, random_problem, random_split, rows_of, trained_state


@pytest.fixture(scope="module", params=[0, 7, 10])
def played(request):
    problem = random_problem(request.param)
    frontier, split = (
        make_frontier(problem, (0.01, 1.0), epsilon=0.3, worth_label_share=0.4),
        random_split(problem, 200),
    )
    network, devices = jax.device_put(random_network(frontier)), Devices(jax.devices()[:1])

    def play(state, rows):
        arguments = frontier.config, frontier.env, frontier.planner, network, rows, jax.random.key(0), 0.5, jnp.dot
        return state, episodes.play(*arguments)

    return frontier, network, split, jax.device_get(devices.compile(play)(Sharded((), ()), rows_of(split))[1])


def test_episodes_keep_to_the_rules(played):
    frontier, _, split, steps = played
    rules, lengths = frontier.env.rules, set()
    for lane in range(steps.buys.shape[1]):
        bought, spent = rules.free.copy(), 0
        for row, buys, test in zip(steps.row[:, lane], steps.buys[:, lane], steps.test[:, lane], strict=True):
            if buys:
                case = rules.case(split.values[row], bought, spent)
                assert case.legal_tests[test]
                spent += case.ticks[test]
                bought[test] = True
            else:
                lengths.add(bought.sum())
                bought, spent = rules.free.copy(), 0
    assert len(lengths) > 1
    assert (steps.row[1:] == steps.row[:-1])[steps.buys[:-1]].all()
    assert 0 < np.mean((steps.test != steps.assessment.test)[steps.buys]) < 0.4


def test_learning_rebuilds_the_states_that_were_played(played):
    frontier, network, split, steps = played
    flat = jax.tree.map(lambda leaf: jnp.asarray(leaf.swapaxes(0, 1).reshape(-1, *leaf.shape[2:])), steps)
    bought = losses.running_sums(frontier.planner, network.tables, flat, steps.buys.T.shape)
    opening = frontier.planner.opening(network.tables, jnp.asarray(split.values)[flat.row])
    logits = net.forward(network, jax.tree.map(operator.add, bought, opening), flat.place).logits
    np.testing.assert_allclose(logits, flat.assessment.logits, atol=1e-4)


def test_targets_equal_plain_loops(played):
    frontier, _, split, steps = played
    config, planner, now, labels = frontier.config, frontier.planner, steps.assessment, split.labels[steps.row]
    gains = targets.gain(config, planner, jax.device_put(steps), labels)
    worths = targets.worth(config, planner, jax.device_put(steps), labels)
    last, weights = len(steps.buys) - 1, planner.class_weights

    def worth(time, lane):
        after = time + 1, lane
        costs = now.ending_costs[after].copy()
        costs[: len(weights)] += config.worth_label_share * (planner.errors[labels[time, lane]] - costs[: len(weights)])
        stayed = costs[now.ending[time, lane]]
        if now.ending[time, lane] == len(weights):  # handing over, which no longer pays for this test
            stayed += steps.charge[time, lane]
        total = stayed - costs[now.ending[after]]
        if now.surplus[after] > 0:
            total += now.surplus[after]
            if time + 1 < last and steps.test[after] == now.test[after]:
                total += config.trace_decay * (worth(*after) - steps.charge[after] - now.surplus[after])
        return total

    for time, lane in np.argwhere(steps.buys[:-1]):
        before, after = (log_softmax(now.logits[moment, lane] + np.log(weights)) for moment in (time, time + 1))
        falls, share = weights * (after - before), config.gain_label_share
        fall = share * falls[labels[time, lane]] + (1 - share) * softmax(now.logits[time + 1, lane]) @ falls
        gain = fall + config.lookahead * max(now.advantage[time + 1, lane], 0)
        assert (gains[time, lane], worths[time, lane]) == pytest.approx((gain, worth(time, lane)), abs=1e-4)


def test_the_share_loss_is_least_at_the_mean_target():
    slope = jax.grad(lambda logit: losses.share_loss(logit, 0.8, jnp.array([-0.3, 0.1, 0.8])).sum())
    assert slope(jnp.log(0.2 / 0.6)) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("shape", [(3, 8), (8, 3)])
def test_the_product_has_the_usual_gradients(shape):
    random = np.random.RandomState(0)
    operands = random.normal(size=(5, shape[0])), random.normal(size=shape)
    ours, usual = (
        jax.grad(lambda inputs, kernel, product=product: jnp.sin(product(inputs, kernel)).sum(), (0, 1))(*operands)
        for product in (networks.product_in("float32"), jnp.dot)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, usual)


def test_raw_gradients_are_the_same_on_any_devices():
    problem = random_problem(0)
    frontier, rows = make_frontier(problem), rows_of(random_split(problem, 200))
    network, found = random_network(frontier), []
    shared = frontier.init(jax.random.key(0)).shared._replace(online=network, average=network)
    inputs = Inputs(rows, jnp.float32(0), jnp.float32(1), jax.random.key(1), jnp.int32(500))
    for count, spmd in [(1, "shard_map"), (4, "shard_map"), (4, "pmap")]:
        devices = Devices(jax.devices()[:count], spmd)
        compiled = devices.compile(lambda state, inputs: (state, frontier.gradients(state, inputs)))
        state = devices.place(jax.tree.map(np.array, Sharded(shared, ())))
        found.append(jax.tree.leaves(compiled(state, devices.replicate(inputs))[1]))
    for reference, *others in zip(*found, strict=True):
        assert np.abs(reference).max() > 0
        for other in others:
            np.testing.assert_allclose(other, reference, rtol=1e-3, atol=1e-5)


def test_the_unit_of_money_changes_no_bit_of_the_weights():
    def weights(unit, error_unit):
        problem = Problem.one_test_per_column("abcd", range(2), [unit * price for price in (0.3, 1.1, 7, 0.45)])
        problem = dataclasses.replace(problem, error_costs=((0, error_unit), (3 * error_unit, 0)))
        frontier = make_frontier(problem, lambdas=(0.002 * error_unit / unit, 0.05 * error_unit / unit))
        return jax.tree.leaves(jax.device_get(trained_state(frontier, random_split(problem, 200), 30).shared))

    np.testing.assert_equal(weights(137.3, 0.07), weights(1, 1))
