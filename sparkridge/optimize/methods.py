"""Optimizers for convex objectives that choose their own step, and the lecture's descent on a schedule."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from sparkridge.optimize.driver import ROUNDING, Known, Optimizer, Probe, Vector
from sparkridge.optimize.two_loop import Pairs, remember, two_loop_recursion

LINE_SEARCH_TRIALS = 30


def linear_cg(w: Vector, iterations: int, tolerance: float, reach: float) -> Optimizer:
    """Hestenes and Stiefel's conjugate gradients, for a quadratic objective.

    The Hessian times p is a difference of gradients, taken `reach` apart so that no digits cancel. The updated
    gradient drifts from the true one, so it only proposes an end: the driver decides, or the method restarts.
    """
    _, gradient = yield w
    p = -gradient
    for k in range(iterations):
        distance = reach / np.linalg.norm(p)
        hessian_p = ((yield Probe(w + distance * p))[1] - gradient) / distance
        squared_norm, curvature = gradient @ gradient, p @ hessian_p
        if not curvature > 0:
            yield w
            return
        w = w + (squared_norm / curvature) * p
        gradient = gradient + (squared_norm / curvature) * hessian_p
        del hessian_p  # A wide vector would otherwise stay alive through the next pass.
        p = (gradient @ gradient / squared_norm) * p - gradient
        if np.linalg.norm(gradient) <= tolerance or k == iterations - 1:
            _, gradient = yield w
            p = -gradient


def line_search_lbfgs(w: Vector, iterations: int, memory: int = 10) -> Optimizer:
    """L-BFGS that backtracks from a step of 1 until Armijo's condition holds.

    Near the optimum costs differ by rounding alone, so there the slope decides, as in Hager and Zhang's search.
    """
    pairs: Pairs = deque(maxlen=memory)
    cost, gradient = yield w
    for _ in range(iterations):
        p = two_loop_recursion(gradient, pairs)
        slope, step = gradient @ p, 1.0
        for _ in range(LINE_SEARCH_TRIALS):
            next_w = w + step * p
            next_cost, next_gradient = yield Probe(next_w)
            next_slope = next_gradient @ p
            if abs(next_cost - cost) <= ROUNDING * cost:
                if next_slope <= -0.9 * slope:
                    break
            elif next_cost <= cost + 1e-4 * step * slope:
                break
            # The secant's estimate of where the slope is zero.
            step *= np.clip(np.nan_to_num(slope / (slope - next_slope)), 0.1, 0.5)
        else:
            return
        yield Known(next_w, next_cost, next_gradient)
        remember(pairs, s=next_w - w, y=next_gradient - gradient)
        w, cost, gradient = next_w, next_cost, next_gradient


def scheduled_descent(w: Vector, steps: Iterable[float]) -> Optimizer:
    for step in steps:
        _, gradient = yield w
        w = w - step * gradient
    yield w


def decaying_descent(w: Vector, step: float, iterations: int) -> Optimizer:
    """The lecture's step / (n * sqrt(i)) on the summed gradient. The gradient here is the mean, so n cancels."""
    return scheduled_descent(w, (step / np.sqrt(i) for i in range(1, iterations + 1)))
