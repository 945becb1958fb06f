"""From raw values to network inputs."""

import dataclasses
from typing import Self

import numpy as np

SCALINGS = ("robust", "standard")
LARGEST = 1e12  # of a scaled value, so that even its square stays finite
BEND = 5.0  # deviations from the mean, beyond which a column with outliers is compressed
FENCE = 10  # times the range of the middle four fifths of a column, beyond which a value is an outlier
SAMPLE_ROWS = 20_000
LEAST_SHARED = 5  # rows that must have a value before a policy may hold it exactly


@dataclasses.dataclass(frozen=True, eq=False)
class Scaling:
    """Standardises each column. Where outliers would flatten one, it is fitted without them and compresses them.

    The compression keeps the order of values, so trees and quantiles lose nothing.
    """

    mean: np.ndarray  # [columns]
    deviation: np.ndarray  # [columns]
    compressed: np.ndarray | None = None  # [columns], boolean; None if no column is

    @classmethod
    def fit(cls, rows: np.ndarray, *, pooled: bool = False, robust: bool = False) -> Self:
        """Takes the mean and sample deviation of each column or, if `pooled`, of all columns as one."""
        # Column by column, since a float64 copy of a large table would double the run's peak memory.
        moments, compressed = np.zeros((3, rows.shape[1])), np.zeros(rows.shape[1], bool)
        is_revealing = np.zeros(rows.shape[1], bool)
        for number, column in enumerate(rows.T):
            known = column[~np.isnan(column)].astype(np.float64)
            if known.size and robust and not pooled and 0 < 2 * (inliers := _inliers(known)).std() < known.std():
                known, compressed[number] = inliers, True
            if known.size:
                moments[:, number] = known.size, known.mean(), known.var() * known.size
                is_revealing[number] = not pooled and _moments_reveal_a_row(known)
        count, mean, squares = moments
        if pooled:
            grand_mean = np.average(mean, weights=count)
            squares = np.full_like(mean, np.sum(squares + count * (mean - grand_mean) ** 2))
            count, mean = np.full_like(mean, count.sum()), np.full_like(mean, grand_mean)
        deviation = np.sqrt(squares / np.maximum(count - 1, 1))
        deviation = np.where(deviation > 0, deviation, 1).astype(np.float32)
        for number in np.flatnonzero(is_revealing).tolist():
            mean[number], deviation[number] = _coarse(mean[number], deviation[number], count[number])
        return cls(mean.astype(np.float32), deviation, compressed if compressed.any() else None)

    def exact_in(self, columns: np.ndarray) -> Self:
        """Returns the scaling with the `columns` in a mask only divided by a power of two, which rounds nothing."""
        if not columns.any():
            return self
        size = np.exp2(np.round(np.log2(np.hypot(self.mean, self.deviation))))
        compressed = None if self.compressed is None else self.compressed & ~columns
        return type(self)(
            np.where(columns, np.float32(0), self.mean),
            np.where(columns, size, self.deviation).astype(np.float32),
            compressed if compressed is not None and compressed.any() else None,
        )

    def apply(self, raw: np.ndarray, columns: slice | list[int] = slice(None)) -> np.ndarray:
        """Scales [..., columns], which are all columns unless their positions are given."""
        with np.errstate(over="ignore"):
            scaled = np.subtract(raw, self.mean[columns], dtype=np.float32)
            scaled /= self.deviation[columns]
        np.maximum(np.minimum(scaled, LARGEST, out=scaled), -LARGEST, out=scaled)
        if self.compressed is not None:
            part = scaled[..., self.compressed[columns]]
            excess = np.log1p(np.log1p(np.maximum(np.abs(part) - BEND, 0)))
            scaled[..., self.compressed[columns]] = np.clip(part, -BEND, BEND) + np.sign(part) * excess
        return np.asarray(scaled)

    def apply_to_one(self, raw: float, column: int) -> np.float32:
        """The same for one value, in fewer calls if it is an ordinary one."""
        mean, deviation = self.mean[column], self.deviation[column]
        if abs(raw) < LARGEST and abs(shifted := float(np.float32(raw) - np.float32(mean))) < BEND * float(deviation):
            return np.float32(shifted / float(deviation))
        return np.float32(self.apply(np.array([raw], np.float32), [column])[0])

    def invert(self, scaled: np.ndarray, columns: slice | list[int] = slice(None)) -> np.ndarray:
        """Returns the raw values, up to rounding."""
        scaled = scaled.astype(np.float64)
        if self.compressed is not None:
            excess = np.where(self.compressed[columns], np.maximum(np.abs(scaled) - BEND, 0), 0)
            scaled = scaled + np.sign(scaled) * (np.expm1(np.expm1(excess)) - excess)
        return np.asarray(self.mean[columns] + scaled * self.deviation[columns])


def _moments_reveal_a_row(known: np.ndarray) -> bool:
    """Whether so few rows have a rare value that the mean and the deviation could be solved for them."""
    counts = np.unique(known, return_counts=True)[1]
    return bool(0 < counts[counts < LEAST_SHARED].sum() < LEAST_SHARED)


def _coarse(mean: float, deviation: float, count: float) -> tuple[float, float]:
    """Returns the mean and deviation of `count` values to a few bits or, of very few values, only their magnitude."""
    if count < LEAST_SHARED:
        return 0.0, 2 ** np.floor(np.log2(max(abs(mean), deviation)))
    step = 2 ** np.floor(np.log2(float(deviation))) / 8
    return np.round(mean / step) * step, np.round(deviation / step) * step


def _inliers(known: np.ndarray) -> np.ndarray:
    """Returns the values within the fences.

    The range is that of the rows or of the distinct values, whichever is narrower but not empty. The first serves
    where outliers are few but all different, and the second where one code such as 999999 fills many rows.
    """
    sample = known[:: -(-len(known) // SAMPLE_ROWS)]
    ranges = [np.quantile(values, [0.1, 0.9], method="nearest") for values in (sample, np.unique(sample))]
    low, high = min((ends for ends in ranges if ends[1] > ends[0]), key=np.ptp, default=(-np.inf, np.inf))
    return np.asarray(known[(known >= low - FENCE * (high - low)) & (known <= high + FENCE * (high - low))])
