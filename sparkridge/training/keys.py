"""Hold rows out by their group or their time. One pass over that column counts the rows under each key."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkridge.errors import option, require
from sparkridge.numerics.keyed import KeyedSums
from sparkridge.numerics.merging import Keyed
from sparkridge.numerics.ranking import Histogram
from sparkridge.numerics.subsets import Dealt, Periods, scramble
from sparkridge.readers.columns import group_keys
from sparkridge.readers.instants import instants
from sparkridge.readers.numerals import Marks
from sparkridge.readers.table import Key, Layout
from sparkridge.runtime.dataset import Dataset
from sparkridge.runtime.survey import survey


def count_keys(dataset: Dataset) -> tuple[Layout, KeyedSums]:
    """The layout, now that it knows how dates are written, and the rows of each group or short span of time."""
    layout, name = dataset.layout, dataset.table.name
    if not (key := layout.key):
        return layout, KeyedSums()
    if key.role == "group":
        return layout, survey(dataset, [key.name], partial(_count_groups, layout.marks)).get(key.name, KeyedSums())
    found = survey(dataset, [key.name], partial(_count_times, layout.marks)).get(key.name)
    if not found:
        return layout, KeyedSums()
    month_first, day_first = (found[order].bins for order in range(2))
    require(
        month_first.sums.sum() != day_first.sums.sum() or not found["differing"],
        f"{name}: the dates in column {key.name!r} may have the day or the month first. Write them as 2024-01-31",
    )
    is_day_first = bool(day_first.sums.sum() > month_first.sums.sum())
    counts = day_first if is_day_first else month_first
    return replace(layout, key=key._replace(day_first=is_day_first)), KeyedSums(counts.keys, counts.sums.ravel())


def _count_groups(marks: Marks, name: str, values: Any) -> KeyedSums:
    return KeyedSums(*np.unique(group_keys(values, name, marks), return_counts=True))


def _count_times(marks: Marks, name: str, values: Any) -> Keyed:
    both = instants(values, marks)
    known = [times[np.isfinite(times)] for times in both]
    histograms = [Histogram.of(times, np.ones(len(times))) for times in known[: 2 - np.array_equal(*known)]]
    return Keyed({0: histograms[0], 1: histograms[-1], "differing": int(np.sum(abs(both[0] - both[1]) > 0))})


def dealt_groups(counts: KeyedSums, shares: list[float], seed: int) -> Dealt:
    """Large groups first, each to the part that is furthest from its share, so that parts come out even."""
    luck = 1 + scramble(counts.keys, seed) / 2.0**64
    order, parts, filled = np.argsort(-counts.sums * luck), bytearray(int(counts.keys.max()) + 1), [0.0] * len(shares)
    for key, rows in zip(counts.keys[order].tolist(), counts.sums[order].tolist(), strict=True):
        parts[key] = part = filled.index(min(filled))
        filled[part] += rows / shares[part]
    return Dealt(bytes(parts))


def periods(counts: KeyedSums, shares: list[float]) -> Periods:
    """Cut as near to the shares as ties allow, and leave no period empty while there are times to fill it."""
    before, cuts = (counts.sums.cumsum() - counts.sums) / counts.sums.sum(), [0]
    for left, wanted in zip(range(len(shares) - 1, 0, -1), np.cumsum(shares) / sum(shares), strict=False):
        cuts.append(max(min(int(abs(before - wanted).argmin()), len(before) - left), cuts[-1] + 1))
    return Periods(tuple(counts.keys[cut].item() for cut in cuts[1:] if cut < len(before)))


def require_parts(key: Key, table: str, counts: KeyedSums, least: int) -> None:
    what = "groups" if key.role == "group" else "different numbers or dates, such as 2024-01-31,"
    require(
        len(counts.keys) >= least, f"{option(key.role)} needs {least} or more {what} in column {key.name!r} of {table}"
    )
