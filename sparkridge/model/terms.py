"""A model's terms: their names, and what an unpenalized fit can say of each. Term 0 is the intercept."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import special

from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.subsets import Indices, Mask
from sparkridge.optimize.driver import Vector
from sparkridge.readers.table import Layout


class Names:
    """Of the coefficients: the numeric features, their products, each category's levels, then the hash buckets."""

    def __init__(self, layout: Layout, feature_map: FeatureMap) -> None:
        self._layout, self._inputs = layout, layout.width or 0
        self._numeric = feature_map.width(self._inputs)
        self._column_starts = [0, *accumulate(column.width or 0 for column in layout.features)]
        self._level_starts = layout.level_starts

    def __call__(self, indices: Indices) -> Iterator[str]:
        has_products = self._numeric > self._inputs
        firsts, seconds = np.triu_indices(self._inputs * has_products)
        for index in indices.tolist():
            if index >= self._numeric:
                yield self._indicator(index - self._numeric)
            elif index >= self._inputs:
                yield f"{self._input(firsts[index - self._inputs])} * {self._input(seconds[index - self._inputs])}"
            else:
                yield self._input(index)

    def _input(self, index: int) -> str:
        number = bisect_right(self._column_starts, index) - 1
        column, offset = self._layout.features[number], index - self._column_starts[number]
        if column.kind != "vector":
            return column.name
        return column.names[offset] if column.names else f"{column.name}[{offset + (self._layout.index_base or 0)}]"

    def _indicator(self, index: int) -> str:
        if index >= self._level_starts[-1]:
            return f"hash bucket {index - self._level_starts[-1]}"
        number = bisect_right(self._level_starts, index) - 1
        category = self._layout.categories[number]
        return f"{category.name}={(category.levels or ())[index - self._level_starts[number]]}"


@dataclass(frozen=True, eq=False)
class Inference:
    """Standard errors and notes, each kept only for the terms that have one."""

    terms: Indices = field(default_factory=lambda: np.empty(0, int))
    std_errors: Vector = field(default_factory=lambda: np.empty(0))
    notes: Mapping[int, str] = field(default_factory=dict)
    freedom: int | None = None  # Of Student's t. None for the normal law.
    dispersion: float | None = None

    @property
    def has_errors(self) -> bool | None:
        """None if it is their notes that leave all terms without one."""
        if self.dispersion is None:
            return False
        return True if len(self.terms) else None

    def noting(self, terms: Indices, note: str) -> "Inference":
        """A term with a note has no standard error."""
        plain = ~np.isin(self.terms, terms)
        notes = {**self.notes, **dict.fromkeys(terms.tolist(), note)}
        return replace(self, terms=self.terms[plain], std_errors=self.std_errors[plain], notes=notes)

    def of_terms(self, kept: Mask) -> "Inference":
        numbers, own = kept.cumsum() - 1, kept[self.terms]
        notes = {int(numbers[term]): note for term, note in self.notes.items() if kept[term]}
        return replace(self, terms=numbers[self.terms[own]], std_errors=self.std_errors[own], notes=notes)

    def columns(self, terms: Indices, estimates: Vector) -> dict[str, Any]:
        places = np.searchsorted(self.terms, terms)
        errors = np.where(np.append(self.terms, -1)[places] == terms, np.append(self.std_errors, 0)[places], np.nan)
        notes = np.array([self.notes.get(term, "") for term in terms.tolist()], object)
        estimates = np.where(notes == "separated", np.nan, estimates)
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = estimates / errors
        if self.freedom is None:
            tail, reach = special.ndtr(-abs(statistic)), special.ndtri(0.975) * errors
        else:
            tail, reach = special.stdtr(self.freedom, -abs(statistic)), special.stdtrit(self.freedom, 0.975) * errors
        tests = {"std_error": errors, "statistic": statistic, "p_value": 2 * tail}
        return {"estimate": estimates, **tests, "lower": estimates - reach, "upper": estimates + reach, "note": notes}
