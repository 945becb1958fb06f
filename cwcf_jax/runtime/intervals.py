"""Intervals around numbers, by split conformal prediction. `training/intervals.py` calibrates them.

A belief states the mean distance to the truth below and above its value. The interval reaches a factor times as far
on each side, and the factor is a step function of the sum of the two distances.
"""

import bisect
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cwcf_jax.problem.constraints import Array
from cwcf_jax.problem.numbers import Estimates, Numbers
from cwcf_jax.problem.scores import Record, Score

LEAST_DISTANCE = 1e-9  # in standard units, so that an error always has a finite ratio to it


class Bins(NamedTuple):
    """One number's factors. A case is in the first bin whose edge its `below + above` does not pass."""

    edges: tuple[float, ...]
    factors: tuple[float, ...]  # one more than the edges, or none if the rows were too few

    def at(self, widths: np.ndarray) -> np.ndarray:
        return np.array(self.factors or (math.inf,))[np.searchsorted(self.edges, widths)]


UNBOUNDED = Bins((), ())
Factors = tuple[Bins, ...]  # for each number


class Calibration(NamedTuple):
    lambda_: float
    usual: Factors  # for a case that ended by itself, under the terms of training
    cautious: Factors  # for any other


@dataclasses.dataclass(frozen=True)
class Intervals:
    """A policy's factors at rising values of λ. Between two of them, they are interpolated."""

    calibrations: tuple[Calibration, ...]
    rows: int  # on which those at the chosen λ rest, as if of equal weight

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        def factors(numbers: list[Any]) -> Factors:
            return tuple(Bins(tuple(edges), tuple(values)) for edges, values in numbers)

        return cls(
            tuple(Calibration(value, *map(factors, both)) for value, *both in stored["calibrations"]), stored["rows"]
        )

    def at(self, lambda_: float, cautious: bool = False) -> Factors:
        after = bisect.bisect_right(self.calibrations, lambda_ * (1 + 1e-6), key=lambda one: one.lambda_)
        low = self.calibrations[max(after - 1, 0)]
        high = self.calibrations[min(after, len(self.calibrations) - 1)]
        ends = (low.cautious, high.cautious) if cautious else (low.usual, high.usual)
        if low is high or lambda_ <= low.lambda_ * (1 + 1e-6):
            return ends[0]
        share = (lambda_ - low.lambda_) / (high.lambda_ - low.lambda_)
        return combined(ends, lambda pair: (1 - share) * pair[0] + share * pair[1])


def combined(parts: Sequence[Factors], combine: Callable[[np.ndarray], np.ndarray]) -> Factors:
    """Returns the factors that `combine` makes of those [parts, bins] that several have at the same widths."""

    def of_number(own: Sequence[Bins]) -> Bins:
        if UNBOUNDED in own:
            return UNBOUNDED
        edges = np.unique([edge for bins in own for edge in bins.edges])
        factors = combine(np.stack([bins.at(np.append(edges, math.inf)) for bins in own]))
        changes = factors[1:] != factors[:-1]
        return Bins(tuple(edges[changes].tolist()), tuple(factors[np.append(changes, True)].tolist()))

    return tuple(map(of_number, zip(*parts, strict=True)))


def ends(target: Numbers, factors: Factors, belief: Array) -> tuple[Array, Array]:
    """Returns the low and the high end, each [cases, numbers] in standard units. It can be traced."""
    xp, (value, _, below, above) = belief.__array_namespace__(), Estimates.of(belief)
    edges, firsts, flat = _tables(factors)
    passed = ((below + above)[..., None] > edges.astype(belief.dtype)).sum(axis=-1)
    factor = xp.asarray(flat.astype(belief.dtype))[passed + firsts]
    low = value - factor * xp.maximum(below, LEAST_DISTANCE)
    high = value + factor * xp.maximum(above, LEAST_DISTANCE)
    least, most = target.bounds[:, None].astype(belief.dtype)
    return xp.minimum(xp.maximum(low, least), most), xp.maximum(xp.minimum(high, most), least)


@functools.lru_cache(maxsize=64)
def _tables(factors: Factors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the edges [1, numbers, most], the place [1, numbers] of each number's first factor, and all factors."""
    edges = np.full((1, len(factors), max(1, *(len(bins.edges) for bins in factors))), math.inf)
    for number, bins in enumerate(factors):
        edges[0, number, : len(bins.edges)] = bins.edges
    each = [bins.factors or (math.inf,) for bins in factors]
    return edges, np.cumsum([[0, *map(len, each[:-1])]], axis=1), np.concatenate(each)


def scores(target: Numbers, record: Record, low: np.ndarray, high: np.ndarray) -> Score:
    """Returns the share of the labels that the intervals hold, and their mean width in the label's unit if finite.

    Of several numbers, keys end in `:name`, and `coverage` itself is their mean.
    """
    held = (low <= record.labels) & (record.labels <= high)
    found = {"coverage": record.mean(held.mean(axis=1))}
    for name, holds, widths in zip(target.names, held.T, (target.decode(high) - target.decode(low)).T, strict=True):
        suffix = f":{name}" * (len(target.names) > 1)
        found["coverage" + suffix] = record.mean(holds)
        found |= {"interval_width" + suffix: record.mean(widths)} if np.isfinite(widths).all() else {}
    return found
