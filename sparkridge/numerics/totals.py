"""Tell a row of totals from data, by sums that merge across blocks and tasks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkridge.errors import SparkRidgeError

EDGE_ROWS, FOOTER_ROWS = 40, 8  # Averages and footnotes may follow the totals.
# Totals may be rounded for show, or summed from values that were.
ROUNDED = 1e-3


def _are_totals(row: Any, sums: Any, some_rows: Any, count: int) -> bool:
    """Whether half of a row's cells are the `sums` of `count` others, in a way that chance wouldn't bring."""
    size, miss, others = abs(row), abs(sums - row), abs(some_rows)
    twice_largest = 2 * others.max(axis=0, initial=0)
    # Small whole numbers meet their sum by chance, and so does a series that doubles.
    is_fraction = row != np.round(row * 4) / 4
    stands_out = (is_fraction | (size >= 20)) & (size > twice_largest) & (miss <= ROUNDED * size)
    is_exact = (is_fraction | (size >= 50)) & (size != twice_largest) & (miss <= 1e-9 * size)
    found = int(np.sum((stands_out | is_exact) & (np.count_nonzero(others, axis=0) > 1)))
    filled = int(np.count_nonzero(row))
    needed = 3 if count < 10 else 1 if filled == 1 and (is_exact & stands_out).any() else 2
    return count >= 3 and 2 * found >= filled and found >= needed


def _cells(x: Any, t: Any, rows: slice) -> Any:
    cells = np.column_stack([x[rows], t[rows]])
    return np.where(np.isfinite(cells), cells, 0)


def first_subtotal(x: Any, t: Any) -> int | None:
    """The first row that holds the sums of all above it. The labels tell which few are worth a look."""
    with np.errstate(all="ignore"):
        labels = np.where(np.isfinite(t), t, 0)
        for row in np.flatnonzero(abs(labels.cumsum() - 2 * labels) < ROUNDED * abs(labels))[:FOOTER_ROWS].tolist():
            above = _cells(x, t, slice(row))
            if _are_totals(_cells(x, t, slice(row, row + 1))[0], above.sum(axis=0), above[-EDGE_ROWS:], row):
                return int(row)
    return None


@dataclass(frozen=True)
class RowSums:
    """Of each column of [X t]: its sum, and its first and last few cells. The rows start at the position `first`."""

    rows: int = 0
    total: Any = 0.0
    head: Any = None
    tail: Any = None
    first: int = 0
    last: int = 0
    has_gaps: bool = False

    @classmethod
    def of(cls, x: Any, t: Any, positions: Any) -> "RowSums":
        total = np.append(x.sum(axis=0, dtype=float), t.sum())
        if has_gaps := not np.isfinite(total).all():
            total = _cells(x, t, slice(None)).sum(axis=0)
        edges = _cells(x, t, slice(EDGE_ROWS)), _cells(x, t, slice(-EDGE_ROWS, None))
        return cls(len(t), total, *edges, int(positions[0]), int(positions[-1]), has_gaps)

    def __add__(self, other: "RowSums") -> "RowSums":
        if not (self.rows and other.rows):
            return self if self.rows else other
        top, below = (self, other) if self.first < other.first else (other, self)
        above, bottom = (self, other) if self.last < other.last else (other, self)
        head, tail = np.vstack([top.head, below.head])[:EDGE_ROWS], np.vstack([above.tail, bottom.tail])[-EDGE_ROWS:]
        with np.errstate(all="ignore"):
            return RowSums(self.rows + other.rows, self.total + other.total, head, tail, top.first, bottom.last)

    def totals_row(self) -> int | None:
        """A row among the last that holds the sums of those above it, or a first row that holds those of the rest."""
        if not self.rows:
            return None
        with np.errstate(all="ignore"):
            footer = self.tail[::-1][:FOOTER_ROWS]
            rows, sums = (
                np.vstack([footer, self.head[0]]),
                self.total - np.vstack([footer.cumsum(axis=0), self.head[0]]),
            )
            for i in np.flatnonzero((abs(sums - rows) < ROUNDED * abs(rows)).any(axis=1)).tolist():
                on_top = i == len(footer)
                others, count = (self.head[1:], self.rows - 1) if on_top else (self.tail[: -i - 1], self.rows - i - 1)
                if _are_totals(rows[i], sums[i], others, count):
                    return 0 if on_top else count
        return None


def totals_error(place: str) -> SparkRidgeError:
    return SparkRidgeError(f"{place} is a row of totals: it holds the sums of other rows. Delete it")
