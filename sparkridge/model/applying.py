"""Open data in the layout that a model was trained in."""

import operator
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sparkridge.errors import UnseenLevelWarning, option, require
from sparkridge.numerics.block import Block
from sparkridge.options import Applying
from sparkridge.readers.levels import LevelCounts
from sparkridge.readers.matching import match_columns
from sparkridge.readers.table import Layout, listed
from sparkridge.report.summary_of_fit import counted
from sparkridge.runtime.dataset import Dataset
from sparkridge.runtime.opening import open_dataset


@contextmanager
def open_matched(
    data: Any, trained: Layout, unnamed_columns: int | None, options: Applying, trust_pickles: bool = False
) -> Iterator[Dataset]:
    with open_dataset(data, options, trained.names[0], trust_pickles, trained) as dataset:
        layout = match_columns(dataset.table, trained, unnamed_columns, options)
        if layout.index_base is None and any(column.width is None for column in dataset.table.columns):
            layout = replace(layout, index_base=_index_base(dataset, layout.width or 0))
        yield dataset.read_as(layout)


def with_labels(dataset: Dataset, label: str | None) -> Dataset:
    """For measuring a model, which needs each row's label, and treats its gaps as training did."""
    require(dataset.layout.label, f"{dataset.table.name} has no label column {label!r}, so it can't be a test set")
    return dataset.read_as(replace(dataset.layout, scoring=False))


def warn_of_unseen(unseen: Mapping[str, LevelCounts]) -> None:
    for name, found in unseen.items():
        some = listed([repr(level[:40]) for level, _ in found.counts.most_common()], 5)
        message = f"column {name!r} has {counted(found.rows, 'cell')} with a level that training didn't see: {some}"
        warnings.warn(message, UnseenLevelWarning, stacklevel=4)


def _index_base(dataset: Dataset, width: int) -> int:
    """A model from other data doesn't know where a LIBSVM file starts to count, so only an index at an end tells."""
    indexed = tuple(column for column in dataset.table.columns if column.width is None)
    ends = dataset.read_as(Layout(indexed, scoring=True, missing="drop")).aggregate(_extreme_indices, operator.or_)
    require(
        not ends or min(ends) == 0 or max(ends) >= width,
        f"{dataset.table.name} has neither the index 0 nor {width}, so it may count from 0 or from 1. "
        f"Say which with {option('index_base', 0)} or {option('index_base', 1)}",
    )
    return int(0 not in ends)


def _extreme_indices(blocks: Iterator[Block]) -> set[int]:
    return {int(end) for block in blocks if (x := block.design.x).nnz for end in (x.indices.min(), x.indices.max())}
