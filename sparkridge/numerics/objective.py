"""The penalized objective, in the coordinates that an optimizer moves in.

    E(w, b) = weighted mean of loss(w.x + b, t) + penalty(w)

Centring and scaling happen here, on the driver's vectors, so the data is never touched and sparse stays sparse.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparkridge.numerics.design import Matrix
from sparkridge.numerics.sums import Candidates, LossSums, View
from sparkridge.optimize.driver import Evaluation, Vector


@dataclass(frozen=True, eq=False)
class Penalty:
    """reg_param * (l1_ratio * |scale * w|_1 + (1 - l1_ratio)/2 * |scale * w|^2). Those in `held` stay 0."""

    reg_param: float = 0.0
    scale: Vector | float = 1.0
    held: list[int] = field(default_factory=list)
    l1_ratio: float = 0.0

    @cached_property
    def curvature(self) -> Vector | float:
        return self.reg_param * (1 - self.l1_ratio) * self.scale**2

    def value_and_gradient(self, w: Vector) -> Evaluation:
        """Of the smooth part. Optimizers handle the L1 part themselves."""
        gradient = self.curvature * w
        return float(gradient @ w / 2), gradient


class Basis(NamedTuple):
    directions: Matrix
    inverse: Matrix | None = None  # None if there are fewer directions than coefficients.


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A solver's vector v stands for w = unit * (basis @ v), and b = base - anchor.w.

    With an intercept, v has one more entry, which moves `base` in steps of `intercept_unit`.
    """

    anchor: Vector
    base: float
    unit: Vector | float = 1.0
    intercept_unit: float | None = None
    basis: Basis | None = None

    @property
    def size(self) -> int:
        return (self.basis.directions.shape[1] if self.basis else len(self.anchor)) + (self.intercept_unit is not None)

    def model(self, v: Vector) -> tuple[Vector, float]:
        base = self.base
        if self.intercept_unit is not None:
            v, base = v[:-1], base + self.intercept_unit * v[-1]
        w = self.unit * (self.basis.directions @ v if self.basis else v)
        return w, float(base - self.anchor @ w)

    def vector(self, w: Vector, b: float) -> Vector:
        """The inverse of `model`, or zeros if there is none."""
        if self.basis and self.basis.inverse is None:
            return np.zeros(self.size)
        v = np.divide(w, self.unit, out=np.zeros_like(w), where=self.unit != 0)
        v = self.basis.inverse @ v if self.basis else v
        if self.intercept_unit is None:
            return v
        return np.append(v, (b + self.anchor @ w - self.base) / self.intercept_unit)

    def gradient(self, in_w: Vector, in_b: float) -> Vector:
        """The gradient in v. `in_w` is used up, since a wide vector is costly to copy."""
        in_w -= in_b * self.anchor
        in_w *= self.unit
        in_v = self.basis.directions.T @ in_w if self.basis else in_w
        return in_v.copy() if self.intercept_unit is None else np.concatenate([in_v, [self.intercept_unit * in_b]])

    def scaled(self, in_w: Matrix, added: Vector | float) -> Matrix:
        """A Hessian in w, with `added` on its diagonal, as one in v without a basis. `in_w` is used up."""
        in_w.flat[:: len(in_w) + 1] += added
        in_w *= self.unit
        in_w *= np.reshape(self.unit, (-1, 1))
        return in_w

    def hessian(self, gram: Matrix, added: Vector | float) -> tuple[Matrix, Vector]:
        """In v, from the Hessian in (b, w) and what is `added` to its diagonal in w.

        It is given for an intercept that has `shear` . v added, which frees it of the rest. Returns both.
        """
        means = gram[0, 1:] / (gram[0, 0] or 1)
        centred, off_anchor = gram[1:, 1:] - np.outer(gram[0, 1:], means), means - self.anchor
        if self.intercept_unit is None:
            return self.scaled(centred + gram[0, 0] * np.outer(off_anchor, off_anchor), added), np.zeros(self.size)
        hessian = np.zeros(gram.shape)
        hessian[:-1, :-1], hessian[-1, -1] = self.scaled(centred, added), gram[0, 0] * self.intercept_unit**2
        return hessian, np.append(off_anchor * self.unit / self.intercept_unit, 0)


@dataclass(frozen=True, eq=False)
class Objective:
    view: View
    penalty: Penalty
    coordinates: Coordinates
    reach: float = 1.0  # The root of twice the cost at v = 0: the natural size of both v and its gradient.

    @cached_property
    def l1(self) -> Vector | None:
        """The weight of each |v|, if the penalty has an L1 part."""
        penalty, coordinates = self.penalty, self.coordinates
        if not penalty.reg_param * penalty.l1_ratio:
            return None
        weights = penalty.reg_param * penalty.l1_ratio * penalty.scale * np.asarray(coordinates.unit)
        return np.append(weights, np.zeros(coordinates.size - len(weights)))

    def hessian(self, gram: Matrix) -> tuple[Matrix, Vector]:
        """`gram` is the mean of the products of [1 X] with itself, under the loss's curvature."""
        return self.coordinates.hessian(gram, self.penalty.curvature)

    def evaluation(self, w: Vector, sums: LossSums, i: int) -> Evaluation | None:
        if not (weight := sums.weight[i]):
            return None
        penalty, gradient = self.penalty.value_and_gradient(w)
        sums.gradient[i] /= weight
        sums.gradient[i] += gradient
        del gradient  # A wide vector would otherwise stay alive beside the next ones.
        return sums.loss[i] / weight + penalty, self.coordinates.gradient(sums.gradient[i], sums.slope[i] / weight)


def candidates_of(views: Sequence[View], models: Sequence[tuple[Vector, float]]) -> Candidates:
    ws = np.stack([w for w, _ in models]) if models[1:] else models[0][0][None]
    return Candidates(views, ws, np.array([b for _, b in models]))


def evaluate(
    sums_at: Callable[[Candidates], LossSums], objectives: Sequence[Objective], vs: Sequence[Vector]
) -> list[Evaluation | None]:
    """The cost and gradient of each objective at its v, from one call of `sums_at`. None where a view is empty."""
    models = [objective.coordinates.model(v) for objective, v in zip(objectives, vs, strict=True)]
    candidates = candidates_of([objective.view for objective in objectives], models)
    del models
    sums = sums_at(candidates)
    return [objective.evaluation(candidates.w[i], sums, i) for i, objective in enumerate(objectives)]
