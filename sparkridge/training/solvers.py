"""The solvers of `fit`. Each takes many problems and lambdas at once, so that they share passes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from sparkridge.engines.block_engine import BlockEngine
from sparkridge.engines.engine import MAX_MATRIX_WIDTH, Engine
from sparkridge.errors import option, require
from sparkridge.numerics import lasso
from sparkridge.numerics.closed_form import ridge_path, solution_in
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.objective import Objective
from sparkridge.optimize.driver import History, Run, Vector
from sparkridge.optimize.methods import decaying_descent, line_search_lbfgs, linear_cg, scheduled_descent
from sparkridge.options import Options
from sparkridge.runtime.threads import map_on_threads
from sparkridge.training.local import average_local_runs
from sparkridge.training.newton_runs import newton_runs
from sparkridge.training.problem import Problem

EXACT_ITERATIONS, DESCENT_ITERATIONS, LOCAL_ROUNDS, LOCAL_STEPS = 2000, 100, 20, 10
CELLS_PER_ITERATION = 2000  # Newton's method costs about an iteration of L-BFGS for so many of its Hessian's cells.
THREAD_BYTES = 2**17  # On a smaller factor, a thread costs more than it saves.
# About how many vectors a run keeps on the driver.
VECTORS = {"closed": 1, "cd": 1, "cg": 12, "lbfgs": 32, "newton": 52, "gd": 8, "divide": 32, "local": 8}


class Solution(NamedTuple):
    """A margin is (x - origin).w + b, in the engine's terms."""

    w: Vector
    b: float
    converged: bool
    rank: int | None = None
    partitions: int | None = None
    error: float = 0.0  # What rounding may have cost a closed form, relatively.
    refined: bool = False


class Job(NamedTuple):
    problem: Problem
    reg_param: float
    start: Solution | None = None


def solver_name(engine: Engine, options: Options, reg_param: float = 1.0) -> str:
    has_l1 = bool(options.l1_ratio * reg_param)
    if options.solver not in ("auto", "closed"):
        return options.solver
    if options.rank or not engine.affords_matrix:
        return "lbfgs" if has_l1 else _exact_method(engine)
    if not engine.takes_passes:
        return "cd" if has_l1 else "closed"
    return "cg" if engine.loss.quadratic and not has_l1 else "newton"


def _exact_method(engine: Engine) -> str:
    return "cg" if engine.loss.quadratic else "lbfgs"


def vectors_per_run(engine: Engine, name: str) -> int:
    return VECTORS[name] + 2 * engine.width * (name == "newton")


