import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.methods.q_learning.agent import FIRST_ETA, MAX_GRADIENT_NORM, MIN_LEARNING_RATE, QLearner
from cwcf_jax.models import layers as dense
from cwcf_jax.problem.problem import Problem
from tests.helpers import PAPER_LOSS, configure, make_task

TABLE_2 = {
    "environments": 1000,
    "trace_decay": 1.0,
    "target_rate": 0.1,
    "batch_steps": 50_000,
    "memory_episodes": 40_000,
    "epsilon_start": 1.0,
    "epsilon_end": 0.1,
    "pretrain_rate": 1e-3,
    "learning_rate": 5e-4,
    "rate_decay": 0.3,
}
FROM_THE_TEXT = {"depth": 3, "patience": 3}
NOT_IN_THE_PAPER = PAPER_LOSS | {"cosine_decay": False, "trace_steps": 50_000 // 8}
DAGGER = {"memory_episodes": 10_000, "pretrain_rate": 2e-5, "learning_rate": 1e-5}
TABLE_3 = {
    "mnist": (512, 10_000, DAGGER),
    "cifar": (512, 10_000, DAGGER),
    "cifar2": (512, 10_000, DAGGER),
    "forest": (256, 10_000, {}),
    "forest2": (256, 10_000, {}),
    "miniboone": (128, 1000, {}),
    "wine": (128, 1000, {}),
    "yeast": (128, 1000, {}),
}
PIXELS = make_task(Problem.one_test_per_column([str(pixel) for pixel in range(784)], range(10)), rows=1)


@pytest.mark.parametrize("dataset", TABLE_3)
def test_the_paper_preset_is_tables_2_and_3(dataset):
    width, epoch, special = TABLE_3[dataset]
    expected = TABLE_2 | FROM_THE_TEXT | NOT_IN_THE_PAPER | special
    expected |= {"width": width, "epoch_length": epoch, "exploration_steps": 2 * epoch}
    for accelerators in (0, 8):
        config = dataclasses.asdict(configure(preset="paper", dataset=dataset, accelerators=accelerators))
        assert {name: config[name] for name in expected} == expected


def test_the_constants_are_the_papers_too():
    assert (FIRST_ETA, MIN_LEARNING_RATE, MAX_GRADIENT_NORM) == (0.5, 1e-7, 1.0)


def test_the_paper_state_for_mnist_holds_no_observations():
    agent = QLearner(configure(preset="paper", dataset="mnist"), PIXELS)
    state = jax.eval_shape(agent.init, jax.random.key(0))
    assert sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state)) < 150e6


def test_methods_differ_by_their_switches_and_flags_win():
    def parts(config):
        return config.double_q, config.dueling, config.retrace, config.pretrain, config.depth

    assert parts(configure("retrace")) == (True, True, True, True, 3)
    assert parts(configure("dqn")) == (False, False, False, False, 3)
    assert parts(configure("linear")) == (False, False, False, False, 0)
    assert parts(configure("dqn", dueling=True)) == (False, True, False, False, 3)


def test_only_the_default_preset_restrains_a_linear_agent():
    linear, deep, paper = configure("linear"), configure("dqn"), configure("linear", preset="paper")
    assert linear.shrinkage > deep.shrinkage == paper.shrinkage == 0
    assert linear.terminal_weight > deep.terminal_weight > paper.terminal_weight
    assert configure("linear", learning_rate=0.5).learning_rate == 0.5


@pytest.mark.parametrize("accelerators", [1, 3, 64])
def test_the_default_batch_grows_on_accelerators(accelerators):
    config = configure(accelerators=accelerators)
    assert config.batch_steps >= 4 * accelerators * configure().batch_steps and config.steps < configure().steps
    assert config.shards % accelerators == 0


def test_the_learning_rate_decays_to_its_floor():
    paper, default = (
        QLearner(configure(preset="paper"), PIXELS),
        QLearner(configure(steps=100, learning_rate=1.0), PIXELS),
    )
    assert paper.learning_rate(jnp.int32(5000), 0.3) == pytest.approx(1.5e-4)
    assert paper.learning_rate(jnp.int32(5000), 0.3**20) == pytest.approx(1e-7)
    assert [default.learning_rate(jnp.int32(step), 1.0) for step in (0, 50, 100)] == pytest.approx([1, 0.5, 1e-7])


@pytest.mark.slow
@pytest.mark.parametrize("dueling", [False, True])
def test_a_linear_agent_among_hundreds_of_tests_starts_from_a_guess_and_has_a_horizon(dueling):
    task = make_task(PIXELS.problem, rows=500)
    config = configure("linear", task=task, dueling=dueling)
    assert config.horizon == 12 and configure("dqn", task=task).horizon == 0
    assert configure("linear", preset="paper", task=task).pessimism == 0
    agent = QLearner(config, task)
    layers = agent.model(agent.weights(agent.init(jax.random.key(0)).shared)).layers
    bought = np.arange(784) < np.array([[0], [5]])
    values = dense.apply(layers, task.rules.features(task.train.values[:2], bought))
    np.testing.assert_allclose(values[:, :10], [task.prior - 1] * 2, atol=1e-5)
    np.testing.assert_allclose(values[:, 10:].max(axis=1) - (task.prior.max() - 1), [-0.1, -0.15], atol=1e-5)
    with pytest.raises(CwcfError, match="--pessimism needs --depth=0"):
        configure("dqn", pessimism=0.01)


def test_only_a_fine_boundary_on_many_rows_gets_waves():
    task = make_task(Problem.one_test_per_column(list("abc"), range(2)), rows=50_000)
    x, y, _ = task.train.values.T
    task.train.values[:, 2] = task.train.values[:, 2] > 0

    def labelled(labels, rows=None):
        train = dataclasses.replace(task.train, labels=labels.astype(np.int32))
        return dataclasses.replace(task, train=train.head(rows or len(train)))

    squares = np.sin(3 * x) * np.sin(3 * y) > 0
    config = configure(task=labelled(squares))
    assert (config.waves, config.width) == (8, 256) and QLearner(config, task).q.module.waves.columns == (0, 1)
    assert configure(task=labelled(squares), waves=0).width == 128
    assert configure(task=labelled(squares), preset="paper").waves == 0
    assert configure("linear", task=labelled(squares)).waves == 0
    assert configure(task=labelled(squares, 20_000)).waves == configure(task=labelled(x + y > 0)).waves == 0
