"""Hold rows out by their group or their time. One pass over that column counts the rows under each key."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparkridge.errors import option, require
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.keyed import KeyedSums
from sparkridge.numerics.merging import Additive, Keyed
from sparkridge.numerics.ranking import Histogram
from sparkridge.numerics.subsets import Dealt, Periods, scramble
from sparkridge.readers.columns import group_keys
from sparkridge.readers.instants import ORDERS, instants
from sparkridge.readers.numerals import Marks
from sparkridge.readers.table import Key, Layout
from sparkridge.runtime.dataset import Dataset
from sparkridge.runtime.survey import survey


@dataclass
class _Times(Additive):
    """Under each way to read a date's numbers."""

    histograms: Keyed  # By the order's number.
    differences: Matrix  # How many cells two orders read differently.


def count_keys(dataset: Dataset) -> tuple[Layout, KeyedSums]:
    """The layout, now that it knows how dates are written, and the usable rows of each group or short span of time."""
    layout, name = dataset.layout, dataset.table.name
    if not (key := layout.key):
        return layout, KeyedSums()
    if key.role == "group":
        found = survey(dataset, [key.name], partial(_count_groups, layout.marks), only_usable=True)
        return layout, found.get(key.name, KeyedSums())
    if not (times := survey(dataset, [key.name], partial(_count_times, layout.marks), only_usable=True).get(key.name)):
        return layout, KeyedSums()
    read = np.array([times.histograms[order].bins.sums.sum() for order in range(len(ORDERS))])
    best, *tied = np.flatnonzero(read == read.max()).tolist()
    rivals = [ORDERS[order] for order in tied if times.differences[best, order]]
    require(
        not rivals,
        f"{name}: the dates in column {key.name!r} may have the {' or the '.join([ORDERS[best], *rivals])} first. "
        "Write them as 2024-01-31",
    )
    counts = times.histograms[best].bins
    return replace(layout, key=key._replace(order=best)), KeyedSums(counts.keys, counts.sums.ravel())


def _count_groups(marks: Marks, name: str, values: Any) -> KeyedSums:
    return KeyedSums(*np.unique(group_keys(values, name, marks), return_counts=True))


def _count_times(marks: Marks, name: str, values: Any) -> _Times:
    readings, histograms = np.nan_to_num(instants(values, marks), nan=np.inf, posinf=np.inf, neginf=np.inf), Keyed()
    differences = (readings != readings[:, None]).sum(axis=2)
    for order, times in enumerate(readings):
        known, twin = times[np.isfinite(times)], int(differences[order].argmin())
        histograms[order] = histograms[twin] if twin < order else Histogram.of(known, np.ones(len(known)))
    return _Times(histograms, differences)


def dealt_groups(counts: KeyedSums, shares: list[float], seed: int) -> Dealt:
    """Large groups first, each to the part that it overfills least. The last ones go to any that is still empty."""
    luck = 1 + scramble(counts.keys, seed) / 2.0**64
    order, parts = np.argsort(-counts.sums * luck), bytearray(int(counts.keys.max(initial=0)) + 1)
    filled, left = [0] * len(shares), len(order)
    for key, rows in zip(counts.keys[order].tolist(), counts.sums[order].tolist(), strict=True):
        fullness = [(own + rows) / share for own, share in zip(filled, shares, strict=True)]
        parts[key] = part = filled.index(0) if left <= filled.count(0) else fullness.index(min(fullness))
        filled[part], left = filled[part] + rows, left - 1
    return Dealt(bytes(parts))


def periods(counts: KeyedSums, shares: list[float]) -> Periods:
    """Cut as near to the shares as ties allow, and leave no period empty while there are times to fill it."""
    if not len(counts.keys):
        return Periods(())
    before, cuts = (counts.sums.cumsum() - counts.sums) / counts.sums.sum(), [0]
    for left, wanted in zip(range(len(shares) - 1, 0, -1), np.cumsum(shares) / sum(shares), strict=False):
        cuts.append(max(min(int(abs(before - wanted).argmin()), len(before) - left), cuts[-1] + 1))
    return Periods(tuple(counts.keys[cut].item() for cut in cuts[1:] if cut < len(before)))


def require_parts(key: Key, table: str, counts: KeyedSums, least: int) -> None:
    """Where there are none at all, the first pass will name the cause."""
    what = f"{least} or more {'groups' if key.role == 'group' else 'different times'}"
    require(not 0 < len(counts.keys) < least, f"{option(key.role)} needs {what} in column {key.name!r} of {table}")