def solve(jobs: Sequence[Job], options: Options) -> list[Solution]:
    engine = jobs[0].problem.engine
    name = solver_name(engine, options, max(job.reg_param for job in jobs))
    allowed = options.iterations or EXACT_ITERATIONS
    as_costly = min(engine.width**2 // CELLS_PER_ITERATION, EXACT_ITERATIONS // 2)
    may_hand_over = options.solver == "auto" and not options.rank and engine.width <= MAX_MATRIX_WIDTH
    if name != "lbfgs" or not may_hand_over or not 0 < as_costly < allowed:
        return _solve_by(name, engine, jobs, options)
    solutions = _solve_by(name, engine, jobs, replace(options, iterations=as_costly))
    if all(solution.converged for solution in solutions):
        return solutions
    engine.affords_matrix = True  # Correlated columns have already cost L-BFGS what Newton's method would.
    jobs = [job._replace(start=solution) for job, solution in zip(jobs, solutions, strict=True)]
    return solve(jobs, replace(options, iterations=allowed - as_costly))


def _solve_by(name: str, engine: Engine, jobs: Sequence[Job], options: Options) -> list[Solution]:
    size = len(jobs) if name in ("closed", "cd") else engine.runs_at_once(vectors_per_run(engine, name))
    return [
        solution for i in range(0, len(jobs), size) for solution in _SOLVERS[name](engine, jobs[i : i + size], options)
    ]


def _start(job: Job, objective: Objective) -> Vector:
    coordinates = objective.coordinates
    return coordinates.vector(job.start.w, job.start.b) if job.start and job.reg_param else np.zeros(coordinates.size)


def _lasso_path(problem: Problem, jobs: Sequence[Job], options: Options) -> list[Solution]:
    """Each lambda starts from the one before. All share one Hessian, and only add to its diagonal."""
    factor: Matrix = problem.engine.factor(problem.view, problem.intercept)
    shared, width = problem.objective(min(job.reg_param for job in jobs if job.reg_param)), problem.engine.width
    unit, root = np.asarray(shared.coordinates.unit), problem.moments.weight**0.5
    rows = factor[:, :-1] * (unit / root)
    hessian, target = lasso.Hessian.of_rows(rows), factor[:, -1] @ rows / root
    solutions, v = [], _start(jobs[0], shared)[:width]
    for job in jobs:
        if not job.reg_param:
            solutions += _closed_form(problem, [job], options)
            continue
        objective = replace(shared, penalty=problem.penalty(job.reg_param))
        own = hessian._replace(added=objective.penalty.curvature * unit**2)
        l1, enough = np.asarray(objective.l1)[:width], options.tolerance * objective.reach / 100
        v, converged = lasso.minimize(own, own.times(v) - target, l1, v, enough)
        solutions.append(Solution(*objective.coordinates.model(np.append(v, [0] * problem.intercept)), converged))
    return solutions


def _closed_form(problem: Problem, jobs: Sequence[Job], options: Options) -> list[Solution]:
    engine, scale, solutions = problem.engine, problem.scale, []
    origin = problem.moments.mean if problem.intercept else -engine.origin
    penalties = [problem.moments.weight * job.reg_param for job in jobs if job.reg_param]
    path = []
    if penalties:  # Without an intercept, the factor itself takes a QR.
        path = ridge_path(engine.factor(problem.view, problem.intercept), scale, penalties, engine.singular)
    for job in jobs:
        w, rank, error = path.pop(0) if job.reg_param else solution_in(problem.span, scale)
        solutions.append(Solution(w, float(origin[-1] - origin[:-1] @ w), True, rank, error=error))
    return solutions


def _on_summary(
    solver: Callable[..., list[Solution]], engine: Engine, jobs: Sequence[Job], options: Options
) -> list[Solution]:
    """Each problem on a thread of its own."""
    groups = [(problem, list(group)) for problem, group in groupby(jobs, key=lambda job: job.problem)]
    size = engine.factor(groups[0][0].view, True).nbytes  # type: ignore[union-attr]
    each = partial(map_on_threads, result_bytes=size) if size > THREAD_BYTES else map
    return list(chain.from_iterable(each(lambda group: solver(*group, options), groups)))


def exact_run(method: str, tolerance: float, iterations: int | None, objective: Objective, v: Vector) -> Run:
    if method == "cg":
        optimizer = linear_cg(v, iterations or EXACT_ITERATIONS, tolerance * objective.reach, objective.reach)
    else:
        optimizer = line_search_lbfgs(v, iterations or EXACT_ITERATIONS, objective.l1)
    return Run(optimizer, objective, History.until(tolerance * objective.reach))


def _solution(run: Run) -> Solution:
    w, b = run.objective.coordinates.model(run.history.w)
    return Solution(w, b, converged=run.history.stop == "converged")


def _objectives(jobs: Sequence[Job]) -> list[Objective]:
    return [job.problem.objective(job.reg_param) for job in jobs]


def _exact(method: str, engine: Engine, jobs: Sequence[Job], options: Options) -> list[Solution]:
    # A fold may borrow the whole's preconditioner, since that changes the route and not the solution.
    preconditioner, runs = cache(Problem.preconditioner), []
    for job in jobs:
        objective = job.problem.objective(job.reg_param)
        # An L1 penalty has its kinks along the coefficients' own axes.
        if objective.l1 is None and (basis := preconditioner(job.problem.lender, job.reg_param)):
            objective = job.problem.objective_as_fold(job.reg_param)
            objective = replace(objective, coordinates=replace(objective.coordinates, basis=basis))
        runs.append(exact_run(method, options.tolerance, options.iterations, objective, _start(job, objective)))
    engine.drive(runs)
    return list(map(_solution, runs))


def _newton(engine: BlockEngine, jobs: Sequence[Job], options: Options) -> list[Solution]:
    problems, objectives = [job.problem for job in jobs], [job.problem.objective_as_fold(job.reg_param) for job in jobs]
    starts, iterations = list(map(_start, jobs, objectives)), options.iterations or EXACT_ITERATIONS
    return list(map(_solution, newton_runs(engine, problems, objectives, starts, options.tolerance, iterations)))


def _step(engine: Engine, jobs: Sequence[Job], objectives: Sequence[Objective], options: Options) -> float:
    """The user's step, or one over the top curvature, which is measured once, at the smallest lambda."""
    if options.step:
        return options.step
    _, objective = min(zip(jobs, objectives, strict=True), key=lambda pair: pair[0].reg_param)
    # A larger lambda pulls the scaled Hessian towards the identity.
    return 1 / max(engine.top_curvature(objective) * engine.loss.most_curvature, 1.0)


def _decaying_descent(engine: Engine, jobs: Sequence[Job], options: Options) -> list[Solution]:
    objectives = _objectives(jobs)
    step, iterations = _step(engine, jobs, objectives, options), options.iterations or DESCENT_ITERATIONS
    runs = [
        Run(
            decaying_descent(np.zeros(objective.coordinates.size), step, iterations),
            objective,
            History.until(options.tolerance * objective.reach),
        )
        for objective in objectives
    ]
    engine.drive(runs)
    require(
        all(run.history.stop != "diverged" for run in runs),
        f"gradient descent diverged at step {step:g}; try a smaller {option('step')}",
    )
    return list(map(_solution, runs))


def _averaged(objectives: Sequence[Objective], vs: Sequence[Vector], partitions: int) -> list[Solution]:
    return [
        Solution(*objective.coordinates.model(v), False, partitions=partitions)
        for objective, v in zip(objectives, vs, strict=True)
    ]


def _divide_and_conquer(engine: BlockEngine, jobs: Sequence[Job], options: Options) -> list[Solution]:
    objectives = _objectives(jobs)
    make_run = partial(exact_run, _exact_method(engine), options.tolerance, options.iterations)
    starts = [np.zeros(objective.coordinates.size) for objective in objectives]
    return _averaged(objectives, *average_local_runs(engine, objectives, starts, make_run, exact=True))


def local_steps(step: float, objective: Objective, v: Vector) -> Run:
    return Run(scheduled_descent(v, [step] * LOCAL_STEPS), objective)


def _local_updates(engine: BlockEngine, jobs: Sequence[Job], options: Options) -> list[Solution]:
    objectives = _objectives(jobs)
    make_run = partial(local_steps, _step(engine, jobs, objectives, options))
    vs = [np.zeros(objective.coordinates.size) for objective in objectives]
    for _ in range(options.iterations or LOCAL_ROUNDS):
        vs, partitions = average_local_runs(engine, objectives, vs, make_run)
    # A partition hands back its best iterate, which is its start if the step only made things worse.
    for objective, v in zip(objectives, vs, strict=True):
        if options.step and not v.any() and (answer := engine.evaluate([objective], [v])[0]):
            at_optimum = np.linalg.norm(answer[1]) <= options.tolerance * objective.reach
            require(at_optimum, f"local updates diverged at step {options.step:g}; try a smaller {option('step')}")
    return _averaged(objectives, vs, partitions)


_SOLVERS: dict[str, Callable[..., list[Solution]]] = {
    "closed": partial(_on_summary, _closed_form),
    "cd": partial(_on_summary, _lasso_path),
    "newton": _newton,
    "cg": partial(_exact, "cg"),
    "lbfgs": partial(_exact, "lbfgs"),
    "gd": _decaying_descent,
    "divide": _divide_and_conquer,
    "local": _local_updates,
}
