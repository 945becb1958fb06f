"""What a case shows, what it may do next, and what that costs.

Everything here takes one case or a batch of them, as NumPy arrays or as JAX tracers. Training, evaluation and a
deployed policy all move a `Case` by `order` and `receive`, so they cannot drift apart.

Money is counted in whole ticks, a billionth or so of the total price. Sums are then exact in any order and
on any device, and a budget of 1.0 buys tests of 0.4, 0.4 and 0.2 but never a tick more. A price with more digits
than that is rounded up for the budget, and billed as it is listed. A test with `per` has a price for each case, which
follows from the case's values; see `meters`.
"""

import dataclasses
import math
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem.constraints import Budget, Prerequisites, Rounds
from cwcf_jax.problem.meters import Meters, significant
from cwcf_jax.problem.problem import Problem

Array = Any  # a NumPy or a JAX array
MOST_ROUNDING = 0.01  # the share by which whole ticks may raise a price


class Terms(NamedTuple):
    """The prices and limits under which cases are decided. A model reads them from the case, and stores none.

    Prices are those at the typical value of any `per` column. In a batch, any field may have a leading axis of cases.
    """

    price: Array  # [tests], in ticks
    later_price: Array  # [tests]: once the group's set-up has been paid
    # The same two over the mean price. Rounded ticks would let the last bits of a currency reach the training.
    relative_price: Array
    relative_later_price: Array
    budget: Array | None  # [], in ticks
    may_hand_over: Array  # []
    ticks_per_price: Array  # []: in one mean price
    rounds: Array | None = None  # []: the most that a case may take
    deadline: Array | None = None  # [], in the ticks of `Deadline`

    def take(self, rows: np.ndarray | slice) -> "Terms":
        """Returns the terms of some cases of a batch."""
        fields: Any = zip(self, [1] * 4 + [0] * (len(self) - 4), strict=True)  # with the axes that each has in one case
        return Terms(*(field[rows] if getattr(field, "ndim", 0) > axes else field for field, axes in fields))


