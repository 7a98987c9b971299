"""Run tasks on Spark, over any source that can hand a partition's blocks to a function."""

import operator
import pickle
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from sparkridge.errors import SparkRidgeError
from sparkridge.numerics.block import Block
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.subsets import Rows
from sparkridge.readers.points import block_points
from sparkridge.runtime.classic import RddParts
from sparkridge.runtime.cluster import Cluster, Outcome, PartitionFunction, Parts
from sparkridge.runtime.dataset import Blocks, Dataset, Merge, Prepare, T, Task
from sparkridge.runtime.spark_blocks import stored_on_executors


@dataclass
class SparkDataset(Dataset):
    cluster: Cluster

    @abstractmethod
    def flat_map(self, function: PartitionFunction) -> Parts:
        """`function` gets a partition's blocks, which are read only if it iterates over them."""

    def flat_map_in_any_order(self, function: PartitionFunction) -> Parts:
        """Like `flat_map`, but a task may take several partitions, in any order."""
        return self.flat_map(function)

    @property
    def runtime(self) -> str:
        return self.cluster.name

    def aggregate(self, task: Task[T], merge: Merge[T] = operator.add, result_bytes: int = 0) -> T:
        self.progress.start_pass()
        with self.cluster.shared(task) as get_task:
            outcomes = self.flat_map_in_any_order(lambda blocks: [Outcome.of(get_task(), blocks)])
            values = outcomes.gathered(merge, result_bytes, self.progress).values
        return values[0] if values else task(iter(()))

    @property
    def gives_small_parts_in_order(self) -> bool:
        return not self.table.packed

    def stream(self, task: Task[Iterable[T]]) -> Iterator[T]:
        self.progress.start_pass()
        with self.cluster.shared(task) as get_task:
            placed = self.flat_map(lambda blocks: _placed_results(get_task(), blocks))
            for _, outcome in placed.in_order(self.progress, self.gives_small_parts_in_order):
                yield pickle.loads(outcome.result())

    def points(self, rows: Rows, feature_map: FeatureMap) -> Any:
        """On classic Spark, an RDD of the chosen rows as (features, label) pairs."""
        return cast(RddParts, self.flat_map(partial(_chosen_points, rows, feature_map))).rdd

    def stored(self, prepare: Prepare) -> AbstractContextManager[Blocks]:
        return stored_on_executors(self.cluster, self.flat_map, prepare, self.progress)


def _placed_results(task: Task[Iterable[Any]], blocks: Iterator[Block]) -> Iterator[tuple[tuple[int, int], Outcome]]:
    """Each result as bytes, under the position of the last block that the task took before it."""
    position = -1

    def watched() -> Iterator[Block]:
        nonlocal position
        for block in blocks:
            position = int(block.positions[0])
            yield block

    try:
        for number, result in enumerate(task(watched())):
            yield (position, number), Outcome([pickle.dumps(result, protocol=5)])
    except SparkRidgeError as error:
        yield (position, -1), Outcome(error=error)


def _chosen_points(rows: Rows, feature_map: FeatureMap, blocks: Iterator[Block]) -> Iterator[Any]:
    for block in blocks:
        for piece in feature_map.apply(block.within(rows)):
            yield from block_points(piece)
