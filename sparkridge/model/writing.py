"""Write rows as text that a spreadsheet won't run, and a model's coefficient table."""

import csv
import io
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from sparkridge.errors import require
from sparkridge.locations import PathLike, shown
from sparkridge.model.linear import Model
from sparkridge.outputs import atomic, suffix_of
from sparkridge.readers.numerals import NUMBER


def _inert(text: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe marks it as text."""
    runs = pc.and_not(pc.match_substring_regex(text, r"^[=+\-@\t\r]"), pc.match_substring_regex(text, f"^{NUMBER}$"))
    return pc.if_else(runs, pc.replace_substring_regex(text, r"(?s)^(.)", r"'\1"), text)


def as_text(separator: str, columns_by_name: dict[str, Any]) -> bytes:
    rows = pa.table(columns_by_name)
    for column in rows.schema:
        require(
            not pa.types.is_nested(column.type), f"column {column.name!r} holds {column.type}: write a .parquet file"
        )
    columns = [_inert(column) if column.type == pa.string() else column for column in rows.columns]
    if len(columns) == 1 and columns[0].null_count:  # A bare empty line would be skipped by most readers.
        return "".join('""\n' if value is None else f"{value!r}\n" for value in columns[0].to_pylist()).encode()
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
    pyarrow.csv.write_csv(pa.table(columns, rows.column_names), sink, options)
    return bytes(sink.getvalue())


def write_table(model: Model, path: PathLike) -> None:
    """The coefficient table, as .csv, .tsv or .parquet."""
    terms, separator = model.terms(), separator_of(path)
    columns = {"term": pa.array(terms.names)} | {
        name: pa.array(values, from_pandas=True) for name, values in terms.columns.items()
    }
    with atomic(path) as scratch:
        if separator:
            scratch.write_bytes(header(list(columns), separator) + as_text(separator, columns))
        else:
            pyarrow.parquet.write_table(pa.table(columns), scratch)


def separator_of(path: PathLike) -> str | None:
    suffix = suffix_of(path)
    is_known = suffix in ("", ".csv", ".txt", ".tsv", ".parquet")
    require(is_known, f"cannot write {shown(path)}: tables go to .csv, .tsv or .parquet")
    return {".parquet": None, ".tsv": "\t"}.get(suffix, ",")


def header(names: list[str], separator: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerow(_inert(pa.array(names)).to_pylist())
    return text.getvalue().encode()
