"""Choose lambda by the loss on held-out rows."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from sparkridge.engines.block import BlockEngine
from sparkridge.numerics.objective import points_of
from sparkridge.numerics.scores import Scores
from sparkridge.numerics.sums import View
from sparkridge.optimize.steps import rounded
from sparkridge.training.options import Options
from sparkridge.training.problem import Problem
from sparkridge.training.solvers import VECTORS, Job, Solution, solve, solver_name

MAX_GRID = 41
# Held-out losses need few digits, and on the block engine digits cost passes.
SELECTION_TOLERANCE = 1e-5
LAMBDAS_AT_ONCE = 4
CLEARLY_WORSE = 1.005


@dataclass
class Selection:
    reg_param: float
    solutions: list[Solution]  # One for each training set.
    held_out: Sequence[View]
    scores: Scores  # Pooled over the held-out sets.
    baseline_loss: float
    losses: dict[float, float]  # The mean held-out loss of each lambda that was tried.

    @property
    def converged(self) -> bool:
        return all(solution.converged for solution in self.solutions)


def automatic_grid(problem: Problem) -> list[float]:
    """Half decades, from where the penalty flattens every feature down to where it touches none."""
    spread, scale = problem.spread()[:-1], problem.scale
    varied = (spread > 0) & (scale > 0)
    curvatures = problem.curvature * spread[varied] / scale[varied] ** 2 if varied.any() else np.ones(1)
    top, bottom = round(np.log10(curvatures.max())) + 3, round(np.log10(curvatures.min())) - 8
    return [rounded(value) for value in np.logspace(top, bottom, min(2 * (top - bottom) + 1, MAX_GRID))]


def solve_path(
    problems: Sequence[Problem], grid: Sequence[float], options: Options
) -> Iterator[dict[float, list[Solution]]]:
    """Solve all problems for a group of lambdas at a time, each group starting from the last one's solutions."""
    engine = problems[0].engine
    size = max(engine.runs_at_once(VECTORS[solver_name(engine, options)]) // len(problems), 1)
    if not isinstance(engine, BlockEngine):
        size = len(grid)
    elif options.reg_param is None:  # Small groups, so that the search can end early.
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
    if isinstance(engine, BlockEngine):
        options = replace(options, tolerance=max(options.tolerance, SELECTION_TOLERANCE))
    best: Selection | None = None
    losses: dict[float, float] = {}
    for group in solve_path(problems, grid, options):
        models = [(solution.w, solution.b) for solutions in group.values() for solution in solutions]
        scores = iter(engine.scores(points_of([*held_out] * len(group), models)))
        for reg_param, solutions in group.items():
            each = [(next(scores), problem.label_mean) for problem in problems]
            pooled = reduce(operator.add, (own for own, _ in each))
            losses[reg_param] = pooled.loss / pooled.weight
            converged = all(solution.converged for solution in solutions)
            if best is None or pooled.loss < best.scores.loss:
                baseline = sum(own.baseline_loss(engine.loss, training_mean) for own, training_mean in each)
                best = Selection(reg_param, solutions, held_out, pooled, baseline, losses)
        # Smaller lambdas take ever more passes, so an automatic search ends once they only overfit, or stall.
        overfitting = min(list(losses.values())[-2:]) > CLEARLY_WORSE * min(losses.values())
        if options.reg_param is None and (overfitting or not (converged or options.approximate)):
            break
    assert best
    return best
