"""From raw values to network inputs."""

import dataclasses
from typing import Self

import numpy as np

LARGEST = 1e12  # of a scaled value, so that even its square stays finite


@dataclasses.dataclass(frozen=True, eq=False)
class Scaling:
    mean: np.ndarray  # [columns]
    deviation: np.ndarray  # [columns]

    @classmethod
    def fit(cls, rows: np.ndarray, *, pooled: bool = False) -> Self:
        """The mean and sample deviation of each column or, if `pooled`, of all columns as one."""
        # Column by column, since a float64 copy of a large table would double the run's peak memory.
        moments = np.zeros((3, rows.shape[1]))
        for number, column in enumerate(rows.T):
            known = column[~np.isnan(column)].astype(np.float64)
            if known.size:
                moments[:, number] = known.size, known.mean(), known.var() * known.size
        count, mean, squares = moments
        if pooled:
            grand_mean = np.average(mean, weights=count)
            squares = np.full_like(mean, np.sum(squares + count * (mean - grand_mean) ** 2))
            count, mean = np.full_like(mean, count.sum()), np.full_like(mean, grand_mean)
        deviation = np.sqrt(squares / np.maximum(count - 1, 1))
        return cls(mean.astype(np.float32), np.where(deviation > 0, deviation, 1).astype(np.float32))

    def apply(self, raw: np.ndarray, columns: slice | list[int] = slice(None)) -> np.ndarray:
        """Scales [..., columns], which are all columns unless their positions are given."""
        with np.errstate(over="ignore"):
            scaled = np.subtract(raw, self.mean[columns], dtype=np.float32)
            scaled /= self.deviation[columns]
        return np.asarray(np.clip(scaled, -LARGEST, LARGEST, out=scaled))
