"""Losses: all that depends on how a row's margin, w.x + b, is judged against its label."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, logit

from sparkridge.errors import require
from sparkridge.numerics.ranking import Histogram
from sparkridge.numerics.scores import Scores
from sparkridge.optimize.driver import Vector


class Loss(ABC):
    name: ClassVar[str]
    titles: ClassVar[dict[str, str]]  # Of its metrics. The first is its error, and the second the baseline's.
    quadratic: ClassVar[bool] = False  # In margin - label, so that a summary of the data gives it exactly.
    two_classes: ClassVar[bool] = False  # Its labels are classes, and not amounts.
    known_dispersion: ClassVar[bool] = False  # It is 1. Otherwise the residuals estimate it.
    most_curvature: ClassVar[float] = 1.0

    @abstractmethod
    def value_and_slope(self, margin: Any, t: Any) -> tuple[Any, Any]:
        """Half the unit deviance, and its derivative in the margin."""

    @abstractmethod
    def curvature(self, margin: Any) -> Any:
        """The expected second derivative."""

    @abstractmethod
    def prediction(self, margin: Any) -> Any: ...

    @abstractmethod
    def link(self, prediction: float) -> float: ...

    @abstractmethod
    def baseline_loss(self, scores: Scores, training_mean: float) -> float:
        """The summed loss of predicting the training rows' mean label for every row."""

    @abstractmethod
    def error(self, mean_loss: Any) -> Any:
        """The first of its metrics."""

    def more_metrics(self, scores: Scores) -> dict[str, Any]:
        return {}

    def labels(self, t: Vector) -> Vector:
        """As the loss takes them, from how they are written."""
        return t

    def histogram(self, margin: Vector, t: Vector, weights: Vector) -> Histogram:
        return Histogram()

    def metrics(self, scores: Scores, baseline_loss: float) -> dict[str, Any]:
        errors = (float(self.error(loss / scores.weight)) for loss in (scores.loss, baseline_loss))
        return dict(zip(self.titles, errors, strict=False)) | self.more_metrics(scores)

    def scores(self, margin: Vector, t: Vector, weights: Vector, in_full: bool = True) -> Scores:
        """Of the rows that have a label and a prediction. Unless `in_full`, they give the error alone."""
        known = (weights > 0) & ~np.isnan(margin + t)
        margin, t, weights = margin[known], self.labels(t[known]), weights[known]
        if not len(t):
            return Scores()
        with np.errstate(over="ignore"):
            weight, loss = float(weights.sum()), float(weights @ self.value_and_slope(margin, t)[0])
        require(np.isfinite(loss), "a row to be scored holds a number so large that its loss overflows")
        mean = float(t[0] + weights @ (t - t[0]) / weight)
        histogram = self.histogram(margin, t, weights) if in_full else Histogram()
        return Scores(weight, loss, mean, float(weights @ (t - mean) ** 2), len(t), histogram)


class Squared(Loss):
    name, quadratic = "squared", True
    titles: ClassVar = {"rmse": "RMSE", "baseline_rmse": "baseline RMSE", "r2": "R²"}

    def value_and_slope(self, margin: Any, t: Any) -> tuple[Any, Any]:
        residual = margin - t
        return residual**2 / 2, residual

    def curvature(self, margin: Any) -> Any:
        return np.ones_like(margin, float)

    def prediction(self, margin: Any) -> Any:
        return margin

    def link(self, prediction: float) -> float:
        return prediction

    def baseline_loss(self, scores: Scores, training_mean: float) -> float:
        return (scores.weight * (training_mean - scores.label_mean) ** 2 + scores.label_scatter) / 2

    def error(self, mean_loss: Any) -> Any:
        return np.sqrt(2 * mean_loss)

    def more_metrics(self, scores: Scores) -> dict[str, Any]:
        return {"r2": 1 - 2 * scores.loss / scores.label_scatter if scores.label_scatter else None}


class Logistic(Loss):
    name, two_classes, known_dispersion, most_curvature = "logistic", True, True, 0.25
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
        tail = np.exp(-abs(wrongness))  # At most 1, so nothing overflows.
        return np.maximum(wrongness, 0) + np.log1p(tail), sign * np.where(wrongness > 0, 1, tail) / (1 + tail)

    def curvature(self, margin: Any) -> Any:
        return expit(margin) * expit(-margin)

    def prediction(self, margin: Any) -> Any:
        return expit(margin)

    def link(self, prediction: float) -> float:
        return float(logit(prediction))

    def baseline_loss(self, scores: Scores, training_mean: float) -> float:
        on_positive, on_negative = -np.log(training_mean), -np.log1p(-training_mean)
        return float(scores.weight * (scores.label_mean * on_positive + (1 - scores.label_mean) * on_negative))

    def error(self, mean_loss: Any) -> Any:
        return mean_loss

    def more_metrics(self, scores: Scores) -> dict[str, Any]:
        return scores.histogram.metrics()

    def labels(self, t: Vector) -> Vector:
        return (t > 0).astype(float)

    def histogram(self, margin: Vector, t: Vector, weights: Vector) -> Histogram:
        return Histogram.of(margin, t, expit(margin), weights)


class Spread(Squared):
    """Ignores the label, so its gradient is the features' second moments times w."""

    def value_and_slope(self, margin: Any, t: Any) -> tuple[Any, Any]:
        return super().value_and_slope(margin, 0.0)


LOSSES: dict[str, Loss] = {kind.name: kind() for kind in Loss.__subclasses__()}
