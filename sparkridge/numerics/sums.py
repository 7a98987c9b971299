"""Sums over rows. Each kind is computed block by block and merged with `+`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkridge.numerics.block import Block
from sparkridge.numerics.compact import Compact, Mapped
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.losses import Loss
from sparkridge.numerics.merging import Additive
from sparkridge.numerics.subsets import ALL_ROWS, Rows, masks
from sparkridge.optimize.driver import Vector


class View(NamedTuple):
    """Some rows, under one of an engine's feature maps. Folds have a map each when means are filled in."""

    rows: Rows = ALL_ROWS
    feature_map: int = 0


class Candidates(NamedTuple):
    """k linear models, each asked about one view. A margin is (x - origin).w + b."""

    views: Sequence[View]
    w: Matrix  # (k, width)
    b: Vector


@dataclass
class LossSums(Additive):
    """Weighted sums for each of k candidates: of 1, of the loss, and of the loss's derivatives in w and in b."""

    weight: Vector
    loss: Vector
    gradient: Matrix
    slope: Vector

    @classmethod
    def zeros(cls, candidates: Candidates) -> "LossSums":
        count = len(candidates.b)
        return cls(np.zeros(count), np.zeros(count), np.zeros(candidates.w.shape), np.zeros(count))


@dataclass
class PowerSums(Additive):
    """Weighted sums of 1, and of each column of [X t] and its square."""

    weight: float
    first: Vector
    second: Vector

    def moments(self) -> "Moments":
        if not self.weight:
            return Moments(0.0, self.first, self.second)
        mean, mean_square = self.first / self.weight, self.second / self.weight
        variance = mean_square - mean**2
        variance[variance < 1e-10 * mean_square] = 0  # What rounding leaves of a constant column.
        return Moments(self.weight, mean, variance)


class Moments(NamedTuple):
    """Of each column of [X t], measured from the engine's origin. The variance is the population's."""

    weight: float
    mean: Vector
    variance: Vector


def view_weights(block: Compact, views: Sequence[View]) -> tuple[list[int], Matrix]:
    """Which views the block belongs to, and a column of row weights for each of those."""
    mine = [i for i, view in enumerate(views) if view.feature_map == block.feature_map]
    chosen = masks((views[i].rows for i in mine), block.positions)
    weights = np.empty((len(block.t), len(mine)), order="F")
    for column, i in enumerate(mine):
        mask = chosen[views[i].rows]
        weights[:, column] = block.weights if mask is None else block.weights * mask
    return mine, weights


def margins(blocks: Iterable[Compact], candidates: Candidates) -> Iterator[tuple[Compact, list[int], Matrix, Matrix]]:
    """For each block: the candidates that concern it, with a column of row weights and of margins for each."""
    for block in blocks:
        mine, weights = view_weights(block, candidates.views)
        if mine:
            w = np.stack([candidates.w[i].take(block.columns) for i in mine], axis=1)
            yield block, mine, weights, block.design.times(w) + candidates.b[mine]


def loss_sums(blocks: Iterable[Compact], candidates: Candidates, loss: Loss) -> LossSums:
    sums = LossSums.zeros(candidates)
    with np.errstate(all="ignore"):  # A diverging run overflows, and is then stopped.
        for block, mine, weights, margin in margins(blocks, candidates):
            value, slope = loss.value_and_slope(margin, block.t[:, None])
            slope = slope * weights
            sums.weight[mine] += weights.sum(axis=0)
            sums.loss[mine] += np.einsum("ij,ij->j", value, weights)
            sums.slope[mine] += slope.sum(axis=0)
            for i, gradient in zip(mine, block.design.transposed_times(slope).T, strict=True):
                np.add.at(sums.gradient[i], block.columns, gradient)
    return sums


def in_view(blocks: Iterable[Mapped], view: View) -> Iterator[Block]:
    return (block.within(view.rows) for feature_map, block, _ in blocks if feature_map == view.feature_map)


class Gram:
    """The products of the columns of [1 X], each row under a weight."""

    def __init__(self, width: int) -> None:
        self._weight, self._sums, self._half = 0.0, np.zeros(width), np.zeros((width, width))

    def add(self, block: Block, weights: Vector) -> None:
        self._weight += weights.sum()
        self._sums += block.design.transposed_times(weights)
        block.design.add_curvature(weights, self._half)

    def matrix(self) -> Matrix:
        return np.block([[self._weight, self._sums], [self._sums[:, None], self._half + self._half.T]])


def power_sums(blocks: Iterable[Compact], views: Sequence[View], width: int) -> dict[View, PowerSums]:
    totals = [PowerSums(0.0, np.zeros(width + 1), np.zeros(width + 1)) for _ in views]
    with np.errstate(over="ignore", invalid="ignore"):  # The engine reports an overflow.
        for block in blocks:
            mine, weights = view_weights(block, views)
            first, second = block.design.transposed_times(weights), block.design.squared().T @ weights
            columns = np.append(block.columns, width)
            for k, i in enumerate(mine):
                totals[i].weight += weights[:, k].sum()
                np.add.at(totals[i].first, columns, np.append(first[:, k], weights[:, k] @ block.t))
                np.add.at(totals[i].second, columns, np.append(second[:, k], weights[:, k] @ block.t**2))
    return dict(zip(views, totals, strict=True))
