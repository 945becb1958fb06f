"""How `frontier`'s embeddings are trained: as cosine coefficients, not as values at the knots.

Higher frequencies are damped, so an embedding starts smooth and grows detail only where the rows insist.
"""

from typing import NamedTuple, Self

import jax
import numpy as np
from chex import Array

from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.models.frontier.network import FrontierNetwork, Sums

RAMP_END = 4.0  # deviations from the mean
FEW_ENTRIES = 9  # up to which one pass over a table is quicker than the products
MOST_SLICES = 66  # that are written out in a program; more would be slow to compile


class Basis(NamedTuple):
    """Turns coefficients into values at the knots."""

    cosines: Array  # [entries, entries]. A gap has a coefficient of its own.
    used: Array | None  # [entries, columns], unless all that `cosines` reads are used
    own: Array | None  # [entries, columns]: for a column of categories, the size of what each has to itself
    ramps: Array | None  # [entries, columns]: the values at the knots, which the last coefficient multiplies
    by_column: Array | None = None  # [entries, entries, columns]: all of that in one, for few entries

    @classmethod
    def of(
        cls, config: FrontierConfig, knots: np.ndarray, distinct: np.ndarray, is_nominal: np.ndarray, has_gaps: bool
    ) -> Self:
        order, entries = np.arange(config.bins + 1), config.bins + 1 + has_gaps
        cosines, waves = np.eye(entries, dtype=np.float32), np.cos(np.pi * np.outer(order, order) / config.bins)
        cosines[: len(order), : len(order)] = waves / np.maximum(order, 1)[None] ** config.smoothness
        # A column with two values needs two coefficients. More would only multiply its learning rate.
        used, own, ramps = np.ones((entries, len(knots)), np.float32), *np.zeros((2, entries, len(knots)), np.float32)
        used[: len(order)] = order[:, None] < np.maximum(distinct, 2)[None]
        own[: len(order), is_nominal], used[: len(order), is_nominal] = config.category_scale, 0
        if config.ramp and config.bins > 2:
            ramps[: len(order)] = config.ramp * np.clip(knots.T, -RAMP_END, RAMP_END) * (distinct > 2) * ~is_nominal
            cosines[:, config.bins], used[config.bins] = 0, 1
        if entries <= FEW_ENTRIES:
            by_column = cosines[:, :, None] * used[None] + np.eye(entries, dtype=np.float32)[:, :, None] * own[None]
            by_column[:, config.bins] += ramps
            return cls(cosines, None, None, None, by_column)
        masks = None if used.all() else used, own if is_nominal.any() else None
        return cls(cosines, *masks, ramps if config.ramp else None)

    def network(self, parameters: FrontierNetwork, bins: int) -> FrontierNetwork:
        def at_knots(table: Array) -> Array:
            xp, shape = table.__array_namespace__(), (*parameters.tables.deep.shape[:-1], -1)
            if self.by_column is not None:
                return (_mixed_by_column if xp is np else _traced_by_column)(self.by_column, table).reshape(shape)

            def mixed(matrix: Array, entries: Array) -> Array:
                flat = entries.reshape(*entries.shape[:2], -1)
                return (xp.broadcast_to(matrix, (len(table), *matrix.shape)) @ flat).reshape(table.shape)

            values = mixed(self.cosines, table if self.used is None else table * self.used[None, :, :, None])
            if self.own is not None:
                values += table * self.own[None, :, :, None]
            if self.ramps is not None:
                values += (_ramped if xp is np else _traced_ramped)(self.ramps, table[:, bins])
            return values.reshape(shape)

        return parameters._replace(tables=Sums(*map(at_knots, parameters.stacked().tables)))


def _mixed_by_column(matrices: Array, table: Array) -> Array:
    return sum(matrices[None, :, entry, :, None] * table[:, entry : entry + 1] for entry in range(len(matrices)))


_traced_by_column = jax.custom_vjp(_mixed_by_column)
_traced_by_column.defvjp(
    lambda matrices, table: (_mixed_by_column(matrices, table), matrices),
    lambda matrices, gradient: (None, _mixed_by_column(matrices.swapaxes(0, 1), gradient)),
)


def _ramped(ramps: Array, slopes: Array) -> Array:
    return ramps[None, :, :, None] * slopes[:, None]


def _gradient_of_slopes(ramps: Array, gradient: Array) -> tuple[None, Array]:
    """On a CPU, XLA adds up slices far sooner than it sums over a middle axis."""
    if len(ramps) > MOST_SLICES:
        return None, (ramps[None, :, :, None] * gradient).sum(axis=1)
    return None, sum(ramps[None, entry, :, None] * gradient[:, entry] for entry in range(len(ramps)))


_traced_ramped = jax.custom_vjp(_ramped)
_traced_ramped.defvjp(lambda ramps, slopes: (_ramped(ramps, slopes), ramps), _gradient_of_slopes)
