"""JSON lines: an object for each row. A key that a row lacks is a gap."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from sparkridge.errors import SparkRidgeError, require
from sparkridge.readers.filesystems import File
from sparkridge.readers.parts import Alignment
from sparkridge.readers.table import Chunk, Layout, folded
from sparkridge.readers.text import LocateLine, TextFormat


def is_json(head: bytes) -> bool:
    """Also if the objects start below a title, which is then named as the fault."""
    objects = (line for line in head.split(b"\n", 10)[:10] if line.startswith(b'{"'))
    return bool(re.match(rb'\s*(\[\s*)?\{\s*["}]', head)) or any(map(_is_object, objects))


def _is_object(line: bytes) -> bool:
    with suppress(ValueError):
        return isinstance(json.loads(line), dict)
    return False


def _row_lines(data: bytes) -> list[int]:
    return [number for number, line in enumerate(data.splitlines()) if line and not line.isspace()]


def _parsed(data: bytes, text_keys: list[str]) -> Any:
    return pyarrow.json.read_json(
        pa.py_buffer(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(explicit_schema=pa.schema(dict.fromkeys(text_keys, pa.string()))),
    )


def _first_fault(data: bytes, cause: str, locate: LocateLine) -> SparkRidgeError:
    lines, numbers = data.splitlines(), _row_lines(data)
    for number in numbers:
        if not _is_object(lines[number]):
            return SparkRidgeError(f"{locate(number)} is not a whole JSON object; save one on each line")
    cause, _, row = cause.partition(" in row ")
    return SparkRidgeError(f"{locate(numbers[int(row)]) if row.isdigit() else locate(0) + ' or later'}: {cause}")


def read_objects(data: bytes, text_keys: list[str], locate: LocateLine) -> Any:
    """`text_keys` keeps Arrow from taking some pieces' strings for timestamps."""
    if not (count := len(_row_lines(data))):
        return pa.table({})
    if b"NaN" in data or b"Infinity" in data:  # As Python writes them.
        data = re.sub(rb'("(?:[^"\\]|\\.)*+")|NaN|-?Infinity', lambda found: found[1] or b"null", data)
    try:
        table = _parsed(data, text_keys)
    except pa.ArrowInvalid as error:
        raise _first_fault(data, str(error), locate) from None
    if table.num_rows != count:
        raise _first_fault(data, "the lines are not its rows", locate)
    for one, other in (
        combinations(table.column_names, 2) if len(set(map(folded, table.column_names))) < table.num_columns else ()
    ):
        together = pc.any(pc.and_(table[one].is_valid(), table[other].is_valid())).as_py()
        require(
            folded(one) != folded(other) or together, f"{locate(0)} or later: one key is spelled {one!r} and {other!r}"
        )
    return table


def _require_exact(table: Any, names: list[str], locate: LocateLine) -> None:
    """Arrow reads a whole number past 64 bits as a double, which would merge ids."""
    for name in names:
        if (
            table[name].type == pa.float64()
            and (row := pc.index(pc.greater(pc.abs(table[name]), 2.0**62), True).as_py()) >= 0
        ):
            raise SparkRidgeError(
                f"{locate(row)}, column {name!r} holds a number too long to keep exactly; put it in quotes"
            )


@dataclass(frozen=True)
class JsonLines(TextFormat):
    text_keys: list[str]

    def count_rows(self, data: bytes) -> int:
        return len(_row_lines(data))

    def parse(self, data: bytes, layout: Layout, file: File, locate: LocateLine) -> Chunk:
        table = read_objects(data, self.text_keys, locate)
        with_gaps = replace(file, constants=dict.fromkeys(layout.names, pa.scalar(None)) | dict(file.constants))
        aligned = Alignment(layout, table.column_names, with_gaps)
        chunk = aligned.chunk(table, lambda row: locate(_row_lines(data)[row]))
        as_written = [*layout.categorical, *layout.carry * bool(layout.features)]
        _require_exact(table, [aligned.wanted[name] for name in as_written if name in aligned.wanted], chunk.locate)
        return chunk