class Rules:
    """A problem as arrays. Throughout, `values` is [..., columns] with NaN for a gap and `bought` is [..., tests]."""

    def __init__(self, problem: Problem, trained: "Rules | None" = None) -> None:
        """Under new prices, the `trained` rules keep the unit of relative prices, and say which tests are free."""
        self.problem = problem
        tests = problem.tests
        self._tick = _tick(problem)
        self.ticks_per_unit = float(1 / self._tick)
        self.meters = Meters(problem.meters, tests, problem.columns) if problem.meters else None
        self.deadline = problem.timing
        self._typical = money = _prices(problem.at_typical_values)
        self.mean_price = float(money[0].sum() / max(np.count_nonzero(money[0]), 1)) or 1.0
        self.mean_price = trained.mean_price if trained else self.mean_price
        price, later_price = (np.array([math.ceil(self._ticks(one)) for one in row], np.int32) for row in money)
        self.listed = _prices(problem)  # [2, tests]: each price as it is listed, and the one after a group's set-up
        self.has_whole_ticks = not self.meters and all(self._ticks(one) % 1 == 0 for one in money.ravel())
        self.most_ticks = int((self.meters.most_ticks(price) if self.meters else price).sum())  # that a case can spend
        relative = (money / self.mean_price).astype(np.float32)
        unit, rounds = np.float32(self.mean_price * self.ticks_per_unit), problem.rounds and np.int32(problem.rounds)
        deadline = self.deadline.within(None) if self.deadline else None
        self.terms = Terms(price, later_price, relative[0], relative[1], None, np.True_, unit, rounds, deadline)
        self.terms = self.terms_within(problem.budget)
        self.free: np.ndarray = trained.free if trained else price == 0
        self.unlearned = np.isin([test.name for test in tests], problem.unlearned)
        self.prerequisites = Prerequisites(tests)
        self.constraints = Budget(), Rounds(), self.prerequisites, *problem.constraints

        # A free test is never ordered, so it pays no group's set-up.
        groups = sorted({test.group for test in tests if test.group is not None})
        members = np.array([[test.group == group for test in tests] for group in groups], bool)
        self.members = members.reshape(len(groups), len(tests)) & ~self.free  # [groups, tests]

        owner = {column: number for number, test in enumerate(tests) for column in test.columns}
        self.test_of_column = np.array([owner[column] for column in problem.columns], np.int32)
        self._column_is_test = np.array_equal(self.test_of_column, np.arange(len(tests)))
        of_gaps = self.test_of_column if problem.has_gaps else self.test_of_column[:0]
        # [observation_size]: the test that reveals each of `features`
        self.test_of_input = np.concatenate([self.test_of_column, np.arange(len(tests)), of_gaps])
        self.column_counts = np.bincount(self.test_of_column).astype(np.int32)
        position = {column: number for number, column in enumerate(problem.columns)}
        widest = int(self.column_counts.max())
        # [tests, widest]: a narrower test repeats its columns.
        self.columns_of_test = np.array([np.resize([position[c] for c in t.columns], widest) for t in tests], np.int32)
        self.gaps_are_known = problem.has_gaps and problem.missing == "unavailable"

    def _ticks(self, money: float) -> Decimal:
        return _decimal(money) / self._tick

    def check_spread(self) -> None:
        """Refuses prices so far apart that a budget could not count the cheapest."""
        rounded = self.money(np.stack([self.terms.price, self.terms.later_price]))
        for kind, number in np.argwhere(rounded > self._typical * (1 + MOST_ROUNDING)):
            tests = self.problem.at_typical_values.tests
            cheap, dear = tests[number], tests[self._typical[0].argmax()]
            room = "".join(f" and room for {one.column!r} up to {one.largest:.10g}" for one in self.problem.meters)
            raise CwcfError(
                f"the prices are too far apart: beside {dear.price:g} for {dear.name!r}{room}, money is counted in "
                f"steps of {self.money(1):g}, and {cheap.name!r} costs {self._typical[kind, number]:g}; make it free, "
                f"or leave the dear test out{', or any rows with extreme values' if room else ''}"
            )

    def terms_within(self, budget: float | None, deadline: float | None = None) -> Terms:
        """Returns the terms under one more cap on a case's spending and its seconds. The problem's own still hold."""
        terms = self.terms
        if deadline is not None and self.deadline:
            terms = terms._replace(deadline=self.deadline.within(deadline))
        if budget is None or budget == math.inf:
            return terms
        ceiling = self.most_ticks if terms.budget is None else int(terms.budget)
        return terms._replace(budget=np.int32(min(math.floor(self._ticks(budget)), ceiling)))

    def amounts(self, values: Array) -> Array:
        """Returns the units [..., tests] for which each test is billed: the value of its `per` column, or else 1."""
        return self.meters.amounts(values) if self.meters else np.ones((*values.shape[:-1], len(self.free)))

    def money(self, ticks: Array) -> Array:
        return ticks / self.ticks_per_unit

    def case(self, values: Array, bought: Array | None = None, spent: Array | None = None) -> "Case":
        """Returns what whole rows show once `bought`, by default the free tests, have been paid for one at a time."""
        xp, batch = values.__array_namespace__(), values.shape[:-1]
        bought = xp.broadcast_to(self.free, (*batch, len(self.free))) if bought is None else bought
        spent = xp.zeros(batch, dtype=xp.int32) if spent is None else spent
        shown, closed = self.columns_of(bought), xp.broadcast_to(self.unlearned, bought.shape)
        if self.problem.missing == "unavailable":
            gaps = xp.isnan(values)
            shown, closed = shown | gaps, closed | gaps[..., self.columns_of_test].all(axis=-1)
        rounds = xp.asarray(bought.sum(axis=-1) - int(self.free.sum()), dtype=xp.int32)
        case = Case(self, xp.where(shown, values, 0), bought, bought, closed, spent, rounds, self.terms)
        used = {one.name: state for one in self.problem.constraints if (state := one.start(case)) is not None}
        return case.replace(used=used) if used else case

    def columns_of(self, tests: Array) -> Array:
        """Turns a mask [..., tests] into the mask [..., columns] of what they reveal."""
        return tests if self._column_is_test else tests[..., self.test_of_column]

    def column_count(self, bought: Array) -> Array:
        return self.columns_of(bought).sum(axis=-1)

    def features(self, values: Array, bought: Array) -> Array:
        """Returns the paper's (x̄, m): bought values with 0 elsewhere, the mask, and then any visible gaps.

        Where the training data had no gaps there is no input for one, and it counts as the training mean.
        """
        xp, seen = bought.__array_namespace__(), self.columns_of(bought)
        gaps = xp.isnan(values)
        parts = [xp.where(seen & ~gaps, values, 0), bought]
        parts += [gaps if self.gaps_are_known else gaps & seen] if self.problem.has_gaps else []
        return xp.concat([part.astype(values.dtype) for part in parts], axis=-1)

    def price_of(self, tests: np.ndarray) -> int:
        """Returns the ticks that a new, typical case pays for the tests in a mask."""
        return int(self.case(self.blank).bill(tests))

    @property
    def blank(self) -> np.ndarray:
        """[columns]: scaled values that give a case the typical prices. They are 0 but in the `per` columns."""
        values = np.zeros(len(self.problem.columns), np.float32)
        for meter in self.problem.meters:
            values[self.problem.columns.index(meter.column)] = (meter.typical - meter.offset) / meter.scale
        return values

    @property
    def price_of_everything(self) -> float:
        return float(self.money(self.price_of(~self.free)))


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """All that a model may see of one case or, with a leading axis on each array, of a batch."""

    rules: Rules = dataclasses.field(metadata={"static": True})
    values: Array  # [columns], scaled, with NaN for a gap. An entry means something only where `known` is true.
    seen: Array  # [tests]: free, bought, or known beforehand
    paid: Array  # [tests]: free or bought. Only these have paid a group's set-up.
    closed: Array  # [tests]: cannot be had
    spent: Array  # [], in ticks
    rounds: Array  # []: how many have been used
    terms: Terms
    cache: Any = None  # from the model's last choice; it only saves work
    pending: Array | None = None  # [tests]: ordered, and neither in nor paid for. None is no test.
    used: dict[str, Array] | None = None  # the state of each constraint that keeps one, by its name

    @property
    def known(self) -> Array:
        """[columns]: whose value, or gap, has been seen."""
        seen = self.rules.columns_of(self.seen)
        return seen | self.xp.isnan(self.values) if self.rules.gaps_are_known else seen

    @property
    def features(self) -> Array:
        """[observation_size]: the input of a network."""
        return self.rules.features(self.values, self.seen)

    @property
    def ticks(self) -> Array:
        """[tests]: what each would cost next."""
        return self._metered(self._next(self.terms.price, self.terms.later_price))

    @property
    def later_ticks(self) -> Array:
        """[tests]: what each would cost once its group's set-up has been paid."""
        return self._metered(_spread(self.xp, self.terms.later_price, self.paid.shape))

    @property
    def set_ups(self) -> Array:
        """[tests]: the ticks that each would now pay beyond those."""
        return self.ticks - self.later_ticks

    @property
    def prices(self) -> Array:
        """[tests]: `ticks` in money."""
        return self.rules.money(self.ticks)

    @property
    def listed_prices(self) -> Array:
        """[tests]: the same as it is billed, without the rounding to ticks. It needs NumPy or a trace."""
        return self._as_listed(self._next(*self.rules.listed))

    @property
    def relative_prices(self) -> Array:
        """[tests]: the same over the mean price."""
        relative = self._next(self.terms.relative_price, self.terms.relative_later_price)
        return relative * self.rules.meters.factors(self.values) if self.rules.meters else relative

    @property
    def remaining(self) -> Array:
        """[tests]: those that could still be ordered, money aside."""
        return ~(self.seen | self.closed)

    @property
    def legal_tests(self) -> Array:
        """[tests]: those that may be bought next, in one round with any that are pending."""
        allowed = self.remaining if self.pending is None else self.remaining & ~self.pending
        for constraint in self.rules.constraints:
            if (mask := constraint.allows(self)) is not None:
                allowed = allowed & mask
        return allowed

    def may_join(self, tests: Array) -> Array:
        """Returns the mask of the tests that may be added to those in a mask, for one round."""
        return order(self, tests).legal_tests

    @property
    def billed(self) -> "Case":
        """The case as if what is pending had been paid for, with no result in."""
        if self.pending is None:
            return self
        return self.replace(paid=self.paid | self.pending, spent=self.spent + self.bill(self.pending), pending=None)

    @property
    def legal(self) -> Array:
        """[actions]: the endings, and then the tests."""
        return self.xp.concat([self.legal_endings, self.legal_tests], axis=-1)

    @property
    def legal_endings(self) -> Array:
        """[terminal actions]: the target's endings, and the external classifier if there is one."""
        xp, problem, batch = self.xp, self.rules.problem, self.seen.shape[:-1]
        endings = [problem.target.legal_endings(self)]
        if problem.has_external:
            allowed = xp.broadcast_to(self.terms.may_hand_over, batch)
            if self.terms.budget is not None:
                allowed = allowed & (self.bill(self.remaining) <= self.terms.budget - self.spent)
            endings.append(xp.asarray(allowed)[..., None])
        return xp.concat(endings, axis=-1)

    def orders(self, action: Array) -> Array:
        """Returns the mask [tests] of what an action buys. Handing a case over buys all that remain."""
        xp, problem = self.xp, self.rules.problem
        action, numbers = xp.asarray(action)[..., None], np.arange(problem.terminal_count, problem.action_count)
        tests = action == _spread(xp, numbers, self.seen.shape)
        return tests | ((action == problem.target.ending_count) & self.remaining) if problem.has_external else tests

    def bill(self, tests: Array) -> Array:
        """Returns the ticks for the tests in a mask. Each group's set-up is paid once, with its cheapest test."""
        return self._total(tests, self.later_ticks, self.ticks if len(self.rules.members) else None)

    def listed_bill(self, tests: np.ndarray) -> np.ndarray:
        """Returns `bill` in money, at the prices as they are listed."""
        later = self._as_listed(_spread(np, self.rules.listed[1], self.paid.shape))
        total = np.asarray(self._total(tests, later, self.listed_prices if len(self.rules.members) else None))
        return significant(total) if self.rules.meters else total

    def replace(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))  # `dataclasses.replace` takes a tenth of a session's step.
        object.__setattr__(changed, "__dict__", self.__dict__ | changes)
        return changed

    def take(self, rows: np.ndarray) -> "Case":
        """Returns some cases of a NumPy batch."""
        names = "values", "seen", "paid", "closed", "spent", "rounds", "pending"
        arrays = {name: array[rows] for name in names if (array := getattr(self, name)) is not None}
        cache = self.cache and tuple(part[rows] for part in self.cache)
        used = self.used and {name: state[rows] for name, state in self.used.items()}
        return self.replace(**arrays, cache=cache, used=used, terms=self.terms.take(rows))

    @property
    def xp(self) -> Any:
        """NumPy or `jax.numpy`, whichever its arrays belong to."""
        return self.seen.__array_namespace__()

    @property
    def members(self) -> np.ndarray:
        """`rules.members`, with an axis for each of the batch's."""
        return self.rules.members.reshape(*[1] * (self.seen.ndim - 1), *self.rules.members.shape)

    def _metered(self, ticks: Array) -> Array:
        return self.rules.meters.ticks(ticks, self.values) if self.rules.meters else ticks

    def _as_listed(self, prices: Array) -> Array:
        if not self.rules.meters:
            return prices
        prices = prices * self.rules.meters.amounts(self.values)
        return significant(prices) if isinstance(prices, np.ndarray) else prices

    def _total(self, tests: Array, later: Array, now: Array | None) -> Array:
        """Adds up the prices [tests] after a set-up and, given the prices `now`, each group's cheapest set-up."""
        tests = tests > self.paid
        total = (tests * later).sum(axis=-1)
        if now is None:
            return total
        xp = self.xp
        wanted = tests[..., None, :] & self.members
        set_ups = xp.where(wanted, (now - later)[..., None, :], now.max()).min(axis=-1)
        return total + xp.where(wanted.any(axis=-1), set_ups, 0).sum(axis=-1)

    def _next(self, first: Array, later: Array) -> Array:
        """Picks `later` for the tests whose group's set-up has been paid."""
        xp, shape = self.xp, self.paid.shape
        if not len(self.rules.members):
            return _spread(xp, first, shape)
        is_set_up = (self.paid[..., None, :] & self.members).any(axis=-1)
        discounted = (is_set_up[..., None] & self.members).any(axis=-2)
        return xp.where(discounted, _spread(xp, later, shape), _spread(xp, first, shape))


