"""Sums over rows. Each kind is computed block by block and merged with `+`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sparkridge.numerics.block import Block
from sparkridge.numerics.compact import Compact, Mapped
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.grams import Gram
from sparkridge.numerics.losses import Loss
from sparkridge.numerics.merging import Additive
from sparkridge.numerics.subsets import ALL_ROWS, Rows
from sparkridge.optimize.driver import ROUNDING, Vector

MARGIN_CELLS = 2**18  # Margins are worked on in pieces of this size, however many candidates there are.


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
class LossSums:
    """Weighted sums for each of k candidates: of 1, of the loss, and of the loss's derivatives in w and in b."""

    weight: Vector
    loss: Vector
    gradient: Matrix
    slope: Vector
    grams: Matrix = field(default_factory=lambda: np.empty(0))  # Under the curvature, for those that were asked for.

    @classmethod
    def zeros(cls, candidates: Candidates) -> "LossSums":
        count = len(candidates.b)
        return cls(np.zeros(count), np.zeros(count), np.zeros(candidates.w.shape), np.zeros(count))


@dataclass
class PowerSums(Additive):
    """Weighted sums of 1, of each column of [X t] and its square, and of the loss's two baseline terms."""

    weight: float
    first: Vector
    second: Vector
    baseline: Vector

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


def views_of(block: Compact, views: Sequence[View]) -> list[int]:
    """Those that the block may have rows in."""
    chosen = {view for view in set(views) if view.feature_map == block.feature_map}
    chosen -= {view for view in chosen if block.is_in(view.rows) is False}
    return [i for i, view in enumerate(views) if view in chosen]


def view_weights(block: Compact, views: Sequence[View]) -> tuple[list[int], Matrix]:
    """Which views the block belongs to, and a column of row weights for each of those."""
    mine = views_of(block, views)
    return mine, block.weights_within([views[i].rows for i in mine])


def _coefficients_for(block: Compact, candidates: Candidates, chosen: Sequence[int]) -> Matrix:
    """A column for each, over the block's own columns."""
    if len(block.columns) == candidates.w.shape[1]:
        return np.ascontiguousarray(candidates.w[chosen].T)
    return np.stack([candidates.w[i].take(block.columns) for i in chosen], axis=1)


def _first_twins(candidates: Candidates) -> list[int]:
    """For each, the first that is the same model but for rounding. Many runs start from one."""
    w, b, firsts = candidates.w, candidates.b, list(range(len(candidates.b)))
    marks = abs(b) + abs(w[:, :64]).sum(axis=1)
    for i, j in np.argwhere(np.tril(abs(marks - marks[:, None]) <= ROUNDING * marks, -1)).tolist():
        if firsts[i] == i and firsts[j] == j and abs(b[i] - b[j]) <= ROUNDING * marks[j]:
            firsts[i] = j if (abs(w[i] - w[j]) <= ROUNDING * abs(w[j])).all() else i
    return firsts


def loss_sums(blocks: Iterable[Compact], candidates: Candidates, loss: Loss) -> LossSums:
    sums, views = LossSums.zeros(candidates), candidates.views
    with np.errstate(all="ignore"):  # A diverging run overflows, and is then stopped.
        twins = _first_twins(candidates)
        for block in blocks:
            if not (mine := views_of(block, views)):
                continue
            is_inside = {view: block.is_in(view.rows) for view in set(views)}
            questions = [(twins[i], ALL_ROWS if is_inside[views[i]] else views[i].rows) for i in mine]
            distinct = {question: place for place, question in enumerate(dict.fromkeys(questions))}
            chosen, subsets = map(list, zip(*distinct, strict=True))
            w, places = _coefficients_for(block, candidates, chosen), [distinct[question] for question in questions]
            totals, gradients = _block_sums(block, w, candidates.b[chosen], subsets, loss)
            for total, own in zip((sums.weight, sums.loss, sums.slope), totals[:, places], strict=True):
                total[mine] += own
            if len(w) == candidates.w.shape[1]:
                sums.gradient[mine] += gradients[places]
                continue
            for i, place in zip(mine, places, strict=True):
                np.add.at(sums.gradient[i], block.columns, gradients[place])
    return sums


