"""The tables of Janisch et al. (2019), from the UCI Machine Learning Repository."""

import io
import re

import numpy as np

from cwcf_jax.data.builtin.store import Source, Store
from cwcf_jax.data.dataset import Table, cut, shuffled
from cwcf_jax.problem.problem import Problem

ADDRESS = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
FOREST = Source(
    "forest/covtype.data.gz",
    (ADDRESS + "covtype/covtype.data.gz",),
    "sha256:0a9371cef7c964b5475d6053cc3e0894a5aa6f65ad1ed3ecb01c45aa96217945",
    digest_is_of_content=True,
)
MINIBOONE = Source(
    "miniboone/MiniBooNE_PID.txt",
    (ADDRESS + "00199/MiniBooNE_PID.txt",),
    "sha256:577ab8bcb612199a0386cef1725058295df9a18b778a003a6a4349bbd51abd48",
)
YEAST = Source(
    "yeast/yeast.data",
    (ADDRESS + "yeast/yeast.data",),
    "sha256:7cf61776fc04f527f93bf57a327b863893a1225d82df02d457e8950173218258",
)

# Train, validation and test rows, as in the paper's Table 1.
FOREST_SIZES = (200_000, 81_012, 300_000)
MINIBOONE_SIZES = (45_359, 19_439, 64_798)
YEAST_SIZES = (600, 200, 684)

_FOREST_COLUMNS = (
    "elevation",
    "aspect",
    "slope",
    "horizontal_distance_to_hydrology",
    "vertical_distance_to_hydrology",
    "horizontal_distance_to_roadways",
    "hillshade_9am",
    "hillshade_noon",
    "hillshade_3pm",
    "horizontal_distance_to_fire_points",
    *(f"wilderness_area_{number}" for number in range(1, 5)),
    *(f"soil_type_{number}" for number in range(1, 41)),
)
_YEAST_PRICES = {
    "mcg": 0.8,
    "gvh": 0.2,
    "alm": 0.2,
    "mit": 0.4,
    "erl": 0.4,
    "pox": 0.8,
    "vac": 0.2,
    "nuc": 0.8,
}
_YEAST_CLASSES = ("CYT", "ERL", "EXC", "ME1", "ME2", "ME3", "MIT", "NUC", "POX", "VAC")
_WINE_PRICES = (0.4, 0.4, 0.4, 0.8, 0.6, 0.4, 0.4, 0.4, 0.2, 0.2, 0.8, 0.8, 0.8)


def forest(store: Store, *, binary: bool = False) -> Table:
    cover_types = range(1, 8)
    with store.reading(FOREST) as (_, content):
        numbers = _numbers(read_cells(content, delimiter=","), sum(FOREST_SIZES), len(_FOREST_COLUMNS) + 1)
        labels = class_positions(numbers[:, -1], np.array(cover_types))
    problem = Problem.one_test_per_column(_FOREST_COLUMNS, ("1-3", "4-7") if binary else cover_types)
    split_rows = cut(shuffled(len(labels), 998823), *FOREST_SIZES[:2])
    return Table(problem, numbers[:, :-1], labels >= 3 if binary else labels, split_rows)


def miniboone(store: Store) -> Table:
    with store.reading(MINIBOONE) as (path, content):
        header, _, body = content.lstrip().partition(b"\n")
        counts = re.fullmatch(rb"(?:\xef\xbb\xbf)?\s*(\d+)\s+(\d+)\s*", header)
        if not counts:
            raise ValueError("its first line must count the signal and the background rows")
        signal, background = map(int, counts.groups())
        values = _numbers(read_cells(body), signal + background, 50)
        kept = np.flatnonzero(values[:, 0] != -999)
        train, validation, _ = MINIBOONE_SIZES
        if len(kept) <= train + validation:
            raise ValueError(f"{len(kept)} rows are too few for {train} training and {validation} validation rows")
    if len(kept) != sum(MINIBOONE_SIZES):
        store.say(f"note: {path} has {len(kept):,} usable rows; the paper's copy has {sum(MINIBOONE_SIZES):,}")
    problem = Problem.one_test_per_column([f"x{number}" for number in range(50)], ("signal", "background"))
    labels = np.repeat([0, 1], [signal, background])
    return Table(problem, values, labels, cut(kept[shuffled(len(kept), 998822)], train, validation))


def yeast(store: Store) -> Table:
    with store.reading(YEAST) as (_, content):
        cells = read_cells(content, dtype=str)
        values = _numbers(cells[:, 1:-1], sum(YEAST_SIZES), len(_YEAST_PRICES))
        labels = class_positions(cells[:, -1], np.array(_YEAST_CLASSES))
    problem = Problem.one_test_per_column(list(_YEAST_PRICES), _YEAST_CLASSES, list(_YEAST_PRICES.values()))
    return Table(problem, values, labels, cut(shuffled(len(labels), 998823), *YEAST_SIZES[:2]))


def wine() -> Table:
    """From scikit-learn's copy, whose values equal the UCI file's."""
    from sklearn.datasets import load_wine  # slow to import, and other data sets do without it

    bundled = load_wine()
    problem = Problem.one_test_per_column(bundled.feature_names, (0, 1, 2), _WINE_PRICES)
    return Table(problem, bundled.data, bundled.target, cut(shuffled(len(bundled.target), 998823), 70, 30))


def read_cells(content: bytes, delimiter: str | None = None, dtype: type = np.float32) -> np.ndarray:
    if not content.strip():
        raise ValueError("it has no rows")
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig")
    try:
        return np.loadtxt(filter(str.strip, lines), dtype, comments=None, delimiter=delimiter, ndmin=2)
    except ValueError as error:
        raise ValueError(str(error).partition("; use `usecols`")[0]) from error


def _numbers(cells: np.ndarray, rows: int, columns: int) -> np.ndarray:
    if cells.shape != (rows, columns):
        raise ValueError(f"expected {rows} rows of {columns} numbers, found {len(cells)} of {cells.shape[1]}")
    numbers = cells.astype(np.float32, copy=False)
    finite = np.isfinite(numbers).all(axis=1)
    if not finite.all():
        raise ValueError(f"row {finite.argmin() + 1} holds a value that is not a finite number")
    return numbers


def class_positions(column: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Positions in the sorted `classes`."""
    known = np.isin(column, classes)
    if not known.all():
        raise ValueError(f"row {known.argmin() + 1} has the unknown class {column[known.argmin()]}")
    return np.searchsorted(classes, column)
