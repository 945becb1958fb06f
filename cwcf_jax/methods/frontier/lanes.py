"""How an update's environments, its lanes, are shared out among folds and members.

Lane i draws rows of fold i mod `folds`, and is played by member i mod `members`. Member m learns from every lane
but those of fold m. So a row's targets come from a member that has never seen it.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from chex import Array

from cwcf_jax.methods import Split, assign_folds, by_weight
from cwcf_jax.methods.frontier import padding
from cwcf_jax.methods.frontier.config import FrontierConfig

SLOTS_PER_ROW = 16  # in the table that rows are drawn from, where they have weights
MOST_SLOTS = 2**23
PREFIX_SHARE = 0.4  # the most of the episodes that replay a logged case


class RowSampler(NamedTuple):
    """The rows that lanes draw from."""

    rows: Array  # [folds, slots]
    counts: Array  # [folds]: how many slots are filled
    script: Array | None  # [rows, steps]: a logged case's tests and then −1; −2 throughout for a whole row
    # [rows, tests], where tests were not all ordered: the factor on a row's weight once it has bought each. It is 0
    # for a result that the row lacks, and about 1 on average among the rows that have it.
    stand_in: Array | None = None

    @classmethod
    def of(cls, train: Split, prefixes: Split | None, count: int) -> Self:
        folds = assign_folds(train.labels, train.groups, count) if train.folds is None else train.folds
        weights, script = train.weights, None
        if prefixes is not None and prefixes.script is not None:
            weights = np.ones(len(train)) if weights is None else weights
            each = min(weights.mean(), PREFIX_SHARE / (1 - PREFIX_SHARE) * weights.sum() / len(prefixes))
            weights = np.append(weights, np.full(len(prefixes), each))
            folds = np.append(folds, assign_folds(prefixes.labels, None, count))
            script = np.pad(prefixes.script, ((0, 0), (0, 1)), constant_values=-1).astype(np.int32)
            script = np.pad(script, ((len(train), 0), (0, 0)), constant_values=-2)
        parts = [np.flatnonzero(folds == fold) for fold in range(count)]
        if weights is not None:
            slots = min(SLOTS_PER_ROW * len(folds), MOST_SLOTS) // count
            parts = [part[by_weight(weights[part], slots)] for part in parts]
        sizes = np.array([len(part) for part in parts], np.int32)
        stand_in = None
        if (chances := train.propensities) is not None:
            stand_in = np.where(chances > 0, (chances > 0).mean(axis=0) / np.maximum(chances, 1e-6), 0).astype(
                np.float32
            )
        slots = padding.row_count(int(sizes.max()), count)
        return cls(np.array([np.resize(part, slots) for part in parts], np.int32), sizes, script, stand_in)

    def draw(self, uniform: jax.Array) -> jax.Array:
        """Returns a row for each lane."""
        fold = np.arange(len(uniform)) % len(self.counts)
        return jnp.asarray(self.rows)[fold, below(uniform, jnp.asarray(self.counts)[fold])]


def below(uniform: jax.Array, count: Array) -> jax.Array:
    return jnp.minimum((uniform * count).astype(jnp.int32), count - 1)


def normal(uniform: jax.Array) -> jax.Array:
    return 2**0.5 * jax.lax.erf_inv(0.999998 * (2 * uniform - 1))


def to_players(array: jax.Array, members: int) -> jax.Array:
    """Turns [lanes, ...] into [members, the lanes that each plays, ...]."""
    return array.reshape(-1, members, *array.shape[1:]).swapaxes(0, 1)


def from_players(array: jax.Array) -> jax.Array:
    return array.swapaxes(0, 1).reshape(-1, *array.shape[2:])


def to_learners(array: jax.Array, config: FrontierConfig) -> jax.Array:
    """Turns [lanes, ...] into [members, the lanes that each learns from, ...]."""
    if config.folds == 1:
        return jnp.broadcast_to(array, (config.members, *array.shape))
    lanes = np.arange(len(array))
    return array[np.array([lanes[lanes % config.folds != member] for member in range(config.members)])]
