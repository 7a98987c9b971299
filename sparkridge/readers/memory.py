"""Data that is already in memory: NumPy arrays, SciPy sparse matrices, and tables with Arrow's stream interface."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from sparkridge.errors import SparkRidgeError, require
from sparkridge.numerics.block import block_rows
from sparkridge.readers import cells
from sparkridge.readers.table import FEATURES, LABEL, SAMPLE_ROWS, Chunk, Column, Layout, Table, from_row, split_count

WEIGHT = "weight"
SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"


def index_columns(schema: Any) -> list[str]:
    """Where pandas saved a frame's index."""
    saved = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in schema.names if name in saved or name.startswith("__index_level_")]


def describe_columns(sample: Any, name: str, spark_schema: dict[str, Any] | None = None) -> list[Column]:
    """From the first rows of a typed table, and what pandas or Spark has noted about its columns."""
    schema, index = sample.schema, index_columns(sample.schema)
    spark_schema = spark_schema or json.loads((schema.metadata or {}).get(SPARK_SCHEMA, "{}"))
    attributes = {
        field["name"]: field.get("metadata", {}).get("ml_attr", {}) for field in spark_schema.get("fields", ())
    }
    noted = (schema.pandas_metadata or {}).get("columns", ())
    coded = {column.get("field_name") for column in noted if column.get("pandas_type") == "categorical"}
    columns = []
    for field, column in zip(schema, cells.describe_all(schema.names, sample.columns, from_row(name, 0)), strict=True):
        columns.append(
            column._replace(
                origin="index" if field.name in index else "file",
                coded=pa.types.is_dictionary(field.type) or field.name in coded,
                names=entry_names(column, attributes.get(field.name, {})),
            )
        )
    return columns


def entry_names(column: Column, attributes: dict[str, Any]) -> tuple[str, ...]:
    """VectorAssembler notes the columns that a vector was made of."""
    names = {
        one["idx"]: one["name"] for group in attributes.get("attrs", {}).values() for one in group if "name" in one
    }
    return tuple(names.get(i, f"{column.name}[{i}]") for i in range(column.width or 0)) if names else ()


@dataclass(frozen=True)
class MemorySplit:
    name: str
    columns: dict[str, Any]
    first_row: int
    rows: int
    step: int

    @property
    def size(self) -> int:
        return self.rows

    def count_rows(self) -> int:
        return self.rows

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        for start in range(self.first_row, self.first_row + self.rows, self.step):
            end = min(start + self.step, self.first_row + self.rows)
            columns = {name: self.columns[name][start:end] for name in layout.names}
            yield Chunk(columns, end - start, from_row(self.name, start))


def open_memory(data: Any) -> Table:
    """A table from X, (X, y) or (X, y, weights), where X is a matrix or a table."""
    is_pair = isinstance(data, list) and len(data) == 2 and getattr(data[0], "ndim", 0) == 2
    x, *extras = data if isinstance(data, tuple) or is_pair else (data,)
    require(len(extras) <= 2, f"data is a tuple of {len(extras) + 1}, but must be (X, y) or (X, y, weights)")
    if hasattr(x, "__arrow_c_stream__"):
        name = f"the {type(x).__name__}"
        x = table = _arrow_table(x, name)
        require(len(table), f"{name} has no rows")
        columns = dict(zip(table.column_names, table.columns, strict=True))
        described = describe_columns(table[:SAMPLE_ROWS], name)
        cells_per_row = sum(column.width or 1 for column in described)
    else:
        name, x = "X", _matrix(x)
        columns, described = {FEATURES: x}, [Column(FEATURES, "vector", x.shape[1], sparse.issparse(x))]
        cells_per_row = x.nnz // x.shape[0] + 1 if sparse.issparse(x) else x.shape[1]
    rows = x.shape[0]
    for column, values in zip((LABEL, WEIGHT), extras, strict=False):
        is_text = np.asarray(values).dtype.kind in "OUS"
        vector = np.asarray(values, object) if is_text else _floats(values, column)
        require(
            vector.shape in ((rows,), (rows, 1)),
            f"{name} has {rows:,} rows, but the {column}s' shape is {vector.shape}",
        )
        columns[column] = _from_objects(vector.ravel()) if is_text else vector.ravel()
        described.append(
            cells.describe(column, columns[column][:SAMPLE_ROWS], from_row(name, 0)) if is_text else Column(column)
        )
    step = block_rows(cells_per_row, len(columns))
    per_split = -(-rows // split_count(8 * cells_per_row * rows))
    splits = [MemorySplit(name, columns, i, min(per_split, rows - i), step) for i in range(0, rows, per_split)]
    return Table(name, described, splits, named=bool(extras) or name != "X")


def _arrow_table(x: Any, name: str) -> Any:
    if hasattr(x, "iloc") and x.ndim == 2:  # pandas allows any object as a cell or a name, and its stream doesn't.
        index = [level for level in x.index.names if isinstance(level, str) and level not in x.columns]
        series = [x.iloc[:, i] for i in range(x.shape[1])] + [
            x.index.get_level_values(level).to_series() for level in index
        ]
        saved = {"pandas": json.dumps({"index_columns": index})}
        return pa.table(list(map(_from_series, series)), [*map(str, x.columns), *index], metadata=saved)
    try:
        return pa.RecordBatchReader.from_stream(x).read_all()
    except (pa.ArrowException, TypeError) as error:
        raise SparkRidgeError(f"{name} is not a table with a row for each sample: {error}") from None


def _from_series(series: Any) -> Any:
    if series.dtype == object and len(series) and hasattr(series.iloc[0], "toArray"):  # From Spark's toPandas.
        series = series.map(lambda vector: vector.toArray(), na_action="ignore")
    series = series.sparse.to_dense() if hasattr(series.array, "to_dense") else series
    is_coded = series.dtype == "category"
    with suppress(pa.ArrowException, TypeError, OverflowError):
        array = pa.array(series, from_pandas=True)
        if not isinstance(array.type.value_type if is_coded else array.type, pa.BaseExtensionType):
            return array
    # Intervals, periods, or numbers mixed with text such as "?".
    text = pa.array(series.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
    return text.dictionary_encode() if is_coded else text


def _from_objects(values: Any) -> Any:
    with suppress(pa.ArrowException, TypeError, OverflowError):
        return pa.array(values, from_pandas=True)
    return pa.array([None if value is None else str(value) for value in values])


def _floats(values: Any, what: str) -> Any:
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
        if array.dtype.kind in "cMm":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype == np.float32 else array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise SparkRidgeError(f"{what} must hold real numbers: {error}") from None


def _matrix(x: Any) -> Any:
    require(not hasattr(x, "collect"), f"the {type(x).__name__} holds no rows yet; call its collect() first")
    x = sparse.csr_array(x, dtype=float) if sparse.issparse(x) else _floats(x, "X")
    require(x.ndim == 2, f"X must have a row for each sample and a column for each feature, but its shape is {x.shape}")
    require(x.shape[0], "X has no rows")
    return x
