"""LIBSVM files: a label, then index:value pairs. Arrow parses them as a two-column table."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sparkridge.errors import SparkRidgeError, option
from sparkridge.numerics.block import MAX_WIDTH
from sparkridge.numerics.design import Matrix, csr
from sparkridge.readers.filesystems import File
from sparkridge.readers.numerals import NUMBER
from sparkridge.readers.table import FEATURES, LABEL, Chunk, Column, Layout
from sparkridge.readers.text import LocateLine, TextFormat, count_lines

COLUMNS = [Column(LABEL), Column(FEATURES, "vector", width=None, sparse=True)]
_VALUE = re.compile(rf"{NUMBER}|[+-]?(nan|inf|infinity)".encode(), re.IGNORECASE)
_IGNORED = re.compile(rb"#[^\r\n]*|\bqid:\S*")
_BLANKS_TO_BREAKS = bytes.maketrans(b" \t\r", b"\n\n\n")


def is_libsvm(head: bytes) -> bool:
    """Whether most lines with several words go on with a pair. A time of day, 12:30, has company that isn't one."""
    lines = [words for _, words in _rows(head) if words[1:]]
    pairs = [all(re.fullmatch(rb"-?\d+:[^\s:,;]+", word) for word in words[1:4]) for words in lines]
    return 2 * sum(pairs) > len(pairs) or (len(pairs) == 2 and pairs[0])


class LibSvm(TextFormat):
    def count_rows(self, data: bytes) -> int:
        if re.search(rb"\n[\s#]", data) or data[:1] in b" \t\r\n#" or b"\r" in data:
            return sum(1 for _ in _rows(data))
        return count_lines(data)

    def parse(self, data: bytes, layout: Layout, file: File, locate: LocateLine) -> Chunk:
        def locate_row(row: int) -> str:
            return locate([line for line, _ in _rows(data)][row])

        parsed = _pairs(data) or _pairs(b"\n".join(b" ".join(words) for _, words in _rows(data)))
        if not parsed:
            raise _first_fault(data, locate)
        labels, x = parsed
        if not x.has_canonical_format:
            counts = np.diff(x.indptr)
            x.sum_duplicates()
            for row in np.flatnonzero(np.diff(x.indptr) != counts)[:1]:
                raise SparkRidgeError(f"{locate_row(row)} gives the same index twice")
        constants = {
            name: pa.repeat(file.constants[name], len(labels)) for name in layout.names if name in file.constants
        }
        features = _fitted(x, layout, locate_row) if layout.features else x
        return Chunk(constants | {LABEL: labels, FEATURES: features}, len(labels), locate_row)


def _rows(data: bytes) -> Iterator[tuple[int, list[bytes]]]:
    lines = enumerate(_IGNORED.sub(b"", data).splitlines())
    return ((number, line.split()) for number, line in lines if line.strip())


def _pairs(data: bytes) -> tuple[Any, Matrix] | None:
    """Put each pair on a line of its own, with -1 as the index of a label. None if that doesn't parse."""
    if not data:
        return np.empty(0), csr(np.empty(0), [], [0], 0)
    marked = (b"\n" + data).replace(b"\n", b"\n-1:").translate(_BLANKS_TO_BREAKS)
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(marked)[: len(marked) - 3 * data.endswith(b"\n")],
            pyarrow.csv.ReadOptions(use_threads=False, block_size=2**18, column_names=["index", "value"]),
            pyarrow.csv.ParseOptions(delimiter=":", quote_char=False),
            pyarrow.csv.ConvertOptions(column_types={"index": pa.int32(), "value": pa.float64()}, null_values=[]),
        )
    except pa.ArrowInvalid:
        return None
    indices, values = (column.to_numpy() for column in table.columns)
    is_pair = indices >= 0
    label_at = np.flatnonzero(~is_pair)
    width = int(indices.max()) + 1
    if len(label_at) != count_lines(data) or width > MAX_WIDTH + 1:
        return None
    starts = np.append(label_at, len(indices)) - np.arange(len(label_at) + 1)
    return values[label_at], csr(values[is_pair], indices[is_pair], starts, width)


def _first_fault(data: bytes, locate: LocateLine) -> SparkRidgeError:
    for line, (label, *pairs) in _rows(data):
        if not _VALUE.fullmatch(label):
            return SparkRidgeError(
                f"{locate(line)}, column 'label': {label[:40].decode(errors='replace')!r} is not a number"
            )
        for pair in pairs:
            index, _, value = pair.partition(b":")
            if not (index.isdigit() and _VALUE.fullmatch(value)):
                return SparkRidgeError(f"{locate(line)}: {pair[:40].decode(errors='replace')!r} is not index:value")
            if int(index) > MAX_WIDTH:
                return SparkRidgeError(
                    f"{locate(line)}: index {int(index):,} is past the limit of {MAX_WIDTH:,} features"
                )
    return SparkRidgeError(f"{locate(0)} or later is not in LIBSVM format")


def _fitted(x: Matrix, layout: Layout, locate: LocateLine) -> Matrix:
    """Columns from the index base on. While the width is unknown, they stay at their own indices."""
    base, width = layout.index_base or 0, layout.width
    end = np.inf if width is None or layout.open_ended else base + width
    if x.nnz and (base or end < x.shape[1]):
        for entry in np.flatnonzero((x.indices < base) | (x.indices >= end))[:1]:
            row = int(np.searchsorted(x.indptr, entry, side="right")) - 1
            span = (
                f"the features, which start at {base}" if width is None else f"the model's {base} to {base + width - 1}"
            )
            is_next_to_it = bool(x.indices[entry] == (0 if base else end))
            raise SparkRidgeError(
                f"{locate(row)}: index {x.indices[entry]} is outside {span}"
                + f". If this file counts from {1 - base}, say so with {option('index_base', 1 - base)}" * is_next_to_it
            )
    if width is None:
        return x
    x = x[:, : base + width] if x.shape[1] > base + width else x
    return csr(x.data, x.indices - base, x.indptr, width)
