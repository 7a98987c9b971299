"""Measure models on a data set."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sparkridge.errors import require
from sparkridge.model.applying import warn_of_unseen
from sparkridge.numerics.block import Block
from sparkridge.numerics.merging import Keyed, merge_dicts
from sparkridge.numerics.scores import RowSample, Scores
from sparkridge.numerics.subsets import Rows
from sparkridge.report.shape import Metrics
from sparkridge.runtime.dataset import Dataset

if TYPE_CHECKING:
    from sparkridge.model.linear import Model

COUNTS = ("rows", "dropped_rows", "filled_cells")


def _score_each(models: Sequence["Model"], blocks: Iterator[Block]) -> dict[Any, Any]:
    totals: dict[Any, Any] = {"dropped_rows": 0, "filled_cells": 0, "unseen": Keyed()}
    totals |= {i: Scores() for i in range(len(models))}
    for block in blocks:
        scores = {i: model.scores(block) for i, model in enumerate(models)}
        counts = {"dropped_rows": block.dropped, "filled_cells": block.filled, "unseen": Keyed(block.unseen)}
        totals = merge_dicts(totals, counts | scores)
    return totals


def evaluate(models: Sequence["Model"], dataset: Dataset) -> list[Metrics]:
    """Each model's metrics on the data set, with COUNTS, from one pass."""
    totals = dataset.aggregate(partial(_score_each, models), merge_dicts)
    require(totals[0].weight, f"{dataset.table.name} has no rows to test on")
    warn_of_unseen(totals["unseen"])
    return [metrics(model, totals[i]) | {key: totals[key] for key in COUNTS[1:]} for i, model in enumerate(models)]


def metrics(model: "Model", scores: Scores) -> Metrics:
    return {"rows": scores.rows} | model.layout.loss.metrics(scores)


def _sample(judged: Sequence[tuple[Rows, "Model"]], blocks: Iterator[Block]) -> RowSample:
    sample = RowSample.of(np.empty(0, int), np.empty((0, 2)))
    for block in blocks:
        for rows, model in judged:
            own = block.within(rows)
            sample += RowSample.of(own.positions, np.column_stack([own.t, model.predictions(own)]))
    return sample


def sample_predictions(judged: Sequence[tuple[Rows, "Model"]], dataset: Dataset) -> dict[str, list[float]]:
    """Labels and predictions for a sample of the rows, each from the model that is paired with it."""
    actual, predicted = dataset.aggregate(partial(_sample, judged)).values.T
    return {"actual": actual.tolist(), "predicted": predicted.tolist()}
