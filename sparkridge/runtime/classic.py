"""Classic Spark: tasks travel as RDD functions, and large values as broadcasts."""

import operator
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pyspark
from pyspark import cloudpickle

from sparkridge.runtime.cluster import (
    Cluster,
    Outcome,
    PartitionFunction,
    Parts,
    cached,
    package_archive,
    quietly,
    result_rows,
    results_of,
    spark_errors,
)
from sparkridge.runtime.dataset import STREAM_BYTES, Merge, T
from sparkridge.runtime.progress import Progress

BROADCAST_BYTES = 2**18

if TYPE_CHECKING or hasattr(pyspark, "RDD"):
    from pyspark import RDD
else:  # pyspark-client has none. Code that names them must still import, so that it can say what to use instead.
    RDD = type("RDD", (), {})


@dataclass
class RddParts(Parts):
    rdd: RDD

    @property
    def count(self) -> int:
        with spark_errors():
            return int(self.rdd.getNumPartitions())

    def map(self, function: Callable[[int, Iterator[Any]], Iterable[Any]]) -> "RddParts":
        return RddParts(self.rdd.mapPartitionsWithIndex(lambda number, items: function(number, iter(items))))

    def coalesce(self, count: int) -> "RddParts":
        return RddParts(self.rdd.coalesce(count))

    def merged_in_threes(self, merge: Merge[Any]) -> "RddParts":
        keyed = self.map(lambda number, items: ((number // 3, item) for item in items)).rdd
        return RddParts(keyed.reduceByKey(merge, -(-self.count // 3), operator.index).values())

    @contextmanager
    def cached(self) -> Iterator["RddParts"]:
        with cached(self.rdd):
            yield self

    def pinned(self) -> AbstractContextManager["RddParts"]:
        """An RDD plans its partitions once."""
        return nullcontext(self)

    def collect(self, progress: Progress | None = None, only: Sequence[int] | None = None) -> list[Any]:
        rdd, context = self.rdd, self.rdd.context
        return run_job(
            context, rdd.collect if only is None else lambda: context.runJob(rdd, iter, list(only)), progress
        )

    def in_order(self, progress: Progress, is_small_and_ordered: bool) -> Iterator[Any]:
        with nullcontext(self) if is_small_and_ordered else self._regrouped(progress) as parts:
            count, wave = parts.count, self.rdd.context.defaultParallelism
            for start in range(0, count, wave):
                yield from parts.collect(only=range(start, min(start + wave, count)))
                progress.show((start + wave) / count)

    @contextmanager
    def _regrouped(self, progress: Progress) -> Iterator["RddParts"]:
        """Sorted, in partitions of a bounded size."""
        with cached(self.rdd, pyspark.StorageLevel.DISK_ONLY) as placed:
            sizes = RddParts(placed.mapValues(lambda outcome: Outcome(list(map(len, outcome.values)), outcome.error)))
            found = sorted(sizes.collect(progress), key=lambda pair: pair[0])
            groups = np.cumsum([outcome.result() for _, outcome in found], dtype=int) // STREAM_BYTES
            group_of = dict(zip((place for place, _ in found), groups.tolist(), strict=True))
            yield RddParts(
                placed.repartitionAndSortWithinPartitions(int(groups.max(initial=0)) + 1, group_of.__getitem__)
            )


class Classic(Cluster):
    def __init__(self, context: Any) -> None:
        self.context, self.name = context, f"Spark ({context.master})"
        self.is_local = context.master.partition("[")[0] == "local"
        ship(context)

    @property
    def slots(self) -> int:
        return int(self.context.defaultParallelism)

    def parallelize(self, items: Sequence[Any]) -> RddParts:
        return RddParts(self.context.parallelize(items, len(items)))

    def map_batches(self, frame: Any, function: PartitionFunction, is_pinned: bool = False) -> RddParts:
        return RddParts(result_rows(frame, function).rdd.mapPartitions(results_of))

    def shared(self, value: T) -> AbstractContextManager[Callable[[], T]]:
        return shared(self.context, value)


# The names of the files that each context has. Asking it takes as long as a small job.
_shipped: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def ship(context: Any, *modules: str) -> None:
    """Make the package and the given files importable on executors. Call it before building an RDD."""
    shipped = _shipped.setdefault(context, set())
    for path in map(Path, filter(None, [package_archive(), *modules])):
        if path.name not in shipped and path.is_file():
            if not any(name.endswith(f"/{path.name}") for name in context.listFiles):
                context.addPyFile(str(path))
            shipped.add(path.name)


def run_job(context: Any, action: Callable[[], T], progress: Progress | None = None) -> T:
    """Run a Spark action on another thread, so that this one can show progress and take Ctrl-C cleanly."""
    tag = f"sparkridge-{uuid.uuid4().hex}"
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            context.addJobTag(tag)
            outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    pyspark.InheritableThread(run, daemon=True).start()
    try:
        while not wait([outcome], timeout=0.5).done:
            if progress and progress.visible:
                progress.show(_fraction_done(context))
    except BaseException:
        with quietly():
            while not outcome.done():
                context.cancelJobsWithTag(tag)
                wait([outcome], timeout=0.5)
        raise
    with spark_errors():
        return outcome.result()


def _fraction_done(context: Any) -> float:
    tracker = context.statusTracker()
    stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
    return sum(stage.numCompletedTasks for stage in stages) / max(sum(stage.numTasks for stage in stages), 1)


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
def shared(context: Any, value: T) -> Iterator[Callable[[], T]]:
    """Yield a function that gives `value` inside tasks. A large value is broadcast, and destroyed afterwards."""
    arrays: list[pickle.PickleBuffer] = []
    outline = cloudpickle.dumps(value, buffer_callback=arrays.append)
    if len(outline) + sum(array.raw().nbytes for array in arrays) < BROADCAST_BYTES:
        yield lambda: value
        return
    with spark_errors():
        broadcast = context.broadcast(_Pickled(outline, arrays))
    try:
        yield lambda: broadcast.value
    finally:
        with quietly():
            broadcast.destroy()
