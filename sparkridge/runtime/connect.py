"""Spark Connect: there are no RDDs, so tasks travel as mapInArrow functions, and large values inside them."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

from pyspark import StorageLevel

from sparkridge.runtime.cluster import (
    Cluster,
    PartitionFunction,
    Parts,
    cached,
    package_archive,
    result_rows,
    results_of,
    spark_errors,
)
from sparkridge.runtime.dataset import Merge, T
from sparkridge.runtime.progress import Progress

SLOTS_SECONDS = 60  # Counting the slots takes a job, and they change only as executors come and go.
PARTITIONS_PER_SLOT = 4  # A DataFrame can't be asked how many it has, so it is coalesced to at most these.


NUMBER = "__sparkridge_partition"
Numbered = Callable[[int, Iterator[Any]], Iterable[Any]]


def _unpickled(_: int, batches: Iterable[Any]) -> Iterator[Any]:
    rows = (zip(batch["piece"], batch["last"].to_pylist(), strict=True) for batch in batches)
    return results_of((piece.as_buffer(), is_last) for piece, is_last in chain.from_iterable(rows))


def _with_number(function: Numbered, batches: Iterator[Any]) -> Iterable[Any]:
    """The number comes with the rows: a task that recomputes a lost partition for another has that one's."""
    first = next(batches := filter(len, batches), None)
    return () if first is None else function(first[NUMBER][0].as_py(), chain([first], batches))


@dataclass
class FrameParts(Parts):
    """What `function` makes of each partition of `frame`. Functions are composed, so that a job has one Python step."""

    frame: Any
    function: Numbered
    partitions: int
    may_move: bool = False  # Spark plans its partitions anew for each job.

    @property
    def count(self) -> int:
        return self.partitions

    def _computed(self) -> Any:
        numbered = self.frame.selectExpr("*", f"spark_partition_id() AS {NUMBER}")
        return result_rows(numbered, partial(_with_number, self.function))

    def _rows(self) -> Any:
        return self.frame if self.function is _unpickled else self._computed()

    def map(self, function: Numbered) -> "FrameParts":
        first = self.function
        return replace(self, function=lambda number, batches: function(number, iter(first(number, batches))))

    def coalesce(self, count: int) -> "FrameParts":
        return FrameParts(self._rows().coalesce(count), _unpickled, min(count, self.count))

    def merged_in_threes(self, merge: Merge[Any]) -> "FrameParts":
        count, rows = -(-self.count // 3), self._computed()
        together = rows.selectExpr("*", "shiftright(number, 32) AS task").repartition(count, "task")
        parts = FrameParts(together.sortWithinPartitions("number"), _unpickled, count)
        return parts.map(lambda _, items: [reduce(merge, items, first) for first in items])

    @contextmanager
    def cached(self) -> Iterator["FrameParts"]:
        with cached(self._rows()) as rows:
            yield FrameParts(rows, _unpickled, self.count)

    @contextmanager
    def pinned(self) -> Iterator["FrameParts"]:
        with cached(self.frame, StorageLevel.DISK_ONLY) if self.may_move else nullcontext():
            yield self

    def collect(self, progress: Progress | None = None, only: Sequence[int] | None = None) -> list[Any]:
        first, wanted = self.function, set(only or ())
        parts = self if only is None else replace(self, function=partial(_in_partitions, wanted, first))
        with spark_errors():
            return list(_unpickled(0, parts._rows().toArrow().to_batches()))

    def in_order(self, progress: Progress, is_small_and_ordered: bool) -> Iterator[Any]:
        """Its partitions are in order, and the server streams each."""
        with spark_errors():
            yield from results_of(self._rows().toLocalIterator())


def _in_partitions(wanted: set[int], function: Numbered, number: int, batches: Iterator[Any]) -> Iterable[Any]:
    if number in wanted:
        return function(number, batches)
    deque(batches, maxlen=0)  # A worker that leaves its input unread can't be used again.
    return ()


def _items(items: Sequence[Any], _: int, batches: Iterable[Any]) -> list[Any]:
    return [items[i] for batch in batches for i in batch["id"].to_pylist()]


# For each session that has the code: when its slots were counted, and how many there were.
_sessions: WeakKeyDictionary[Any, tuple[float, int]] = WeakKeyDictionary()


class Connect(Cluster):
    is_local = False

    def __init__(self, session: Any) -> None:
        self.session, self.name = session, f"Spark Connect ({session.client.host})"
        if session not in _sessions and (archive := package_archive()):
            with spark_errors():
                session.addArtifacts(str(archive), pyfile=True)
        _sessions.setdefault(session, (-SLOTS_SECONDS, 0))

    @property
    def slots(self) -> int:
        counted, slots = _sessions[self.session]
        if not slots or time.monotonic() > counted + SLOTS_SECONDS:
            with spark_errors():  # A range has a partition for each slot.
                slots = self.session.range(2**16).selectExpr("spark_partition_id()").tail(1)[0][0] + 1
            _sessions[self.session] = time.monotonic(), slots
        return slots

    def parallelize(self, items: Sequence[Any]) -> FrameParts:
        return FrameParts(self.session.range(0, len(items), 1, len(items)), partial(_items, items), len(items))

    def map_batches(self, frame: Any, function: PartitionFunction, is_pinned: bool = False) -> FrameParts:
        most = PARTITIONS_PER_SLOT * self.slots
        frame = frame if is_pinned else frame.coalesce(most)
        return FrameParts(frame, lambda _, batches: function(batches), most, may_move=not is_pinned)

    def shared(self, value: T) -> AbstractContextManager[Callable[[], T]]:
        return nullcontext(lambda: value)
