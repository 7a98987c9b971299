"""The quadratic that Newton's method minimizes: a Hessian from some earlier point, corrected by the steps since."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import blas

from sparkridge.numerics import lasso
from sparkridge.numerics.design import Matrix
from sparkridge.optimize.driver import Vector, norm
from sparkridge.optimize.methods import least_subgradient
from sparkridge.optimize.two_loop import Pairs, remember, two_loop_recursion

MEMORY = 20
# With L1 a step ends once this share of its subgradient is left, or after so many rounds. It still leads downhill.
INEXACT, STEP_ROUNDS = 1e-2, 8


@dataclass
class Smooth:
    """L-BFGS, in the coordinates in which the Hessian is the identity. Many runs may share its Cholesky `root`."""

    root: Matrix
    pairs: Pairs = field(default_factory=lambda: deque(maxlen=MEMORY))

    def _solved(self, values: Vector, transposed: bool = False) -> Vector:
        return np.asarray(blas.dtrsv(self.root, values, trans=transposed))

    def step(self, w: Vector, gradient: Vector) -> Vector:
        return self._solved(two_loop_recursion(self._solved(gradient, transposed=True), self.pairs))

    def learn(self, s: Vector, y: Vector) -> None:
        remember(self.pairs, self.root @ s, self._solved(y, transposed=True))


@dataclass
class Kinked:
    """With an L1 penalty. The BFGS update goes into the matrix itself, which coordinate descent needs."""

    hessian: Matrix
    l1: Vector

    def step(self, w: Vector, gradient: Vector) -> Vector:
        tolerance = INEXACT * norm(least_subgradient(w, gradient, self.l1))
        return lasso.minimize(lasso.Hessian(self.hessian), gradient, self.l1, w, tolerance, STEP_ROUNDS)[0] - w

    def learn(self, s: Vector, y: Vector) -> None:
        expected = self.hessian @ s
        if (found := s.dot(y)) > 1e-8 * (foreseen := s.dot(expected)) > 0:
            both = np.array([y, expected])
            self.hessian += (both.T / [found, -foreseen]) @ both


@dataclass
class Sheared:
    """One of those, for an intercept that has `shear` . w added. That keeps the digits of a column with a wild cell."""

    inner: Smooth | Kinked
    shear: Vector

    def step(self, w: Vector, gradient: Vector) -> Vector:
        p = self.inner.step(w, gradient - self.shear * gradient[-1])
        p[-1] -= self.shear @ p
        return p

    def learn(self, s: Vector, y: Vector) -> None:
        s = s.copy()
        s[-1] += self.shear.dot(s)
        self.inner.learn(s, y - self.shear * y[-1])
