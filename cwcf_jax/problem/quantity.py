"""The stored reading of a column of numbers, dates or durations."""

import dataclasses
import functools
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import numerals, times
from cwcf_jax.problem.column import Column
from cwcf_jax.problem.numerals import Numeral
from cwcf_jax.problem.text import MISSING_NUMBER, fits_float32, key

NUMBER, DATE, DURATION = "number", "date", "duration"


class Unreadable(Exception):
    """A value that its column cannot take. The message goes on from "the value is X, "."""


class Ambiguous(Unreadable):
    """A value that needs a decimal mark, or an order of day and month."""


@dataclasses.dataclass(frozen=True)
class Quantity(Column):
    """How a column's values are written. The default is a plain number of which nothing more is known.

    Attributes:
      kind: `number`, `date` (in days since 1970) or `duration` (in seconds).
      convention: the decimal mark, or `day_first` or `month_first`. It settles values that could be read both ways.
      unit: the unit, currency or percent sign of the training table. Percentages are read as fractions.
      bare_divisor: in a column of percentages, 100 if a bare 45 meant 45 %, and 1 if a bare 0.45 did.
      below: the most that a result such as `<0.1` is read as, where the table had lower measurements.
      above: the least that one such as `>5000` is read as, where the table had higher ones.
      fences: a value outside them, before the offset, is far from the `range`.
    """

    name = "quantities"

    kind: str = NUMBER
    convention: str | None = None
    unit: str | None = None
    bare_divisor: float | None = None
    below: float | None = None
    above: float | None = None
    offset: float = 0.0
    range: tuple[float, float] | None = None
    fences: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.kind not in (NUMBER, DATE, DURATION) or not math.isfinite(self.offset):
            raise ValueError(f"a column cannot be of the kind {self.kind!r} with the offset {self.offset!r}")

    @property
    def is_bare(self) -> bool:
        """Whether a float stands for itself."""
        return self.kind == NUMBER and self.unit != "%" and not self.offset

    def encode(self, name: str, raw: Any, marks: tuple[str, ...]) -> float:
        if key(raw) in MISSING_NUMBER:
            return math.nan
        reading, numeral = self, self.parse(raw)
        if numeral.is_ambiguous and self.convention is None:
            # Format 1 stored no reading, and took every point for a decimal one.
            is_point = "," not in str(raw) if self == PLAIN else self.assumes_point(str(raw), numeral)
            reading = dataclasses.replace(self, convention="." if is_point else None)
        try:
            value = reading.value(numeral)
        except Ambiguous as fault:
            raise CwcfError(f"the value of {name!r} is {raw!r}, {fault}; write it so") from None
        except Unreadable as fault:
            if any(map(fits_float32, numeral.values.values())):
                raise CwcfError(f"the value of {name!r} is {raw!r}, {fault}") from None
            wanted = "finite number" if self.kind == NUMBER else self.kind
            raise CwcfError(f"the value of {name!r} must be a {wanted} or blank, not {raw!r}") from None
        return math.nan if value in gap_values(self.kind, marks) else value - self.offset

    def are_strange(self, values: Any) -> Any:
        low, high = self.fences or (-math.inf, math.inf)
        return (values + self.offset < low) | (values + self.offset > high)

    def doubt(self, raw: Any, value: float) -> tuple[str | float, str]:
        assert self.range
        low, high = self.range
        end = low if value + self.offset < low else high
        nearest = end if self.kind == NUMBER and self.unit != "%" else self.text(end)
        return nearest, f"far outside the training range of {self.text(low)} to {self.text(high)}"

    def shown(self, value: float, slack: float = 0.0) -> str | None:
        is_number = not math.isfinite(value) or (self.is_bare and not self.unit)
        return None if is_number else self.text(float(value) + self.offset)

    def parse(self, raw: Any) -> Numeral:
        """Returns what a raw value says, under each convention that fits it."""
        if self.kind == DATE:
            return Numeral(times.days(str(raw)))
        if self.kind == DURATION:
            return _certain(times.seconds(str(raw)))
        if not isinstance(raw, str | np.datetime64 | np.timedelta64):
            try:
                return _certain(float(raw))
            except (TypeError, ValueError, OverflowError):
                pass
        numeral = numerals.parse(str(raw))
        if self.unit in times.SECONDS and (not numeral.values or numeral.unit not in (None, self.unit)):
            seconds = times.seconds(str(raw))
            return numeral if seconds is None else _certain(seconds / times.SECONDS[self.unit])
        return numeral

    def value(self, numeral: Numeral) -> float:
        """Returns the value on the column's scale, before the offset, or raises `Unreadable`."""
        if not numeral.values:
            raise Unreadable(f"which is no {self.kind}")
        if numeral.unit not in (None, self.unit):
            if self.unit and numerals.is_currency(self.unit) and numerals.is_currency(numeral.unit):
                raise Unreadable(f"so the column mixes the currencies {self.unit!r} and {numeral.unit!r}")
            if self.unit:
                raise Unreadable(f"so the column mixes the units {self.unit!r} and {numeral.unit!r}")
            if numerals.is_measure(numeral.unit):
                raise Unreadable("which is no number, or has a unit that the rest of the column lacks")
        if numeral.is_ambiguous and self.convention is None:
            raise Ambiguous("which could be " + " or ".join(map(self._plain_text, numeral.values.values())))
        value = numeral.values.get(self.convention or "", next(iter(numeral.values.values())))
        if value and (numeral.unit == "%") != (self.unit == "%"):
            value = self._rescaled(value)
        if numeral.bound == "<":
            value = min(just_below(value), math.inf if self.below is None else self.below)
        elif numeral.bound == ">":
            value = max(just_above(value), -math.inf if self.above is None else self.above)
        if not fits_float32(value):
            raise Unreadable("too large to be a value")
        return value

    def assumes_point(self, cell: str, numeral: Numeral) -> bool:
        """Whether `1.200` is 1.2 where nothing shows the decimal mark. `1.200 €` is as likely to be 1200."""
        is_open = numerals.is_currency(numeral.unit) and numeral.unit not in numerals.POINT_CURRENCIES
        return self.kind == NUMBER and "," not in cell and not is_open

    def text(self, value: float) -> str:
        """Returns a value, before the offset, as a user would write it."""
        if self.unit == "%":
            return f"{100 * value:.6g}%"
        return self._plain_text(value) + (f" {self.unit}" if self.unit else "")

    def _plain_text(self, value: float) -> str:
        error = 1e-6 * (self.range[1] - self.range[0]) if self.range else 0  # of a value that has been a float32
        if self.kind == DATE:
            return times.date_text(value, error)
        if self.kind == DURATION:
            return times.duration_text(value)
        if self.offset:
            return f"{round(value, -math.ceil(math.log10(error))) if error else value:.15g}"
        return f"{value:.6g}"

    def _rescaled(self, value: float) -> float:
        """Reads a percentage in a column of bare numbers, or the reverse, on the one scale that suits the column."""
        if self.bare_divisor:
            return value / self.bare_divisor
        if self.range is None:
            return value
        fitting = fitting_divisors([value], (1, 100 if self.unit else 0.01), self.range)
        if len(fitting) == 1:
            return value / fitting[0]
        if self.unit:
            raise Unreadable(f"which could be {value:g}% or {100 * value:g}%; write it with its percent sign")
        raise Unreadable(f"which could be {value:g} or {100 * value:g}; write it without the percent sign")


PLAIN = Quantity()


@functools.lru_cache(maxsize=64)
def gap_values(kind: str, marks: tuple[str, ...]) -> list[float]:
    """Returns the values of the user's marks for a gap, which are gaps however they are spelled."""
    exact = [one for one in map(Quantity(kind).parse, marks) if not (one.bound or numerals.is_measure(one.unit))]
    return [value for one in exact for value in one.values.values()]


def fitting_divisors(
    values: Collection[float], divisors: Collection[float], span: tuple[float, float], factor: float = 2
) -> list[float]:
    """Returns the divisors that bring all values within a factor of the span."""
    low, high = min(span[0] / factor, span[0] * factor), max(span[1] / factor, span[1] * factor)
    return [divisor for divisor in divisors if low <= min(values) / divisor and max(values) / divisor <= high]


def just_below(limit: float) -> float:
    """Returns the stand-in for a result below a detection limit: half the limit, as is the custom."""
    return limit - (abs(limit) or 1) / 2


def just_above(limit: float) -> float:
    """Returns the stand-in for a result above a limit: a tenth more."""
    return limit + (abs(limit) or 1) / 10


def _certain(value: float | None) -> Numeral:
    return Numeral({} if value is None else dict.fromkeys(".,", value))
