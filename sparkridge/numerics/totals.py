"""Tell a closing row of totals from data, by sums that merge across blocks and tasks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkridge.errors import SparkRidgeError

TAIL_ROWS = 33
# Totals may be rounded for show, or summed from values that were.
ROUNDED = 1e-3


@dataclass(frozen=True)
class RowSums:
    """Of each column of [X t]: its sum, and its last few cells, which end at the position `last`."""

    rows: int = 0
    total: Any = 0.0
    tail: Any = None
    last: int = -1
    has_gaps: bool = False

    @classmethod
    def of(cls, x: Any, t: Any, last: int) -> "RowSums":
        total = x.sum(axis=0, dtype=float)
        gaps = ~np.isfinite(total)
        total[gaps] = np.nansum(x[:, gaps], axis=0, dtype=float)
        tail = np.column_stack([x[-TAIL_ROWS:], t[-TAIL_ROWS:]])
        return cls(len(t), np.append(total, np.nansum(t)), tail, last, bool(gaps.any()))

    def __add__(self, other: "RowSums") -> "RowSums":
        if not (self.rows and other.rows):
            return self if self.rows else other
        early, late = sorted((self, other), key=lambda sums: sums.last)
        tail = late.tail if len(late.tail) == TAIL_ROWS else np.vstack([early.tail, late.tail])[-TAIL_ROWS:]
        with np.errstate(all="ignore"):
            return RowSums(self.rows + other.rows, self.total + other.total, tail, late.last)

    def ends_in_totals(self) -> bool:
        """Whether half of the last row's cells are the sums of those above, in a way that chance wouldn't bring."""
        if self.rows < 4:
            return False
        with np.errstate(all="ignore"):
            last, miss = self.tail[-1], abs(self.total - 2 * self.tail[-1])
            if not (is_near := miss <= ROUNDED * abs(last)).any():
                return False
            above = np.nan_to_num(abs(self.tail[:-1]))
            largest = above.max(axis=0)
            # Small whole numbers meet their sum by chance, and so does a series that doubles.
            stands_out = (abs(last) > 2 * largest) & is_near
            is_exact = (last != np.round(last * 4) / 4) & (abs(last) != 2 * largest) & (miss <= 1e-9 * abs(last))
            is_large = (self.rows > 10) & (abs(last) >= 50) & (abs(last) != 2 * largest) & (miss == 0)
        sums = int(np.sum((stands_out | is_exact | is_large) & (np.count_nonzero(above, axis=0) > 1)))
        return 2 * sums >= int(np.count_nonzero(np.nan_to_num(last))) and sums >= (1 if self.rows > 10 else 3)


def totals_error(place: str) -> SparkRidgeError:
    return SparkRidgeError(f"{place} is a row of totals: it holds the sums of the rows above it. Delete it")
