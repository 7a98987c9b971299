"""One training set's problem, at any lambda, in coordinates that suit an iterative solver."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from sparkridge.engines.engine import Engine
from sparkridge.engines.summary_engine import SummaryEngine
from sparkridge.numerics.block import Matrix, Vector
from sparkridge.numerics.objective import Objective
from sparkridge.numerics.sums import Moments, View

OVERSAMPLING, SUBSPACE_PASSES = 10, 5
# Up to this width the features' covariance costs about as much as a few passes, and saves many.
NARROW = 256
# Whitening a direction with less curvature than this would only amplify rounding.
FLATTEST = 1e-8


def _reciprocal_root(values: Vector) -> Vector:
    return np.divide(1, np.sqrt(values.clip(0)), out=np.zeros_like(values), where=values > 0)


@dataclass(eq=False)
class Problem:
    engine: Engine
    view: View
    intercept: bool = False
    standardized: int = 0  # How many of the engine's columns, from the first, are standardized.
    rank: int | None = None
    seed: int = 0
    whole: "Problem | None" = None  # The problem that this is a fold of.

    @cached_property
    def moments(self) -> Moments:
        return self.engine.moments(self.view)

    @property
    def label_mean(self) -> float:
        return float(self.moments.mean[-1])

    @property
    def curvature(self) -> float:
        """The loss's second derivative at the model that predicts the mean label."""
        return self.engine.loss.curvature(self.label_mean if self.intercept else 0.5)

    @property
    def scale(self) -> Vector:
        """The penalty is lambda/2 * |scale * w|^2."""
        if not self.standardized:
            return np.broadcast_to(1.0, self.engine.width)
        scale = np.ones(self.engine.width)
        scale[: self.standardized] = np.sqrt(self.moments.variance[: self.standardized])
        return scale

    def spread(self) -> Vector:
        """The mean square of each column of [X t], about its mean if there is an intercept."""
        _, mean, variance = self.moments
        return variance if self.intercept else variance + (mean + self.engine.origin) ** 2

    def objective(self, reg_param: float) -> Objective:
        """Coordinates are centred, and scaled by the Hessian's diagonal. At v = 0 the model predicts the mean."""
        penalty = reg_param * self.scale**2 if self.standardized else reg_param
        objective = replace(self._unscaled(), penalty=penalty, reach=self._reach())
        if self.intercept:
            base = self.engine.loss.margin(self.label_mean)
            objective = replace(objective, base=base, intercept_unit=self.curvature**-0.5)
        if self.rank and self.engine.width:
            unit, directions, variances = self._principal
            return replace(
                objective, unit=unit, basis=directions * _reciprocal_root(self.curvature * variances + reg_param)
            )
        spread = self.spread()[:-1]
        unit = _reciprocal_root(self.curvature * spread + penalty) * (spread > 0)
        if not reg_param and not self.standardized and self.engine.width >= self.engine.tally.fitted_rows:
            # Of the many solutions, descent finds the shortest in its own coordinates, so they must be the user's.
            unit = (spread > 0) * unit[spread > 0].min(initial=np.inf).clip(max=1e150)
        return replace(objective, unit=unit)

    def preconditioned(self, reg_param: float) -> Objective:
        """For exact solvers: on narrow data, the coordinates are also freed of the features' correlation."""
        objective = self.objective(reg_param)
        if self.rank or not 0 < self.engine.width <= NARROW:
            return objective
        # A fold may borrow the whole's covariance, since a preconditioner changes the route and not the solution.
        hessian = self.curvature * (self.whole or self)._second_moments + np.eye(self.engine.width) * objective.penalty
        values, directions = linalg.eigh(hessian * np.outer(objective.unit, objective.unit))
        return replace(objective, basis=directions / np.sqrt(values.clip(FLATTEST)))

    @cached_property
    def _second_moments(self) -> Matrix:
        mean = (self.moments.mean + self.engine.origin)[:-1]
        return self.engine.covariance(self.view) + (0 if self.intercept else np.outer(mean, mean))

    def _unscaled(self) -> Objective:
        objective = self.engine.plain_objective(0.0, self.view)
        return replace(objective, anchor=self.moments.mean[:-1]) if self.intercept else objective

    def _reach(self) -> float:
        label_spread = self.spread()[-1] / self.curvature
        return max(float(np.sqrt(label_spread)), 1e-6 * abs(self.label_mean)) or 1.0

    @cached_property
    def _principal(self) -> tuple[Vector, Matrix, Vector]:
        """The unit of each scaled column, the top principal directions of those columns, and their variances."""
        engine, rank = self.engine, min(self.rank or 0, self.engine.width)
        unit = 1 / np.where(self.scale > 0, self.scale, 1)
        if isinstance(engine, SummaryEngine):
            _, values, rows = linalg.svd(engine.design_factor(self.view, self.intercept)[:, :-1] * unit)
            directions, variances, noise = rows.T, values**2 / self.moments.weight, 1e-28
        else:
            # Randomized subspace iteration (Halko, Martinsson and Tropp).
            size, covariance = min(rank + OVERSAMPLING, engine.width), replace(self._unscaled(), unit=unit)
            engine.runs_at_once(vectors=6 * size)
            image = np.random.default_rng(self.seed).standard_normal((engine.width, size))
            for _ in range(SUBSPACE_PASSES):
                basis = linalg.qr(image, mode="economic")[0]
                image = np.column_stack(engine.hessian_times(covariance, list(basis.T)))
            variances, rotation = linalg.eigh(basis.T @ image)
            directions, variances, noise = basis @ rotation[:, ::-1], variances[::-1], 1e-14
        real = int(np.sum(variances[:rank] > noise * variances[0]))
        return unit, directions[:, :real], variances[:real]

    @property
    def directions_used(self) -> int | None:
        return len(self._principal[2]) if self.rank and self.engine.width else None
