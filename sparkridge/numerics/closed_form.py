"""Ridge regression's exact solution from a triangular factor, without forming the normal equations."""

import numpy as np
from scipy import linalg

from sparkridge.numerics.block import Matrix, Vector
from sparkridge.numerics.summary import stack_factor

# With columns scaled to unit length, a singular value this far below the largest is rounding.
SINGULAR = 1e-12


def least_squares(a: Matrix, b: Vector) -> tuple[Vector, int]:
    """The shortest w that minimizes |a w - b|, and the rank of a, which has more rows than columns.

    Unlike numpy.linalg.lstsq, it takes no column for zero because another is far larger.
    """
    width = a.shape[1]
    return solve_ridge(np.linalg.qr(np.column_stack([a, b]), mode="r"), np.zeros(width), np.ones(width))


def solve_ridge(factor: Matrix, penalty: Vector, metric: Vector) -> tuple[Vector, int]:
    """Minimize |Xw - t|^2 + sum(penalty * w^2), given the square triangular factor of [X t].

    Returns w and the rank of the problem. Of many solutions, w is the one with the smallest |metric * w|.
    """
    width = len(penalty)
    if penalty.any():
        factor = stack_factor(factor, np.diag(np.append(np.sqrt(penalty), 0)), triangular=True)
    lengths = np.linalg.norm(factor[:, :width], axis=0)
    used = np.flatnonzero(lengths)
    w = np.zeros(width)
    if not len(used):
        return w, 0
    if len(used) < width:
        (factor,) = linalg.qr(factor[:, np.append(used, width)], mode="r")
    count, lengths = len(used), lengths[used]
    matrix, target = factor[:count, :count] / lengths, factor[:count, count]
    if linalg.lapack.dtrcon(matrix)[0] > 100 * SINGULAR:
        w[used] = linalg.solve_triangular(matrix, target) / lengths
        return w, count
    left, values, right = linalg.svd(matrix)
    rank = int(np.sum(values > SINGULAR * values[0]))
    solution = right[:rank].T @ (left[:, :rank].T @ target / values[:rank]) / lengths
    if rank < count:
        # Rounding in a null vector must not tie it to an unrelated column of a very different scale.
        null_space = np.where(abs(right[rank:]) > SINGULAR, right[rank:], 0).T / lengths[:, None]
        norm = np.where(metric[used] > 0, metric[used], 1.0)
        weighted = norm[:, None] * null_space
        sizes = np.linalg.norm(weighted, axis=0)
        solution -= null_space @ (linalg.lstsq(weighted / sizes, norm * solution)[0] / sizes)
    w[used] = solution
    return w, rank
