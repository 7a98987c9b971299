"""The summary engine: one pass merges triangular factors, and everything after it runs on the driver."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import linalg

from sparkridge.engines.engine import Engine, Needs, require_finite, require_rows
from sparkridge.errors import option, require
from sparkridge.numerics.block import Block, Matrix, Vector
from sparkridge.numerics.closed_form import solve_ridge
from sparkridge.numerics.losses import Loss
from sparkridge.numerics.merging import merge_dicts
from sparkridge.numerics.subsets import Mask, masks
from sparkridge.numerics.summary import Summarizer, Summary
from sparkridge.numerics.sums import Candidates, LossSums, Moments, View
from sparkridge.numerics.tally import Tally
from sparkridge.readers.table import Layout
from sparkridge.runtime.dataset import Blocks

MAX_SUMMARY_BYTES = 2**31
TALLY = "tally"

# Yields each block under each feature map: the map's number, the mapped block, and a share of the tally.
Mapped = Callable[[Iterator[Any]], Iterable[tuple[int, Block, Tally]]]


def groups_of(views: Iterable[View]) -> list[View]:
    """The disjoint pieces that views are made of: folds are summarized once, and merged into training sets."""
    return list(dict.fromkeys(View(part, view.feature_map) for view in views for part in view.rows.groups()))


def summary_bytes(needs: Needs, width: int) -> int:
    return 8 * (width + 2) ** 2 * len(groups_of(needs.views))


def _summarize(mapped: Mapped, parts: list[View], width: int, blocks: Iterator[Any]) -> dict[Any, Any]:
    summarizers: dict[View, Summarizer] = defaultdict(lambda: Summarizer(width))
    total = Tally()
    with np.errstate(over="ignore", invalid="ignore"):  # The engine reports an overflow.
        for feature_map, block, tally in mapped(blocks):
            total += tally
            for rows, mask in masks(
                (part.rows for part in parts if part.feature_map == feature_map), block.positions
            ).items():
                summarizers[View(rows, feature_map)].add(block, mask)
        summaries = {part: summary for part in list(summarizers) if (summary := summarizers.pop(part).finish())}
    return {TALLY: total, **summaries}


@dataclass
class SummaryEngine(Engine):
    name = "summary"
    parts: dict[View, Summary]
    _factors: dict[View, Matrix] = field(default_factory=dict)

    @classmethod
    def read(
        cls, blocks: Blocks, mapped: Mapped, needs: Needs, layout: Layout, active: Mask, name: str
    ) -> "SummaryEngine":
        width = int(active.sum())
        size = summary_bytes(needs, width)
        require(
            size <= MAX_SUMMARY_BYTES,
            f"the closed form needs {size / 2**30:,.1f} GB of factors for {width:,} features; the limit is "
            f"{MAX_SUMMARY_BYTES >> 30} GB. Leave {option('solver')} and {option('engine')} on auto",
        )
        parts = blocks.aggregate(partial(_summarize, mapped, groups_of(needs.views), width), merge_dicts, size)
        tally = parts.pop(TALLY)
        require_rows(tally, name)
        with np.errstate(over="ignore"):
            require_finite(
                np.array([np.square(part.factor).sum() + part.origin @ part.origin for part in parts.values()]), name
            )
        return cls(layout, needs.loss, tally, active, parts[min(parts, key=repr)].origin, parts)

    def factor(self, view: View) -> Matrix:
        """R of the view's [1, (X t) - origin]. It is zero if the view is empty."""
        if view not in self._factors:
            summaries = [self.parts[part] for part in groups_of([view]) if part in self.parts]
            empty = Summary(self.origin, np.zeros((self.width + 2, self.width + 2)))
            self._factors[view] = reduce(operator.add, summaries or [empty]).moved_to(self.origin).factor
        return self._factors[view]

    def moments(self, view: View) -> Moments:
        factor = self.factor(view)
        weight = factor[0, 0] ** 2
        if not weight:
            return Moments(0.0, factor[0, 1:], factor[0, 1:])
        return Moments(weight, factor[0, 1:] / factor[0, 0], np.square(factor[1:, 1:]).sum(axis=0) / weight)

    def covariance(self, view: View) -> Matrix:
        factor = self.factor(view)
        return factor[1:, 1:-1].T @ factor[1:, 1:-1] / factor[0, 0] ** 2

    def sums(self, points: Candidates, loss: Loss) -> LossSums:
        """The factor is itself a small block, whose first column stands for the ones."""
        sums = LossSums.zeros(points)
        askers = defaultdict(list)
        for i, view in enumerate(points.views):
            askers[view].append(i)
        for view, mine in askers.items():
            factor = self.factor(view)
            ones, x, t = factor[:, 0], factor[:, 1:-1], factor[:, -1]
            value, slope = loss.value_and_slope(points.w[mine] @ x.T + np.outer(points.b[mine], ones), t)
            sums.weight[mine], sums.loss[mine] = ones[0] ** 2, value.sum(axis=1)
            sums.gradient[mine], sums.slope[mine] = slope @ x, slope @ ones
        return sums

    def design_factor(self, view: View, intercept: bool) -> Matrix:
        """The square triangular factor of [X t], centred if there is an intercept."""
        if intercept:
            return self.factor(view)[1:, 1:]
        uncentred = Summary(self.origin, self.factor(view)).moved_to(np.zeros_like(self.origin)).factor
        return linalg.qr(uncentred[:, 1:], mode="r")[0][:-1]

    def solve(
        self, view: View, intercept: bool, scale: Vector, reg_params: Iterable[float]
    ) -> Iterator[tuple[Vector, int]]:
        """For each lambda, the exact coefficients under the penalty lambda/2 * |scale * w|^2, and the rank."""
        factor, weight = self.design_factor(view, intercept), self.factor(view)[0, 0] ** 2
        return (solve_ridge(factor, weight * reg_param * scale**2, scale) for reg_param in reg_params)
