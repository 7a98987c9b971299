"""The products of the columns of [1 X], each row under a weight. They are gathered block by block, and merge by `+`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkridge.numerics.block import Block
from sparkridge.numerics.design import Matrix, dense, side_by_side, weighted
from sparkridge.numerics.factors import SMALLEST_PIVOT, pivoted_root, smallest_factor
from sparkridge.numerics.merging import Additive
from sparkridge.numerics.subsets import Mask
from sparkridge.optimize.driver import Vector


class Centred(NamedTuple):
    weight: float
    means: Vector
    rows: Matrix  # With the products of X - means. A column that isn't varied, or only by rounding, is zero.


def _are_spread(centred_squares: Vector, weight: float, means: Vector) -> Mask:
    return centred_squares > SMALLEST_PIVOT * (centred_squares + weight * means**2)


@dataclass
class Gram(Additive):
    weight: float
    sums: Vector
    half: Matrix  # Plus its transpose, the products of X.

    @classmethod
    def zeros(cls, width: int) -> "Gram":
        return cls(0.0, np.zeros(width), np.zeros((width, width)))

    def add(self, block: Block, weights: Vector) -> None:
        self.weight += weights.sum()
        self.sums += block.design.transposed_times(weights)
        block.design.add_curvature(weights, self.half)

    def matrix(self) -> Matrix:
        return np.block([[self.weight, self.sums], [self.sums[:, None], self.half + self.half.T]])

    def centred(self, is_varied: Mask) -> Centred:
        means = self.sums / self.weight
        products = self.half + self.half.T - np.outer(self.sums, means)
        is_varied = is_varied & _are_spread(products.diagonal(), self.weight, means)
        return Centred(self.weight, means, pivoted_root(products * is_varied * is_varied[:, None])[0])


@dataclass
class FewRows(Additive):
    """Stands in for a `Gram` where the rows themselves, each times the root of its weight, take less room."""

    weight: float
    parts: list[Matrix]

    @classmethod
    def zeros(cls, width: int) -> "FewRows":
        return cls(0.0, [np.empty((0, width + 1))])

    def add(self, block: Block, weights: Vector) -> None:
        if not weights.any():
            return
        design, weights = block.design[weights > 0], weights[weights > 0]
        x = dense(side_by_side([design.x, design.indicators] if design.levels else [design.x]))
        self.weight += weights.sum()
        self.parts.append(weighted(np.column_stack([np.ones(len(x)), x]), np.sqrt(weights)))

    def matrix(self) -> Matrix:
        return (rows := np.vstack(self.parts)).T @ rows

    def centred(self, is_varied: Mask) -> Centred:
        factor = smallest_factor(np.vstack(self.parts))
        means, rows = factor[0, 1:] / factor[0, 0], factor[1:, 1:]
        rows *= is_varied & _are_spread(np.einsum("ij,ij->j", rows, rows), self.weight, means)
        return Centred(self.weight, means, rows)
