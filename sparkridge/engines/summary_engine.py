"""The summary engine: one pass merges factors, and everything after it runs on the driver."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sparkridge.engines.engine import Engine, Needs, Source, require_finite, require_rows
from sparkridge.errors import option, require
from sparkridge.numerics.compact import Mapped
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import moved, smallest_factor
from sparkridge.numerics.losses import Loss
from sparkridge.numerics.merging import merge_dicts
from sparkridge.numerics.scores import Scores
from sparkridge.numerics.subsets import Mask
from sparkridge.numerics.summary import Summarizer, Summary
from sparkridge.numerics.sums import Candidates, LossSums, Moments, View
from sparkridge.numerics.tally import Tally
from sparkridge.optimize.driver import Vector
from sparkridge.readers.table import Layout

MAX_SUMMARY_BYTES = 12 * 2**30
TALLY = "tally"


def groups_of(views: Iterable[View]) -> list[View]:
    """The disjoint groups that views are made of: folds are summarized once, and merged into training sets."""
    return list(dict.fromkeys(View(group, view.feature_map) for view in views for group in view.rows.groups()))


def summary_bytes(views: Iterable[View], width: int, most_rows: float = np.inf) -> float:
    """A process's peak: for each group a buffer, a product and a result, and a few matrices to work in."""
    groups = len(groups_of(views))
    return 8 * (width + 2) * min((width + 2) * (5 * groups + 5), most_rows * (2 * groups + 7))


def _summarize(groups: list[View], start: Callable[[], Summarizer], blocks: Iterable[Mapped]) -> dict[Any, Any]:
    summarizers: dict[View, Summarizer] = defaultdict(start)
    total = Tally()
    with np.errstate(over="ignore", invalid="ignore"):  # The engine reports an overflow.
        for feature_map, block, tally in blocks:
            total += tally
            wanted = (group.rows for group in groups if group.feature_map == feature_map)
            for rows, mask in block.masks(wanted).items():
                summarizers[View(rows, feature_map)].add(block, mask)
        summaries = {group: summary for group in list(summarizers) if (summary := summarizers.pop(group).finish())}
    return {TALLY: total, **summaries}


def _summaries(
    source: Source, views: Sequence[View], numeric: int, width: int, most_rows: float, taken_off: Any = None
) -> dict[Any, Any]:
    groups = groups_of(views)
    task = partial(_summarize, groups, partial(Summarizer, numeric, width - numeric, taken_off))
    return source.aggregate(task, merge_dicts, int(8 * (width + 2) * min((width + 2) * len(groups), most_rows)))


class _Prepared(NamedTuple):
    factor: Matrix  # Of a view's [1, (X t) - origin]. It is zero if the view is empty.
    moments: Moments
    lost_digits: bool


