"""Limits on which tests a case may order: a budget, a number of rounds, prerequisites.

Each is one class, and `Case.legal_tests` asks them all. Like the rules, they take one case or a batch, under NumPy
or JAX. WORKSPACE.md shows how to add one.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from cwcf_jax.problem.stored import Stored

if TYPE_CHECKING:
    from cwcf_jax.problem.problem import Test
    from cwcf_jax.problem.rules import Case

Array = Any  # a NumPy or a JAX array
NO_LIMIT = 2**31 - 1  # for a case without one, in a batch where others have one
MONEY_SCALES = np.array([[1, 3, 9]], np.float32)  # in mean prices; a network sees exp(−money left / each)


class Constraint(Stored):
    """A limit on orders. One that a problem lists is a frozen dataclass.

    Attributes:
      name: under which it is stored, and under which `case.used` holds its state.
      input_size: how many numbers `inputs` gives for a case.
      counts_failures: whether `after` is also given the tests that were ordered and turned out unavailable.
    """

    kinds: ClassVar[dict[str, Any]] = {}
    input_size: ClassVar[int] = 0
    counts_failures: ClassVar[bool] = False

    def allows(self, case: "Case") -> Array | None:
        """Returns a mask [tests], or [1] for all, of what may join `case.pending`. None allows everything."""
        raise NotImplementedError

    def start(self, case: "Case") -> Array | None:
        """Returns its own state, if it keeps one, for a case that has bought `case.paid` one test at a time."""
        return None

    def after(self, case: "Case", tests: Array) -> Array:
        """Returns its state once the results of the `tests` in a mask have come in, as one round."""
        raise NotImplementedError

    def inputs(self, case: "Case") -> Array | None:
        """Returns what a network should know of it, [cases, input_size] of about unit size. None is all zeros."""
        return None


def nearness(left: Array, limit: Array, scales: np.ndarray) -> Array:
    """[cases, scales]: 1 at the limit, and 0 far from it. Under `NO_LIMIT` it is 0, whatever the unit."""
    xp = left.__array_namespace__()
    return xp.exp(-(xp.maximum(left, 0) + (limit == NO_LIMIT) * np.float32(1e9))[:, None] / scales)


class Budget(Constraint):
    """A case spends at most `terms.budget`. The limit is one of its terms, since each case may have its own."""

    name = "budget"
    input_size = MONEY_SCALES.size

    def allows(self, case: "Case") -> Array | None:
        """An order has to cover each group's dearest set-up, since any of its tests may turn out unavailable."""
        if case.terms.budget is None:
            return None
        xp = case.xp
        left = xp.asarray(case.terms.budget - case.spent)[..., None]
        if case.pending is None:
            return case.ticks <= left
        extra = case.later_ticks
        left = left - xp.where(case.pending, extra, 0).sum(axis=-1, keepdims=True)
        if len(case.rules.members):
            set_ups = case.ticks - extra
            dearest = xp.where(case.pending[..., None, :] & case.members, set_ups[..., None, :], 0).max(axis=-1)
            extra = extra + xp.maximum(set_ups - (dearest[..., None] * case.members).sum(axis=-2), 0)
            left = left - dearest.sum(axis=-1, keepdims=True)
        return extra <= left

    def inputs(self, case: "Case") -> Array | None:
        if case.terms.budget is None:
            return None
        left = (case.terms.budget - case.billed.spent).astype(case.xp.float32) / case.terms.ticks_per_price
        return nearness(left, case.terms.budget, MONEY_SCALES)


class Rounds(Constraint):
    """A case orders tests and waits for their results at most `terms.rounds` times."""

    name = "rounds"
    input_size = 2

    def allows(self, case: "Case") -> Array | None:
        return None if case.terms.rounds is None else case.xp.asarray(case.rounds < case.terms.rounds)[..., None]

    def inputs(self, case: "Case") -> Array | None:
        if case.terms.rounds is None:
            return None
        xp = case.xp
        left = xp.maximum(case.terms.rounds - case.rounds, 1).astype(xp.float32)
        return xp.stack([(left == 1) - xp.float32(0.5), 2 / left - 1], axis=1)


class Prerequisites(Constraint):
    """A test can be ordered only once the results of the tests that it `requires` are in.

    Attributes:
      needed: the numbers of the tests that any other requires.
      needs: [needed, tests], which of those each test waits for.
    """

    name = "prerequisites"

    def __init__(self, tests: Sequence["Test"]) -> None:
        required = {name for test in tests for name in test.requires}
        self.needed = np.flatnonzero([test.name in required for test in tests])
        needs = [[tests[number].name in test.requires for test in tests] for number in self.needed.tolist()]
        self.needs = np.array(needs, bool).reshape(len(self.needed), len(tests))

    def allows(self, case: "Case") -> Array | None:
        return self.unlocked(case.seen) if len(self.needed) else None

    def unlocked(self, seen: Array) -> Array:
        """Returns the mask of the tests whose prerequisites are among the `seen`."""
        needs = self.needs.reshape(*[1] * (seen.ndim - 1), *self.needs.shape)
        return ~(~seen[..., self.needed, None] & needs).any(axis=-2)

    def of(self, test: int) -> list[int]:
        """Returns the tests that `test` itself requires."""
        return list(self.needed[self.needs[:, test]].tolist())
