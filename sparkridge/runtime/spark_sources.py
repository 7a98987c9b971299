"""The three ways that rows reach Spark tasks: from files that workers read, from an RDD, and from a DataFrame."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress, count, islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import RDD

from sparkridge.errors import require
from sparkridge.numerics.block import Block
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.subsets import ALL_ROWS, Rows, masks
from sparkridge.readers.columnar import FIRST_ROWS
from sparkridge.readers.decode import Share, decode, decode_all
from sparkridge.readers.filesystems import File, Unreachable
from sparkridge.readers.memory import describe_columns
from sparkridge.readers.points import describe_point, point_chunks
from sparkridge.readers.table import PREDICTION, Chunk, Layout, Split, Table, require_distinct
from sparkridge.runtime.dataset import Predict, plan_shares, rows_in
from sparkridge.runtime.session import run_job, spark_errors
from sparkridge.runtime.spark import SparkDataset
from sparkridge.runtime.spark_blocks import partition_number
from sparkridge.runtime.spark_jobs import Outcome, PartitionFunction, is_local

# A row's position is its partition's number above these bits, and its offset below, as Spark's own ids are.
OFFSET_BITS = 33
POSITION = "__sparkridge_position"


class FileDataset(SparkDataset):
    """Spark schedules the splits, and Python workers open the files themselves."""

    @cached_property
    def shares(self) -> list[Share]:
        return plan_shares(self.table.splits, self.context.defaultParallelism, self._count if self.numbered else None)

    def require_reachable(self, file: File) -> None:
        """The driver may have credentials that the executors' Python lacks."""
        if not is_local(self.context):
            probe = self.context.parallelize([file], 1).map(lambda file: Outcome.of(file.require_unchanged))
            run_job(self.context, probe.collect)[0].checked()

    def _count(self, shares: list[Sequence[Split]]) -> list[int]:
        if is_local(self.context):
            return list(map(rows_in, shares))
        counts = self.context.parallelize(shares, len(shares)).map(partial(Outcome.of, _rows_on_executor))
        return [outcome.checked().values[0] for outcome in run_job(self.context, counts.collect)]

    def flat_map(self, function: PartitionFunction) -> RDD:
        layout = self.layout

        def blocks(shares: Iterable[Share]) -> Iterator[Block]:
            with _visible_files():
                for share in shares:
                    yield from share.blocks(layout)

        shares = self.context.parallelize(self.shares, len(self.shares))
        return shares.mapPartitions(lambda mine: function(blocks(list(mine))))


@contextmanager
def _visible_files() -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        raise Unreachable(
            f"the executors can't see the data: {error}. "
            "Put it on a path that every executor can read, or give its hdfs: or s3a: URI"
        ) from None


def _rows_on_executor(splits: Sequence[Split]) -> int:
    with _visible_files():
        return rows_in(splits)


def describe_rdd(rdd: RDD, name: str) -> Table:
    first = run_job(rdd.context, lambda: rdd.take(1))
    require(first, f"{name} has no rows")
    return Table(name, describe_point(first[0]))


@dataclass
class RddDataset(SparkDataset):
    rdd: RDD

    def flat_map(self, function: PartitionFunction) -> RDD:
        layout, name = self.layout, self.table.name

        def run(index: int, points: Iterable[Any]) -> Iterable[Any]:
            chunks = point_chunks(points, layout, f"{name}, partition {index}")
            return function(decode_all(chunks, layout, index, index << OFFSET_BITS))

        return self.rdd.mapPartitionsWithIndex(run)

    def with_predictions(self, predict: Predict, note: Callable[[Any], None]) -> RDD:
        return self.flat_map(
            lambda blocks: (p for values in predict(blocks) if not isinstance(values, dict) for p in values.tolist())
        )

    def points(self, rows: Rows, feature_map: FeatureMap) -> RDD:
        """The RDD's own objects where possible, so that a subclass's per-sample code gets what it expects."""
        if self.layout.missing != "error":
            return super().points(rows, feature_map)

        def chosen(index: int, points: Iterable[Any]) -> Iterator[Any]:
            points = iter(points)
            for start in count(index << OFFSET_BITS, 1024):
                if not (some := list(islice(points, 1024))):
                    return
                yield from compress(some, masks([rows], start + np.arange(len(some)))[rows])  # type: ignore[arg-type]

        return self.rdd if rows == ALL_ROWS else self.rdd.mapPartitionsWithIndex(chosen)


