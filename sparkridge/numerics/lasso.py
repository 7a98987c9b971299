"""Minimize a convex quadratic plus an L1 penalty: gradient.(v - w) + (v - w).H.(v - w)/2 + l1.|v|.

Coordinate descent finds which entries are zero, but crawls along correlated columns, as levels always are. So each
guess is finished by solving its linear system, and from a warm start that is often all it takes.
"""

import threading
import warnings
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import damped_root
from sparkridge.numerics.subsets import Indices
from sparkridge.optimize.driver import Vector, norm
from sparkridge.optimize.methods import least_subgradient

ROUNDS, SWEEPS = 200, 50
FEW_ENTERING, MANY_ENTERING, DIRECT_ROUNDS = 16, 64, 3

_filters_lock = threading.Lock()  # The warning filters are the whole process's.


class Hessian(NamedTuple):
    """`matrix`, or with `is_root` its transpose times itself, with something `added` to the diagonal."""

    matrix: Matrix
    is_root: bool = False
    added: Vector | None = None

    @classmethod
    def of_rows(cls, rows: Matrix) -> "Hessian":
        return cls(np.asfortranarray(rows), True) if 2 * len(rows) < rows.shape[1] else cls(rows.T @ rows)

    def times(self, v: Vector) -> Vector:
        product = self.matrix[:, v != 0] @ v[v != 0] @ self.matrix if self.is_root else self.matrix.dot(v)
        return np.asarray(product if self.added is None else product + self.added * v)

    def among(self, own: Indices) -> Matrix:
        if self.is_root:
            part = (columns := self.matrix[:, own]).T @ columns
        else:
            part = self.matrix.take(own, axis=0).take(own, axis=1)
        if self.added is not None:
            part.flat[:: len(own) + 1] += self.added[own]
        return part


def minimize(
    hessian: Hessian, gradient: Vector, l1: Vector, w: Vector, tolerance: float, rounds: int = ROUNDS
) -> tuple[Vector, bool]:
    """The minimum, and whether its subgradient is within `tolerance`. The Hessian's diagonal should be near 1."""
    v, slopes = w.copy(), gradient
    for attempt in range(rounds):
        if norm(residual := least_subgradient(v, slopes, l1)) <= tolerance:
            return v, True
        least = max(tolerance, 1e-14 * float(abs(v).sum())) / len(v) ** 0.5
        if not (wrong := abs(residual) > least).any():
            return v, True
        entering = wrong & (v == 0)
        count = np.count_nonzero(entering)
        if (most := max(int(np.count_nonzero(v)), MANY_ENTERING)) < count:  # Most would only leave again.
            entering &= abs(residual) >= np.partition(abs(residual[entering]), -most)[-most]
        if count > FEW_ENTERING or (count and attempt >= DIRECT_ROUNDS and attempt % 2):
            own = np.flatnonzero((entering | (v != 0)) & (l1 > 0))
            v[own] = _coordinate_descent(hessian.among(own), slopes[own], l1[own], v[own])
            v[own] *= abs(v[own]) > least
            slopes, entering = gradient + hessian.times(v - w), entering & (l1 == 0)
        (own,), signs = np.nonzero(entering | (v != 0)), np.sign(np.where(v, v, -residual) * l1)
        v[own] = _in_orthant(hessian.among(own), (slopes + l1 * signs)[own], signs[own], v[own])
        slopes = gradient + hessian.times(v - w)
    return v, False


def _in_orthant(hessian: Matrix, gradient: Vector, signs: Vector, v: Vector) -> Vector:
    """Descend on a quadratic, holding each entry at 0 once it would leave its sign, until none would."""
    v, free = v.copy(), np.arange(len(v))
    while len(free):
        start, slopes, own = v[free], gradient[free], hessian[np.ix_(free, free)] if len(free) < len(v) else hessian
        step = -linalg.lapack.dpotrs(damped_root(own), slopes)[0]
        if not (crossing := (start + step) * signs[free] < 0).any():
            v[free] += step
            break
        if not (start[crossing] == 0).any():
            # Stopping them all at 0 saves solves, unless it is worse than going only as far as the first.
            shares = np.where(crossing, -start / np.where(crossing, step, 1), 1)
            landing = np.where(crossing, -start, step)
            moves = [np.where(shares <= share, landing, share * step) for share in (1, shares.min())]
            move = min(moves, key=lambda move: move @ (slopes + own @ move / 2))
            v[free], gradient = start + move, gradient + hessian[:, free] @ move
        free = free[~(crossing & (v[free] == 0))]
    return v


def _coordinate_descent(hessian: Matrix, gradient: Vector, l1: Vector, w: Vector) -> Vector:
    """A few sweeps of scikit-learn's, on the least-squares problem that has this Hessian and gradient."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lasso_path

    if not len(w):
        return w
    root, scale = damped_root(hessian), l1 / l1.mean()
    target = root @ w - linalg.solve_triangular(root, gradient, trans="T", check_finite=False)
    settings = {"alphas": [l1.mean() / len(w)], "precompute": False, "max_iter": SWEEPS, "tol": 0, "check_input": False}
    with _filters_lock, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        _, path, _ = lasso_path(np.asfortranarray(root / scale), target, coef_init=w * scale, **settings)
    return np.asarray(path[:, 0] / scale)
