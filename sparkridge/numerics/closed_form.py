"""Ridge regression's exact solution from a triangular factor, without forming the normal equations."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import EPSILON, SINGULAR, smallest_singular_value, stack_factor, unit_columns
from sparkridge.optimize.driver import Vector

# One SVD serves many lambdas, but only resolves columns whose lengths are this alike.
LIKE_LENGTHS = 1e4


class Exact(NamedTuple):
    w: Vector
    rank: int
    error: float = 0.0  # What rounding may have cost w, relatively.


def least_squares(a: Matrix, b: Vector) -> tuple[Vector, int]:
    """The shortest w that minimizes |a w - b|, and the rank of a, which has more rows than columns.

    Unlike numpy.linalg.lstsq, it takes no column for zero because another is far larger.
    """
    width = a.shape[1]
    return solve_ridge(np.linalg.qr(np.column_stack([a, b]), mode="r"), np.zeros(width), np.ones(width))[:2]


def _penalized(factor: Matrix, penalty: Vector) -> Matrix:
    return stack_factor(factor, np.diag(np.append(np.sqrt(penalty), 0)), triangular=True) if penalty.any() else factor


def solve_ridge(factor: Matrix, penalty: Vector, metric: Vector, singular: float = SINGULAR) -> Exact:
    """Minimize |Xw - t|^2 + sum(penalty * w^2), given the square triangular factor of [X t].

    Of many solutions, w is the one with the smallest |metric * w|.
    """
    w = np.zeros(len(penalty))
    scaled, used, lengths = unit_columns(_penalized(factor, penalty), keep_last=True)
    if not len(used):
        return Exact(w, 0)
    matrix, target = scaled[:-1, :-1], scaled[:-1, -1]
    if (smallest := smallest_singular_value(matrix)) > 100 * singular:
        solution = linalg.solve_triangular(matrix, target, check_finite=False)
        w[used] = solution / lengths
        residual_share = abs(scaled[-1, -1]) / (float(np.linalg.norm(solution)) or np.inf)
        return Exact(w, len(used), EPSILON / smallest * (1 + residual_share / smallest))
    left, values, right = linalg.svd(matrix)
    rank = int(np.sum(values > singular * values[0]))
    solution = right[:rank].T @ (left[:, :rank].T @ target / values[:rank]) / lengths
    if rank < len(used):
        # Rounding in a null vector must not tie it to an unrelated column of a very different scale.
        null_space = np.where(abs(right[rank:]) > singular, right[rank:], 0).T / lengths[:, None]
        norm = np.where(metric[used] > 0, metric[used], 1.0)
        weighted = norm[:, None] * null_space
        sizes = np.linalg.norm(weighted, axis=0)
        solution -= null_space @ (linalg.lstsq(weighted / sizes, norm * solution)[0] / sizes)
    w[used] = solution
    return Exact(w, rank, np.inf if rank == len(used) else 0.0)


def ridge_path(factor: Matrix, scale: Vector, penalties: Sequence[float], singular: float) -> Iterator[Exact]:
    """The solution under each penalty, above 0, times |scale * w|^2."""
    lengths = np.linalg.norm(factor[:, :-1], axis=0)
    used = np.flatnonzero(lengths)
    sizes = lengths[used] / np.where(scale[used] > 0, scale[used], np.nan)
    if len(penalties) < 4 or not len(used) or not sizes.max() < LIKE_LENGTHS * sizes.min():
        yield from (solve_ridge(factor, penalty * scale**2, scale, singular) for penalty in penalties)
        return
    left, values, right = linalg.svd(factor[:, used] / scale[used], full_matrices=False)
    values, target = values * (values > singular * values[0]), left.T @ factor[:, -1]
    for penalty in penalties:
        w = np.zeros(len(scale))
        w[used] = right.T @ (values * target / (values**2 + penalty)) / scale[used]
        yield Exact(w, len(used))


def newton_step(factor: Matrix, penalty: Vector, gradient: Vector) -> Vector:
    """(X'X + diag(penalty))^-1 @ gradient, over the columns that aren't zero, for a problem of full rank."""
    scaled, used, lengths = unit_columns(_penalized(factor, penalty)[:, :-1])
    step = np.zeros(len(gradient))
    step[used] = linalg.cho_solve((scaled, False), gradient[used] / lengths) / lengths
    return step
