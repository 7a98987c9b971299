"""The step sizes to try, on a grid that grows until the best is not at its edge."""

from typing import NamedTuple

from sparkridge.assignment.digits import as_printed
from sparkridge.optimize.driver import Vector
from sparkridge.training.selection import rounded

# In units of 1/L, where L is the Hessian's top eigenvalue. Gradient descent is stable below 2/L.
CURVATURE_STEPS = (0.01, 0.03, 0.1, 0.3, 0.5, 0.75, 1, 1.5, 1.8, 1.9, 1.95, 2.3, 3, 4)
# L-BFGS scales its own direction, so its steps are pure numbers.
QUASI_NEWTON_STEPS = (0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.3, 2)
MAX_TRIALS = 38


class Trial(NamedTuple):
    """One call of a train method. It has no costs if it diverged."""

    step: float
    costs: list[float]
    w: Vector

    @property
    def final_cost(self) -> float:
        """The objective after the last iteration, in the digits shown."""
        return as_printed(self.costs[-1], self.costs[0])

    @property
    def smallest_at(self) -> int:
        """The first iteration with the smallest objective, in the digits shown."""
        costs = [as_printed(cost, self.costs[0]) for cost in self.costs]
        return costs.index(min(costs))


class Search(NamedTuple):
    trials: list[Trial]
    best: Trial | None  # None if all diverged.


def gradient_steps(curvature: float) -> list[float]:
    return [rounded(step / curvature) for step in CURVATURE_STEPS]


def quasi_newton_steps(curvature: float) -> list[float]:
    """The first direction is the plain gradient, so large features may call for a gradient-sized step too."""
    return [*(step for step in gradient_steps(curvature)[2::4] if step < 0.01), *QUASI_NEWTON_STEPS]


def beyond_edge(trials: list[Trial], best: Trial | None) -> list[float]:
    """More steps to try, if the best so far is the smallest or the largest."""
    steps = [trial.step for trial in trials]
    if len(steps) >= MAX_TRIALS or (best and len(best.costs) == 1):  # Or the start is the optimum already.
        return []
    if best is None or best.step == min(steps):
        return [rounded(min(steps) / factor) for factor in (3, 10, 30, 100)]
    if best.step == max(steps):
        return [rounded(best.step * factor) for factor in (1.5, 2, 3, 10)]
    return []
