"""One training set's problem, at any lambda, in coordinates that suit an iterative solver."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from sparkridge.engines.engine import Engine
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.objective import Basis, Coordinates, Objective, Penalty
from sparkridge.numerics.span import Span, span_of
from sparkridge.numerics.subsets import Indices
from sparkridge.numerics.sums import Moments, View
from sparkridge.optimize.driver import Vector

OVERSAMPLING, SUBSPACE_PASSES = 10, 5
# Whitening a direction with less curvature than this would only amplify rounding.
FLATTEST = 1e-8
ALIKE = 100  # Variances within this factor.
LIKE_UNITS = 1e4  # Further apart, one unit for all would leave some columns' gradients under any tolerance.


def _reciprocal_root(values: Vector) -> Vector:
    return 1 / np.sqrt(np.where(values > 0, values, np.inf))


@dataclass(eq=False)
class Problem:
    engine: Engine
    view: View
    intercept: bool = False
    standardized: Indices = field(default_factory=lambda: np.empty(0, int))  # Which of the engine's columns.
    references: Sequence[Indices] = ()  # Without a penalty, the first of each that has rows is held at 0.
    directions: int | None = None  # Fit on so many principal directions alone.
    seed: int = 0
    whole: "Problem | None" = None  # The problem that this is a fold of.
    l1_ratio: float = 0.0
    gram: Matrix | None = None  # Of [1 X], under the curvature that Newton's method last measured on it.

    @cached_property
    def moments(self) -> Moments:
        return self.engine.moments(self.view)

    @property
    def label_mean(self) -> float:
        return float(self.moments.mean[-1])

    @property
    def base_margin(self) -> float:
        """Of the model that a solver starts from, which is the baseline if there is an intercept."""
        return self.engine.baseline(self.view) if self.intercept else 0.0

    @cached_property
    def curvature(self) -> float:
        """About what a row's is, at the start or at the end."""
        loss = self.engine.loss
        return float(loss.curvature(np.array([loss.link(self.label_mean), 0.0][: 2 - self.intercept])).max())

    @property
    def scale(self) -> Vector:
        if not len(self.standardized):
            return np.broadcast_to(1.0, self.engine.width)
        scale = np.ones(self.engine.width)
        scale[self.standardized] = np.sqrt(self.moments.variance[self.standardized])
        return scale

    def penalty(self, reg_param: float) -> Penalty:
        with_rows = (columns[self.moments.mean[columns] > 0] for columns in self.references)
        held = [] if reg_param else [int(columns[0]) for columns in with_rows if len(columns)]
        return Penalty(reg_param, self.scale if len(self.standardized) else 1.0, held, self.l1_ratio)

    @cached_property
    def span(self) -> Span:
        """Of the engine's factor, for a fit without a penalty."""
        factor: Matrix = self.engine.factor(self.view, self.intercept)
        is_free = ~np.isin(np.arange(self.engine.width), self.penalty(0.0).held)
        return span_of(factor[:, :-1] * is_free, self.engine.singular, factor[:, -1])

    def spread(self) -> Vector:
        """The mean square of each column of [X t], about its mean if there is an intercept."""
        _, mean, variance = self.moments
        return variance if self.intercept else variance + (mean + self.engine.origin) ** 2

    def objective(self, reg_param: float) -> Objective:
        """Coordinates are centred, and scaled by the Hessian's diagonal."""
        penalty = self.penalty(reg_param)
        if not (self.directions and self.engine.width):
            return self._objective(penalty, self._unit(penalty))
        unit, directions, variances = self._principal
        basis = Basis(directions * _reciprocal_root(self.curvature * variances + reg_param))
        return self._objective(replace(penalty, held=[]), unit, basis)

    def _objective(self, penalty: Penalty, unit: Vector, basis: Basis | None = None) -> Objective:
        if self.intercept:
            coordinates = Coordinates(self.moments.mean[:-1], self.base_margin, unit, self.curvature**-0.5, basis)
        else:
            coordinates = replace(self.unscaled(), unit=unit, basis=basis)
        return Objective(self.view, penalty, coordinates, self._reach)

    def _unit(self, penalty: Penalty) -> Vector:
        spread = self.spread()[:-1]
        is_free = spread > 0
        is_free[penalty.held] = False
        unit = _reciprocal_root(self.curvature * spread + penalty.curvature) * is_free
        if penalty.reg_param or len(self.standardized) or self.engine.width < self.engine.tally.fitted_rows:
            return unit
        # Of the many solutions, descent finds the shortest in its own coordinates, so they should be the user's.
        common = unit[is_free].min(initial=np.inf).clip(max=1e150)
        return is_free * common if unit.max(initial=0) <= LIKE_UNITS * common else unit

    @cached_property
    def is_like_whole(self) -> bool:
        """A fold is, unless it lacks a row that dominates the whole."""
        if not self.whole or self.directions:
            return False
        own, whole = self.spread(), self.whole.spread()
        return bool((whole <= ALIKE * own)[own > 0].all())

    @property
    def lender(self) -> "Problem":
        """The problem whose matrices a solver may use. Of few rows, each spans a direction in which a fold is flat."""
        has_rows = self.engine.tally.weighted_rows >= 2 * self.engine.width
        return self.whole if self.whole and has_rows and self.is_like_whole else self

    def objective_as_fold(self, reg_param: float) -> Objective:
        """In the lender's units, so that its matrices suit."""
        if (lender := self.lender) is self:
            return self.objective(reg_param)
        penalty = self.penalty(reg_param)
        own, lent = self._unit(penalty), lender._unit(lender.penalty(reg_param))
        return self._objective(penalty, np.where((own == 0) | (lent == 0), own, lent))

    def _loss_gradient(self, w: Vector, b: float) -> Vector:
        """Without the penalty. It takes a pass."""
        coordinates = replace(self.unscaled(), base=float(b + self.unscaled().anchor @ w))
        ((_, gradient),) = filter(None, self.engine.evaluate([Objective(self.view, Penalty(), coordinates)], [w]))
        return gradient

    def most_gain(self, w: Vector, b: float) -> float:
        """About the most by which that model's loss would fall if one term were freed of the penalty."""
        steepness = self._loss_gradient(w, b) * _reciprocal_root(self.curvature * self.spread()[:-1])
        return float(np.square(steepness).max(initial=0) / 2)

    @cached_property
    def zeroing_lambda(self) -> float:
        """The smallest at which an L1 penalty holds every coefficient at 0."""
        gradient = self._loss_gradient(np.zeros(self.engine.width), self.objective(1.0).coordinates.base)
        rounding = 1e-9 * self._reach * np.sqrt(self.curvature * self.spread()[:-1])
        varied = (self.spread()[:-1] > 0) & (self.scale > 0) & (abs(gradient) > rounding)
        return float(abs(gradient[varied] / self.scale[varied]).max(initial=0) / self.l1_ratio)

    def preconditioner(self, reg_param: float) -> Basis | None:
        """Frees `objective`'s coordinates of the features' correlation, where the engine knows it."""
        if self.directions or not self.engine.width or self._second_moments is None:
            return None
        objective = self.objective(reg_param)
        hessian = objective.coordinates.scaled(self.curvature * self._second_moments, objective.penalty.curvature)
        np.fill_diagonal(hessian, hessian.diagonal() + FLATTEST + (objective.coordinates.unit == 0))
        try:
            root = linalg.cholesky(hessian, overwrite_a=True)
        except linalg.LinAlgError:
            return None
        return Basis(linalg.lapack.dtrtri(root)[0], root)

    @cached_property
    def _second_moments(self) -> Matrix | None:
        covariance, mean = self.engine.covariance(self.view), (self.moments.mean + self.engine.origin)[:-1]
        return covariance if covariance is None or self.intercept else covariance + np.outer(mean, mean)

    def unscaled(self) -> Coordinates:
        """The coefficients themselves, with an intercept that makes the mean row's margin 0."""
        coordinates = self.engine.plain_objective(0.0, self.view).coordinates
        return replace(coordinates, anchor=self.moments.mean[:-1]) if self.intercept else coordinates

    @cached_property
    def _reach(self) -> float:
        loss, mean, spread = self.engine.loss, self.label_mean, np.sqrt(self.spread()[-1])
        return float(max(spread, 1e-6 * abs(mean)) * loss.slope_per_residual(mean) / self.curvature**0.5) or 1.0

    @cached_property
    def _principal(self) -> tuple[Vector, Matrix, Vector]:
        """The unit of each scaled column, the top principal directions of those columns, and their variances."""
        engine, count = self.engine, min(self.directions or 0, self.engine.width)
        unit = 1 / np.where(self.scale > 0, self.scale, 1)
        if (factor := engine.factor(self.view, self.intercept)) is not None:
            _, values, rows = linalg.svd(factor[:, :-1] * unit, full_matrices=False)
            directions, variances, noise = rows.T, values**2 / self.moments.weight, 1e-28
        else:
            # Randomized subspace iteration (Halko, Martinsson and Tropp).
            size = min(count + OVERSAMPLING, engine.width)
            covariance = Objective(self.view, Penalty(), replace(self.unscaled(), unit=unit))
            engine.runs_at_once(vectors=6 * size)
            image = np.random.default_rng(self.seed).standard_normal((engine.width, size))
            for _ in range(SUBSPACE_PASSES):
                basis = linalg.qr(image, mode="economic")[0]
                image = np.column_stack(engine.hessian_times(covariance, list(basis.T)))
            variances, rotation = linalg.eigh(basis.T @ image)
            directions, variances, noise = basis @ rotation[:, ::-1], variances[::-1], 1e-14
        real = int(np.sum(variances[:count] > noise * variances.max(initial=0)))
        return unit, directions[:, :real], variances[:real]

    @property
    def directions_used(self) -> int | None:
        return len(self._principal[2]) if self.directions and self.engine.width else None
