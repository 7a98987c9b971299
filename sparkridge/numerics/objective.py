"""The penalized objective, in the coordinates that an optimizer moves in.

    E(w, b) = weighted mean of loss(w.x + b, t) + sum(penalty * w^2) / 2

Centring and scaling happen here, on the driver's vectors, so the data is never touched and sparse stays sparse.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sparkridge.numerics.block import Matrix, Vector
from sparkridge.numerics.sums import Candidates, LossSums, View
from sparkridge.optimize.driver import Evaluation


@dataclass(frozen=True, eq=False)
class Objective:
    """Coordinates v stand for w = unit * (basis @ v), and b = base - anchor.w.

    With an intercept, v has one more entry, which moves `base` in steps of `intercept_unit`.
    """

    view: View
    penalty: Vector | float
    anchor: Vector
    base: float
    unit: Vector | float = 1.0
    intercept_unit: float | None = None
    basis: Matrix | None = None
    # The root of twice the cost at v = 0: the natural size of both v and its gradient.
    reach: float = 1.0

    @property
    def size(self) -> int:
        return (len(self.anchor) if self.basis is None else self.basis.shape[1]) + (self.intercept_unit is not None)

    def model(self, v: Vector) -> tuple[Vector, float]:
        base = self.base
        if self.intercept_unit is not None:
            v, base = v[:-1], base + self.intercept_unit * v[-1]
        w = self.unit * (v if self.basis is None else self.basis @ v)
        return w, float(base - self.anchor @ w)

    def coordinates(self, w: Vector, b: float) -> Vector:
        """The inverse of `model`, where any basis is square."""
        v = np.divide(w, self.unit, out=np.zeros_like(w), where=self.unit != 0)
        v = v if self.basis is None else np.linalg.solve(self.basis, v)
        if self.intercept_unit is None:
            return v
        return np.append(v, (b + self.anchor @ w - self.base) / self.intercept_unit)

    def evaluation(self, w: Vector, sums: LossSums, i: int) -> Evaluation | None:
        weight = sums.weight[i]
        if not weight:
            return None
        cost = sums.loss[i] / weight + (self.penalty * w) @ w / 2
        gradient = sums.gradient[i]  # Updated in place, since a wide vector is costly to copy.
        gradient -= sums.slope[i] * self.anchor
        gradient /= weight
        gradient += self.penalty * w
        gradient *= self.unit
        if self.basis is not None:
            gradient = self.basis.T @ gradient
        if self.intercept_unit is not None:
            return cost, np.append(gradient, self.intercept_unit * sums.slope[i] / weight)
        return cost, gradient.copy()


def candidates_of(views: Sequence[View], models: Sequence[tuple[Vector, float]]) -> Candidates:
    ws = np.stack([w for w, _ in models]) if models[1:] else models[0][0][None]
    return Candidates(views, ws, np.array([b for _, b in models]))


def evaluate(
    sums_at: Callable[[Candidates], LossSums],
    objectives: Sequence[Objective],
    vs: Sequence[Vector],
) -> list[Evaluation | None]:
    """The cost and gradient of each objective at its v, from one call of `sums_at`. None where a view is empty."""
    views = [objective.view for objective in objectives]
    points = candidates_of(views, [objective.model(v) for objective, v in zip(objectives, vs, strict=True)])
    sums = sums_at(points)
    return [objective.evaluation(points.w[i], sums, i) for i, objective in enumerate(objectives)]
