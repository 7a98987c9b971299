"""Losses: all that depends on how a row's margin, w.x + b + offset, is judged against its label."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, logit

from sparkridge.errors import require
from sparkridge.numerics.ranking import Histogram
from sparkridge.numerics.scores import Scores
from sparkridge.optimize.driver import Vector

# Powers of e stop here, so that a wild row's loss is finite, and a weight of 0 can leave it out.
LARGEST_EXPONENT = 200.0


def _capped(exponent: Any) -> Any:
    """The same array, unless an entry is too large. Looking costs a fifth of what capping does."""
    return exponent if np.max(exponent, initial=0) <= LARGEST_EXPONENT else np.minimum(exponent, LARGEST_EXPONENT)


def _exp(exponent: Any) -> Any:
    return np.exp(_capped(exponent))


class Loss(ABC):
    name: ClassVar[str]
    titles: ClassVar[dict[str, str]]  # Of its metrics. The first is its error, and the second the baseline's.
    label_rule: ClassVar[str] = ""  # What `allows` asks.
    no_baseline: ClassVar[str] = ""  # What labels have, if no finite intercept fits them.
    link_name: ClassVar[str] = "identity"
    quadratic: ClassVar[bool] = False  # In margin - label, so that a summary of the data gives it exactly.
    two_classes: ClassVar[bool] = False  # Its labels are classes, and not amounts.
    known_dispersion: ClassVar[bool] = False  # It is 1. Otherwise the residuals estimate it.
    exact_baseline: ClassVar[bool] = True  # Otherwise `baseline` only comes close where there are offsets.
    most_curvature: ClassVar[float] = np.inf
    power: float | None = None

    @abstractmethod
    def value_and_slope(self, margin: Any, t: Any) -> tuple[Any, Any]:
        """Half the unit deviance, and its derivative in the margin."""

    @abstractmethod
    def curvature(self, margin: Any, t: Any = None) -> Any:
        """The second derivative, or without labels its expected value."""

    @abstractmethod
    def prediction(self, margin: Any) -> Any: ...

    @abstractmethod
    def link(self, prediction: Any) -> Any: ...

    @abstractmethod
    def baseline_terms(self, t: Vector, offset: Any) -> tuple[Any, Any]:
        """Two numbers for each row. `baseline` takes their weighted sums."""

    def baseline(self, above: float, below: float) -> float:
        """The intercept of the best model without features."""
        with np.errstate(all="ignore"):
            return float(np.log(np.divide(above, below)))

    def slope_per_residual(self, prediction: float) -> float:
        return 1.0

    def allows(self, t: Vector) -> Any:
        return np.ones(len(t), bool)

    def prepared(self, t: Vector, offset: Vector | None) -> tuple[Vector, Vector | None]:
        """Labels and offsets as the loss takes them, from how they are written."""
        return t, offset

    def error(self, mean_loss: Any) -> Any:
        """The first of its metrics."""
        return mean_loss

    def more_metrics(self, scores: Scores) -> dict[str, Any]:
        return {}

    def histogram(self, linear: Vector, offset: Any, t: Vector, weights: Vector) -> Histogram:
        return Histogram()

    def dispersion(self, scores: Scores, terms: int) -> float | None:
        """Pearson's, on the training rows, where it tells more than the metrics do."""
        return None

    def metrics(self, scores: Scores) -> dict[str, Any]:
        errors = (float(self.error(loss / scores.weight)) for loss in (scores.loss, scores.baseline_loss))
        return dict(zip(self.titles, errors, strict=False)) | self.more_metrics(scores)

    def pearson(self, margin: Vector, slope: Vector, weights: Vector) -> float:
        """The sum of the squared residuals over their variances."""
        return float(weights @ (slope**2 / np.maximum(self.curvature(margin), np.exp(-LARGEST_EXPONENT))))

    def scores(self, linear: Vector, offset: Vector | None, t: Vector, weights: Vector, baseline: float) -> Scores:
        """Of the rows that have a label and a prediction."""
        known = (weights > 0) & ~np.isnan(linear + t if offset is None else linear + t + offset)
        rows = slice(None) if known.all() else np.flatnonzero(known)
        t, offset = self.prepared(t[rows], None if offset is None else offset[rows])
        linear, weights, shift = linear[rows], weights[rows], np.zeros(len(t)) if offset is None else offset
        if not len(t):
            return Scores()
        with np.errstate(over="ignore"):
            value, slope = self.value_and_slope(linear + shift, t)
            weight, loss = float(weights.sum()), float(weights @ value)
            require(np.isfinite(loss), "a row to be scored holds a number so large that its loss overflows")
            baseline_loss = float(weights @ self.value_and_slope(baseline + shift, t)[0])
            pearson = self.pearson(linear + shift, slope, weights) if self.power else 0.0
        mean = float(t[0] + weights @ (t - t[0]) / weight)
        histogram = self.histogram(linear, shift, t, weights)
        return Scores(weight, loss, baseline_loss, mean, float(weights @ (t - mean) ** 2), len(t), pearson, histogram)


