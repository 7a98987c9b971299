"""Training data that is prepared once, and then gives any number of runs their costs and gradients."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from sparkridge.assignment.shared_passes import SharedPasses
from sparkridge.engines.choice import ALWAYS_NARROW, open_engine
from sparkridge.engines.engine import Engine, Needs
from sparkridge.errors import require
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.subsets import ALL_ROWS, Rows, mini_batch
from sparkridge.numerics.sums import View
from sparkridge.optimize.driver import Evaluation, Vector
from sparkridge.options import Options, require_number, require_whole
from sparkridge.runtime.classic import RDD
from sparkridge.runtime.cluster import cached
from sparkridge.runtime.dataset import T
from sparkridge.runtime.spark import SparkDataset
from sparkridge.training.holdout import feature_maps
from sparkridge.training.problem import Problem
from sparkridge.training.solvers import VECTORS, Job, Solution, solve


@dataclass(frozen=True)
class MiniBatches:
    """Which rows a batch holds follows from the seed and the rows' positions, so every engine draws the same ones."""

    count: int
    fraction: float
    seed: int

    def __post_init__(self) -> None:
        require_number(self.fraction, "fraction")
        require(self.fraction <= 1, f"fraction must be at most 1, not {self.fraction!r}")
        require_whole(self.seed, "seed", 0)

    def rows(self, index: int) -> Rows:
        return mini_batch(int(self.seed), index, self.fraction)


@dataclass(frozen=True)
class FastPoints:
    """Stands in for a cached RDD of some rows, and has their cost and gradient without the per-sample code."""

    is_cached: ClassVar[bool] = True
    data: "TrainingSet"
    view: View

    def cost_grad(self, w: Vector, reg_param: float) -> Evaluation:
        answer = self.data.evaluate(self.view, w, reg_param)
        assert answer
        return float(answer[0]), answer[1]

    def isEmpty(self) -> bool:
        if self.view not in self.data.empty:
            self.data.empty[self.view] = self.data.evaluate(self.view, np.zeros(self.data.width), 0) is None
        return self.data.empty[self.view]


@dataclass
class TrainingSet:
    """With `literal`, training goes through the per-sample code, and the engine only checks and measures the data."""

    dataset: SparkDataset
    feature_map: FeatureMap
    engine: Engine
    batches: MiniBatches | None
    literal: bool
    empty: dict[View, bool] = field(default_factory=dict)
    _curvatures: dict[float, float] = field(default_factory=dict)
    _shared: SharedPasses | None = None

    @property
    def rows(self) -> int:
        return self.engine.tally.rows

    @property
    def width(self) -> int:
        """The number of features that are trained. The fast route leaves out any that are zero throughout."""
        return self.engine.width

    @property
    def all_features(self) -> int:
        return len(self.engine.active)

    def spread_out(self, w: Vector) -> Vector:
        return self.engine.spread_out(w)

    @cached_property
    def rdd(self) -> RDD:
        return self.dataset.points(ALL_ROWS, self.feature_map)

    def fast_points(self, rows: Rows = ALL_ROWS) -> FastPoints:
        return FastPoints(self, View(rows))

    def points(self, rows: Rows = ALL_ROWS) -> RDD | FastPoints:
        if not self.literal:
            return self.fast_points(rows)
        return self.rdd if rows == ALL_ROWS else self.dataset.points(rows, self.feature_map)

    def evaluate(self, view: View, w: Vector, reg_param: float) -> Evaluation | None:
        objective = self.engine.plain_objective(reg_param, view)
        return self._shared.ask(objective, w) if self._shared else self.engine.evaluate([objective], [w])[0]

    def map(self, run: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Like the built-in map. Where each gradient takes a pass over blocks, the runs share their passes."""
        if self.literal or not self.engine.takes_passes:
            return list(map(run, items))
        self._shared = SharedPasses(self.engine.evaluate)
        try:
            return self._shared.map(run, items, self.engine.runs_at_once(VECTORS["lbfgs"]))
        finally:
            self._shared = None

    def curvature(self, reg_param: float) -> float:
        """The top eigenvalue of the Hessian of Eq. 2."""
        if reg_param not in self._curvatures:
            self._curvatures[reg_param] = self.engine.top_curvature(self.engine.plain_objective(reg_param, View()))
        return self._curvatures[reg_param]

    def factor(self) -> Matrix | None:
        """The factor R of [X t] = QR, or None if the data is too wide for it."""
        with ExitStack() as stack:
            engine = self.engine
            if engine.takes_passes:  # One factor may fit where the batches' don't.
                needs = Needs(maps=[self.feature_map], all_columns=self.literal)
                engine = stack.enter_context(open_engine(self.dataset, needs))
            factor = engine.factor(View(), intercept=False)
            return None if factor is None else factor[:, np.append(self.engine.active[engine.active], True)]

    def solve(self, reg_param: float, intercept: bool = False) -> Solution:
        """The optimum by `fit`'s own exact solver."""
        return solve([Job(Problem(self.engine, View(), intercept), reg_param)], Options(tolerance=1e-10))[0]

    def solve_by_cg(self, reg_param: float) -> Vector:
        solution = self.solve(reg_param)
        require(solution.converged, "the optimum is out of CG's reach on this data; use a larger --reg-param")
        return solution.w


@contextmanager
def prepare(
    dataset: SparkDataset, engine_name: str, batches: MiniBatches | None = None, all_columns: bool = False
) -> Iterator[TrainingSet]:
    """The engine's first pass checks every cell, which the plain per-sample code does not."""
    literal, maps = engine_name == "sample", feature_maps(dataset, [ALL_ROWS])
    views = [View(batches.rows(k)) for k in range(batches.count)] if batches and not literal else []
    needs = Needs(others=views, maps=maps, all_columns=all_columns or literal)
    with ExitStack() as stack:
        rdd = stack.enter_context(cached(dataset.points(ALL_ROWS, maps[0]))) if literal else None
        cheapest = "summary" if (dataset.layout.width or 0) <= ALWAYS_NARROW else "block"
        engine = stack.enter_context(open_engine(dataset, needs, cheapest if literal else engine_name))
        data = TrainingSet(dataset, maps[0], engine, batches, literal)
        if rdd:
            data.rdd = rdd
        yield data
