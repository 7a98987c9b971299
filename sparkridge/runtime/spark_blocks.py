"""Keep blocks memory-mapped on executors' disks, and survive the loss of either."""

import operator
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from sparkridge.numerics.block import Block
from sparkridge.runtime.block_files import read_blocks, write_blocks
from sparkridge.runtime.cluster import Cluster, Outcome, PartitionFunction, Parts, quietly, scratch_folders
from sparkridge.runtime.dataset import Blocks, Merge, Prepare, T, Task
from sparkridge.runtime.progress import Progress
from sparkridge.runtime.threads import map_on_threads

# Up to this size, a pass takes the driver less time than starting a job does, so it fetches the blocks.
DRIVER_BYTES = 2**26


class _Partial(NamedTuple):
    result: Any
    missed: dict[int, str]  # The partitions whose files were not on the task's executor, with the files' names.
    folders: set[Path]
    size: int  # Of the files.


@dataclass
class _Stored:
    """`handles` is tiny and cached. It holds, for each partition, its number and the name of its file.

    Spark sends a task to the executor that caches its handle, which is where the file was written, and recomputes
    both if that executor is lost. A task that still finds no file reports it, and the driver reruns that partition.
    """

    cluster: Cluster
    names: Parts  # Stores the blocks anew whenever it is computed.
    progress: Progress
    key: str
    handles: Parts
    folders: set[Path] = field(default_factory=set)
    size: float = inf
    fetched: list[list[Block]] = field(default_factory=list)

    def aggregate(self, task: Task[T], merge: Merge[T] = operator.add, result_bytes: int = 0) -> T:
        self.progress.start_pass()
        if self.size >= DRIVER_BYTES:
            return self._on_executors(task, merge, result_bytes)
        self.fetched = self.fetched or self._on_executors(lambda blocks: [list(blocks)], operator.add, 0)
        shares = self.fetched if self.size > DRIVER_BYTES / 16 else [list(chain(*self.fetched))]
        return reduce(merge, map_on_threads(lambda blocks: task(iter(blocks)), shares, result_bytes=result_bytes))

    def _on_executors(self, task: Task[T], merge: Merge[T], result_bytes: int) -> T:
        key, slots, join = self.key, self.cluster.slots, partial(_join, merge)
        # Once files have their places, a task for each slot takes all that are near it, and returns one result.
        handles = self.handles.coalesce(slots) if self.folders else self.handles
        with self.cluster.shared(task) as get_task:
            outcomes = handles.map(lambda _, mine: [Outcome.of(_run_on_stored, key, get_task(), list(mine))])
            if not (totals := outcomes.gathered(join, result_bytes, self.progress).values):
                return task(iter(()))
            total, missed = totals[0], totals[0].missed
            rerun = self.names.map(lambda i, stored: [Outcome.of(_rerun, key, get_task(), i, missed[i], *stored)])
            for start in range(0, len(missed), slots):
                for outcome in rerun.collect(only=sorted(missed)[start : start + slots]):
                    total = join(total, outcome.result())
        self.folders |= total.folders
        self.size = total.size
        return total.result


@contextmanager
def stored_on_executors(
    cluster: Cluster, source: Callable[[PartitionFunction], Parts], prepare: Prepare, progress: Progress
) -> Iterator[Blocks]:
    key, folders = f"sparkridge-{uuid.uuid4().hex}", set[Path]()
    try:
        with (
            source(lambda blocks: [Outcome.of(_store, key, prepare, blocks)]).pinned() as names,
            names.map(lambda index, outcomes: [(index, outcome) for outcome in outcomes]).cached() as handles,
        ):
            yield _Stored(cluster, names, progress, key, handles, folders)
    finally:
        with quietly():  # Tasks can't be aimed at executors, so every slot gets one.
            cluster.parallelize([folders] * cluster.slots).map(partial(_remove, key)).collect()


def _join(merge: Merge[Any], left: _Partial, right: _Partial) -> _Partial:
    missed, folders = left.missed | right.missed, left.folders | right.folders
    return _Partial(merge(left.result, right.result), missed, folders, left.size + right.size)


def _folders(key: str) -> list[Path]:
    return [Path(folder, key) for folder in scratch_folders()]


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
    names = {index: outcome.result() for index, outcome in sorted(handles)}
    missed, sizes = {}, []

    def blocks() -> Iterator[Block]:
        for index, name in names.items():
            if (kept := read_blocks(_path(key, name))) is None:
                missed[index] = name
            else:
                sizes.append(kept.size)
                yield from _numbered(index, kept)

    return _Partial(task(blocks()), missed, set(_folders(key)), sum(sizes))


def _rerun(key: str, task: Task[Any], index: int, name: str, stored: Outcome) -> _Partial:
    _path(key, name).parent.mkdir(mode=0o700, exist_ok=True)
    shutil.move(_path(key, stored.result()), _path(key, name))
    return _run_on_stored(key, task, [(index, Outcome([name]))])


def _remove(key: str, _: int, known: Iterable[set[Path]]) -> tuple[()]:
    """Remove this executor's files, and any on this host that a lost executor left."""
    for folder in set(_folders(key)).union(*known):
        shutil.rmtree(folder, ignore_errors=True)
    return ()
