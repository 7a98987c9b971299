"""Check the per-sample code: its gradient against finite differences, and the fast route against it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sparkridge.assignment.guards import Learner, open_points
from sparkridge.assignment.steps import Search
from sparkridge.assignment.training_set import TrainingSet, prepare
from sparkridge.errors import require
from sparkridge.numerics.subsets import Draw, Rows
from sparkridge.optimize.driver import Vector
from sparkridge.readers.points import features_and_label
from sparkridge.runtime.classic import RDD, run_job

GRADIENT_TOLERANCE, AGREEMENT_TOLERANCE = 1e-4, 1e-6
# Near the root of the machine epsilon, where Eq. 3's truncation and rounding errors balance.
RELATIVE_EPSILON = 2e-8
MAX_ROWS, MAX_CALLS = 1000, 250_000
EVERY_COORDINATE_UP_TO, WIDE_COORDINATES = 4096, 16
# Per-sample gradients are dense, so the work is rows times features even on sparse data.
MAX_CELLS = 10**9


def _some_rows(train: TrainingSet, count: int, seed: int) -> list[Any]:
    points = train.dataset.points(Rows(Draw(seed, (1.2 * count / train.rows,), stream=-3)), train.feature_map)
    return run_job(points.context, points.collect)[:count]


class Probing(NamedTuple):
    """Where the gradient is checked: a sample of the rows, a random w, and an epsilon for each coordinate."""

    points: RDD
    rows: int
    w: Vector
    coordinates: list[int]
    epsilon: Vector


def plan_gradient_check(train: TrainingSet, reg_param: float, seed: int) -> Probing:
    """Both w and epsilon follow each feature's scale."""
    width = train.all_features
    wide = width > EVERY_COORDINATE_UP_TO
    positions = 1 + (WIDE_COORDINATES if wide else width)
    count = int(np.clip(min(MAX_CALLS // positions, MAX_CELLS // (positions * width)), 20, MAX_ROWS))
    rows = _some_rows(train, count, seed)
    squares, label_size = np.zeros(width), np.linalg.norm([features_and_label(row)[1] for row in rows]) or 1.0
    for row in rows:
        squares += features_and_label(row)[0] ** 2
    sizes = np.sqrt(squares + len(rows) * reg_param)
    units = label_size / np.where(sizes > 0, sizes, 1)

    random, used = np.random.default_rng(seed), np.flatnonzero(squares)
    w = random.standard_normal(width) * units / np.sqrt(max(len(used), 1)) * (squares > 0 if wide else 1)
    coordinates = np.sort(random.permutation(used)[:WIDE_COORDINATES]) if wide else np.arange(width)
    sample = train.rdd.context.parallelize(rows)
    return Probing(sample, len(rows), w, coordinates.tolist(), RELATIVE_EPSILON * units[coordinates])


def judge_gradient(probing: Probing, cost: float, analytic: Vector, numeric: Vector) -> dict[str, Any]:
    """The check's results, or an error if the gradient is wrong."""
    # Forward differences can't resolve a derivative near zero, so that is judged against one that they can.
    scales = np.maximum(abs(analytic), 1e-9 * cost / probing.epsilon)
    errors = np.nan_to_num(abs(analytic - numeric) / scales, nan=np.inf)
    worst = int(errors.argmax())
    require(
        errors[worst] <= GRADIENT_TOLERANCE,
        f"the gradient check failed: in coordinate {probing.coordinates[worst]} the gradient is "
        f"{analytic[worst]:.6g}, but finite differences give {numeric[worst]:.6g}",
    )
    each = {"epsilon": probing.epsilon, "analytic": analytic, "numeric": numeric, "scales": scales}
    return {
        "max_relative_error": float(errors[worst]),
        "tolerance": GRADIENT_TOLERANCE,
        "objective": float(cost),
        "rows": probing.rows,
        "coordinates": probing.coordinates,
        "relative_errors": errors.tolist(),
    } | {name: values.tolist() for name, values in each.items()}


def check_agreement(
    model: Learner, train: TrainingSet, searches: Mapping[str, Search], seed: int
) -> dict[str, Any] | None:
    """Compare each method's smallest objective with the literal map and reduce. On very wide data, on some rows."""
    if train.literal:
        return None
    best = [search.best for search in searches.values() if search.best]
    ws, width = [train.spread_out(trial.w) for trial in best], train.all_features
    count, points, fast = train.rows, train.rdd, [min(trial.costs) for trial in best]
    if count * width > MAX_CELLS and width > EVERY_COORDINATE_UP_TO:
        rows = _some_rows(train, max(MAX_CELLS // (4 * width), 20), seed)
        count, points = len(rows), train.rdd.context.parallelize(rows)
        with open_points(points, width) as dataset, prepare(dataset, "block", all_columns=True) as sample:
            fast = [sample.fast_points().cost_grad(w, model.reg_param)[0] for w in ws]
    literal = np.array([model.at(w).cost_grad_rdd(points)[0] for w in ws])
    # A near-perfect fit leaves a cost that is itself rounding, so that is measured against the starting cost.
    scale = np.maximum(literal, 1e-12 * best[0].costs[0])
    difference = float(np.max(abs(fast - literal) / np.where(scale > 0, scale, 1)))
    require(
        difference <= AGREEMENT_TOLERANCE,
        f"the {train.engine.name} engine and cost_grad_rdd differ by {difference:.1e}",
    )
    return {"max_relative_difference": difference, "rows": count}
