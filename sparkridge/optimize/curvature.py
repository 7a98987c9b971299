"""How curved an objective is, from products with its Hessian alone."""

from collections.abc import Callable

import numpy as np

from sparkridge.optimize.driver import Vector

POWER_ITERATIONS = 30


def largest_eigenvalue(times: Callable[[Vector], Vector], size: int) -> float:
    """Estimate, from below, the top eigenvalue of the positive semi-definite matrix that `times` multiplies by."""
    direction, estimate = np.random.default_rng(0).standard_normal(size), 0.0
    for _ in range(POWER_ITERATIONS):
        direction = times(direction / np.linalg.norm(direction))
        previous, estimate = estimate, float(np.linalg.norm(direction))
        if estimate - previous <= 1e-3 * estimate:
            break
    return estimate
