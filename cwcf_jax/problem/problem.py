"""The description of a task: columns, the tests that reveal them, and the target."""

import collections
import dataclasses
import functools
import graphlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import answers, numbers, probabilities, text  # noqa: F401 (each registers its kind of target)
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.constraints import Constraint
from cwcf_jax.problem.deadline import Deadline
from cwcf_jax.problem.meters import Meter
from cwcf_jax.problem.stored import fields_of
from cwcf_jax.problem.target import Label as Label
from cwcf_jax.problem.target import Target

MISSING_MODES = ("blank", "unavailable", "not_ordered")
MOST_ACTIONS = 2**15 - 1  # replay stores actions as int16


@dataclasses.dataclass(frozen=True)
class Test:
    """What is bought. It reveals its columns together; at a price of 0 they are known from the start.

    Tests of one `group` share a set-up cost: the first one bought pays `price`, each later one its
    `discounted_price`. It can be ordered only once the results of the tests that it `requires` are in.
    With `per`, its prices are for each unit of that free column. It takes so many `seconds`.
    """

    __test__ = False  # not a pytest class

    name: str
    columns: tuple[str, ...]
    price: float
    group: str | None = None
    discounted_price: float | None = None
    requires: tuple[str, ...] = ()
    per: str | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        if not self.columns:
            raise CwcfError(f"test {self.name!r} reveals no column")
        if not 0 <= self.price < math.inf:
            raise CwcfError(f"the price of {self.name!r} must be finite and at least 0, not {self.price}")
        if self.discounted_price is not None and self.group is None:
            raise CwcfError(f"test {self.name!r} has a discounted price but no group")
        if not 0 <= self.later_price <= self.price:
            raise CwcfError(
                f"the discounted price of {self.name!r} must lie between 0 and its price {self.price}, "
                f"not {self.discounted_price}"
            )
        if self.seconds is not None and not 0 <= self.seconds < math.inf:
            raise CwcfError(f"the seconds of {self.name!r} must be finite and at least 0, not {self.seconds}")

    @property
    def later_price(self) -> float:
        return self.price if self.discounted_price is None else self.discounted_price

    def for_units(self, amount: float) -> Self:
        """Returns the test at its prices for a case with that `amount` in its `per` column."""
        discounted = self.discounted_price and float(f"{self.discounted_price * amount:.15g}")
        price = float(f"{self.price * amount:.15g}")
        return dataclasses.replace(self, price=price, discounted_price=discounted, per=None)


