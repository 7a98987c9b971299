"""A Spark DataFrame as a table, on classic Spark or on Connect."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as sql
from pyspark.sql import types

from sparkridge.errors import require
from sparkridge.numerics.block import Block
from sparkridge.readers import cells
from sparkridge.readers.columnar import FIRST_ROWS
from sparkridge.readers.decode import decode
from sparkridge.readers.memory import entry_names
from sparkridge.readers.table import PREDICTION, Chunk, Column, Layout, Table, from_row, name_matcher, require_distinct
from sparkridge.runtime.cluster import (
    OFFSET_BITS,
    PartitionFunction,
    Parts,
    carrying_the_package,
    partition_number,
    spark_errors,
)
from sparkridge.runtime.dataset import Predict
from sparkridge.runtime.spark import SparkDataset

NAME = "the DataFrame"
POSITION = "__sparkridge_position"
_NUMBERS = (types.NumericType, types.BooleanType, types.NullType)
_DOUBLES = pa.list_(pa.float64())
_VECTOR = pa.struct(zip(cells.VECTOR_FIELDS, [pa.int8(), pa.int32(), pa.list_(pa.int32()), _DOUBLES], strict=True))


def _column(name: str) -> Any:
    return sql.col("`" + name.replace("`", "``") + "`")


def _is_ml_vector(kind: Any) -> bool:
    return type(kind).__name__ == "VectorUDT"


def _is_vector(kind: Any) -> bool:
    is_struct = isinstance(kind, types.StructType) and kind.names == cells.VECTOR_FIELDS
    return (
        _is_ml_vector(kind)
        or is_struct
        or (isinstance(kind, types.ArrayType) and isinstance(kind.elementType, _NUMBERS))
    )


class _Carrier(NamedTuple):
    """How a column travels to Python, and becomes Arrow's again."""

    column: Any
    arrives_as: Any = None  # An Arrow type, if pandas' cells may not tell it.
    restored: Callable[[Any], Any] = lambda values: values

    @property
    def flat_columns(self) -> list[Any]:
        """The JVM turns a struct's fields into Arrow several times faster than it does the struct."""
        return [self.column[name] for name in cells.VECTOR_FIELDS] if self.arrives_as is _VECTOR else [self.column]


def _from_flat(count: int, restored: Callable[[Any], Any], arrived: Iterator[Any]) -> Any:
    first, *others = islice(arrived, count)
    if not others:
        return restored(first)
    return pa.StructArray.from_arrays([first, *others], cells.VECTOR_FIELDS, mask=others[-1].is_null())


def _carrier(frame: Any, name: str, dense: bool = False, through_pandas: bool = False) -> _Carrier:
    kind, column = frame.schema[name].dataType, _column(name)
    if _is_ml_vector(kind) and dense:
        from pyspark.ml.functions import vector_to_array

        stored = sql.unwrap_udt(column)  # A dense one's values are an array already, and the function is slow.
        values = sql.when(stored["type"] == 1, stored["values"]).when(column.isNotNull(), vector_to_array(column))
        return _Carrier(values, _DOUBLES)
    if _is_vector(kind) and isinstance(kind, types.ArrayType):
        return _Carrier(column.cast("array<double>") if through_pandas else column, _DOUBLES)
    if _is_vector(kind):
        return _Carrier(sql.unwrap_udt(column) if _is_ml_vector(kind) else column, _VECTOR)
    if isinstance(kind, types.TimestampType):  # Spark has names for time zones that Arrow and pandas don't know.
        micros = sql.unix_micros(column).cast("string" if through_pandas else "long")
        return _Carrier(micros, pa.string(), partial(_as_instants, _known_zone(frame)))
    return _Carrier(column, pa.string() if isinstance(kind, types.StringType) else None)


def _known_zone(frame: Any) -> str:
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(frame.sparkSession.conf.get("spark.sql.session.timeZone")).key
    return "UTC"


def _as_instants(zone: str, micros: Any) -> Any:
    return micros.cast(pa.int64()).cast(pa.timestamp("us", zone))


def describe_frame(frame: Any, trained: Layout | None = None) -> Table:
    """From its schema, and for training from its first strings and vectors. For a trained model no job runs."""
    with spark_errors():
        fields = frame.schema.fields
        require(trained or not frame.isStreaming, "a streaming DataFrame has no end to fit on; read it as a batch")
        require_distinct(frame.columns, NAME)
        unsure = [f.name for f in fields if isinstance(f.dataType, types.StringType) or _is_vector(f.dataType)]
        samples = _first_rows(frame, unsure) if unsure and not trained else {}
    columns = []
    for field in fields:
        attributes = field.metadata.get("ml_attr", {})
        if field.name in samples:
            column = cells.describe(field.name, samples[field.name], from_row(NAME, 0))
        elif trained and _is_vector(field.dataType):
            column = _like_trained(field.name, trained, attributes.get("num_attrs"))
        elif isinstance(field.dataType, _NUMBERS):
            column = Column(field.name)
        else:
            example = f"{NAME}, column {field.name!r} holds {field.dataType.simpleString()[:60]}"
            column = Column(field.name, "text", example=example)
        columns.append(column._replace(names=entry_names(column, attributes)))
    return Table(NAME, columns)


