"""Run tasks on Spark, over any source that can hand a partition's blocks to a function."""

import math
import operator
import os
import pickle
import shutil
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark import RDD, SparkContext, cloudpickle

from sparkridge.errors import SparkRidgeError
from sparkridge.numerics.block import Block
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.rows import Rows, masks
from sparkridge.readers.points import block_points
from sparkridge.runtime.dataset import Blocks, Dataset, Merge, Prepare, T, Task
from sparkridge.runtime.progress import Progress
from sparkridge.runtime.session import run_job, spark_errors
from sparkridge.runtime.store import read_blocks, write_blocks

# Gets a partition's number and its blocks, which are read only if it iterates over them.
PartitionFunction = Callable[[int, Iterator[Block]], Iterable[Any]]

BROADCAST_BYTES = 2**18
COLLECT_BYTES = 2**27  # More than this in all is merged on executors, in a tree.


@dataclass
class Outcome:
    """A task's result. Bad input comes back as a value, which Spark neither retries nor wraps in a stack trace."""

    values: list[Any] = field(default_factory=list)  # One, or none.
    error: SparkRidgeError | None = None
    missed: tuple[int, ...] = ()  # Partitions whose stored blocks were not on the task's host.

    @classmethod
    def of(cls, function: Callable[..., Any], *arguments: Any) -> "Outcome":
        try:
            return cls([function(*arguments)])
        except SparkRidgeError as error:
            return cls(error=error)

    def merged(self, other: "Outcome", merge: Merge[Any]) -> "Outcome":
        values = self.values + other.values
        return Outcome([reduce(merge, values)] if values else [], self.error or other.error, self.missed + other.missed)

    def checked(self) -> "Outcome":
        if self.error:
            raise self.error
        return self


def _gather(outcomes: RDD, merge: Merge[Any], result_bytes: int, progress: Progress) -> Outcome:
    def combine(left: Outcome, right: Outcome) -> Outcome:
        return left.merged(right, merge)

    def action() -> Outcome:
        count = outcomes.getNumPartitions()
        if count > 4 and count * result_bytes > COLLECT_BYTES:
            return outcomes.treeAggregate(Outcome(), combine, combine, depth=math.ceil(math.log(count, 3)))
        return reduce(combine, outcomes.collect(), Outcome())

    return run_job(outcomes.context, action, progress).checked()


@dataclass
class _Pickled:
    """Unpickles to the value itself. Broadcasts use plain pickle, which can't carry a class defined in a script."""

    outline: bytes
    arrays: list[pickle.PickleBuffer]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.outline, self.arrays)


def _unpickle(outline: bytes, arrays: list[Any]) -> Any:
    return pickle.loads(outline, buffers=arrays)


@contextmanager
def shared(context: SparkContext, value: T) -> Iterator[Callable[[], T]]:
    """Yield a function that gives `value` inside tasks. A large value is broadcast, and destroyed afterwards."""
    arrays: list[pickle.PickleBuffer] = []
    outline = cloudpickle.dumps(value, buffer_callback=arrays.append)
    if len(outline) + sum(array.raw().nbytes for array in arrays) < BROADCAST_BYTES:
        yield lambda: value
        return
    with spark_errors():
        broadcast: Any = context.broadcast(_Pickled(outline, arrays))
    try:
        yield lambda: broadcast.value
    finally:
        with suppress(Py4JError, OSError):
            broadcast.destroy()


@contextmanager
def cached(rdd: RDD) -> Iterator[RDD]:
    """Cache an RDD for a while, unless its owner has."""
    if rdd.is_cached:
        yield rdd
        return
    try:
        yield rdd.cache()
    finally:
        with suppress(Py4JError, OSError):
            rdd.unpersist(blocking=True)


