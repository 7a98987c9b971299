"""What surrounds a training loop: its checks, its data, its history and its end."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from sparkridge.assignment.guards import Learner, checked_weights, open_points, ship_class
from sparkridge.assignment.training_set import FastPoints, MiniBatches, TrainingSet, prepare
from sparkridge.errors import Diverged, require
from sparkridge.numerics.sums import View
from sparkridge.optimize.driver import History, Vector
from sparkridge.options import require_number, require_whole
from sparkridge.runtime.classic import RDD

# A gradient this small, for the size of its feature and of the labels, is rounding.
VANISHED = 1e-13


class _Ended(Exception):
    """Leaves a training loop before its last iteration."""


@dataclass
class TrainingRun:
    model: Learner
    data: TrainingSet
    history: History

    @property
    def points(self) -> RDD | FastPoints:
        return self.data.points()

    @property
    def costs(self) -> list[float]:
        return self.history.costs

    def mini_batch(self, index: int) -> RDD | FastPoints:
        assert self.data.batches
        return self.data.points(self.data.batches.rows(index))

    def record(self, cost: float, gradient: Vector) -> None:
        """Note the objective at the model's w. This ends the loop if the gradient has vanished or overflowed."""
        self.history.record(self.model.w, cost, gradient)
        if self.history.stop:
            raise _Ended


@contextmanager
def training(
    model: Learner,
    points: RDD | TrainingSet,
    step: float,
    iterations: int,
    batches: MiniBatches | None = None,
    **counts: int,
) -> Iterator[TrainingRun]:
    """After the block, the model is at its best iterate. After any error, it is where it started."""
    require_number(step, "step")
    require_whole(iterations, "iterations", 0)
    for name, count in counts.items():
        require_whole(count, name, 1)
    start = checked_weights(model)
    with ExitStack() as stack, np.errstate(all="ignore"):  # A diverging run overflows, and is then stopped.
        if isinstance(points, TrainingSet):
            require(batches in (None, points.batches), f"the data was prepared for {points.batches}, not {batches}")
            data = points
        else:
            dataset = stack.enter_context(open_points(points, model.num_ftr))
            data = stack.enter_context(prepare(dataset, model.engine, batches, all_columns=True))
        if data.literal:
            ship_class(model, data.rdd)
        # The next mini-batch would move w again, so a run on them never ends early.
        history = History() if batches else History(_has_vanished(data, model.reg_param, start))
        model.w = start.copy()
        try:
            with suppress(_Ended):
                yield TrainingRun(model, data, history)
            history.finish()
        except Diverged:
            history.stop = "diverged"
        finally:
            model.w = history.w if history.stop in ("converged", "finished") else start
        if history.stop == "diverged":
            safe = min(step / 10, 1 / data.curvature(model.reg_param))
            noise = ". Near the optimum, mini-batches end above their start at any step: reset w to zeros"
            raise Diverged(
                f"training diverged at step {step:g}; try a smaller step, such as {safe:.2g}"
                + (noise if batches and start.any() else "")
            )


def _has_vanished(data: TrainingSet, reg_param: float, start: Vector) -> Callable[[Vector], bool]:
    _, mean, variance = data.engine.moments(View())
    sizes = np.sqrt(variance + (mean + data.engine.origin) ** 2)
    feature_sizes = np.hypot(sizes[:-1], np.sqrt(reg_param))
    floor = VANISHED * feature_sizes * (sizes[-1] or np.linalg.norm(start * feature_sizes))
    return lambda gradient: bool((abs(gradient) <= floor).all())
