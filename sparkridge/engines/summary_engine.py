"""The summary engine: one pass merges triangular factors, and everything after it runs on the driver."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from sparkridge.engines.engine import Engine, Needs, Source, require_finite, require_rows
from sparkridge.errors import option, require
from sparkridge.numerics.compact import Mapped
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import factor_of
from sparkridge.numerics.losses import Loss
from sparkridge.numerics.merging import merge_dicts
from sparkridge.numerics.scores import Scores
from sparkridge.numerics.subsets import Mask
from sparkridge.numerics.summary import Summarizer, Summary
from sparkridge.numerics.sums import Candidates, LossSums, Moments, View, askers_of
from sparkridge.numerics.tally import Tally
from sparkridge.optimize.driver import Vector
from sparkridge.readers.table import Layout

MAX_SUMMARY_BYTES = 12 * 2**30
TALLY = "tally"


def groups_of(views: Iterable[View]) -> list[View]:
    """The disjoint groups that views are made of: folds are summarized once, and merged into training sets."""
    return list(dict.fromkeys(View(group, view.feature_map) for view in views for group in view.rows.groups()))


def summary_bytes(views: Iterable[View], width: int) -> int:
    """A process's peak: for each group a buffer, a product and a result, and a few matrices to work in."""
    return 8 * (width + 2) ** 2 * (5 * len(groups_of(views)) + 5)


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
    source: Source, views: Sequence[View], numeric: int, width: int, taken_off: Any = None
) -> dict[Any, Any]:
    groups = groups_of(views)
    task = partial(_summarize, groups, partial(Summarizer, numeric, width - numeric, taken_off))
    return source.aggregate(task, merge_dicts, 8 * (width + 2) ** 2 * len(groups))


@dataclass
class SummaryEngine(Engine):
    name, takes_passes = "summary", False
    summaries: dict[View, Summary]
    _level_effects: Matrix | None = None  # Taken off the rows, if categories explain a column almost wholly.
    _factors: dict[View, tuple[Matrix, bool]] = field(default_factory=dict)

    @classmethod
    def read(
        cls, source: Source, needs: Needs, layout: Layout, active: Mask, numeric: int, name: str
    ) -> "SummaryEngine":
        width = int(active.sum())
        size = summary_bytes(needs.views, width)
        require(
            size <= MAX_SUMMARY_BYTES,
            f"the closed form needs {size / 2**30:,.1f} GB of factors for {width:,} features; the limit is "
            f"{MAX_SUMMARY_BYTES >> 30} GB. Leave {option('solver')} and {option('engine')} on auto",
        )
        summaries = _summaries(source, needs.views, numeric, width)
        tally = summaries.pop(TALLY)
        require_rows(tally, name)
        with np.errstate(over="ignore"):
            squares = [np.linalg.norm(one.factor) ** 2 + one.origin @ one.origin for one in summaries.values()]
        require_finite(np.array(squares), name)
        origin = np.insert(summaries[min(summaries, key=repr)].origin, -1, np.zeros(width - numeric))
        engine = cls(
            layout, needs.loss, tally, active, numeric, origin, source._replace(origin=origin), True, summaries
        )
        engine._whole_factor(final := needs.training[0])
        if engine._factors[final][1] and (merged := engine._merged(final)):
            engine = replace(engine, summaries={}, _level_effects=merged.level_effects(), _factors={})
            engine.add_views(needs.views)
        return engine

    @property
    def _numeric_origin(self) -> Vector:
        return np.delete(self.origin, slice(self.numeric, -1))

    def add_views(self, views: Sequence[View]) -> None:
        taken_off = None if self._level_effects is None else (self._numeric_origin, self._level_effects)
        found = _summaries(self.source, views, self.numeric, self.width, taken_off)
        del found[TALLY]
        self.summaries |= found

    def _merged(self, view: View) -> Summary | None:
        summaries = [self.summaries[group] for group in groups_of([view]) if group in self.summaries]
        return reduce(operator.add, summaries).moved_to(self._numeric_origin) if summaries else None

    def _whole_factor(self, view: View) -> Matrix:
        """R of the view's [1, (X t) - origin]. It is zero if the view is empty."""
        if view not in self._factors:
            factor, lost_digits = np.zeros((self.width + 2, self.width + 2)), False
            if merged := self._merged(view):
                factor, lost_digits = merged.whole_factor(self._level_effects)
                factor[1:, 1 + np.flatnonzero(self.is_constant(_moments(factor)))] = 0
            self._factors[view] = factor, lost_digits
        return self._factors[view][0]

    def moments(self, view: View) -> Moments:
        return _moments(self._whole_factor(view))

    def covariance(self, view: View) -> Matrix:
        factor = self._whole_factor(view)
        return factor[1:, 1:-1].T @ factor[1:, 1:-1] / factor[0, 0] ** 2

    def factor(self, view: View, intercept: bool) -> Matrix:
        factor = self._whole_factor(view)
        return factor[1:, 1:] if intercept else factor_of(factor[:, 1:] + np.outer(factor[:, 0], self.origin))

    def sums(self, candidates: Candidates, loss: Loss) -> LossSums:
        """The factor is itself a small block, whose first column stands for the ones."""
        sums = LossSums.zeros(candidates)
        for view, mine in askers_of(candidates.views).items():
            factor = self._whole_factor(view)
            ones, x, t = factor[:, 0], factor[:, 1:-1], factor[:, -1]
            value, slope = loss.value_and_slope(candidates.w[mine] @ x.T + np.outer(candidates.b[mine], ones), t)
            sums.weight[mine], sums.loss[mine] = ones[0] ** 2, value.sum(axis=1)
            sums.gradient[mine], sums.slope[mine] = slope @ x, slope @ ones
        return sums

    def baseline(self, view: View) -> float:
        weight, mean, _ = self.moments(view)
        return float(mean[-1]) if weight else np.nan

    def scores(self, candidates: Candidates, baselines: Sequence[float], in_full: bool = True) -> list[Scores]:
        labels, scores = {view: self.moments(view) for view in set(candidates.views)}, []
        for view, loss, b in zip(candidates.views, self.sums(candidates, self.loss).loss, baselines, strict=True):
            weight, mean, variance = labels[view].weight, float(labels[view].mean[-1]), labels[view].variance[-1]
            baseline_loss = float(weight * (variance + (mean - b) ** 2) / 2)
            scores.append(Scores(weight, float(loss), baseline_loss, mean, float(weight * variance)))
        return scores


def _moments(factor: Matrix) -> Moments:
    if not (weight := factor[0, 0] ** 2):
        return Moments(0.0, factor[0, 1:], factor[0, 1:])
    centred = factor[1:, 1:]
    return Moments(weight, factor[0, 1:] / factor[0, 0], np.einsum("ij,ij->j", centred, centred) / weight)
