"""Run tasks on this machine's cores, without a JVM."""

import operator
import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, reduce
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

from sparkridge.numerics.block import Block
from sparkridge.readers.decode import Share
from sparkridge.runtime.block_files import BlockFile, write_blocks
from sparkridge.runtime.dataset import (
    STREAM_BYTES,
    WORKING_BYTES,
    Blocks,
    Dataset,
    Merge,
    Prepare,
    T,
    Task,
    plan_shares,
    rows_in,
)

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_libraries = cache(ThreadpoolController)
_limits: list[int] = []  # Of all the fits that are running in this process.
_limiters: list[Any] = []  # The first knows the user's setting.
_limits_lock = threading.Lock()


def _apply_limits() -> None:
    if _limits:
        _limiters.append(_libraries().limit(limits=min(_limits), user_api="blas"))
        del _limiters[1:]
    else:
        _limiters.pop().restore_original_limits()


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """A context in which BLAS uses at most `count` threads. The last one to end restores the user's setting."""

    def change(action: Callable[[int], None]) -> None:
        # threadpoolctl heeds only the thread that last set a limit, for as long as that lives.
        with _limits_lock, ThreadPoolExecutor(1) as short_lived:
            before = min(_limits, default=None)
            action(count)
            if min(_limits, default=None) != before:
                short_lived.submit(_apply_limits).result()

    count = min([count, *(one["num_threads"] for one in _libraries().select(user_api="blas").info())])
    change(_limits.append)
    try:
        yield
    finally:
        change(_limits.remove)


def map_on_threads(
    function: Callable[[Any], T], items: Sequence[Any], stop: threading.Event | None = None, result_bytes: int = 0
) -> Iterator[T]:
    """In order, a wave at a time. `stop` is set when the results are no longer wanted."""
    workers = min(max(WORKING_BYTES // (8 * result_bytes + 1), 1), CORES)  # A task works in a few times its result.
    if len(items) == 1 or workers == 1:
        yield from map(function, items)
        return
    with blas_threads(max(CORES // min(len(items), workers), 1)), ThreadPoolExecutor(workers) as pool:
        try:
            for start in range(0, len(items), workers):
                yield from pool.map(function, items[start : start + workers])
        finally:
            if stop:
                stop.set()


class ThreadDataset(Dataset):
    runtime = "threads"

    @cached_property
    def shares(self) -> list[Share]:
        count = (lambda shares: list(map_on_threads(rows_in, shares))) if self.numbered else None
        return plan_shares(self.table.splits, CORES, count)

    def each_share(
        self, task: Task[T], blocks_of: Callable[[int, Iterator[Block]], Iterable[Any]], result_bytes: int = 0
    ) -> Iterator[T]:
        """One pass. `blocks_of` gets a share's number and its blocks, not yet read, and returns the task's input."""
        self.progress.start_pass()
        stop, seen = threading.Event(), set()

        def watched(blocks: Iterable[Block]) -> Iterator[Block]:
            for block in blocks:
                if stop.is_set():
                    raise CancelledError
                yield block
                seen.add(block.partition)
                self.progress.show((len(seen) - 0.5) / len(self.table.splits))

        def run(index: int) -> T:
            return task(watched(blocks_of(index, watched(self.shares[index].blocks(self.layout)))))

        return map_on_threads(run, range(len(self.shares)), stop, result_bytes)

    def aggregate(self, task: Task[T], merge: Merge[T] = operator.add, result_bytes: int = 0) -> T:
        return reduce(merge, self.each_share(task, lambda _, blocks: blocks, result_bytes))

    def stream(self, task: Task[Iterable[T]]) -> Iterator[T]:
        """A task's results wait on disk for their turn, since one compressed file can hold any number of rows."""

        def spooled(blocks: Iterator[Block]) -> tuple[Any, int]:
            spool, count = tempfile.SpooledTemporaryFile(STREAM_BYTES), 0  # noqa: SIM115
            for result in task(blocks):
                pickle.dump(result, spool, protocol=5)
                count += 1
            return spool, count

        for spool, count in self.each_share(spooled, lambda _, blocks: blocks):
            with spool:
                spool.seek(0)
                yield from (pickle.load(spool) for _ in range(count))

    @contextmanager
    def stored(self, prepare: Prepare) -> Iterator[Blocks]:
        with tempfile.TemporaryDirectory(prefix="sparkridge-") as folder:
            yield _StoredOnDisk(self, prepare, Path(folder))


@dataclass
class _StoredOnDisk:
    source: ThreadDataset
    prepare: Prepare
    folder: Path
    files: dict[int, BlockFile] = field(default_factory=dict)  # Mapping one anew would fault in all its pages.

    def aggregate(self, task: Task[T], merge: Merge[T] = operator.add, result_bytes: int = 0) -> T:
        return reduce(merge, self.source.each_share(task, self._load, result_bytes))

    def _load(self, index: int, blocks: Iterator[Block]) -> Iterator[Any]:
        if index not in self.files:
            self.files[index] = write_blocks(self.folder / str(index), self.prepare(blocks))
        return iter(self.files[index])
