"""Lists of tests, and what they cost."""

import itertools
from collections.abc import Collection, Iterable

import numpy as np

from cwcf_jax import CwcfError
from cwcf_jax.methods import Rules, Split, Task


def ordered(rules: Rules, tests: Iterable[int]) -> np.ndarray:
    """Returns the tests without the free ones, and with each group's smallest set-up cost first."""
    paid = [test for test in tests if not rules.free[test]]
    return np.array(sorted(paid, key=lambda test: rules.terms.price[test] - rules.terms.later_price[test]), np.int32)


def ticks(rules: Rules, tests: Iterable[int]) -> int:
    return rules.price_of(mask(rules, tests))


def mask(rules: Rules, tests: Iterable[int]) -> np.ndarray:
    return np.isin(np.arange(len(rules.free)), list(tests))


def spend(rules: Rules, rows: Split, tests: Iterable[int]) -> float:
    """Returns the mean bill of the rows for the tests, in money."""
    if not rules.meters:
        return float(rules.money(ticks(rules, tests)))
    bills = rules.case(rows.values).listed_bill(mask(rules, tests))
    return float(np.average(bills, weights=rows.weights))


def least_charge(task: Task, tests: Iterable[int]) -> float:
    """Returns what the tests add to the objective at the lowest λ."""
    return float(min(task.lambdas) * task.rules.money(ticks(task.rules, tests)))


def affordable(rules: Rules, tests: Iterable[int]) -> bool:
    """Whether they fit the deadline and a typical case's budget, and training has seen a value of each."""
    tests = list(tests)
    within = rules.terms.budget is None or ticks(rules, tests) <= rules.terms.budget
    return bool(within) and in_time(rules, tests) and not rules.unlearned[tests].any()


def in_time(rules: Rules, tests: Iterable[int]) -> bool:
    limit = rules.problem.deadline
    if limit is None or not rules.deadline:
        return True
    return bool(rules.deadline.seconds_of(mask(rules, tests) & ~rules.free) <= limit * (1 + 1e-9))


def with_prerequisites(rules: Rules, test: int, had: Collection[int]) -> list[int]:
    """Returns what must be bought, in order, to have `test` as well as those in `had`."""
    if test in had or rules.free[test]:
        return []
    earlier = (with_prerequisites(rules, other, had) for other in rules.prerequisites.of(test))
    return [*dict.fromkeys(itertools.chain(*earlier)), test]


def columns(rules: Rules, tests: Iterable[int], free: bool = True) -> np.ndarray:
    """Returns the positions of the columns that the tests reveal, by default with the free ones."""
    return np.flatnonzero(rules.columns_of(mask(rules, tests) | (rules.free & free)))


def everything(task: Task) -> np.ndarray:
    rules, tests = task.rules, np.flatnonzero(~task.rules.unlearned).tolist()
    if not in_time(rules, tests):
        raise CwcfError("this method buys every test, which takes longer than --deadline allows; try --method=static")
    if not affordable(rules, tests):
        raise CwcfError(
            f"this method buys every test, for {rules.price_of_everything:g}, which --budget does not allow; "
            "try --method=static"
        )
    return ordered(rules, tests)
