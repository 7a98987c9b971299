"""Measure models on a data set."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from sparkridge.errors import require
from sparkridge.model.linear import Model
from sparkridge.numerics.block import Block
from sparkridge.numerics.losses import LOSSES
from sparkridge.numerics.merging import merge_dicts
from sparkridge.numerics.scores import RowSample, Scores
from sparkridge.numerics.subsets import Rows
from sparkridge.runtime.dataset import Dataset


def block_scores(model: Model, block: Block, margins: Any) -> Scores:
    return Scores.of(LOSSES[model.loss], margins, block.t, block.weights)


def _score_each(models: Sequence[Model], blocks: Iterator[Block]) -> dict[Any, Any]:
    totals: dict[Any, Any] = {"dropped": 0, "filled": 0} | {i: Scores() for i in range(len(models))}
    for block in blocks:
        scores = {i: block_scores(model, block, model.margins(block)) for i, model in enumerate(models)}
        totals = merge_dicts(totals, {"dropped": block.dropped, "filled": block.filled} | scores)
    return totals


def score(models: Sequence[Model], dataset: Dataset) -> list[dict[str, Any]]:
    """Each model's metrics on the data set, from one pass."""
    totals = dataset.aggregate(partial(_score_each, models), merge_dicts)
    require(totals[0].weight, f"{dataset.table.name} has no rows to test on")
    counts = {"dropped_rows": totals["dropped"], "filled_cells": totals["filled"]}
    return [metrics(model, totals[i]) | counts for i, model in enumerate(models)]


def metrics(model: Model, scores: Scores) -> dict[str, Any]:
    loss = LOSSES[model.loss]
    baseline = scores.baseline_loss(loss, model.report.get("label_mean", scores.label_mean))
    return {"rows": scores.rows} | scores.metrics(loss, baseline)


def _sample(judged: Sequence[tuple[Rows, Model]], blocks: Iterator[Block]) -> RowSample:
    sample = RowSample.of(np.empty(0, int), np.empty((0, 2)))
    for block in blocks:
        for rows, model in judged:
            own = block.within(rows)
            sample += RowSample.of(own.positions, np.column_stack([own.t, model.predictions(own)]))
    return sample


def sample_predictions(judged: Sequence[tuple[Rows, Model]], dataset: Dataset) -> dict[str, list[float]]:
    """Labels and predictions for a sample of the rows, each from the model that is paired with it."""
    actual, predicted = dataset.aggregate(partial(_sample, judged)).values.T
    return {"actual": actual.tolist(), "predicted": predicted.tolist()}
