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
from sparkridge.readers.table import FEATURES, LABEL, SAMPLE_ROWS, SPLIT_BYTES, Chunk, Column, Layout, Table, from_row

WEIGHT = "weight"


def index_columns(schema: Any) -> list[str]:
    """Where pandas saved a frame's index."""
    saved = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in schema.names if name in saved or name.startswith("__index_level_")]


def describe_columns(sample: Any, name: str) -> list[Column]:
    """From the first rows of a typed table."""
    index, pairs = index_columns(sample.schema), zip(sample.schema.names, sample.columns, strict=True)
    columns = [cells.describe(column, values, from_row(name, 0)) for column, values in pairs]
    return [column._replace(origin="index") if column.name in index else column for column in columns]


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
        vector = _floats(values, column)
        require(
            vector.shape in ((rows,), (rows, 1)),
            f"{name} has {rows:,} rows, but the {column}s' shape is {vector.shape}",
        )
        columns[column] = vector.ravel()
        described.append(Column(column))
    step = block_rows(cells_per_row)
    per_split = step * max(1, SPLIT_BYTES // (8 * max(cells_per_row, 1) * step))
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
    with suppress(pa.ArrowException, TypeError, OverflowError):
        array = cells.plain(pa.array(series, from_pandas=True))
        if not isinstance(array.type, pa.BaseExtensionType):
            return array
    # Intervals, periods, or numbers mixed with text such as "?".
    return pa.array(series.map(str, na_action="ignore").astype(object), from_pandas=True)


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
