"""How well predictions match labels, from sums of a fixed size, so that no rows are collected."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparkridge.numerics.ranking import Histogram
from sparkridge.numerics.subsets import Indices, scramble

SAMPLE_ROWS = 2000


@dataclass
class Scores:
    weight: float = 0.0
    loss: float = 0.0
    baseline_loss: float = 0.0  # Of the training rows' best intercept alone.
    label_mean: float = 0.0
    label_scatter: float = 0.0  # The weighted sum of squares about the mean.
    rows: int = 0
    pearson: float = 0.0
    histogram: Histogram = field(default_factory=Histogram)

    def __add__(self, other: "Scores") -> "Scores":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.label_mean - self.label_mean
        mean = self.label_mean + gap * other.weight / weight
        scatter = self.label_scatter + other.label_scatter + gap**2 * self.weight * other.weight / weight
        added = ("loss", "baseline_loss", "rows", "pearson", "histogram")
        sums = {name: getattr(self, name) + getattr(other, name) for name in added}
        return Scores(weight, label_mean=mean, label_scatter=scatter, **sums)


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
