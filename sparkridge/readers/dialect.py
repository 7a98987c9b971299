"""Work out from a text table's first lines how it is written: separator, decimal mark, title and header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sparkridge.errors import SparkRidgeError, require
from sparkridge.readers.cells import MISSING, NUMBER
from sparkridge.readers.table import LABEL

BLANKS = " "  # As a separator: any run of spaces and tabs.
SEPARATORS = (",", ";", "\t", "|", BLANKS)
_NUMERIC = re.compile(rf"{NUMBER}|[+-]?\d[\d.,]*(e[+-]?\d+)?|[+-]?inf(inity)?|true|false", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
_POINT_NUMBER = re.compile(r"[+-]?\d*\.\d+(e[+-]?\d+)?", re.IGNORECASE)


class Record(NamedTuple):
    line: int  # Where it starts, from 0.
    cells: list[str]
    end: int = 0  # The line after it.

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class Dialect(NamedTuple):
    separator: str
    decimal_comma: bool | None  # None if the first rows don't tell.
    names: tuple[str, ...]  # Positions, if the file has no header.
    named: bool
    padding: int  # Separators after the last cell of each row.
    preamble_lines: int  # The title and the header.
    multiline: bool  # Some quoted cell holds a line break.


def single_spaced(data: bytes) -> bytes:
    """Reduce each run of blanks to one space, and remove those at the ends of lines."""
    codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
    codes = codes[(codes != 32) | np.append(codes[1:] > 32, False)]
    return codes.tobytes().replace(b"\n ", b"\n").removeprefix(b" ")


def records(data: bytes, separator: str, name: str, keep_empty_cells: bool = False) -> Iterator[Record]:
    """The rows that hold anything. This is slow, so it serves for first lines, repairs and error messages."""
    try:
        text = (single_spaced(data) if separator == BLANKS else data).decode("utf-8-sig")
        reader, line = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True), 0
        for cells in reader:
            record = Record(line, [cell.strip() for cell in cells], reader.line_num)
            line = reader.line_num
            # A quoted empty cell is how a table of one column holds a gap.
            if any(record.cells) or cells == [""] or (keep_empty_cells and cells):
                yield record
    except UnicodeDecodeError:
        raise SparkRidgeError(f"{name} is not UTF-8 text; save it as UTF-8") from None
    except csv.Error as error:
        raise SparkRidgeError(f"{name} is not a table: {error}; look for a quote that is never closed") from None


def _is_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return not _is_numeric(cell) and cell.lower() not in MISSING


def _usual_width(rows: list[Record]) -> int:
    """The commonest width among the rows that hold numbers. Of equally common ones, the earliest."""
    numeric = [row for row in rows if any(map(_is_numeric, row.cells))]
    return Counter(len(row.cells) for row in numeric or rows).most_common(1)[0][0]


def _fitness(rows: list[Record], separator: str) -> float:
    """How well a separator explains the lines: rows of one width, and cells that are numbers."""
    width = _usual_width(rows)
    usual = [row for row in rows if len(row.cells) == width]
    # "1,5;2,5" also splits on commas, but leaves a separator inside a cell that is then no number.
    numeric = np.mean([np.mean([_is_numeric(cell) for cell in row.filled[:50] or row.cells]) for row in usual[-20:]])
    # Blanks also occur inside the cells and titles of other tables, so they must explain the lines better.
    return (width > 1) * len(usual) / len(rows) * (0.01 + numeric) * (0.7 if separator == BLANKS else 1)


def _choose_separator(head: bytes, name: str) -> tuple[str, list[Record]]:
    if declared := re.match(rb'(?:\xef\xbb\xbf)?"?sep=([,;\t|])', head):  # Excel's own hint.
        separator = declared[1].decode()
        return separator, list(records(head, separator, name))[1:]
    present = [separator for separator in SEPARATORS if separator.encode() in head] or [","]
    parsed = [(separator, list(records(head, separator, name))) for separator in present]
    separator, rows = max(parsed, key=lambda pair: _fitness(pair[1], pair[0]) if pair[1] else 0)
    require(rows, f"{name} has no rows")
    if _usual_width(rows) == 1:
        return ",", list(records(head, ",", name))
    return separator, rows


def sniff(
    head: bytes, name: str, header: bool | None = None, label: str | int | None = None
) -> tuple[Dialect, list[Record]]:
    """The dialect, and the data rows of `head`. `header` overrides the judgement of the first row."""
    require(b"\0" not in head, f"{name} is neither Parquet, UTF-8 text nor gzipped text")
    separator, rows = _choose_separator(head, name)
    for row in rows:
        if row.cells[1:] and (row.cells[0].startswith("# ") or (row.cells[0], separator) == ("#", BLANKS)):
            row.cells[:1] = filter(None, [row.cells[0][2:]])  # The header as numpy.savetxt writes it.
    header_row, data = _split_header(rows, name, header, str(LABEL if label is None else label))
    require(data, f"{name} has a header but no rows")

    width = _usual_width(data)
    usual = [row for row in data if len(row.cells) == width]
    used = max(_trimmed_width(row) for row in usual)
    names = [str(i) for i in range(used)]
    if header_row:
        # Empty cells at the end of a header or of every row come from trailing separators.
        count = max(_trimmed_width(header_row), min(used, len(header_row.cells)))
        require(
            used <= count <= width or all(len(row.cells) >= count >= _trimmed_width(row) for row in data[:1]),
            f"{name}, row {header_row.line + 1}: the header has {count} columns, but the rows have {width}",
        )
        names = header_row.cells[:count]
        repeated = [cell for cell, times in Counter(names).items() if cell and times > 1]
        require(not repeated, f"{name}, row {header_row.line + 1}: the header repeats the name {repeated[:1]}")
    dialect = Dialect(
        separator,
        decimal_comma=_has_decimal_commas(data, separator, name),
        names=tuple(names),
        named=header_row is not None,
        padding=max(width - len(names), 0),
        preamble_lines=header_row.end if header_row else data[0].line,
        multiline=any("\n" in cell for row in data for cell in row.cells),
    )
    return dialect, data


def _trimmed_width(row: Record) -> int:
    return max((i + 1 for i, cell in enumerate(row.cells) if cell), default=0)


def _split_header(rows: list[Record], name: str, header: bool | None, known: str) -> tuple[Record | None, list[Record]]:
    """The header, if any, and the rows below it. A row that could be either header or data is asked about."""
    width = _usual_width(rows)
    usual = [row for row in rows if len(row.cells) == width]
    body = usual[len(usual) // 2 :][:20]
    numeric = [i for i in range(width) if sum(_is_numeric(row.cells[i]) - _is_word(row.cells[i]) for row in body) > 0]
    full_width = _trimmed_width(body[0])

    def tally(row: Record) -> tuple[int, int]:
        """The row's numbers and words, in the columns that hold numbers further down."""
        judged = [row.cells[i] for i in numeric] if len(row.cells) == width else row.cells
        return sum(map(_is_numeric, judged)), sum(map(_is_word, judged))

    def is_above_data(index: int) -> bool:
        numbers, words = tally(rows[index])
        if len(rows[index].filled) == 1 < full_width and numbers and rows[index + 1 :]:
            return tally(rows[index + 1])[0] == 0  # A year as the title, above a header.
        return words > 0 and (numbers == 0 or (words >= numbers and _trimmed_width(rows[index]) != full_width))

    start = next((i for i in range(len(rows)) if not is_above_data(i)), len(rows)) if numeric else 0
    captions = [row for row in rows[:start] if len(row.filled) > 1 or width == 1 or not row.cells[0]]
    fitting = [row for row in captions if len(row.cells) == width and _trimmed_width(row) >= full_width]
    if header is False:
        return None, rows[rows.index(fitting[0]) if fitting else start :]
    first = rows[start : start + 1]
    naming = [row for row in captions + first if _is_word(known) and known.casefold() in map(str.casefold, row.cells)]
    found = [row for row in naming if row in fitting][:1] or naming[-1:] or fitting[:1]
    if not found and first and (header or not numeric):
        found = first
    if not found and first:
        _refuse_if_ambiguous(first[0], bool(tally(first[0])[1]), name)
    found = found or captions[-1:]
    return (found[0], rows[rows.index(found[0]) + 1 :]) if found else (None, rows[start:])


