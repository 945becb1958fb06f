"""Tables, labels, prices and error costs that are given as Python objects in place of files."""

import dataclasses
import itertools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cwcf_jax.data.tables import error_costs, prices, rows, sources
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.data.tables.sheet import ROW_NAMES, Sheet, heading
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem.problem import Label
from cwcf_jax.problem.schema import Schema
from cwcf_jax.problem.vocabulary import Vocabulary

# What stands in the config for each argument that was given as an object.
PLACEHOLDERS = {
    "data": "table",
    "label": "(y)",
    "group_by": "(groups)",
    "weight": "(sample_weight)",
    "stakes": "(stakes)",
}
PLACEHOLDERS |= {name: name for name in ("validation_data", "test_data", "costs", "error_costs")}
_SPLITS = {"train": "data", "validation": "validation_data", "test": "test_data"}


def column_names(table: Any, items: Any) -> list[str]:
    """Returns the names of columns that are given by name, by a mask, or by position where no name is a number."""
    items = [items] if isinstance(items, str | int | np.integer) else list(items)
    if not any(isinstance(item, int | np.integer | np.bool_) for item in items):
        return items
    names = list(sources.from_memory("X", table).columns)
    if len(items) == len(names) and all(isinstance(item, bool | np.bool_) for item in items):
        return list(itertools.compress(names, items))
    if any(name.removeprefix("-").isdecimal() for name in names):
        return [str(item) for item in items]
    try:
        return [item if isinstance(item, str) else names[item] for item in items]
    except (IndexError, TypeError):
        raise CwcfError(f"the table has {len(names)} columns, so not all of {items} are among them") from None


def names_columns(table: Any, label: Any) -> bool:
    """Whether `label` is a list of the table's columns, and not one of labels."""
    is_list = isinstance(label, list | tuple) or hasattr(label, "get_loc")  # or a part of a DataFrame's `columns`
    if not (is_list and all(isinstance(name, str) for name in label) and 0 < len(set(label)) == len(label)):
        return False
    if table is None or sources.is_path(table):
        return True
    sheet = sources.from_memory("X", table)
    return len(label) != len(sheet) or all(map(sheet.names.get, label))


def label_names(labels: Any) -> list[str]:
    """Returns the names of labels that are given apart from the table: a DataFrame's own, or y0, y1 and so on."""
    if sources.has_names(labels):
        names = list(sources.from_memory("y", labels).columns)
    else:
        shape = np.asarray(labels, object).shape if isinstance(labels, list | tuple) else np.shape(labels)
        names = [f"y{number}" for number in range(shape[1] if len(shape) == 2 else 1)]
    return names if len(names) > 1 else [PLACEHOLDERS["label"]]


def sheets_of(config: TableConfig, objects: Mapping[str, Any], expected: Sequence[str]) -> dict[str, Sheet]:
    """Returns the sheet of each split that is given. Any part may be in `objects`, by flag name; the rest are files."""
    sheets = {}
    for split, flag in _SPLITS.items():
        if (source := objects.get(flag, getattr(config, flag))) is None:
            continue
        extra = {name: objects[name] for name in ("label", "group_by", "weight", "stakes") if name in objects}
        if extra and split != "train":
            if list(extra) != ["label"] or not (isinstance(source, tuple) and len(source) == 2):
                raise CwcfError(
                    f"with labels apart from the table, {flag} is a pair (X, y), and has no groups, weights or stakes"
                )
            source, extra["label"] = source
        extra = {
            name: sources.aligned(column, source, PLACEHOLDERS[name].strip("()")) for name, column in extra.items()
        }
        sheet = sources.sheet_of(source, expected, config.sheet, "X" if extra and split == "train" else flag)
        added = {PLACEHOLDERS[name]: column for name, column in extra.items() if name != "label"}
        if "label" in extra:
            added = _label_columns(extra["label"], label_names(objects["label"]), sheet) | added
        sheets[split] = _with_columns(sheet, added)
    return sheets


def price_list(costs: Any, names: Sequence[str], decimal: str | None, say: prices.Say) -> list[prices.Entry]:
    """Reads a file, a DataFrame, a mapping from column to price, or one price for each of `names`."""
    if sources.is_path(costs):
        return prices.read(Path(costs).expanduser(), decimal, say)
    if hasattr(costs, "columns"):
        has_index = hasattr(costs, "iloc") and not sources.only_counts(costs.index)
        return prices.from_sheet(_frame("costs", costs, has_index), decimal, say)
    if hasattr(costs, "items"):
        names, amounts = [heading(name) for name, _ in costs.items()], [amount for _, amount in costs.items()]
    else:
        amounts = list(costs) if np.iterable(costs) else [costs]
    if any(np.iterable(amount) and not isinstance(amount, str) for amount in amounts):
        raise CwcfError(
            "costs must have one price for each column; a price for each row is not supported, "
            "but a price list's `per` can name a column that multiplies it"
        )
    if len(amounts) != len(names):
        raise CwcfError(f"costs has {len(amounts)} price(s) for the {len(names)} columns of X")
    return prices.from_sheet(sources.from_memory("costs", {"feature": list(names), "cost": amounts}), decimal, say)


