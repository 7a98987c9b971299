"""Newton's method with a Hessian that is refreshed only when progress slows, and any L1 penalty kept exact."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sparkridge.optimize.driver import Known, Optimizer, Probe, Vector, norm
from sparkridge.optimize.methods import backtrack, kink, least_subgradient

SLOW = 0.1  # An iteration that leaves more than this share of the way.
MANY_RENEWALS = 20


class Quadratic(Protocol):
    def step(self, w: Vector, gradient: Vector) -> Vector:
        """To its minimum."""

    def learn(self, s: Vector, y: Vector) -> None:
        """That the step s changed the gradient by y."""


@dataclass
class Curvature:
    """Between a run and whoever evaluates its points. While `is_wanted`, they may answer with a new quadratic."""

    patience: int  # It serves for at least so many iterations.
    quadratic: Quadratic | None = None
    is_wanted: bool = True
    age: int = 0  # The iterations since it was measured.
    renewals: int = 0
    cost: float = np.inf  # Of the run's iterate, without the L1 part.

    def renew(self, quadratic: Quadratic) -> None:
        self.quadratic, self.is_wanted, self.age, self.renewals = quadratic, False, 0, self.renewals + 1
        self.patience += self.renewals > MANY_RENEWALS  # New ones aren't helping, so BFGS gets longer to.


def newton(
    w: Vector,
    iterations: int,
    curvature: Curvature,
    strictness: float,
    l1: Vector | None = None,
    trusted: float = 0.0,
) -> Optimizer:
    """The driver is told how far each iterate is from the optimum.

    That is its gradient's norm, or `strictness` times Newton's decrement if that is larger: the gradient alone is small
    wherever the objective is flat. A last step is taken unchecked if, at the rate so far, it ends within `trusted`.
    """
    cost, gradient = yield Probe(w)
    before, has_failed = np.inf, False
    for left in range(iterations, -1, -1):
        assert curvature.quadratic
        p = curvature.quadratic.step(w, gradient)
        decrement = np.sqrt(abs(gradient @ p + kink(l1, w, w + p)))
        distance = max(norm(least_subgradient(w, gradient, l1)), strictness * decrement)
        yield Known(w, whole_cost := cost + kink(l1, np.zeros(1), w), np.array([distance]))
        if not left:
            return
        if before < np.inf and (expected := distance * max(decrement / before, SLOW / 2)) <= trusted:
            yield Known(w + p, whole_cost - decrement**2 / 2, np.array([expected]))
        curvature.age, curvature.cost = curvature.age + 1, cost
        curvature.is_wanted |= curvature.age >= curvature.patience and decrement > SLOW * before
        before = decrement
        if found := (yield from backtrack(w, cost, gradient, p, l1)):
            if curvature.age:
                curvature.quadratic.learn(found.w - w, found.gradient - gradient)
            (w, cost, gradient), has_failed = found, False
        elif has_failed:
            return
        else:
            curvature.is_wanted = has_failed = True
            yield Probe(w)
