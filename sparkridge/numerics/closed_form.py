"""Ridge regression's exact solution from a factor. Its products are formed only where they lose few digits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import (
    EPSILON,
    SINGULAR,
    factor_of,
    is_short,
    smallest_factor,
    squared_up,
    stack_factor,
)
from sparkridge.numerics.span import Span, span_of
from sparkridge.optimize.driver import Vector

# One SVD serves many lambdas, but only resolves columns whose lengths are this alike.
LIKE_LENGTHS = 1e4
FEW_PENALTIES = 4  # From so many on, one decomposition for all is cheaper than one for each.
# A product of a matrix with itself is decomposed, at a third of the cost, only up to this condition number.
SAFE_CONDITION = 1e6


class Exact(NamedTuple):
    w: Vector
    rank: int
    error: float = 0.0  # What rounding may have cost w, relatively.


def least_squares(a: Matrix, b: Vector) -> tuple[Vector, int]:
    """The shortest w that minimizes |a w - b|, and the rank of a, which has more rows than columns.

    Unlike numpy.linalg.lstsq, it takes no column for zero because another is far larger.
    """
    factor = factor_of(np.column_stack([a, b]))
    return solution_in(span_of(factor[:, :-1], SINGULAR, factor[:, -1]), np.ones(a.shape[1]))[:2]


def penalized_span(factor: Matrix, penalty: Vector, singular: float) -> Span:
    """For |Xw - t|^2 + sum(penalty * w^2), given the factor of [X t]."""
    factor = stack_factor(squared_up(factor), np.diag(np.append(np.sqrt(penalty), 0)), triangular=True)
    return span_of(factor[:, :-1], singular, factor[:, -1])


def solution_in(span: Span, metric: Vector) -> Exact:
    """The w that comes nearest to its target. Of many, the one with the smallest |metric * w|."""
    w, rank, smallest = np.zeros(len(span.lengths)), len(span.independent), span.smallest
    scaled = linalg.solve_triangular(span.upper, span.target[:rank], check_finite=False)
    w[span.independent] = scaled / span.lengths[span.independent]
    if len(span.dependent):
        return Exact(shortest(span, w, metric), rank)
    residual_share = float(np.linalg.norm(span.target[rank:]) / (np.linalg.norm(scaled) or np.inf))
    return Exact(w, rank, EPSILON / smallest * (1 + residual_share / smallest) if smallest else np.inf)


def shortest(span: Span, w: Vector, metric: Vector) -> Vector:
    """Of the coefficients that give the same margins as w, those with the smallest |metric * w|.

    In that metric, dependent ones of d leave the independent ones at c - trade @ d. So d minimizes
    |c - trade @ d|^2 + |d|^2, a ridge regression, which is never singular and so doesn't lead back here.
    """
    lengths, independent, dependent, makeup = span.lengths, span.independent, span.dependent, span.makeup
    w, units = w.copy(), lengths / np.where(metric > 0, metric, 1.0)
    whole = (w * lengths)[independent] + makeup @ (w * lengths)[dependent]
    trade_and_c = np.column_stack([makeup * units[dependent], whole]) / units[independent, None]
    (d,) = ridge_path(smallest_factor(trade_and_c), np.ones(len(dependent)), [1.0], singular=0.0)
    taken = d.w * units[dependent]
    w[dependent], w[independent] = taken / lengths[dependent], (whole - makeup @ taken) / lengths[independent]
    return w


def ridge_path(factor: Matrix, scale: Vector, penalties: Sequence[float], singular: float) -> list[Exact]:
    """The solution under each penalty, above 0, times |scale * w|^2."""
    lengths = np.sqrt(np.einsum("ij,ij->j", factor, factor))[:-1]
    if is_short(factor) and not lengths.all():  # Its width may be far beyond what a square factor could have.
        ws, kept = np.zeros((len(penalties), len(scale))), np.flatnonzero(lengths)
        path = ridge_path(smallest_factor(factor[:, np.append(kept, -1)]), scale[kept], penalties, singular)
        ws[:, kept] = [one.w for one in path]
        return [Exact(w, one.rank) for w, one in zip(ws, path, strict=True)]
    free, used = np.flatnonzero(lengths * (scale == 0)), np.flatnonzero(lengths * scale)
    sizes, is_wide = lengths[used] / scale[used], len(factor) + len(free) < len(used)
    are_alike = len(used) and not len(free) and sizes.max() < LIKE_LENGTHS * sizes.min()
    if not (is_wide or (are_alike and len(penalties) >= FEW_PENALTIES)):
        factor = squared_up(factor)
        return [solution_in(penalized_span(factor, penalty * scale**2, singular), scale) for penalty in penalties]
    a, t = (factor[:, used] if len(used) < len(scale) else factor[:, :-1]) / scale[used], factor[:, -1]
    ws = np.zeros((len(penalties), len(scale)))
    if are_alike and (found := _from_product(a, t, np.array(penalties))) is not None:
        ws[:, used] = found / scale[used]
    elif is_wide:
        found = _in_row_space(a, factor[:, free], t, penalties, singular)
        ws[:, used], ws[:, free] = found[:, : len(used)] / scale[used], found[:, len(used) :]
    else:
        left, values, right = np.linalg.svd(a, full_matrices=False)
        values *= values > singular * values[0]
        ws[:, used] = values * (t @ left) / np.add.outer(penalties, values**2) @ right / scale[used]
    return [Exact(w, len(used) + len(free)) for w in ws]


def _from_product(a: Matrix, t: Vector, penalties: Vector) -> Matrix | None:
    """A row for each penalty, from the smaller of a'a and aa'. None if that is too ill-conditioned."""
    is_wide = len(a) < a.shape[1]
    product, target = (a @ a.T, t) if is_wide else (a.T @ a, t @ a)
    if len(penalties) < FEW_PENALTIES and product.trace() < SAFE_CONDITION * penalties.min():
        shifted = (product + penalty * np.eye(len(product)) for penalty in penalties)
        solutions = np.array([linalg.cho_solve(linalg.cho_factor(one.T, overwrite_a=True), target) for one in shifted])
    else:
        values, vectors = np.linalg.eigh(product)
        if not values[-1] < SAFE_CONDITION * (values[0] + penalties.min()):
            return None
        solutions = target @ vectors / np.add.outer(penalties, values) @ vectors.T
    return solutions @ a if is_wide else solutions


def _in_row_space(a: Matrix, free: Matrix, t: Vector, penalties: Sequence[float], singular: float) -> Matrix:
    """For a wide `a`, beside unpenalized columns. Its coefficients lie in the span of its rows, which is narrow.

    Sorting and pivoting keep the digits of columns that are far shorter than others.
    """
    order = np.argsort(-(lengths := np.linalg.norm(a, axis=0)))
    basis, upper, rows = linalg.qr(a[:, order].T, mode="economic", pivoting=True)
    upper[abs(upper.diagonal()) < singular * lengths[order[: len(a)]]] = 0  # What rounding leaves of a repeated row.
    narrow, scale = np.column_stack([upper.T, free[rows], t[rows]]), np.repeat([1.0, 0.0], [len(a), free.shape[1]])
    path = np.array([one.w for one in ridge_path(factor_of(narrow), scale, penalties, singular)])
    return np.hstack([path[:, : len(a)] @ basis[np.argsort(order)].T, path[:, len(a) :]])


def newton_step(span: Span, gradient: Vector) -> Vector:
    """The inverse of the independent columns' products, times the gradient."""
    step, own = np.zeros(len(gradient)), span.independent
    step[own] = linalg.cho_solve((span.upper, False), gradient[own] / span.lengths[own]) / span.lengths[own]
    return step
