"""The three Q-learners, which differ in their settings alone."""

import dataclasses
from typing import Any

import numpy as np

from cwcf_jax import Model
from cwcf_jax.methods import Learner, Rules, Task
from cwcf_jax.methods.q_learning.config import QConfig


class Retrace(QConfig):
    """The full agent of Janisch et al. (2019): double Q-learning, a dueling head, Retrace and pre-training.

    Attributes:
      network: a Flax module from features [cases, observation_size] to values [cases, actions], or a function from
        the number of actions to one. It takes the place of `width`, `depth`, `waves`, `dueling` and `precision`.
    """

    def learner(self, task: Task) -> Learner:
        from cwcf_jax.methods.q_learning.agent import QLearner

        return QLearner(self, task)

    def restore(self, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Model:
        from cwcf_jax.methods.q_learning.own_network import FlaxQModel

        if entry["kind"] == FlaxQModel.kind and self.network is not None:
            return FlaxQModel.with_network(self.network, entry, arrays, rules)
        return super().restore(entry, arrays, rules)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQN(Retrace):
    """The same agent with plain one-step Q-learning."""

    double_q: bool = False
    dueling: bool = False
    retrace: bool = False
    pretrain: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Linear(DQN):
    """Q-learning with no hidden layer (Dulac-Arnold et al., 2011)."""

    depth: int = 0
