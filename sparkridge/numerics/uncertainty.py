"""Standard errors of an unpenalized fit, and the terms that the data can't give any."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparkridge.numerics.block import Block
from sparkridge.numerics.design import Matrix, dense, side_by_side, weighted
from sparkridge.numerics.factors import SINGULAR_WITH_SUMS, SMALLEST_PIVOT, pivoted_root, smallest_factor
from sparkridge.numerics.span import Span, span_of
from sparkridge.numerics.subsets import Mask
from sparkridge.optimize.driver import Vector

IN_DEPENDENCE = 1e-6  # A term takes part in a direction if its entry is this large beside the largest.


class FewRows(list[Matrix]):
    """Stands in for a `Gram` where the rows of [1 X], each times the root of its weight, take less room."""

    def add(self, block: Block, weights: Vector) -> None:
        design = block.design
        x = dense(side_by_side([design.x, design.indicators] if design.levels else [design.x]))
        self.append(weighted(np.column_stack([np.ones(len(x)), x]), np.sqrt(weights))[weights > 0])

    def matrix(self) -> list[Matrix]:
        """In parts, so that `+` joins them as it adds products."""
        return list(self)


class Information(NamedTuple):
    """The columns of X under some row weights. A margin is b + (x - origin).w."""

    span: Span  # Of the centred columns if there is an intercept, and without those that are held at 0.
    weight: float
    means: Vector  # Measured from `origin`.
    origin: Vector
    intercept: bool

    @classmethod
    def of(
        cls, sums: Matrix | list[Matrix], is_varied: Mask, origin: Vector, intercept: bool, held: list[int]
    ) -> "Information | None":
        """From the `matrix` of a `Gram` or of `FewRows`. None if no row has any weight."""
        if isinstance(sums, list):
            if not len(rows := np.vstack(sums)):
                return None
            factor = smallest_factor(rows)
            weight, means, rows = float(factor[0, 0] ** 2), factor[0, 1:] / factor[0, 0], factor[1:, 1:]
            rows *= is_varied & _are_spread(np.einsum("ij,ij->j", rows, rows), weight, means)
        else:
            if not (weight := float(sums[0, 0])):
                return None
            means = sums[0, 1:] / weight
            centred = sums[1:, 1:] - np.outer(sums[0, 1:], means)
            is_varied = is_varied & _are_spread(centred.diagonal(), weight, means)
            rows = pivoted_root(centred * is_varied * is_varied[:, None])[0]
        rows = rows if intercept else np.vstack([weight**0.5 * (means + origin), rows])
        rows[:, held] = 0
        return cls(span_of(rows, SINGULAR_WITH_SUMS), weight, means, origin, intercept)


def _are_spread(centred_squares: Vector, weight: float, means: Vector) -> Mask:
    return centred_squares > SMALLEST_PIVOT * (centred_squares + weight * means**2)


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


def inverse_of(information: Information) -> Inverse:
    span, weight, means, origin, intercept = information
    pull = -means if intercept else origin  # What b moves by, for each unit of a coefficient.
    root = np.zeros((len(origin) + 1, len(span.free)))
    if len(span.free):
        root[1 + span.free] = linalg.lapack.dtrtri(span.upper)[0] / span.lengths[span.free, None]
    root[0] = pull @ root[1:]
    if intercept:
        root = np.column_stack([np.eye(len(root), 1) / weight**0.5, root])
    return Inverse(root, np.append(False, span.lengths == 0), _undetermined(information, pull))


def _undetermined(information: Information, pull: Vector) -> Mask:
    """Each dependent column, less its makeup, is a direction in which the fit stays the same."""
    span, weight, _, origin, intercept = information
    parts = np.vstack([-span.makeup, np.ones(len(span.dependent))])
    columns = np.vstack([np.broadcast_to(span.free[:, None], span.makeup.shape), span.dependent])
    w = parts / span.lengths[columns]
    b = (pull[columns] * w).sum(axis=0)
    largest = np.maximum(abs(parts).max(axis=0), abs(b) * weight**0.5 * intercept)
    w *= abs(parts) > IN_DEPENDENCE * largest
    # The intercept is the margin at x = 0, which a change moves unless its parts cancel there.
    at_zero, undetermined = origin[columns] * w, np.zeros(len(origin), bool)
    moved = abs(b - at_zero.sum(axis=0)) > IN_DEPENDENCE * (largest / weight**0.5 + abs(at_zero).sum(axis=0))
    undetermined[columns[w != 0]] = True
    return np.append(moved.any(), undetermined)
