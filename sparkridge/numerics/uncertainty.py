"""Standard errors of an unpenalized fit, and the terms that the data can't give any."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import SINGULAR_WITH_SUMS
from sparkridge.numerics.grams import Centred
from sparkridge.numerics.span import Span, span_of
from sparkridge.numerics.subsets import Mask
from sparkridge.optimize.driver import Vector

IN_DEPENDENCE = 1e-6  # A term takes part in a direction if its entry is this large beside the largest.


class Information(NamedTuple):
    """The columns of X under some row weights. A margin is b + (x - origin).w."""

    span: Span  # Of the centred columns if there is an intercept, and without those that are held at 0.
    weight: float
    means: Vector  # Measured from `origin`.
    origin: Vector
    intercept: bool

    @classmethod
    def of(cls, centred: Centred, origin: Vector, intercept: bool, held: list[int]) -> "Information":
        weight, means, rows = centred
        rows = rows if intercept else np.vstack([weight**0.5 * (means + origin), rows])
        rows[:, held] = 0
        return cls(span_of(rows, SINGULAR_WITH_SUMS), weight, means, origin, intercept)

    @property
    def pull(self) -> Vector:
        """What b moves by, for each unit of a coefficient."""
        return -self.means if self.intercept else self.origin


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
    span, weight, _, origin, intercept = information
    root = np.zeros((len(origin) + 1, len(span.independent)))
    if len(span.independent):
        root[1 + span.independent] = linalg.lapack.dtrtri(span.upper)[0] / span.lengths[span.independent, None]
    root[0] = information.pull @ root[1:]
    if intercept:
        root = np.column_stack([np.eye(len(root), 1) / weight**0.5, root])
    return Inverse(root, np.append(False, span.lengths == 0), _undetermined(information))


def _undetermined(information: Information) -> Mask:
    """Each dependent column, less its makeup, is a direction in which the fit stays the same."""
    span, weight, _, origin, intercept = information
    parts = np.vstack([-span.makeup, np.ones(len(span.dependent))])
    columns = np.vstack([np.broadcast_to(span.independent[:, None], span.makeup.shape), span.dependent])
    w = parts / span.lengths[columns]
    b = (information.pull[columns] * w).sum(axis=0)
    largest = np.maximum(abs(parts).max(axis=0), abs(b) * weight**0.5 * intercept)
    w *= abs(parts) > IN_DEPENDENCE * largest
    # The intercept is the margin at x = 0, which a change moves unless its parts cancel there.
    at_zero, undetermined = origin[columns] * w, np.zeros(len(origin), bool)
    moved = abs(b - at_zero.sum(axis=0)) > IN_DEPENDENCE * (largest / weight**0.5 + abs(at_zero).sum(axis=0))
    undetermined[columns[w != 0]] = True
    return np.append(moved.any(), undetermined)
