"""Every value of --dataset."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cwcf_jax.data.builtin import cube, gated, images, physionet, priced, uci
from cwcf_jax.data.builtin.store import Store
from cwcf_jax.data.dataset import SPLITS, Table, cut, shuffled
from cwcf_jax.errors import CwcfError
from cwcf_jax.settings import Settings, setting

# Each takes a store, and any of its own options that were given.
DATASETS: dict[str, Callable[..., Table]] = {
    "cifar": images.cifar,
    "cifar2": functools.partial(images.cifar, binary=True),
    "cube": lambda store, **options: cube.cube(**options),
    "cube_nm": lambda store, **options: gated.cube_nm(**options),
    "forest": uci.forest,
    "forest2": functools.partial(uci.forest, binary=True),
    "heart": priced.heart,
    "miniboone": uci.miniboone,
    "mnist": images.mnist,
    "physionet": physionet.physionet,
    "spam": priced.spam,
    "syn1": lambda store, **options: gated.syn(1, **options),
    "syn2": lambda store, **options: gated.syn(2, **options),
    "syn3": lambda store, **options: gated.syn(3, **options),
    "thyroid": priced.thyroid,
    "wine": lambda store: uci.wine(),
    "yeast": uci.yeast,
}
OWNERS = {"task": "physionet", "cube_nm_rows": "cube_nm"} | dict.fromkeys(
    ("cube_columns", "cube_sigma", "cube_twins"), "cube"
)
DRAWN_ANEW = ("cube_nm", "syn1", "syn2", "syn3")  # for each instance; the others are only split anew


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatasetConfig(Settings):
    dataset: str | None = setting("A named data set, in place of --data.", None, choices=DATASETS)
    task: str | None = setting("For physionet: what to predict. Default: mortality.", None, choices=physionet.TASKS)
    cube_columns: int | None = setting(
        "For cube: its width. Default: 20, or 100 with twins.", None, at_least=cube.INFORMATIVE, at_most=10_000
    )
    cube_sigma: float | None = setting("For cube: σ, the noise on a bit. Default: 0.3.", None, at_least=0, at_most=100)
    cube_twins: bool | None = setting("For cube: a second set of informative columns, and unequal prices.", None)
    cube_nm_rows: int | None = setting("For cube_nm: its rows. Default: 1,000.", None, at_least=200, at_most=1_000_000)
    instance: int | None = setting(
        "Another draw of cube_nm or syn1 to syn3, or a random 60/20/20 split of any other named data set.",
        None,
        at_least=0,
        at_most=2**32 - 1,
    )
    train_rows: int | None = setting("Train on only so many of a named data set's rows.", None, at_least=20)
    held_out_rows: int | None = setting(
        "Validate, and test, on only so many of a named data set's rows.", None, at_least=20
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self._options():
            if self.dataset != OWNERS[name]:
                raise CwcfError(f"--{name} is for --dataset={OWNERS[name]}")
        for name in ("instance", "train_rows", "held_out_rows"):
            if getattr(self, name) is not None and not self.dataset:
                raise CwcfError(f"--{name} is for --dataset")

    def named_table(self, store: Store) -> Table:
        drawn = {"instance": self.instance} if self.instance and self.dataset in DRAWN_ANEW else {}
        table = DATASETS[str(self.dataset)](store, **self._options(), **drawn)
        if self.instance is not None and self.dataset not in DRAWN_ANEW:
            table = _split_anew(table, self.instance)
        kept = {
            name: _sample(rows, self.train_rows if name == "train" else self.held_out_rows)
            for name, rows in table.split_rows.items()
        }
        return dataclasses.replace(table, split_rows=kept)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OWNERS if getattr(self, name) is not None}


def _split_anew(table: Table, seed: int) -> Table:
    """AFABench's split, of the rows that the usual splits hold."""
    rows = np.sort(np.concatenate([table.split_rows[name] for name in SPLITS]))
    parts = cut(rows[shuffled(len(rows), seed)], 3 * len(rows) // 5, len(rows) // 5)
    return dataclasses.replace(table, split_rows=parts, may_pool=True)


def _sample(rows: np.ndarray, most: int | None) -> np.ndarray:
    """The same rows in every run. Not the first ones, since a published split may be sorted."""
    return rows if most is None else rows[np.sort(shuffled(len(rows), 0)[:most])]
