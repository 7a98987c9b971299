"""What is counted while rows are read, before any feature map."""

from dataclasses import dataclass, field

import numpy as np

from sparkridge.numerics.block import Block, Vector, entries, with_values
from sparkridge.numerics.merging import Additive, Keyed
from sparkridge.numerics.subsets import Mask, Rows


@dataclass
class Tally(Additive):
    """Counts that describe the rows as they were read."""

    rows: int = 0
    dropped: int = 0
    filled: int = 0
    minus_ones: int = 0  # Among the labels.
    zeros: int = 0
    fitted_rows: int = 0  # From here on, without the rows that are kept for testing.
    nonzeros: int = 0
    squared_weight: float = 0.0
    sums: Keyed = field(default_factory=Keyed)  # The blocks' RowSums.

    @classmethod
    def of(cls, block: Block, fitted: Rows, count_nonzeros: bool) -> "Tally":
        kept = block.within(fitted)
        x, weights = kept.x, kept.weights
        minus_ones, zeros = int(np.sum(block.t == -1)), int(np.sum(block.t == 0))
        nonzeros = int(np.count_nonzero(entries(x) != 0)) if count_nonzeros else 0
        read = len(block), block.dropped, block.filled, minus_ones, zeros
        return cls(*read, len(weights), nonzeros, float(weights @ weights), Keyed(block.sums))


@dataclass
class GapSums(Additive):
    """For each input column, the weighted sum of the cells that are present, and their weight."""

    total: Vector
    weight: Vector

    @classmethod
    def of(cls, block: Block, mask: Mask | None) -> "GapSums":
        weights = block.weights if mask is None else block.weights * mask
        values = entries(block.x)
        gaps = np.isnan(values)
        missing_weight = with_values(block.x, gaps.astype(float)).T @ weights
        present = weights.sum() - missing_weight
        present[present < 1e-12 * missing_weight] = 0
        return cls(with_values(block.x, np.where(gaps, 0.0, values)).T @ weights, present)

    def means(self) -> Vector:
        return np.divide(self.total, self.weight, out=np.zeros_like(self.total), where=self.weight > 0)
