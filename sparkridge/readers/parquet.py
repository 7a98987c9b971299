"""Parquet files, split at their row groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sparkridge.errors import SparkRidgeError, require
from sparkridge.numerics.block import block_rows
from sparkridge.readers.memory import arrow_chunk, describe_columns
from sparkridge.readers.roles import require_columns
from sparkridge.readers.table import SPLIT_BYTES, Chunk, Layout, Table, from_row


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except FileNotFoundError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise SparkRidgeError(f"{path} is not a readable Parquet file: {error}") from None


@dataclass(frozen=True)
class ParquetSplit:
    path: Path
    row_groups: range
    first_row: int
    rows: int
    size: int

    def count_rows(self) -> int:
        return self.rows

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        with _opened(self.path) as file:
            require_columns(layout, file.schema_arrow.names, str(self.path))
            first = self.first_row
            for batch in file.iter_batches(batch_rows(layout), self.row_groups, layout.names, use_threads=False):
                yield arrow_chunk(batch, from_row(str(self.path), first), batch.schema.names)
                first += len(batch)


def batch_rows(layout: Layout) -> int:
    if any(column.sparse for column in layout.features):
        return 2**15
    # Each plain column costs a call of its own, so many columns need more rows to pay for those.
    return max(block_rows(layout.width or 1), min(4 * len(layout.features), 4096))


def _splits(path: Path) -> Iterator[ParquetSplit]:
    with _opened(path) as file:
        groups = [file.metadata.row_group(i) for i in range(file.metadata.num_row_groups)]
    start = first_row = rows = size = 0
    for end, group in enumerate(groups, 1):
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if rows and (size >= SPLIT_BYTES // 2 or end == len(groups)):
            yield ParquetSplit(path, range(start, end), first_row, rows, size)
            start, first_row, rows, size = end, first_row + rows, 0, 0


def open_parquet(name: str, paths: Sequence[Path]) -> Table:
    splits = [split for path in paths for split in _splits(path)]
    require(splits, f"{name} has no rows")
    with _opened(splits[0].path) as file:
        # pandas saves an index that isn't a plain range as a column of this name.
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        sample = next(file.iter_batches(32, splits[0].row_groups, names, use_threads=False))
    return Table(name, describe_columns(sample, str(splits[0].path)), splits)
