"""Which columns of a factor are independent, and how they make up the others."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import EPSILON, factor_of
from sparkridge.numerics.subsets import Indices
from sparkridge.optimize.driver import Vector


class Span(NamedTuple):
    """With each column scaled to length 1. Those that are zero are neither `independent` nor `dependent`."""

    lengths: Vector
    independent: Indices
    upper: Matrix  # The triangular factor of the independent columns.
    target: Vector  # In the rows of that, followed by what they leave of it.
    dependent: Indices
    makeup: Matrix  # The dependent columns are the independent ones times this.
    smallest: float  # The smallest singular value of `upper`, or 0 if it may be near rounding.


def span_of(rows: Matrix, singular: float, target: Vector | None = None) -> Span:
    """It costs little for a triangular factor of full rank, and otherwise rows * width * the lesser of the two."""
    lengths = np.sqrt(np.einsum("ij,ij->j", rows, rows))
    used, target = np.flatnonzero(lengths), np.zeros(len(rows)) if target is None else target
    scaled, count = (rows[:, used] if len(used) < len(lengths) else rows) / lengths[used], len(used)
    if not count:
        return Span(lengths, used, scaled[:0], target, used, scaled[:0], 1.0)
    if len(rows) >= count:
        if scaled[count:].any() or linalg.bandwidth(scaled[:count])[0]:  # That function misreads a tall matrix.
            both = factor_of(np.column_stack([scaled, target]))
            scaled, target = both[:, :-1], both[:, -1]
        if (smallest := _smallest_singular_value(upper := scaled[:count])) > 100 * singular:
            return Span(lengths, used, upper, target, used[:0], upper[:, :0], smallest)
    target, pivoted, order = linalg.qr_multiply(scaled, target, pivoting=True, overwrite_a=True)
    rank = int(np.sum(abs(pivoted.diagonal()) > singular * np.linalg.norm(pivoted[0])))
    upper = pivoted[:rank, :rank]
    makeup = linalg.solve_triangular(upper, pivoted[:rank, rank:], check_finite=False)
    makeup[abs(makeup) <= singular] = 0  # Rounding must not tie a column to an unrelated one in very different units.
    return Span(lengths, used[order[:rank]], upper, target, used[order[rank:]], makeup, 0.0)


def _smallest_singular_value(upper: Matrix) -> float:
    """An estimate from above, by inverse iteration."""
    if abs(upper.diagonal()).min() < EPSILON:
        return 0.0
    vector, growth = np.cos(np.arange(len(upper)) ** 2), 1.0
    with np.errstate(all="ignore"):
        for _ in range(3):
            vector = linalg.cho_solve((upper, False), vector / np.linalg.norm(vector), check_finite=False)
            growth = float(np.linalg.norm(vector))
    return growth**-0.5 if np.isfinite(growth) else 0.0
