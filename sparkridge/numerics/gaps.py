"""The means that fill gaps, kept only for the columns in use."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sparkridge.numerics.block import Block
from sparkridge.numerics.design import Design, Matrix, entries, per_entry, with_values
from sparkridge.numerics.keyed import KeyedSums, total
from sparkridge.numerics.subsets import Indices, Rows
from sparkridge.optimize.driver import Vector


class Means(NamedTuple):
    """A column that isn't among these has the mean 0."""

    columns: Indices
    values: Vector

    def fill(self, x: Matrix) -> Matrix:
        values = entries(x).astype(float)
        gaps = np.nonzero(np.isnan(values))
        columns = x.indices[gaps] if sparse.issparse(x) else gaps[1]
        places = np.searchsorted(self.columns, columns)
        values[gaps] = np.append(self.values, 0)[places] * (np.append(self.columns, -1)[places] == columns)
        return with_values(x, values)


class GapSums(NamedTuple):
    """For each column and group of rows: its cells' weighted sum, their weight, and their weight with its gaps'."""

    columns: KeyedSums
    weights: Vector  # Of each group.
    gaps: int

    @classmethod
    def of(cls, groups: Sequence[Rows], blocks: Iterable[Block]) -> "GapSums":
        weights, gaps = np.zeros(len(groups)), np.zeros((), int)

        def sums(block: Block) -> KeyedSums:
            by_group = block.weights_within(groups)
            weights[:], gaps[...] = weights + by_group.sum(axis=0), gaps + block.filled
            design, columns = Design(block.design.x).compacted()
            return KeyedSums(columns, _column_sums(design.x, by_group))

        return cls(total(map(sums, blocks)), weights, int(gaps))

    def merged(self, other: "GapSums") -> "GapSums":
        return GapSums(self.columns + other.columns, self.weights + other.weights, self.gaps + other.gaps)

    def means(self, groups: list[int]) -> Means:
        if not len(self.columns.keys):
            return Means(self.columns.keys, np.empty(0))
        summed, present, stored = self.columns.sums[:, :, groups].sum(axis=2).T
        zeros = self.weights[groups].sum() - stored  # Those that a sparse matrix doesn't store.
        weight = present + np.where(zeros > 1e-12 * stored, zeros, 0)
        return Means(self.columns.keys, np.divide(summed, weight, out=np.zeros_like(summed), where=weight > 0))


def _column_sums(x: Matrix, weights: Matrix) -> Matrix:
    """Summed about a typical cell, so that a constant column's mean is that constant."""
    is_present = ~np.isnan(entries(x))
    values, marks = np.where(is_present, entries(x), 0), with_values(x, is_present.astype(float))
    typical = with_values(x, values).sum(axis=0) / marks.sum(axis=0).clip(1)
    present, stored = marks.T @ weights, with_values(x, np.ones(values.shape)).T @ weights
    about_typical = with_values(x, (values - per_entry(x, typical)) * is_present).T @ weights
    return np.stack([typical[:, None] * present + about_typical, present, stored], axis=1)