@dataclasses.dataclass(frozen=True)
class Problem:
    """A task, without its rows.

    Actions are numbered the target's endings first, then the external classifier if there is one, then the tests.

    Attributes:
      target: what is predicted. A tuple stands for those classes, under errors that each cost 1.
      budget: the most that one case may spend.
      has_gaps: whether the data has missing cells, so that observations must show them.
      missing: `blank`: a test is paid for and may return no value. `unavailable`: gaps are known
        beforehand, and a test with nothing but gaps cannot be ordered. `not_ordered`: in the training rows such
        a test is one that nobody ordered, and in service it can be bought.
      has_external: whether a case can be handed to an external classifier that sees every column.
      rounds: the most times that a case may order tests and wait for their results.
      unlearned: the tests of which training saw no value. They are never bought.
      constraints: any beyond the budget, the rounds and the tests' prerequisites.
      meters: one for each column that is some test's `per`. Loading the training rows makes them.
    """

    columns: tuple[str, ...]
    tests: tuple[Test, ...]
    target: Target
    budget: float | None = None
    has_gaps: bool = False
    missing: str = "blank"
    has_external: bool = False
    rounds: int | None = None
    unlearned: tuple[str, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    meters: tuple[Meter, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.target, Target):
            object.__setattr__(self, "target", Classes(tuple(self.target)))
        revealed = [column for test in self.tests for column in test.columns]
        _refuse_repeats("column", self.columns)
        _refuse_repeats("test", (test.name for test in self.tests))
        _refuse_repeats("class", self.classes)
        _refuse_repeats("priced column", revealed)
        if unknown := set(revealed) - set(self.columns):
            raise CwcfError(f"a test reveals {min(unknown)!r}, which is not a column")
        if unpriced := set(self.columns) - set(revealed):
            raise CwcfError(f"column {min(unpriced)!r} has no price")
        if not self.tests:
            raise CwcfError("a problem needs at least one test")
        if self.action_count > MOST_ACTIONS:
            raise CwcfError(f"{self.action_count} tests and classes exceed the limit of {MOST_ACTIONS}")
        if self.budget is not None and not 0 <= self.budget < math.inf:
            raise CwcfError(f"the budget must be finite and at least 0, not {self.budget}")
        if self.missing not in MISSING_MODES:
            raise CwcfError(f"missing must be one of {', '.join(MISSING_MODES)}, not {self.missing!r}")
        _check_prerequisites(self.tests)
        _check_per(self.tests)
        if self.has_external and (self.rounds or self.has_referral or self.has_prerequisites or self.constraints):
            raise CwcfError(
                "--hpc buys all tests at once, so it does not go with rounds, prerequisites or referral, "
                "or with a price list's `seconds`"
            )

    @classmethod
    def one_test_per_column(
        cls, columns: Sequence[str], classes: Sequence[Label], prices: Sequence[float] | None = None
    ) -> Self:
        prices = [1.0] * len(columns) if prices is None else prices
        if len(prices) != len(columns):
            raise CwcfError(f"there are {len(prices)} prices for {len(columns)} columns")
        tests = tuple(Test(name, (name,), price) for name, price in zip(columns, prices, strict=True))
        return cls(tuple(columns), tests, Classes(tuple(classes)))

    @property
    def classes(self) -> tuple[Label, ...]:
        """Empty unless the target has classes."""
        return self.target.classes

    @property
    def classification(self) -> Classes:
        """The target, for code that knows only classes."""
        if not isinstance(self.target, Classes):
            raise CwcfError(f"this needs classes, and the target is {self.target}")
        return self.target

    @property
    def error_costs(self) -> tuple[tuple[float, ...], ...] | None:
        return self.classification.error_costs

    @property
    def positive(self) -> int | None:
        return getattr(self.target, "positive", None)

    @property
    def has_referral(self) -> bool:
        return getattr(self.target, "refer_cost", None) is not None

    @property
    def has_prerequisites(self) -> bool:
        return any(test.requires for test in self.tests)

    @functools.cached_property
    def terminal_count(self) -> int:
        """How many actions end a case. This is also the number of the first test's action."""
        return self.target.ending_count + self.has_external

    @property
    def action_count(self) -> int:
        return self.terminal_count + len(self.tests)

    @property
    def observation_size(self) -> int:
        return len(self.columns) * (1 + self.has_gaps) + len(self.tests)

    @property
    def total_price(self) -> float:
        """The price of everything without discounts, for a typical case."""
        return math.fsum(test.price for test in self.at_typical_values.tests)

    @property
    def most_spend(self) -> float:
        """The same at the largest value of each `per` column: no case spends more."""
        return math.fsum(test.price for test in self._tests_at({one.column: one.largest for one in self.meters}))

    @property
    def at_typical_values(self) -> Self:
        """The problem with fixed prices, those of a case that has the typical value in each `per` column."""
        if not any(test.per for test in self.tests):
            return self
        tests = self._tests_at({one.column: one.typical for one in self.meters})
        return dataclasses.replace(self, tests=tests, meters=())

    def _tests_at(self, amounts: Mapping[str, float]) -> tuple[Test, ...]:
        for column in {test.per for test in self.tests if test.per} - amounts.keys():
            raise CwcfError(f"tests are priced per {column!r}, but the problem has no meter for that column")
        return tuple(test.for_units(amounts[test.per]) if test.per else test for test in self.tests)

    @property
    def timing(self) -> Deadline | None:
        """The constraint that counts the tests' seconds, if they have any."""
        return next((one for one in self.constraints if isinstance(one, Deadline)), None)

    @property
    def deadline(self) -> float | None:
        """The most seconds that one case may wait."""
        return self.timing.limit if self.timing else None

    def with_deadline(self, limit: float | None) -> Self:
        """Returns the problem with its tests' seconds counted, and with this limit on them in place of any other."""
        if all(test.seconds is None for test in self.tests):
            if limit is not None:
                raise CwcfError("a deadline needs each test's time; add the column `seconds` to the price list")
            return self
        timing = Deadline(tuple(test.seconds or 0.0 for test in self.tests), limit, self.rounds is not None)
        others = [one for one in self.constraints if not isinstance(one, Deadline)]
        return dataclasses.replace(self, constraints=(*others, timing))

    @property
    def error_matrix(self) -> np.ndarray:
        return self.classification.error_matrix

    @property
    def decision_costs(self) -> np.ndarray:
        return self.classification.decision_costs

    def tilted_costs(self, tilt: float) -> np.ndarray:
        """Returns the decision costs with a factor on missing the positive class."""
        costs = self.decision_costs
        costs[self.positive or 0, : len(self.classes)] *= tilt
        return costs

    def tests_for(self, money: float | None) -> int:
        """Returns the most priced tests that so much money could buy in a typical case. None is no limit."""
        prices = [test.later_price for test in self.at_typical_values.tests if test.price]
        totals = np.cumsum(sorted(prices)) * (1 - 1e-9)
        return len(totals) if money is None else int(np.count_nonzero(totals <= money))

    def guess_risk(self, prior: np.ndarray) -> float:
        """The mean error cost of the best constant answer."""
        return float(self.target.risks(prior).min())

    def error_weights(self, prior: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost of a typical error, and the cost of missing each class in that unit. All are 1 under 0/1 errors."""
        if self.target.loss != "error" or getattr(self.target, "error_costs", None) is None:
            return 1.0, np.ones(len(prior), np.float32)
        miss_costs = self.error_matrix.sum(axis=1) / (len(self.classes) - 1)
        unit = float(prior @ miss_costs) or 1.0
        return unit, np.maximum(miss_costs / unit, 1e-3).astype(np.float32)

    def with_target(self, **changes: Any) -> Self:
        return dataclasses.replace(self, target=dataclasses.replace(self.classification, **changes))

    def to_json(self) -> dict[str, Any]:
        """The target's fields stand beside the problem's own."""
        constraints = [{"name": one.name} | one.to_json() for one in self.constraints]
        return (
            dataclasses.asdict(self) | {"target": self.target.name, "constraints": constraints} | self.target.to_json()
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "tests": tuple(Test(**fields_of(Test, test)) for test in stored["tests"]),
            "target": Target.from_json(stored.get("target", Classes.name), stored),
            "constraints": tuple(Constraint.from_json(one["name"], one) for one in stored.get("constraints", ())),
            "meters": tuple(Meter(**fields_of(Meter, one)) for one in stored.get("meters", ())),
        }
        return cls(**fields_of(cls, stored) | parts)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An earlier release pickled the fields of `Classes` as the problem's own."""
        vars(self).update(
            fields_of(type(self), state), target=state.get("target") or Classes(**fields_of(Classes, state))
        )


def _refuse_repeats(kind: str, names: Iterable[Label]) -> None:
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise CwcfError(f"{kind} {name!r} appears {count} times")


def _check_per(tests: Sequence[Test]) -> None:
    owners = {column: test for test in tests for column in test.columns}
    for test in (test for test in tests if test.per is not None):
        opening = f"{test.name!r} is priced per {test.per!r}"
        if test.per not in owners:
            raise CwcfError(f"{opening}, which is not a column; {text.Names(owners).hint(str(test.per))}")
        if owners[test.per].price:
            raise CwcfError(f"{opening}, which must be known before anything is bought; give that column the cost 0")


def _check_prerequisites(tests: Sequence[Test]) -> None:
    needs = {test.name: test.requires for test in tests}
    for name, unknown in ((name, other) for name, others in needs.items() for other in others if other not in needs):
        raise CwcfError(f"{name!r} requires {unknown!r}, which is not a test; {text.Names(needs).hint(unknown)}")
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = " requires ".join(map(repr, reversed(error.args[1])))
        raise CwcfError(f"the prerequisites form a cycle: {cycle}") from None
