"""The map from a block's input columns to the columns that the model is linear in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sparkridge.errors import require
from sparkridge.numerics.block import Block, block_rows
from sparkridge.numerics.design import Matrix, csr, side_by_side
from sparkridge.numerics.gaps import Means

MAX_QUADRATIC_WIDTH = 2**19


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Fill gaps with `means`, and append pairwise products to the numeric columns."""

    means: Means | None = None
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
        size = block_rows(self.width(block.design.numeric)) if self.quadratic else max(len(block), 1)
        for start in range(0, max(len(block), 1), size):
            piece = block if size >= len(block) else block.take(slice(start, start + size))
            x = self.means.fill(piece.design.x) if piece.filled and self.means else piece.design.x
            yield replace(
                piece, design=replace(piece.design, x=side_by_side([x, _products(x)]) if self.quadratic else x)
            )


def _products(x: Matrix) -> Matrix:
    """x_i * x_j for i <= j, in the order of numpy.triu_indices."""
    width = x.shape[1]
    if not width:
        return x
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
