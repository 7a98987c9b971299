"""Blocks that hold only the columns they use, so that a pass costs their non-zeros and not the data's width."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sparkridge.numerics.block import Block
from sparkridge.numerics.subsets import Indices, Mask
from sparkridge.numerics.tally import Tally


class Mapped(NamedTuple):
    """A block under one of an engine's feature maps. A block's tally comes with its first piece alone."""

    feature_map: int
    block: Block
    tally: Tally


@dataclass(frozen=True, kw_only=True)
class Compact(Block):
    """Column j of the design is column `columns[j]` of the data."""

    columns: Indices
    feature_map: int
    tally: Tally

    @classmethod
    def of(cls, mapped: Mapped) -> "Compact":
        feature_map, block, tally = mapped
        design, columns = block.design.compacted()
        own: Any = {"columns": columns, "feature_map": feature_map, "tally": tally, "partition": block.partition}
        return cls(design, group=block.group, **block.per_row() | own)

    def widened(self, numeric: int, width: int) -> Mapped:
        design = self.design.widened(self.columns, numeric, width)
        return Mapped(self.feature_map, Block(design, group=self.group, **self.per_row()), self.tally)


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
