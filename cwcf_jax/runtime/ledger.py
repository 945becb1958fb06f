"""What has happened in one case so far: its answers, its rounds and its bill."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from cwcf_jax.problem.rules import Case, order, receive, waited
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
    pending: tuple[int, ...] = ()  # the tests of the last round that have no answer yet
    quoted: dict[int, float] | None = None  # the prices in the last round, if it brings every test
    handing_over: bool = False
    stopped: bool = False

    def copy(self) -> "Ledger":
        containers = self.answers.copy(), self.bill.copy(), self.history.copy(), self.orders.copy()
        last_round = self.before, self.pending, self.quoted
        return Ledger(self.saved, self.case, *containers, *last_round, self.handing_over, self.stopped)

    def mask(self, tests: Iterable[int]) -> np.ndarray:
        mask = np.zeros(self.case.seen.shape, bool)
        for test in tests:
            mask[0, test] = True
        return mask

    def open_columns(self, test: int) -> tuple[str, ...]:
        return tuple([column for column in self.saved.problem.tests[test].columns if column not in self.answers])

    def record(self, answers: Mapping[str, Any]) -> None:
        """Encodes and scales raw values, and keeps them. Nothing is charged."""
        saved, values, cache = self.saved, self.case.values.copy(), self.case.cache
        for column, raw in answers.items():
            number, position = saved.schema.encode(column, raw), saved.position[column]
            if column in saved.meters:
                saved.meters[column].check(np.array([number], np.float32))
            values[0, position] = saved.scaling.apply_to_one(number, position)
            self.answers[column] = raw if number == number else None
            if number != number and saved.rules.gaps_are_known:
                cache = None  # Where gaps show from the start, a model's cache was made without this one.
        self.case = self.case.replace(values=values, cache=cache)

    def order(self, tests: Iterable[int]) -> None:
        """Opens a round. In each group, the test with the cheapest set-up comes first, and pays it."""
        self.pending = tuple(tests)
        if len(self.pending) > 1:
            case = self.case.replace(paid=self.saved.rules.free[None])
            self.pending = tuple(sorted(self.pending, key=case.set_ups.item))
        self.orders.append(self.pending)
        self.before = self.case
        self.case = order(self.case, self.mask(self.pending))
        self.quoted = self._priced(self.pending)

    def prices(self, tests: Collection[int]) -> dict[int, float]:
        """Returns the listed price, in full or discounted, of some tests of the open round, if it brings no others."""
        return self.quoted if self.quoted and len(tests) == len(self.quoted) else self._priced(tests)

    def _priced(self, tests: Collection[int]) -> dict[int, float]:
        assert self.before is not None
        rules, case = self.saved.rules, self.before
        can_vary = rules.meters or len(rules.members)
        found: dict[int, float] = {}
        for test in self.orders[-1]:
            if test in tests:
                if found:
                    case = self.before.replace(paid=self.before.paid | self.mask(found))
                found[test] = case.listed_prices.item(test) if can_vary else rules.listed.item(0, test)
        return found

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
        self.pending = tuple([other for other in self.pending if other != number])
        still_pending = self.mask(self.pending) if self.pending else None
        if values is not None:
            # The round so far is received as a whole, so that the order of its answers changes nothing.
            done = [other for other in self.orders[-1] if other == number or problem.tests[other].name in self.bill]
            for other, price in self.prices(done).items():
                self.bill.pop(problem.tests[other].name, None)
                self.bill[problem.tests[other].name] = price
            arrived = own if len(done) == 1 else self.mask(done)
            start = self.before.replace(values=case.values, closed=case.closed, cache=case.cache, pending=arrived)
            received = receive(start, case.values)
            case = received if len(done) == 1 else received.replace(seen=case.seen | own)
        # A model that was shown gaps beforehand has never seen one bought.
        if values is None or (problem.missing == "unavailable" and all(self.answers[c] is None for c in test.columns)):
            case = case.replace(closed=case.closed | own, seen=case.seen & ~own)
        if case.used:
            case = waited(self.before, case, self.mask(set(self.orders[-1]).difference(self.pending)))
        self.case = case if case.pending is still_pending else case.replace(pending=still_pending)

    @property
    def seconds(self) -> float | None:
        """The listed time of the tests so far, those that were unavailable included. None if the tests have none."""
        deadline = self.saved.rules.deadline
        return float(deadline.elapsed(self.case)[0]) if deadline else None

    @property
    def rounds(self) -> tuple[tuple[str, ...], ...]:
        """The names of the tests that were paid for, by round."""
        names = ([self.saved.problem.tests[test].name for test in order] for order in self.orders)
        return tuple(filter(None, (tuple(name for name in order if name in self.bill) for order in names)))
