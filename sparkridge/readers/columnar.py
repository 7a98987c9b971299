"""Parquet and ORC files. A large Parquet file is split at its row groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sparkridge.numerics.block import block_rows
from sparkridge.readers.filesystems import File
from sparkridge.readers.memory import index_columns
from sparkridge.readers.parts import Alignment
from sparkridge.readers.table import SPLIT_BYTES, Chunk, Layout, from_row

# Vectors can be wide, so fewer rows describe typed data than text.
FIRST_ROWS = 32


def _instant_types(leaves: Any, layout: Layout, own_names: dict[str, str]) -> dict[str, Any]:
    """Spark's own timestamps are instants. They are read as microseconds, since nanoseconds end in the year 2262."""
    if not layout.as_written:
        return {}
    spark_style = {leaf.path for leaf in leaves if leaf.physical_type == "INT96"}
    # Saved models hashed them as nanoseconds.
    kinds = dict.fromkeys(layout.as_written, pa.timestamp("us", "UTC"))
    kinds |= {name: pa.timestamp("ns") for name in layout.hashed if name not in layout.carry}
    return {name: kind for name, kind in kinds.items() if own_names.get(name) in spark_style}


def _batch_rows(layout: Layout) -> int:
    if any(column.sparse for column in layout.features):
        return 2**15
    return block_rows(layout.width or 1, len(layout.features))


@dataclass(frozen=True)
class ParquetSplit:
    file: File
    size: int
    row_groups: range | None = None  # None for all.
    first_row: int = 0
    rows: int | None = None

    @contextmanager
    def _opened(self, coded: Sequence[str] = ()) -> Iterator[Any]:
        with self.file.open() as stream:
            # Each read from the cloud is a request, so there a row group's columns are fetched together.
            remote = bool(self.file.filesystem.root) and self.file.filesystem.in_tasks
            options = {"buffer_size": 0 if remote else 2**20, "pre_buffer": remote, "coerce_int96_timestamp_unit": "us"}
            parquet = pq.ParquetFile(stream, **options)
            if coded := [name for name in coded if name in parquet.schema_arrow.names]:  # Spares decoding strings.
                parquet = pq.ParquetFile(stream, metadata=parquet.metadata, read_dictionary=coded, **options)
            yield parquet

    def first_rows(self) -> Any:
        with self._opened() as parquet:
            batch = next(parquet.iter_batches(FIRST_ROWS, use_threads=False), None)
            return pa.Table.from_batches([batch] if batch else [], parquet.schema_arrow)

    def count_rows(self) -> int:
        if self.rows is not None:
            return self.rows
        with self._opened() as parquet:
            return int(parquet.metadata.num_rows)

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        with self._opened(layout.as_written) as parquet:
            schema, first = parquet.schema_arrow, self.first_row
            aligned = Alignment(layout, schema.names, self.file, index_columns(schema))
            instants = _instant_types(parquet.schema, layout, aligned.wanted)
            for group in self.row_groups or range(parquet.num_row_groups):
                for batch in parquet.iter_batches(_batch_rows(layout), [group], aligned.wanted.values(), False):
                    chunk = aligned.chunk(batch, from_row(self.file.name, first))
                    zoned = {name: chunk.columns[name].cast(kind, safe=False) for name, kind in instants.items()}
                    yield chunk._replace(
                        columns={**chunk.columns, **zoned}, cut_file=self.file.name if self.row_groups else None
                    )
                    first += len(batch)

    def cut(self) -> Iterator["ParquetSplit"]:
        if self.size <= SPLIT_BYTES // 4 or not self.file.filesystem.in_tasks:
            yield self
            return
        with self._opened() as parquet:
            groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
        start = first_row = rows = size = 0
        for end, group in enumerate(groups, 1):
            rows, size = rows + group.num_rows, size + group.total_byte_size
            if rows and (size >= SPLIT_BYTES // 2 or end == len(groups)):
                yield ParquetSplit(self.file, size, range(start, end), first_row, rows)
                start, first_row, rows, size = end, first_row + rows, 0, 0


@dataclass(frozen=True)
class OrcSplit:
    file: File
    size: int
    rows = None

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        from pyarrow.orc import ORCFile

        with self.file.open() as stream:
            yield ORCFile(stream)

    def first_rows(self) -> Any:
        with self._opened() as orc:
            return pa.Table.from_batches([orc.read_stripe(0)[:FIRST_ROWS]] if orc.nstripes else [], orc.schema)

    def count_rows(self) -> int:
        with self._opened() as orc:
            return int(orc.nrows)

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        with self._opened() as orc:
            aligned, first, size = Alignment(layout, orc.schema.names, self.file), 0, _batch_rows(layout)
            for number in range(orc.nstripes):
                stripe = orc.read_stripe(number, list(aligned.wanted.values()) or None)
                for start in range(0, len(stripe), size):
                    yield aligned.chunk(stripe[start : start + size], from_row(self.file.name, first + start))
                first += len(stripe)

    def cut(self) -> Iterator["OrcSplit"]:
        yield self
