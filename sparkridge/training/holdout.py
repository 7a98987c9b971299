"""Which rows train, validate and test, and the feature map that each training set learns."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.gaps import GapSums
from sparkridge.numerics.subsets import ALL_ROWS, Draw, Folds, Rows
from sparkridge.numerics.sums import View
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


def hold_out(dataset: Dataset, options: Options, draw: int = 0) -> Holdout:
    """Each `draw` holds other rows out."""
    seed = options.seed + (draw << 40)
    final, test, pairs = ALL_ROWS, None, []
    if options.split is not None:
        shares = Draw(seed, tuple((np.cumsum(options.split)[:2] / sum(options.split)).tolist()))
        final, test = Rows(shares, (0, 1)), View(Rows(shares, (2,)))
        pairs = [(Rows(shares, (0,)), Rows(shares, (1,)))] if options.selects else []
    elif options.selects:
        folds, every = Folds(seed, options.folds), range(options.folds)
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
    groups = list(dict.fromkeys(group for rows in training_sets for group in rows.groups()))
    size = 24 * len(groups) * min(dataset.layout.width or 0, 2**20)
    sums = dataset.aggregate(partial(GapSums.of, groups), GapSums.merged, size)
    needed = training_sets if sums.gaps else training_sets[:1]
    return [FeatureMap(sums.means(list(map(groups.index, rows.groups()))), quadratic) for rows in needed]