def _column(name: str) -> Any:
    from pyspark.sql import functions

    return functions.col("`" + name.replace("`", "``") + "`")


def _for_arrow(frame: Any, name: str, dense: bool) -> Any:
    from pyspark.ml.functions import vector_to_array
    from pyspark.sql import functions, types

    if not isinstance(frame.schema[name].dataType, types.UserDefinedType):
        return _column(name)
    # The JVM turns arrays into Arrow several times faster than it does a vector's struct.
    vector = _column(name)
    return (
        functions.when(vector.isNotNull(), vector_to_array(vector)) if dense else functions.unwrap_udt(vector)
    ).alias(name)


def describe_frame(frame: Any, name: str) -> Table:
    require_distinct(frame.columns, name)
    with spark_errors():
        first_rows = frame.select([_for_arrow(frame, column, dense=False) for column in frame.columns]).limit(
            FIRST_ROWS
        )
    # toArrow would cast the batches, which fails on a null vector.
    batches = run_job(frame.sparkSession.sparkContext, first_rows._collect_as_arrow)
    require(sum(map(len, batches)), f"{name} has no rows")
    return Table(name, describe_columns(pa.Table.from_batches(batches), name, frame.schema.jsonValue()))


def map_batches(frame: Any, function: Callable[[Iterator[Any]], Iterable[Any]]) -> RDD:
    """An RDD of whatever `function` generates from each partition's Arrow batches."""

    def run(batches: Iterator[Any]) -> Iterator[Any]:
        for result in function(batches):
            yield pa.record_batch({"result": pa.array([pickle.dumps(result, protocol=5)], pa.binary())})

    rdd: RDD = frame.mapInArrow(run, "result binary").rdd
    return rdd.map(lambda row: pickle.loads(row[0]))


@dataclass
class FrameDataset(SparkDataset):
    frame: Any

    def flat_map_in_any_order(self, function: PartitionFunction) -> RDD:
        """Cached partitions are so quick to read that starting a task for each would be a large part of the cost."""
        return self.flat_map(function, self.context.defaultParallelism if self.frame.is_cached else None)

    def flat_map(self, function: PartitionFunction, tasks: int | None = None) -> RDD:
        from pyspark.sql import functions

        layout, name = self.layout, self.table.name

        def block(batch: Any) -> Block:
            positions = batch[POSITION].to_numpy()

            def locate(row: int) -> str:
                return f"{name}, partition {positions[row] >> OFFSET_BITS}, row {positions[row] % 2**OFFSET_BITS + 1}"

            chunk = Chunk(dict(zip(layout.names, batch.columns, strict=False)), len(batch), locate)
            return decode(chunk, layout, partition_number(), positions)

        with spark_errors():
            # mapInArrow can't take a name with a dot in it.
            columns = [column.alias(f"c{i}") for i, column in enumerate(_inputs(self.frame, layout))]
            frame = self.frame.select(*columns, functions.monotonically_increasing_id().alias(POSITION))
            frame = frame.coalesce(tasks) if tasks else frame
            return map_batches(frame, lambda batches: function(map(block, filter(len, batches))))

    def with_predictions(self, predict: Predict, note: Callable[[Any], None]) -> Any:
        from pyspark.sql import functions

        layout, name = replace(self.layout, label=None, weight=None), self.table.name

        def run(*columns: pa.Array) -> pa.Array:
            chunk = Chunk(dict(zip(layout.names, columns, strict=True)), len(columns[0]), lambda _: f"a row of {name}")
            predictions, notes = predict(iter([decode(chunk, layout, 0, np.arange(chunk.rows))]))
            note(notes)  # The frame is lazy, so this goes to the executor's log.
            return pa.array(predictions, from_pandas=True)

        return self.frame.withColumn(PREDICTION, functions.arrow_udf(run, "double")(*_inputs(self.frame, layout)))  # type: ignore[call-overload]


def _inputs(frame: Any, layout: Layout) -> list[Any]:
    sparse = {column.name for column in layout.features if column.sparse}
    return [_for_arrow(frame, name, dense=name not in sparse) for name in layout.names]
