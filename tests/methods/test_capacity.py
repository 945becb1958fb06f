import numpy as np
import pytest

from cwcf_jax.core.environment import Environment
from cwcf_jax.data.dataset import Split
from cwcf_jax.methods import Task
from cwcf_jax.methods.q_learning import capacity
from cwcf_jax.problem.problem import Problem


def is_underfitted(values, labels):
    problem, labels = Problem.one_test_per_column(list(map(str, range(values.shape[1]))), range(2)), labels.astype("i")
    task = Task(Environment(problem), Split(values.astype("f"), labels, labels, labels), (0.01,))
    return capacity.is_underfitted(task)


@pytest.mark.slow
def test_fine_detail_is_underfitted_and_a_slanting_plane_is_not():
    random = np.random.default_rng(0)
    values = random.standard_normal((12_000, 30))
    assert is_underfitted(values[:, :2], np.sin(5 * values[:, 0]) * np.sin(5 * values[:, 1]) > 0)
    labels = random.integers(2, size=len(values))
    values[:, :10] += labels[:, None]
    assert not is_underfitted(values, labels)