def _first_rows(frame: Any, names: list[str]) -> dict[str, Any]:
    carriers = [_carrier(frame, name, through_pandas=True) for name in names]
    rows = frame.select([one.column.alias(f"c{i}") for i, one in enumerate(carriers)]).limit(FIRST_ROWS).collect()
    require(rows, f"{NAME} has no rows")
    by_column = zip(*(row.asDict(recursive=True).values() for row in rows), strict=True)
    return {name: pa.array(own, one.arrives_as) for name, one, own in zip(names, carriers, by_column, strict=True)}


def _like_trained(name: str, trained: Layout, width: int | None) -> Column:
    """Each row's size is checked when it is read."""
    matched = name_matcher([column.name for column in trained.features])(name)
    own = next((column for column in trained.features if column.name == matched), Column(name, width=trained.width))
    return Column(name, "vector", width or own.width, own.sparse)


@dataclass
class FrameDataset(SparkDataset):
    frame: Any

    def _carriers(self, layout: Layout, through_pandas: bool = False) -> list[_Carrier]:
        sparse = {column.name for column in layout.features if column.sparse}
        return [_carrier(self.frame, name, name not in sparse, through_pandas) for name in layout.names]

    def flat_map_in_any_order(self, function: PartitionFunction) -> Parts:
        """Cached partitions are so quick to read that starting a task for each would be a large part of the cost."""
        return self.flat_map(function, self.cluster.slots if self._is_cached else None)

    @property
    def _is_cached(self) -> bool:
        with spark_errors():
            return bool(self.frame.is_cached)

    def flat_map(self, function: PartitionFunction, tasks: int | None = None) -> Parts:
        def block(batch: Any) -> Block:
            positions = batch[POSITION].to_numpy()

            def locate(row: int) -> str:
                return f"{NAME}, partition {positions[row] >> OFFSET_BITS}, row {positions[row] % 2**OFFSET_BITS + 1}"

            arrived = iter(batch.columns)
            columns = {name: restore(arrived) for name, restore in restorers.items()}
            return decode(Chunk(columns, len(batch), locate), layout, partition_number(), positions)

        with spark_errors():
            carriers = self._carriers(layout := self.layout)
            flat = [carrier.flat_columns for carrier in carriers]
            restorers = {
                name: partial(_from_flat, len(own), carrier.restored)
                for name, own, carrier in zip(layout.names, flat, carriers, strict=True)
            }
            # mapInArrow can't take a name with a dot in it.
            columns = [column.alias(f"c{i}") for i, column in enumerate(chain(*flat))]
            frame = self.frame.select(*columns, sql.monotonically_increasing_id().alias(POSITION))
            frame = frame.coalesce(tasks) if tasks else frame
            return self.cluster.map_batches(
                frame, lambda batches: function(map(block, filter(len, batches))), bool(tasks) or self._is_cached
            )

    def with_predictions(self, predict: Predict, note: Callable[[Any], None]) -> Any:
        """By a pandas UDF, which every version of Spark has, and which leaves the other columns in the JVM."""
        import pandas as pd

        layout = self.layout
        with spark_errors():
            carriers = dict(zip(layout.names, self._carriers(layout, through_pandas=True), strict=True))
        for name in layout.names:
            kind, is_category = self.frame.schema[name].dataType, name in layout.categorical
            is_usable = isinstance(kind, types.AtomicType | types.NullType) or (_is_vector(kind) and not is_category)
            require(is_usable, f"{NAME}, column {name!r} holds {kind.simpleString()[:60]}, which the model can't use")
            if is_category and isinstance(kind, types.IntegralType):  # pandas would round them beside a null.
                carriers[name] = _Carrier(_column(name).cast("string"), pa.string())
        ways = {name: carrier[1:] for name, carrier in carriers.items()}

        def score(*arrived: Any) -> Any:
            columns = {name: _from_pandas(own, *way) for (name, way), own in zip(ways.items(), arrived, strict=True)}
            chunk = Chunk(columns, len(arrived[0]), lambda _: f"a row of {NAME}")
            predictions, notes = predict(iter([decode(chunk, layout, 0, np.arange(chunk.rows))]))
            note(notes)  # The frame is lazy, so this goes to the executor's log.
            return predictions

        def run(*arrived: pd.Series) -> pd.Series:
            return pd.Series(scorer(*arrived))

        with spark_errors():
            scorer = carrying_the_package(score) if self.frame.isStreaming else score
            predicted = sql.pandas_udf(run, types.DoubleType())  # type: ignore[call-overload]
            return self.frame.withColumn(PREDICTION, predicted(*(carrier.column for carrier in carriers.values())))


def _from_pandas(values: Any, kind: Any, restored: Callable[[Any], Any]) -> Any:
    if values.ndim == 2:
        fields = [pa.array(values[field.name], field.type, from_pandas=True) for field in kind]
        return pa.StructArray.from_arrays(fields, cells.VECTOR_FIELDS)
    return restored(pa.array(values, kind, from_pandas=True))
