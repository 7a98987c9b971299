"""A few thousand validated rows: the unit that readers produce and kernels consume."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from sparkridge.numerics.subsets import Indices, Mask, Rows, masks
from sparkridge.numerics.totals import RowSums
from sparkridge.optimize.driver import Vector

Matrix = Any  # A two-dimensional ndarray, or a scipy.sparse.csr_array.

# Dense blocks are cut to about this many cells, which keeps them in the processor's cache.
BLOCK_CELLS = 2**19
MAX_WIDTH = 2**26


@dataclass(frozen=True)
class Block:
    x: Matrix
    t: Vector
    positions: Indices
    weight: Vector | None = None
    hashed: Matrix | None = None  # Indicators of the categorical columns.
    partition: int = 0
    dropped: int = 0  # Rows left out for a missing cell.
    filled: int = 0  # NaN cells in x.
    carried: Any = None  # Columns that are copied to the predictions.
    sums: dict[str | None, RowSums] = field(default_factory=dict)  # For the table, and for a file in several splits.

    def __len__(self) -> int:
        return len(self.t)

    def take(self, rows: slice | Mask) -> Self:
        per_row = {name: getattr(self, name) for name in ("x", "t", "positions", "weight", "hashed")}
        return replace(self, **{name: values[rows] for name, values in per_row.items() if values is not None})

    def within(self, rows: Rows) -> Self:
        mask = masks([rows], self.positions)[rows]
        return self if mask is None or mask.all() else self.take(mask)

    @property
    def weights(self) -> Vector:
        return np.ones(len(self)) if self.weight is None else self.weight


def block_rows(width: int) -> int:
    return int(np.clip(BLOCK_CELLS // max(width, 1), 16, 2**16))


def entries(x: Matrix) -> Any:
    """The stored numbers of a matrix."""
    return x.data if sparse.issparse(x) else x


def csr(values: Any, indices: Any, starts: Any, width: int) -> Matrix:
    """A CSR matrix with 32-bit indices, which halves the bytes that each product reads for them."""
    arrays = values, np.asarray(indices, np.int32), np.asarray(starts, np.int32)
    return sparse.csr_array(arrays, shape=(len(starts) - 1, width))


def with_values(x: Matrix, values: Any) -> Matrix:
    return csr(values, x.indices, x.indptr, x.shape[1]) if sparse.issparse(x) else values


def side_by_side(parts: list[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if any(sparse.issparse(part) for part in parts):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate([part.T for part in parts]).T  # Column-major, so that each copy is contiguous.
