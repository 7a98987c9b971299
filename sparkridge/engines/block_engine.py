"""The block engine: each pass is matrix products on blocks that are memory-mapped on the workers' disks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from sparkridge.engines.engine import Engine, require_finite
from sparkridge.numerics.compact import Compact, Mapped, UsedColumns, renumbered
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.grams import Gram
from sparkridge.numerics.losses import Loss
from sparkridge.numerics.merging import add_into, merge_dicts
from sparkridge.numerics.objective import Coordinates, Objective, Penalty
from sparkridge.numerics.scores import Scores
from sparkridge.numerics.subsets import Rows
from sparkridge.numerics.sums import (
    Candidates,
    LossSums,
    Moments,
    View,
    curvature_sums,
    in_view,
    loss_sums,
    power_sums,
    views_of,
)
from sparkridge.optimize.driver import History, Run, Vector
from sparkridge.optimize.methods import line_search_lbfgs

# A column whose mean is this many standard deviations from zero would lose digits if centred only virtually.
LARGE_OFFSET = 1e3
BASELINE_ITERATIONS, BASELINE_TOLERANCE = 100, 1e-11


def _on_renumbered(
    used: UsedColumns | None, task: Callable[..., Any], arguments: Any, blocks: Iterator[Compact]
) -> Any:
    return task(renumbered(blocks, used), *arguments)


def _scores(
    blocks: Iterator[Compact], candidates: Candidates, baselines: Sequence[float], loss: Loss
) -> dict[int, Scores]:
    totals = {i: Scores() for i in range(len(candidates.b))}
    for block in blocks:
        chosen = views_of(block, candidates.views)
        masks = block.masks(candidates.views[i].rows for i in chosen)
        for i in chosen:
            own = block.masked(masks[candidates.views[i].rows])
            linear = own.design.times(candidates.w[i].take(block.columns)) + candidates.b[i]
            totals[i] += loss.scores(linear, own.offset, own.t, own.weights, baselines[i])
    return totals


def _gram(view: View, width: int, blocks: Iterable[Mapped]) -> Matrix:
    gram = Gram.zeros(width)
    for block in in_view(blocks, view):
        gram.add(block, block.weights)
    return gram.matrix()


@dataclass
class BlockEngine(Engine):
    name, takes_passes = "block", True
    used: UsedColumns | None  # None if the blocks' columns are the active ones already.
    entries_per_row: float
    _moments: dict[View, Moments] = field(default_factory=dict)
    _baselines: dict[View, float] = field(default_factory=dict)

    def aggregate(self, task: Callable[..., Any], *arguments: Any, vectors: int, merge: Any = merge_dicts) -> Any:
        """One pass of task(blocks, *arguments), whose result holds about so many vectors."""
        result_bytes = 8 * vectors * self.width + len(self.active) // 8
        return self.source.blocks.aggregate(partial(_on_renumbered, self.used, task, arguments), merge, result_bytes)

    def sums(self, candidates: Candidates, loss: Loss, curved: Mapping[int, Rows] | None = None) -> LossSums:
        """`curved` names the candidates whose curvature is wanted too, each on some rows."""
        vectors = len(candidates.b) + len(curved or ()) * self.width
        task, more = (curvature_sums, [curved, self.numeric]) if curved else (loss_sums, [])
        return self.aggregate(task, candidates, loss, *more, vectors=vectors, merge=add_into)

    def baseline(self, view: View) -> float:
        return self._baselines[view]

    def scores(self, candidates: Candidates, baselines: Sequence[float]) -> list[Scores]:
        found = self.aggregate(_scores, candidates, baselines, self.loss, vectors=len(candidates.b))
        return list(found.values())

    def covariance(self, view: View) -> Matrix | None:
        if not self.affords_matrix:
            return None
        weight, mean, _ = self.moments(view)
        gram = self.source.aggregate(partial(_gram, view, self.width), size=8 * self.width**2)
        return gram[1:, 1:] / weight - np.outer(mean[:-1], mean[:-1])

    def factor(self, view: View, intercept: bool) -> None:
        return None

    def add_views(self, views: Sequence[View]) -> None:
        """Each pass works out its views' rows."""

    def measure(self, views: Sequence[View], name: str) -> None:
        """Take the views' moments, in as few passes as the memory budget allows."""
        size = self.runs_at_once(vectors=8)
        for start in range(0, len(views), size):
            group = views[start : start + size]
            for view, sums in self.aggregate(power_sums, group, self.width, self.loss, vectors=2 * len(group)).items():
                require_finite(sums.second, name)
                self._moments[view] = moments = sums.moments()
                moments.variance[self.is_constant(moments)] = 0
                self._baselines[view] = self.loss.baseline(*sums.baseline)
            if self.layout.offset and not self.loss.exact_baseline:
                self._solve_baselines([view for view in group if np.isfinite(self._baselines[view])])

    def _solve_baselines(self, views: Sequence[View]) -> None:
        runs, nowhere = [], np.broadcast_to(0.0, self.width)
        for view in views:
            unit = float(self.loss.curvature(self.loss.link(self.moments(view).mean[-1]))) ** -0.5
            only_b = Coordinates(nowhere, self._baselines[view], 0.0, unit)
            optimizer = line_search_lbfgs(np.zeros(only_b.size), BASELINE_ITERATIONS, memory=1)
            runs.append(Run(optimizer, Objective(view, Penalty(), only_b), History.until(BASELINE_TOLERANCE)))
        self.drive(runs)
        self._baselines |= {run.objective.view: run.objective.coordinates.model(run.history.w)[1] for run in runs}

    def moments(self, view: View) -> Moments:
        return self._moments[view]

    def large_offsets(self, view: View) -> Vector:
        """The mean of each column of [X t] that is far from zero for its spread, and zero for the others."""
        _, mean, variance = self.moments(view)
        offsets = np.where(mean**2 > LARGE_OFFSET**2 * variance, mean, 0.0)
        offsets[self.numeric : -1] = 0
        offsets[-1] *= self.loss.quadratic
        return offsets