class Squared(Loss):
    name, quadratic, most_curvature = "squared", True, 1.0
    titles: ClassVar = {"rmse": "RMSE", "baseline_rmse": "baseline RMSE", "r2": "R²"}

    def value_and_slope(self, margin: Any, t: Any) -> tuple[Any, Any]:
        residual = margin - t
        return residual**2 / 2, residual

    def curvature(self, margin: Any, t: Any = None) -> Any:
        return np.ones_like(margin, float)

    def prediction(self, margin: Any) -> Any:
        return margin

    def link(self, prediction: Any) -> Any:
        return prediction

    def baseline_terms(self, t: Vector, offset: Any) -> tuple[Any, Any]:
        return t - offset, np.ones(len(t))

    def baseline(self, above: float, below: float) -> float:
        return above / below if below else np.nan

    def prepared(self, t: Vector, offset: Vector | None) -> tuple[Vector, Vector | None]:
        return t if offset is None else t - offset, None

    def error(self, mean_loss: Any) -> Any:
        return np.sqrt(2 * mean_loss)

    def more_metrics(self, scores: Scores) -> dict[str, Any]:
        return {"r2": 1 - 2 * scores.loss / scores.label_scatter if scores.label_scatter else None}


class Spread(Squared):
    """Ignores the label, so its gradient is the features' second moments times w."""

    def value_and_slope(self, margin: Any, t: Any) -> tuple[Any, Any]:
        return super().value_and_slope(margin, 0.0)


class Logistic(Loss):
    name, link_name, most_curvature = "logistic", "logit", 0.25
    two_classes, known_dispersion, exact_baseline = True, True, False
    label_rule, no_baseline = "labels must be 0/1, -1/1 or true/false", "only one class"
    titles: ClassVar = {
        "log_loss": "log loss",
        "baseline_log_loss": "baseline log loss",
        "auc": "AUC",
        "predicted_rate": "mean prediction",
        "observed_rate": "observed rate",
    }

    def value_and_slope(self, margin: Any, t: Any) -> tuple[Any, Any]:
        sign = 1 - 2 * t
        wrongness = sign * margin
        odds = np.exp(capped := _capped(wrongness))
        value = np.log1p(odds) if capped is wrongness else np.maximum(np.log1p(odds), wrongness)
        odds /= np.add(odds, 1, out=wrongness)
        odds *= sign
        return value, odds

    def curvature(self, margin: Any, t: Any = None) -> Any:
        tail = np.exp(-abs(margin))
        return tail / (1 + tail) ** 2

    def prediction(self, margin: Any) -> Any:
        return expit(margin)

    def link(self, prediction: Any) -> Any:
        return logit(prediction)

    def baseline_terms(self, t: Vector, offset: Any) -> tuple[Any, Any]:
        return t, (1 - t) * np.exp(offset)

    def allows(self, t: Vector) -> Any:
        return (t == 0) | (abs(t) == 1)

    def prepared(self, t: Vector, offset: Vector | None) -> tuple[Vector, Vector | None]:
        return (t > 0).astype(float), offset

    def more_metrics(self, scores: Scores) -> dict[str, Any]:
        return scores.histogram.calibration() | scores.histogram.ranking()

    def histogram(self, linear: Vector, offset: Any, t: Vector, weights: Vector) -> Histogram:
        return Histogram.of(linear + offset, weights, weights * t, weights * expit(linear + offset))


