"""A few thousand validated rows: the unit that readers produce and kernels consume."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from sparkridge.numerics.design import Design
from sparkridge.numerics.subsets import Indices, Mask, Rows, masks
from sparkridge.numerics.totals import RowSums
from sparkridge.optimize.driver import Vector

# Dense blocks are cut to about this many cells, which keeps them in the processor's cache.
BLOCK_CELLS = 2**19
MAX_WIDTH = 2**26


@dataclass(frozen=True)
class Block:
    design: Design
    t: Vector
    positions: Indices
    weight: Vector | None = None
    partition: int = 0
    dropped: int = 0  # Rows left out for a missing cell.
    filled: int = 0  # NaN cells in the design.
    carried: Any = None  # Columns that are copied to the predictions.
    sums: dict[str | None, RowSums] = field(default_factory=dict)  # For the table, and for a file in several splits.
    unseen: dict[str, Any] = field(default_factory=dict)  # For each category, the cells that are none of its levels.

    def __len__(self) -> int:
        return len(self.t)

    def take(self, rows: slice | Mask) -> Self:
        per_row = {name: getattr(self, name) for name in ("design", "t", "positions", "weight")}
        return replace(self, **{name: values[rows] for name, values in per_row.items() if values is not None})

    def within(self, rows: Rows) -> Self:
        mask = masks([rows], self.positions)[rows]
        return self if mask is None or mask.all() else self.take(mask)

    @property
    def weights(self) -> Vector:
        return np.ones(len(self)) if self.weight is None else self.weight


def stacked(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    t, positions = np.concatenate([block.t for block in blocks]), np.concatenate([block.positions for block in blocks])
    weight = None if blocks[0].weight is None else np.concatenate([block.weights for block in blocks])
    return Block(Design.stacked([block.design for block in blocks]), t, positions, weight)


def block_rows(width: int) -> int:
    return int(np.clip(BLOCK_CELLS // max(width, 1), 16, 2**16))
