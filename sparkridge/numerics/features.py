"""The map from a block's input columns to the columns that the model is linear in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sparkridge.errors import require
from sparkridge.numerics.block import Block, Matrix, Vector, block_rows, csr, entries, side_by_side, with_values

MAX_QUADRATIC_WIDTH = 2**19


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Fill gaps with `means`, append pairwise products, then append the hashed indicators."""

    means: Vector | None = None
    quadratic: bool = False

    def width(self, inputs: int) -> int:
        """The number of numeric columns made from `inputs` of them."""
        if not self.quadratic:
            return inputs
        width = inputs + inputs * (inputs + 1) // 2
        require(
            width <= MAX_QUADRATIC_WIDTH,
            f"quadratic terms turn {inputs:,} features into {width:,}; the limit is {MAX_QUADRATIC_WIDTH:,}",
        )
        return width

    def apply(self, block: Block) -> Iterator[Block]:
        """The mapped rows, in pieces small enough that an expansion never multiplies the memory in use."""
        size = block_rows(self.width(block.x.shape[1])) if self.quadratic else max(len(block), 1)
        for start in range(0, max(len(block), 1), size):
            piece = block if size >= len(block) else block.take(slice(start, start + size))
            x = self._fill(piece.x) if piece.filled else piece.x
            parts = [x, _products(x) if self.quadratic else None, piece.hashed]
            yield replace(piece, x=side_by_side([part for part in parts if part is not None]), hashed=None)

    def _fill(self, x: Matrix) -> Matrix:
        if self.means is None:
            return x
        means = self.means[x.indices] if sparse.issparse(x) else self.means
        return with_values(x, np.where(np.isnan(entries(x)), means, entries(x)))


def _products(x: Matrix) -> Matrix:
    """x_i * x_j for i <= j, in the order of numpy.triu_indices."""
    width = x.shape[1]
    if not sparse.issparse(x):
        columns = np.ascontiguousarray(x.T, dtype=float)
        return np.concatenate([columns[i] * columns[i:] for i in range(width)]).T
    # Each stored entry pairs with itself and with the later entries of its row.
    partners = np.repeat(x.indptr[1:], np.diff(x.indptr)) - np.arange(x.nnz)
    starts = np.append(0, np.cumsum(partners))
    left = np.repeat(np.arange(x.nnz), partners)
    right = left + np.arange(starts[-1]) - starts[left]
    i, j = x.indices[left], x.indices[right]
    columns = i * width - i * (i + 1) // 2 + j
    return csr(x.data[left] * x.data[right], columns, starts[x.indptr], width * (width + 1) // 2)


def product_factors(index: int, inputs: int) -> tuple[int, int]:
    """The two inputs behind the product column `index`, counted from the first product."""
    first, second = np.triu_indices(inputs)
    return int(first[index]), int(second[index])
