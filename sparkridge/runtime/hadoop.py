"""Files that only Hadoop can open, such as hdfs: and s3a: ones. Spark delivers their bytes to the usual splits.

Spark's text source is the one that streams a file of any size, whatever its bytes are. A task copies what it gets to
its own disk, and reads that as it would a local file.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from tempfile import NamedTemporaryFile
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

from sparkridge.errors import require
from sparkridge.numerics.block import Block
from sparkridge.readers.arrays import as_mask
from sparkridge.readers.decode import Share
from sparkridge.readers.filesystems import CODEC_SUFFIXES, LocalFiles
from sparkridge.readers.table import SPLIT_BYTES, Table
from sparkridge.readers.text import LOOK_AHEAD, TextSplit
from sparkridge.runtime.classic import Classic, RddParts
from sparkridge.runtime.cluster import OFFSET_BITS, Outcome, PartitionFunction, Parts, scratch_folders, spark_errors
from sparkridge.runtime.dataset import UNCOUNTED, task_count
from sparkridge.runtime.progress import Progress
from sparkridge.runtime.spark import SparkDataset

MAX_CUTS = 256  # Of one file. The driver looks at each.
Place = tuple[str, int]  # A split's file, and its first byte.


@contextmanager
def delivered_by_spark(table: Table, progress: Progress, cluster: Classic, root: str) -> Iterator["HadoopDataset"]:
    block = max(SPLIT_BYTES, max(split.size for split in table.splits) // MAX_CUTS)
    splits = [cut for split in table.splits for cut in _cut(split, block)]
    dataset = HadoopDataset(replace(table, splits=splits), progress, cluster, root, block)
    try:
        yield dataset
    except ValueError:
        dataset.require_unchanged()  # That would be the real cause.
        raise
    if not dataset.checked:  # Otherwise that was done in time, before any output took its place.
        dataset.require_unchanged()


def _cut(split: Any, block: int) -> list[Any]:
    """Spark cuts text at the first line end past each block, which must not be inside a quoted cell."""
    offsets = list(range(block, split.size, block))
    if not (offsets and isinstance(split, TextSplit) and split.is_cuttable()) or split.file.name.endswith(
        CODEC_SUFFIXES
    ):
        return [split]
    split = replace(split, format=split.resolved()[0])
    with split.file.open() as stream:
        for offset in offsets:
            stream.seek(offset)
            window = stream.read(LOOK_AHEAD)
            cut, row_end = window.find(b"\n") + 1, split.format.row_end(window)
            if not (cut and row_end) or window[cut:row_end].count(b'"') % 2:
                return [split]
    return split.cut(offsets)


def _place(split: Any) -> Place:
    return split.file.entry.path, getattr(split, "start", 0)


def _is_whole(split: Any) -> bool:
    return bool(split.size == split.file.size)


@dataclass
class HadoopDataset(SparkDataset):
    cluster: Classic
    root: str
    block: int
    checked: list[bool] = field(default_factory=list)  # Shared by all layouts of the table.

    @property
    def gives_small_parts_in_order(self) -> bool:
        """Spark's reader takes the largest file first."""
        return False

    def require_unchanged(self) -> None:
        splits: Sequence[Any] = self.table.splits
        for file in {split.file.name: split.file for split in splits}.values():
            file.require_unchanged()
        self.checked.append(True)

    def flat_map(self, function: PartitionFunction) -> Parts:
        layout, positions = self.layout, self._first_positions

        def blocks(splits: Iterator[tuple[int, Any]]) -> Iterator[Block]:
            for number, split in splits:
                yield from Share([split], number, positions[number]).blocks(layout)

        return self._map_splits(lambda splits: function(blocks(splits)))

    @cached_property
    def _first_positions(self) -> list[int]:
        splits = self.table.splits
        counts = np.full(len(splits), 0 if self.numbered else UNCOUNTED)
        if self.numbered and not isinstance(splits[0], TextSplit):  # Their footers tell.
            counts[:-1] = [split.count_rows() for split in splits[:-1]]
        elif self.numbered and splits[1:]:
            found = self._map_splits(lambda mine: [Outcome.of(dict, ((i, split.count_rows()) for i, split in mine))])
            for outcome in found.collect():
                for number, count in outcome.result().items():
                    counts[number] = count
        return list(map(int, counts.cumsum() - counts))

    def _map_splits(self, function: Callable[[Iterator[tuple[int, Any]]], Iterable[Any]]) -> Parts:
        """`function` gets a task's splits, each with its number, and each readable until the next is taken."""
        rdds = []
        for whole in (True, False):
            splits: dict[Place, tuple[int, Any]] = {
                _place(split): (i, split) for i, split in enumerate(self.table.splits) if _is_whole(split) == whole
            }
            if splits:
                sizes = [split.size for _, split in splits.values()]
                with spark_errors():
                    lines = self._lines(sorted({path for path, _ in splits}), max(sizes) + 1 if whole else self.block)
                    lines = lines.coalesce(task_count(sum(sizes), self.cluster.slots))
                    rdds.append(self.cluster.map_batches(lines, partial(_on_copies, function, splits)).rdd)
        return RddParts(rdds[0].union(rdds[1]) if rdds[1:] else rdds[0])

    def _lines(self, paths: list[str], block: int) -> Any:
        """A partition for each block of each file, whatever the number of cores. Its first line tells its place."""
        user = SparkSession(self.cluster.context)
        session = user.newSession()
        for key, _ in user.sql("SET").collect():  # Credentials may have been set on the user's session.
            if not key.startswith("spark.") or key.startswith("spark.hadoop."):
                session.conf.set(key, user.conf.get(key) or "")  # SET blanks out secrets.
        for key in ("maxPartitionBytes", "openCostInBytes"):
            session.conf.set(f"spark.sql.files.{key}", str(block))
        session.conf.unset("spark.sql.files.maxPartitionNum")
        reader = session.read.options(recursiveFileLookup=True, ignoreCorruptFiles=False, ignoreMissingFiles=False)
        frame = reader.text([self.root + re.sub(r"[][*?{}\\]", r"\\\g<0>", path) for path in paths], lineSep="\n")
        require(
            len(frame.inputFiles()) == len(paths),
            f"Spark skips files in {self.table.name} whose names start with _ or a dot",
        )
        is_first = sql.monotonically_increasing_id() % 2**OFFSET_BITS == 0
        return frame.select(
            sql.concat("value", sql.lit("\n")).cast("binary").alias("line"),
            sql.when(is_first, sql.col("_metadata.file_path")).alias("path"),
            sql.when(is_first, sql.col("_metadata.file_block_start")).alias("start"),
        )


