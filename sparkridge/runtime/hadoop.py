"""Read a URI, such as hdfs:// or s3a://, through Spark's own reader."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from pyspark import SparkContext
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

from sparkridge.errors import require
from sparkridge.readers.delimited import Delimited, preamble_of
from sparkridge.readers.dialect import sniff
from sparkridge.readers.files import PARQUET_MAGIC, is_pickle_start
from sparkridge.readers.libsvm import COLUMNS, LibSvm, is_libsvm
from sparkridge.readers.lines import HEAD_LINES, TextFormat
from sparkridge.readers.roles import Name
from sparkridge.readers.table import Chunk, Layout, Table
from sparkridge.runtime.session import spark_errors
from sparkridge.runtime.spark_sources import POSITION, describe_frame


def _lines(context: SparkContext, uri: str) -> Any:
    return SparkSession(context).read.text(uri).withColumn("line", sql.col("value").cast("binary"))


def _head(context: SparkContext, uri: str, lines: int) -> bytes:
    with spark_errors():
        return b"".join(row[0] + b"\n" for row in _lines(context, uri).select("line").take(lines))


def holds_pickles(context: SparkContext, uri: str) -> bool:
    return is_pickle_start(_head(context, uri, 1))


def open_uri(
    context: SparkContext, uri: str, header: bool | None, label: Name | None, numbered: bool
) -> tuple[Table, Any, Any]:
    """The table, a DataFrame of its rows with their ordinals, and for text the function that parses a batch."""
    head = _head(context, uri, HEAD_LINES)
    require(head, f"{uri} has no rows")
    with spark_errors():
        if head.startswith(PARQUET_MAGIC):
            frame = SparkSession(context).read.parquet(uri)
            return describe_frame(frame, uri), _with_ordinals(frame), None
        lines = _lines(context, uri)
        if is_libsvm(head):
            rows = lines.filter(~sql.col("value").rlike(r"^\s*(#|$)"))
            return Table(uri, COLUMNS), _with_ordinals(rows), partial(_parse, LibSvm())
        dialect, first_rows = sniff(head, uri, header, label)
        # Rows of nothing but separators must not be numbered, but may have to be scored.
        empty = sql.col("value").rlike(rf'^(\s|{re.escape(dialect.separator)}|"")*+$' if numbered else "^ *$")
        rows = lines.filter(~empty & ~sql.col("value").isin(preamble_of(head, dialect).decode().splitlines()))
        text_format = Delimited(dialect, uri)
        table = Table(uri, text_format.columns(first_rows), named=dialect.named)
        return table, _with_ordinals(rows), partial(_parse, text_format)


def _parse(text_format: TextFormat, batch: Any, layout: Layout, locate: Callable[[int], str]) -> Chunk:
    return text_format.parse(b"\n".join(batch[0].to_pylist()), layout, locate)


def _with_ordinals(frame: Any) -> Any:
    """Number rows in file order by a quick count, so that folds don't depend on how Spark packs the files."""
    keys = ["__sparkridge_file", "__sparkridge_start"]
    place = sql.col("_metadata.file_path").alias(keys[0]), sql.col("_metadata.file_block_start").alias(keys[1])
    keyed = frame.select("*", *place, sql.monotonically_increasing_id().alias(POSITION))
    shifts, ordinal = [], 0
    for file, start, first, rows in sorted(keyed.groupBy(keys).agg(sql.min(POSITION), sql.count("*")).collect()):
        shifts += [sql.lit(f"{file} {start}"), sql.lit(ordinal - first).cast("long")]
        ordinal += rows
    return keyed.withColumn(POSITION, sql.col(POSITION) + sql.create_map(*shifts)[sql.concat_ws(" ", *keys)]).drop(
        *keys
    )
