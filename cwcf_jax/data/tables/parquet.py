"""Parquet files, and folders of them as Spark, Dask and Arrow write them."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from cwcf_jax.data.tables import limits, sheet
from cwcf_jax.data.tables.sheet import Sheet
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text

INT96_UNIT = "us"  # Arrow's default, nanoseconds, wraps round outside the years 1677 to 2262.


def read(origin: str, content: bytes) -> Sheet:
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(content), coerce_int96_timestamp_unit=INT96_UNIT)
    limits.check("rows", file.metadata.num_rows, origin)
    table = file.read(_names(origin, file.schema_arrow))
    return sheet.assemble(origin, table.column_names, table.columns)


def read_folder(path: Path) -> Sheet:
    """Reads the parts in the order of their names. A subfolder such as `year=2024` gives a column of text."""
    from pyarrow import dataset  # slow to import

    origin, folder = str(path), str(path.resolve())
    form = dataset.ParquetFileFormat(coerce_int96_timestamp_unit=INT96_UNIT)
    found = dataset.dataset(folder, format=form, partitioning="hive")
    if not found.files:
        raise CwcfError(f"{origin} is a folder without Parquet files")
    limits.check("bytes", sum(Path(file).stat().st_size for file in found.files), origin)
    limits.check("rows", found.count_rows(), origin)
    # Arrow goes by the first part alone, and would drop the columns that it lacks.
    schemas = [part.physical_schema for part in found.get_fragments()]
    for file, schema in zip(found.files, schemas, strict=True):
        if odd := set(_names(origin, schema)) ^ set(_names(origin, schemas[0])):
            raise CwcfError(f"only one of {found.files[0]} and {file} has the column {text.listing(sorted(odd))}")
    stored = pa.unify_schemas(schemas, promote_options="permissive")
    keys = pa.schema((name, pa.string()) for name in found.schema.names if name not in stored.names)
    schema = pa.schema([*stored, *keys])
    parts = dataset.dataset(folder, schema, form, partitioning=dataset.partitioning(keys, flavor="hive"))
    table = parts.to_table(_names(origin, schema))
    return sheet.assemble(origin, table.column_names, table.columns)


def _names(origin: str, schema: pa.Schema) -> list[str]:
    """Returns the names of the columns, without pandas' unnamed index."""
    limits.check("columns", len(schema), origin)
    return [name for name in schema.names if not name.startswith("__index_level_")]