def _refuse_if_ambiguous(row: Record, has_words: bool, name: str) -> None:
    advice = "so it may be a header or data. Say which with --header or --no-header"
    for column in [i for i, cell in enumerate(row.cells) if has_words and _is_word(cell)][:1]:
        raise SparkRidgeError(
            f"{name}, row {row.line + 1}, column {column} holds {row.cells[column]!r} among numbers, {advice}"
        )
    counts_up = row.filled[1:] and row.filled == [str(i) for i in range(len(row.filled))]
    require(not counts_up, f"{name}, row {row.line + 1} counts 0, 1, ... as pandas' default names do, {advice}")


def _has_decimal_commas(data: list[Record], separator: str, name: str) -> bool | None:
    """None if a semicolon file's first rows hold only whole numbers."""
    cells = [cell for row in data for cell in row.cells[:200]]
    commas, points = (list(filter(pattern.fullmatch, cells)) for pattern in (_COMMA_NUMBER, _POINT_NUMBER))
    if separator != ";":
        # Here 1,234 may mean thousands, so it takes a cell such as 1,5 to settle the matter.
        return len(commas) > len(points) and not all(map(_THOUSANDS.fullmatch, commas))
    if points and not commas and all(map(_THOUSANDS.fullmatch, points)):
        for column in zip(*(row.cells for row in data), strict=False):
            dotted = [(row, cell) for row, cell in zip(data, column, strict=True) if _THOUSANDS.fullmatch(cell)]
            if dotted and any(cell.isdigit() and len(cell) == 3 for cell in column):
                raise SparkRidgeError(
                    f"{name}, row {dotted[0][0].line + 1}: the point in {dotted[0][1]!r} may mark thousands or "
                    "decimals. Save the file without thousands separators, or with commas between its cells"
                )
    return len(commas) >= len(points) if commas or points else None


def shows_decimal_commas(data: bytes) -> bool:
    return bool(re.search(rb'(?m)(^|;)[ "]*[+-]?\d+,\d+[ "\r]*(;|$)', data))


def check_quotes(data: bytes, dialect: Dialect, name: str, locate: Callable[[int], str]) -> None:
    """A stray quote swallows the rows below it. Real text in a cell has no lines that look like whole rows."""
    for row in records(data, dialect.separator, name):
        for line in (line for cell in row.cells for line in cell.splitlines()[1:]):
            swallowed = line.split(dialect.separator)
            if len(swallowed) == len(dialect.names) + dialect.padding and any(map(_is_numeric, swallowed)):
                raise SparkRidgeError(f"{locate(row.line)} opens a quote that runs on over the rows below it")
