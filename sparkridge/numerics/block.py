"""A few thousand validated rows: the unit that readers produce and kernels consume."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from sparkridge.numerics.design import Design, Matrix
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
    offset: Vector | None = None
    keys: Any = None  # Each row's group or time, if those decide which rows are held out.
    group: Rows | None = None  # The one group that all its rows are in, if that is known.

    def __len__(self) -> int:
        return len(self.t)

    def per_row(self) -> dict[str, Any]:
        """Its arrays that have an entry for each row, beside the design."""
        names = ("t", "positions", "weight", "offset", "keys")
        return {name: values for name in names if (values := getattr(self, name)) is not None}

    def take(self, rows: slice | Mask | Indices) -> Self:
        return replace(self, design=self.design[rows], **{name: one[rows] for name, one in self.per_row().items()})

    def pieces(self, rows: int) -> list[Self]:
        """Of about so many rows."""
        if (count := round(len(self) / rows)) < 2:
            return [self]
        return [self.take(slice(len(self) * i // count, len(self) * (i + 1) // count)) for i in range(count)]

    def is_in(self, rows: Rows) -> bool | None:
        """Whether it is wholly inside those rows, or wholly outside. None if that takes a look at each row."""
        if not rows.grouping:
            return True
        if self.group and rows.grouping == self.group.grouping:
            return self.group.members[0] in rows.members and (None if rows.without else True)
        return None

    def masks(self, subsets: Iterable[Rows]) -> dict[Rows, Mask | None]:
        known = {rows: self.is_in(rows) for rows in subsets}
        looked = masks((rows for rows, is_in in known.items() if is_in is None), self.positions, self.keys)
        return {rows: None if is_in else np.zeros(len(self), bool) for rows, is_in in known.items()} | looked

    def masked(self, mask: Mask | None) -> Self:
        return self if mask is None or mask.all() else self.take(np.flatnonzero(mask))

    def within(self, rows: Rows) -> Self:
        return self.masked(self.masks([rows])[rows])

    def weights_within(self, subsets: Sequence[Rows]) -> Matrix:
        """A column for each subset, with 0 for the rows outside it."""
        chosen, weights = self.masks(subsets), np.empty((len(self), len(subsets)), order="F")
        for column, rows in enumerate(subsets):
            weights[:, column] = 1 if (mask := chosen[rows]) is None else mask
        if self.weight is not None:
            weights *= self.weight[:, None]
        return weights

    def with_offset(self, linear: Any) -> Any:
        """The margins, from w.x + b in one column or in several."""
        return linear if self.offset is None else (linear.T + self.offset).T

    @property
    def weights(self) -> Vector:
        return np.ones(len(self)) if self.weight is None else self.weight


def stacked(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    per_row: Any = {name: np.concatenate([getattr(block, name) for block in blocks]) for name in blocks[0].per_row()}
    return Block(Design.stacked([block.design for block in blocks]), **per_row)


def block_rows(width: int, columns: int = 1) -> int:
    """Each column that is read by itself costs a call, so many of them need more rows to pay for those."""
    return max(min(BLOCK_CELLS // max(width, 1), 2**16), min(4 * columns, 4096), 16)
