"""One more pass at the solution, when it is needed: to refine it, or for its standard errors."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from sparkridge.engines.engine import MAX_MATRIX_WIDTH
from sparkridge.engines.preparing import Shift
from sparkridge.model.terms import Inference
from sparkridge.numerics.closed_form import newton_step, penalized_span, shortest
from sparkridge.numerics.compact import Mapped
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.grams import FewRows, Gram
from sparkridge.numerics.losses import Loss
from sparkridge.numerics.merging import merge_dicts
from sparkridge.numerics.subsets import Mask
from sparkridge.numerics.sums import View, in_view
from sparkridge.numerics.uncertainty import Information, Inverse, inverse_of
from sparkridge.optimize.driver import Vector
from sparkridge.options import Options
from sparkridge.training.problem import Problem
from sparkridge.training.solvers import Solution

# A solution is refined if rounding may have cost it more than this, relatively.
TOLERATED_ERROR = 1e-10
# A row is fitted as all but certain if its label is an extreme one, and its slope under this share of a usual row's
# curvature. The terms that only such rows determine separate. A fit with a longer Newton step is unfinished.
CERTAIN = 1e-4
EXACT_FIT = 1e-14  # Residuals this small, beside the margin's parts, are rounding.


class _Request(NamedTuple):
    view: View
    loss: Loss
    shift: Shift | None
    w: Vector
    b: Any
    grams: list[str]  # The weights under which the design's products are wanted.
    precision: Any  # Residuals need more digits than the solution that they are to correct.
    curvature: float  # A usual row's.
    new_gram: Callable[[], Gram | FewRows]


def _sums_at_solution(request: _Request, blocks: Iterable[Mapped]) -> dict[str, Any]:
    loss, w = request.loss, request.w.astype(request.precision)
    grams: dict[str, Gram | FewRows] = defaultdict(request.new_gram)
    totals = {"gradient": 0 * w, "slope": 0.0, "pearson": 0.0}
    for raw in in_view(blocks, request.view):
        block = request.shift(raw, request.precision) if request.shift else raw
        margin, weights = block.with_offset(block.design.times(w) + request.b), block.weights
        slope, curvature = loss.value_and_slope(margin, block.t)[1], loss.curvature(margin)
        pearson = loss.pearson(margin, slope, weights)
        own = {"gradient": block.design.transposed_times(weights * slope), "slope": weights @ slope, "pearson": pearson}
        totals = merge_dicts(totals, own)
        if request.grams and request.shift and request.precision is not float:
            block = request.shift(raw)
        if "scores" in request.grams:
            grams["scores"].add(block, (weights * slope).astype(float) ** 2)
        if "uncertain" in request.grams:
            is_certain = np.isinf(loss.link(block.t)) & (abs(slope) < CERTAIN * request.curvature) & (weights > 0)
            grams["uncertain"].add(block, weights * curvature * ~is_certain)
            if is_certain.any():
                certain = block.take(is_certain)
                grams["certain"].add(certain, certain.weights * curvature[is_certain])
                grams["as usual"].add(certain, certain.weights * request.curvature)
    return totals | grams


def examine(
    problem: Problem, reg_param: float, solution: Solution, options: Options
) -> tuple[Solution, Inference | None]:
    """The solution, refined if it is ill-conditioned, and without a penalty what can be said of its terms."""
    engine, refines = problem.engine, solution.error > TOLERATED_ERROR
    infers = not reg_param and not options.approximate and engine.width <= MAX_MATRIX_WIDTH
    factor = engine.factor(problem.view, problem.intercept) if refines or infers else None
    wanted = {"uncertain": factor is None, "scores": options.robust}
    grams, sums = [name for name, is_wanted in wanted.items() if infers and is_wanted], {}
    has_few_rows = engine.tally.weighted_rows <= engine.width
    if refines or grams:
        precision = np.longdouble if refines else float
        b = solution.b if problem.intercept else engine.origin[:-1].astype(precision) @ solution.w - engine.origin[-1]
        shift = None if engine.source.origin is None else Shift.of(engine.source.origin)
        new_gram = partial(FewRows.zeros if has_few_rows else Gram.zeros, engine.width)
        request = _Request(
            problem.view, engine.loss, shift, solution.w, b, grams, precision, problem.curvature, new_gram
        )
        sums = engine.source.aggregate(
            partial(_sums_at_solution, request), merge_dicts, 16 * len(grams) * engine.width**2
        )
    if refines:
        solution = _refined(problem, reg_param, solution, factor, sums)
    if reg_param or problem.directions:
        return solution, None
    held, inference = problem.penalty(0.0).held, Inference()
    if infers:
        design = _information(problem, sums, "uncertain", "as usual")
        inference = _inference(problem, solution, factor, design, sums)
        if factor is None and has_few_rows and len(design.span.dependent):  # A Gram's rank is too rough for this.
            w = shortest(design.span, solution.w, problem.scale)
            solution = solution._replace(w=w, b=float(solution.b + design.pull @ (w - solution.w)))
    return solution, inference.noting(np.flatnonzero(engine.active)[held] + 1, "reference")


def _refined(problem: Problem, reg_param: float, solution: Solution, factor: Matrix, sums: dict[str, Any]) -> Solution:
    penalty, weight, anchor = problem.penalty(reg_param), problem.moments.weight, problem.unscaled().anchor
    gradient = sums["gradient"] - sums["slope"] * anchor + weight * penalty.value_and_gradient(solution.w)[1]
    added = weight * reg_param * problem.scale**2
    span = penalized_span(factor, added, problem.engine.singular) if reg_param else problem.span
    step = newton_step(span, gradient.astype(float))
    b = solution.b + anchor @ step - problem.intercept * sums["slope"] / weight
    return solution._replace(w=solution.w - step, b=float(b), refined=True)


def _information(problem: Problem, sums: dict[str, Any], *names: str) -> Information:
    """From the sum of those grams, or without any from the engine's factor."""
    (weight, mean, variance), origin = problem.moments, problem.engine.origin[:-1]
    if not (grams := [sums[name] for name in names if name in sums]):
        return Information(problem.span, weight, mean[:-1], origin, problem.intercept)
    centred = reduce(operator.add, grams).centred(variance[:-1] > 0)
    return Information.of(centred, origin, problem.intercept, problem.penalty(0.0).held)


