"""Choose lambda by the loss on held-out rows."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from sparkridge.engines.block_engine import BlockEngine
from sparkridge.numerics.block import Vector
from sparkridge.numerics.objective import candidates_of
from sparkridge.numerics.scores import Scores
from sparkridge.numerics.sums import View
from sparkridge.options import Options
from sparkridge.training.problem import NARROW, Problem
from sparkridge.training.solvers import VECTORS, Job, Solution, solve, solver_name

MAX_GRID = 41
# Held-out losses need few digits, and on the block engine digits cost passes.
SELECTION_TOLERANCE = 1e-5
LAMBDAS_AT_ONCE = 4
CLEARLY_WORSE = 1.005
# A smaller lambda must win by more than rounding, or the choice would depend on how the rows were split.
TIE = 1e-9


@dataclass
class Selection:
    reg_param: float
    solutions: list[Solution]  # One for each training set.
    held_out: Sequence[View]
    scores: Scores  # Pooled over the held-out sets.
    baseline_loss: float
    losses: dict[float, float]  # The mean held-out loss of each lambda that was tried.
    converged: bool = True  # Whether every fit that could have changed the choice did.


def rounded(value: float) -> float:
    """To the three digits that a person would type."""
    return float(f"{value:.3g}")


def _curvatures(problem: Problem) -> Vector:
    """For each feature, the lambda at which the penalty weighs as much as the loss."""
    spread, scale = problem.spread()[:-1], problem.scale
    varied = (spread > 0) & (scale > 0)
    return problem.curvature * spread[varied] / scale[varied] ** 2 if varied.any() else np.ones(1)


def automatic_grid(problem: Problem) -> list[float]:
    """Half decades, from where the penalty flattens every feature down to where it touches none."""
    curvatures = _curvatures(problem)
    top, bottom = round(np.log10(curvatures.max())) + 3, round(np.log10(curvatures.min())) - 8
    powers = np.linspace(top, bottom, min(2 * (top - bottom) + 1, MAX_GRID)).tolist()
    if not isinstance(problem.engine, BlockEngine):  # Nearly collinear features can need less still, here for free.
        powers += [bottom - 2, bottom - 4, bottom - 6, bottom - 8]
    return [rounded(10.0**power) for power in powers]


def solve_path(
    problems: Sequence[Problem], grid: Sequence[float], options: Options
) -> Iterator[dict[float, list[Solution]]]:
    """Solve all problems for a group of lambdas at a time, each group starting from the last one's solutions."""
    engine = problems[0].engine
    size = max(engine.runs_at_once(VECTORS[solver_name(engine, options)]) // len(problems), 1)
    if not isinstance(engine, BlockEngine):
        size = len(grid)
    else:
        options = replace(options, tolerance=max(options.tolerance, SELECTION_TOLERANCE))
        if options.reg_param is None:  # Small groups start warmer, and let the search end early.
            size = min(size, LAMBDAS_AT_ONCE)
    starts: Sequence[Solution | None] = [None] * len(problems)
    for first in range(0, len(grid), size):
        group = grid[first : first + size]
        jobs = [Job(problem, value, start) for problem, start in zip(problems, starts, strict=True) for value in group]
        solutions = solve(jobs, options)
        by_lambda = {value: solutions[i :: len(group)] for i, value in enumerate(group)}
        starts = by_lambda[group[-1]]
        yield by_lambda


def select(problems: Sequence[Problem], held_out: Sequence[View], grid: Sequence[float], options: Options) -> Selection:
    engine = problems[0].engine
    best: Selection | None = None
    losses: dict[float, float] = {}
    stalled = []
    for group in solve_path(problems, grid, options):
        models = [(solution.w, solution.b) for solutions in group.values() for solution in solutions]
        scores = iter(engine.scores(candidates_of([*held_out] * len(group), models)))
        for reg_param, solutions in group.items():
            each = [(next(scores), problem.label_mean) for problem in problems]
            pooled = reduce(operator.add, (own for own, _ in each))
            losses[reg_param] = pooled.loss / pooled.weight
            if not all(solution.converged or options.approximate for solution in solutions):
                stalled.append(reg_param)
            if best is None or pooled.loss < best.scores.loss * (1 - TIE):
                baseline = sum(own.baseline_loss(engine.loss, training_mean) for own, training_mean in each)
                best = Selection(reg_param, solutions, held_out, pooled, baseline, losses)
        assert best
        if options.reg_param is None and (stalled or (engine.width > NARROW and _overfits(best, problems[0]))):
            break
    assert best
    # A fit that stalled may have lost only because it stalled, unless larger lambdas had begun to overfit.
    before = {value: loss for value, loss in losses.items() if value > max(stalled, default=0)}
    best.converged = not stalled or (best.reg_param in before and _overfits(replace(best, losses=before), problems[0]))
    return best


def _overfits(best: Selection, problem: Problem) -> bool:
    """Whether the search is past its optimum. On wide data it then ends, since smaller lambdas take ever more passes.

    The curve can rise and fall again while lambda still flattens most features, or before anything is learned.
    """
    clearly_worse = min(list(best.losses.values())[-2:]) > CLEARLY_WORSE * min(best.losses.values())
    learned = best.scores.loss * CLEARLY_WORSE < best.baseline_loss
    return bool(clearly_worse and min(best.losses) < np.median(_curvatures(problem)) * (10 if learned else 0.01))
