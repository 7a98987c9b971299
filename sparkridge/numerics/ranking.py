"""Quantiles, calibration and AUC, from a histogram of a fixed size whose bins follow the values' own scale."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparkridge.numerics.keyed import KeyedSums
from sparkridge.optimize.driver import Vector

BINS = 2**13
POWERS = range(-200, 1024)
CALIBRATION_GROUPS, ROC_POINTS = 10, 200


def _binned(margins: Vector, power: int) -> Vector:
    return np.floor(margins * 2.0**-power) * 2.0**power


@dataclass(frozen=True)
class Histogram:
    """Bins are 2^power wide: the finest of which at most BINS hold a row, however the rows were split."""

    bins: KeyedSums = field(default_factory=KeyedSums)  # For metrics: the weight, the labels and the predictions.
    power: int = POWERS[0]

    @classmethod
    def of(cls, values: Vector, *amounts: Vector) -> "Histogram":
        if len(values) > 2 * BINS and 0 < (span := np.ptp(values)) < np.inf:  # Counting is quicker than sorting.
            power = max(int(np.log2(span / BINS)) - 2, POWERS[0])
            steps = np.floor(values * 2.0**-power)
            places = (steps - (first := steps.min())).astype(np.intp)
            if len(used := np.flatnonzero(np.bincount(places))) > BINS:
                sums = np.column_stack([np.bincount(places, amount)[used] for amount in amounts])
                return cls._fitted(KeyedSums((first + used) * 2.0**power, sums), power)
        return cls._fitted(KeyedSums.of(values, np.column_stack(amounts)))

    def __add__(self, other: "Histogram") -> "Histogram":
        if not (len(self.bins.keys) and len(other.bins.keys)):
            return self if len(self.bins.keys) else other
        return self._fitted(self.bins + other.bins, max(self.power, other.power))

    @classmethod
    def _fitted(cls, bins: KeyedSums, power: int = POWERS[0]) -> "Histogram":
        def fits(power: int) -> bool:
            return len(bins.keys) <= BINS or bool(np.count_nonzero(np.diff(_binned(bins.keys, power))) < BINS)

        if not fits(power):
            near = next((finest for finest in range(power + 1, power + 4) if fits(finest)), None)
            power = POWERS[bisect_left(POWERS, True, power - POWERS[0], key=fits)] if near is None else near
        return cls(KeyedSums.of_sorted(_binned(bins.keys, power), bins.sums), power)

    def calibration(self) -> dict[str, Any]:
        weight, positive, predicted = self.bins.sums.T
        groups = ((np.cumsum(weight) - weight / 2) / weight.sum() * CALIBRATION_GROUPS).astype(int)
        totals = zip(*(np.bincount(groups, amount) for amount in (weight, positive, predicted)), strict=True)
        calibration = [
            {"share": float(size / weight.sum()), "predicted": float(expected / size), "observed": float(seen / size)}
            for size, seen, expected in totals
            if size
        ]
        return {
            "predicted_rate": float(predicted.sum() / weight.sum()),
            "observed_rate": float(positive.sum() / weight.sum()),
            "calibration": calibration,
        }

    def ranking(self) -> dict[str, Any]:
        weight, positive, _ = self.bins.sums.T
        true, false = (np.append(0, np.cumsum(amount[::-1])) for amount in (positive, weight - positive))
        if not (true[-1] and false[-1]):
            return {"auc": None}
        true, false = true / true[-1], false / false[-1]
        shown = np.unique(np.searchsorted(true + false, np.linspace(0, 2, ROC_POINTS)).clip(max=len(weight)))
        roc = {"false_positive_rate": false[shown].tolist(), "true_positive_rate": true[shown].tolist()}
        return {"auc": float(np.trapezoid(true, false)), "roc": roc}
