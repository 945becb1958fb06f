"""A sheet from a file, whose format is told by its content, or from a table in memory."""

import dataclasses
import gzip
import io
import os
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cwcf_jax.data.tables import delimited, footer, limits, parquet, sheet, workbook
from cwcf_jax.data.tables.sheet import Sheet
from cwcf_jax.errors import CwcfError, one_line

NAME_ARRAYS = ("columns", "feature_names")  # in an NPZ file, they name the columns of its matrix


def read(path: Path, expected: Collection[str], sheet_name: str | None = None, *, is_list: bool = False) -> Sheet:
    """Reads a file of any of the formats, or a folder of Parquet files.

    Args:
      expected: names that its header should have. They tell it from a title.
      sheet_name: the sheet to read, if the file is a workbook.
      is_list: whether prices or error costs are wanted, which in a workbook are shorter than the table.
    """
    origin = str(path)
    limits.check("bytes", path.stat().st_size, origin)
    content = b"" if path.is_dir() else path.read_bytes()
    try:
        if path.is_dir():
            return parquet.read_folder(path)
        if content.startswith(b"\x1f\x8b"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(limits.LIMITS["bytes"] + 1)
            limits.check("bytes", len(content), origin)
        is_zip = content.startswith(b"PK\x03\x04")
        if is_zip and all(name.endswith(".npy") for name in zipfile.ZipFile(io.BytesIO(content)).namelist()):
            return _npz(origin, content)
        if is_zip or content.startswith(b"\xd0\xcf\x11\xe0"):
            return workbook.read(origin, content, expected, sheet_name, is_list)
        if content.startswith(b"PAR1") and b"\0" in content:
            found = parquet.read(origin, content)
        else:
            found = delimited.read(origin, content, expected)
        if sheet_name:
            found.notes.append(f"{origin} is no workbook, so --sheet does not apply to it")
        return found
    except (CwcfError, MemoryError):
        raise
    except Exception as error:  # five libraries, each with its own types for damage
        raise CwcfError(f"{origin} is damaged, or not CSV, Parquet, xlsx or NPZ: {one_line(error)}") from error


def sheet_of(source: Any, expected: Collection[str], sheet_name: str | None = None, origin: str = "X") -> Sheet:
    """Returns the sheet of a path, as `read` does, or of a table in memory."""
    if is_path(source):
        return footer.without_totals(read(Path(source).expanduser(), expected, sheet_name))
    return source if isinstance(source, Sheet) else from_memory(origin, source)


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def has_names(table: Any) -> bool:
    return hasattr(table, "columns") or isinstance(table, Mapping) or is_path(table)


def from_memory(origin: str, table: Any) -> Sheet:
    """A DataFrame, a mapping of columns, or a matrix, whose columns are named x0, x1 and so on."""
    return dataclasses.replace(_columns(origin, table), in_memory=True)


def aligned(column: Any, table: Any, name: str) -> Any:
    """Returns a pandas object in the order of the rows of `table`, if that is one too. Anything else is unchanged.

    An index of 0, 1, 2 and so on may name the rows or only count them, so it is refused where the two differ.
    """
    if not (hasattr(column, "iloc") and hasattr(table, "iloc")) or len(column) != len(table):
        return column
    own, wanted = column.index, table.index
    if own.equals(wanted):
        return column
    is_reordered = own.is_unique and wanted.is_unique and own.isin(wanted).all()
    may_count = only_counts(own) or only_counts(wanted)
    if is_reordered and not may_count:
        return column.loc[wanted]
    if may_count and not is_reordered:
        return column
    fault = "is in another order than" if is_reordered else "differs from"
    raise CwcfError(
        f"the index of {name} {fault} that of the table; match them with .loc, or give .to_numpy() to go by position"
    )


def only_counts(index: Any) -> bool:
    """Whether a pandas index is the default one."""
    return bool(index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index))))


def _columns(origin: str, table: Any) -> Sheet:
    if hasattr(table, "iloc") and table.ndim == 2:
        return sheet.assemble(origin, list(table.columns), [column for _, column in table.items()])
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns"):
        table = pa.table(table)
        return sheet.assemble(origin, table.column_names, table.columns)
    table = table.toarray() if hasattr(table, "toarray") else table
    if not isinstance(table, Mapping):
        matrix = table if isinstance(table, np.ndarray) else np.array(table, object)
        # scikit-learn's estimator checks look for the wording of these two.
        if matrix.ndim != 2:
            raise CwcfError(f"{origin} has the shape {matrix.shape}. Reshape your data into rows and columns")
        if not matrix.shape[1]:
            raise CwcfError(f"{origin} has 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is required.")
        limits.check("columns", matrix.shape[1], origin)
        table = {f"x{number}": column for number, column in enumerate(np.asarray(matrix).T)}
    lengths = {name: len(column) for name, column in table.items()}
    if len(set(lengths.values())) > 1:
        short, long = (pick(lengths, key=lengths.__getitem__) for pick in (min, max))
        raise CwcfError(f"in {origin}, {short!r} has {lengths[short]} rows but {long!r} has {lengths[long]}")
    first = next((column for column in table.values() if hasattr(column, "iloc")), None)
    columns = [aligned(column, first, repr(name)) for name, column in table.items()]
    return sheet.assemble(origin, list(table), columns)


def _npz(origin: str, content: bytes) -> Sheet:
    """A vector is a column. A matrix X gives the columns x0, x1 and so on, unless the file names them."""
    arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
    names = next((arrays.pop(name).astype(str).tolist() for name in NAME_ARRAYS if name in arrays), None)
    columns = {}
    for name, array in arrays.items():
        if array.ndim == 1 or array.shape[1:] == (1,):
            columns[name] = array.ravel()
            continue
        if array.ndim != 2:
            raise CwcfError(f"{origin}: {name!r} has the shape {array.shape}, and is neither a column nor a matrix")
        own = names or [f"{name.lower()}{number}" for number in range(array.shape[1])]
        if len(set(own) - set(columns)) != array.shape[1]:
            raise CwcfError(f"{origin}: {name!r} has {array.shape[1]} columns, but not as many names of its own")
        columns |= dict(zip(own, array.T, strict=True))
    return _columns(origin, columns)