@dataclass(frozen=True)
class Tweedie(Loss):
    """Amounts whose mean is exp(margin), and whose variance grows as the mean to `power`."""

    name: ClassVar = "tweedie"
    link_name: ClassVar = "log"
    label_rule: ClassVar = "this loss needs labels of at least 0"
    no_baseline: ClassVar = "no label above 0"
    titles: ClassVar = {
        "deviance": "mean deviance",
        "baseline_deviance": "baseline deviance",
        "d2": "D²",
        "predicted_rate": "predicted rate",
        "observed_rate": "observed rate",
    }
    power: float = 1.5

    def _parts(self, margin: Any, t: Any) -> tuple[Any, Any]:
        """The slope is the first less the second."""
        return _exp((2 - self.power) * margin), t * _exp((1 - self.power) * margin)

    def value_and_slope(self, margin: Any, t: Any) -> tuple[Any, Any]:
        (rising, falling), up, down = self._parts(margin, t), 2 - self.power, self.power - 1
        return rising / up + falling / down - t**up / (up * down), rising - falling

    def curvature(self, margin: Any, t: Any = None) -> Any:
        rising, falling = self._parts(margin, 0.0 if t is None else t)
        return rising if t is None else (2 - self.power) * rising + (self.power - 1) * falling

    def prediction(self, margin: Any) -> Any:
        with np.errstate(over="ignore"):
            return np.exp(margin)

    def link(self, prediction: Any) -> Any:
        with np.errstate(divide="ignore"):
            return np.log(prediction)

    def baseline_terms(self, t: Vector, offset: Any) -> tuple[Any, Any]:
        return self._parts(offset + np.zeros(len(t)), t)[::-1]

    def slope_per_residual(self, prediction: float) -> float:
        return float(prediction ** (1 - self.power))

    def allows(self, t: Vector) -> Any:
        return t >= 0

    def error(self, mean_loss: Any) -> Any:
        return 2 * np.maximum(mean_loss, 0)

    def more_metrics(self, scores: Scores) -> dict[str, Any]:
        rounding = 1e-13 * scores.weight * scores.label_mean ** (2 - self.power)
        explained = 1 - scores.loss / scores.baseline_loss if scores.baseline_loss > rounding else None
        return {"d2": explained} | scores.histogram.calibration()

    def histogram(self, linear: Vector, offset: Any, t: Vector, weights: Vector) -> Histogram:
        """Rows are ranked by their rate, and count for their exposure."""
        return Histogram.of(linear, weights * np.exp(offset), weights * t, weights * _exp(linear + offset))

    def dispersion(self, scores: Scores, terms: int) -> float | None:
        return scores.pearson / (scores.rows - terms) if scores.rows > terms else None


@dataclass(frozen=True)
class Poisson(Tweedie):
    name: ClassVar = "poisson"
    known_dispersion: ClassVar = True
    power: float = 1.0

    def value_and_slope(self, margin: Any, t: Any) -> tuple[Any, Any]:
        margin = _capped(margin)
        slope = np.exp(margin)
        slope -= t
        value = np.log(t + (t == 0)) - margin
        value *= t
        value += slope
        return value, slope


@dataclass(frozen=True)
class Gamma(Tweedie):
    name: ClassVar = "gamma"
    label_rule: ClassVar = "gamma loss needs labels above 0, while tweedie also takes 0"
    power: float = 2.0

    def value_and_slope(self, margin: Any, t: Any) -> tuple[Any, Any]:
        log_ratio = _capped(np.log(t) - margin)
        slope = -np.expm1(log_ratio)
        return -slope - log_ratio, slope

    def allows(self, t: Vector) -> Any:
        return t > 0


LOSSES: dict[str, Loss] = {loss.name: loss for loss in (Squared(), Logistic(), Poisson(), Gamma(), Tweedie())}


def loss_named(name: str, power: float | None = None) -> Loss:
    return LOSSES[name] if power in (None, LOSSES[name].power) else Tweedie(float(power or 0))
