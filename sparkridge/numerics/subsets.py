"""Subsets of rows, decided by a seed and each row's position or key alone, so that every engine and cluster agrees."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.integer]
Mask = NDArray[np.bool_]


def scramble(values: Any, *salts: int) -> Any:
    """Well-spread 64-bit numbers from integers, by rounds of the SplitMix64 finalizer."""
    z = np.asarray(values).astype(np.uint64)
    for salt in salts:
        z = z + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        z = z ^ (z >> np.uint64(31))
    return z


@dataclass(frozen=True)
class Folds:
    """Each run of `count` neighbouring rows is dealt to the folds from a random start, so folds are equal in size."""

    seed: int
    count: int

    def groups(self, positions: Indices, keys: Any) -> Indices:
        starts = (scramble(positions // self.count, self.seed, 0) >> np.uint64(33)).astype(np.int64)
        return (positions + starts) % self.count


@dataclass(frozen=True)
class Draw:
    """Each row draws a uniform number, and its group is the count of `cuts` at or below it."""

    seed: int
    cuts: tuple[float, ...]
    stream: int = 0

    def groups(self, positions: Indices, keys: Any) -> Indices:
        uniform = (scramble(positions, self.seed, self.stream) >> np.uint64(11)) / 2.0**53
        return np.searchsorted(self.cuts, uniform, side="right")


@dataclass(frozen=True)
class Dealt:
    """Each key has been dealt to a fold, or to a part of a split."""

    part_of_key: bytes = field(repr=False)

    def groups(self, positions: Indices, keys: Any) -> Indices:
        return np.frombuffer(self.part_of_key, np.uint8).take(keys, mode="clip")


@dataclass(frozen=True)
class Periods:
    """A row's key is its time, and its group the count of `cuts` at or before it."""

    cuts: tuple[float, ...]

    def groups(self, positions: Indices, keys: Any) -> Indices:
        return np.searchsorted(self.cuts, keys, side="right")


Grouping = Folds | Draw | Dealt | Periods


class Rows(NamedTuple):
    """The rows whose group is among `members`. Without a grouping, all rows."""

    grouping: Grouping | None = None
    members: tuple[int, ...] = (0,)
    without: tuple[int, ...] = ()  # The positions of a few rows to leave out.

    def groups(self) -> list["Rows"]:
        return [self._replace(members=(member,)) for member in self.members]


ALL_ROWS = Rows()


def mini_batch(seed: int, index: int, fraction: float) -> Rows:
    return Rows(Draw(seed, (fraction,), stream=index + 1))


def masks(subsets: Iterable[Rows], positions: Indices, keys: Any = None) -> dict[Rows, Mask | None]:
    """Which of the rows at `positions` each subset holds. None stands for all of them."""
    distinct = set(subsets)
    groups = {one: one.groups(positions, keys) for one in {rows.grouping for rows in distinct} if one}
    return {rows: _among(groups[rows.grouping], positions, rows) if rows.grouping else None for rows in distinct}


def _among(groups: Indices, positions: Indices, rows: Rows) -> Mask:
    chosen = np.zeros(max(rows.members) + 2, bool)
    chosen[list(rows.members)] = True
    mask = chosen.take(groups, mode="clip")
    return mask & ~np.isin(positions, rows.without) if rows.without else mask
