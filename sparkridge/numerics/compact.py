"""Blocks that hold only the columns they use, so that a pass costs their non-zeros and not the data's width."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sparkridge.numerics.block import Block, Vector, csr
from sparkridge.numerics.subsets import Indices, Mask
from sparkridge.numerics.tally import Tally


@dataclass(frozen=True, kw_only=True)
class Compact(Block):
    """Column j of `x` is column `columns[j]` of the data."""

    columns: Indices
    feature_map: int
    tally: Tally

    @classmethod
    def of(cls, block: Block, feature_map: int = 0, tally: Tally | None = None) -> "Compact":
        x = block.x
        if sparse.issparse(x):
            used = np.zeros(x.shape[1], bool)
            used[x.indices] = True
            columns = np.flatnonzero(used).astype(np.int32)
            local = np.empty(x.shape[1], np.int32)
            local[columns] = np.arange(len(columns))
            x = csr(x.data, local.take(x.indices), x.indptr, len(columns))
        else:
            x, columns = np.asarray(x, float), np.arange(x.shape[1], dtype=np.int32)
        return cls(**vars(block) | {"x": x}, columns=columns, feature_map=feature_map, tally=tally or Tally())

    def widened(self, width: int) -> Block:
        x = sparse.csr_array(self.x)
        return Block(csr(x.data, self.columns[x.indices], x.indptr, width), self.t, self.positions, self.weight)


class Origin(NamedTuple):
    """Values to subtract from the few columns whose offset would otherwise swamp their spread."""

    columns: Indices
    values: Vector
    label: float

    def subtract(self, block: Block) -> Block:
        x, count = block.x, len(self.columns)
        if sparse.issparse(x):
            width = max(x.shape[1], self.columns.max(initial=0) + 1)
            values, columns = np.tile(self.values, len(block)), np.tile(self.columns, len(block))
            x = csr(x.data, x.indices, x.indptr, width) - csr(values, columns, np.arange(len(block) + 1) * count, width)
        else:
            x = x.astype(float)
            x[:, self.columns] -= self.values
        return replace(block, x=x, t=block.t - self.label)


@dataclass
class UsedColumns:
    """The union of blocks' columns, as bits."""

    bits: Indices

    @classmethod
    def of(cls, mask: Mask) -> "UsedColumns":
        return cls(np.packbits(mask))

    def __add__(self, other: "UsedColumns") -> "UsedColumns":
        short, long = sorted((self.bits, other.bits), key=len)
        return UsedColumns(long | np.pad(short, (0, len(long) - len(short))))

    def mask(self) -> Mask:
        return np.unpackbits(self.bits.astype(np.uint8)).view(bool)


def renumbered(blocks: Iterable[Compact], used: UsedColumns | None) -> Iterator[Compact]:
    """Number each block's columns among the `used` ones, which is how the driver's vectors are laid out."""
    if used is None:
        yield from blocks
        return
    ranks = np.cumsum(used.mask(), dtype=np.int32)
    ranks -= 1
    for block in blocks:
        yield replace(block, columns=ranks.take(block.columns).astype(np.intp))
