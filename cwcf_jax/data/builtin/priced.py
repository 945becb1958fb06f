"""Heart disease and thyroid with Turney's real prices, and spam. They are read as a user's table would be."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cwcf_jax.data.builtin import uci
from cwcf_jax.data.builtin.store import Source, Store
from cwcf_jax.data.dataset import Table
from cwcf_jax.data.tables import prices, reading, sources
from cwcf_jax.data.tables.config import TableConfig


def _source(path: str, folder: str, sha256: str) -> Source:
    return Source(path, (f"{uci.ADDRESS}{folder}/{path.partition('/')[2]}",), f"sha256:{sha256}")


HEART, HEART_PRICES, HEART_GROUPS = (
    _source(f"heart/{name}", "heart-disease", sha256)
    for name, sha256 in {
        "processed.cleveland.data": "a74b7efa387bc9d108d7d0115d831fe9b414b29ae7124f331b622b4efa0427c8",
        "costs/heart-disease.expense": "1a760067be382086895a6fe3bc6a4c1f532d5f06b4c201c6654fce28af73dafe",
        "costs/heart-disease.group": "5304099521b34ba089857a8e1550221fc32f16d537cae080848a6a958aa37770",
    }.items()
)
THYROID_TRAIN, THYROID_TEST, THYROID_PRICES, THYROID_GROUPS = (
    _source(f"thyroid/{name}", "thyroid-disease", sha256)
    for name, sha256 in {
        "ann-train.data": "3da53a156bda36cb0c97e9f4b6b111c9226c54c4aa00230de5604b787c47e3a6",
        "ann-test.data": "c649ea19416e78c7996cfaaa2a9e281cb597d4b075aaa68c494fc3e4ee3aa30b",
        "costs/ann-thyroid.expense": "a0b3ab6a3b5743952f2bc061d3909edc9dacbd8c6b2c286261f094c70665ceac",
        "costs/ann-thyroid.group": "97b709a689cf3818c91df2eafe95552ad257f142a931524e18ac44cfabfc959a",
    }.items()
)
SPAM = _source("spam/spambase.data", "spambase", "b1ef93de71f97714d3d7d4f58fc9f718da7bbc8ac8a150eff2778616a8097b12")

HEART_ROWS, THYROID_ROWS, SPAM_ROWS = 303, (3772, 3428), 4601
# The rows are public, and results are comparable only while the splits and codes stay as they are.
_PUBLISHED = TableConfig(label="diagnosis", group_copies=False, least_rows=1)
_SPAM_WORDS = """make address all 3d our over remove internet order mail receive will people report addresses free
business email you credit your font 000 money hp hpl george 650 lab labs telnet 857 data 415 85 technology 1999 parts pm
direct cs meeting original project re edu table conference"""
_SPAM_COLUMNS = (
    *(f"word_freq_{word}" for word in _SPAM_WORDS.split()),
    *(f"char_freq_{character}" for character in ";([!$#"),
    *(f"capital_run_length_{statistic}" for statistic in ("average", "longest", "total")),
)


def heart(store: Store) -> Table:
    """The Cleveland patients. Any narrowing, 1 to 4, is disease."""
    entries = _prices(store, HEART_PRICES, HEART_GROUPS, 13)
    cells = _rows(store, HEART, HEART_ROWS, 13, ",", range(5))
    columns = _columns(entries, cells) | {"diagnosis": np.where(cells[:, -1] > 0, "disease", "healthy")}
    config = dataclasses.replace(_PUBLISHED, categorical=("cp", "restecg", "slope", "thal"))
    return reading.assemble({"train": sources.from_memory("heart", columns)}, config, entries)


def thyroid(store: Store) -> Table:
    """Without the 21st column, which has no price."""
    entries, sheets = _prices(store, THYROID_PRICES, THYROID_GROUPS, 20), {}
    for name, source, rows in zip(("train", "test"), (THYROID_TRAIN, THYROID_TEST), THYROID_ROWS, strict=True):
        cells = _rows(store, source, rows, 21, None, range(1, 4))
        sheets[name] = sources.from_memory("thyroid", _columns(entries, cells) | {"diagnosis": cells[:, -1]})
    return reading.assemble(sheets, _PUBLISHED, entries)


def spam(store: Store) -> Table:
    cells = _rows(store, SPAM, SPAM_ROWS, len(_SPAM_COLUMNS), ",", range(2))
    columns = dict(zip(_SPAM_COLUMNS, cells.T, strict=False)) | {"class": np.where(cells[:, -1], "spam", "ham")}
    config = dataclasses.replace(_PUBLISHED, label="class")
    table = reading.assemble({"train": sources.from_memory("spam", columns)}, config, None)
    return dataclasses.replace(table, default_lambda=Table.default_lambda)


def _columns(entries: Sequence[prices.Entry], cells: np.ndarray) -> dict[str, np.ndarray]:
    """The data files have no header. Turney lists the features in their order."""
    return {entry.feature: column for entry, column in zip(entries, cells.T, strict=False)}


def _prices(store: Store, expense: Source, group: Source, count: int) -> list[prices.Entry]:
    with store.reading(group) as groups, store.reading(expense) as amounts:
        entries = prices.from_turney(amounts, groups)
        if len(entries) != count:
            raise ValueError(f"expected {count} prices, found {len(entries)}")
    return entries


def _rows(store: Store, source: Source, rows: int, features: int, separator: str | None, classes: range) -> np.ndarray:
    with store.reading(source) as (_, content):
        cells = uci.read_cells(content.replace(b"?", b"nan"), separator, np.float64)
        if cells.shape != (rows, features + 1):
            raise ValueError(f"expected {rows} rows of {features + 1} numbers, found {len(cells)} of {cells.shape[1]}")
        uci.class_positions(cells[:, -1], np.array(classes))
    return cells
