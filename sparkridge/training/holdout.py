"""Which rows train, validate and test, and the feature map that each training set learns."""

import operator
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from sparkridge.numerics.block import Block
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.merging import merge_dicts
from sparkridge.numerics.subsets import ALL_ROWS, Draw, Folds, Rows, masks
from sparkridge.numerics.sums import View
from sparkridge.numerics.tally import GapSums
from sparkridge.options import Options
from sparkridge.runtime.dataset import Dataset


class Trial(NamedTuple):
    training: View
    held_out: View


class Holdout(NamedTuple):
    final: View
    trials: list[Trial]
    test: View | None
    maps: list[FeatureMap]


def hold_out(dataset: Dataset, options: Options) -> Holdout:
    final, test, pairs = ALL_ROWS, None, []
    if options.split is not None:
        draw = Draw(options.seed, tuple((np.cumsum(options.split)[:2] / sum(options.split)).tolist()))
        final, test = Rows(draw, (0, 1)), View(Rows(draw, (2,)))
        pairs = [(Rows(draw, (0,)), Rows(draw, (1,)))] if options.selects else []
    elif options.selects:
        folds, every = Folds(options.seed, options.folds), range(options.folds)
        final = Rows(folds, tuple(every))
        pairs = [(Rows(folds, tuple(i for i in every if i != held)), Rows(folds, (held,))) for held in every]
    maps = feature_maps(dataset, [final, *(training for training, _ in pairs)], options.quadratic)
    own_maps = len(maps) > 1
    trials = [
        Trial(View(training, i * own_maps), View(held, i * own_maps)) for i, (training, held) in enumerate(pairs, 1)
    ]
    return Holdout(View(final), trials, test, maps)


def feature_maps(dataset: Dataset, training_sets: Sequence[Rows], quadratic: bool = False) -> list[FeatureMap]:
    """One map, or one for each training set if there are gaps to fill: means must not come from held-out rows."""
    if dataset.layout.missing != "mean":
        return [FeatureMap(quadratic=quadratic)]
    parts = list(dict.fromkeys(part for rows in training_sets for part in rows.groups()))
    sums = dataset.aggregate(partial(_gap_sums, parts), merge_dicts, 16 * len(parts) * (dataset.layout.width or 0))
    if not sums:
        return [FeatureMap(quadratic=quadratic)]
    needed = training_sets if sums["gaps"] else training_sets[:1]
    return [
        FeatureMap(reduce(operator.add, (sums[part] for part in rows.groups())).means(), quadratic) for rows in needed
    ]


def _gap_sums(parts: list[Rows], blocks: Iterator[Block]) -> dict[Any, Any]:
    totals: dict[Any, Any] = {}
    for block in blocks:
        sums = {rows: GapSums.of(block, mask) for rows, mask in masks(parts, block.positions).items()}
        totals = merge_dicts(totals, {"gaps": block.filled, **sums})
    return totals
