"""Standard errors of an unpenalized fit, and the terms that the data can't give any."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import SMALLEST_PIVOT, factor_of, pivoted_root, smallest_singular_value, unit_columns
from sparkridge.numerics.subsets import Mask
from sparkridge.optimize.driver import Vector

IN_DEPENDENCE = 1e-6  # A term takes part in a direction if its entry is this large beside the largest.


class Information(NamedTuple):
    """The columns of X under some row weights. A margin is b + (x - origin).w."""

    factor: Matrix  # Centred if there is an intercept.
    weight: float
    means: Vector | None  # Measured from `origin`. None without an intercept.
    origin: Vector

    @classmethod
    def of_gram(cls, gram: Matrix, is_varied: Mask, origin: Vector, intercept: bool) -> "Information":
        """From the products of [1, X - origin] with itself."""
        weight = float(gram[0, 0])
        means = gram[0, 1:] / weight
        centred = gram[1:, 1:] - np.outer(gram[0, 1:], means)
        is_varied = is_varied & (centred.diagonal() > SMALLEST_PIVOT * gram.diagonal()[1:])
        rows = pivoted_root(centred * is_varied * is_varied[:, None])[0]
        if intercept:
            return cls(factor_of(rows), weight, means, origin)
        return cls(factor_of(np.vstack([weight**0.5 * (means + origin), rows])), weight, None, origin)


class Inverse(NamedTuple):
    """For the intercept and then each coefficient."""

    root: Matrix  # root @ root.T is the covariance of (b, w), before any dispersion.
    constant: Mask
    undetermined: Mask  # Others can stand in for it.

    def variances(self, origin: Vector, scores: Matrix | None) -> Vector:
        """`scores`, for the sandwich, are the products of [1, X - origin] under the squared slopes."""
        bread = np.vstack([self.root[0] - origin @ self.root[1:], self.root[1:]])
        filled = bread if scores is None else bread @ (self.root.T @ scores @ self.root)
        return np.asarray((filled * bread).sum(axis=1).clip(0))


def inverse_of(information: Information, held: list[int], singular: float) -> Inverse:
    factor, weight, means, origin = information
    width = factor.shape[1]
    scaled, used, lengths = unit_columns(factor * ~np.isin(np.arange(width), held))
    root, null = _inverse_root(scaled, singular)

    def terms(directions: Matrix) -> Matrix:
        """From directions of the scaled columns to changes of (b, w)."""
        w = np.zeros((width, directions.shape[1]))
        w[used] = directions / lengths[:, None]
        return np.vstack([(origin if means is None else -means) @ w, w])

    changes, sizes = terms(null), np.ones(width)
    sizes[used] = lengths
    parts = abs(changes[1:]) * sizes[:, None]
    largest = np.maximum(parts.max(axis=0, initial=0), abs(changes[0]) * weight**0.5 * (means is not None))
    w = changes[1:] * (parts > IN_DEPENDENCE * largest)
    # The intercept is the margin at x = 0, which a change moves unless its parts cancel there.
    moved = abs(changes[0] - origin @ w) > IN_DEPENDENCE * (largest / weight**0.5 + abs(origin) @ abs(w))
    root = terms(root) if means is None else np.column_stack([np.eye(width + 1, 1) / weight**0.5, terms(root)])
    return Inverse(root, np.append(False, ~np.isin(np.arange(width), used)), np.append(moved.any(), w.any(axis=1)))


def _inverse_root(upper: Matrix, singular: float) -> tuple[Matrix, Matrix]:
    """A matrix that makes `upper`'s columns orthonormal, and the directions in which they are dependent."""
    if not len(upper) or smallest_singular_value(upper) > 100 * singular:
        return linalg.solve_triangular(upper, np.eye(len(upper))) if len(upper) else upper, upper[:, :0]
    _, values, right = linalg.svd(upper)
    rank = int(np.sum(values > singular * values[0]))
    return right[:rank].T / values[:rank], right[rank:].T
