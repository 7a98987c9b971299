"""The summary of some rows: all that squared loss needs of them, in no more than a square matrix of the columns."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from sparkridge.numerics.block import Block
from sparkridge.numerics.design import Matrix, dense
from sparkridge.numerics.factors import joined_factor, moved, smallest_factor, solve_gram, stack_factor, with_indicators
from sparkridge.numerics.subsets import Indices, Mask
from sparkridge.optimize.driver import Vector

# Gram products are three times cheaper than QR but square the condition number. They are used only while the
# equilibrated product has no eigenvalue below this, which bounds the relative error near 1e-12.
SAFE_EIGENVALUE = 1e-4
QUICK_QR = 128  # Below this width, QR of a single buffer costs next to nothing.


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
    """Gathers rows into a buffer, and folds each full buffer into a Gram product or a QR factor."""

    def __init__(self, numeric: int, levels: int, taken_off: tuple[Vector, Matrix] | None = None) -> None:
        """`taken_off` is an origin, and level effects to subtract as well."""
        size = numeric + 2
        self._buffer, self._capacity = np.empty((0, size)), max(1024 + 2 * size, 2**17 // size)
        self._used = 0
        self._origin: Vector | None = taken_off[0] if taken_off else None
        self._level_effects = taken_off[1] if taken_off else None
        self._factor: Matrix | None = None
        self._gram: Matrix | None = None
        self._certified = np.zeros(size)  # The Gram product's diagonal when it was last shown to be safe.
        self._gram_is_safe = True
        self._cross, self._half_pairs = np.zeros((levels, size)), np.zeros((levels, levels))

    def add(self, block: Block, mask: Mask | None = None) -> None:
        if block.weight is not None:
            mask = block.weight > 0 if mask is None else mask & (block.weight > 0)
        chosen = None if mask is None else np.flatnonzero(mask)
        count, done = len(block) if chosen is None else len(chosen), 0
        self._make_room(count)
        while done < count:
            end = min(count, done + self._capacity - self._used)
            self._append(block, slice(done, end) if chosen is None else chosen[done:end])
            done = end

    def _make_room(self, count: int) -> None:
        """The buffer grows to its capacity only as needed, since wide data may have few rows."""
        if len(self._buffer) < min(self._used + count, self._capacity):
            filled = self._buffer[: self._used]
            self._buffer = np.empty((min(4 * (self._used + count), self._capacity), filled.shape[1]))
            self._buffer[: self._used] = filled

    def _append(self, block: Block, rows: slice | Indices) -> None:
        design, t = block.design[rows], block.t[rows]
        x = dense(design.x)
        if self._origin is None:
            self._origin = np.median(np.column_stack([x[:63], t[:63]]), axis=0)
        space = self._buffer[self._used : self._used + len(t)]
        space[:, 0] = 1
        np.subtract(x, self._origin[:-1], out=space[:, 1:-1])
        space[:, -1] = t - self._origin[-1]
        if self._level_effects is not None:
            space[:, 1:] -= design.indicators @ self._level_effects
        if design.levels:
            weights = np.ones(len(t)) if block.weight is None else block.weight[rows]
            self._cross += design.indicators.T @ (space if block.weight is None else space * weights[:, None])
            design.add_pairs(weights, self._half_pairs)
        if block.weight is not None:
            space *= np.sqrt(block.weight[rows])[:, None]
        self._used += len(t)
        if self._used == self._capacity:
            self._flush()

    def _flush(self) -> None:
        rows, self._used = self._buffer[: self._used], 0
        if len(rows) and not (self._gram_is_safe and self._add_to_gram(rows)):
            upper = np.zeros((rows.shape[1],) * 2, order="F") if self._factor is None else self._factor
            self._factor = stack_factor(upper, rows)

    def _add_to_gram(self, rows: Matrix) -> bool:
        """Unless that isn't safe."""
        gram = rows.T.dot(rows)
        if self._gram is not None:
            gram += self._gram
        # More rows only raise eigenvalues, so a certificate holds, within a factor 2, until a diagonal doubles.
        if (gram.diagonal() > 2 * self._certified).any():
            self._gram_is_safe = _cholesky(gram, SAFE_EIGENVALUE) is not None
            self._certified = gram.diagonal().copy()
        if self._gram_is_safe:
            self._gram = gram
        return self._gram_is_safe

    def finish(self) -> Summary | None:
        """The summary, or None if no row had any weight."""
        if self._origin is None or not (self._used or self._gram is not None or self._factor is not None):
            return None
        size = self._buffer.shape[1]
        if self._gram is None and (size < QUICK_QR or self._used < 2 * size):
            factors = [smallest_factor(self._buffer[: self._used].copy())] if self._used else []
        else:
            self._flush()
            factors = [] if self._gram is None else [_cholesky(self._gram, 0.0)]
        del self._buffer
        factor = joined_factor(factors if self._factor is None else [self._factor, *factors])
        return Summary(self._origin, factor, self._cross, self._half_pairs + self._half_pairs.T)


def _cholesky(gram: Matrix, margin: float) -> Matrix | None:
    """The upper factor of gram - margin * diag(gram), or None if there is none. Zero columns stay zero."""
    diagonal = gram.diagonal()
    if not np.isfinite(diagonal).all():
        return None
    lowered = gram.copy().T
    np.fill_diagonal(lowered, np.where(diagonal > 0, diagonal * (1 - margin), 1))
    upper, failure = lapack.dpotrf(lowered, overwrite_a=True)
    upper[:, diagonal == 0] = 0
    return None if failure else upper
