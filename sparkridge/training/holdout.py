"""Which rows train, validate and test, and the feature map that each training set learns."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.gaps import GapSums
from sparkridge.numerics.keyed import KeyedSums
from sparkridge.numerics.subsets import ALL_ROWS, Draw, Folds, Grouping, Rows
from sparkridge.numerics.sums import View
from sparkridge.options import Options
from sparkridge.runtime.dataset import Dataset
from sparkridge.training.keys import dealt_groups, periods, require_parts


class Trial(NamedTuple):
    training: View
    held_out: View


class Holdout(NamedTuple):
    final: View
    trials: list[Trial]
    test: View | None
    maps: list[FeatureMap]


def hold_out(dataset: Dataset, options: Options, key_counts: KeyedSums, draw: int = 0) -> Holdout:
    """Each `draw` holds other rows out."""
    final, test, pairs = ALL_ROWS, None, []
    if options.holds_out:
        parts = _parts(dataset, options, key_counts, options.seed + (draw << 40))
    if options.split is not None:
        final, test = Rows(parts, (0, 1)), View(Rows(parts, (2,)))
        pairs = [(Rows(parts, (0,)), Rows(parts, (1,)))] if options.selects else []
    elif options.selects and options.time is not None:
        final = Rows(parts, tuple(range(options.folds + 1)))
        pairs = [(Rows(parts, tuple(range(held))), Rows(parts, (held,))) for held in final.members[1:]]
    elif options.selects:
        final = Rows(parts, every := tuple(range(options.folds)))
        pairs = [(Rows(parts, tuple(i for i in every if i != held)), Rows(parts, (held,))) for held in every]
    maps = feature_maps(dataset, [final, *(training for training, _ in pairs)], options.quadratic)
    own_maps = len(maps) > 1
    trials = [
        Trial(View(training, i * own_maps), View(held, i * own_maps)) for i, (training, held) in enumerate(pairs, 1)
    ]
    return Holdout(View(final), trials, test, maps)


def _parts(dataset: Dataset, options: Options, key_counts: KeyedSums, seed: int) -> Grouping:
    """The folds, or the three parts of a split."""
    shares = [1.0] * (options.folds + (options.time is not None)) if options.split is None else list(options.split)
    if key := dataset.layout.key:
        require_parts(key, dataset.table.name, key_counts, 2 if options.split is None else 3)
        return periods(key_counts, shares) if key.role == "time" else dealt_groups(key_counts, shares, seed)
    if options.split is None:
        return Folds(seed, options.folds)
    return Draw(seed, tuple((np.cumsum(shares)[:2] / sum(shares)).tolist()))


def feature_maps(dataset: Dataset, training_sets: Sequence[Rows], quadratic: bool = False) -> list[FeatureMap]:
    """One map, or one for each training set if there are gaps to fill: means must not come from held-out rows."""
    if dataset.layout.missing != "mean":
        return [FeatureMap(quadratic=quadratic)]
    groups = list(dict.fromkeys(group for rows in training_sets for group in rows.groups()))
    size = 24 * len(groups) * min(dataset.layout.width or 0, 2**20)
    sums = dataset.aggregate(partial(GapSums.of, groups), GapSums.merged, size)
    needed = training_sets if sums.gaps else training_sets[:1]
    return [FeatureMap(sums.means(list(map(groups.index, rows.groups()))), quadratic) for rows in needed]
