import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cwcf_jax.data.dataset import Split
from cwcf_jax.methods import Inputs
from cwcf_jax.methods.q_learning import losses, replay
from cwcf_jax.methods.q_learning.q_network import Layer
from cwcf_jax.models import layers as dense
from cwcf_jax.problem.problem import Problem
from tests.helpers import PAPER_LOSS, make_agent, random_problem, random_split, rows_of, trained_state

pytestmark = pytest.mark.slow

# A cheap gate says which of two dear columns is the label.
GATED = Problem.one_test_per_column(["gate", "left", "right"], (0, 1), [0.5, 1, 2])
VALUES = np.array(list(itertools.product([-1, 1], repeat=3)), np.float32)
LABELS = (np.where(VALUES[:, 0] < 0, VALUES[:, 1], VALUES[:, 2]) > 0).astype(np.int32)
GATED_ROWS = Split(VALUES, LABELS, 0 * LABELS, np.arange(8))
STATES = list(itertools.product([-1, 0, 1], repeat=3))  # 0 is unbought
LAMBDA = 0.05


def matching(state):
    return [row for row in range(8) if all(known in (0, VALUES[row, i]) for i, known in enumerate(state))]


def value_iteration():
    q = {state: np.zeros(5) for state in STATES}
    for _, state in itertools.product(range(4), STATES):
        rows = matching(state)
        q[state][:2] = [-np.mean(LABELS[rows] != label) for label in (0, 1)]
        for i, test in enumerate(GATED.tests):
            onward = [q[(*state[:i], VALUES[row, i], *state[i + 1 :])].max() for row in rows]
            q[state][2 + i] = -np.inf if state[i] else np.mean(onward) - LAMBDA * test.price
    return np.array([q[state] for state in STATES])


def learned_values(agent, state):
    return dense.apply(agent.model(jax.device_get(agent.weights(state.shared))).layers, np.c_[STATES, np.abs(STATES)])


@pytest.mark.parametrize("method", ["retrace", "dqn"])
@pytest.mark.usefixtures("optimised")
def test_q_reaches_the_value_iteration_optimum(method):
    sizes = {"width": 48, "environments": 256, "batch_steps": 512, "memory_episodes": 40_000}
    agent = make_agent(
        GATED,
        method,
        8,
        **sizes,
        steps=2000,
        learning_rate=4e-3,
        epsilon_end=0.9,
        **PAPER_LOSS,
    )
    learned, optimum = (
        learned_values(agent, trained_state(agent, GATED_ROWS, 2000, lambda_=LAMBDA)),
        value_iteration(),
    )
    # A guess is scored by chance, and the memory holds some 500 of each: a standard error of 0.022.
    guess = (np.arange(5) < 2) & (optimum > -1) & (optimum < 0)
    exact = np.isfinite(optimum) & ~guess
    np.testing.assert_allclose(learned[exact], optimum[exact], atol=0.025)
    np.testing.assert_allclose(learned[guess], optimum[guess], atol=0.07)
    start = STATES.index((0, 0, 0))
    assert optimum[start].max() == pytest.approx(-LAMBDA * 2)
    assert learned[start].argmax() == optimum[start].argmax() == 2
    assert learned[start].max() == pytest.approx(optimum[start].max(), abs=0.01)


@pytest.mark.usefixtures("optimised")
def test_the_default_presets_additions_keep_the_optimal_policy():
    agent = make_agent(GATED, rows=8, width=48, environments=256, batch_steps=512, memory_episodes=4000, steps=1000)
    learned = learned_values(agent, trained_state(agent, GATED_ROWS, 1000, lambda_=LAMBDA))
    optimum = value_iteration()
    chosen = np.where(np.isfinite(optimum), learned, -np.inf).argmax(axis=1)
    on_the_way = [(0, 0, 0), (-1, 0, 0), (1, 0, 0), (-1, -1, 0), (-1, 1, 0), (1, 0, -1), (1, 0, 1)]
    assert [chosen[STATES.index(state)] for state in on_the_way] == [2, 3, 4, 0, 1, 0, 1]


@pytest.mark.usefixtures("optimised")
def test_pretraining_fits_the_terminal_values_and_copies_them_to_the_target():
    agent = make_agent(GATED, pretrain_steps=10_000, pretrain_rate=5e-3, width=32)
    state = trained_state(agent, GATED_ROWS, 0)
    np.testing.assert_allclose(learned_values(agent, state)[:, :2], value_iteration()[:, :2], atol=0.12)
    np.testing.assert_equal(*jax.device_get([state.shared.online, state.shared.target]))
    assert state.shared.optimiser[1].count < 10_000  # the held batch ended it


def test_pretraining_draws_a_density_for_each_state():
    problem = Problem.one_test_per_column([str(number) for number in range(200)], "ab")
    inputs = Inputs(rows_of(random_split(problem, 5)), *[None] * 4)
    draw = functools.partial(losses.random_state, make_agent(problem).env, inputs)
    density = jax.vmap(draw)(jax.random.split(jax.random.key(0), 4000)).bought.mean(axis=1)
    np.testing.assert_allclose(np.quantile(density, [0.25, 0.5, 0.75]), np.array([0.25, 0.5, 0.75]) ** 3, atol=0.02)


@pytest.fixture(scope="module")
def played():
    problem = random_problem(7)
    split = random_split(problem, 50)
    state = trained_state(make_agent(problem, pretrain=False, steps=10), split, 10)
    return problem, rows_of(split), jax.tree.map(lambda leaf: leaf[0], state.local.memory)


