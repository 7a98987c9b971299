"""Run the fixed-step algorithms on an RDD or a data set, through any engine."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkridge.engines.choice import open_engine
from sparkridge.engines.engine import Engine, Needs
from sparkridge.engines.sample import SampleSums, open_sample_engine
from sparkridge.errors import SparkRidgeError, require
from sparkridge.numerics.block import Vector
from sparkridge.numerics.rows import Rows, mini_batch
from sparkridge.numerics.sums import View
from sparkridge.optimize.driver import Optimizer, Run
from sparkridge.readers.roles import Roles
from sparkridge.runtime.dataset import Dataset, T
from sparkridge.runtime.opening import Reading, open_dataset
from sparkridge.runtime.session import ship, spark_errors
from sparkridge.runtime.spark import SparkDataset
from sparkridge.runtime.spark_jobs import shared
from sparkridge.training.solvers import VECTORS

ENGINES = ("auto", "sample", "block", "summary")
# A gradient this small, for the size of its feature and of the labels, is rounding.
VANISHED = 1e-13


@dataclass(frozen=True)
class MiniBatches:
    count: int = 20
    fraction: float = 0.1
    seed: int = 0

    def rows(self, index: int) -> Rows:
        return mini_batch(self.seed, index, self.fraction)

    @property
    def views(self) -> list[View]:
        return [View(self.rows(index)) for index in range(self.count)]


def named_engine(dataset: Dataset, needs: Needs, name: str, sample_sums: SampleSums) -> AbstractContextManager[Engine]:
    if name != "sample":
        return open_engine(dataset, needs, name)
    assert isinstance(dataset, SparkDataset)
    return open_sample_engine(dataset, needs, sample_sums)


def make_run(engine: Engine, optimizer: Optimizer, reg_param: float, start: Vector, stops_early: bool = True) -> Run:
    """A run on Eq. 2. One on mini-batches never stops early, since the next batch would move it again."""
    _, mean, variance = engine.moments(View())
    sizes = np.sqrt(variance + (mean + engine.origin) ** 2)
    feature_sizes = np.hypot(sizes[:-1], np.sqrt(reg_param))
    floor = VANISHED * feature_sizes * (sizes[-1] or np.linalg.norm(start * feature_sizes))
    objective = engine.plain_objective(reg_param, View())
    return Run(optimizer, objective, lambda gradient: stops_early and bool((abs(gradient) <= floor).all()))


@contextmanager
def open_points(points: Any, width: int) -> Iterator[Dataset]:
    _require_rdd(points)
    with open_dataset(points, Roles(), Reading()) as dataset:
        require(
            dataset.layout.width == width, f"the points have {dataset.layout.width} features, but the model has {width}"
        )
        yield dataset


@contextmanager
def on_executors(points: Any, value: T, width: int, module: str) -> Iterator[Callable[[], T]]:
    """Send a module and a value to the executors. If plain per-sample code then fails, find the row to blame."""
    _require_rdd(points)
    ship(points.context, module)
    try:
        with spark_errors(), shared(points.context, value) as get_value:
            yield get_value
    except ValueError:
        with open_points(points, width) as dataset:
            dataset.aggregate(_count)
        raise


def _require_rdd(points: Any) -> None:
    require(hasattr(points, "mapPartitions"), f"points must be an RDD, not {type(points).__name__}")


def _count(blocks: Iterator[Any]) -> int:
    return sum(map(len, blocks))


def train(
    points: Any,
    optimizer: Optimizer,
    start: Vector,
    step: float,
    reg_param: float,
    engine_name: str,
    sample_sums: SampleSums,
    batches: MiniBatches | None = None,
) -> Run:
    needs = Needs(others=batches.views if batches else (), all_columns=True)
    with open_points(points, len(start)) as dataset, named_engine(dataset, needs, engine_name, sample_sums) as engine:
        run = make_run(engine, optimizer, reg_param, start, stops_early=not batches)
        engine.drive([run], VECTORS["lbfgs"], batches.rows if batches else None)
        if run.stop == "diverged":
            safe = min(step / 10, 1 / engine.top_curvature(run.objective))
            noise = ". Near the optimum, mini-batches end above their start at any step: reset w to zeros"
            raise SparkRidgeError(
                f"training diverged at step {step:g}; try a smaller step, such as {safe:.2g}"
                + (noise if batches and start.any() else "")
            )
    return run
