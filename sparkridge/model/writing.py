"""Write a model's predictions, streamed in input order, or its coefficient table."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from sparkridge.errors import SparkRidgeError, require
from sparkridge.locations import PathLike, shown
from sparkridge.model.applying import warn_of_unseen
from sparkridge.model.carried import converters
from sparkridge.model.evaluation import metrics
from sparkridge.model.linear import Model
from sparkridge.numerics.block import Block
from sparkridge.numerics.merging import Additive, Keyed
from sparkridge.numerics.scores import Scores
from sparkridge.outputs import atomic, suffix_of
from sparkridge.readers.cells import plain
from sparkridge.readers.numerals import NUMBER
from sparkridge.readers.table import PREDICTION
from sparkridge.runtime.dataset import Dataset


@dataclass
class _Counts(Additive):
    rows: int = 0
    empty_predictions: int = 0
    infinite_predictions: int = 0
    filled_cells: int = 0
    scores: Scores = field(default_factory=Scores)
    unseen: Keyed = field(default_factory=Keyed)


def _predict(model: Model, finish: Callable[[Any], Any], blocks: Iterator[Block]) -> Iterator[Any]:
    """Each block's rows, ready to be written, and then the counts of them all."""
    counts = _Counts()
    for block in blocks:
        linear = model.linear_part(block)
        predictions, scores = model.predictions(block, linear), model.scores(block, linear)
        gaps = np.isnan(predictions)
        counts += _Counts(
            len(block), int(gaps.sum()), int(np.isinf(predictions).sum()), block.filled, scores, Keyed(block.unseen)
        )
        yield finish(
            {name: plain(values) for name, values in block.carried.items()}
            | {PREDICTION: pa.array(predictions, mask=gaps)}
        )
    yield counts


def _as_table(converters: dict[str, Any], columns: dict[str, Any]) -> Any:
    return pa.table(columns | {name: convert(columns[name]) for name, convert in converters.items()})


def _inert(text: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe marks it as text."""
    runs = pc.and_not(pc.match_substring_regex(text, r"^[=+\-@\t\r]"), pc.match_substring_regex(text, f"^{NUMBER}$"))
    return pc.if_else(runs, pc.replace_substring_regex(text, r"(?s)^(.)", r"'\1"), text)


def _as_text(separator: str, columns_by_name: dict[str, Any]) -> bytes:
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


def write_predictions(model: Model, dataset: Dataset, path: PathLike) -> dict[str, Any]:
    """Stream predictions to a .csv, .tsv or .parquet file. Returns counts, and metrics if there are labels."""
    names = [*dataset.layout.carry, PREDICTION]
    require(PREDICTION not in names[:-1], f"a column called {PREDICTION} can't be carried through")
    separator = _separator(path)
    finish = partial(_as_text, separator) if separator else partial(_as_table, converters(dataset))
    counts, writer = _Counts(), None
    with atomic(path) as scratch, scratch.open("wb") as file, ExitStack() as stack:
        if separator:
            file.write(_header(names, separator))
        for part in dataset.stream(partial(_predict, model, finish)):
            if isinstance(part, _Counts):
                counts += part
            elif separator:
                file.write(part)
            else:
                writer = writer or stack.enter_context(_parquet_writer(file, part.schema))
                writer.write_table(part)
        require(counts.rows, f"{dataset.table.name} has no rows")
    warn_of_unseen(counts.unseen)
    scores = (report := vars(counts)).pop("scores")
    report["unseen"] = {name: found.rows for name, found in counts.unseen.items()}
    return report | {"metrics": metrics(model, scores) if scores.weight else None}


def write_table(model: Model, path: PathLike) -> None:
    """The coefficient table, as .csv, .tsv or .parquet."""
    terms, separator = model.terms(), _separator(path)
    columns = {"term": pa.array(terms.names)} | {
        name: pa.array(values, from_pandas=True) for name, values in terms.columns.items()
    }
    with atomic(path) as scratch:
        if separator:
            scratch.write_bytes(_header(list(columns), separator) + _as_text(separator, columns))
        else:
            pyarrow.parquet.write_table(pa.table(columns), scratch)


def _separator(path: PathLike) -> str | None:
    suffix = suffix_of(path)
    is_known = suffix in ("", ".csv", ".txt", ".tsv", ".parquet")
    require(is_known, f"cannot write {shown(path)}: tables go to .csv, .tsv or .parquet")
    return {".parquet": None, ".tsv": "\t"}.get(suffix, ",")


def _parquet_writer(file: Any, schema: Any) -> Any:
    try:
        return pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=False)
    except pa.ArrowNotImplementedError as error:
        raise SparkRidgeError(f"Parquet can't hold a carried column: {error}") from None


def _header(names: list[str], separator: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerow(_inert(pa.array(names)).to_pylist())
    return text.getvalue().encode()
