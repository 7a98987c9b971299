"""The triangular factor R of [1 X t]: a few rows that have the same residual norms as all the data."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from sparkridge.numerics.block import Block, Matrix, Vector
from sparkridge.numerics.subsets import Indices, Mask

# Gram products are three times cheaper than QR but square the condition number. They are used only while the
# equilibrated product has no eigenvalue below this, which bounds the relative error near 1e-12.
SAFE_EIGENVALUE = 1e-4


def stack_factor(upper: Matrix, rows: Matrix, triangular: bool = False) -> Matrix:
    """The triangular factor of the square factor `upper` stacked on `rows`."""
    size = len(upper)
    return lapack.dtpqrt(len(rows) if triangular else 0, min(size, 16 if size < 512 else 64), upper, rows)[0]


@dataclass(frozen=True)
class Summary:
    """`factor` is R of [1, (X t) - origin], each row times the root of its weight.

    Measuring from an origin among the data keeps every digit of a column with a large offset, and leaves a
    constant column exactly zero. `factor[1:, 1:]` is the factor of the centred data.
    """

    origin: Vector
    factor: Matrix

    def moved_to(self, origin: Vector) -> "Summary":
        factor = self.factor.copy(order="F")
        factor[0, 1:] += factor[0, 0] * (self.origin - origin)
        return Summary(origin, factor)

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(self.origin, stack_factor(self.factor, other.moved_to(self.origin).factor, triangular=True))


class Summarizer:
    """Gathers rows into a buffer, and folds each full buffer into a Gram product or a QR factor."""

    def __init__(self, width: int) -> None:
        size = width + 2
        self._buffer = np.empty((max(1024 + 2 * size, 2**17 // size), size))
        self._used = 0
        self._origin: Vector | None = None
        self._factor = np.zeros((size, size), order="F")
        self._gram: Matrix | None = None
        self._certified = np.zeros(size)  # The Gram product's diagonal when it was last shown to be safe.
        self._gram_is_safe = True

    def add(self, block: Block, mask: Mask | None = None) -> None:
        if block.weight is not None:
            mask = block.weight > 0 if mask is None else mask & (block.weight > 0)
        chosen = None if mask is None else np.flatnonzero(mask)
        count, done = len(block) if chosen is None else len(chosen), 0
        while done < count:
            end = min(count, done + len(self._buffer) - self._used)
            self._append(block, slice(done, end) if chosen is None else chosen[done:end])
            done = end

    def _append(self, block: Block, rows: slice | Indices) -> None:
        x, t = block.x[rows], block.t[rows]
        x = x.toarray() if sparse.issparse(x) else x
        if self._origin is None:
            self._origin = np.median(np.column_stack([x[:63], t[:63]]), axis=0)
        space = self._buffer[self._used : self._used + len(t)]
        space[:, 0] = 1
        np.subtract(x, self._origin[:-1], out=space[:, 1:-1])
        space[:, -1] = t - self._origin[-1]
        if block.weight is not None:
            space *= np.sqrt(block.weight[rows])[:, None]
        self._used += len(t)
        if self._used == len(self._buffer):
            self._flush()

    def _flush(self) -> None:
        rows, self._used = self._buffer[: self._used], 0
        if self._gram_is_safe:
            gram = rows.T @ rows
            if self._gram is not None:
                gram += self._gram
            # More rows only raise eigenvalues, so a certificate holds, within a factor 2, until a diagonal doubles.
            if (gram.diagonal() > 2 * self._certified).any():
                self._gram_is_safe = _cholesky(gram, SAFE_EIGENVALUE) is not None
                self._certified = gram.diagonal().copy()
            if self._gram_is_safe:
                self._gram = gram
                return
        self._factor = stack_factor(self._factor, rows)

    def finish(self) -> Summary | None:
        """The summary, or None if no row had any weight."""
        if self._origin is None:
            return None
        if self._gram is None:  # QR of a single buffer costs next to nothing.
            self._gram_is_safe = False
        if self._used:
            self._flush()
        if self._gram is None:
            return Summary(self._origin, self._factor)
        from_gram = _cholesky(self._gram, 0.0)
        if self._gram_is_safe:
            return Summary(self._origin, from_gram)
        return Summary(self._origin, stack_factor(self._factor, from_gram, triangular=True))


def _cholesky(gram: Matrix, margin: float) -> Matrix | None:
    """The upper factor of gram - margin * diag(gram), or None if there is none. Zero columns stay zero."""
    diagonal = gram.diagonal()
    if not np.isfinite(diagonal).all():
        return None
    lowered = gram.copy()
    np.fill_diagonal(lowered, np.where(diagonal > 0, diagonal * (1 - margin), 1))
    try:
        return np.linalg.cholesky(lowered).T * (diagonal > 0)
    except np.linalg.LinAlgError:
        return None
