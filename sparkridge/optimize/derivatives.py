"""What gradients alone can tell: whether they are right, and how curved the objective is."""

from collections.abc import Callable

import numpy as np

from sparkridge.optimize.driver import Vector

POWER_ITERATIONS = 30


def relative_errors(analytic: Vector, numeric: Vector, cost: float, epsilon: Vector) -> Vector:
    """Forward differences can't resolve a derivative near zero, so that is judged against one that they can."""
    resolvable = 1e-9 * cost / epsilon
    return np.nan_to_num(
        abs(analytic - numeric) / np.max([abs(analytic), abs(numeric), resolvable], axis=0), nan=np.inf
    )


def largest_eigenvalue(times: Callable[[Vector], Vector], size: int) -> float:
    """Estimate, from below, the top eigenvalue of the positive semi-definite matrix that `times` multiplies by."""
    direction, estimate = np.random.default_rng(0).standard_normal(size), 0.0
    for _ in range(POWER_ITERATIONS):
        direction = times(direction / np.linalg.norm(direction))
        previous, estimate = estimate, float(np.linalg.norm(direction))
        if estimate - previous <= 1e-3 * estimate:
            break
    return estimate
