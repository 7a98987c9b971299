"""What gradients alone can tell: whether they are right, and how curved the objective is."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sparkridge.optimize.driver import Evaluation, Vector

POWER_ITERATIONS = 30


class GradientCheck(NamedTuple):
    analytic: Vector
    numeric: Vector
    relative_errors: Vector


def finite_differences(
    evaluate: Callable[[list[Vector]], Sequence[Evaluation]], w: Vector, coordinates: Sequence[int], epsilon: Vector
) -> GradientCheck:
    """Compare the gradient with Eq. 3, (E(w + epsilon * e_i) - E(w)) / epsilon, in one call of `evaluate`."""
    shifted = [w.copy() for _ in coordinates]
    for point, i in zip(shifted, coordinates, strict=True):
        point[i] += epsilon[i]
    (cost, gradient), *others = evaluate([w, *shifted])
    steps = epsilon[list(coordinates)]
    analytic = gradient[list(coordinates)]
    numeric = (np.array([other_cost for other_cost, _ in others]) - cost) / steps
    # Eq. 3 can't resolve a derivative near zero, so those are judged against the change that it can resolve.
    resolvable = 1e-9 * cost / steps
    size = np.maximum(np.maximum(abs(analytic), abs(numeric)), resolvable)
    return GradientCheck(analytic, numeric, abs(analytic - numeric) / size)


def largest_eigenvalue(times: Callable[[Vector], Vector], size: int) -> float:
    """Estimate, from below, the top eigenvalue of the positive semi-definite matrix that `times` multiplies by."""
    direction, estimate = np.random.default_rng(0).standard_normal(size), 0.0
    for _ in range(POWER_ITERATIONS):
        direction = times(direction / np.linalg.norm(direction))
        previous, estimate = estimate, float(np.linalg.norm(direction))
        if estimate - previous <= 1e-3 * estimate:
            break
    return estimate