def _runs(batches: Iterable[Any]) -> Iterator[tuple[Place, Any]]:
    """The bytes of the batches' lines, in runs that each come from one place."""
    place = "", 0
    for batch in filter(len, batches):
        lines = batch["line"]
        offsets = np.frombuffer(lines.buffers()[1], f"i{8 if 'large' in str(lines.type) else 4}")[lines.offset :]
        firsts = np.flatnonzero(as_mask(batch["path"].is_valid())).tolist()
        for first, end in zip([0, *firsts], [*firsts, len(batch)], strict=True):
            if first < end:
                if uri := batch["path"][first].as_py():
                    place = unquote(urlsplit(uri).path), batch["start"][first].as_py()
                yield place, lines.buffers()[2][offsets[first] : offsets[end]]


def _on_copies(
    function: Callable[..., Iterable[Any]], splits: dict[Place, tuple[int, Any]], batches: Any
) -> Iterable[Any]:
    def copies() -> Iterator[tuple[int, Any]]:
        for place, runs in groupby(_runs(batches), key=lambda run: run[0]):
            number, split = splits[place]
            with NamedTemporaryFile(dir=scratch_folders()[0]) as copy:
                copy.writelines(data for _, data in runs)
                if _is_whole(split) and copy.tell() != split.size:  # The file had no line end as its last byte.
                    copy.truncate(copy.tell() - 1)
                copy.flush()
                file = replace(split.file, filesystem=LocalFiles(), entry=LocalFiles().entry(copy.name))
                yield number, replace(split, **{"rows_file" if isinstance(split, TextSplit) else "file": file})

    return function(copies())
