"""A block's columns as a solver sees them: numbers, dense or sparse, then categories, with three products."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sparkridge.numerics.subsets import Indices, Mask
from sparkridge.optimize.driver import Vector

Matrix = Any  # A two-dimensional ndarray, or a scipy.sparse.csr_array.
SHORT_ROW = 32  # Products of so few dense columns are quicker when each column is contiguous.
MOSTLY_ZERO = 1 / 16  # Up to this share of non-zeros, sparse products are the quicker.
WELL_FILLED = 0.2  # The share of a column that isn't zero.


def entries(x: Matrix) -> Any:
    """The stored numbers of a matrix."""
    return x.data if sparse.issparse(x) else x


def csr(values: Any, indices: Any, starts: Any, width: int) -> Matrix:
    """A CSR matrix with 32-bit indices, which halves the bytes that each product reads for them."""
    arrays = values, np.asarray(indices, np.int32), np.asarray(starts, np.int32)
    return sparse.csr_array(arrays, shape=(len(starts) - 1, width))


def with_values(x: Matrix, values: Any) -> Matrix:
    return csr(values, x.indices, x.indptr, x.shape[1]) if sparse.issparse(x) else values


def weighted(x: Matrix, of_rows: Vector) -> Matrix:
    return with_values(x, entries(x) * (of_rows.repeat(np.diff(x.indptr)) if sparse.issparse(x) else of_rows[:, None]))


def spread_over(columns: Indices, values: Matrix, width: int) -> Matrix:
    """The sparse matrix that has those dense columns, and no others."""
    return csr(values.ravel(), np.tile(columns, len(values)), np.arange(len(values) + 1) * len(columns), width)


def per_entry(x: Matrix, of_columns: Vector) -> Any:
    """A value for each column, lined up with `entries(x)`."""
    return of_columns[x.indices] if sparse.issparse(x) else of_columns


def dense(x: Matrix) -> Any:
    return x.toarray() if sparse.issparse(x) else x


def products(x: Matrix) -> Matrix:
    """X'X, dense. A sparse product is slow on well-filled columns, so those are made dense."""
    if not sparse.issparse(x):
        return x.T.dot(x)
    is_filled = np.bincount(x.indices, minlength=x.shape[1]) > WELL_FILLED * x.shape[0]
    filled, thin = x[:, is_filled].toarray(), x.copy()
    thin.data *= (~is_filled).take(x.indices)
    thin.eliminate_zeros()
    gram, across = (thin.T @ thin).toarray().T, thin.T @ filled
    across[is_filled] = filled.T.dot(filled)
    gram[:, is_filled], gram[is_filled] = across, across.T
    return gram


