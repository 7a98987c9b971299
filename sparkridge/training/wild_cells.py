"""Find the rows with a cell so far from the rest of its column that one of them could decide lambda."""

import operator
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sparkridge.numerics.compact import Mapped
from sparkridge.numerics.design import dense
from sparkridge.numerics.subsets import Indices
from sparkridge.numerics.sums import View
from sparkridge.optimize.driver import Vector
from sparkridge.training.problem import Problem

# A held-out cell is wild if it is so many of the training rows' standard deviations from their mean, and its square
# is this share of all of theirs. Held out, its error then outweighs what a smaller lambda gains on the other rows.
DEVIATIONS, SHARE = 6, 0.1
BLATANT_SHARE = 10
MOST_ROWS = 0.05  # More than this share of the rows are a heavy tail, and not slips.
LABEL = -1  # As a column of [X t].


class Suspects(NamedTuple):
    """The columns of a held-out view whose squares are large enough to hold a wild cell, and where wild begins."""

    view: View
    columns: Indices
    mean: Vector
    variance: Vector
    least_weighted_square: float
    is_blatant: bool


def suspects(problem: Problem, whole: Problem, held_out: View, dense_columns: Indices) -> Suspects:
    """From the moments alone, so that clean data costs no pass."""
    engine, tally, all_rows = whole.engine, whole.engine.tally, whole.moments
    # Products have heavy tails by nature, and so have the labels of other losses.
    numeric = np.append(np.arange(engine.active[: engine.layout.width].sum()), [LABEL] * engine.loss.quadratic)
    numeric = numeric.astype(int)
    weight, mean, variance = problem.moments.weight, problem.moments.mean[numeric], problem.moments.variance[numeric]
    added = all_rows.variance[numeric] + (all_rows.mean[numeric] - mean) ** 2 - variance
    is_sparse = numeric != LABEL
    is_sparse[dense_columns[dense_columns < is_sparse.sum()]] = False
    share = (all_rows.mean + engine.origin)[numeric]
    added[np.isclose(all_rows.variance[numeric], share * (1 - share), rtol=1e-9, atol=0)] = 0  # Flags of 0 and 1.
    if is_sparse.any():  # Any value is far from a rare feature's zeros, so there the data's non-zeros are the measure.
        per_row = max(tally.nonzeros / tally.fitted_rows - len(dense_columns), 1 / tally.fitted_rows)
        variance = np.maximum(variance, is_sparse * np.sum(variance + mean**2, where=is_sparse) / per_row)
    excess = all_rows.weight * np.divide(added, variance, out=np.zeros_like(added), where=variance > 0)
    large = np.flatnonzero(excess > 0.7 * max(SHARE * weight, DEVIATIONS**2 * all_rows.weight / tally.weighted_rows))
    is_blatant = bool((excess > BLATANT_SHARE * weight).any())
    return Suspects(held_out, numeric[large], mean[large], variance[large], SHARE * weight, is_blatant)


def wild_cells(whole: Problem, looks: Sequence[Suspects]) -> dict[int, int]:
    """One pass finds each such row's position, and the engine's column that its cell is in."""
    source = whole.engine.source
    if source.origin is not None:
        looks = [look._replace(mean=look.mean + source.origin[look.columns]) for look in looks]
    found = source.aggregate(partial(_find, looks), operator.or_)
    return found if len(found) <= max(MOST_ROWS * whole.engine.tally.weighted_rows, 1) else {}


def _find(looks: Sequence[Suspects], blocks: Iterable[Mapped]) -> dict[int, int]:
    found: dict[int, int] = {}
    for feature_map, block, _ in blocks:
        for look in (look for look in looks if look.view.feature_map == feature_map):
            own = block.within(look.view.rows)
            features = dense(own.design.x[:, look.columns[look.columns != LABEL]])
            squares = (np.column_stack([features, own.t])[:, : len(look.columns)] - look.mean) ** 2 / look.variance
            largest = squares.max(axis=1)
            rows = np.flatnonzero((largest > DEVIATIONS**2) & (own.weights * largest > look.least_weighted_square))
            found.update(
                zip(own.positions[rows].tolist(), look.columns[squares[rows].argmax(axis=1)].tolist(), strict=True)
            )
    return found
