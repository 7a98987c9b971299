"""Factors: a few rows R that have the same products of columns, R'R, as all the data.

A factor is square and upper triangular, or else short: it has fewer rows than columns, and only its first column is
sure to be zero below the first row.
"""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from sparkridge.numerics.design import Matrix
from sparkridge.numerics.subsets import Indices
from sparkridge.optimize.driver import Vector

EPSILON = float(np.finfo(float).eps)
# With columns scaled to unit length, a singular value this far below the largest is rounding.
SINGULAR = 1e-12
# The same where part of a factor comes from sums of products, and for a pivot of those sums themselves.
SINGULAR_WITH_SUMS, SMALLEST_PIVOT = 1e-10, 1e-11
DAMPINGS = (1e-10, 1e-7, 1e-4, 0.1)  # As shares of the mean diagonal.
LITTLE_LEFT = 1e-5  # Of a column's squared length.


def stack_factor(upper: Matrix, rows: Matrix, triangular: bool = False) -> Matrix:
    """The triangular factor of the square factor `upper` stacked on `rows`."""
    size = len(upper)
    return lapack.dtpqrt(len(rows) if triangular else 0, min(size, 16 if size < 512 else 64), upper, rows)[0]


def factor_of(rows: Matrix) -> Matrix:
    """The square triangular factor of any rows."""
    width = rows.shape[1]
    upper = np.linalg.qr(rows, mode="r") if rows.size else rows[:0]
    return np.pad(upper, ((0, width - len(upper)), (0, 0)))


def is_short(factor: Matrix) -> bool:
    return bool(len(factor) < factor.shape[1])


def squared_up(factor: Matrix) -> Matrix:
    return factor_of(factor) if is_short(factor) else factor


def smallest_factor(rows: Matrix) -> Matrix:
    """A short one where the rows are few, which takes a single Householder reflection."""
    if not is_short(rows):
        return factor_of(rows)
    if not rows[1:, 0].any():
        return rows
    length, normal = np.copysign(np.linalg.norm(rows[:, 0]), rows[0, 0]), rows[:, 0].copy()
    normal[0] += length
    reflected = np.outer(normal / (-length * normal[0]), normal @ rows)
    reflected += rows
    reflected[1:, 0] = 0
    return reflected


def joined_factor(factors: Sequence[Matrix]) -> Matrix:
    """That of all their rows."""
    squares, short = [one for one in factors if not is_short(one)], list(filter(is_short, factors))
    if not squares:
        return smallest_factor(np.vstack(short))
    joined = reduce(partial(stack_factor, triangular=True), squares)
    return stack_factor(joined, np.vstack(short)) if short else joined


def moved(factor: Matrix, shift: Vector) -> Matrix:
    """The factor of [1, Z + shift], from that of [1 Z]."""
    if shift.any():
        factor = factor.copy(order="K")
        factor[0, 1:] += factor[0, 0] * shift
    return factor


def pivoted_root(gram: Matrix, smallest_pivot: float = SMALLEST_PIVOT) -> tuple[Matrix, Indices]:
    """Rows R with R'R = gram, as many as its rank, and the columns in which they are upper triangular."""
    if not gram.diagonal().any():
        return gram[:0], np.empty(0, int)
    lengths = np.sqrt(gram.diagonal().clip(0))
    scale = np.where(lengths > 0, lengths, 1)
    equilibrated = gram / scale / scale[:, None]
    np.fill_diagonal(equilibrated, lengths > 0)  # Or rounding would choose the first pivot.
    upper, pivots, rank, _ = lapack.dpstrf(equilibrated.T, tol=smallest_pivot, overwrite_a=True)
    return np.triu(upper[:rank])[:, np.argsort(pivots)] * lengths, pivots[:rank] - 1


def with_indicators(factor: Matrix, cross: Matrix, pairs: Matrix) -> tuple[Matrix, bool]:
    """The factor of [1 X C t], from that of Z = [1 X t], and the products C'Z and C'C with the indicators C.

    C goes first, since counts are exact and show its dependent columns exactly. What C leaves of Z is found in Z's
    orthonormal coordinates, so Z's own condition number isn't squared. It is a difference of squares, though, so
    the second result tells whether C leaves so little that digits were lost.
    """
    root, pivots = pivoted_root(pairs)
    explained = linalg.solve_triangular(root[:, pivots], cross[pivots], trans="T") if len(root) else cross[:0]
    lengths = np.linalg.norm(factor, axis=0)
    scale = np.where(lengths > 0, lengths, 1)
    _, values, right = linalg.svd(factor / scale, full_matrices=False)
    values, right = values[values > SINGULAR * values[0]], right[values > SINGULAR * values[0]]
    overlap = explained / scale @ right.T / values
    left_over, directions = linalg.eigh(np.eye(len(values)) - overlap.T @ overlap)
    is_real = left_over > 1e3 * EPSILON * (abs(directions).T @ (values[0] / values))
    rest = (directions * np.sqrt(left_over * is_real)).T * values @ right * lengths
    z, c = np.vstack([explained, rest]), np.pad(root, ((0, len(rest)), (0, 0)))
    # Of the ones, C always leaves nothing.
    return smallest_factor(np.column_stack([z[:, :-1], c, z[:, -1]])), bool(np.sum(left_over < LITTLE_LEFT) > 1)


def damped_root(hessian: Matrix) -> Matrix:
    """The upper Cholesky factor, with just enough added to the diagonal that flat directions have one."""
    diagonal = hessian.diagonal()
    size = float(diagonal.sum() / len(diagonal)) or 1.0
    # Alike for all columns, which leads to the shortest solution, unless it would swamp one.
    sizes = np.where(diagonal > 0, np.minimum(size, 1e4 * diagonal), size)
    for damping in DAMPINGS:
        damped = hessian.copy()
        damped.flat[:: len(damped) + 1] += damping * sizes
        root, failure = lapack.dpotrf(damped.T, overwrite_a=True)
        if not failure:
            return root
    return np.diag(sizes**0.5)


def solve_gram(gram: Matrix, right_sides: Matrix) -> Matrix:
    """One solution of gram @ solution = right_sides."""
    root, pivots = pivoted_root(gram)
    solution = np.zeros_like(right_sides)
    solution[pivots] = linalg.cho_solve((root[:, pivots], False), right_sides[pivots])
    return solution
