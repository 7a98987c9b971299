"""Run tasks on Spark, over any source that can hand a partition's blocks to a function."""

import operator
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark import RDD, SparkContext

from sparkridge.numerics.block import Block
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.subsets import Rows
from sparkridge.readers.points import block_points
from sparkridge.runtime.dataset import Blocks, Dataset, Merge, Prepare, T, Task
from sparkridge.runtime.spark_blocks import stored_on_executors
from sparkridge.runtime.spark_jobs import Outcome, PartitionFunction, gather, run_partitions, shared
from sparkridge.runtime.spark_order import in_input_order, placed_results


@dataclass
class SparkDataset(Dataset):
    context: SparkContext

    @abstractmethod
    def flat_map(self, function: PartitionFunction) -> RDD: ...

    def flat_map_in_any_order(self, function: PartitionFunction) -> RDD:
        """Like `flat_map`, but a task may take several partitions, in any order."""
        return self.flat_map(function)

    @property
    def runtime(self) -> str:
        return f"Spark ({self.context.master})"

    def aggregate(self, task: Task[T], merge: Merge[T] = operator.add, result_bytes: int = 0) -> T:
        self.progress.start_pass()
        with shared(self.context, task) as get_task:
            outcomes = self.flat_map_in_any_order(lambda blocks: [Outcome.of(get_task(), blocks)])
            values = gather(outcomes, merge, result_bytes, self.progress).values
        return values[0] if values else task(iter(()))

    @property
    def gives_small_parts_in_order(self) -> bool:
        return not self.table.packed

    def stream(self, task: Task[Iterable[T]]) -> Iterator[T]:
        self.progress.start_pass()
        with shared(self.context, task) as get_task, ExitStack() as stack:
            if self.gives_small_parts_in_order:
                outcomes = self.flat_map(lambda blocks: [Outcome.of(lambda: list(get_task()(blocks)))])
            else:
                placed = self.flat_map(lambda blocks: placed_results(get_task(), blocks))
                outcomes = stack.enter_context(in_input_order(placed, self.progress))
            count, wave = outcomes.getNumPartitions(), self.context.defaultParallelism
            for start in range(0, count, wave):
                for outcome in run_partitions(outcomes, range(start, min(start + wave, count))):
                    yield from outcome.checked().values[0]
                self.progress.show((start + wave) / count)

    def points(self, rows: Rows, feature_map: FeatureMap) -> RDD:
        """The chosen rows as (features, label) pairs."""
        return self.flat_map(partial(_chosen_points, rows, feature_map))

    def stored(self, prepare: Prepare) -> AbstractContextManager[Blocks]:
        return stored_on_executors(self.context, self.flat_map, prepare, self.progress)


def _chosen_points(rows: Rows, feature_map: FeatureMap, blocks: Iterator[Block]) -> Iterator[Any]:
    for block in blocks:
        for piece in feature_map.apply(block.within(rows)):
            yield from block_points(piece)
