"""Choose lambda by the loss on held-out rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sparkridge.engines.engine import Engine
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.objective import candidates_of
from sparkridge.numerics.sums import View
from sparkridge.optimize.driver import Vector
from sparkridge.options import Options
from sparkridge.training.problem import Problem
from sparkridge.training.setup import Setup
from sparkridge.training.solvers import Job, Solution, solve, solver_name, vectors_per_run
from sparkridge.training.wild_cells import suspects, wild_cells

MAX_GRID = 41
# Held-out losses need few digits, and on the block engine digits cost passes.
SELECTION_TOLERANCE = 1e-5
LAMBDAS_AT_ONCE, PATH_GROUP = 4, 10  # In passes, and on the summary with an L1 penalty.
CLEARLY_WORSE, FLAT, FLAT_LAMBDAS = 1.005, 1e-5, 4
WHOLE_GRID_WIDTH = 256  # Up to this width, small lambdas are cheap enough to try them all.
# A smaller lambda must win by more than rounding, or the choice would depend on how the rows were split.
TIE = 1e-9


@dataclass
class Selection:
    reg_param: float
    solutions: list[Solution]  # One for each training set.
    losses: dict[float, float]  # The mean held-out loss of each lambda that was tried.
    by_trial: dict[float, Vector]  # The summed loss on each held-out set.
    nonzeros: dict[float, float] = field(default_factory=dict)  # The mean count of coefficients that aren't 0.
    start: Solution | None = None  # For the final fit: that of a training set which is like the whole.
    converged: bool = True  # Whether every fit that could have changed the choice did.
    wild_cells: dict[int, int] = field(default_factory=dict)  # Rows that had no say: their positions, and columns.
    tame_losses: dict[float, float] = field(default_factory=dict)  # Without those.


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
    if problem.l1_ratio and problem.zeroing_lambda:
        return _path(problem, curvatures)
    top, bottom = round(np.log10(curvatures.max())) + 3, round(np.log10(curvatures.min())) - 8
    powers = np.linspace(top, bottom, min(2 * (top - bottom) + 1, MAX_GRID)).tolist()
    if not problem.engine.takes_passes:  # Nearly collinear features can need less still, here for free.
        powers += [bottom - 2, bottom - 4, bottom - 6, bottom - 8]
    return [rounded(10.0**power) for power in powers]


def _path(problem: Problem, curvatures: Vector) -> list[float]:
    """From the lambda that zeroes every coefficient, down to where neither part of the penalty holds any back."""
    share, digit = problem.l1_ratio, 10.0 ** (np.floor(np.log10(problem.zeroing_lambda)) - 7)
    top = float(f"{problem.zeroing_lambda + digit:.8g}")  # Rounded up, so that every route has the same.
    depth = min(1e-6, 1e-4 * np.sqrt(curvatures.min() / curvatures.max()))  # A column in small units enters late.
    bottom = min(depth * top * share, 1e-6 * curvatures.min() / (1 - share) if share < 1 else np.inf)
    per_decade = 4 if problem.engine.takes_passes else 10
    count = min(round(per_decade * np.log10(top / bottom)), 10 * per_decade)
    return [top, *map(rounded, np.geomspace(top, bottom, count + 1)[1:].tolist())]


def solve_path(
    problems: Sequence[Problem], grid: Sequence[float], options: Options
) -> Iterator[dict[float, list[Solution]]]:
    """Solve all problems for a group of lambdas at a time, each group starting from the last one's solutions."""
    engine = problems[0].engine
    size = max(engine.runs_at_once(vectors_per_run(engine, solver_name(engine, options))) // len(problems), 1)
    if not engine.takes_passes:
        size = PATH_GROUP if options.l1_ratio else len(grid)
    else:
        options = replace(options, tolerance=max(options.tolerance, SELECTION_TOLERANCE))
        if options.reg_param is None or options.l1_ratio:  # Small groups start warmer, and let the search end early.
            outweighs_passes = engine.width > max(WHOLE_GRID_WIDTH, engine.tally.rows**0.5)  # Each fit's own work.
            size = min(size, LAMBDAS_AT_ONCE // 2 if outweighs_passes else LAMBDAS_AT_ONCE)
    starts: Sequence[Solution | None] = [None] * len(problems)
    for first in range(0, len(grid), size):
        group = grid[first : first + size]
        jobs = [Job(problem, value, start) for problem, start in zip(problems, starts, strict=True) for value in group]
        solutions = solve(jobs, options)
        by_lambda = {value: solutions[i :: len(group)] for i, value in enumerate(group)}
        starts = by_lambda[group[-1]]
        yield by_lambda


def choose_lambda(setup: Setup) -> Selection:
    """By the loss on held-out rows, but for any whose wild cell would decide alone."""
    options, problems, views = setup.options, setup.trial_problems(), [trial.held_out for trial in setup.trials]
    grid = options.reg_param or automatic_grid(setup.final)
    selection = _select(problems, views, grid, options)
    looks = [
        suspects(problem, setup.final, view, setup.dense_columns) for problem, view in zip(problems, views, strict=True)
    ]
    losses = np.array(list(selection.by_trial.values()))
    looks = [look for i, look in enumerate(looks) if len(look.columns) and (look.is_blatant or _decides(losses, i))]
    if not (looks and (wild := wild_cells(setup.final, looks))):
        return selection
    views = [view._replace(rows=view.rows._replace(without=tuple(sorted(wild)))) for view in views]
    setup.engine.add_views(views)
    tame = _select(problems, views, grid, options)
    return replace(
        tame,
        losses=tame.losses | selection.losses,
        nonzeros=tame.nonzeros | selection.nonzeros,
        wild_cells=wild,
        tame_losses=tame.losses,
    )


def _decides(losses: Matrix, trial: int) -> bool:
    """Whether the other trials, if there are any, would clearly rather have another lambda."""
    others = np.delete(losses, trial, axis=1).sum(axis=1)
    return losses.shape[1] == 1 or bool(others[losses.sum(axis=1).argmin()] > CLEARLY_WORSE**4 * others.min())


def _held_out_sums(engine: Engine, views: Sequence[View], models: Sequence[tuple[Vector, float]]) -> Matrix:
    """The models' weights and their losses, each with a column for each view. The models take the views in turn."""
    size, found, asked = engine.runs_at_once(vectors=4), [], [*views] * (len(models) // len(views))
    for first in range(0, len(asked), size):
        sums = engine.sums(candidates_of(asked[first : first + size], models[first : first + size]), engine.loss)
        found.append([sums.weight, sums.loss])
    return np.hstack(found).reshape(2, -1, len(views))


def _select(
    problems: Sequence[Problem], held_out: Sequence[View], grid: Sequence[float], options: Options
) -> Selection:
    engine, stalled = problems[0].engine, list[float]()
    best, flat = Selection(np.nan, [], {}, {}), np.broadcast_to(0.0, engine.width)
    baselines = [(flat, engine.baseline(one.view)) for one in problems]  # They share the first group's pass.
    for group in solve_path(problems, grid, options):
        models = [(solution.w, solution.b) for solutions in group.values() for solution in solutions]
        weights, losses = _held_out_sums(engine, held_out, models + baselines)
        if baselines:
            weight, baseline, baselines = weights[-1].sum(), float(losses[-1].sum() / weights[-1].sum()), []
        for (reg_param, solutions), by_trial in zip(group.items(), losses[: len(group)], strict=True):
            best.by_trial[reg_param] = by_trial
            best.losses[reg_param] = float(best.by_trial[reg_param].sum() / weight)
            best.nonzeros[reg_param] = float(np.mean([np.count_nonzero(solution.w) for solution in solutions]))
            if not all(solution.converged or options.approximate for solution in solutions):
                stalled.append(reg_param)
            elif not stalled:
                last = solutions[0]
            if not best.solutions or best.losses[reg_param] < best.losses[best.reg_param] * (1 - TIE):
                best.reg_param, best.solutions = reg_param, solutions
        may_end = engine.width > WHOLE_GRID_WIDTH or (
            engine.takes_passes and (options.l1_ratio or engine.width > engine.tally.rows)
        )
        if options.reg_param is None and (stalled or (may_end and _overfits(best.losses, baseline, problems[0], last))):
            break
    best.start = next((own for own, one in zip(best.solutions, problems, strict=True) if one.is_like_whole), None)
    # A fit that stalled may have lost only because it stalled, unless larger lambdas had begun to overfit.
    before = {value: loss for value, loss in best.losses.items() if value > max(stalled, default=0)}
    best.converged = not stalled or (best.reg_param in before and _overfits(before, baseline, problems[0], last))
    return best


def _overfits(losses: dict[float, float], baseline: float, problem: Problem, last: Solution) -> bool:
    """Whether the search is past its optimum. On wide data it then ends, since smaller lambdas take ever more passes.

    The curve can rise and fall again while lambda still flattens most features, or before anything is learned, or
    while the `last` solution holds back a useful column that is in small units.
    """
    best, latest, engine = min(losses.values()), list(losses.values())[-FLAT_LAMBDAS:], problem.engine
    learned = best * CLEARLY_WORSE < baseline
    if min(losses) * (1 - problem.l1_ratio) >= np.median(_curvatures(problem)) * (10 if learned else 0.01):
        return False
    has_risen = min(latest[-2:]) > CLEARLY_WORSE * best
    # A path also ends when it has gone flat, since a sparser model is then as good.
    is_flat = problem.l1_ratio and learned and len(losses) > len(latest) and np.ptp(latest) < FLAT * best
    if not (has_risen or is_flat):
        return False
    # Twice the share of the loss that the luckiest of many useless columns gains.
    by_chance = 4 * np.log(engine.width) / engine.tally.rows if engine.width > WHOLE_GRID_WIDTH else 0
    return problem.most_gain(last.w, last.b) <= max(CLEARLY_WORSE - 1 if has_risen else FLAT, by_chance) * best
