"""Ridge regression on an RDD: Question 1, and the training methods of Questions 4 to 7.

    E(w) = 1/(2N) * sum((w.x - t)^2) + reg_param/2 * |w|^2                      (Eq. 2)

Algorithms 1 to 4 are in sparkridge/optimize/algorithms.py, line for line.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from pyspark import RDD

from sparkridge.assignment.runs import ENGINES, MiniBatches, on_executors, open_points, train
from sparkridge.errors import require
from sparkridge.numerics.block import Matrix, Vector
from sparkridge.optimize import algorithms
from sparkridge.optimize.driver import Optimizer
from sparkridge.readers.points import features_and_label
from sparkridge.training.options import require_number, require_whole


def add(left: tuple[Any, Any, int], right: tuple[Any, Any, int]) -> tuple[Any, Any, int]:
    """The reduce step: add two (cost, gradient, count) triples."""
    return left[0] + right[0], left[1] + right[1], left[2] + right[2]


class LinearRegressionModel:
    """A linear model without an intercept. `points` is an RDD of LabeledPoints or of (features, label) pairs.

    Each train method starts from `w`, leaves it at the iterate with the lowest objective, and returns the objective
    after 0, 1, 2, ... iterations. That list ends early only if the gradient vanished. The engine "sample" trains
    through `cost_grad_sample`; "summary", "block" and "auto" reach the same numbers sooner.
    """

    def __init__(self, reg_param: float = 0.001, num_ftr: int = 100, engine: str = "sample") -> None:
        require_number(reg_param, "reg_param", zero=True)
        require_whole(num_ftr, "num_ftr", 1)
        require(engine in ENGINES, f"engine must be one of {', '.join(ENGINES)}, not {engine!r}")
        self.reg_param, self.num_ftr, self.engine = reg_param, num_ftr, engine
        self.w = np.zeros(num_ftr)

    def cost_grad_sample(self, point: Any) -> tuple[float, Vector]:
        """Question 1, the map step: one sample's (w.x - t)^2 / 2 and its gradient, without the penalty."""
        x, t = features_and_label(point)
        error = x.dot(self.w) - t
        return float(error * error / 2), error * x

    def cost_grad_rdd(self, points: RDD) -> tuple[float, Vector]:
        """Question 1: Eq. 2 and its gradient, by a map and a reduce."""
        with on_executors(points, self, self.num_ftr, __file__) as model:

            def cost_grad_and_one(point: Any) -> tuple[float, Vector, int]:
                cost, gradient = model().cost_grad_sample(point)
                return cost, gradient, 1

            cost, gradient, count = points.map(cost_grad_and_one).reduce(add)
            require(np.isfinite(cost), "the objective is not finite at this w")
        return cost / count + self.penalty(), gradient / count + self.reg_param * np.asarray(self.w)

    def penalty(self) -> float:
        return self.reg_param / 2 * float(np.dot(self.w, self.w))

    def train_gd(self, points: RDD, step: float, iterations: int = 100) -> list[float]:
        """Question 4: gradient descent, Algorithm 1."""
        return self._train(points, algorithms.gradient_descent, step, iterations)

    def train_cg(self, points: RDD, step: float, iterations: int = 100) -> list[float]:
        """Question 5: conjugate gradient, Algorithm 2."""
        return self._train(points, algorithms.conjugate_gradient, step, iterations)

    def train_lbfgs(self, points: RDD, step: float, iterations: int = 100, memory: int = 10) -> list[float]:
        """Question 6: L-BFGS, Algorithms 3 and 4."""
        return self._train(points, algorithms.lbfgs, step, iterations, memory=memory)

    def train_batch_lbfgs(
        self,
        points: RDD,
        step: float,
        iterations: int = 20,
        fraction: float = 0.1,
        inner_iterations: int = 10,
        memory: int = 10,
        seed: int = 0,
    ) -> list[float]:
        """Question 7: `inner_iterations` of L-BFGS on each of `iterations` mini-batches."""
        require(0 < fraction <= 1, f"fraction must be above 0 and at most 1, not {fraction!r}")
        batches = MiniBatches(iterations, fraction, int(seed))
        counts = {"inner_iterations": inner_iterations, "memory": memory}
        return self._train(points, algorithms.batch_lbfgs, step, iterations, batches, **counts)

    def predict_target(self, points: RDD) -> RDD:
        """An RDD of (prediction, label)."""
        w = np.array(self.w)
        with open_points(points, self.num_ftr):  # Checks their width, and ships the code.
            return points.map(features_and_label).map(lambda pair: (float(pair[0] @ w), pair[1]))

    def at(self, w: Vector) -> Self:
        """This model with other weights."""
        other = copy.copy(self)
        other.w = w
        return other

    def sample_sums(self, points: RDD, ws: Sequence[Vector] | Matrix) -> tuple[Vector, Matrix, int]:
        """The same map and reduce for several w in one pass: their summed costs and gradients, and the count."""

        def cost_grad_each(point: Any) -> tuple[Vector, Matrix, int]:
            costs, gradients = zip(*[model.cost_grad_sample(point) for model in models()], strict=True)
            return np.array(costs), np.array(gradients), 1

        with on_executors(points, [self.at(w) for w in ws], len(ws[0]), __file__) as models:
            return points.map(cost_grad_each).fold((np.zeros(1), 0.0, 0), add)

    def _train(
        self,
        points: RDD,
        algorithm: Callable[..., Optimizer],
        step: float,
        iterations: int,
        batches: MiniBatches | None = None,
        **counts: int,
    ) -> list[float]:
        require_number(step, "step")
        require_whole(iterations, "iterations", 0)
        for name, count in counts.items():
            require_whole(count, name, 1)
        start = np.array(self.w, float)
        optimizer = algorithm(start, step, iterations, **counts)
        run = train(points, optimizer, start, step, self.reg_param, self.engine, self.sample_sums, batches)
        self.w = run.w
        return run.history
