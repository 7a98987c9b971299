"""Turn a chunk of any format into a validated block. Every rule about bad cells is here."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from sparkridge.errors import SparkRidgeError, option
from sparkridge.numerics.block import Block
from sparkridge.numerics.design import Design, Matrix, entries, side_by_side, with_values
from sparkridge.numerics.subsets import Indices, Mask
from sparkridge.numerics.totals import RowSums, first_subtotal, totals_error
from sparkridge.readers import cells, hashing, numerals
from sparkridge.readers.instants import instants
from sparkridge.readers.levels import MISSING_LEVEL, LevelCounts, spelled
from sparkridge.readers.table import Chunk, Column, Doubt, Key, Layout, Split, folded

LARGEST_OFFSET = 100
GROUP_BITS = 14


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
    parts = [_matrix(chunk, layout, column) for column in layout.features]
    x = side_by_side(parts) if parts else np.empty((chunk.rows, 0))
    t = _labels(chunk, layout, layout.label) if layout.label else np.full(chunk.rows, np.nan)
    weight = _numbers(chunk, layout, layout.weight).astype(float) if layout.weight else None
    offset = _offsets(chunk, layout, layout.offset) if layout.offset else None
    keys = _keys(chunk, layout, layout.key) if layout.key else None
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
                _refuse_gap(chunk, layout, int(gaps.argmax()), Column(name), 0)
                unusable |= gaps & (not layout.scoring)
    if layout.weight and weight is not None:
        _refuse(chunk, layout.weight, weight, weight < 0, "a weight can't be negative")

    if not all_finite and (gaps := ~np.isfinite(entries(x))).any():
        rows, columns = with_values(x, gaps).nonzero()
        _refuse_gap(chunk, layout, int(rows[0]), *layout.column_at(int(columns[0])))
        x = with_values(x, np.where(gaps, np.nan, entries(x)))
        if layout.missing == "mean":
            filled = int(np.sum(~unusable[rows]))
        elif not layout.scoring:
            unusable[rows] = True

    _require_allowed(chunk, layout, t, unusable)
    codes, unseen = _codes(chunk, layout)
    design = Design(x, codes, layout.indicators + layout.applied * len(layout.categories))
    carried = {name: _arrow(chunk, name) for name in layout.carry}
    counts = int(unusable.sum()), filled
    block = Block(design, t, positions, weight, partition, *counts, carried, sums, unseen, offset, keys)
    return block.take(~unusable) if block.dropped else block


def _labels(chunk: Chunk, layout: Layout, name: str) -> Any:
    if layout.classes:
        indices, spellings = spelled(_arrow(chunk, name), name)
        codes = layout.classes.codes(spellings)
        is_gap = (codes < 0) & (numerals.are_gaps(spellings) | numerals.matches(spellings, re.escape(MISSING_LEVEL)))
        for row in np.flatnonzero(((codes < 0) & ~is_gap)[indices])[:1]:
            raise SparkRidgeError(
                f"{chunk.locate(int(row))}, column {name!r} holds {cells.quoted(spellings[indices[row]])}, "
                f"but the labels are {' and '.join(map(repr, layout.classes.levels or ()))}"
            )
        return np.where(is_gap, np.nan, codes)[indices]
    t = _numbers(chunk, layout, name).astype(float)
    return t


def _require_allowed(chunk: Chunk, layout: Layout, t: Any, unusable: Mask) -> None:
    """An amount that the loss can't judge, such as a cost of 0 under gamma loss, needn't stop its row's prediction."""
    loss = layout.loss
    if layout.label and (others := ~(loss.allows(t) | np.isnan(t) | unusable)).any():
        if loss.two_classes and layout.guessed:
            raise Doubt(f"column {layout.label!r} holds labels other than 0 and 1")
        if loss.two_classes or not layout.scoring:
            _refuse(chunk, layout.label, t, others, loss.label_rule)
        t[others] = np.nan


def _offsets(chunk: Chunk, layout: Layout, name: str) -> Any:
    values = _numbers(chunk, layout, name).astype(float)
    with np.errstate(all="ignore"):
        offsets = np.log(values) if layout.exposure else values
    if not layout.loss.quadratic:
        rule = f"an offset is added on the {layout.loss.link_name} scale, where it may be at most {LARGEST_OFFSET}"
        advice = f". For an amount such as years, use {option('exposure')}" * (layout.loss.link_name == "log")
        too_large = np.isfinite(offsets) & (abs(offsets) > LARGEST_OFFSET)
        _refuse(chunk, name, values, too_large, "that is beyond any exposure" if layout.exposure else rule + advice)
    return offsets


def group_keys(values: Any, name: str, marks: numerals.Marks) -> Indices:
    """Groups that share a key stay together, which does no harm."""
    return np.asarray(hashing.buckets(values, folded(name), GROUP_BITS, marks.decimal != "."))


