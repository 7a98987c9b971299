"""The block engine: each pass is matrix products on dense or CSR blocks, memory-mapped on the workers' disks."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from sparkridge.engines.engine import Engine, Needs, require_finite
from sparkridge.numerics.block import Block, Matrix, Vector
from sparkridge.numerics.compact import Compact, Origin, UsedColumns, renumbered
from sparkridge.numerics.losses import LOGISTIC, Loss
from sparkridge.numerics.merging import add_into, merge_dicts
from sparkridge.numerics.scores import Scores
from sparkridge.numerics.sums import Candidates, LossSums, Moments, View, gram_sums, loss_sums, margins, power_sums
from sparkridge.numerics.tally import Tally
from sparkridge.runtime.dataset import Blocks

# A column whose mean is this many standard deviations from zero would lose digits if centred only virtually.
LARGE_OFFSET = 1e3


def mapped_blocks(needs: Needs, blocks: Iterator[Block]) -> Iterator[tuple[int, Block, Tally]]:
    """Each block under each feature map. Its tally comes with the first piece alone."""
    for block in blocks:
        tally = Tally.of(block, needs.training[0].rows, needs.count_nonzeros)
        if needs.loss.name == LOGISTIC.name:
            block = replace(block, t=(block.t > 0).astype(float))
        for number, feature_map in enumerate(needs.maps):
            for piece in feature_map.apply(block):
                yield number, piece, tally
                tally = Tally()


def compact_blocks(needs: Needs, origin: Origin | None, blocks: Iterator[Block]) -> Iterator[Compact]:
    for number, block, tally in mapped_blocks(needs, blocks):
        yield Compact.of(origin.subtract(block) if origin else block, number, tally)


def survey(blocks: Iterator[Compact]) -> dict[str, Any]:
    """The tally, the columns in use and the number of stored entries."""
    tally, used, entries = Tally(), np.zeros(0, bool), 0
    for block in blocks:
        tally, entries = tally + block.tally, entries + block.x.size
        if (needed := block.columns.max(initial=-1) + 1) > len(used):
            used = np.pad(used, (0, needed - len(used)))
        used[block.columns] = True
    return {"tally": tally, "used": UsedColumns.of(used), "entries": entries}


def _on_renumbered(
    used: UsedColumns | None, task: Callable[..., Any], arguments: Any, blocks: Iterator[Compact]
) -> Any:
    return task(renumbered(blocks, used), *arguments)


def _scores(blocks: Iterator[Compact], points: Candidates, loss: Loss) -> dict[int, Scores]:
    totals = {i: Scores() for i in range(len(points.b))}
    for block, mine, weights, margin in margins(blocks, points):
        for column, i in enumerate(mine):
            totals[i] += Scores.of(loss, margin[:, column], block.t, weights[:, column])
    return totals


@dataclass
class BlockEngine(Engine):
    name = "block"
    blocks: Blocks
    used: UsedColumns | None  # None if the blocks' columns are the active ones already.
    _moments: dict[View, Moments] = field(default_factory=dict)

    def aggregate(self, task: Callable[..., Any], *arguments: Any, vectors: int, merge: Any = merge_dicts) -> Any:
        """One pass of task(blocks, *arguments), whose result holds about so many vectors."""
        result_bytes = 8 * vectors * self.width + len(self.active) // 8
        return self.blocks.aggregate(partial(_on_renumbered, self.used, task, arguments), merge, result_bytes)

    def sums(self, points: Candidates, loss: Loss) -> LossSums:
        return self.aggregate(loss_sums, points, loss, vectors=len(points.b), merge=add_into)

    def covariance(self, view: View) -> Matrix:
        weight, mean, _ = self.moments(view)
        gram = self.aggregate(gram_sums, view, self.width, vectors=self.width, merge=operator.add)
        return gram / weight - np.outer(mean[:-1], mean[:-1])

    def scores(self, points: Candidates) -> list[Scores]:
        return list(self.aggregate(_scores, points, self.loss, vectors=len(points.b)).values())

    def measure(self, views: Sequence[View], name: str) -> None:
        """Take the views' moments, in as few passes as the memory budget allows."""
        size = self.runs_at_once(vectors=8)
        for start in range(0, len(views), size):
            group = views[start : start + size]
            for view, sums in self.aggregate(power_sums, group, self.width, vectors=2 * len(group)).items():
                require_finite(sums.second, name)
                self._moments[view] = sums.moments()

    def moments(self, view: View) -> Moments:
        return self._moments[view]

    def large_offsets(self, view: View) -> Vector:
        """The mean of each column of [X t] that is far from zero for its spread, and zero for the others."""
        _, mean, variance = self.moments(view)
        offsets = np.where(mean**2 > LARGE_OFFSET**2 * variance, mean, 0.0)
        offsets[-1] *= self.loss.name != LOGISTIC.name
        return offsets
