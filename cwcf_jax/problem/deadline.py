"""The time that a case waits for its tests, and a limit on it."""

import dataclasses
import functools
import math
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem.constraints import Array, Constraint, nearness

if TYPE_CHECKING:
    from cwcf_jax.problem.rules import Case

TIME_SCALES = np.array([[1, 3, 9]], np.float32)  # in mean tests; a network sees exp(−time left / each)


@dataclasses.dataclass(frozen=True)
class Deadline(Constraint):
    """A case orders no test whose result would come after `terms.deadline`.

    Like money, time is counted in whole ticks, so that 0.1 s and 0.2 s fit in 0.3 s on every device.

    Attributes:
      seconds: [tests], how long each takes.
      limit: the seconds for every case, if there are any. A case's own terms may allow fewer.
      side_by_side: whether the tests of one order run at once, as under rounds. If not, each waits for the last.
    """

    name = "deadline"
    input_size = TIME_SCALES.size
    counts_failures = True

    seconds: tuple[float, ...]
    limit: float | None = None
    side_by_side: bool = False

    def __post_init__(self) -> None:
        if self.limit is not None and not 0 <= self.limit < math.inf:
            raise CwcfError(f"the deadline must be finite and at least 0, not {self.limit}")

    @functools.cached_property
    def ticks_per_second(self) -> float:
        return 10.0**self._digits

    @functools.cached_property
    def ticks(self) -> np.ndarray:
        """[tests]: `seconds`, rounded up."""
        return np.array([math.ceil(self._ticks(one)) for one in self.seconds], np.int32)

    @functools.cached_property
    def ticks_per_test(self) -> np.float32:
        """The mean of the tests that take any time."""
        return np.float32(max(self.ticks.sum() / max(np.count_nonzero(self.ticks), 1), 1))

    def within(self, seconds: float | None) -> np.int32 | None:
        """Returns `terms.deadline` under one more limit. Its own still holds."""
        limits = [one for one in (seconds, self.limit) if one is not None and one < math.inf]
        if not limits:
            return None
        return np.int32(min(math.floor(self._ticks(min(limits))), np.iinfo(np.int32).max))

    def elapsed(self, case: "Case") -> Array:
        """Returns the seconds that each case has waited so far."""
        return case.used[self.name] / self.ticks_per_second  # type: ignore[index]

    def seconds_of(self, tests: np.ndarray) -> Array:
        """Returns how long one order of the tests in a mask takes."""
        return self._duration(tests, self.side_by_side) / self.ticks_per_second

    def start(self, case: "Case") -> Array:
        return self._duration(case.paid, side_by_side=False)

    def after(self, case: "Case", tests: Array) -> Array:
        return case.used[self.name] + self._duration(tests & ~case.paid, self.side_by_side)  # type: ignore[index]

    def allows(self, case: "Case") -> Array | None:
        if case.terms.deadline is None:
            return None
        left = self._left(case, None if self.side_by_side else case.pending)
        return self._ticks_like(case.seen) <= case.xp.asarray(left)[..., None]

    def inputs(self, case: "Case") -> Array | None:
        if case.terms.deadline is None:
            return None
        left = self._left(case, case.pending).astype(case.xp.float32) / self.ticks_per_test
        return nearness(left, case.terms.deadline, TIME_SCALES)

    @functools.cached_property
    def _digits(self) -> int:
        return 9 - math.ceil(math.log10(math.fsum(self.seconds) or 1.0))

    def _ticks(self, seconds: float) -> Decimal:
        return Decimal(f"{seconds:.15g}").scaleb(self._digits)

    def _left(self, case: "Case", pending: Array | None) -> Array:
        used = case.used[self.name] if pending is None else self.after(case, pending)  # type: ignore[index]
        return case.terms.deadline - used

    def _duration(self, tests: Array, side_by_side: bool) -> Array:
        each = tests * self._ticks_like(tests)
        return each.max(axis=-1) if side_by_side else each.sum(axis=-1).astype(np.int32)

    def _ticks_like(self, tests: Array) -> np.ndarray:
        return self.ticks.reshape(*[1] * (tests.ndim - 1), -1)
