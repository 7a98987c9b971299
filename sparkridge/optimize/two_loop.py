"""The assignment's Algorithm 4, which both its L-BFGS and that of `fit` take their direction from."""

from collections import deque

from sparkridge.optimize.driver import Vector

Pairs = deque[tuple[Vector, Vector]]  # (s, y), the oldest first.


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
