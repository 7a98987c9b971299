"""Stream a model's predictions to a file, in input order."""

import csv
import io
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from sparkridge.errors import require
from sparkridge.model.linear import Model
from sparkridge.model.scoring import block_scores, metrics
from sparkridge.numerics.block import Block
from sparkridge.numerics.losses import LOSSES
from sparkridge.numerics.scores import Scores
from sparkridge.outputs import PathLike, atomic
from sparkridge.readers.cells import NUMBER
from sparkridge.readers.table import PREDICTION
from sparkridge.runtime.dataset import Dataset


class _Predicted(NamedTuple):
    rows: Any  # An Arrow table, or its lines of text.
    length: int
    empty: int
    filled: int
    scores: Scores


def _predict(model: Model, separator: str | None, block: Block) -> _Predicted:
    margins = model.margins(block)
    predictions = LOSSES[model.loss].prediction(margins)
    gaps = np.isnan(predictions)
    rows = pa.table(block.carried | {PREDICTION: pa.array(predictions, mask=gaps)})
    rows = _as_text(rows, separator) if separator else rows
    return _Predicted(rows, len(block), int(gaps.sum()), block.filled, block_scores(model, block, margins))


def _inert(text: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe marks it as text."""
    runs = pc.and_not(pc.match_substring_regex(text, r"^[=+\-@\t\r]"), pc.match_substring_regex(text, f"^{NUMBER}$"))
    return pc.if_else(runs, pc.replace_substring_regex(text, r"(?s)^(.)", r"'\1"), text)


def _as_text(rows: Any, separator: str) -> bytes:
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
    suffix = Path(path).suffix.lower()
    require(
        suffix in ("", ".csv", ".txt", ".tsv", ".parquet"),
        f"cannot write {path}: predictions go to .csv, .tsv or .parquet",
    )
    separator = {".parquet": None, ".tsv": "\t"}.get(suffix, ",")
    counts, scores, writer = np.zeros(3, int), Scores(), None
    with atomic(path) as scratch, scratch.open("wb") as file, ExitStack() as stack:
        if separator:
            file.write(_header(names, separator))
        for part in dataset.stream(partial(_predict, model, separator)):
            counts, scores = counts + part[1:4], scores + part.scores
            if separator:
                file.write(part.rows)
                continue
            writer = writer or stack.enter_context(
                pyarrow.parquet.ParquetWriter(file, part.rows.schema, use_dictionary=False)
            )
            writer.write_table(part.rows.cast(writer.schema))
        require(counts[0], f"{dataset.table.name} has no rows")
    summary = dict(zip(("rows", "empty_predictions", "filled_cells"), counts.tolist(), strict=True))
    return summary | {"metrics": metrics(model, scores) if scores.weight else None}


def _header(names: list[str], separator: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerow(_inert(pa.array(names)).to_pylist())
    return text.getvalue().encode()
