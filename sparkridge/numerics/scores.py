"""How well predictions match labels, from sums of a fixed size, so that no rows are collected."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkridge.errors import require
from sparkridge.numerics.block import Matrix, Vector
from sparkridge.numerics.losses import LOGISTIC, Loss
from sparkridge.numerics.subsets import Indices, scramble

# Margins are counted in bins 1/1000 wide, and those in one bin rank as ties.
MARGIN_LIMIT, BINS = 16.0, 32_000
CALIBRATION_GROUPS, ROC_POINTS, SAMPLE_ROWS = 10, 200, 2000


@dataclass
class Scores:
    weight: float = 0.0
    loss: float = 0.0
    label_mean: float = 0.0
    label_scatter: float = 0.0  # The weighted sum of squares about the mean.
    rows: int = 0
    histogram: Matrix | float = 0.0  # For each bin: the weight, the positives' weight, the summed probability.

    @classmethod
    def of(cls, loss: Loss, margin: Vector, t: Vector, weights: Vector) -> "Scores":
        known = (weights > 0) & ~np.isnan(margin + t)
        margin, t, weights = margin[known], t[known], weights[known]
        if not len(t):
            return cls()
        scores = cls(float(weights.sum()), rows=len(t))
        if loss.name == LOGISTIC.name:
            t = (t > 0).astype(float)
            bins = np.clip((margin / MARGIN_LIMIT + 1) * (BINS / 2), 0, BINS - 1).astype(int)
            amounts = weights, weights * t, weights * loss.prediction(margin)
            scores.histogram = np.stack([np.bincount(bins, amount, BINS) for amount in amounts])
        with np.errstate(over="ignore"):
            scores.loss = float(weights @ loss.value_and_slope(margin, t)[0])
        require(np.isfinite(scores.loss), "a row to be scored holds a number so large that its loss overflows")
        scores.label_mean = float(t[0] + weights @ (t - t[0]) / scores.weight)
        scores.label_scatter = float(weights @ (t - scores.label_mean) ** 2)
        return scores

    def __add__(self, other: "Scores") -> "Scores":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.label_mean - self.label_mean
        mean = self.label_mean + gap * other.weight / weight
        scatter = self.label_scatter + other.label_scatter + gap**2 * self.weight * other.weight / weight
        rows, histogram = self.rows + other.rows, self.histogram + other.histogram
        return Scores(weight, self.loss + other.loss, mean, scatter, rows, histogram)

    def baseline_loss(self, loss: Loss, training_mean: float) -> float:
        """The summed loss of predicting the training rows' mean label for every row."""
        if loss.name == LOGISTIC.name:
            on_positive, on_negative = -np.log(training_mean), -np.log1p(-training_mean)
            return float(self.weight * (self.label_mean * on_positive + (1 - self.label_mean) * on_negative))
        return (self.weight * (training_mean - self.label_mean) ** 2 + self.label_scatter) / 2

    def metrics(self, loss: Loss, baseline_loss: float) -> dict[str, Any]:
        if loss.name == LOGISTIC.name:
            losses = {"log_loss": self.loss / self.weight, "baseline_log_loss": baseline_loss / self.weight}
            return losses | _ranking(*np.asarray(self.histogram))
        return {
            "rmse": float(np.sqrt(2 * self.loss / self.weight)),
            "baseline_rmse": float(np.sqrt(2 * baseline_loss / self.weight)),
            "r2": 1 - 2 * self.loss / self.label_scatter if self.label_scatter else None,
        }


def _ranking(weight: Vector, positive: Vector, predicted: Vector) -> dict[str, Any]:
    groups = ((np.cumsum(weight) - weight / 2) / weight.sum() * CALIBRATION_GROUPS).astype(int)
    totals = zip(*(np.bincount(groups, amount) for amount in (weight, positive, predicted)), strict=True)
    calibration = [
        {"share": float(size / weight.sum()), "predicted": float(expected / size), "observed": float(seen / size)}
        for size, seen, expected in totals
        if size
    ]
    result = {
        "auc": None,
        "predicted_rate": float(predicted.sum() / weight.sum()),
        "observed_rate": float(positive.sum() / weight.sum()),
        "calibration": calibration,
    }
    true, false = (np.append(0, np.cumsum(amount[::-1])) for amount in (positive, weight - positive))
    if not (true[-1] and false[-1]):
        return result
    true, false = true / true[-1], false / false[-1]
    shown = np.unique(np.searchsorted(true + false, np.linspace(0, 2, ROC_POINTS)).clip(max=BINS))
    roc = {"false_positive_rate": false[shown].tolist(), "true_positive_rate": true[shown].tolist()}
    return result | {"auc": float(np.trapezoid(true, false)), "roc": roc}


@dataclass
class RowSample:
    """The rows with the smallest seeded keys: a uniform sample that does not depend on how rows were split."""

    keys: Indices
    values: Any  # An array with an entry for each key.

    @classmethod
    def of(cls, positions: Indices, values: Any) -> "RowSample":
        return cls(scramble(positions, 0, -2), values)._trimmed()

    def __add__(self, other: "RowSample") -> "RowSample":
        keys, values = np.concatenate([self.keys, other.keys]), np.concatenate([self.values, other.values])
        return RowSample(keys, values)._trimmed()

    def _trimmed(self) -> "RowSample":
        kept = np.argsort(self.keys)[:SAMPLE_ROWS]
        return RowSample(self.keys[kept], self.values[kept])
