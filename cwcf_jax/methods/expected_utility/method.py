"""The method `expected_utility`."""

from cwcf_jax.methods import Learner, Task
from cwcf_jax.methods.expected_utility.config import ExpectedUtilityConfig


class ExpectedUtility(ExpectedUtilityConfig):
    """Buys the test that should lower the entropy most for its price (Shim et al., 2018, appendix C)."""

    def learner(self, task: Task) -> Learner:
        from cwcf_jax.methods.expected_utility.learner import UtilityLearner

        return UtilityLearner(self, task)
