"""Turn a chunk of any format into a validated block."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparkridge.numerics.block import Block
from sparkridge.numerics.design import Design, entries, side_by_side, with_values
from sparkridge.numerics.subsets import Indices
from sparkridge.numerics.totals import RowSums, first_subtotal, totals_error
from sparkridge.readers.columns import (
    allowed_labels,
    read_arrow,
    read_codes,
    read_keys,
    read_labels,
    read_matrix,
    read_numbers,
    read_offsets,
    refuse,
    refuse_gap,
)
from sparkridge.readers.table import Chunk, Column, Layout, Split


class Share(NamedTuple):
    """The neighbouring splits that one task reads, and where they start in the whole input."""

    splits: Sequence[Split]
    first_partition: int
    first_position: int

    def blocks(self, layout: Layout) -> Iterator[Block]:
        position = self.first_position
        for partition, split in enumerate(self.splits, self.first_partition):
            position = yield from decode_all(split.chunks(layout), layout, partition, position)


def decode_all(chunks: Iterable[Chunk], layout: Layout, partition: int, position: int) -> Any:
    """Generate the chunks' blocks, and return the position after the last row."""
    sums, first, last = RowSums(), None, None
    for chunk in chunks:
        if chunk.rows:
            block = decode(chunk, layout, partition, np.arange(position, position + chunk.rows), is_first=not first)
            yield block
            sums, position = sums + block.sums.get(None, RowSums()), position + chunk.rows
            first, last = first or chunk.locate, chunk
    if first and last and (row := sums.totals_row()) is not None:
        raise totals_error(last.locate(max(last.rows + row - sums.rows, 0)) if row else first(0))
    return position


def decode(chunk: Chunk, layout: Layout, partition: int, positions: Indices, is_first: bool = True) -> Block:
    parts = [read_matrix(chunk, layout, column) for column in layout.features]
    x = side_by_side(parts) if parts else np.empty((chunk.rows, 0))
    t = read_labels(chunk, layout, layout.label) if layout.label else np.full(chunk.rows, np.nan)
    weight = read_numbers(chunk, layout, layout.weight).astype(float) if layout.weight else None
    offset = read_offsets(chunk, layout, layout.offset) if layout.offset else None
    keys = read_keys(chunk, layout, layout.key) if layout.key else None
    unusable, filled = np.zeros(chunk.rows, bool), 0

    sums = {}
    with np.errstate(all="ignore"):
        if layout.scoring or any(column.kind == "vector" for column in layout.features):
            all_finite = np.isfinite(entries(x).sum())
        else:
            own = RowSums.of(x, t, positions)
            sums, all_finite = dict.fromkeys({None, chunk.cut_file}, own), not own.has_gaps
            if is_first and (row := first_subtotal(x, t)) is not None:
                raise totals_error(chunk.locate(row))

    beside_features = (layout.label, t), (layout.weight, weight), (layout.offset, offset)
    for name, values in (*beside_features, (layout.key and layout.key.name, keys)):
        if name and values is not None and (gaps := ~np.isfinite(values)).any():
            values[gaps] = np.nan
            if not layout.scoring or values is offset:
                refuse_gap(chunk, layout, int(gaps.argmax()), Column(name), 0)
                unusable |= gaps & (not layout.scoring)
    if layout.weight and weight is not None:
        refuse(chunk, layout.weight, weight, weight < 0, "a weight can't be negative")

    if not all_finite and (gaps := ~np.isfinite(entries(x))).any():
        rows, columns = with_values(x, gaps).nonzero()
        refuse_gap(chunk, layout, int(rows[0]), *layout.column_at(int(columns[0])))
        x = with_values(x, np.where(gaps, np.nan, entries(x)))
        if layout.missing == "mean":
            filled = int(np.sum(~unusable[rows]))
        elif not layout.scoring:
            unusable[rows] = True

    t = allowed_labels(chunk, layout, t, unusable, weight)
    codes, unseen = read_codes(chunk, layout)
    design = Design(x, codes, layout.indicators + layout.applied * len(layout.categories))
    carried = {name: read_arrow(chunk, name) for name in layout.carry}
    counts = int(unusable.sum()), filled
    block = Block(design, t, positions, weight, partition, *counts, carried, sums, unseen, offset, keys)
    return block.take(~unusable) if block.dropped else block
