"""What has happened in one case so far: its answers, its rounds and its bill."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cwcf_jax.problem.rules import Case, order, step
from cwcf_jax.runtime.saved import SavedPolicy


@dataclasses.dataclass(eq=False)
class Ledger:
    """A session works on a copy, and keeps it only once a whole step has succeeded."""

    saved: SavedPolicy
    case: Case  # a batch of one
    answers: dict[str, Any] = dataclasses.field(default_factory=dict)  # by column, as given; None for a gap
    bill: dict[str, float] = dataclasses.field(default_factory=dict)
    # Each test's answer, or None if it was unavailable.
    history: list[tuple[str, dict[str, Any] | None]] = dataclasses.field(default_factory=list)
    orders: list[tuple[int, ...]] = dataclasses.field(default_factory=list)  # of each round
    before: Case | None = None  # at the start of the last round
    handing_over: bool = False
    stopped: bool = False

    def copy(self) -> "Ledger":
        containers = self.answers.copy(), self.bill.copy(), self.history.copy(), self.orders.copy()
        return Ledger(self.saved, self.case, *containers, self.before, self.handing_over, self.stopped)

    @property
    def pending(self) -> tuple[int, ...]:
        """The tests of the last round that have no answer yet."""
        mask = self.case.pending
        return () if mask is None else tuple(test for test in self.orders[-1] if mask[0, test])

    def mask(self, tests: Iterable[int]) -> np.ndarray:
        mask = np.zeros(self.case.seen.shape, bool)
        for test in tests:
            mask[0, test] = True
        return mask

    def open_columns(self, test: int) -> tuple[str, ...]:
        return tuple(column for column in self.saved.problem.tests[test].columns if column not in self.answers)

    def record(self, answers: Mapping[str, Any]) -> None:
        """Encodes and scales raw values, and keeps them. Nothing is charged."""
        saved, values = self.saved, self.case.values.copy()
        encoded = [saved.schema.encode(column, raw) for column, raw in answers.items()]
        self.answers |= {
            column: raw if number == number else None
            for (column, raw), number in zip(answers.items(), encoded, strict=True)
        }
        for column, number in zip(answers, encoded, strict=True):
            values[0, saved.position[column]] = saved.scaling.apply_to_one(number, saved.position[column])
        # Where gaps show from the start, a model's cache was made without these.
        is_stale = saved.rules.gaps_are_known and any(number != number for number in encoded)
        self.case = self.case.replace(values=values, cache=None if is_stale else self.case.cache)

    def order(self, tests: Iterable[int]) -> None:
        """Opens a round. In each group, the test with the cheapest set-up comes first, and pays it."""
        terms = self.case.terms
        self.orders.append(tuple(sorted(tests, key=lambda test: terms.price[test] - terms.later_price[test])))
        self.before = self.case
        self.case = order(self.case, self.mask(self.orders[-1]))

    def ticks(self, tests: Iterable[int]) -> dict[int, int]:
        """Returns what each of some tests of the open round costs, if those are all that it brings."""
        assert self.before is not None
        case, found = self.before, dict[int, int]()
        for test in (test for test in self.orders[-1] if test in tests):
            if found:
                case = self.before.replace(paid=self.before.paid | self.mask(found))
            found[test] = int(case.ticks[0, test])
        return found

    def price(self, test: int, ticks: int) -> float:
        """Returns the listed price, in full or discounted, that so many ticks stand for."""
        return float(self.saved.rules.listed[int(ticks != self.case.terms.price[test]), test])

    def enter(self, number: int, values: dict[str, Any] | None) -> None:
        """Takes the result of a free or a pending test. With None it could not be had, and is not charged."""
        problem, columns = self.saved.problem, self.open_columns(number)
        test = problem.tests[number]
        self.record({column: None if values is None else values[column] for column in columns})
        self.history.append((test.name, None if values is None else {name: self.answers[name] for name in columns}))
        if self.saved.rules.free[number]:
            return
        assert self.before is not None
        case, own = self.case, self.mask([number])
        still_pending = case.pending & ~own if len(self.pending) > 1 else None
        if values is not None:
            # The round so far is received as a whole, so that the order of its answers changes nothing.
            done = [other for other in self.orders[-1] if other == number or problem.tests[other].name in self.bill]
            for other, charge in self.ticks(done).items():
                self.bill.pop(problem.tests[other].name, None)
                self.bill[problem.tests[other].name] = self.price(other, charge)
            start = self.before.replace(values=case.values, closed=case.closed, cache=case.cache)
            case = step(start, self.mask(done), case.values).replace(seen=case.seen | own)
        # A model that was shown gaps beforehand has never seen one bought.
        if values is None or (problem.missing == "unavailable" and all(self.answers[c] is None for c in test.columns)):
            case = case.replace(closed=case.closed | own, seen=case.seen & ~own)
        self.case = case.replace(pending=still_pending)

    @property
    def rounds(self) -> tuple[tuple[str, ...], ...]:
        """The names of the tests that were paid for, by round."""
        names = ([self.saved.problem.tests[test].name for test in order] for order in self.orders)
        return tuple(filter(None, (tuple(name for name in order if name in self.bill) for order in names)))
