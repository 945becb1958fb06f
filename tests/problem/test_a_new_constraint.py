"""A constraint that this file alone defines holds in training, batches, sessions and the policy file."""

import dataclasses

import jax
import numpy as np
import pytest

from cwcf_jax import CwcfError, Policy
from cwcf_jax.core.environment import Environment
from cwcf_jax.problem.constraints import Constraint
from cwcf_jax.problem.problem import Problem
from cwcf_jax.runtime import onnx_export
from tests.helpers import make_frontier, random_policy, random_split, rows_of, trained_state


@dataclasses.dataclass(frozen=True)
class BloodVolume(Constraint):
    """A case gives at most so many millilitres."""

    name = "blood volume"
    input_size = 1

    limit: float
    volumes: tuple[float, ...]

    def start(self, case):
        return self._drawn(case, case.paid)

    def after(self, case, tests):
        return case.used[self.name] + self._drawn(case, tests & ~case.paid)

    def allows(self, case):
        return self._volumes(case) <= self._left(case)[..., None]

    def inputs(self, case):
        return self._left(case)[:, None] / self.limit

    def _left(self, case):
        return self.limit - case.used[self.name] - (0 if case.pending is None else self._drawn(case, case.pending))

    def _volumes(self, case):
        return case.xp.broadcast_to(np.array(self.volumes, np.float32), case.seen.shape)

    def _drawn(self, case, tests):
        return (tests * self._volumes(case)).sum(axis=-1)


VOLUMES = (1.0, 2.0, 3.0, 4.0, 2.0, 1.0)
UNLIMITED = Problem.one_test_per_column(list("abcdef"), (0, 1))
PROBLEM = dataclasses.replace(UNLIMITED, constraints=(BloodVolume(5.0, VOLUMES),))


def volume(tests):
    return sum(VOLUMES["abcdef".index(name)] for name in tests)


@pytest.mark.parametrize("rounds", [None, 2])
def test_batches_sessions_and_the_policy_file_keep_it(tmp_path, rounds):
    Policy(random_policy(dataclasses.replace(PROBLEM, rounds=rounds))).save(tmp_path / "policy.npz")
    policy, values = Policy.load(tmp_path), random_split(PROBLEM, 20).values
    table = policy.predict(values, 1e-4)
    assert 3 < max(map(volume, table.tests)) <= 5
    unlimited = Policy(random_policy(dataclasses.replace(UNLIMITED, rounds=rounds)))
    assert max(map(volume, unlimited.predict(values, 1e-4).tests)) > 5
    for row, tests in zip(values, table.tests, strict=True):
        session = policy.start(1e-4)
        while session.question:
            session.answer(row[policy.columns.index(session.question.test)])
            session = policy.resume(session.to_json())
        assert set(session.decision.tests) == set(tests)


def test_the_environment_keeps_it():
    env, rows = Environment(PROBLEM), rows_of(random_split(PROBLEM, 2))
    state, _ = jax.jit(env.step)(rows, env.reset(0), 2 + 3, 0.01)
    assert jax.jit(lambda state: env.observe(rows, state).legal_tests)(state).tolist() == [1, 0, 0, 0, 0, 1]


def test_the_default_method_learns_from_its_inputs():
    learner = make_frontier(PROBLEM)
    first = learner.init(jax.random.key(0)).shared.online.network.context_kernel
    states = [trained_state(learner, random_split(PROBLEM, 200), updates) for updates in (0, 5)]
    before, after = (np.asarray(state.shared.online.network.context_kernel)[:, -1] for state in states)
    assert first.shape[1] == 8 and np.isfinite(after).all() and (after != before).any()


def test_onnx_refuses_it_by_name():
    with pytest.raises(CwcfError, match="'blood volume'"):
        onnx_export.export(random_policy(PROBLEM))