@dataclass
class SparkDataset(Dataset):
    context: SparkContext

    @abstractmethod
    def flat_map(self, function: PartitionFunction) -> RDD: ...

    @property
    def runtime(self) -> str:
        return f"Spark ({self.context.master})"

    def aggregate(self, task: Task[T], merge: Merge[T] = operator.add, result_bytes: int = 0) -> T:
        self.progress.start_pass()
        with shared(self.context, task) as get_task:
            outcomes = self.flat_map(lambda _, blocks: [Outcome.of(get_task(), blocks)])
            values = _gather(outcomes, merge, result_bytes, self.progress).values
        return values[0] if values else task(iter(()))

    def stream(self, function: Callable[[Block], T]) -> Iterator[T]:
        self.progress.start_pass()
        with shared(self.context, function) as get_function:
            outcomes = self.flat_map(lambda _, blocks: [Outcome.of(list, map(get_function(), blocks))])
            count, wave = outcomes.getNumPartitions(), self.context.defaultParallelism
            for start in range(0, count, wave):
                for outcome in run_partitions(outcomes, range(start, min(start + wave, count))):
                    yield from outcome.checked().values[0]
                self.progress.show((start + wave) / count)

    def points(self, rows: Rows, feature_map: FeatureMap) -> RDD:
        """The chosen rows as (features, label) pairs."""
        return self.flat_map(partial(_chosen_points, rows, feature_map))

    @contextmanager
    def stored(self, prepare: Prepare) -> Iterator[Blocks]:
        key = f"sparkridge-{uuid.uuid4().hex}"
        try:
            with cached(self.flat_map(partial(_store_partition, key, prepare))) as handles:
                yield _StoredOnExecutors(self, prepare, key, handles)
        finally:
            with suppress(SparkRidgeError, Py4JError, OSError):
                # Tasks can't be aimed at executors, so every slot gets one.
                slots = self.context.defaultParallelism
                everywhere = self.context.parallelize(range(slots), slots)
                run_job(self.context, lambda: everywhere.foreach(lambda _: _remove_blocks(key)))


def run_partitions(rdd: RDD, partitions: Iterable[int]) -> list[Any]:
    return run_job(rdd.context, lambda: rdd.context.runJob(rdd, lambda items: items, list(partitions)))


def _chosen_points(rows: Rows, feature_map: FeatureMap, index: int, blocks: Iterator[Block]) -> Iterator[Any]:
    for block in blocks:
        mask = masks([rows], block.positions)[rows]
        for piece in feature_map.apply(block if mask is None else block.take(mask)):
            yield from block_points(piece)


@dataclass
class _StoredOnExecutors:
    """`handles` is a tiny cached RDD of partition numbers.

    Spark sends each task to the executor that caches its handle, which is where the blocks were written, and
    recomputes both if that executor is lost. A task that still finds no blocks reports it, and the driver reruns
    that partition from the source.
    """

    source: SparkDataset
    prepare: Prepare
    key: str
    handles: RDD
    placed: bool = False

    def aggregate(self, task: Task[T], merge: Merge[T] = operator.add, result_bytes: int = 0) -> T:
        context, key, prepare = self.source.context, self.key, self.prepare
        self.source.progress.start_pass()
        # Once blocks have their places, a task for each core takes all that are near it, and returns one result.
        handles = self.handles.coalesce(context.defaultParallelism) if self.placed else self.handles
        with shared(context, task) as get_task:
            outcomes = handles.mapPartitions(lambda mine: [_run_on_stored(key, get_task(), list(mine))])
            total = _gather(outcomes, merge, result_bytes, self.source.progress)
            missed, wave = sorted(total.missed), context.defaultParallelism
            for start in range(0, len(missed), wave):
                rerun = self.source.flat_map(
                    lambda index, blocks: [Outcome.of(lambda: get_task()(_load(key, prepare, index, blocks)))]
                )
                for outcome in run_partitions(rerun, missed[start : start + wave]):
                    total = total.merged(outcome.checked(), merge)
        self.placed = True
        return total.values[0] if total.values else task(iter(()))


def _local_directories() -> list[Path]:
    """The executor's own scratch space, which Spark removes when the executor ends."""
    return [Path(folder) for folder in os.environ["SPARK_LOCAL_DIRS"].split(",")]


def _block_file(key: str, index: int) -> Path:
    folders = _local_directories()
    return folders[index % len(folders)] / key / str(index)


def _load(key: str, prepare: Prepare, index: int, blocks: Iterator[Block]) -> Iterator[Any]:
    path = _block_file(key, index)
    return read_blocks(path) or write_blocks(path, prepare(blocks))


def _store_partition(key: str, prepare: Prepare, index: int, blocks: Iterator[Block]) -> list[Outcome]:
    return [Outcome([index], Outcome.of(_load, key, prepare, index, blocks).error)]


def _run_on_stored(key: str, task: Task[Any], handles: list[Outcome]) -> Outcome:
    if failed := [handle for handle in handles if handle.error]:
        return Outcome(error=failed[0].error)
    missed = []

    def blocks_of(index: int) -> Iterable[Any]:
        if (blocks := read_blocks(_block_file(key, index))) is None:
            missed.append(index)
        return blocks or ()

    outcome = Outcome.of(task, chain.from_iterable(map(blocks_of, sorted(handle.values[0] for handle in handles))))
    return Outcome(outcome.values, outcome.error, tuple(missed))


def _remove_blocks(key: str) -> None:
    """Remove this executor's blocks, and those that a killed one left beside them."""
    for folder in _local_directories():
        for blocks in folder.parent.glob(f"blockmgr-*/{key}"):
            shutil.rmtree(blocks, ignore_errors=True)
