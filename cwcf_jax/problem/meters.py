"""Prices that depend on the case: a test with `per` costs its price for each unit of a free column."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cwcf_jax.errors import CwcfError

if TYPE_CHECKING:
    from cwcf_jax.problem.problem import Test

Array = Any  # a NumPy or a JAX array
ROOM_ABOVE_GREATEST = 8  # `largest` is at least so many times the greatest value in training
ROOM_ABOVE_TYPICAL = 32
WIDEST_RANGE = 500_000  # of `largest` over `typical`, so that a typical value has at least one step
MOST_TYPICAL_STEPS = 2**19
DIGIT = 2**10  # A number of steps is multiplied as two digits in this base, so that each product fits in an int32.
MOST_STEPS = 2**24  # A float32 holds every whole number up to this.
FLOAT_NOISE = 2.0**-22  # the share by which a float32 product may miss the whole number that was meant


@dataclasses.dataclass(frozen=True)
class Meter:
    """A free column by whose value some tests are priced.

    Attributes:
      typical: its mean in training, to two digits.
      largest: the greatest value that a case may have, so that every bill fits in the rules' ticks.
      scale: a power of two. The raw value is the scaled one times this, plus the `offset`.
    """

    column: str
    typical: float
    largest: float
    scale: float = 1.0
    offset: float = 0.0

    @classmethod
    def fit(cls, column: str, train: np.ndarray, greatest: float, scale: float, offset: float) -> Self:
        """Takes the raw values of the training rows, and the `greatest` of all rows."""
        typical = float(f"{train.mean(dtype=np.float64):.2g}") or 1.0
        needed = max(ROOM_ABOVE_GREATEST * float(train.max()), ROOM_ABOVE_TYPICAL * typical, greatest)
        if needed > WIDEST_RANGE * typical:
            raise CwcfError(
                f"tests are priced per {column!r}, whose greatest value is too far above its mean of {typical:g} "
                "for bills to be exact; leave out the rows with extreme values"
            )
        return cls(column, typical, 2.0 ** math.ceil(math.log2(needed)), scale, offset)

    def check(self, encoded: np.ndarray, where: Callable[[int], str] | None = None) -> None:
        """Refuses values [rows], encoded but not scaled, that give no price. `where` names a row."""
        raw = encoded.astype(np.float64) + self.offset
        for row in np.flatnonzero(~((raw >= 0) & (raw <= self.largest)))[:1].tolist():
            if math.isnan(raw[row]):
                fault = "every case needs a value for it, and this one has none"
            elif raw[row] < 0:
                fault = f"it cannot be negative, but is {raw[row]:.7g}"
            else:
                fault = f"it can be at most {self.largest:.10g} for this policy, but is {raw[row]:.7g}"
            place = f"{where(row)}: " if where else ""
            raise CwcfError(f"{place}tests are priced per {self.column!r}, so {fault}")


class Meters:
    """The meters of a problem as arrays [tests], for `values` [..., columns] under NumPy, JAX or a trace.

    A value is counted in whole decimal steps, of which the largest has some millions. From there on all is integer
    arithmetic, so every device finds the same ticks. A value with more digits than that is rounded up for the
    budget, and billed as it is, to the precision of a float32.
    """

    def __init__(self, meters: Sequence[Meter], tests: Sequence["Test"], columns: Sequence[str]) -> None:
        by_column = {meter.column: meter for meter in meters}
        own = [by_column[test.per] if test.per else Meter(columns[0], 1.0, 1.0) for test in tests]
        typical, largest, self._scale, self._offset = np.array([dataclasses.astuple(one)[1:] for one in own]).T
        self._is_metered = np.array([test.per is not None for test in tests])
        self._position = np.array([columns.index(one.column) for one in own], np.int32)
        digits = np.floor(np.log10(np.minimum(MOST_TYPICAL_STEPS / typical, MOST_STEPS / largest)))
        self._steps_per_unit = 10.0**digits
        self._typical = np.floor(significant(typical * self._steps_per_unit)).astype(np.int32)
        self._gain = (self._scale * self._steps_per_unit).astype(np.float32)
        self._base = (self._offset * self._steps_per_unit).astype(np.float32)
        self._most = np.ceil(largest * self._steps_per_unit).astype(np.float32)

    def ticks(self, typical_ticks: Array, values: Array) -> Array:
        """Returns ⌈ticks × value / typical value⌉ [..., tests], in parts that each fit in an int32."""
        steps, typical = self._steps(values), _row(self._typical, values)
        wholes, rest = _divided(steps, typical)
        per_step, odd_ticks = _divided(typical_ticks, typical)
        high, low = _divided(rest, DIGIT)
        from_high, carried = _divided(odd_ticks * high, typical)
        rounded_up = (carried * DIGIT + odd_ticks * low + (typical - 1)) // typical
        return typical_ticks * wholes + per_step * rest + from_high * DIGIT + rounded_up

    def most_ticks(self, typical_ticks: np.ndarray) -> np.ndarray:
        """Returns `ticks` at the largest values."""
        return np.asarray(-(-typical_ticks * self._most.astype(np.int64) // self._typical))

    def factors(self, values: Array) -> Array:
        """Returns each value over the typical one, [..., tests] of float32."""
        return self._steps(values).astype(np.float32) / _row(self._typical.astype(np.float32), values)

    def amounts(self, values: Array) -> Array:
        """Returns the units [..., tests] that are billed, as float64: the raw value, or 1 for a test without `per`."""
        counted = self._steps(values).astype(np.float64) / _row(self._steps_per_unit, values)
        encoded = values[..., self._position].astype(np.float64) * _row(self._scale, values)
        if isinstance(encoded, np.ndarray):  # The float32 of 3.14159 stands for that, and not for 3.14159012.
            written = significant(encoded, 7)
            encoded = np.where(written.astype(np.float32) == encoded, written, encoded)
        raw = encoded + _row(self._offset, values)
        return np.where(_row(self._is_metered, values) & (raw >= 0) & (raw < counted), raw, counted)

    def are_refused(self, values: Array) -> Array:
        """Returns which cases `Meter.check` would refuse, for code that cannot raise."""
        steps = self._unrounded(values)
        return (_row(self._is_metered, values) & ~((steps >= 0) & (steps <= _row(self._most, values)))).any(axis=-1)

    def _unrounded(self, values: Array) -> Array:
        return values[..., self._position].astype(np.float32) * _row(self._gain, values) + _row(self._base, values)

    def _steps(self, values: Array) -> Array:
        """A value that is not in yet counts as typical, and none can leave its range and overflow the ticks."""
        xp, steps = values.__array_namespace__(), self._unrounded(values)
        is_given = _row(self._is_metered, values) & ~xp.isnan(steps)
        steps = xp.where(is_given, steps, _row(self._typical.astype(np.float32), values))
        steps = xp.minimum(xp.maximum(steps, 0), _row(self._most, values))
        nearest = xp.rint(steps)
        return nearest.astype(np.int32) + (steps - nearest > steps * FLOAT_NOISE).astype(np.int32)


def significant(numbers: np.ndarray, digits: int = 15) -> np.ndarray:
    """Rounds to so many significant digits, by default just enough to undo a float's rounding errors."""
    sizes = np.floor(np.log10(np.abs(np.where(np.isfinite(numbers) & (numbers != 0), numbers, 1))))
    shift = 10.0 ** np.clip(digits - 1 - sizes, 0, 22)  # Higher powers of ten are not exact.
    return np.asarray(np.rint(numbers * shift) / shift)


def _divided(number: Array, divisor: Array) -> tuple[Array, Array]:
    """`divmod`, which a trace lacks."""
    quotient = number // divisor
    return quotient, number - quotient * divisor


def _row(array: np.ndarray, values: Array) -> np.ndarray:
    """Returns an array [tests] with an axis for each of the batch's."""
    return array.reshape(*[1] * (values.ndim - 1), -1)
