"""Send values to Spark tasks, and gather their results."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

from py4j.protocol import Py4JError
from pyspark import RDD, SparkContext, StorageLevel, cloudpickle

from sparkridge.errors import SparkRidgeError
from sparkridge.numerics.block import Block
from sparkridge.runtime.block_files import read_blocks, write_blocks
from sparkridge.runtime.dataset import Merge, T
from sparkridge.runtime.progress import Progress
from sparkridge.runtime.session import run_job, spark_errors

# Gets a partition's blocks, which are read only if it iterates over them.
PartitionFunction = Callable[[Iterator[Block]], Iterable[Any]]

BROADCAST_BYTES = 2**18
COLLECT_BYTES = 2**27  # More than this in all is merged on executors, in a tree.


@dataclass
class Outcome:
    """A task's result. Bad input comes back as a value, which Spark neither retries nor wraps in a stack trace."""

    values: list[Any] = field(default_factory=list)  # One, or none.
    error: SparkRidgeError | None = None

    @classmethod
    def of(cls, function: Callable[..., Any], *arguments: Any) -> "Outcome":
        try:
            return cls([function(*arguments)])
        except SparkRidgeError as error:
            return cls(error=error)

    def merged(self, other: "Outcome", merge: Merge[Any]) -> "Outcome":
        values = self.values + other.values
        return Outcome([reduce(merge, values)] if values else [], self.error or other.error)

    def checked(self) -> "Outcome":
        if self.error:
            raise self.error
        return self


def gather(outcomes: RDD, merge: Merge[Any], result_bytes: int, progress: Progress) -> Outcome:
    def combine(left: Outcome, right: Outcome) -> Outcome:
        return left.merged(right, merge)

    def action() -> Outcome:
        count = outcomes.getNumPartitions()
        if is_local(context) and result_bytes > BROADCAST_BYTES and count <= context.defaultParallelism:
            files = outcomes.map(partial(_write_result, folder)).collect()
            return reduce(combine, map(_read_result, files), Outcome())
        if count > 4 and count * result_bytes > COLLECT_BYTES:
            return outcomes.treeAggregate(Outcome(), combine, combine, depth=math.ceil(math.log(count, 3)))
        return reduce(combine, outcomes.collect(), Outcome())

    context = outcomes.context
    with TemporaryDirectory(dir=context._temp_dir, ignore_cleanup_errors=True) as folder:
        return run_job(context, action, progress).checked()


def _write_result(folder: str, outcome: Outcome) -> Path:
    with NamedTemporaryFile(dir=folder, delete=False) as file:
        pickle.dump(outcome, file, protocol=5)
    return Path(file.name)


def _read_result(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def is_local(context: SparkContext) -> bool:
    """Then large values go through files, which spares the JVM several copies of each."""
    return str(context.master).startswith("local")


@dataclass
class _InFile:
    path: Path

    @cached_property
    def value(self) -> Any:
        return next(read_blocks(self.path) or iter(()))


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
    if is_local(context):
        with TemporaryDirectory(dir=context._temp_dir, ignore_cleanup_errors=True) as folder:
            kept = _InFile(Path(folder, "value"))
            write_blocks(kept.path, [_Pickled(outline, arrays)])
            yield lambda: kept.value
        return
    with spark_errors():
        broadcast: Any = context.broadcast(_Pickled(outline, arrays))
    try:
        yield lambda: broadcast.value
    finally:
        with suppress(Py4JError, OSError):
            broadcast.destroy()


@contextmanager
def cached(rdd: Any, level: StorageLevel = StorageLevel.MEMORY_ONLY) -> Iterator[Any]:
    """Cache an RDD for a while, unless its owner has."""
    if rdd.is_cached:
        yield rdd
        return
    try:
        yield rdd.persist(level)
    finally:
        with suppress(Py4JError, OSError):
            rdd.unpersist(blocking=True)


def run_partitions(rdd: RDD, partitions: Iterable[int]) -> list[Any]:
    return run_job(rdd.context, lambda: rdd.context.runJob(rdd, lambda items: items, list(partitions)))
