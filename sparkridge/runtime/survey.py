"""A pass over some columns' cells as they are written, for when the first rows can't be trusted to tell."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparkridge.numerics.block import Block
from sparkridge.numerics.merging import merge_dicts
from sparkridge.readers import cells, numerals
from sparkridge.readers.levels import LevelCounts, spelled
from sparkridge.readers.table import Layout
from sparkridge.runtime.dataset import Dataset, T


def survey(
    dataset: Dataset, names: Sequence[str], measure: Callable[[str, Any], T], only_usable: bool = False
) -> dict[str, T]:
    """For each column, the sum of what `measure` makes of its name and its cells, block by block.

    A usable row has a label, any offset, and a weight above 0.
    """
    beside = replace(dataset.layout, features=(), categorical=(), categories=(), key=None, missing="drop")
    layout = replace(beside if only_usable else Layout(), carry=tuple(names), scoring=True)
    return dataset.read_as(layout).aggregate(partial(_measured, measure, only_usable), merge_dicts)


def _measured(measure: Callable[[str, Any], T], only_usable: bool, blocks: Iterator[Block]) -> dict[str, T]:
    totals: dict[str, T] = {}
    for block in blocks:
        columns = block.carried
        if only_usable and not (usable := np.isfinite(block.with_offset(block.t)) & (block.weights > 0)).all():
            columns = {name: cells.plain(values).filter(usable) for name, values in columns.items()}
        totals = merge_dicts(totals, {name: measure(name, values) for name, values in columns.items()})
    return totals


@dataclass
class _Found:
    census: numerals.Census
    word: str = ""

    def __add__(self, other: "_Found") -> "_Found":
        return _Found(self.census + other.census, self.word or other.word)


def _count(_: str, values: Any) -> _Found:
    values = cells.plain(values)
    unread = np.flatnonzero(np.isnan(cells.numbers(values)))
    read = numerals.Census(len(values) - len(unread))
    if cells.is_number(values.type) or not len(unread):
        return _Found(read)
    text = cells.as_text(values).take(unread)
    words = text.filter(numerals.are_words(text))
    census = read + numerals.Census(int(numerals.are_numerals(text).sum()), len(words))
    return _Found(census, cells.quoted(words[0]) if len(words) else "")


def _count_levels(name: str, values: Any) -> LevelCounts:
    return LevelCounts.of(*spelled(values, name))


def count_levels(dataset: Dataset, names: Sequence[str]) -> dict[str, LevelCounts]:
    found = survey(dataset, names, _count_levels) if names else {}
    return {name: found.get(name, LevelCounts()) for name in names}


def with_true_kinds(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """Settle from all their cells whether these columns hold numbers or text."""
    table, found = dataset.table, survey(dataset, names, _count) if names else {}
    columns = [
        column._replace(
            kind=own.census.kind, example=column.example or f"{table.name}, column {column.name!r} holds {own.word}"
        )
        if (own := found.get(column.name))
        else column
        for column in table.columns
    ]
    return replace(dataset, table=replace(table, columns=columns))
