"""Optimizers for convex objectives that choose their own step, and the lecture's descent on a schedule."""

from collections import deque
from collections.abc import Generator, Iterable

import numpy as np

from sparkridge.optimize.driver import Evaluation, Known, Optimizer, Probe, Vector, norm
from sparkridge.optimize.two_loop import Pairs, remember, two_loop_recursion

LINE_SEARCH_TRIALS, LONGEST_MOVE = 30, 10
NOISE = 1e-10  # Of a cost, relatively. A deviance is a difference of far larger terms.


def linear_cg(w: Vector, iterations: int, tolerance: float, reach: float) -> Optimizer:
    """Hestenes and Stiefel's conjugate gradients, for a quadratic objective.

    The Hessian times p is a difference of gradients, taken `reach` apart so that no digits cancel. The updated
    gradient drifts from the true one, so it only proposes an end: the driver decides, or the method restarts.
    """
    _, gradient = yield w
    p = -gradient
    for k in range(iterations):
        distance = reach / norm(p)
        hessian_p = ((yield Probe(w + distance * p))[1] - gradient) / distance
        squared_norm, curvature = gradient @ gradient, p @ hessian_p
        if not curvature > 0:
            yield w
            return
        w = w + (squared_norm / curvature) * p
        gradient = gradient + (squared_norm / curvature) * hessian_p
        del hessian_p  # A wide vector would otherwise stay alive through the next pass.
        p = (gradient @ gradient / squared_norm) * p - gradient
        if norm(gradient) <= tolerance or k == iterations - 1:
            _, gradient = yield w
            p = -gradient


def kink(l1: Vector | None, start: Vector, end: Vector) -> float:
    """How much an L1 penalty with these weights grows between two points."""
    return 0.0 if l1 is None else float(l1.dot(abs(end) - abs(start)))


def least_subgradient(w: Vector, gradient: Vector, l1: Vector | None) -> Vector:
    """Of the smooth part plus the L1 penalty. It is zero at the optimum."""
    if l1 is None:
        return gradient
    return gradient + np.where(w, np.copysign(l1, w), np.copysign(np.minimum(abs(gradient), l1), -gradient))


def backtrack(
    w: Vector, cost: float, gradient: Vector, p: Vector, l1: Vector | None = None, keep_signs: bool = False
) -> Generator[Probe, Evaluation, Known | None]:
    """From a step of 1 until Armijo's condition holds. Costs and gradients are those of the smooth part.

    Near the optimum costs differ by rounding alone, so there the slope decides, as in Hager and Zhang's search.
    """
    step = 1.0
    for _ in range(LINE_SEARCH_TRIALS):
        next_w = w + step * p
        if keep_signs:
            next_w[(next_w * w < 0) & (np.asarray(l1) > 0)] = 0
        if (next_w == w).all():
            break
        next_cost, next_gradient = yield Probe(next_w)
        move, growth = next_w - w, kink(l1, w, next_w)
        slope, next_slope, change = gradient @ move + growth, next_gradient @ move + growth, next_cost - cost + growth
        del move  # A wide vector would otherwise stay alive through the next pass.
        is_lower = next_slope <= -0.9 * slope if abs(change) <= NOISE * abs(cost) else change <= 1e-4 * slope
        if slope < 0 and (is_lower or (next_slope <= 0 and np.isfinite(change))):  # Convexity vouches for the latter.
            return Known(next_w, next_cost, next_gradient)
        # The secant's estimate of where the slope is zero.
        step *= float(np.clip(np.nan_to_num(slope / (slope - next_slope)), 0.1, 0.5))
        # Where the curvature vanishes, as it does at a row that is surely wrong, Newton's step can have any length.
        step = min(step, float(LONGEST_MOVE * (abs(w).max() + abs(cost) ** 0.5) / abs(p).max()))
    return None


def line_search_lbfgs(w: Vector, iterations: int, l1: Vector | None = None, memory: int = 10) -> Optimizer:
    """L-BFGS. With an L1 penalty it is Andrew and Gao's OWL-QN, here on the entries that are free to move."""
    pairs: Pairs = deque(maxlen=memory)
    cost, gradient = yield Probe(w)
    for left in range(iterations, -1, -1):
        steepest = least_subgradient(w, gradient, l1)
        yield Known(w, cost + kink(l1, np.zeros(1), w), steepest)
        if not left:
            return
        p = two_loop_recursion(gradient, pairs) if l1 is None else _orthant_direction(w, steepest, pairs)
        if not (found := (yield from backtrack(w, cost, gradient, p, l1, keep_signs=l1 is not None))):
            return
        remember(pairs, s=found.w - w, y=found.gradient - gradient)
        w, cost, gradient = found


def _orthant_direction(w: Vector, steepest: Vector, pairs: Pairs) -> Vector:
    free, p = np.flatnonzero((w != 0) | (steepest != 0)), np.zeros(len(w))
    own: Pairs = deque()
    for s, y in pairs:
        remember(own, s[free], y[free])
    p[free] = two_loop_recursion(steepest[free], own)
    p[(w == 0) & (p * steepest > 0)] = 0  # An entry may leave 0 only downhill.
    return p


def scheduled_descent(w: Vector, steps: Iterable[float]) -> Optimizer:
    for step in steps:
        _, gradient = yield w
        w = w - step * gradient
    yield w


def decaying_descent(w: Vector, step: float, iterations: int) -> Optimizer:
    """The lecture's step / (n * sqrt(i)) on the summed gradient. The gradient here is the mean, so n cancels."""
    return scheduled_descent(w, (step / np.sqrt(i) for i in range(1, iterations + 1)))