@dataclass
class SummaryEngine(Engine):
    name, takes_passes = "summary", False
    summaries: dict[View, Summary]
    _level_effects: Matrix | None = None  # Taken off the rows, if categories explain a column almost wholly.
    _spans: dict[tuple[View, ...], Summary] = field(default_factory=dict)
    _prepared_views: dict[View, _Prepared] = field(default_factory=dict)

    @classmethod
    def read(
        cls, source: Source, needs: Needs, layout: Layout, active: Mask, numeric: int, most_rows: float, name: str
    ) -> "SummaryEngine":
        """`most_rows` is that of a factor: infinite unless short factors will do."""
        width = int(active.sum())
        size = summary_bytes(needs.views, width, most_rows)
        require(
            size <= MAX_SUMMARY_BYTES,
            f"the closed form needs {size / 2**30:,.1f} GB of factors for {width:,} features; the limit is "
            f"{MAX_SUMMARY_BYTES >> 30} GB. Leave {option('solver')} and {option('engine')} on auto",
        )
        summaries = _summaries(source, needs.views, numeric, width, most_rows)
        tally = summaries.pop(TALLY)
        require_rows(tally, name)
        with np.errstate(over="ignore"):
            squares = [np.linalg.norm(one.factor) ** 2 + one.origin @ one.origin for one in summaries.values()]
        require_finite(np.array(squares), name)
        origin = summaries[min(summaries, key=repr)].whole_origin
        engine = cls(
            layout, needs.loss, tally, active, numeric, origin, source._replace(origin=origin), True, summaries
        )
        if engine._prepared(final := needs.training[0]).lost_digits and (merged := engine._merged(final)):
            effects = merged.moved_to(engine._numeric_origin).level_effects()
            engine = replace(engine, summaries={}, _level_effects=effects, _spans={}, _prepared_views={})
            engine.add_views(needs.views)
        return engine

    @property
    def _numeric_origin(self) -> Vector:
        return np.delete(self.origin, slice(self.numeric, -1))

    def add_views(self, views: Sequence[View]) -> None:
        taken_off = None if self._level_effects is None else (self._numeric_origin, self._level_effects)
        found = _summaries(self.source, views, self.numeric, self.width, self.tally.rows, taken_off)
        del found[TALLY]
        self.summaries |= found

    def _merged(self, view: View) -> Summary | None:
        groups = tuple(group for group in groups_of([view]) if group in self.summaries)
        return self._sum_of(groups) if groups else None

    def _sum_of(self, groups: tuple[View, ...]) -> Summary:
        """A training set is the groups before a fold and those after it, and each such span extends another."""
        if len(groups) == 1:
            return self.summaries[groups[0]]
        if groups in self._spans:
            return self._spans[groups]
        gaps = np.flatnonzero(np.diff([group.rows.members[0] for group in groups]) != 1).tolist()
        cut = gaps[0] + 1 if gaps else 1 if groups[0].rows.members[0] else -1
        total = self._sum_of(groups[:cut]) + self._sum_of(groups[cut:])
        if not gaps:
            self._spans[groups] = total
        return total

    def _prepared(self, view: View) -> _Prepared:
        if view not in self._prepared_views:
            factor, lost_digits = np.zeros((1, self.width + 2)), False
            if merged := self._merged(view):
                # The origin moves last, so that a column which is constant in this view stays exactly so.
                factor, lost_digits = merged.whole_factor(self._level_effects)
                factor = moved(factor, merged.whole_origin - self.origin)
            moments = _moments(factor)
            if len(constant := np.flatnonzero(self.is_constant(moments) & (moments.variance > 0))):
                factor = factor.copy()
                factor[1:, 1 + constant] = moments.variance[constant] = 0
            self._prepared_views[view] = _Prepared(factor, moments, lost_digits)
        return self._prepared_views[view]

    def _whole_factor(self, view: View) -> Matrix:
        return self._prepared(view).factor

    def moments(self, view: View) -> Moments:
        return self._prepared(view).moments

    def covariance(self, view: View) -> Matrix:
        factor = self._whole_factor(view)
        return factor[1:, 1:-1].T @ factor[1:, 1:-1] / factor[0, 0] ** 2

    def factor(self, view: View, intercept: bool) -> Matrix:
        factor = self._whole_factor(view)
        return factor[1:, 1:] if intercept else smallest_factor(factor[:, 1:] + np.outer(factor[:, 0], self.origin))

    def sums(self, candidates: Candidates, loss: Loss) -> LossSums:
        """The factor is itself a small block, whose first column stands for the ones."""
        sums, askers = LossSums.zeros(candidates), defaultdict(list)
        for i, view in enumerate(candidates.views):
            askers[view].append(i)
        for view, mine in askers.items():
            factor = self._whole_factor(view)
            ones, x, t = factor[:, 0], factor[:, 1:-1], factor[:, -1]
            value, slope = loss.value_and_slope(candidates.w[mine] @ x.T + np.outer(candidates.b[mine], ones), t)
            sums.weight[mine], sums.loss[mine] = ones[0] ** 2, value.sum(axis=1)
            sums.gradient[mine], sums.slope[mine] = slope @ x, slope @ ones
        return sums

    def baseline(self, view: View) -> float:
        weight, mean, _ = self.moments(view)
        return float(mean[-1]) if weight else np.nan

    def scores(self, candidates: Candidates, baselines: Sequence[float]) -> list[Scores]:
        scores = []
        for view, loss, b in zip(candidates.views, self.sums(candidates, self.loss).loss, baselines, strict=True):
            moments = self.moments(view)
            weight, mean, variance = moments.weight, float(moments.mean[-1]), moments.variance[-1]
            baseline_loss = float(weight * (variance + (mean - b) ** 2) / 2)
            scores.append(Scores(weight, float(loss), baseline_loss, mean, float(weight * variance)))
        return scores


def _moments(factor: Matrix) -> Moments:
    if not (weight := factor[0, 0] ** 2):
        return Moments(0.0, factor[0, 1:], factor[0, 1:])
    centred = factor[1:, 1:]
    return Moments(weight, factor[0, 1:] / factor[0, 0], np.einsum("ij,ij->j", centred, centred) / weight)
