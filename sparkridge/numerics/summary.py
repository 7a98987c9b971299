"""The summary of some rows: all that squared loss needs of them, in no more than a square matrix of the columns."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sparkridge.numerics.block import Block
from sparkridge.numerics.design import MOSTLY_ZERO, Matrix, csr, dense, spread_over, weighted
from sparkridge.numerics.factoring import Factorizer
from sparkridge.numerics.factors import joined_factor, moved, smallest_factor, solve_gram, with_indicators
from sparkridge.numerics.subsets import Mask
from sparkridge.optimize.driver import Vector


@dataclass(frozen=True)
class Summary:
    """`factor` is R of Z = [1, (X t) - origin], each row times the root of its weight, for the numeric columns X.

    Measuring from an origin among the data keeps every digit of a column with a large offset, and leaves a
    constant column exactly zero. `cross` and `pairs` are the products C'Z and C'C with the indicators C.
    """

    origin: Vector
    factor: Matrix
    cross: Matrix
    pairs: Matrix

    def moved_to(self, origin: Vector) -> "Summary":
        if not (shift := self.origin - origin).any():
            return self
        cross = self.cross + np.outer(self.cross[:, 0], np.append(0, shift))
        return Summary(origin, moved(self.factor, shift), cross, self.pairs)

    def __add__(self, other: "Summary") -> "Summary":
        other = other.moved_to(self.origin)
        factor = joined_factor([self.factor, other.factor])
        return Summary(self.origin, factor, self.cross + other.cross, self.pairs + other.pairs)

    @property
    def whole_origin(self) -> Vector:
        """Of [X C t]."""
        return np.insert(self.origin, -1, np.zeros(len(self.pairs)))

    def whole_factor(self, level_effects: Matrix | None = None) -> tuple[Matrix, bool]:
        """R of [1 X C t], from `whole_origin`, and whether it lost digits that taking off `level_effects` would keep.

        Without its first row and column, it is the factor of the centred data.
        """
        if not len(self.pairs):
            return self.factor, False
        factor, lost_digits = with_indicators(self.factor, self.cross, self.pairs)
        if level_effects is None:
            return factor, lost_digits
        numeric = len(self.origin) - 1
        factor[:, [*range(1, numeric + 1), -1]] += factor[:, numeric + 1 : -1] @ level_effects
        return smallest_factor(factor), False

    def level_effects(self) -> Matrix:
        """The coefficients of each column of (X t) - origin on the indicators."""
        return solve_gram(self.pairs, self.cross[:, 1:])


class Summarizer:
    """Measures rows from an origin, weights them, and hands them to a factor."""

    def __init__(self, numeric: int, levels: int, taken_off: tuple[Vector, Matrix] | None = None) -> None:
        """`taken_off` is an origin, and level effects to subtract as well."""
        self._origin: Vector | None = taken_off[0] if taken_off else None
        self._level_effects = taken_off[1] if taken_off else None
        self._rows = Factorizer(numeric + 2)
        self._cross, self._half_pairs = np.zeros((levels, numeric + 2)), np.zeros((levels, levels))

    def add(self, block: Block, mask: Mask | None = None) -> None:
        if block.weight is not None:
            mask = block.weight > 0 if mask is None else mask & (block.weight > 0)
        chosen, x = None if mask is None else np.flatnonzero(mask), block.design.x
        if not (count := len(block) if chosen is None else len(chosen)):
            return
        if self._origin is None:
            first = block.take(slice(63) if chosen is None else chosen[:63])
            self._origin = np.median(np.column_stack([dense(first.design.x), first.t]), axis=0)
        if sparse.issparse(x) and x.nnz <= MOSTLY_ZERO * np.prod(x.shape) and self._level_effects is None:
            self._add_sparse(block.masked(mask), self._origin)
            return
        for rows, space in self._rows.spaces(count):
            self._write(block.take(rows if chosen is None else chosen[rows]), self._origin, space)

    def _write(self, block: Block, origin: Vector, space: Matrix) -> None:
        space[:, 0] = 1
        np.subtract(dense(block.design.x), origin[:-1], out=space[:, 1:-1])
        space[:, -1] = block.t - origin[-1]
        if self._level_effects is not None:
            space[:, 1:] -= block.design.indicators @ self._level_effects
        self._add_levels(block, space)
        if block.weight is not None:
            space *= np.sqrt(block.weight)[:, None]

    def _add_sparse(self, block: Block, origin: Vector) -> None:
        x, shifted = block.design.x, np.flatnonzero(origin[:-1])
        added = np.tile(np.concatenate([[1], -origin[shifted], [0]]), (len(block), 1))
        added[:, -1] = block.t - origin[-1]
        columns, width = np.concatenate([[0], shifted + 1, [len(origin)]]), len(origin) + 1
        rows = csr(x.data, x.indices + 1, x.indptr, width) + spread_over(columns, added, width)
        self._add_levels(block, rows)
        self._rows.add_sparse(rows if block.weight is None else weighted(rows, np.sqrt(block.weight)))

    def _add_levels(self, block: Block, rows: Matrix) -> None:
        if (design := block.design).levels:
            self._cross += dense(design.indicators.T @ (rows if block.weight is None else weighted(rows, block.weight)))
            design.add_pairs(block.weights, self._half_pairs)

    def finish(self) -> Summary | None:
        """The summary, or None if no row had any weight."""
        if (factor := self._rows.finish()) is None or self._origin is None:
            return None
        return Summary(self._origin, factor, self._cross, self._half_pairs + self._half_pairs.T)
