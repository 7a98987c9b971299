"""CSV, TSV and whitespace tables, parsed by Arrow."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from sparkridge.errors import SparkRidgeError, require
from sparkridge.readers import cells
from sparkridge.readers.dialect import (
    BLANKS,
    Dialect,
    Record,
    check_quotes,
    records,
    shows_decimal_commas,
    single_spaced,
    sniff,
)
from sparkridge.readers.lines import LocateLine, count_lines, read_head, text_splits
from sparkridge.readers.roles import Name, require_columns
from sparkridge.readers.table import Chunk, Column, Layout, Split, Table

_NULLS = [spelling for word in cells.MISSING for spelling in {word, word.upper()}]


@dataclass(frozen=True)
class Delimited:
    dialect: Dialect
    name: str
    keeps_empty_cells: bool = False  # Whether a row of nothing but separators is a row.

    @property
    def names(self) -> list[str]:
        return [name or str(i) for i, name in enumerate(self.dialect.names)]

    def columns(self, rows: Sequence[Record]) -> list[Column]:
        """What each column holds in the first rows. A column with neither a name nor any value is left out."""
        full = [row for row in rows if len(row.cells) >= len(self.names)] or [Record(0, [""] * len(self.names))]
        columns = []
        for i, name in enumerate(self.names):
            sample = [row.cells[i] for row in full]
            if self.dialect.names[i]:
                place = lambda row: f"{self.name}, row {full[row].line + 1}"  # noqa: E731
                columns.append(
                    cells.describe(name, pa.array(sample), place, bool(self.dialect.decimal_comma), typed=False)
                )
            elif any(sample):
                columns.append(Column(name, "index"))
        return columns

    def count_rows(self, data: bytes) -> int:
        if b'"' in data:
            return self._table(data, {self.names[0]: pa.string()}, str).num_rows
        data = self._without_empty_rows(data)
        return count_lines(data)

    def parse(self, data: bytes, layout: Layout, locate: LocateLine) -> Chunk:
        decimal_comma = shows_decimal_commas(data) if self.dialect.decimal_comma is None else self.dialect.decimal_comma
        # Where gaps are expected, skipping a row of them would shift every later prediction.
        keep = layout.scoring and layout.missing != "error"
        return Delimited(self.dialect._replace(decimal_comma=decimal_comma), self.name, keep)._chunk(
            data, layout, locate
        )

    def _chunk(self, data: bytes, layout: Layout, locate: LocateLine) -> Chunk:
        require_columns(layout, self.names, self.name)
        text = dict.fromkeys([*layout.categorical, *layout.carry], pa.string())
        table = self._table(data, dict.fromkeys(layout.numeric_names, pa.float64()) | text, locate)
        if b'"' in data and table.num_rows < count_lines(data):
            check_quotes(data, self.dialect, self.name, locate)

        def locate_row(row: int) -> str:
            return locate(next(islice(self._records(data), row, None)).line)

        columns = dict(zip(table.column_names, table.columns, strict=True))
        return Chunk(columns, table.num_rows, locate_row, bool(self.dialect.decimal_comma))

    def _records(self, data: bytes) -> Iterator[Record]:
        return records(data, self.dialect.separator, self.name, self.keeps_empty_cells)

    def _table(self, data: bytes, types: dict[str, Any], locate: LocateLine) -> Any:
        """Clean data takes one parse. Only a piece with empty rows, odd cells or uneven rows takes more."""
        separator, padding = self.dialect.separator.encode(), self.dialect.padding
        tidy = single_spaced(data) if self.dialect.separator == BLANKS else data
        if padding:
            tidy = (tidy.replace(b"\r\n", b"\n") + b"\n").replace(separator * padding + b"\n", b"\n")
        try:
            table = self._read(tidy, types)
            if any(column.type == pa.float64() and not column.null_count for column in table.columns):
                return table  # An empty row would have left a null.
            filled = self._without_empty_rows(tidy)
            return table if len(filled) == len(tidy) else self._read(filled, types)
        except pa.ArrowInvalid:
            as_text = dict.fromkeys(types, pa.string())
        try:
            return self._read(self._without_empty_rows(tidy), as_text)
        except pa.ArrowInvalid:
            return self._read(self._evened(data, locate), as_text)

    def _read(self, data: bytes, types: dict[str, Any]) -> Any:
        decimal_point = "," if self.dialect.decimal_comma else "."
        return pyarrow.csv.read_csv(
            pa.py_buffer(data or b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=self.names),
            pyarrow.csv.ParseOptions(delimiter=self.dialect.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=_NULLS, decimal_point=decimal_point
            ),
        )

    def _without_empty_rows(self, data: bytes) -> bytes:
        separator = re.escape(self.dialect.separator.encode())
        empty = rb"[ \r]*+" if self.keeps_empty_cells or not self.names[1:] else rb'(?:[ \t\r%b]|"")*+' % separator
        data = re.sub(rb"\n%b(?=\n|\Z)(?<!\n\Z)" % empty, b"", data)
        first = re.match(rb"%b(\n|\Z)" % empty, data)
        return data[first.end() :] if first else data

    def _evened(self, data: bytes, locate: LocateLine) -> bytes:
        """Rewrite the rows without their trailing separators, and refuse one of another width."""
        width, text = len(self.names), io.StringIO()
        writer = csv.writer(text, delimiter=self.dialect.separator)
        for line, row, _ in self._records(data):
            if len(row) < width or any(row[width:]):
                column = f"column {self.names[len(row)]!r} is absent" if len(row) < width else "a column is extra"
                raise SparkRidgeError(f"{locate(line)} has {len(row)} cells instead of {width}: {column}")
            writer.writerow(row[:width])
        return text.getvalue().encode()


def preamble_of(head: bytes, dialect: Dialect) -> bytes:
    return b"".join(head.splitlines(keepends=True)[: dialect.preamble_lines])


def open_delimited(name: str, paths: Sequence[Path], header: bool | None, label: Name | None) -> Table:
    """Parts may repeat the first one's header, order their columns differently, or have no header."""
    heads = ((path, read_head(path)) for path in paths)
    # Spark writes a part with nothing but the header for an empty partition.
    first, head = next(((path, head) for path, head in heads if b"\n" in head.strip()), (paths[0], read_head(paths[0])))
    require(
        b"\n" in head or b"\r" not in head.strip(), f"{first} ends its lines with CR alone; save it with LF or CRLF"
    )
    dialect, rows = sniff(head, str(first), header, label)
    preamble = preamble_of(head, dialect)
    splits: list[Split] = []
    for path in paths:
        own, start = dialect, len(preamble)
        if preamble and read_head(path, dialect.preamble_lines) != preamble:
            other_head = read_head(path)
            if [row.cells for row in records(other_head, dialect.separator, str(path))] in ([], [list(dialect.names)]):
                continue
            own, _ = sniff(other_head, str(path), None, label)
            own, start = own if own.named else own._replace(names=dialect.names), len(preamble_of(other_head, own))
        splits += text_splits(path, Delimited(own, str(path)), start, own.multiline)
    return Table(name, Delimited(dialect, str(first)).columns(rows), splits, dialect.named)