def _keys(chunk: Chunk, layout: Layout, key: Key) -> Any:
    values = _arrow(chunk, key.name)
    if key.role == "group":
        return group_keys(values, key.name, layout.marks)
    times = instants(values, layout.marks)[int(key.day_first)]
    if len(rows := np.flatnonzero(np.isnan(times))):
        text = cells.as_text(cells.plain(values)).take(rows)
        for i in np.flatnonzero(~numerals.are_gaps(text))[:1]:
            raise SparkRidgeError(
                f"{chunk.locate(int(rows[i]))}, column {key.name!r} holds {cells.quoted(text[i])}, "
                "which is neither a number nor a date such as 2024-01-31"
            )
    return times


def _codes(chunk: Chunk, layout: Layout) -> tuple[Any, dict[str, LevelCounts]]:
    """Each row's indicator in each category, and the cells that are no level of theirs."""
    codes, unseen, starts = np.empty((chunk.rows, len(layout.categories)), np.int32), {}, layout.level_starts
    indicators = layout.indicators
    for i, (name, category) in enumerate(zip(layout.categorical, layout.categories, strict=True)):
        if category.levels is None:
            commas = layout.marks.decimal != "."
            codes[:, i] = starts[-1] + hashing.buckets(_arrow(chunk, name), category.name, layout.hash_bits, commas)
            continue
        indices, spellings = spelled(_arrow(chunk, name), name)
        own = category.codes(spellings)
        codes[:, i] = column = np.where(own < 0, indicators + i, starts[i] + own).astype(np.int32).take(indices)
        if len(rows := np.flatnonzero(column == indicators + i)):
            if not layout.applied:
                raise SparkRidgeError(f"{chunk.locate(int(rows[0]))}, column {name!r} changed between two readings")
            unseen[name] = LevelCounts.of(indices[rows], spellings)
    return codes, unseen


def _is_arrow(values: Any) -> bool:
    return isinstance(values, pa.Array | pa.ChunkedArray)


def _arrow(chunk: Chunk, name: str) -> Any:
    values = chunk.columns[name]
    if not _is_arrow(values) and values.ndim > 1:
        raise SparkRidgeError(f"column {name!r} holds vectors, which can't be categorical or carried through")
    return values if _is_arrow(values) else pa.array(values)


def _numbers(chunk: Chunk, layout: Layout, name: str) -> Any:
    if not _is_arrow(chunk.columns[name]):
        return chunk.columns[name]
    array = cells.plain(chunk.columns[name])
    values = cells.numbers(array, layout.marks)
    if not cells.is_number(array.type) and len(rows := np.flatnonzero(np.isnan(values))):
        _refuse_unless_gaps(cells.as_text(array).take(rows), rows, chunk, layout, name)
    return values


def _refuse_unless_gaps(text: Any, rows: Indices, chunk: Chunk, layout: Layout, name: str) -> None:
    """Of the cells that gave no number, only one without digits can be a gap."""
    if layout.guessed and numerals.are_words(text).any():
        raise Doubt(f"column {name!r} holds words among numbers")
    for i in np.flatnonzero(numerals.matches(text, r"(?s:.*\pN.*)") & ~numerals.are_gaps(text))[:1]:
        found = f"{chunk.locate(int(rows[i]))}, column {name!r} holds {cells.quoted(text[i])}"
        if not numerals.are_numerals(text)[i]:
            raise SparkRidgeError(f"{found}, which is neither a plain number nor a gap. Mend the cell")
        if layout.marks.basis == "told":
            raise SparkRidgeError(
                f"{found}, which is not a number with {option('decimal', layout.marks.decimal)}. Mend it, or the mark"
            )
        raise SparkRidgeError(
            f"{found}, whose marks may separate thousands or decimals. "
            f"Say which is the decimal mark, with {option('decimal', '.')} or {option('decimal', ',')}"
        )


def _matrix(chunk: Chunk, layout: Layout, column: Column) -> Matrix:
    if column.kind != "vector":
        return _numbers(chunk, layout, column.name)[:, None]
    values = chunk.columns[column.name]
    matrix = cells.vectors(cells.plain(values), column, chunk.locate) if _is_arrow(values) else values
    if sparse.issparse(matrix) and not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _refuse(chunk: Chunk, name: str, values: Any, bad: Mask, rule: str) -> None:
    for row in np.flatnonzero(bad)[:1]:
        raise SparkRidgeError(f"{chunk.locate(int(row))}, column {name!r} holds {values[row]:g}, but {rule}")


def _refuse_gap(chunk: Chunk, layout: Layout, row: int, column: Column, index: int) -> None:
    if layout.missing != "error":
        return
    name, cell = f"{column.name}[{index}]", None
    if column.kind != "vector":
        name, cell = column.name, _arrow(chunk, column.name)[row].as_py()
    problem = (
        "is missing or not finite" if cell in (None, "") else f"holds {str(cell)[:40]!r}, which is not a finite number"
    )
    if layout.exposure and name == layout.offset and cell not in (None, ""):
        problem = f"holds {str(cell)[:40]!r}, but an exposure must be above 0"
    remedy = f"{option('missing', 'drop')} to skip such rows"
    if not layout.scoring and any(column.name == feature.name for feature in layout.features):
        remedy += f", {option('missing', 'mean')} to fill them in, or {option('drop', [column.name])} to leave it out"
    raise SparkRidgeError(f"{chunk.locate(row)}, column {name!r} {problem}. Use {remedy}")
