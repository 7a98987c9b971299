"""Read one column of a chunk in its role. Every rule about bad cells is here."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from sparkridge.errors import SparkRidgeError, option
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.subsets import Indices, Mask
from sparkridge.readers import cells, hashing, numerals
from sparkridge.readers.instants import instants
from sparkridge.readers.levels import MISSING_LEVEL, LevelCounts, spelled
from sparkridge.readers.table import Chunk, Column, Doubt, Key, Layout, folded

LARGEST_OFFSET = 50
GROUP_BITS = 14


def read_labels(chunk: Chunk, layout: Layout, name: str) -> Any:
    if layout.classes:
        indices, spellings = spelled(read_arrow(chunk, name), name)
        codes = layout.classes.codes(spellings)
        is_gap = (codes < 0) & (numerals.are_gaps(spellings) | numerals.matches(spellings, re.escape(MISSING_LEVEL)))
        for row in np.flatnonzero(((codes < 0) & ~is_gap)[indices])[:1]:
            raise SparkRidgeError(
                f"{chunk.locate(int(row))}, column {name!r} holds {cells.quoted(spellings[indices[row]])}, "
                f"but the labels are {' and '.join(map(repr, layout.classes.levels or ()))}"
            )
        return np.where(is_gap, np.nan, codes)[indices]
    return read_numbers(chunk, layout, name).astype(float)


def allowed_labels(chunk: Chunk, layout: Layout, t: Any, unusable: Mask, weight: Any) -> Any:
    """An amount that the loss can't judge, such as a cost of 0 under gamma loss, stops only a row that trains."""
    loss = layout.loss
    if not (layout.label and (others := ~(loss.allows(t) | np.isnan(t) | unusable)).any()):
        return t
    if loss.two_classes and layout.guessed:
        raise Doubt(f"column {layout.label!r} holds labels other than 0 and 1")
    if layout.scoring and not loss.two_classes:
        return np.where(others, np.nan, t)
    counts = True if weight is None or loss.two_classes else weight > 0
    refuse(chunk, layout.label, t, others & counts, loss.label_rule)
    return np.where(others, 1.0, t)


def read_offsets(chunk: Chunk, layout: Layout, name: str) -> Any:
    values = read_numbers(chunk, layout, name).astype(float)
    with np.errstate(all="ignore"):
        offsets = np.log(values) if layout.exposure else values
    if not layout.loss.quadratic:
        rule = f"an offset is added on the {layout.loss.link_name} scale, where it may be at most {LARGEST_OFFSET}"
        advice = f". For an amount such as years, use {option('exposure')}" * (layout.loss.link_name == "log")
        too_large = np.isfinite(offsets) & (abs(offsets) > LARGEST_OFFSET)
        refuse(chunk, name, values, too_large, "that is beyond any exposure" if layout.exposure else rule + advice)
    return offsets


def group_keys(values: Any, name: str, marks: numerals.Marks) -> Indices:
    """Groups that share a key stay together, which does no harm."""
    return np.asarray(hashing.buckets(values, folded(name), GROUP_BITS, marks.decimal != "."))


def read_keys(chunk: Chunk, layout: Layout, key: Key) -> Any:
    values = read_arrow(chunk, key.name)
    if key.role == "group":
        return group_keys(values, key.name, layout.marks)
    times = instants(values, layout.marks)[key.order]
    if len(rows := np.flatnonzero(np.isnan(times))):
        text = cells.as_text(cells.plain(values)).take(rows)
        for i in np.flatnonzero(~numerals.are_gaps(text))[:1]:
            raise SparkRidgeError(
                f"{chunk.locate(int(rows[i]))}, column {key.name!r} holds {cells.quoted(text[i])}, "
                "which is neither a number nor a date in the column's own order. Write dates as 2024-01-31"
            )
    return times


def read_codes(chunk: Chunk, layout: Layout) -> tuple[Any, dict[str, LevelCounts]]:
    """Each row's indicator in each category, and the cells that are no level of theirs."""
    codes, unseen, starts = np.empty((chunk.rows, len(layout.categories)), np.int32), {}, layout.level_starts
    indicators = layout.indicators
    for i, (name, category) in enumerate(zip(layout.categorical, layout.categories, strict=True)):
        if category.levels is None:
            commas = layout.marks.decimal != "."
            codes[:, i] = starts[-1] + hashing.buckets(read_arrow(chunk, name), category.name, layout.hash_bits, commas)
            continue
        indices, spellings = spelled(read_arrow(chunk, name), name)
        own = category.codes(spellings)
        codes[:, i] = column = np.where(own < 0, indicators + i, starts[i] + own).astype(np.int32).take(indices)
        if len(rows := np.flatnonzero(column == indicators + i)):
            if not layout.applied:
                raise SparkRidgeError(f"{chunk.locate(int(rows[0]))}, column {name!r} changed between two readings")
            unseen[name] = LevelCounts.of(indices[rows], spellings)
    return codes, unseen


def _is_arrow(values: Any) -> bool:
    return isinstance(values, pa.Array | pa.ChunkedArray)


def read_arrow(chunk: Chunk, name: str) -> Any:
    values = chunk.columns[name]
    if not _is_arrow(values) and values.ndim > 1:
        raise SparkRidgeError(f"column {name!r} holds vectors, which can't be categorical or carried through")
    return values if _is_arrow(values) else pa.array(values)


def read_numbers(chunk: Chunk, layout: Layout, name: str) -> Any:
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


def read_matrix(chunk: Chunk, layout: Layout, column: Column) -> Matrix:
    if column.kind != "vector":
        return read_numbers(chunk, layout, column.name)[:, None]
    values = chunk.columns[column.name]
    fills = layout.missing == "mean"
    matrix = cells.vectors(cells.plain(values), column, chunk.locate, fills) if _is_arrow(values) else values
    if sparse.issparse(matrix) and not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def refuse(chunk: Chunk, name: str, values: Any, bad: Mask, rule: str) -> None:
    for row in np.flatnonzero(bad)[:1]:
        raise SparkRidgeError(f"{chunk.locate(int(row))}, column {name!r} holds {values[row]:g}, but {rule}")


def refuse_gap(chunk: Chunk, layout: Layout, row: int, column: Column, index: int) -> None:
    if layout.missing != "error":
        return
    name, cell = f"{column.name}[{index}]", None
    if column.kind != "vector":
        name, cell = column.name, read_arrow(chunk, column.name)[row].as_py()
    problem = (
        "is missing or not finite" if cell in (None, "") else f"holds {str(cell)[:40]!r}, which is not a finite number"
    )
    if layout.key and name == layout.key.name:
        problem = "is missing"
    if layout.exposure and name == layout.offset and cell not in (None, ""):
        problem = f"holds {str(cell)[:40]!r}, but an exposure must be above 0"
    remedy = f"{option('missing', 'drop')} to skip such rows"
    if not layout.scoring and any(column.name == feature.name for feature in layout.features):
        remedy += f", {option('missing', 'mean')} to fill them in, or {option('drop', [column.name])} to leave it out"
    raise SparkRidgeError(f"{chunk.locate(row)}, column {name!r} {problem}. Use {remedy}")
