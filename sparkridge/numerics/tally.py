"""What is counted while rows are read, before any feature map."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from sparkridge.numerics.block import Block
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.keyed import KeyedSums
from sparkridge.numerics.merging import Additive, Keyed
from sparkridge.numerics.subsets import Indices, Rows

# A block doesn't report a column with a smaller share of non-zeros, which keeps the counts short on wide data.
NOTABLE_SHARE = 0.01


@dataclass
class Tally(Additive):
    """Counts that describe the rows as they were read."""

    rows: int = 0
    dropped: int = 0
    filled: int = 0
    minus_ones: int = 0  # Among the labels.
    zeros: int = 0
    fitted_rows: int = 0  # From here on, without the rows that are kept for testing.
    weighted_rows: int = 0  # Those whose weight is above zero.
    squared_weight: float = 0.0
    nonzeros: int = 0
    column_nonzeros: KeyedSums = field(default_factory=KeyedSums)
    sums: Keyed = field(default_factory=Keyed)  # The blocks' RowSums.

    @classmethod
    def of(cls, block: Block, fitted: Rows, count_nonzeros: bool) -> "Tally":
        kept = block.within(fitted)
        weights, minus_ones, zeros = kept.weights, int(np.sum(block.t == -1)), int(np.sum(block.t == 0))
        read = len(block), block.dropped, block.filled, minus_ones, zeros
        tally = cls(*read, len(kept), int(np.count_nonzero(weights)), float(weights @ weights), sums=Keyed(block.sums))
        if count_nonzeros:
            columns, counts = _nonzeros(kept.design.x)
            notable = counts >= NOTABLE_SHARE * len(kept)
            tally.nonzeros, tally.column_nonzeros = int(counts.sum()), KeyedSums(columns[notable], counts[notable])
        return tally

    @property
    def dense_columns(self) -> Indices:
        """Those that are mostly not zero."""
        return np.asarray(self.column_nonzeros.keys[2 * self.column_nonzeros.sums > self.fitted_rows])


def _nonzeros(x: Matrix) -> tuple[Indices, Indices]:
    if sparse.issparse(x):
        return np.unique(x.indices if x.data.all() else x.indices[x.data != 0], return_counts=True)
    is_nonzero = x != 0
    return np.arange(x.shape[1]), np.full(x.shape[1], len(x)) if is_nonzero.all() else is_nonzero.sum(axis=0)