@pytest.mark.parametrize(
    ("retrace", "double_q", "extra"),
    [(True, True, 0), (True, False, 0), (False, True, 0), (False, False, 0), (True, True, 0.5), (False, False, 0.5)],
)
def test_the_loss_equals_a_plain_loop(played, retrace, double_q, extra, monkeypatch):
    """Equations 3 and 5 to 7, with traces that cross microbatches and targets that need clipping."""
    monkeypatch.setattr(losses, "CPU_MICROBATCH", 4)
    problem, rows, memory = played
    additions = dict.fromkeys(["terminal_weight", "action_gap", "shrinkage"], extra)
    agent = make_agent(problem, retrace=retrace, double_q=double_q, **additions)
    env, eta, lambda_, random = agent.env, 0.3, jnp.float32(0.1), np.random.RandomState(0)
    terminals, length, count = problem.terminal_count, 10 if retrace else 1, 60
    shapes = (problem.observation_size, problem.action_count), (problem.action_count,)
    online, target = [(Layer(*(random.normal(size=shape).astype("f") for shape in shapes)),) for _ in "ab"]
    traces = replay.sample_traces(jax.random.key(0), memory, count // length, length)
    steps = replay.Steps(*map(jnp.ravel, traces))
    states = replay.states_at(env, memory.episodes, steps)
    action, mu = np.array(memory.episodes.action[steps]), np.array(memory.episodes.behaviour_prob[steps])
    following, reward = jax.device_get(jax.vmap(env.step, (None, 0, 0, None))(rows, states, action, lambda_))

    def look(states):
        case = jax.vmap(env.observe, (None, 0))(rows, states)
        features, legal = np.array(case.features), np.array(case.legal)
        q_online, q_target = dense.apply(online, features), dense.apply(target, features)
        best = np.where(legal, q_online if double_q else q_target, -np.inf).argmax(axis=1)
        return features, legal, q_online, q_target, best

    features, legal, q_online, q_target, best = look(states)
    _, next_legal, _, next_target, next_best = look(following)
    cut = [retrace and t % length == length - 1 and action[t] >= terminals for t in range(count)]

    def q(t):
        if action[t] < terminals:
            return reward[t]
        if not retrace:
            return reward[t] + next_target[t, next_best[t]]
        pi = eta * next_legal[t] / next_legal[t].sum()
        pi[next_best[t]] += 1 - eta
        rho = min(pi[action[t + 1]] / mu[t + 1], 1)
        correction = 0 if cut[t + 1] else rho * (q(t + 1) - next_target[t, action[t + 1]])
        return reward[t] + pi @ next_target[t] + correction

    loss, slopes, clipped = 0, np.zeros_like(q_online), 0

    def pull(t, a, towards, weight):
        nonlocal loss
        loss += weight * (q_online[t, a] - towards) ** 2 / count
        slopes[t, a] += 2 * weight * (q_online[t, a] - towards) / count

    terminal_rewards = np.array(jax.vmap(env.terminal_rewards, (None, 0, None))(rows, states, lambda_))
    for t, bought in enumerate(np.array(states.bought)):
        if not cut[t]:
            behind = max(q_target[t, best[t]] - q_target[t, action[t]], 0) * (action[t] >= terminals)
            clipped += q(t) - extra * behind > 0
            pull(t, action[t], min(q(t) - extra * behind, 0), 1)
        for a in range(terminals):
            pull(t, a, terminal_rewards[t, a], extra / terminals)
        for test in np.flatnonzero(legal[t, terminals:]):
            useless = min(q_online[t, :3].max(), 0) - 0.1 * env.rules.case(np.zeros(9), bought).prices[test]
            pull(t, terminals + test, useless, extra / len(problem.tests))
    assert clipped and any(cut) == retrace

    q_loss = losses.QLoss(agent.config, env, agent.q, target, eta, Inputs(rows, lambda_, *[None] * 3))
    found_loss, (gradient,) = jax.jit(q_loss.value_and_grad)(online, memory.episodes, traces)
    assert found_loss == pytest.approx(loss, rel=1e-4)
    np.testing.assert_allclose(gradient.kernel, features.T @ slopes, atol=1e-4)


def test_one_update_clips_the_gradient_and_moves_the_target_softly(monkeypatch):
    monkeypatch.setattr("cwcf_jax.methods.q_learning.agent.MAX_GRADIENT_NORM", 1e-3)
    agent = make_agent(GATED, "linear", target_rate=0.25)
    before = jax.device_get(jax.jit(agent.init)(jax.random.split(jax.random.key(0), 3)[0]))
    after = jax.device_get(trained_state(agent, GATED_ROWS, 1).shared)
    assert set(after.online) == {"actions_kernel", "actions_bias"}
    for name, start in before.shared.online.items():
        np.testing.assert_allclose(after.target[name], 0.75 * start + 0.25 * after.online[name], atol=1e-6)
    first_moment = np.concatenate([leaf.ravel() for leaf in after.optimiser[1].mu.values()])
    assert np.linalg.norm(first_moment) == pytest.approx(0.1 * 1e-3, rel=1e-3)


def test_bfloat16_stays_near_float32():
    agents = [make_agent(GATED, precision=precision, pretrain=False) for precision in ("float32", "bfloat16")]
    single, half = (learned_values(agent, trained_state(agent, GATED_ROWS, 5)) for agent in agents)
    assert 0 < np.abs(single - half).max() < 0.01
