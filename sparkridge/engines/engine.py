"""What all engines share: their interface, and the objectives and runs that are built on it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from sparkridge.errors import require
from sparkridge.numerics.block import Matrix, Vector
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.losses import SPREAD, SQUARED, Loss
from sparkridge.numerics.objective import Objective, evaluate
from sparkridge.numerics.scores import Scores
from sparkridge.numerics.subsets import Mask
from sparkridge.numerics.sums import Candidates, LossSums, Moments, View
from sparkridge.numerics.tally import Tally
from sparkridge.numerics.totals import totals_error
from sparkridge.optimize.curvature import largest_eigenvalue
from sparkridge.optimize.driver import Evaluation, Run, lock_step
from sparkridge.readers.table import Layout

# The driver's memory for the vectors of the runs that share passes. A single run may take up to MAX_RUN_BYTES.
RUN_BUDGET_BYTES = 2**30
MAX_RUN_BYTES = 2**33
MAX_RUNS_AT_ONCE = 64


class Needs(NamedTuple):
    """What an engine will be asked, so that its first pass can prepare for all of it."""

    training: Sequence[View] = (View(),)  # Views whose moments are wanted. The first is the final model's.
    others: Sequence[View] = ()
    maps: Sequence[FeatureMap] = (FeatureMap(),)
    loss: Loss = SQUARED
    count_nonzeros: bool = False
    unpenalized: bool = False  # The problem may be singular, which only the closed form can tell.
    all_columns: bool = False  # Also those that are zero throughout.

    @property
    def views(self) -> list[View]:
        return [*self.training, *self.others]


@dataclass
class Engine(ABC):
    """Vectors hold only the `active` columns, and features and labels are measured from `origin`."""

    name: ClassVar[str]
    layout: Layout
    loss: Loss
    tally: Tally
    active: Mask
    origin: Vector  # Of [X t].

    @abstractmethod
    def moments(self, view: View) -> Moments: ...

    @abstractmethod
    def sums(self, points: Candidates, loss: Loss) -> LossSums: ...

    @abstractmethod
    def covariance(self, view: View) -> Matrix:
        """Of the features, from one pass. It is meant for narrow data."""

    def scores(self, points: Candidates) -> list[Scores]:
        """How well each point predicts its view. Under squared loss the sums and moments tell."""
        sums, labels = self.sums(points, self.loss), [self.moments(view) for view in points.views]
        return [
            Scores(weight, float(loss), float(mean[-1]), float(weight * variance[-1]))
            for (weight, mean, variance), loss in zip(labels, sums.loss, strict=True)
        ]

    @property
    def width(self) -> int:
        return len(self.origin) - 1

    def spread_out(self, w: Vector) -> Vector:
        """Coefficients for all columns, from those of the active ones."""
        coefficients = np.zeros(len(self.active))
        coefficients[self.active] = w
        return coefficients

    def intercept(self, w: Vector, b: float) -> float:
        """In the input's own units, from the margin (x - origin).w + b."""
        return float(b + self.origin[-1] - self.origin[:-1] @ w)

    def plain_objective(self, penalty: Vector | float, view: View) -> Objective:
        """The objective without an intercept, in the input's own units."""
        return Objective(view, penalty, anchor=-self.origin[:-1], base=-self.origin[-1])

    def evaluate(self, objectives: Sequence[Objective], vs: Sequence[Vector]) -> list[Evaluation | None]:
        return evaluate(partial(self.sums, loss=self.loss), objectives, vs)

    def runs_at_once(self, vectors: int) -> int:
        """How many runs fit the memory budget, when each keeps so many vectors."""
        run_bytes = 8 * vectors * (self.width + 1)
        require(
            run_bytes <= MAX_RUN_BYTES,
            f"this solver needs {run_bytes / 2**30:.1f} GB for {self.width:,} features in use; "
            f"the limit is {MAX_RUN_BYTES >> 30} GB",
        )
        return int(np.clip(RUN_BUDGET_BYTES // run_bytes, 1, MAX_RUNS_AT_ONCE))

    def drive(self, runs: Sequence[Run], vectors: int) -> None:
        lock_step(runs, self.evaluate, self.runs_at_once(vectors))

    def hessian_times(self, objective: Objective, vs: Sequence[Vector]) -> list[Vector]:
        """Products with the Hessian that `objective` has under squared loss, from one pass."""
        homogeneous = [replace(objective, base=0.0)] * len(vs)
        return [answer[1] for answer in evaluate(partial(self.sums, loss=SPREAD), homogeneous, vs) if answer]

    def top_curvature(self, objective: Objective) -> float:
        return largest_eigenvalue(lambda v: self.hessian_times(objective, [v])[0], objective.size) or 1.0


def require_rows(tally: Tally, name: str) -> None:
    for file, sums in tally.sums.items():
        if (row := sums.totals_row()) is not None:
            raise totals_error(f"{file or name}, data row {row + 1}")
    dropped = f" once the {tally.dropped:,} with missing cells are dropped" if tally.dropped else ""
    require(tally.rows, f"{name} has no rows{dropped}")
    require(tally.squared_weight, f"{name} has no training rows with a weight above zero")


def require_finite(values: Vector, name: str) -> None:
    require(np.isfinite(values).all(), f"{name} holds numbers so large that their squares overflow; rescale them")
