"""Pointwise losses: functions of a row's margin, w.x + b, and its label."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit


class Loss(NamedTuple):
    name: str
    value_and_slope: Callable[[Any, Any], tuple[Any, Any]]
    prediction: Callable[[Any], Any]  # From a margin.
    margin: Callable[[float], float]  # The inverse of `prediction`.
    curvature: Callable[[float], float]  # The second derivative in the margin, at a prediction.


def _squared(margin: Any, t: Any) -> tuple[Any, Any]:
    residual = margin - t
    return residual**2 / 2, residual


def _spread(margin: Any, t: Any) -> tuple[Any, Any]:
    return _squared(margin, 0.0)


def _logistic(margin: Any, t: Any) -> tuple[Any, Any]:
    sign = 1 - 2 * t
    wrongness = sign * margin
    tail = np.exp(-abs(wrongness))  # At most 1, so nothing overflows.
    return np.maximum(wrongness, 0) + np.log1p(tail), sign * np.where(wrongness > 0, 1, tail) / (1 + tail)


def _identity(value: Any) -> Any:
    return value


def _one(prediction: float) -> float:
    return 1.0


def _bernoulli_variance(probability: float) -> float:
    return probability * (1 - probability)


SQUARED = Loss("squared", _squared, _identity, _identity, _one)
LOGISTIC = Loss("logistic", _logistic, expit, logit, _bernoulli_variance)
LOSSES = {loss.name: loss for loss in (SQUARED, LOGISTIC)}

# Ignores the label, so its gradient is the features' second moments times w.
SPREAD = SQUARED._replace(name="spread", value_and_slope=_spread)