def _separation(problem: Problem, design: Inverse, sums: dict[str, Any]) -> tuple[Inverse, Mask]:
    """The inverse that gives the standard errors, and the terms that separate."""
    nothing, variance = np.zeros_like(design.constant), problem.moments.variance
    if "certain" not in sums:
        return design, nothing
    if not sums["uncertain"].weight:
        return design._replace(root=design.root[:, :0]), ~design.constant
    without = inverse_of(uncertain := _information(problem, sums, "uncertain"))
    if without.root.shape[1] >= design.root.shape[1]:
        return inverse_of(_information(problem, sums, "uncertain", "certain")), nothing
    flattened = without.constant & ~design.constant
    separated = flattened | (without.undetermined & ~design.undetermined)
    # A column that the other rows hold at one value, not 0, trades against the intercept.
    values = (uncertain.means + uncertain.origin)[flattened[1:]]
    separated[0] |= bool((abs(values) > 1e-9 * np.sqrt(variance[:-1][flattened[1:]])).any())
    return without, separated


def _inference(
    problem: Problem, solution: Solution, factor: Matrix, information: Information, sums: dict[str, Any]
) -> Inference:
    engine, rows = problem.engine, problem.engine.tally.weighted_rows
    inverse, separated = _separation(problem, design := inverse_of(information), sums)
    pearson = sums["pearson"] if "pearson" in sums else np.square(factor @ np.append(solution.w, -1)).sum()
    freedom = None if engine.loss.known_dispersion else rows - design.root.shape[1]
    dispersion = 1.0 if freedom is None else float(pearson / max(freedom, 1))
    if factor is None:
        decrement = np.square(np.append(sums["slope"], sums["gradient"]) @ inverse.root).sum()
        usual_row = np.inf if engine.loss.quadratic else problem.curvature * problem.moments.weight / rows
        is_settled = decrement < CERTAIN * min(max(dispersion, pearson / rows), usual_row)
    else:
        sizes = np.hypot(problem.moments.mean + engine.origin, np.sqrt(problem.moments.variance))
        is_settled = pearson > problem.moments.weight * (EXACT_FIT * sizes @ abs(np.append(solution.w, 1))) ** 2
    terms, inference = np.append(0, np.flatnonzero(engine.active) + 1), Inference()
    if is_settled and (freedom is None or freedom > 0):
        scores = sums["scores"].matrix() if "scores" in sums else None
        variances = inverse.variances(engine.origin[:-1], scores) * (dispersion if scores is None else 1)
        inference = Inference(terms, np.sqrt(variances), {}, freedom, dispersion)
    if len(engine.active) <= MAX_MATRIX_WIDTH:
        inference = inference.noting(np.flatnonzero(~engine.active) + 1, "constant")
    for note, marked in (("collinear", design.undetermined), ("separated", separated), ("constant", design.constant)):
        inference = inference.noting(terms[marked], note)
    return inference
