"""Check the per-sample code: its gradient against finite differences, and the fast route against it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pyspark import RDD

from sparkridge.assignment.runs import open_points
from sparkridge.assignment.study import Study
from sparkridge.engines.choice import open_engine
from sparkridge.engines.engine import Needs
from sparkridge.errors import require
from sparkridge.numerics.block import Vector
from sparkridge.numerics.rows import ALL_ROWS, Draw, Rows
from sparkridge.numerics.sums import View
from sparkridge.optimize.derivatives import relative_errors
from sparkridge.readers.points import features_and_label

GRADIENT_TOLERANCE, AGREEMENT_TOLERANCE = 1e-4, 1e-6
# Near the root of the machine epsilon, where Eq. 3's truncation and rounding errors balance.
RELATIVE_EPSILON = 2e-8
MAX_ROWS, MAX_CALLS = 1000, 250_000
EVERY_COORDINATE_UP_TO, WIDE_COORDINATES = 4096, 16
# Per-sample gradients are dense, so the work is rows times features even on sparse data.
MAX_CELLS = 10**9


def _some_rows(study: Study, count: int) -> list[Any]:
    draw = Draw(study.seed, (1.2 * count / study.engine.tally.rows,), stream=-3)
    return study.collect(Rows(draw))[:count]


class Probing(NamedTuple):
    """Where the gradient is checked: a sample of the rows, a random w, and an epsilon for each coordinate."""

    points: RDD
    rows: int
    w: Vector
    coordinates: list[int]
    epsilon: Vector


def plan_gradient_check(study: Study) -> Probing:
    """Both w and epsilon follow each feature's scale."""
    wide = study.width > EVERY_COORDINATE_UP_TO
    points = 1 + (WIDE_COORDINATES if wide else study.width)
    rows = _some_rows(study, int(np.clip(min(MAX_CALLS // points, MAX_CELLS // (points * study.width)), 20, MAX_ROWS)))
    squares, label_size = np.zeros(study.width), np.linalg.norm([features_and_label(row)[1] for row in rows]) or 1.0
    for row in rows:
        squares += features_and_label(row)[0] ** 2
    sizes = np.sqrt(squares + len(rows) * study.reg_param)
    units = label_size / np.where(sizes > 0, sizes, 1)

    random, used = np.random.default_rng(study.seed), np.flatnonzero(squares)
    w = random.standard_normal(study.width) * units / np.sqrt(max(len(used), 1)) * (squares > 0 if wide else 1)
    coordinates = np.sort(random.permutation(used)[:WIDE_COORDINATES]) if wide else np.arange(study.width)
    sample = study.dataset.context.parallelize(rows)
    return Probing(sample, len(rows), w, coordinates.tolist(), RELATIVE_EPSILON * units[coordinates])


def judge_gradient(probing: Probing, cost: float, analytic: Vector, numeric: Vector) -> dict[str, Any]:
    """The check's results, or an error if the gradient is wrong."""
    errors = relative_errors(analytic, numeric, cost, probing.epsilon)
    worst = int(errors.argmax())
    require(
        errors[worst] <= GRADIENT_TOLERANCE,
        f"the gradient check failed: in coordinate {probing.coordinates[worst]} the gradient is "
        f"{analytic[worst]:.6g}, but finite differences give {numeric[worst]:.6g}",
    )
    each = {"epsilon": probing.epsilon, "analytic": analytic, "numeric": numeric, "relative_errors": errors}
    return {
        "max_relative_error": float(errors[worst]),
        "tolerance": GRADIENT_TOLERANCE,
        "rows": probing.rows,
        "coordinates": probing.coordinates,
    } | {name: values.tolist() for name, values in each.items()}


def check_agreement(study: Study, objective_of: Callable[[RDD, Vector], float]) -> dict[str, Any] | None:
    """Compare each method's best objective with the literal map and reduce. On very wide data, on a sample of rows."""
    if study.engine.name == "sample":
        return None
    ws = [study.engine.spread_out(run.w) for run in study.best_runs.values()]
    count, fast = study.engine.tally.rows, [run.cost for run in study.best_runs.values()]
    points = study.dataset.points(ALL_ROWS, study.feature_map)
    if count * study.width > MAX_CELLS and study.width > EVERY_COORDINATE_UP_TO:
        rows = _some_rows(study, max(MAX_CELLS // (4 * study.width), 20))
        count, points = len(rows), study.dataset.context.parallelize(rows)
        with (
            open_points(points, study.width) as sample,
            open_engine(sample, Needs(all_columns=True), "block") as engine,
        ):
            objective = engine.plain_objective(study.reg_param, View())
            fast = [answer[0] for w in ws for answer in engine.evaluate([objective], [w]) if answer]
    literal = np.array([objective_of(points, w) for w in ws])
    # A near-perfect fit leaves a cost that is itself rounding, so that is measured against the starting cost.
    scale = np.maximum(literal, 1e-12 * next(iter(study.best_runs.values())).history[0])
    difference = float(np.max(abs(fast - literal) / np.where(scale > 0, scale, 1)))
    require(
        difference <= AGREEMENT_TOLERANCE,
        f"the {study.engine.name} engine and cost_grad_rdd differ by {difference:.1e}",
    )
    return {"max_relative_difference": difference, "rows": count}
