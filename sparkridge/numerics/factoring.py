"""Fold rows into a factor, by their products where that is safe, and otherwise by QR."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from sparkridge.numerics.design import Matrix, products
from sparkridge.numerics.factors import joined_factor, pivoted_root, smallest_factor, stack_factor

# Gram products are three times cheaper than QR but square the condition number. They are used only while the
# equilibrated product has no eigenvalue below this, which bounds the relative error near 1e-12.
SAFE_EIGENVALUE = 1e-4
# The same once dependent columns are set aside. Thousands of one-hot levels go below the first bound.
SAFE_AMONG_FREE = 1e-5
SET_ASIDE = 1e-2  # A column is, if the others leave less than this share of its squared length.
QUICK_QR = 128  # Below this width, QR of a single buffer costs next to nothing.
WAITING_ENTRIES = 2**17  # Enough to be worth a product, unless the rows are wide.
SUMMED_ROWS = 2**14  # SciPy adds a product's terms one by one, so longer sums lose digits.


class Factorizer:
    """Dense rows wait in a buffer, and sparse ones in a list, until there are enough for a product."""

    def __init__(self, width: int) -> None:
        self._buffer, self._capacity = np.empty((0, width)), max(1024 + 2 * width, WAITING_ENTRIES // width)
        self._used = 0
        self._held: list[Matrix] = []
        self._held_entries = 0
        self._factor: Matrix | None = None
        self._gram: Matrix | None = None
        self._certified = np.zeros(width)  # The Gram product's diagonal when it was last shown to be safe.
        self._gram_is_safe = True

    @property
    def _width(self) -> int:
        return len(self._certified)

    def spaces(self, count: int) -> Iterator[tuple[slice, Matrix]]:
        """Room for so many dense rows: which of them, and where to write those."""
        # The buffer grows to its capacity only as needed, since wide data may have few rows.
        if len(self._buffer) < min(self._used + count, self._capacity):
            filled = self._buffer[: self._used]
            self._buffer = np.empty((min(4 * (self._used + count), self._capacity), self._width))
            self._buffer[: self._used] = filled
        done = 0
        while done < count:
            size = min(count - done, self._capacity - self._used)
            yield slice(done, done + size), self._buffer[self._used : self._used + size]
            done, self._used = done + size, self._used + size
            if self._used == self._capacity:
                self._flush()

    def add_sparse(self, rows: Matrix) -> None:
        self._held.append(rows)
        self._held_entries += rows.nnz
        if self._held_entries >= max(WAITING_ENTRIES, 2 * self._width**2):
            self._flush_sparse()

    def _flush_sparse(self) -> None:
        rows, self._held, self._held_entries = sparse.vstack(self._held, "csr"), [], 0
        count = rows.shape[0]
        if count >= 2 * self._width and (equivalent := _equivalent_rows(rows)) is not None:
            self._stack(equivalent)
            return
        for own, space in self.spaces(count):
            rows[own].toarray(out=space)

    def _flush(self) -> None:
        rows, self._used = self._buffer[: self._used], 0
        if len(rows) and not (self._gram_is_safe and self._add_to_gram(rows)):
            self._stack(rows)

    def _stack(self, rows: Matrix) -> None:
        upper = np.zeros((self._width,) * 2, order="F") if self._factor is None else self._factor
        self._factor = stack_factor(upper, rows)

    def _add_to_gram(self, rows: Matrix) -> bool:
        """Unless that isn't safe."""
        gram = products(rows)
        if self._gram is not None:
            gram += self._gram
        # More rows only raise eigenvalues, so a certificate holds, within a factor 2, until a diagonal doubles.
        if (gram.diagonal() > 2 * self._certified).any():
            self._gram_is_safe = _cholesky(gram, SAFE_EIGENVALUE) is not None
            self._certified = gram.diagonal().copy()
        if self._gram_is_safe:
            self._gram = gram
        return self._gram_is_safe

    def finish(self) -> Matrix | None:
        """The factor, or None if there were no rows."""
        if self._held:
            self._flush_sparse()
        if self._gram is None and (self._width < QUICK_QR or self._used < self._width):
            factors = [smallest_factor(self._buffer[: self._used].copy())] if self._used else []
        else:
            self._flush()
            factors = [] if self._gram is None else [_cholesky(self._gram, 0.0)]
        del self._buffer
        factors = factors if self._factor is None else [self._factor, *factors]
        return joined_factor(factors) if factors else None


def _pieces(rows: Matrix, size: int) -> list[Matrix]:
    count = rows.shape[0]
    return [rows] if count <= size else [rows[start : start + size] for start in range(0, count, size)]


def _equivalent_rows(sparse_rows: Matrix) -> Matrix | None:
    """At most as many rows as columns, with the same products. None if QR is the better way.

    Products serve for the columns that are safely independent. What those leave of the few others, such as the last
    level of a one-hot category, is taken from the rows themselves and factored by QR, and so keeps its digits.
    """
    pieces = _pieces(sparse_rows, SUMMED_ROWS)
    gram: Matrix = sum(map(products, pieces))
    if not np.isfinite(gram).all():
        return None
    root, free = pivoted_root(gram, SET_ASIDE)
    aside = np.setdiff1d(np.flatnonzero(gram.diagonal()), free)
    if len(aside) > len(free) or _cholesky(gram[np.ix_(free, free)], SAFE_AMONG_FREE) is None:
        return None
    if not len(aside):
        return root
    pieces = [piece for rows in pieces for piece in _pieces(rows, max(WAITING_ENTRIES // len(aside), len(aside)))]
    upper, leaving = root[:, free], np.zeros((len(gram), len(aside)))
    leaving[aside, np.arange(len(aside))] = 1
    leaving[free] = -linalg.solve_triangular(upper, root[:, aside])
    missed: Matrix = sum(rows.T.dot(rows @ leaving) for rows in pieces)  # Through the rounding of the products.
    leaving[free] -= linalg.cho_solve((upper, False), missed[free])
    root[:, aside], left = -upper @ leaving[free], np.zeros((len(aside), len(gram)))
    left[:, aside] = reduce(stack_factor, (rows @ leaving for rows in pieces), np.zeros((len(aside),) * 2))
    return np.vstack([root, left])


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
