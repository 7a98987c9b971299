"""The one thing that engines need of a runtime: map a task over blocks, and merge its results."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from sparkridge.numerics.block import Block
from sparkridge.numerics.merging import merge_dicts
from sparkridge.readers.decode import Share
from sparkridge.readers.table import Layout, Split, Table
from sparkridge.runtime.progress import Progress

T = TypeVar("T")
Task = Callable[[Iterator[Any]], T]
Merge = Callable[[T, T], T]
Prepare = Callable[[Iterator[Block]], Iterator[Any]]
Predict = Task[Iterator[Any]]  # Generates an array for each block, and then a dict of notes.

TASK_BYTES = 2**29
WORKING_BYTES = 3 * 2**29  # What the tasks of one process may hold at once, unless a single one needs more.
UNCOUNTED = 2**40  # The positions set aside for rows that were not counted.
STREAM_BYTES = 2**25  # Of a task's results, held at once.


class Blocks(Protocol):
    def aggregate(self, task: Task[T], merge: Merge[T] = operator.add, result_bytes: int = 0) -> T:
        """One pass: run `task` on each worker's blocks. `result_bytes` is about the size of its result."""


@dataclass
class Dataset(ABC):
    """A table, read in a layout. Rows have their true positions only if `numbered`, which can cost a count."""

    table: Table
    progress: Progress
    layout: Layout = field(default_factory=Layout, kw_only=True)
    numbered: bool = field(default=False, kw_only=True)

    def read_as(self, layout: Layout, numbered: bool = False) -> Self:
        return replace(self, layout=layout, numbered=numbered)

    @property
    @abstractmethod
    def runtime(self) -> str: ...

    @abstractmethod
    def aggregate(self, task: Task[T], merge: Merge[T] = operator.add, result_bytes: int = 0) -> T: ...

    @abstractmethod
    def stream(self, task: Task[Iterable[T]]) -> Iterator[T]:
        """One pass: all that `task` generates from each worker's blocks, in input order, and little of it in memory."""

    def require_unchanged(self) -> None:  # noqa: B027
        """Where tasks can't check that their files stay the same, this does."""

    def with_predictions(self, predict: Predict, note: Callable[[Any], None]) -> Any:
        """The predictions, in the kind of object that the data came as. `note` gets the tasks' notes, merged."""
        arrays, notes = [np.empty(0)], dict[Any, Any]()
        for result in self.stream(predict):
            if isinstance(result, dict):
                notes = merge_dicts(notes, result)
            else:
                arrays.append(result)
        note(notes)
        return np.concatenate(arrays)

    @abstractmethod
    def stored(self, prepare: Prepare) -> AbstractContextManager[Blocks]:
        """What `prepare` makes of the blocks, kept memory-mapped on the workers' disks for the context's life."""


def task_count(size: int, workers: int) -> int:
    return workers * -(-size // (workers * TASK_BYTES))


def plan_shares(
    splits: Sequence[Split], workers: int, count_rows: Callable[[list[Sequence[Split]]], list[int]] | None
) -> list[Share]:
    """Share neighbouring splits among tasks of equal size. Without `count_rows`, positions are merely distinct."""
    sizes = np.array([split.size + 1 for split in splits])
    tasks = task_count(int(sizes.sum()), workers)
    owners = ((sizes.cumsum() - sizes / 2) * tasks / sizes.sum()).astype(int)
    firsts = np.unique(owners, return_index=True)[1].tolist()
    shares = [splits[first:end] for first, end in zip(firsts, [*firsts[1:], len(splits)], strict=True)]
    counts = [UNCOUNTED] * len(shares[1:])
    if count_rows and counts:
        counts = list(map(rows_in, shares[:-1])) if known_rows(splits) else count_rows(shares[:-1])
    return [Share(*share) for share in zip(shares, firsts, np.cumsum([0, *counts]).tolist(), strict=True)]


def known_rows(splits: Sequence[Split]) -> int | None:
    """Their number, if it can be told without reading any."""
    counts = [split.rows for split in splits]
    return sum(filter(None, counts)) if counts and None not in counts else None


def rows_in(splits: Sequence[Split]) -> int:
    return sum(split.count_rows() for split in splits)
