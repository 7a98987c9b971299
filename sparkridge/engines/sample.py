"""The sample engine: the assignment's own per-sample map and reduce, handed in as a callable."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from pyspark import RDD

from sparkridge.engines.block import compact_blocks
from sparkridge.engines.engine import Engine, Needs, require_finite, require_rows
from sparkridge.numerics.block import Block, Matrix, Vector
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.losses import SPREAD, SQUARED, Loss
from sparkridge.numerics.merging import merge_dicts
from sparkridge.numerics.rows import ALL_ROWS, Rows
from sparkridge.numerics.sums import LossSums, Moments, Points, View, power_sums
from sparkridge.numerics.tally import Tally
from sparkridge.runtime.session import run_job
from sparkridge.runtime.spark import SparkDataset
from sparkridge.runtime.spark_jobs import cached

# From an RDD of points and k weight vectors: the k summed costs, the k summed gradients and the number of points.
SampleSums = Callable[[RDD, Matrix], tuple[Vector, Matrix, int]]


def _inspect(needs: Needs, width: int, blocks: Iterator[Block]) -> dict[Any, Any]:
    tallies = [Tally()]

    def counted() -> Iterator[Any]:
        for block in compact_blocks(needs, None, blocks):
            tallies[0] += block.tally
            yield block

    return {"sums": power_sums(counted(), [View()], width)[View()], "tally": tallies[0]}


@dataclass
class SampleEngine(Engine):
    name = "sample"
    dataset: SparkDataset
    feature_map: FeatureMap
    sample_sums: SampleSums
    all_points: RDD
    all_moments: Moments
    batches: dict[Rows, tuple[RDD, ExitStack]] = field(default_factory=dict)

    def moments(self, view: View) -> Moments:
        return self.all_moments

    def sums(self, points: Points, loss: Loss) -> LossSums:
        if loss.name == SPREAD.name:  # Per-sample code always uses the label, whose part is the gradient at zero.
            with_zero = Points(
                [*points.views, View()], np.vstack([points.w, np.zeros(self.width)]), np.append(points.b, 0)
            )
            sums = self.sums(with_zero, SQUARED)
            return LossSums(sums.weight, sums.loss, sums.gradient - sums.gradient[-1], sums.slope)
        wanted = {view.rows for view in points.views}
        self.release(keep=wanted)
        sums = LossSums.zeros(points)
        for rows in wanted:
            mine = [i for i, view in enumerate(points.views) if view.rows == rows]
            self.dataset.progress.start_pass()
            action = partial(self.sample_sums, self._points(rows), points.w[mine])
            sums.loss[mine], sums.gradient[mine], sums.weight[mine] = run_job(self.dataset.context, action)
        return sums

    def _points(self, rows: Rows) -> RDD:
        """A mini-batch stays cached for as long as each round asks for it."""
        if rows != ALL_ROWS and rows not in self.batches:
            stack = ExitStack()
            self.batches[rows] = stack.enter_context(cached(self.dataset.points(rows, self.feature_map))), stack
        return self.all_points if rows == ALL_ROWS else self.batches[rows][0]

    def release(self, keep: set[Rows]) -> None:
        for rows in self.batches.keys() - keep:
            self.batches.pop(rows)[1].close()


@contextmanager
def open_sample_engine(dataset: SparkDataset, needs: Needs, sample_sums: SampleSums) -> Iterator[Engine]:
    """The first pass checks every cell, which the plain per-sample code does not."""
    width, name = dataset.layout.width or 0, dataset.table.name
    with cached(dataset.points(ALL_ROWS, needs.maps[0])) as points:
        found = dataset.aggregate(partial(_inspect, needs, width), merge_dicts, 16 * width)
        require_rows(found["tally"], name)
        require_finite(found["sums"].second, name)
        columns = np.ones(width, bool), np.zeros(width + 1)
        engine = SampleEngine(
            dataset.layout,
            SQUARED,
            found["tally"],
            *columns,
            dataset,
            needs.maps[0],
            sample_sums,
            points,
            found["sums"].moments(),
        )
        try:
            yield engine
        finally:
            engine.release(keep=set())
