"""Work out from a text table's first lines how it is written: separator, title and header."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from sparkridge.errors import SparkRidgeError, option, require
from sparkridge.options import Name, Reading
from sparkridge.readers import numerals
from sparkridge.readers.records import BLANKS, Records, single_spaced, with_doubled_quotes
from sparkridge.readers.table import LABEL, folded

SEPARATORS = (",", ";", "\t", "|", BLANKS)
ROW_NAMES = "row.names"


class Record(NamedTuple):
    line: int  # Where it starts, from 0.
    end: int  # The line after it.
    cells: list[str]
    numbers: list[bool]
    words: list[bool]  # The cells that are neither numbers nor gaps.

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def filled_width(self) -> int:
        return max((i + 1 for i, cell in enumerate(self.cells) if cell), default=0)


class Dialect(NamedTuple):
    separator: str
    spaced_quotes: bool  # A quoted cell may have spaces before it.
    names: tuple[str, ...] = ()  # Positions, if the file has no header.
    named: bool = False
    padding: int = 0  # Separators after the last cell of each row.
    preamble: bytes = b""  # The title and the header.

    def tidied(self, data: bytes) -> bytes:
        if b"\\" in data and b'\\"' in data:
            data = with_doubled_quotes(data, self.separator)
        if self.separator == BLANKS:
            return single_spaced(data)
        opening = rb'(\A|[\r\n%b]) +"' % re.escape(self.separator.encode())
        return re.sub(opening, rb'\1"', data) if self.spaced_quotes else data


def _parsed(head: bytes, separator: str) -> tuple[Dialect, list[Record]]:
    """The rows that hold anything. A quoted empty cell is how a table of one column holds a gap."""
    dialect = Dialect(separator, False)
    found = Records.of(dialect.tidied(head), separator)
    if numerals.matches(found.cells, r'(?s:".*)').any() and b' "' in head:
        dialect = Dialect(separator, any(re.match(' +"', cell) for cell in found.cells.to_pylist()))
        found = Records.of(dialect.tidied(head), separator)
    cells, lines = [cell.strip() for cell in found.cells.to_pylist()], head.splitlines()
    numbers = numerals.are_numerals(found.cells)
    each = cells, numbers.tolist(), (~numbers & ~numerals.are_gaps(found.cells)).tolist()
    spans = zip(found.lines.tolist(), found.lines[1:].tolist(), found.starts, found.widths, strict=False)
    rows = [Record(line, end, *(values[i : i + width] for values in each)) for line, end, i, width in spans]
    return dialect, [row for row in rows if any(row.cells) or lines[row.line : row.end] == [b'""']]


def _usual_width(rows: list[Record]) -> int:
    """The commonest width among the rows that hold numbers. Of equally common ones, the earliest."""
    numeric = [row for row in rows if any(row.numbers)]
    return Counter(len(row.cells) for row in numeric or rows).most_common(1)[0][0]


def _fitness(dialect: Dialect, rows: list[Record]) -> float:
    """How well a separator explains the lines: rows of one width, and cells that are numbers."""
    if not rows or (width := _usual_width(rows)) == 1:
        return 0
    usual = [row for row in rows if len(row.cells) == width]
    # "1,5;2,5" also splits on commas, but leaves a separator inside a cell that is then no number.
    numeric = np.mean([sum(row.numbers) / (len(row.filled) or 1) for row in usual[-20:]])
    # Blanks also occur inside the cells and titles of other tables, so they must explain the lines better.
    return float(len(usual) / len(rows) * (0.01 + numeric) * (0.7 if dialect.separator == BLANKS else 1))


def _choose_separator(head: bytes, told: str | None) -> tuple[Dialect, list[Record]]:
    if declared := re.match(rb'"?sep=([,;\t|])', head):  # Excel's own hint.
        dialect, rows = _parsed(head, told or declared[1].decode())
        return dialect._replace(preamble=head.splitlines(keepends=True)[0]), rows[1:]
    if told:
        return _parsed(head, told)
    present = [separator for separator in SEPARATORS if separator.encode() in head] or [","]
    dialect, rows = max((_parsed(head, separator) for separator in present), key=lambda pair: _fitness(*pair))
    # One name above rows such as 1,5 is one column with decimal commas.
    if rows[1:] and dialect.separator == "," and len(rows[0].cells) == 1 and b";" not in head:
        single, cells = _parsed(head, ";")
        if not any(any(row.words) for row in cells[1:]) and any(len(row.cells) > 1 for row in rows):
            return single, cells
    return (dialect, rows) if not rows or _usual_width(rows) > 1 else _parsed(head, ",")


def sniff(head: bytes, name: str, reading: Reading, label: Name | None) -> tuple[Dialect, list[Record]]:
    """The dialect, and the data rows of `head`, of which there may be none. `label` helps to find the header."""
    dialect, rows = _choose_separator(head, reading.separator)
    require(rows, f"{name} has no rows, or opens a quote that is never closed")
    for row in rows:
        if row.cells[1:] and (row.cells[0], dialect.separator) == ("#", BLANKS):  # As numpy.savetxt writes a header.
            del row.cells[0], row.numbers[0], row.words[0]
        elif row.cells[1:]:
            row.cells[0] = row.cells[0].removeprefix("# ")
    header, data = _split_header(rows, name, reading.header, str(LABEL if label is None else label))
    lines = head.splitlines(keepends=True)
    titles = rows[: len(rows) - len(data)]
    preamble = b"".join(lines[: titles[-1].end]) if titles else dialect.preamble
    if not data:
        return dialect._replace(names=tuple(header.filled if header else ()), named=True, preamble=preamble), []

    width = _usual_width(data)
    used = max(row.filled_width for row in data if len(row.cells) == width)
    names = [str(i) for i in range(used)]
    if header and len(header.cells) + 1 == width == used and _has_row_names(header, data, lines):
        names = [ROW_NAMES, *header.cells]
    elif header:
        # Empty cells at the end of a header or of every row come from trailing separators.
        count = max(header.filled_width, min(used, len(header.cells)))
        require(
            used <= count <= width or len(data[0].cells) >= count >= data[0].filled_width,
            f"{name}, row {header.line + 1}: the header has {count} columns, but the rows have {width}",
        )
        names = header.cells[:count]
    padding = max(width - len(names), 0)
    return dialect._replace(names=tuple(names), named=bool(header), padding=padding, preamble=preamble), data


def _has_row_names(header: Record, data: list[Record], lines: list[bytes]) -> bool:
    """R's write.table starts each row with a name, quoted or counting up, that has no cell in the header."""
    first = [row.cells[0] for row in data]
    counts_up = len(data) > 2 and first == [str(i + 1) for i in range(len(data))]
    line = lines[data[0].line].strip()
    quoted = line.startswith(b'"') and line.count(b'"') < 2 * len(data[0].cells)
    return all(header.cells) and len(set(first)) == len(first) and (counts_up or quoted)


