"""CSV, TSV and whitespace tables."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkridge.errors import SparkRidgeError, require
from sparkridge.numerics.subsets import Mask
from sparkridge.options import Name, Reading
from sparkridge.readers import cells, numerals, records
from sparkridge.readers.dialect import ROW_NAMES, Dialect, Record, sniff
from sparkridge.readers.filesystems import File
from sparkridge.readers.parts import Alignment
from sparkridge.readers.records import Records
from sparkridge.readers.table import Chunk, Column, Layout, folded
from sparkridge.readers.text import LocateLine, TextFormat, count_lines, first_lines, not_text


@dataclass(frozen=True)
class Delimited(TextFormat):
    dialect: Dialect
    reading: Reading
    label: Name | None
    name: str  # Of the file.

    @cached_property
    def names(self) -> list[str]:
        return [name or str(i) for i, name in enumerate(self.dialect.names)]

    def columns(self, rows: Sequence[Record]) -> list[Column]:
        """What each column holds in the first rows. A column with neither a name nor any value is left out."""
        full = [row for row in rows if len(row.cells) >= len(self.names)]
        text = pa.array([cell for row in full for cell in row.cells[: len(self.names)]], pa.string())
        columns = cells.describe_text(self.names, text, lambda row: f"{self.name}, row {full[row].line + 1}")
        origins: dict[str, Any] = {"": "unnamed", ROW_NAMES: "index"}
        return [
            column._replace(origin=origins.get(name, "file"))
            for name, column in zip(self.dialect.names, columns, strict=True)
            if name or column.kind != "empty"
        ]

    def row_end(self, window: bytes) -> int | None:
        return records.row_end(window, self.dialect.separator)

    def for_part(self, start: bytes, file: File) -> tuple[TextFormat, int]:
        """Parts may repeat the first one's header, order their columns differently, or have no header."""
        dialect = self.dialect
        if not start.startswith(dialect.preamble):
            head = first_lines(start)
            if self._is_only_a_header(head):
                return self, len(head)
            own, _ = sniff(
                checked_text(head, file.name, self.reading), file.name, replace(self.reading, header=None), self.label
            )
            dialect = own if own.named else own._replace(names=dialect.names)
        return replace(self, dialect=dialect, name=file.name), len(dialect.preamble)

    def _is_only_a_header(self, head: bytes) -> bool:
        lines = head.decode(errors="replace").strip().splitlines()
        names = {folded(cell.strip('" ')) for line in lines[-1:] for cell in line.split(self.dialect.separator)}
        return len(lines) <= count_lines(self.dialect.preamble) and names <= set(map(folded, self.names))

    def count_rows(self, data: bytes) -> int:
        if b'"' not in data and not self._may_hold_empty_rows(data):
            return count_lines(data)
        return int(self._table(data, {self.names[0]: pa.string()}, False, lambda _: self.name).num_rows)

    def parse(self, data: bytes, layout: Layout, file: File, locate: LocateLine) -> Chunk:
        aligned = Alignment(layout, self.names, file, aside={ROW_NAMES, *set(self.names) - set(self.dialect.names)})
        decimal, as_text = layout.marks.decimal, {*layout.as_written, layout.classes and layout.label}
        number = pa.float64() if decimal or b"." not in data else pa.string()
        types = {own: pa.string() if name in as_text else number for name, own in aligned.wanted.items()}
        # Where gaps are expected, skipping a row of them would shift every later prediction.
        gaps = layout.scoring and layout.missing != "error"
        table = self._table(data, types or {self.names[0]: pa.string()}, gaps, locate, decimal or ".")

        def locate_row(row: int) -> str:
            found = Records.of(self.dialect.tidied(data), self.dialect.separator)
            return locate(int(found.lines[:-1][self._are_rows(found, gaps)][row]))

        return aligned.chunk(table, locate_row)

    def _table(self, data: bytes, types: dict[str, Any], gaps: bool, locate: LocateLine, decimal: str = ".") -> Any:
        """Clean data takes one parse, and odd cells a second. Empty, uneven or multi-line rows go cell by cell."""
        dialect, as_text = self.dialect, dict.fromkeys(types, pa.string())
        even = data = dialect.tidied(data)
        if dialect.padding:
            padding = dialect.separator.encode() * dialect.padding
            even = data.replace(padding + b"\r", b"\r").replace(padding + b"\n", b"\n")
        for attempt in (types, as_text):
            with suppress(pa.ArrowInvalid):
                converting = {"column_types": attempt, "include_columns": list(types), "null_values": numerals.NULLS}
                one_column = not self.names[1:]
                table = records.read_table(
                    even, self.names, dialect.separator, one_column, decimal_point=decimal, **converting
                )
                spans_lines = b'"' in data and table.num_rows < count_lines(data)
                if not spans_lines and not (_has_blank_row(table.columns) and self._may_hold_empty_rows(data)):
                    return table
                break
        return self._cell_by_cell(checked_text(data, self.name, self.reading), types, gaps, locate)

    def _may_hold_empty_rows(self, data: bytes) -> bool:
        blank = rb'[ \t"%b]*+(?:[\r\n]|(?<![\r\n])\Z)' % re.escape(self.dialect.separator.encode())
        starts = [rb"\n", *[rb"\r(?!\n)"] * (b"\r" in data)]
        return bool(re.match(blank, data) or any(re.search(start + blank, data) for start in starts))

    def _are_rows(self, found: Records, gaps: bool) -> Mask:
        """In a table of one column, a blank line is a gap."""
        return (found.filled_widths() > 0) | (gaps & (found.widths >= len(self.names))) | (len(self.names) == 1)

    def _cell_by_cell(self, data: bytes, names: Iterable[str], gaps: bool, locate: LocateLine) -> Any:
        found, width = Records.of(data, self.dialect.separator), len(self.names)
        self._refuse_stray_quotes(found, locate)
        rows = self._are_rows(found, gaps)
        for row in np.flatnonzero(rows & ((found.widths < width) | (found.filled_widths() > width)))[:1]:
            count = found.widths[row]
            column = f"column {self.names[count]!r} is absent" if count < width else "a column is extra"
            raise SparkRidgeError(f"{locate(int(found.lines[row]))} has {count} cells instead of {width}: {column}")
        places = {name: i for i, name in enumerate(self.names)}
        return pa.table({name: found.column(places[name], rows) for name in names})

    def _refuse_stray_quotes(self, found: Records, locate: LocateLine) -> None:
        """A stray quote swallows the rows below it. Real text in a cell has no lines that look like whole rows."""
        if found.is_open:
            raise SparkRidgeError(f"{locate(int(found.lines[-1]))} opens a quote that is never closed")
        separator, width = self.dialect.separator, len(self.names) + self.dialect.padding
        several_lines = np.flatnonzero(numerals.matches(found.cells, r"(?s:.*[\r\n].*)"))
        if not len(several_lines):
            return
        places = found.starts[found.widths == width][:20, None] + np.arange(width)
        numeric = 2 * numerals.are_numerals(found.cells.take(places.ravel())).reshape(places.shape).sum(0) > len(places)
        for cell in several_lines if numeric.any() else ():
            for line in found.cells[cell].as_py().splitlines()[1:]:
                parts = line.split(separator)
                if len(parts) == width and numerals.are_numerals(pa.array(parts))[numeric].all():
                    row = int(found.lines[np.searchsorted(found.starts, cell, side="right") - 1])
                    raise SparkRidgeError(f"{locate(row)} opens a quote that runs on over the rows below it")


def _has_blank_row(columns: Sequence[Any]) -> bool:
    if any(column.type == pa.float64() and not column.null_count for column in columns):
        return False
    blank = (
        column.is_null() if column.type == pa.float64() else pc.equal(pc.utf8_trim_whitespace(column), "")
        for column in columns
    )
    return bool(pc.any(reduce(pc.and_, blank)).as_py())


def checked_text(data: bytes, name: str, reading: Reading) -> bytes:
    binary = 8 * data.count(b"\0") > len(data)  # A few are padding from a fixed-width export.
    with suppress(UnicodeDecodeError):
        data.decode()
        if not binary:
            return data
    raise not_text(name, reading.encoding, b"\0" in data)


def open_delimited(head: bytes, name: str, reading: Reading, label: Name | None) -> tuple[Delimited, list[Column]]:
    dialect, rows = sniff(checked_text(head, name, reading), name, reading, label)
    require(rows, f"{name} has a header but no rows")
    text_format = Delimited(dialect, reading, label, name)
    return text_format, text_format.columns(rows)
