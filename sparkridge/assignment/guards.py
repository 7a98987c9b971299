"""Argument checks and code shipping for the assignment's class, kept apart so that its methods read as formulas."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, Protocol, Self, cast

import numpy as np

from sparkridge.errors import Diverged, SparkRidgeError, require
from sparkridge.numerics.block import Block
from sparkridge.optimize.driver import Evaluation, Vector
from sparkridge.options import Options, Reading, require_number, require_whole
from sparkridge.readers.roles import assign_roles
from sparkridge.runtime.classic import RDD, run_job, shared, ship
from sparkridge.runtime.opening import open_dataset
from sparkridge.runtime.session import require_jvm
from sparkridge.runtime.spark import SparkDataset

NEEDS_RDDS = "LinearRegressionModel needs", "sparkridge.fit"
ENGINES = ("auto", "sample", "block", "summary")


class Learner(Protocol):
    """What the package knows of LinearRegressionModel, which it can't import."""

    w: Vector
    reg_param: float
    num_ftr: int
    engine: str

    def cost_grad_rdd(self, points: RDD, /) -> Evaluation: ...

    def at(self, w: Vector) -> Self: ...


def check_model(reg_param: float, num_ftr: int, engine: str) -> None:
    require_number(reg_param, "reg_param", zero=True)
    require_whole(num_ftr, "num_ftr", 1)
    require(engine in ENGINES, f"engine must be one of {', '.join(ENGINES)}, not {engine!r}")


def check_points(points: Any, width: int) -> None:
    with open_points(points, width):
        pass


@contextmanager
def open_points(points: Any, width: int) -> Iterator[SparkDataset]:
    _require_rdd(points)
    with open_dataset(points, Reading()) as opened:
        dataset = cast(SparkDataset, opened.read_as(assign_roles(opened.table, Options())))
        found = dataset.layout.width
        require(found == width, f"the points have {found} features, but the model has {width}")
        try:
            yield dataset
        except SparkRidgeError as error:  # The class has none of the options that a reader's message may suggest.
            error.args = (error.without_advice(),)
            raise


def ship_class(model: Learner, points: RDD) -> None:
    """Send the executors the top-level modules that define the model's class and its bases."""
    names = [base.__module__ for base in type(model).__mro__ if base.__module__ != "__main__"]
    modules = [sys.modules.get(name) for name in names]
    ship(points.context, *(str(m.__file__) for m in modules if hasattr(m, "__file__") and m and not m.__package__))


class _Sent:
    """Stands for a model, and becomes it in a task. PySpark would keep a file of each wide w in a closure."""

    def __init__(self, get_model: Callable[[], Learner]) -> None:
        self._get_model = get_model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._get_model(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._get_model, ()


def on_executors(cost_grad: Callable[[Any, RDD], Evaluation]) -> Callable[[Any, RDD], Evaluation]:
    """Ship the code that a map and reduce needs. If plain per-sample code then fails, find the row to blame."""

    @wraps(cost_grad)
    def guarded(model: Learner, points: RDD) -> Evaluation:
        _require_rdd(points)
        _require_weights(model)
        ship_class(model, points)
        try:
            with shared(points.context, model) as get_model:
                action = np.errstate(all="ignore")(partial(cost_grad, _Sent(get_model), points))
                cost, gradient = run_job(points.context, action)
            if not np.isfinite(cost):
                raise Diverged("the objective is not finite at this w")
        except ValueError:
            with open_points(points, model.num_ftr) as dataset:
                dataset.aggregate(_count)
            raise
        return cost, gradient

    return guarded


def checked_weights(model: Learner) -> Vector:
    _require_weights(model)
    return np.array(model.w, float)


def _require_weights(model: Learner) -> None:
    shape = np.shape(model.w)
    require(shape == (model.num_ftr,), f"w has the shape {shape}, but the model has {model.num_ftr} features")


def _require_rdd(points: Any) -> None:
    require_jvm(*NEEDS_RDDS, points)
    require(isinstance(points, RDD), f"points must be an RDD, not {type(points).__name__}")


def _count(blocks: Iterator[Block]) -> int:
    return sum(map(len, blocks))
