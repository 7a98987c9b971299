"""Delimited text through Arrow's parser: as a table when its rows are even, and otherwise cell by cell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sparkridge.numerics.subsets import Indices, Mask
from sparkridge.readers.arrays import as_mask
from sparkridge.readers.text import LINE_END, line_end

BLANKS = " "  # As a separator: any run of spaces and tabs.
# Noncharacters that stand for line ends, while separators stand as line ends.
_BREAKS = {"\r\n": "\ufddd", "\r": "\ufdde", "\n": "\ufddf"}
_MARKED = re.compile("\n([\ufddd-\ufddf])\n|\n")


def read_table(data: bytes, names: Sequence[str], separator: str, blank_rows: bool, **converting: Any) -> Any:
    return pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=not blank_rows),
        pyarrow.csv.ConvertOptions(**converting),
    )


def single_spaced(data: bytes) -> bytes:
    """Reduce each run of blanks to one space, and remove those at the ends of lines."""
    codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
    codes = codes[(codes != 32) | np.append(codes[1:] > 32, False)]
    return codes.tobytes().replace(b"\n ", b"\n").replace(b"\r ", b"\r").removeprefix(b" ")


def with_doubled_quotes(data: bytes, separator: str) -> bytes:
    """Spark and R put a backslash before a quote in a quoted cell. A cell that isn't whole in that style stays."""
    edge = rb"%b\r\n" % re.escape(separator.encode())
    cell = rb'(?<![^%b])(?:("(?:[^"\\]|\\.)*+")(?![^%b])|"(?:[^"]|"")*+")' % (edge, edge)

    def doubled(found: re.Match[bytes]) -> bytes:
        if b'\\"' not in (found[1] or b"")[:-1]:
            return found[0]
        return re.sub(rb'\\(["\\])', lambda escaped: escaped[1].replace(b'"', b'""'), found[1])

    return re.sub(cell, doubled, data, flags=re.DOTALL)


@dataclass(frozen=True)
class Records:
    """Rows of any widths. Row i is `widths[i]` of the cells from `starts[i]` on, and begins on line `lines[i]`."""

    cells: Any
    starts: Indices
    widths: Indices
    lines: Indices  # With one more entry, for where the next row would begin.
    is_open: bool  # That next row opens a quote that is never closed.

    @classmethod
    def of(cls, data: bytes, separator: str) -> "Records":
        """With each cell on a line of its own, any rows are a table of one column."""
        data += b"\n" * (data[-1:] not in b"\r\n")
        for ending, mark in _BREAKS.items():
            data = data.replace(ending.encode(), mark.encode())
        for mark in _BREAKS.values():
            data = data.replace(mark.encode(), f"\n{mark}\n".encode())
        data = data.replace(separator.encode(), b"\n")
        table = read_table(data or b"\n", ["cell"], separator, True, column_types={"cell": pa.string()})
        cells = table["cell"].combine_chunks()
        ends = np.flatnonzero(as_mask(pc.is_in(cells, pa.array(_BREAKS.values()))))
        starts, lines = np.append(0, ends + 1), np.arange(len(ends) + 1)
        if (quoted := as_mask(pc.match_substring(cells, "\n"))).any():
            inner = np.from_dlpack(pc.count_substring_regex(cells, "\n[\ufddd-\ufddf]\n"))
            lines[1:] += inner.cumsum()[ends]
            endings = {mark: ending for ending, mark in _BREAKS.items()}
            text = cells.filter(quoted).to_pylist()
            restored = [_MARKED.sub(lambda found: endings.get(found[1], separator), cell) for cell in text]
            cells = pc.replace_with_mask(cells, pa.array(quoted), pa.array(restored))
        return cls(cells, starts[:-1], ends - starts[:-1], lines, bool(data) and starts[-1] < len(cells))

    def filled_widths(self) -> Indices:
        """Each row's width without the blank cells at its end."""
        filled = as_mask(pc.not_equal(pc.utf8_trim_whitespace(self.cells), "")).copy()
        filled[self.starts + self.widths] = False
        latest = np.maximum.accumulate(np.where(filled, np.arange(len(filled)), -1))
        return np.maximum(latest[self.starts + self.widths] + 1 - self.starts, 0)

    def column(self, index: int, rows: Mask) -> Any:
        return self.cells.take(self.starts[rows] + index)


@cache
def _patterns(separator: str) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    between = re.escape(b" \t" if separator == BLANKS else separator.encode())
    edge, body = between + rb"\r\n", rb'(?:[^"]++|"")*+"'
    # An odd run of quotes with text on one side only is surely the end, or the start, of a quoted cell.
    closed = rb'[^%b"]"(?:"")*+(?=[%b])|[%b]"(?=(?:"")*+[^%b"])%b' % (edge, edge, edge, edge, body)
    rest_of_row = rb'(?:[%b] *+"%b|(?![%b] *+")[^\r\n])*+%b' % (between, body, between, LINE_END)
    return re.compile(closed), re.compile(rest_of_row)


def row_end(window: bytes, separator: str) -> int | None:
    """A line end is a row's end only outside quotes, so look from the first place that is surely outside."""
    closed, rest_of_row = _patterns(separator)
    outside = closed.search(window) if b'"' in window else None
    if not outside and window.count(b'"') % 2:  # A cell that ends in a line break or a separator closes unclearly.
        outside = re.match(rb'[^"]*+(?:""[^"]*+)*+"(?=[\r\n%b])' % re.escape(separator.encode()), window)
    if not outside:
        return line_end(window)
    found = rest_of_row.match(window, outside.end())
    return found.end() if found else None
