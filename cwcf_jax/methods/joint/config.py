"""The method `joint`. Stored estimators name it by this module."""

from cwcf_jax.methods import Learner, Task
from cwcf_jax.methods.joint.settings import JointConfig


class Joint(JointConfig):
    """Shim et al. (2018): a classifier and an acquisition agent that share one set encoder."""

    def learner(self, task: Task) -> Learner:
        from cwcf_jax.methods.joint.agent import JointLearner

        return JointLearner(self, task)
