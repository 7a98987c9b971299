"""Standard errors of an unpenalized fit, and the terms that the data can't give any."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import smallest_singular_value, unit_columns
from sparkridge.numerics.subsets import Mask
from sparkridge.optimize.driver import Vector

# Along a direction with less than this share of the baseline's curvature, every row is fitted as all but certain.
SEPARATING = 1e-5
# A term takes part in a direction if its entry is this large beside the largest. The second kind is less exact.
IN_DEPENDENCE, IN_SEPARATION = 1e-6, 1e-3


class Variances(NamedTuple):
    """For the intercept and then each coefficient, before any dispersion."""

    values: Vector
    rank: int
    constant: Mask
    collinear: Mask
    separated: Mask


def variances(
    factor: Matrix,
    weight: float,
    means: Vector | None,
    origin: Vector,
    singular: float,
    information: Matrix | None = None,
    scores: Matrix | None = None,
) -> Variances:
    """`factor` is that of X, centred if there is an intercept, and then `means` are X's, measured from `origin`.

    `information` and `scores` are products of [1, X - origin] with itself: under the loss's curvature over the
    baseline's, unless that is 1, and under the squared slopes, for the sandwich.
    """
    scaled, used, lengths = unit_columns(factor)
    width, (root, null) = factor.shape[1], _inverse_root(scaled, singular)

    def terms(directions: Matrix) -> Matrix:
        """From directions of the scaled columns to changes of (b, w), where a margin is b + (x - origin).w."""
        w = np.zeros((width, directions.shape[1]))
        w[used] = directions / lengths[:, None]
        return np.vstack([(origin if means is None else -means) @ w, w])

    def published(changes: Matrix) -> Matrix:
        return np.vstack([changes[0] - origin @ changes[1:], changes[1:]])

    sizes = np.ones(width)
    sizes[used] = lengths

    def taking_part(changes: Matrix, least: float) -> Mask:
        parts = abs(changes[1:]) * sizes[:, None]
        largest = np.maximum(parts.max(axis=0, initial=0), abs(changes[0]) * weight**0.5 * (means is not None))
        w = changes[1:] * (parts > least * largest)
        # The intercept is the margin at x = 0, which a change moves unless its parts cancel there.
        moved = abs(changes[0] - origin @ w) > least * (largest / weight**0.5 + abs(origin) @ abs(w))
        return np.asarray(np.vstack([moved, w]).any(axis=1))

    root = terms(root)
    if means is not None:
        root = np.column_stack([np.eye(width + 1, 1) / weight**0.5, root])
    rank, separating = root.shape[1], root[:, :0]
    if information is not None:
        curvatures, directions = linalg.eigh(root.T @ information @ root)
        flat = curvatures < SEPARATING
        separating, root = root @ directions[:, flat], root @ directions[:, ~flat] / np.sqrt(curvatures[~flat])
    bread = published(root)
    values = np.square(bread).sum(axis=1) if scores is None else (bread @ (root.T @ scores @ root) * bread).sum(axis=1)
    constant = np.append(False, ~np.isin(np.arange(width), used))
    return Variances(
        values.clip(0), rank, constant, taking_part(terms(null), IN_DEPENDENCE), taking_part(separating, IN_SEPARATION)
    )


def _inverse_root(upper: Matrix, singular: float) -> tuple[Matrix, Matrix]:
    """A matrix that makes `upper`'s columns orthonormal, and the directions in which they are dependent."""
    if not len(upper) or smallest_singular_value(upper) > 100 * singular:
        return linalg.solve_triangular(upper, np.eye(len(upper))) if len(upper) else upper, upper[:, :0]
    _, values, right = linalg.svd(upper)
    rank = int(np.sum(values > singular * values[0]))
    return right[:rank].T / values[:rank], right[rank:].T
