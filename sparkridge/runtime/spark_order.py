"""Bring streamed results into input order, in partitions of bounded size, when the tasks' own are neither."""

import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pyspark import RDD, StorageLevel

from sparkridge.errors import SparkRidgeError
from sparkridge.numerics.block import Block
from sparkridge.runtime.dataset import STREAM_BYTES, Task
from sparkridge.runtime.progress import Progress
from sparkridge.runtime.session import run_job
from sparkridge.runtime.spark_jobs import Outcome, cached


def placed_results(task: Task[Iterable[Any]], blocks: Iterator[Block]) -> Iterator[tuple[tuple[int, int], Outcome]]:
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


@contextmanager
def in_input_order(placed: RDD, progress: Progress) -> Iterator[RDD]:
    """Outcomes that each hold a list of results."""
    with cached(placed, StorageLevel.DISK_ONLY):
        measured = placed.mapValues(lambda outcome: Outcome(list(map(len, outcome.values)), outcome.error))
        found = sorted(run_job(placed.context, measured.collect, progress), key=lambda pair: pair[0])
        groups = np.cumsum([outcome.checked().values[0] for _, outcome in found], dtype=int) // STREAM_BYTES
        group_of = dict(zip((key for key, _ in found), groups.tolist(), strict=True))
        ordered = placed.repartitionAndSortWithinPartitions(int(groups.max(initial=0)) + 1, group_of.__getitem__)
        yield ordered.map(lambda pair: Outcome([[pickle.loads(pair[1].values[0])]]))