def order(case: Case, tests: Array) -> Case:
    """Adds the `tests` in a mask to the round that is pending. Nothing is charged or shown yet."""
    return case.replace(pending=tests if case.pending is None else case.pending | tests)


def receive(case: Case, results: Array) -> Case:
    """Pays for the pending round, and reads its columns from `results` [columns]. No test is charged twice."""
    tests = case.pending
    assert tests is not None
    used = case.used and {one.name: one.after(case, tests) for one in case.rules.constraints if one.name in case.used}
    if results is not case.values:
        results = results.__array_namespace__().where(case.rules.columns_of(tests), results, case.values)
    return case.replace(
        values=results,
        seen=case.seen | tests,
        paid=case.paid | tests,
        spent=case.spent + case.bill(tests),
        rounds=case.rounds + (tests > case.paid).any(axis=-1),
        pending=None,
        used=used,
    )


def step(case: Case, tests: Array, results: Array) -> Case:
    """Orders the `tests` in a mask, and receives them at once."""
    return receive(order(case, tests), results)


def waited(before: Case, case: Case, ordered: Array) -> Case:
    """Returns `case`, a round after `before`, with the time of all that was `ordered`, even if it was unavailable."""
    if not case.used:
        return case
    counted = {one.name: one.after(before, ordered) for one in case.rules.problem.constraints if one.counts_failures}
    return case.replace(used=case.used | counted)


