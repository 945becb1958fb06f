"""Lists of tests, and what they cost."""

from collections.abc import Iterable

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.method import Task
from cwcf_jax.problem.rules import Rules


def ordered(rules: Rules, tests: Iterable[int]) -> np.ndarray:
    """Returns the tests without the free ones, and with each group's smallest set-up cost first."""
    paid = [test for test in tests if not rules.free[test]]
    return np.array(sorted(paid, key=lambda test: rules.terms.price[test] - rules.terms.later_price[test]), np.int32)


def ticks(rules: Rules, tests: Iterable[int]) -> int:
    return rules.price_of(np.isin(np.arange(len(rules.free)), list(tests)))


def affordable(rules: Rules, tests: Iterable[int]) -> bool:
    return rules.terms.budget is None or ticks(rules, tests) <= rules.terms.budget


def everything(task: Task) -> np.ndarray:
    rules = task.rules
    if not affordable(rules, range(len(rules.free))):
        raise CwcfError(
            f"this method buys every test, for {rules.price_of_everything:g}, which --budget does not allow; "
            "try --method=static"
        )
    return ordered(rules, range(len(rules.free)))
