"""What all engines share: their interface, and the objectives and runs that are built on it."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sparkridge.errors import require
from sparkridge.numerics.compact import Mapped
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import SINGULAR, SINGULAR_WITH_SUMS
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.losses import LOSSES, Loss, Spread
from sparkridge.numerics.objective import Coordinates, Objective, Penalty, evaluate
from sparkridge.numerics.scores import Scores
from sparkridge.numerics.subsets import Mask
from sparkridge.numerics.sums import Candidates, LossSums, Moments, View
from sparkridge.numerics.tally import Tally
from sparkridge.numerics.totals import totals_error
from sparkridge.optimize.curvature import largest_eigenvalue
from sparkridge.optimize.driver import Evaluation, Run, Vector, lock_step
from sparkridge.options import Options
from sparkridge.readers.table import Layout
from sparkridge.runtime.dataset import Blocks, Merge, T

# The driver's memory for the vectors of the runs that share passes. A single run may take up to MAX_RUN_BYTES.
RUN_BUDGET_BYTES = 2**30
MAX_RUN_BYTES = 2**33
MAX_RUNS_AT_ONCE = 128
MAX_MATRIX_WIDTH = 4000  # The most columns for which a square matrix of them is formed unasked.
# A column whose spread is this small beside its mean differs from a constant by rounding alone.
CONSTANT = 2e-14


class Needs(NamedTuple):
    """What an engine will be asked, so that its first pass can prepare for all of it."""

    training: Sequence[View] = (View(),)  # Views whose moments are wanted. The first is the final model's.
    others: Sequence[View] = ()
    maps: Sequence[FeatureMap] = (FeatureMap(),)
    loss: Loss = LOSSES[Options.loss]
    count_nonzeros: bool = False
    unpenalized: bool = False  # The problem may be singular, which only the closed form can tell.
    takes_short_factors: bool = False  # Its solvers need no square matrix where the rows are few.
    all_columns: bool = False  # Also those that are zero throughout.
    partitions: bool = False  # Blocks of different partitions must stay apart.

    @property
    def views(self) -> list[View]:
        return [*self.training, *self.others]


class Source(NamedTuple):
    """Where an engine reads its rows. `mapped` gives them over the active columns, without `origin` taken off."""

    blocks: Blocks
    mapped: Callable[[Iterator[Any]], Iterable[Mapped]]
    origin: Vector | None = None

    def aggregate(self, task: Callable[[Iterable[Mapped]], T], merge: Merge[T] = operator.add, size: int = 0) -> T:
        return self.blocks.aggregate(partial(_on_mapped, self.mapped, task), merge, size)


def _on_mapped(mapped: Callable[..., Iterable[Mapped]], task: Callable[..., T], blocks: Iterator[Any]) -> T:
    return task(mapped(blocks))


@dataclass
class Engine(ABC):
    """Vectors hold only the `active` columns, the `numeric` ones first, and all is measured from `origin`."""

    name: ClassVar[str]
    takes_passes: ClassVar[bool]  # Otherwise all that it is asked is answered on the driver.
    layout: Layout
    loss: Loss
    tally: Tally
    active: Mask
    numeric: int
    origin: Vector  # Of [X t].
    source: Source
    affords_matrix: bool  # A square one of its columns costs less than it saves a solver.

    @abstractmethod
    def moments(self, view: View) -> Moments: ...

    @abstractmethod
    def sums(self, candidates: Candidates, loss: Loss) -> LossSums: ...

    @abstractmethod
    def baseline(self, view: View) -> float:
        """The b of the best model without features. It isn't finite if the labels allow none."""

    @abstractmethod
    def scores(self, candidates: Candidates, baselines: Sequence[float]) -> list[Scores]:
        """How well each candidate predicts its view, beside a baseline's b."""

    @abstractmethod
    def covariance(self, view: View) -> Matrix | None:
        """Of the features, or None unless it affords a matrix."""

    @abstractmethod
    def factor(self, view: View, intercept: bool) -> Matrix | None:
        """The factor of [X t], centred if there is an intercept, or None if it has none."""

    @abstractmethod
    def add_views(self, views: Sequence[View]) -> None:
        """Get ready to score views that its Needs didn't name."""

    @property
    def width(self) -> int:
        return len(self.origin) - 1

    @property
    def singular(self) -> float:
        return SINGULAR if self.numeric == self.width else SINGULAR_WITH_SUMS

    def is_constant(self, moments: Moments) -> Mask:
        return np.asarray(moments.variance <= (CONSTANT * (moments.mean + self.origin)) ** 2)

    def spread_out(self, w: Vector) -> Vector:
        """Coefficients for all columns, from those of the active ones."""
        coefficients = np.zeros(len(self.active))
        coefficients[self.active] = w
        return coefficients

    def intercept(self, w: Vector, b: float) -> float:
        """In the input's own units, from the margin (x - origin).w + b."""
        return float(b + self.origin[-1] - self.origin[:-1] @ w)

    def plain_objective(self, reg_param: float, view: View) -> Objective:
        """The objective without an intercept, in the input's own units."""
        return Objective(view, Penalty(reg_param), Coordinates(-self.origin[:-1], -self.origin[-1]))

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

    def drive(self, runs: Sequence[Run]) -> None:
        lock_step(runs, self.evaluate)

    def hessian_times(self, objective: Objective, vs: Sequence[Vector]) -> list[Vector]:
        """Products with the Hessian that `objective` has under squared loss, from one pass."""
        homogeneous = [replace(objective, coordinates=replace(objective.coordinates, base=0.0))] * len(vs)
        return [answer[1] for answer in evaluate(partial(self.sums, loss=Spread()), homogeneous, vs) if answer]

    def top_curvature(self, objective: Objective) -> float:
        return largest_eigenvalue(lambda v: self.hessian_times(objective, [v])[0], objective.coordinates.size) or 1.0


def require_rows(tally: Tally, name: str) -> None:
    for file, sums in tally.sums.items():
        if (row := sums.totals_row()) is not None:
            raise totals_error(f"{file or name}, data row {row + 1}")
    dropped = f" once the {tally.dropped:,} with missing cells are dropped" if tally.dropped else ""
    require(tally.rows, f"{name} has no rows{dropped}")
    require(tally.squared_weight, f"{name} has no training rows with a weight above zero")


def require_finite(values: Vector, name: str) -> None:
    require(np.isfinite(values).all(), f"{name} holds numbers so large that their squares overflow; rescale them")