def side_by_side(parts: list[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if any(sparse.issparse(part) for part in parts):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate([part.T for part in parts]).T  # Column-major, so that each copy is contiguous.


def _taken(x: Matrix, rows: slice | Mask | Indices) -> Matrix:
    if isinstance(rows, slice) or rows.dtype == bool or sparse.issparse(x):
        return x[rows]
    return x.T.take(rows, axis=1).T if x.flags.f_contiguous else x.take(rows, axis=0)  # Quicker than indexing.


def _renumbered(indices: Any, width: int) -> tuple[Any, Indices]:
    """The indices counted among those in use, and those."""
    used = np.zeros(width, bool)
    used[indices] = True
    columns = np.flatnonzero(used).astype(np.int32)
    local = np.empty(width, np.int32)
    local[columns] = np.arange(len(columns))
    return local.take(indices), columns


@dataclass(frozen=True)
class Design:
    """The columns are those of `x`, then `levels` indicators. Each row of `codes` lists its indicators that are 1."""

    x: Matrix
    codes: Any = None
    levels: int = 0

    @property
    def numeric(self) -> int:
        return int(self.x.shape[1])

    @property
    def width(self) -> int:
        return self.numeric + self.levels

    @property
    def size(self) -> int:
        """How many entries are stored."""
        return int(self.x.size + (self.codes.size if self.levels else 0))

    @cached_property
    def indicators(self) -> Matrix:
        """A sparse view of the codes, for products. It is never stored."""
        starts = np.arange(0, self.codes.size + 1, self.codes.shape[1])
        return csr(np.ones(self.codes.size), self.codes.ravel(), starts, self.levels)

    def __getitem__(self, rows: slice | Mask | Indices) -> "Design":
        return Design(_taken(self.x, rows), _taken(self.codes, rows) if self.levels else None, self.levels)

    def times(self, w: Any) -> Any:
        """X @ w. Of dense X, each column of the result is contiguous, which suits what is done to it next."""
        product = self.x @ w[: self.numeric] if sparse.issparse(self.x) else (w[: self.numeric].T @ self.x.T).T
        if self.levels:
            product += self.indicators @ w[self.numeric : self.width]
        return product

    def transposed_times(self, r: Any) -> Any:
        """X.T @ r. Where the result is small, `dot` lets other threads run meanwhile, and `@` doesn't."""
        numeric = self.x.T.dot(r)
        return np.concatenate([numeric, self.indicators.T @ r]) if self.levels else numeric

    def add_curvature(self, h: Vector, half: Matrix) -> None:
        """Add to `half` a matrix that makes X.T @ diag(h) @ X when its transpose is added to it."""
        half[: self.numeric, : self.numeric] += products(weighted(self.x, np.sqrt(h / 2)))
        if self.levels:
            half[self.numeric :, : self.numeric] += dense(self.indicators.T @ weighted(self.x, h))
            self.add_pairs(h, half, self.numeric)

    def add_pairs(self, h: Vector, half: Matrix, first: int = 0) -> None:
        """The indicators' part of that, from row and column `first` on: the weight of each pair of levels."""
        codes, size = np.array(self.codes.T, order="C") + np.int32(first), len(half)
        weights = np.concatenate([h / 2, *[h] * (len(codes) - 1)])
        for i, one in enumerate(codes):
            low, high = int(one.min(initial=size)), int(one.max(initial=0)) + 1
            cells, rows = ((one - low) * size + codes[i:]).ravel(), half[low:high].reshape(-1)
            if len(rows) < 4 * len(cells):  # SciPy sums a row's duplicates too, and lets other threads run meanwhile.
                rows += csr(weights[: len(cells)], cells, [0, len(cells)], len(rows)).toarray()[0]
            else:
                np.add.at(rows, cells, weights[: len(cells)])

    def squared(self) -> "Design":
        """Each entry's square. Two hashed categories of a row can share an indicator, which is then 2."""
        if self.levels and not (self.codes[:, 1:] > self.codes[:, :-1]).all():
            (x := side_by_side([self.x, self.indicators.copy()])).sum_duplicates()
            return Design(x).squared()
        return replace(self, x=with_values(self.x, entries(self.x) ** 2))

    def minus(self, columns: Indices, values: Vector, dtype: Any = float) -> "Design":
        """With `values` taken from those numeric columns."""
        x, rows = self.x.astype(dtype), self.x.shape[0]
        if not sparse.issparse(x):
            x[:, columns] -= values
            return replace(self, x=x)
        width = max(self.numeric, columns.max(initial=-1) + 1)
        shift = spread_over(columns, np.tile(values, (rows, 1)), width)
        return replace(self, x=csr(x.data, x.indices, x.indptr, width) - shift)

    def thinned(self) -> "Design":
        """With dense numbers made sparse if they are mostly zero, as dummy columns are."""
        if sparse.issparse(x := self.x) or self.numeric <= SHORT_ROW:
            return self
        if np.count_nonzero(sample := x[:: len(x) // 16 + 1]) >= MOSTLY_ZERO * sample.size:
            return self
        rows, columns = np.divmod(np.flatnonzero(x != 0), x.shape[1])
        starts = np.searchsorted(rows, np.arange(len(x) + 1))
        return replace(self, x=csr(x[rows, columns].astype(float), columns, starts, x.shape[1]))

    def compacted(self) -> tuple["Design", Indices]:
        """Only the columns that these rows use, and which those are."""
        if sparse.issparse(self.x):
            indices, columns = _renumbered(self.x.indices, self.numeric)
            x = csr(self.x.data, indices, self.x.indptr, len(columns))
        else:
            x = np.asarray(self.x, float, order="F" if self.numeric <= SHORT_ROW else "C")
            columns = np.arange(self.numeric, dtype=np.int32)
        if not self.levels:
            return Design(x), columns
        codes, levels = _renumbered(self.codes, self.levels)
        return Design(x, codes, len(levels)), np.append(columns, levels + np.int32(self.numeric))

    def widened(self, columns: Indices, numeric: int, width: int) -> "Design":
        """The inverse of `compacted`, for data of so many numeric columns, and so many in all."""
        x = csr(self.x.data, columns[self.x.indices], self.x.indptr, numeric) if sparse.issparse(self.x) else self.x
        return (
            Design(x, columns[self.numeric :].take(self.codes) - numeric, width - numeric) if self.levels else Design(x)
        )

    @classmethod
    def stacked(cls, designs: list["Design"]) -> "Design":
        xs, first = [design.x for design in designs], designs[0]
        codes = np.concatenate([design.codes for design in designs]) if first.levels else None
        if not any(map(sparse.issparse, xs)):
            return cls(np.concatenate(xs), codes, first.levels)
        width, xs = max(x.shape[1] for x in xs), list(map(sparse.csr_array, xs))
        return cls(sparse.vstack([csr(x.data, x.indices, x.indptr, width) for x in xs], "csr"), codes, first.levels)