def _prices(problem: Problem) -> np.ndarray:
    return np.array([(test.price, test.later_price) for test in problem.tests], np.float64).T


def _decimal(money: float) -> Decimal:
    return Decimal(f"{money:.15g}")


def _tick(problem: Problem) -> Decimal:
    """Returns the money in a tick, so that no case can spend more than a billion of them.

    Room for large values of a `per` column leaves few digits. The tick is then a tenth, a hundredth and so on of the
    listed prices' greatest common divisor, which keeps the bill for a whole number of units in whole ticks.
    """
    most, unit = problem.most_spend or 1.0, Decimal(1)
    if problem.meters:
        prices = [Fraction(_decimal(price)) for price in _prices(problem).ravel().tolist()]
        divisor = Decimal(math.gcd(*(one.numerator for one in prices))) / math.lcm(*(one.denominator for one in prices))
        unit = divisor if most <= 1e9 * float(divisor) else unit
    return unit.scaleb(math.ceil(math.log10(most / float(unit))) - 9)


def _spread(xp: Any, array: Array, shape: tuple[int, ...]) -> Array:
    """`broadcast_to`, which NumPy is slow at, for an array [tests] or one that has the shape already."""
    return array[None] if len(shape) == 2 and shape[0] == 1 and array.ndim == 1 else xp.broadcast_to(array, shape)
