"""Keeping single rows' values out of what is meant to be shared: the policy, and a run's warnings."""

import math
from typing import NamedTuple, Self

import numpy as np

LEAST_GROUPS = 20  # Fewer groups are sites or years, and not individuals.
_ROUND = (1, 2, 5, 10)


class Holders(NamedTuple):
    """Counts the individuals that have a value. A policy may hold it if there are at least `least`.

    Attributes:
      groups: [rows]. Rows with one number are one individual. Without it, each row is one.
    """

    least: int = 1
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, least: int, groups: np.ndarray | None) -> Self:
        return cls(least, groups if groups is not None and len(np.unique(groups)) >= LEAST_GROUPS else None)

    def take(self, rows: np.ndarray) -> Self:
        return self if self.groups is None else self._replace(groups=self.groups[rows])

    def are_enough(self, has_value: np.ndarray) -> bool:
        """Whether the rows of the mask `has_value` are enough individuals."""
        count = np.count_nonzero(has_value) if self.groups is None else len(np.unique(self.groups[has_value]))
        return bool(count >= self.least)

    def common(self, index: np.ndarray, size: int) -> np.ndarray:
        """Returns a mask of the `size` categories that enough individuals have. `index` [rows] has −1 for a gap."""
        held = index[index >= 0]
        if self.groups is not None:
            held = np.unique(self.groups[index >= 0].astype(np.int64) * size + held) % size
        return np.bincount(held, minlength=size) >= self.least


ANY = Holders()  # lets a policy hold any value


def rounded(value: float, upwards: bool) -> float:
    """Returns the next of 0, ±1, ±2 and ±5 times a power of ten, above or below the value."""
    if not value:
        return 0.0
    exponent = math.floor(math.log10(abs(value)))
    marks = [math.copysign(float(f"{digits}e{exponent}"), value) for digits in _ROUND]
    beyond = [mark for mark in marks if (mark >= value if upwards else mark <= value)]
    return min(beyond, key=lambda mark: abs(mark - value), default=value)


class Quoting(str):
    """A warning that quotes cells, for the console. `shared` says the same without them."""

    shared: str

    def __new__(cls, warning: str, shared: str = "") -> Self:
        made = super().__new__(cls, warning)
        made.shared = shared
        return made


def shared(warning: str) -> str:
    """Returns the form of a warning that may stand in a result or a report."""
    return warning.shared if isinstance(warning, Quoting) else warning
