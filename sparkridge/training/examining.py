"""One more pass at the solution, when it is needed: to refine it, or for its standard errors."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sparkridge.engines.engine import MAX_MATRIX_WIDTH
from sparkridge.engines.preparing import Shift
from sparkridge.model.terms import Inference
from sparkridge.numerics.closed_form import newton_step
from sparkridge.numerics.compact import Mapped
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import factor_of, pivoted_root
from sparkridge.numerics.losses import Loss
from sparkridge.numerics.merging import merge_dicts
from sparkridge.numerics.sums import Gram, View, in_view
from sparkridge.numerics.uncertainty import variances
from sparkridge.optimize.driver import Vector
from sparkridge.options import Options
from sparkridge.training.problem import Problem
from sparkridge.training.solvers import Solution

# A solution is refined if rounding may have cost it more than this, relatively.
TOLERATED_ERROR = 1e-10


class _Request(NamedTuple):
    view: View
    loss: Loss
    shift: Shift | None
    w: Vector
    b: Any
    grams: list[str]  # The weights under which the design's products are wanted.
    precision: Any  # Residuals need more digits than the solution that they are to correct.


def _sums_at_solution(request: _Request, blocks: Iterable[Mapped]) -> dict[str, Any]:
    loss, w = request.loss, request.w.astype(request.precision)
    grams, totals = {name: Gram(len(w)) for name in request.grams}, {"gradient": 0 * w, "slope": 0.0, "pearson": 0.0}
    for raw in in_view(blocks, request.view):
        block = request.shift(raw, request.precision) if request.shift else raw
        margin, weights = block.design.times(w) + request.b, block.weights
        slope, curvature = loss.value_and_slope(margin, block.t)[1], loss.curvature(margin)
        pearson = 0.0 if loss.known_dispersion else weights @ (slope**2 / curvature)
        own = {"gradient": block.design.transposed_times(weights * slope), "slope": weights @ slope, "pearson": pearson}
        totals = merge_dicts(totals, own)
        if grams and request.shift and request.precision is not float:
            block = request.shift(raw)
        each = {"design": weights, "information": weights * curvature, "scores": (weights * slope) ** 2}
        for name, gram in grams.items():
            gram.add(block, each[name].astype(float))
    return totals | {name: gram.matrix() for name, gram in grams.items()}


def examine(
    problem: Problem, reg_param: float, solution: Solution, options: Options
) -> tuple[Solution, Inference | None]:
    """The solution, refined if it is ill-conditioned, and without a penalty what can be said of its terms."""
    engine, refines = problem.engine, solution.error > TOLERATED_ERROR
    infers = not reg_param and not options.approximate and engine.width <= MAX_MATRIX_WIDTH
    factor = engine.factor(problem.view, problem.intercept) if refines or infers else None
    wanted = {"design": factor is None, "information": not engine.loss.quadratic, "scores": options.robust}
    grams, sums = [name for name, is_wanted in wanted.items() if infers and is_wanted], {}
    if refines or grams:
        precision = np.longdouble if refines else float
        b = solution.b if problem.intercept else engine.origin[:-1].astype(precision) @ solution.w - engine.origin[-1]
        shift = None if engine.source.origin is None else Shift.of(engine.source.origin)
        task = partial(_sums_at_solution, _Request(problem.view, engine.loss, shift, solution.w, b, grams, precision))
        sums = engine.source.aggregate(task, merge_dicts, 8 * len(grams) * engine.width**2)
    if refines:
        solution = _refined(problem, reg_param, solution, factor, sums)
    if reg_param or problem.directions:
        return solution, None
    held = problem.penalty(0.0).held
    inference = _inference(problem, solution, factor, sums) if infers else Inference()
    return solution, inference.noting(np.flatnonzero(engine.active)[held] + 1, "reference")


def _refined(problem: Problem, reg_param: float, solution: Solution, factor: Matrix, sums: dict[str, Any]) -> Solution:
    penalty, weight, anchor = problem.penalty(reg_param), problem.moments.weight, problem.unscaled().anchor
    gradient = sums["gradient"] - sums["slope"] * anchor + weight * penalty.value_and_gradient(solution.w)[1]
    step = newton_step(penalty.without_held(factor), weight * reg_param * problem.scale**2, gradient.astype(float))
    b = solution.b + anchor @ step - problem.intercept * sums["slope"] / weight
    return solution._replace(w=solution.w - step, b=float(b), refined=True)


def _inference(problem: Problem, solution: Solution, factor: Matrix, sums: dict[str, Any]) -> Inference:
    engine, weight, anchor = problem.engine, problem.moments.weight, problem.unscaled().anchor
    if factor is None:
        ones, products = sums["design"][0, 1:], sums["design"][1:, 1:]
        centred = products - np.outer(anchor, ones) - np.outer(ones - weight * anchor, anchor)
        is_varied = problem.spread()[:-1] > 0
        factor = factor_of(np.pad(pivoted_root(centred * is_varied * is_varied[:, None])[0], ((0, 0), (0, 1))))
    elif "pearson" not in sums:
        sums = sums | {"pearson": np.square(factor @ np.append(solution.w, -1)).sum()}
    information = sums["information"] / problem.curvature if "information" in sums else None
    x, means = problem.penalty(0.0).without_held(factor)[:, :-1], anchor if problem.intercept else None
    found = variances(x, weight, means, engine.origin[:-1], engine.singular, information, sums.get("scores"))

    freedom = None if engine.loss.known_dispersion else engine.tally.weighted_rows - found.rank
    dispersion = 1.0 if freedom is None else float(sums["pearson"] / freedom) if freedom > 0 else None
    terms, inference = np.append(0, np.flatnonzero(engine.active) + 1), Inference()
    if dispersion is not None:
        scaling = problem.curvature**-2 if "scores" in sums else dispersion / problem.curvature
        inference = Inference(terms, np.sqrt(found.values * scaling), {}, freedom, dispersion)
    if len(engine.active) <= MAX_MATRIX_WIDTH:
        inference = inference.noting(np.flatnonzero(~engine.active) + 1, "constant")
    for note in ("separated", "collinear", "constant"):
        inference = inference.noting(terms[getattr(found, note)], note)
    return inference
