"""Numbers, one or several at once, under squared or absolute errors."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem.constraints import Array
from cwcf_jax.problem.scaling import LEAST_SHARED
from cwcf_jax.problem.scores import Record, Score
from cwcf_jax.problem.target import Detach, Estimate

NUMBER_LOSSES = ("squared", "absolute")
LOG_RANGE = 14.0  # of a risk or a spread, either way
SPREAD_WEIGHT = 0.03  # of the spreads in the training loss, which should hardly disturb the value
MOST_SURPRISE = 8.0  # in spreads, beyond which an error pulls no harder on its spread


class Estimates(NamedTuple):
    """The parts of a belief about numbers, each [..., numbers] in standard units."""

    value: Array  # the mean or, under absolute errors, the median
    risk: Array  # the expected loss of that value
    below: Array  # the mean distance to the truth, where that lies below the value
    above: Array

    @classmethod
    def of(cls, belief: Array) -> Self:
        count = belief.shape[-1] // 4
        return cls(*(belief[..., part * count : (part + 1) * count] for part in range(4)))

    def joined(self) -> Array:
        return self.value.__array_namespace__().concat(list(self), axis=-1)


@dataclasses.dataclass(frozen=True)
class Numbers(Estimate):
    """Labels and predictions are [cases, numbers] in standard units, in which the best constant is 0 and loses 1.

    A belief is its `Estimates`, joined. The loss of several numbers is their mean.

    Attributes:
      names: of the label's columns.
      centres: the best constants on the training rows, in the labels' own units.
      scales: one standard unit, in the same.
      lows: a bound that no answer passes, or None: 0 if no label was negative, or a least value that many rows share.
      highs: the same from above.
    """

    name = "numbers"

    names: tuple[str, ...]
    centres: tuple[float, ...]
    scales: tuple[float, ...]
    lows: tuple[float | None, ...]
    highs: tuple[float | None, ...]
    loss: str = "squared"

    @classmethod
    def fitted(cls, names: Sequence[str], loss: str, labels: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Takes the units from the training rows' finite `labels` [rows, numbers]."""
        weights = np.ones(len(labels)) if weights is None else weights
        fields = [_units(name, loss, column, weights) for name, column in zip(names, labels.T, strict=True)]
        centres, scales, lows, highs = zip(*fields, strict=True)
        return cls(tuple(names), centres, scales, lows, highs, loss)

    def __str__(self) -> str:
        return "a number" if len(self.names) == 1 else f"{len(self.names)} numbers"

    @property
    def head_size(self) -> int:
        return 4 * len(self.names)

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        """[2, numbers] in standard units, infinite where there is none."""
        return self.encode(self._own_bounds)

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray((labels - np.array(self.centres)) / self.scales, np.float32)

    def decode(self, standard: np.ndarray) -> np.ndarray:
        """Returns [..., numbers] in the labels' own units, within their bounds."""
        own = np.array(self.centres) + standard.astype(np.float64) * self.scales
        own = np.where(standard <= self.bounds[0], self._own_bounds[0], own)
        return np.where(standard >= self.bounds[1], self._own_bounds[1], own)

    def prior(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        weights = (np.ones(len(labels)) if weights is None else weights)[:, None] + 1e-30
        sides = (np.average(abs(labels), 0, weights * (side + 1e-30)) + 1e-6 for side in (labels < 0, labels > 0))
        risk = np.average(self._each_loss(labels), 0, np.broadcast_to(weights, labels.shape))
        return np.asarray(Estimates(np.zeros(len(self.names)), risk, *sides).joined())

    def belief(self, logits: Array) -> Array:
        """A head gives the value, and the logarithms of the rest."""
        xp, (value, *rest) = logits.__array_namespace__(), Estimates.of(logits)
        low, high = (bound.reshape(*[1] * (value.ndim - 1), -1) for bound in self.bounds)
        sizes = (xp.exp(xp.minimum(xp.maximum(part, -LOG_RANGE), LOG_RANGE)) for part in rest)
        return Estimates(xp.minimum(xp.maximum(value, low), high), *sizes).joined()

    def logits(self, belief: np.ndarray) -> np.ndarray:
        value, *rest = Estimates.of(belief)
        return np.asarray(Estimates(value, *(np.log(np.maximum(part, 1e-30)) for part in rest)).joined())

    def risks(self, belief: Array) -> Array:
        return Estimates.of(belief).risk.sum(axis=-1, keepdims=True) / len(self.names)

    def prediction(self, ending: np.ndarray, belief: np.ndarray) -> np.ndarray:
        return np.array(Estimates.of(belief).value)

    def answers(self, prediction: np.ndarray, belief: np.ndarray | None = None) -> list[Any]:
        """Returns for each case a number or, of several, a dict by name."""
        rows = self.decode(prediction).tolist()
        return [row[0] if len(row) == 1 else dict(zip(self.names, row, strict=True)) for row in rows]

    def losses(self, belief: Array, labels: Array) -> Array:
        return self._each_loss(labels - Estimates.of(belief).value).mean(axis=-1)

    def regret(self, belief: Array, better: Array) -> Array:
        """Under absolute errors it is approximate, and right for shifts that are large beside the risk."""
        shift, risk = Estimates.of(belief).value - Estimates.of(better).value, Estimates.of(better).risk
        return (shift**2 if self.loss == "squared" else (risk**2 + shift**2) ** 0.5 - risk).mean(axis=-1)

    def training_loss(self, logits: Array, labels: Array, detach: Detach) -> Array:
        """Returns the value's own loss, and two that are least at the mean of its errors and of each side's."""
        xp, raw, stated = logits.__array_namespace__(), Estimates.of(logits), Estimates.of(detach(self.belief(logits)))
        error = labels - stated.value
        # A value beyond the bound at which its label lies is right, so it is not pulled back.
        own = self._each_loss(xp.where(error == 0, 0, labels - raw.value))
        risk = (stated.risk - self._each_loss(error)) / xp.maximum(stated.risk, 1) * raw.risk
        log_spread = xp.where(error > 0, raw.above, raw.below)
        surprise = xp.minimum(abs(error) / xp.where(error > 0, stated.above, stated.below), MOST_SURPRISE)
        spread = xp.where((log_spread < -LOG_RANGE / 2) & (surprise < 1), 0, 1 - surprise) * log_spread
        others = risk / 2 + SPREAD_WEIGHT * spread  # Only their gradients mean anything.
        return (own + others - detach(others)).mean(axis=-1)

    def scores(self, record: Record, full: bool) -> Score:
        """Returns the mean R², and the errors in each number's own unit. Of several, keys end in `:name`."""
        found, explained = Score(), []
        for name, scale, truth, value in zip(
            self.names, self.scales, record.labels.T, record.prediction.T, strict=True
        ):
            errors = value.astype(np.float64) - truth
            variance = record.mean((truth - record.mean(truth)) ** 2)
            explained.append(1 - record.mean(errors**2) / variance if variance > 1e-12 else 0.0)
            own = {
                "rmse": scale * math.sqrt(record.mean(errors**2)),
                "mae": scale * record.mean(abs(errors)),
                "bias": scale * record.mean(errors),
                "r2": explained[-1],
            }
            keys = own if full else ["rmse" if self.loss == "squared" else "mae"]
            found |= {key + f":{name}" * (len(self.names) > 1): own[key] for key in keys}
        return found | {"r2": float(np.mean(explained))}

    def _each_loss(self, errors: Array) -> Array:
        return errors**2 if self.loss == "squared" else abs(errors)

    @property
    def _own_bounds(self) -> np.ndarray:
        lows = [-math.inf if low is None else low for low in self.lows]
        return np.array([lows, [math.inf if high is None else high for high in self.highs]])


def _units(name: str, loss: str, column: np.ndarray, weights: np.ndarray) -> tuple[Any, ...]:
    """Returns one label's centre, scale and bounds. None of them is a value that only a few rows have."""
    counted = column[weights > 0]
    if not np.ptp(counted):
        raise CwcfError(f"the label {name!r} is {counted[0]:g} in every training row, so there is nothing to learn")
    if loss == "squared":
        centre = np.average(column, weights=weights)
        scale = math.sqrt(np.average((column - centre) ** 2, weights=weights))
    else:
        order = np.argsort(column)
        centre = column[order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]]
        scale = np.average(abs(column - centre), weights=weights)
        if np.count_nonzero(column == centre) < LEAST_SHARED:
            step = 2.0 ** math.floor(math.log2(scale) - 7)
            centre = round(centre / step) * step
    ends = float(counted.min()), float(counted.max())
    low, high = (end if np.count_nonzero(counted == end) >= LEAST_SHARED else None for end in ends)
    low = 0.0 if low is None and counted.min() >= 0 else low
    return float(centre), float(scale), low, high
