"""From a reader's blocks to those that an engine works on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sparkridge.engines.engine import Needs
from sparkridge.numerics.block import BLOCK_CELLS, Block, stacked
from sparkridge.numerics.compact import Compact, Mapped, UsedColumns, renumbered
from sparkridge.numerics.subsets import Grouping, Indices, Rows
from sparkridge.numerics.tally import Tally
from sparkridge.optimize.driver import Vector

JOINED_CELLS = 4 * BLOCK_CELLS
GROUP_ROWS = 1000


class Shift(NamedTuple):
    """Values to subtract from the few columns whose offset would otherwise swamp their spread."""

    columns: Indices
    values: Vector
    label: float

    @classmethod
    def of(cls, origin: Vector) -> "Shift":
        columns = np.flatnonzero(origin[:-1])
        return cls(columns, origin[columns], origin[-1])

    def __call__(self, block: Block, dtype: Any = float) -> Block:
        design = block.design.minus(self.columns, self.values, dtype)
        return replace(block, design=design, t=block.t.astype(dtype) - self.label)


def mapped_blocks(needs: Needs, blocks: Iterator[Block]) -> Iterator[Mapped]:
    for block in blocks:
        tally = Tally.of(block, needs.training[0].rows, needs.count_nonzeros)
        t, offset = needs.loss.prepared(block.t, block.offset)
        block = replace(block, t=t, offset=offset)
        for number, feature_map in enumerate(needs.maps):
            for piece in feature_map.apply(block):
                yield Mapped(number, replace(piece, design=piece.design.thinned()), tally)
                tally = Tally()


def compact_blocks(needs: Needs, shift: Shift | None, blocks: Iterator[Block]) -> Iterator[Compact]:
    mapped = mapped_blocks(needs, blocks)
    if not needs.partitions:
        mapped = _by_group(_joined(mapped, len(needs.maps)), needs.training[0].rows.grouping)
    for one in mapped:
        yield Compact.of(one._replace(block=shift(one.block)) if shift else one)


def _by_group(blocks: Iterable[Mapped], grouping: Grouping | None) -> Iterator[Mapped]:
    """A block of a single fold spares every pass its masks, and the models that don't train on it their work."""
    for feature_map, block, tally in blocks:
        groups = grouping.groups(block.positions, block.keys) if grouping else np.empty(0, int)
        members = np.flatnonzero(np.bincount(groups)).tolist()
        if not members or len(block) < len(members) * max(GROUP_ROWS, block.design.width):
            yield Mapped(feature_map, block, tally)
            continue
        for member in members:
            yield Mapped(feature_map, replace(block.masked(groups == member), group=Rows(grouping, (member,))), tally)
            tally = Tally()


def _joined(blocks: Iterable[Mapped], maps: int) -> Iterator[Mapped]:
    """Each block costs every pass its calls. A sparse one stays small, so that its coefficients stay in the cache."""
    waiting: dict[int, list[Mapped]] = defaultdict(list)
    sizes: dict[int, int] = defaultdict(int)

    def join(number: int) -> Mapped:
        group, _ = waiting.pop(number), sizes.pop(number)
        return Mapped(number, stacked([one.block for one in group]), sum((one.tally for one in group), Tally()))

    for one in blocks:
        waiting[one.feature_map].append(one)
        sizes[one.feature_map] += one.block.design.size + 8 * len(one.block)
        if sizes[one.feature_map] > (BLOCK_CELLS // 2 if sparse.issparse(one.block.design.x) else JOINED_CELLS // maps):
            yield join(one.feature_map)
    yield from map(join, list(waiting))


def widened(used: UsedColumns | None, numeric: int, width: int, blocks: Iterator[Compact]) -> Iterator[Mapped]:
    return (block.widened(numeric, width) for block in renumbered(blocks, used))


def count_columns(blocks: Iterator[Compact]) -> dict[str, Any]:
    """The tally, the columns in use and the number of stored entries."""
    tally, used, entries = Tally(), np.zeros(0, bool), 0
    for block in blocks:
        tally, entries = tally + block.tally, entries + block.design.size
        if (needed := block.columns.max(initial=-1) + 1) > len(used):
            used = np.pad(used, (0, needed - len(used)))
        used[block.columns] = True
    return {"tally": tally, "used": UsedColumns.of(used), "entries": entries}
