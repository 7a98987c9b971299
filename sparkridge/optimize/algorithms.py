"""The assignment's Algorithms 1 to 4, and mini-batch L-BFGS, each with a fixed step.

Read `_, gradient = yield w` as "calculate the gradient at position w". The driver keeps the objective of each
iterate, remembers the best one, and stops a run whose gradient has vanished.
"""

from collections import deque

from sparkridge.optimize.driver import Optimizer, Probe, Vector

Pairs = deque[tuple[Vector, Vector]]


def gradient_descent(w: Vector, step: float, iterations: int) -> Optimizer:
    """Algorithm 1."""
    for _ in range(iterations):
        _, gradient = yield w
        w = w - step * gradient
    yield w


def conjugate_gradient(w: Vector, step: float, iterations: int) -> Optimizer:
    """Algorithm 2, whose beta is Fletcher and Reeves's."""
    _, gradient = yield w
    p = -gradient
    for _ in range(iterations):
        w = w + step * p
        _, next_gradient = yield w
        beta = (next_gradient @ next_gradient) / (gradient @ gradient)
        p = -next_gradient + beta * p
        gradient = next_gradient


def lbfgs(w: Vector, step: float, iterations: int, memory: int = 10) -> Optimizer:
    """Algorithm 3. The deque discards the oldest pair once it holds `memory` of them."""
    pairs: Pairs = deque(maxlen=memory)
    _, gradient = yield w
    for _ in range(iterations):
        p = two_loop_recursion(gradient, pairs)
        next_w = w + step * p
        _, next_gradient = yield next_w
        remember(pairs, s=next_w - w, y=next_gradient - gradient)
        w, gradient = next_w, next_gradient


def two_loop_recursion(gradient: Vector, pairs: Pairs) -> Vector:
    """Algorithm 4. Without any pair yet, the direction is -gradient."""
    p = -gradient
    if not pairs:
        return p
    a = {}
    for i, (s, y) in reversed(list(enumerate(pairs))):
        a[i] = (s @ p) / (s @ y)
        p -= a[i] * y
    s, y = pairs[-1]
    p *= (s @ y) / (y @ y)
    for i, (s, y) in enumerate(pairs):
        b = (y @ p) / (s @ y)
        p += (a[i] - b) * s
    return p


def remember(pairs: Pairs, s: Vector, y: Vector) -> None:
    """Keep a pair only if its curvature is positive, since Algorithm 4 divides by it."""
    if s @ y > 0 and y @ y > 0:
        pairs.append((s, y))


def batch_lbfgs(w: Vector, step: float, iterations: int, inner_iterations: int = 10, memory: int = 10) -> Optimizer:
    """Question 7: a few steps of Algorithm 3 on each mini-batch, from an empty memory.

    Read `yield Probe(w, batch)` as "calculate the gradient at w on that mini-batch". The engine draws the batch's
    rows (`mini_batch` in numerics/rows.py), and the sample engine caches them.
    """
    yield w
    for batch in range(iterations):
        on_batch = lbfgs(w, step, inner_iterations, memory)
        next(on_batch)  # Start it. Each `send` then hands it a gradient, and gets its next position.
        for _ in range(inner_iterations):
            cost_and_gradient = yield Probe(w, batch)
            if cost_and_gradient is None:  # The mini-batch has no rows.
                break
            w = on_batch.send(cost_and_gradient)  # type: ignore[assignment]
        yield w  # The objective on all the data.