def _block_sums(block: Block, w: Matrix, b: Vector, subsets: list[Rows], loss: Loss) -> tuple[Matrix, Matrix]:
    """For each column of `w` on its subset: a column of the weight, the loss and the slope, and a row of gradient."""
    is_plain, totals, gradients = block.weight is None and set(subsets) == {ALL_ROWS}, np.zeros((3, len(b))), 0.0
    for piece in block.pieces(max(MARGIN_CELLS // len(b), 16 * len(w))):
        linear = piece.design.times(w)
        linear += b
        value, slope = loss.value_and_slope(piece.with_offset(linear), piece.t[:, None])
        if is_plain:
            totals[0] += len(piece)
        else:
            weights = piece.weights_within(subsets)
            totals[0] += weights.sum(axis=0)
            value, slope = value * weights, slope * weights
        totals[1:] += value.sum(axis=0), slope.sum(axis=0)
        gradients += piece.design.transposed_times(slope)
    return totals, np.transpose(gradients)


def in_view(blocks: Iterable[Mapped], view: View) -> Iterator[Block]:
    return (block.within(view.rows) for feature_map, block, _ in blocks if feature_map == view.feature_map)


def curvature_sums(
    blocks: Iterable[Compact], candidates: Candidates, loss: Loss, wanted: Mapping[int, Rows], numeric: int
) -> LossSums:
    """`loss_sums`, and for each candidate in `wanted` the design's products on those rows, under its curvature."""
    width = candidates.w.shape[1]
    grams, most = {i: Gram.zeros(width) for i in wanted}, dict.fromkeys(wanted, 0.0)

    def measured(block: Compact) -> Compact:
        if mine := [i for i in wanted if candidates.views[i].feature_map == block.feature_map]:
            whole = block if len(block.columns) == width else block.widened(numeric, width).block
            for i in mine:
                if not len(own := whole.within(wanted[i])):
                    continue
                h = loss.curvature(own.with_offset(own.design.times(candidates.w[i]) + candidates.b[i]), own.t)
                if (trained := candidates.views[i].rows) != wanted[i]:
                    # A row that the candidate wasn't fitted to can have any margin.
                    most[i] = max(most[i], h[own.masks([trained])[trained]].max(initial=0))
                    h = np.minimum(h, most[i] or np.median(h))
                grams[i].add(own, h * own.weights)
        return block

    sums = loss_sums(map(measured, blocks), candidates, loss)
    sums.grams = np.array([gram.matrix() for gram in grams.values()])
    return sums


def power_sums(blocks: Iterable[Compact], views: Sequence[View], width: int, loss: Loss) -> dict[View, PowerSums]:
    totals = [PowerSums(0.0, np.zeros(width + 1), np.zeros(width + 1), np.zeros(2)) for _ in views]
    with np.errstate(over="ignore", invalid="ignore"):  # The engine reports an overflow.
        for block in blocks:
            mine, weights = view_weights(block, views)
            if not mine:
                continue
            first, second = block.design.transposed_times(weights), block.design.squared().transposed_times(weights)
            columns = np.append(block.columns, width)
            terms = np.stack(loss.baseline_terms(block.t, 0.0 if block.offset is None else block.offset))
            for k, i in enumerate(mine):
                totals[i].weight += weights[:, k].sum()
                totals[i].baseline += terms @ weights[:, k]
                np.add.at(totals[i].first, columns, np.append(first[:, k], weights[:, k] @ block.t))
                np.add.at(totals[i].second, columns, np.append(second[:, k], weights[:, k] @ block.t**2))
    return dict(zip(views, totals, strict=True))
