"""Keep blocks memory-mapped on executors' disks, and survive the loss of either."""

import operator
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from py4j.protocol import Py4JError
from pyspark import RDD, SparkContext, TaskContext

from sparkridge.errors import SparkRidgeError
from sparkridge.numerics.block import Block
from sparkridge.runtime.block_files import read_blocks, write_blocks
from sparkridge.runtime.dataset import Blocks, Merge, Prepare, T, Task
from sparkridge.runtime.progress import Progress
from sparkridge.runtime.session import run_job
from sparkridge.runtime.spark_jobs import Outcome, PartitionFunction, cached, gather, run_partitions, shared


class _Partial(NamedTuple):
    result: Any
    missed: dict[int, str]  # The partitions whose files were not on the task's executor, with the files' names.
    folders: set[Path]


@dataclass
class _Stored:
    """`handles` is a tiny cached RDD that holds, for each partition, its number and the name of its file.

    Spark sends a task to the executor that caches its handle, which is where the file was written, and recomputes
    both if that executor is lost. A task that still finds no file reports it, and the driver reruns that partition.
    It does so on the same RDD: a new one is planned for the cores of the moment, and its partitions hold other rows.
    """

    names: RDD  # Stores the blocks anew whenever it is computed.
    progress: Progress
    key: str
    handles: RDD
    folders: set[Path] = field(default_factory=set)

    def aggregate(self, task: Task[T], merge: Merge[T] = operator.add, result_bytes: int = 0) -> T:
        key, context = self.key, self.handles.context
        slots, join = context.defaultParallelism, partial(_join, merge)
        self.progress.start_pass()
        # Once files have their places, a task for each slot takes all that are near it, and returns one result.
        handles = self.handles.coalesce(slots) if self.folders else self.handles
        with shared(context, task) as get_task:
            outcomes = handles.mapPartitions(lambda mine: [Outcome.of(_run_on_stored, key, get_task(), list(mine))])
            (total,) = gather(outcomes, join, result_bytes, self.progress).values
            missed = total.missed
            for start in range(0, len(missed), slots):
                rerun = self.names.mapPartitionsWithIndex(
                    lambda i, stored: [Outcome.of(_rerun, key, get_task(), i, missed[i], *stored)]
                )
                for outcome in run_partitions(rerun, sorted(missed)[start : start + slots]):
                    total = join(total, outcome.checked().values[0])
        self.folders |= total.folders
        return total.result


@contextmanager
def stored_on_executors(
    context: SparkContext, source: Callable[[PartitionFunction], RDD], prepare: Prepare, progress: Progress
) -> Iterator[Blocks]:
    key = f"sparkridge-{uuid.uuid4().hex}"
    names = source(lambda blocks: [Outcome.of(_store, key, prepare, blocks)])
    handles = names.mapPartitionsWithIndex(lambda index, outcomes: [(index, outcome) for outcome in outcomes])
    stored = _Stored(names, progress, key, handles)
    try:
        with cached(handles):
            yield stored
    finally:
        with suppress(SparkRidgeError, Py4JError, OSError):
            # Tasks can't be aimed at executors, so every slot gets one.
            slots = context.defaultParallelism
            everywhere = context.parallelize([stored.folders] * slots, slots)
            run_job(context, partial(everywhere.foreach, partial(_remove, key)))


def _join(merge: Merge[Any], left: _Partial, right: _Partial) -> _Partial:
    return _Partial(merge(left.result, right.result), left.missed | right.missed, left.folders | right.folders)


def _folders(key: str) -> list[Path]:
    """In the executor's own scratch space, which Spark removes when the executor ends."""
    return [Path(folder, key) for folder in os.environ["SPARK_LOCAL_DIRS"].split(",")]


def _path(key: str, name: str) -> Path:
    folders = _folders(key)
    return folders[int(name, 16) % len(folders)] / name


def _store(key: str, prepare: Prepare, blocks: Iterator[Block]) -> str:
    """The name is random because a task inside mapInArrow can't always tell which partition it holds."""
    name = uuid.uuid4().hex
    write_blocks(_path(key, name), prepare(blocks))
    return name


def _numbered(index: int, blocks: Iterable[Block]) -> Iterator[Block]:
    """Add the Spark partition's number, so that blocks of different ones never pass as one partition."""
    return (replace(block, partition=block.partition + (index << 32)) for block in blocks)


def _run_on_stored(key: str, task: Task[Any], handles: list[tuple[int, Outcome]]) -> _Partial:
    names = {index: outcome.checked().values[0] for index, outcome in sorted(handles)}
    missed = {}

    def blocks() -> Iterator[Block]:
        for index, name in names.items():
            if (kept := read_blocks(_path(key, name))) is None:
                missed[index] = name
            yield from _numbered(index, kept or ())

    return _Partial(task(blocks()), missed, set(_folders(key)))


def _rerun(key: str, task: Task[Any], index: int, name: str, stored: Outcome) -> _Partial:
    _path(key, name).parent.mkdir(mode=0o700, exist_ok=True)
    shutil.move(_path(key, stored.checked().values[0]), _path(key, name))
    return _run_on_stored(key, task, [(index, Outcome([name]))])


def partition_number() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def _remove(key: str, known: set[Path]) -> None:
    """Remove this executor's files, and any on this host that a lost executor left."""
    for folder in known | set(_folders(key)):
        shutil.rmtree(folder, ignore_errors=True)
