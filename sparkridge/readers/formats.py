"""From a listing to a Table. The format is told by the content, never by the name."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from sparkridge.errors import SparkRidgeError, require
from sparkridge.options import Name, Reading
from sparkridge.readers import cells, libsvm
from sparkridge.readers.columnar import OrcSplit, ParquetSplit
from sparkridge.readers.delimited import open_delimited
from sparkridge.readers.filesystems import File
from sparkridge.readers.json_lines import JsonLines, is_json, read_objects
from sparkridge.readers.listing import Listing
from sparkridge.readers.memory import describe_columns
from sparkridge.readers.table import Column, Table, from_row
from sparkridge.readers.text import HEAD_BYTES, TextFormat, count_lines, is_packed, read_head, text_splits, unpacked

_COLUMNAR: dict[bytes, Any] = {b"PAR1": ParquetSplit, b"ORC": OrcSplit}
# How a sequence file written by saveAsPickleFile starts.
_PICKLES = rb'SEQ.!org.apache.hadoop.io.NullWritable"org.apache.hadoop.io.BytesWritable'
_NUMBER_BELOW_TOP = re.compile(rb"\A[^\r\n]*+[\r\n](?s:.*?)(?<!\w)\d")
JSON_SAMPLE_LINES = 2000  # More than other formats need, since a row may leave keys out.


class HoldsPickles(SparkRidgeError):
    """Only Spark reads these, and only if they are trusted."""


def open_files(listing: Listing, name: str, reading: Reading, label: Name | None = None) -> Table:
    files = listing.files
    with unpacked(files[0]) as stream:
        start = stream.read(HEAD_BYTES)
    if re.match(_PICKLES, start, re.DOTALL):
        raise HoldsPickles(f"{name} holds pickles, which run code when read. If you trust it, pass sc.pickleFile(path)")
    require(start[257:262] != b"ustar", f"{files[0].name} is a tar archive; unpack it")
    kinds = [kind for magic, kind in _COLUMNAR.items() if start.startswith(magic) and b"\0" in start]
    table = _open_columnar(kinds[0], files, name) if kinds else _open_text(files, name, reading, label)
    return replace(table, columns=_with_constants(table, listing))


def _open_columnar(kind: Any, files: Sequence[File], name: str) -> Table:
    require(not is_packed(files[0]), f"{files[0].name} is a Parquet or ORC file inside an archive; unpack it")
    wholes = [kind(file, file.size) for file in files]
    for whole in wholes:
        if len(sample := whole.first_rows()):
            return Table(name, describe_columns(sample, whole.file.name), [cut for one in wholes for cut in one.cut()])
    raise SparkRidgeError(f"{name} has no rows")


def _telling_head(files: Sequence[File], encoding: str) -> tuple[File, bytes]:
    """The first part with rows. For an empty partition, Spark writes one with nothing but the header."""
    first, head = files[0], b""
    for file in files:
        found = read_head(file, encoding)
        if _NUMBER_BELOW_TOP.search(found.strip()):
            return file, found
        if min(count_lines(found.strip()), 2) > count_lines(head.strip()):
            first, head = file, found
    return first, head


def _open_text(files: Sequence[File], name: str, reading: Reading, label: Name | None) -> Table:
    first, head = _telling_head(files, reading.encoding)
    require(head.strip(), f"{name} has no rows")
    text_format: TextFormat
    if is_json(head):
        text_format, table = _open_json(files, name, reading.encoding)
    elif not reading.separator and libsvm.is_libsvm(head):
        text_format, table = libsvm.LibSvm(), Table(name, libsvm.COLUMNS)
    else:
        text_format, columns = open_delimited(head, first.name, reading, label)
        table = Table(name, columns, named=text_format.dialect.named, separator=text_format.dialect.separator)
    splits = [split for file in files for split in text_splits(file, text_format, reading.encoding)]
    return replace(table, splits=splits, packed=is_packed(first))


def _open_json(files: Sequence[File], name: str, encoding: str) -> tuple[TextFormat, Table]:
    head = b""
    for file in files[:100]:
        head += read_head(file, encoding, JSON_SAMPLE_LINES).rstrip() + b"\n"
        if len(head) > HEAD_BYTES:
            break
    sample = read_objects(head, [], from_row(name, 0))
    text_keys = [
        field.name for field in sample.schema if field.type == pa.string() or pa.types.is_timestamp(field.type)
    ]
    sample = read_objects(head, text_keys, from_row(name, 0)).select(sample.column_names)
    return JsonLines(text_keys), Table(name, describe_columns(sample, name))


def _with_constants(table: Table, listing: Listing) -> list[Column]:
    """Add the columns that the files' folders, or a log, know of."""
    columns = {column.name: column for column in table.columns}
    for key in listing.files[0].constants:
        if not table.get(key):
            values = [file.constants[key] for file in listing.files]
            column = cells.describe(key, pa.array(values, values[0].type), lambda row: listing.files[row].name)
            columns[key] = column._replace(origin="file" if listing.order else "folder")
    return [columns[name] for name in listing.order if name in columns] or list(columns.values())
