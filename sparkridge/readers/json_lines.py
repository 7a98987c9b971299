"""JSON lines: an object for each row. A key that a row lacks is a gap."""

import re
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.json

from sparkridge.errors import SparkRidgeError, require
from sparkridge.readers.parts import Alignment
from sparkridge.readers.storage import File
from sparkridge.readers.table import Chunk, Layout
from sparkridge.readers.text import LocateLine, TextFormat


def is_json(head: bytes) -> bool:
    return bool(re.match(rb'\s*(\[\s*)?\{\s*["}]', head))


def _row_lines(data: bytes) -> list[int]:
    return [number for number, line in enumerate(data.splitlines()) if line and not line.isspace()]


def read_objects(data: bytes, text_keys: list[str], locate: LocateLine) -> Any:
    """`text_keys` keeps Arrow from taking some pieces' strings for timestamps."""
    lines = _row_lines(data)
    if not lines:
        return pa.table({})
    whole = data.splitlines()[lines[0]].strip()
    require(whole[:1] + whole[-1:] == b"{}", f"{locate(lines[0])} is not a whole JSON object; save one on each line")
    try:
        table = pyarrow.json.read_json(
            pa.py_buffer(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=pa.schema(dict.fromkeys(text_keys, pa.string()))),
        )
    except pa.ArrowInvalid as error:
        cause, _, row = str(error).partition(" in row ")
        place = locate(lines[int(row)]) if row.isdigit() and int(row) < len(lines) else f"{locate(0)} or later"
        raise SparkRidgeError(f"{place}: {cause}") from None
    require(table.num_rows == len(lines), f"{locate(0)} or later: each line must hold one whole JSON object")
    return table


@dataclass(frozen=True)
class JsonLines(TextFormat):
    text_keys: list[str]

    def count_rows(self, data: bytes) -> int:
        return len(_row_lines(data))

    def parse(self, data: bytes, layout: Layout, file: File, locate: LocateLine) -> Chunk:
        table = read_objects(data, self.text_keys, locate)
        with_gaps = replace(file, constants=dict.fromkeys(layout.names, pa.scalar(None)) | dict(file.constants))
        return Alignment(layout, table.column_names, with_gaps).chunk(table, lambda row: locate(_row_lines(data)[row]))
