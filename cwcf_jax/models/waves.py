"""Sines and cosines of the bought values, from which a network learns a fine boundary far sooner."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from cwcf_jax.problem.rules import Array, Rules

FINE_VALUES = 64  # the fewest distinct values of a column that gets waves
HIGHEST_FREQUENCY = 16  # radians per standard deviation


def fine_columns(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values[:10_000], axis=0)
    return np.flatnonzero((np.diff(ordered, axis=0) > 0).sum(axis=0) + 1 >= FINE_VALUES)


class Waves(NamedTuple):
    """Tuples, so that a Flax module can hold it."""

    columns: tuple[int, ...] = ()
    masks: tuple[int, ...] = ()  # for each of them, the input that says whether it has been bought
    frequencies: tuple[float, ...] = ()

    @classmethod
    def of(cls, rules: Rules, values: np.ndarray, count: int) -> Self:
        if not count:
            return cls()
        columns = fine_columns(values)
        masks = values.shape[1] + rules.test_of_column[columns]
        return cls(*(tuple(part.tolist()) for part in (columns, masks, np.geomspace(1, HIGHEST_FREQUENCY, count))))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(tuple(arrays[f"wave_{name}"].tolist()) for name in cls._fields if "wave_columns" in arrays))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"wave_{name}": np.array(part) for name, part in self._asdict().items() if self.size}

    @property
    def size(self) -> int:
        return 2 * len(self.columns) * len(self.frequencies)

    def widen(self, features: Array) -> Array:
        """Appends all sines and then all cosines to [cases, observation_size], column by column; 0 if not bought."""
        if not self.size:
            return features
        xp, flat = features.__array_namespace__(), (len(features), self.size // 2)
        angles = features[:, np.array(self.columns), None] * np.array(self.frequencies, np.float32)[None, None]
        cosines = xp.cos(angles) * features[:, np.array(self.masks), None]
        return xp.concat([features, xp.sin(angles).reshape(flat), cosines.reshape(flat)], axis=1)


NO_WAVES = Waves()