def error_matrix(costs: Any, classes: Sequence[Label], decimal: str | None) -> error_costs.Matrix:
    """Reads a file, or a matrix [true, predicted] in the order of the classes unless a DataFrame names them."""
    if sources.is_path(costs):
        return error_costs.read(Path(costs).expanduser(), classes, decimal)
    if hasattr(costs, "columns") and not _is_in_order(costs, classes):
        return error_costs.from_sheet(_frame("error_costs", costs, _index_has(costs, classes)), classes, decimal)
    try:
        matrix = np.atleast_2d(np.asarray(costs, float))
    except (TypeError, ValueError) as error:
        raise CwcfError(f"error_costs must be a matrix of numbers, [true class, predicted class]: {error}") from error
    return error_costs.as_tuples(matrix)


def _is_in_order(matrix: Any, classes: Sequence[Label]) -> bool:
    """Whether a DataFrame has no names for its rows, and none for its columns or the classes' in their order."""
    if hasattr(matrix, "iloc"):
        if not sources.only_counts(matrix.index):
            return False
        if sources.only_counts(matrix.columns):
            return len(matrix.columns) == len(matrix)
    positions = map(Vocabulary(classes).find, sources.from_memory("error_costs", matrix).columns)
    return list(positions) == list(range(len(classes)))


def _index_has(matrix: Any, classes: Sequence[Label]) -> bool:
    """Whether a DataFrame's index names its true classes. One of integers does so only if no column is left to."""
    if not hasattr(matrix, "iloc"):
        return False
    if matrix.index.dtype.kind != "i":
        return True
    return len(matrix.columns) <= len(classes) and None not in map(Vocabulary(classes).find, matrix.index)


def _frame(origin: str, frame: Any, with_index: bool) -> Sheet:
    """Returns a DataFrame's sheet, in which its pandas index can be the first column."""
    sheet = sources.from_memory(origin, frame)
    if not with_index:
        return sheet
    is_named = isinstance(frame.index.name, str) and frame.index.name not in sheet.columns
    index = pa.chunked_array([[heading(label) for label in frame.index]], pa.string())
    return dataclasses.replace(sheet, columns={frame.index.name if is_named else ROW_NAMES: index} | sheet.columns)


def rows_of(table: Any, schema: Schema, stakes: Any = None, **keywords: Any) -> rows.Rows:
    """Like `rows.read`, but with Python's warnings, and `stakes` may also be one number or one for each row."""
    if stakes is None or isinstance(stakes, str):
        found = rows.read(table, schema, stakes=stakes, **keywords)
    else:
        found = rows.read(table, dataclasses.replace(schema, stakes=None), **keywords)
        count = len(found.sheet)
        column = np.full(count, stakes) if np.ndim(stakes) == 0 else sources.aligned(stakes, table, "stakes")
        if np.shape(column) != (count,):
            raise CwcfError(f"the table has {count} rows, but stakes has the shape {np.shape(column)}")
        cells = Cells(sources.from_memory("X", {"stakes": np.asarray(column)}), schema)
        found = found._replace(stakes=rows.factor(cells, "stakes", "stakes"))
    for warning in found.sheet.warnings:
        warnings.warn(warning, stacklevel=3)
    return found


def _label_columns(labels: Any, names: Sequence[str], sheet: Sheet) -> dict[str, Any]:
    """Returns the columns of labels under the `names` of the training table's."""
    if len(names) == 1:
        return {names[0]: _labels(labels)}
    for name in filter(sheet.names.get, names):
        raise CwcfError(f"{name!r} is a column both of {sheet.origin} and of the labels; drop or rename one")
    given = sources.from_memory("y", labels).columns
    if len(given) != len(names):
        raise CwcfError(f"the labels of {sheet.origin} have {len(given)} column(s), and those of training {len(names)}")
    return given if given.keys() == set(names) else dict(zip(names, given.values(), strict=True))


def _labels(labels: Any) -> np.ndarray:
    """Returns one column of labels that are all text or all numbers."""
    labels = np.asarray(labels)
    if labels.shape not in ((labels.size,), (labels.size, 1)):
        raise CwcfError(f"the labels must be one column, or several of numbers, but have the shape {labels.shape}")
    if labels.dtype != object:
        return labels.ravel()
    given = labels.ravel().tolist()
    if gaps := [row for row, label in enumerate(given) if label is None or str(label) in ("nan", "<NA>")]:
        raise CwcfError(f"the label at position {gaps[0]} is missing, as in {len(gaps):,} row(s) in all")
    if len({isinstance(label, str) for label in given}) > 1:
        raise CwcfError("the labels must be all text or all numbers")
    return labels.ravel()


def _with_columns(sheet: Sheet, extra: dict[str, Any]) -> Sheet:
    columns: dict[str, pa.ChunkedArray] = {}
    for name, given in extra.items():
        if (column := np.asarray(given)).size != len(sheet):
            raise CwcfError(f"{sheet.origin} has {len(sheet)} rows, but {name.strip('()')} has {column.size}")
        columns |= sources.from_memory(name, {name: column.ravel()}).columns
    return dataclasses.replace(sheet, columns=sheet.columns | columns, in_memory=sheet.in_memory or "(y)" in extra)