def _split_header(rows: list[Record], name: str, header: bool | None, known: str) -> tuple[Record | None, list[Record]]:
    """The header, if any, and the rows below it. A row that could be either header or data is asked about."""
    width = _usual_width(rows)
    usual = [row for row in rows if len(row.cells) == width]
    body = usual[len(usual) // 2 :][:20]
    numeric = [i for i in range(width) if sum(row.numbers[i] - row.words[i] for row in body) > 0]
    full_width = body[0].filled_width

    def tally(row: Record) -> tuple[int, int]:
        """The row's numbers and words, in the columns that hold numbers further down."""
        judged = numeric if len(row.cells) == width else range(len(row.cells))
        return sum(row.numbers[i] for i in judged), sum(row.words[i] for i in judged)

    def names_label(row: Record) -> bool:
        return any(word and folded(cell) == folded(known) for cell, word in zip(row.cells, row.words, strict=True))

    # Rows above the data have words where numbers belong, or are a title that a row of such words follows.
    naming = [row for row in rows[:10] if numeric and names_label(row) and tally(row) == (0, len(numeric))]
    start = rows.index(naming[0]) if naming else 0
    for i, row in enumerate(rows[start:] if numeric else (), start):
        numbers, words = tally(row)
        is_full = len(row.filled) > 2 or len(row.filled) >= full_width
        if words and (not numbers or (words >= numbers and row.filled_width != full_width)):
            start = i + 1
        elif (numbers and is_full) or any(map(names_label, rows[:start])):
            break
    captions = [row for row in rows[:start] if len(row.filled) > 1 or width == 1 or not row.cells[0]]
    fitting = [row for row in captions if len(row.cells) == width and row.filled_width >= full_width]
    if header is False:
        return None, rows[rows.index(fitting[0]) if fitting else start :]
    first = rows[start : start + 1]
    naming = list(filter(names_label, captions + first))
    found = [row for row in naming if row in fitting][:1] or naming[-1:] or fitting[:1]
    if not found and first and (header or not numeric):
        found = first
    if not found and first:
        _refuse_if_ambiguous(first[0], bool(tally(first[0])[1]), name)
    found = found or captions[-1:]
    return (found[0], rows[rows.index(found[0]) + 1 :]) if found else (None, rows[start:])


def _refuse_if_ambiguous(row: Record, has_words: bool, name: str) -> None:
    advice = f"so it may be a header or data. Say which with {option('header', True)} or {option('header', False)}"
    if has_words:
        column = row.words.index(True)
        raise SparkRidgeError(
            f"{name}, row {row.line + 1}, column {column} holds {row.cells[column]!r} among numbers, {advice}"
        )
    counts_up = row.filled[1:] and row.filled == [str(i) for i in range(len(row.filled))]
    require(not counts_up, f"{name}, row {row.line + 1} counts 0, 1, ... as pandas' default names do, {advice}")
