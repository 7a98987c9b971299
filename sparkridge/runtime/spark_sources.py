"""Rows that reach Spark tasks from files that the workers read, or from an RDD."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count, islice
from typing import Any

import numpy as np

from sparkridge.errors import require
from sparkridge.numerics.block import Block
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.subsets import ALL_ROWS, Rows, masks
from sparkridge.readers.decode import Share, decode_all
from sparkridge.readers.filesystems import File, Unreachable
from sparkridge.readers.points import describe_point, point_chunks
from sparkridge.readers.table import Split, Table
from sparkridge.runtime.classic import RddParts, run_job
from sparkridge.runtime.cluster import OFFSET_BITS, Outcome, PartitionFunction, Parts
from sparkridge.runtime.dataset import Predict, plan_shares, rows_in
from sparkridge.runtime.spark import SparkDataset


class FileDataset(SparkDataset):
    """Spark schedules the splits, and Python workers open the files themselves."""

    @cached_property
    def shares(self) -> list[Share]:
        return plan_shares(self.table.splits, self.cluster.slots, self._count if self.numbered else None)

    def require_reachable(self, file: File) -> None:
        """The driver may have credentials that the executors' Python lacks."""
        if not self.cluster.is_local:
            self._each(File.require_unchanged, [file])

    def _count(self, shares: list[Sequence[Split]]) -> list[int]:
        return self._each(_rows_on_executor, shares)

    def _each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        outcomes = self.cluster.parallelize(items).map(lambda _, own: [Outcome.of(function, item) for item in own])
        return [outcome.result() for outcome in outcomes.collect()]

    def flat_map(self, function: PartitionFunction) -> Parts:
        layout = self.layout

        def blocks(shares: Iterable[Share]) -> Iterator[Block]:
            with _visible_files():
                for share in shares:
                    yield from share.blocks(layout)

        return self.cluster.parallelize(self.shares).map(lambda _, mine: function(blocks(list(mine))))


@contextmanager
def _visible_files() -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        raise Unreachable(
            f"the executors can't see the data: {error}. Put it on a path that every executor can read, or give its URI"
        ) from None


def _rows_on_executor(splits: Sequence[Split]) -> int:
    with _visible_files():
        return rows_in(splits)


def describe_rdd(rdd: Any, name: str) -> Table:
    first = run_job(rdd.context, lambda: rdd.take(1))
    require(first, f"{name} has no rows")
    return Table(name, describe_point(first[0]))


@dataclass
class RddDataset(SparkDataset):
    rdd: Any

    def flat_map(self, function: PartitionFunction) -> RddParts:
        layout, name = self.layout, self.table.name

        def run(index: int, points: Iterable[Any]) -> Iterable[Any]:
            chunks = point_chunks(points, layout, f"{name}, partition {index}")
            return function(decode_all(chunks, layout, index, index << OFFSET_BITS))

        return RddParts(self.rdd).map(run)

    def with_predictions(self, predict: Predict, note: Callable[[Any], None]) -> Any:
        return self.flat_map(
            lambda blocks: (p for values in predict(blocks) if not isinstance(values, dict) for p in values.tolist())
        ).rdd

    def points(self, rows: Rows, feature_map: FeatureMap) -> Any:
        """The RDD's own objects where possible, so that a subclass's per-sample code gets what it expects."""
        if self.layout.missing != "error":
            return super().points(rows, feature_map)

        def chosen(index: int, points: Iterable[Any]) -> Iterator[Any]:
            points = iter(points)
            for start in count(index << OFFSET_BITS, 1024):
                if not (some := list(islice(points, 1024))):
                    return
                yield from compress(some, masks([rows], start + np.arange(len(some)))[rows])  # type: ignore[arg-type]

        return self.rdd if rows == ALL_ROWS else self.rdd.mapPartitionsWithIndex(chosen)
