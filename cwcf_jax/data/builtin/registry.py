"""Every value of --dataset."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cwcf_jax.data.builtin import cube, images, physionet, priced, uci
from cwcf_jax.data.builtin.store import Store
from cwcf_jax.data.dataset import Table, shuffled
from cwcf_jax.errors import CwcfError
from cwcf_jax.settings import Settings, setting

# Each takes a store, and any of its own options that were given.
DATASETS: dict[str, Callable[..., Table]] = {
    "cifar": images.cifar,
    "cifar2": functools.partial(images.cifar, binary=True),
    "cube": lambda store, **options: cube.cube(**options),
    "forest": uci.forest,
    "forest2": functools.partial(uci.forest, binary=True),
    "heart": priced.heart,
    "miniboone": uci.miniboone,
    "mnist": images.mnist,
    "physionet": physionet.physionet,
    "spam": priced.spam,
    "thyroid": priced.thyroid,
    "wine": lambda store: uci.wine(),
    "yeast": uci.yeast,
}
OWNERS = {"task": "physionet", "cube_columns": "cube", "cube_sigma": "cube", "cube_twins": "cube"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatasetConfig(Settings):
    dataset: str | None = setting("A named data set, in place of --data.", None, choices=DATASETS)
    task: str | None = setting("For physionet: what to predict. Default: mortality.", None, choices=physionet.TASKS)
    cube_columns: int | None = setting(
        "For cube: its width. Default: 20, or 100 with twins.", None, at_least=cube.INFORMATIVE, at_most=10_000
    )
    cube_sigma: float | None = setting("For cube: σ, the noise on a bit. Default: 0.3.", None, at_least=0, at_most=100)
    cube_twins: bool | None = setting("For cube: a second set of informative columns, and unequal prices.", None)
    train_rows: int | None = setting("Train on only so many of a named data set's rows.", None, at_least=20)
    held_out_rows: int | None = setting(
        "Validate, and test, on only so many of a named data set's rows.", None, at_least=20
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self._options():
            if self.dataset != OWNERS[name]:
                raise CwcfError(f"--{name} is for --dataset={OWNERS[name]}")
        for name in ("train_rows", "held_out_rows"):
            if getattr(self, name) and not self.dataset:
                raise CwcfError(f"--{name} is for --dataset")

    def named_table(self, store: Store) -> Table:
        table = DATASETS[str(self.dataset)](store, **self._options())
        kept = {
            name: _sample(rows, self.train_rows if name == "train" else self.held_out_rows)
            for name, rows in table.split_rows.items()
        }
        return dataclasses.replace(table, split_rows=kept)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OWNERS if getattr(self, name) is not None}


def _sample(rows: np.ndarray, most: int | None) -> np.ndarray:
    """The same rows in every run. Not the first ones, since a published split may be sorted."""
    return rows if most is None else rows[np.sort(shuffled(len(rows), 0)[:most])]
