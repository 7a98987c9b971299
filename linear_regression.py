"""Ridge regression on an RDD: Question 1, and the training methods of Questions 4 to 7.

E(w) = 1/(2N) * sum((w.x - t)^2) + reg_param/2 * |w|^2                      (Eq. 2)
"""

import copy
from collections import deque
from typing import Any, Self

import numpy as np

from sparkridge.assignment.guards import check_model, check_points, on_executors
from sparkridge.assignment.runs import training
from sparkridge.assignment.training_set import FastPoints, MiniBatches, TrainingSet
from sparkridge.optimize.driver import Vector
from sparkridge.optimize.two_loop import Pairs, remember, two_loop_recursion
from sparkridge.readers.points import features_and_label
from sparkridge.runtime.classic import RDD
from sparkridge.runtime.cluster import cached


def add(left: tuple[float, Vector, int], right: tuple[float, Vector, int]) -> tuple[float, Vector, int]:
    """The reduce step: add two (cost, gradient, count) triples."""
    return left[0] + right[0], left[1] + right[1], left[2] + right[2]


class LinearRegressionModel:
    """A linear model without an intercept. `points` is an RDD of LabeledPoints or of (features, label) pairs.

    Each train method starts from `w`, and returns the objective after 0, 1, 2, ... iterations. The `with training`
    block around its loop does what the pseudo-code leaves unsaid: it checks the arguments, ends the loop once the
    gradient has vanished, raises an error if the step diverges, and leaves `w` at the position with the smallest
    objective. The script passes a TrainingSet as `points`: data that is prepared once, with its own engine.
    """

    def __init__(self, reg_param: float = 0.001, num_ftr: int = 100, engine: str = "sample") -> None:
        check_model(reg_param, num_ftr, engine)
        self.reg_param, self.num_ftr, self.engine = reg_param, num_ftr, engine
        self.w = np.zeros(num_ftr)

    def cost_grad_sample(self, point: Any) -> tuple[float, Vector]:
        """Question 1, the map step: one sample's (w.x - t)^2 / 2 and its gradient, without the penalty."""
        x, t = features_and_label(point)
        error = x.dot(self.w) - t
        return float(error * error / 2), error * x

    @on_executors
    def cost_grad_rdd(self, points: RDD) -> tuple[float, Vector]:
        """Question 1: Eq. 2 and its gradient, by a map and a reduce."""
        cost, gradient, count = points.map(lambda point: (*self.cost_grad_sample(point), 1)).reduce(add)
        return cost / count + self.penalty(), gradient / count + self.reg_param * np.asarray(self.w)

    def penalty(self) -> float:
        return self.reg_param / 2 * float(np.dot(self.w, self.w))

    def cost_grad(self, points: RDD | FastPoints) -> tuple[float, Vector]:
        """E(w) and its gradient. The default engine trains on the RDD; the others get the same numbers sooner."""
        if isinstance(points, FastPoints):
            return points.cost_grad(self.w, self.reg_param)
        return self.cost_grad_rdd(points)

    def train_gd(self, points: RDD | TrainingSet, step: float, iterations: int = 100) -> list[float]:
        """Question 4: gradient descent, Algorithm 1."""
        with training(self, points, step, iterations) as run:
            for _ in range(iterations):
                cost, gradient = self.cost_grad(run.points)
                run.record(cost, gradient)
                self.w = self.w - step * gradient
            run.record(*self.cost_grad(run.points))
        return run.costs

    def train_cg(self, points: RDD | TrainingSet, step: float, iterations: int = 100) -> list[float]:
        """Question 5: conjugate gradient, Algorithm 2."""
        with training(self, points, step, iterations) as run:
            cost, gradient = self.cost_grad(run.points)
            run.record(cost, gradient)
            p = -gradient
            for _ in range(iterations):
                self.w = self.w + step * p
                cost, next_gradient = self.cost_grad(run.points)
                run.record(cost, next_gradient)
                beta = (next_gradient @ next_gradient) / (gradient @ gradient)
                p = -next_gradient + beta * p
                gradient = next_gradient
        return run.costs

    def train_lbfgs(
        self, points: RDD | TrainingSet, step: float, iterations: int = 100, memory: int = 10
    ) -> list[float]:
        """Question 6: L-BFGS, Algorithm 3. Algorithm 4 is `two_loop_recursion`."""
        with training(self, points, step, iterations, memory=memory) as run:
            pairs: Pairs = deque(maxlen=int(memory))  # When it is full, it discards the oldest pair.
            cost, gradient = self.cost_grad(run.points)
            run.record(cost, gradient)
            for _ in range(iterations):
                p = two_loop_recursion(gradient, pairs)
                last_w, self.w = self.w, self.w + step * p
                cost, next_gradient = self.cost_grad(run.points)
                run.record(cost, next_gradient)
                remember(pairs, s=self.w - last_w, y=next_gradient - gradient)
                gradient = next_gradient
        return run.costs

    def train_batch_lbfgs(
        self,
        points: RDD | TrainingSet,
        step: float,
        iterations: int = 20,
        fraction: float = 0.1,
        inner_iterations: int = 10,
        memory: int = 10,
        seed: int = 0,
    ) -> list[float]:
        """Question 7: `inner_iterations` of L-BFGS on each of `iterations` mini-batches."""
        batches = MiniBatches(iterations, fraction, seed)
        with training(self, points, step, iterations, batches, inner_iterations=inner_iterations, memory=memory) as run:
            run.record(*self.cost_grad(run.points))
            for k in range(iterations):
                with cached(run.mini_batch(k)) as batch:  # Each row is drawn with probability `fraction`.
                    pairs: Pairs = deque(maxlen=int(memory))  # Reset the memory.
                    last_w, last_gradient = self.w, np.zeros(self.num_ftr)
                    for i in range(0 if batch.isEmpty() else inner_iterations):
                        _, gradient = self.cost_grad(batch)
                        if i > 0:  # A pair needs two gradients on the same batch.
                            remember(pairs, s=self.w - last_w, y=gradient - last_gradient)
                        p = two_loop_recursion(gradient, pairs)
                        last_w, last_gradient, self.w = self.w, gradient, self.w + step * p
                run.record(*self.cost_grad(run.points))  # The objective on all the data.
        return run.costs

    def predict_target(self, points: RDD) -> RDD:
        """An RDD of (prediction, label)."""
        check_points(points, self.num_ftr)
        w = np.array(self.w)
        return points.map(features_and_label).map(lambda pair: (float(pair[0] @ w), pair[1]))

    def at(self, w: Vector) -> Self:
        """This model with other weights."""
        other = copy.copy(self)
        other.w = w
        return other
