"""Write a model's predictions in input order: streamed to one file, or by the tasks to a folder of parts."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from sparkridge.errors import SparkRidgeError, require
from sparkridge.locations import PathLike
from sparkridge.model.applying import warn_of_unseen
from sparkridge.model.carried import converters
from sparkridge.model.evaluation import metrics
from sparkridge.model.linear import Model
from sparkridge.model.writing import as_text, header, separator_of
from sparkridge.numerics.block import Block
from sparkridge.numerics.merging import Additive, Keyed
from sparkridge.numerics.scores import Scores
from sparkridge.output_folder import Staging, staged
from sparkridge.outputs import atomic, names_a_folder
from sparkridge.readers.cells import plain
from sparkridge.readers.table import PREDICTION
from sparkridge.runtime.dataset import Dataset

ROW_GROUP_BYTES = 2**23
Finish = Callable[[dict[str, Any]], Any]  # From a block's columns to what is written.


@dataclass
class _Counts(Additive):
    rows: int = 0
    empty_predictions: int = 0
    infinite_predictions: int = 0
    filled_cells: int = 0
    scores: Scores = field(default_factory=Scores)
    unseen: Keyed = field(default_factory=Keyed)
    parts: list[tuple[int, str]] = field(default_factory=list)  # Each one's first position, and its path.


def _predict(model: Model, finish: Finish, blocks: Iterable[Block]) -> Iterator[Any]:
    """Each block's rows, ready to be written, and then the counts of them all."""
    counts = _Counts()
    for block in blocks:
        linear = model.linear_part(block)
        predictions, scores = model.predictions(block, linear), model.scores(block, linear)
        gaps, infinite = np.isnan(predictions), int(np.isinf(predictions).sum())
        counts += _Counts(len(block), int(gaps.sum()), infinite, block.filled, scores, Keyed(block.unseen))
        carried = {name: plain(values) for name, values in block.carried.items()}
        yield finish(carried | {PREDICTION: pa.array(predictions, mask=gaps if gaps.any() else None)})
    yield counts


def _as_table(converters: dict[str, Any], columns: dict[str, Any]) -> Any:
    return pa.table(columns | {name: convert(columns[name]) for name, convert in converters.items()})


def _write_all(write: Callable[[Any], Any], results: Iterable[Any]) -> _Counts:
    counts = _Counts()
    for result in results:
        if isinstance(result, _Counts):
            counts += result
        else:
            write(result)
    return counts


@contextmanager
def _in_row_groups(file: Any) -> Iterator[Callable[[Any], None]]:
    """Yield a function that adds a table to a Parquet file."""
    writer, waiting, size = None, list[Any](), 0

    def write(table: Any) -> None:
        nonlocal writer, waiting, size
        writer = writer or stack.enter_context(_parquet_writer(file, table.schema))
        if size > ROW_GROUP_BYTES:
            writer.write_table(pa.concat_tables(waiting))
            waiting, size = [], 0
        waiting.append(table)
        size += table.nbytes

    with ExitStack() as stack:
        yield write
        if writer:
            writer.write_table(pa.concat_tables(waiting))


def _parquet_writer(file: Any, schema: Any) -> Any:
    try:
        return pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=False)
    except pa.ArrowNotImplementedError as error:
        raise SparkRidgeError(f"Parquet can't hold a carried column: {error}") from None


def _to_file(model: Model, dataset: Dataset, path: PathLike) -> _Counts:
    separator = separator_of(path)
    finish = partial(as_text, separator) if separator else partial(_as_table, converters(dataset))
    with atomic(path) as scratch, scratch.open("wb") as file:
        if separator:
            file.write(header([*dataset.layout.carry, PREDICTION], separator))
        with nullcontext(file.write) if separator else _in_row_groups(file) as write:
            counts = _write_all(write, dataset.stream(partial(_predict, model, finish)))
        require(counts.rows, f"{dataset.table.name} has no rows")
        dataset.require_unchanged()
    return counts


def _write_parts(model: Model, finish: Finish, staging: Staging, blocks: Iterator[Block]) -> _Counts:
    """A part for each run of neighbouring splits, since a task may get its splits in any order."""
    counts, run, last = _Counts(), 0, 0

    def run_of(block: Block) -> int:
        nonlocal run, last
        run, last = run + (block.partition - last not in (0, 1)), block.partition
        return run

    for _, own in groupby(blocks, run_of):
        first = next(rest := iter(own))
        with staging.new_part() as (path, stream), _in_row_groups(stream) as write:
            counts += _write_all(write, _predict(model, finish, chain([first], rest)))
        counts.parts.append((int(first.positions[0]), path))
    return counts


def _to_folder(model: Model, dataset: Dataset, path: PathLike) -> _Counts:
    with staged(path) as staging:
        counts = dataset.aggregate(partial(_write_parts, model, partial(_as_table, converters(dataset)), staging))
        require(counts.rows, f"{dataset.table.name} has no rows")
        dataset.require_unchanged()
        staging.publish([part for _, part in sorted(counts.parts)])
    return counts


def write_predictions(model: Model, dataset: Dataset, path: PathLike) -> dict[str, Any]:
    """Returns counts, and metrics if there are labels."""
    require(PREDICTION not in dataset.layout.carry, f"a column called {PREDICTION} can't be carried through")
    counts = (_to_folder if names_a_folder(path) else _to_file)(model, dataset, path)
    warn_of_unseen(counts.unseen)
    report = {name: value for name, value in vars(counts).items() if isinstance(value, int)}
    unseen = {name: found.rows for name, found in counts.unseen.items()}
    return report | {"unseen": unseen, "metrics": metrics(model, counts.scores) if counts.scores.weight else None}
