"""Run Newton's method for many folds and lambdas, which share their passes and their Hessians."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from sparkridge.engines.block_engine import BlockEngine
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import damped_root
from sparkridge.numerics.objective import Objective, evaluate
from sparkridge.numerics.quadratics import Kinked, Smooth
from sparkridge.numerics.sums import Candidates, LossSums
from sparkridge.optimize.driver import Evaluation, History, Run, Vector, lock_step
from sparkridge.optimize.newton import Curvature, newton
from sparkridge.training.problem import Problem

# An unpenalized fit goes on until Newton's step moves margins by less than this, whatever its tolerance: only then
# can a term that separates be told from one that is merely large.
SETTLED_MARGINS, FINEST = 3e-7, 1e-9
EAGER = 4  # With more patience than this, a group of lambdas starts from the last group's Hessian.


@dataclass(eq=False)
class _Member:
    problem: Problem
    objective: Objective
    curvature: Curvature

    def renew(self, gram: Matrix, root_of: Callable[[float], Matrix] | None = None) -> None:
        objective = self.objective
        if objective.l1 is not None:
            self.curvature.renew(Kinked(objective.hessian(gram), objective.l1))
        else:
            root = root_of(objective.penalty.reg_param) if root_of else damped_root(objective.hessian(gram))
            self.curvature.renew(Smooth(root))


def _patience(engine: BlockEngine) -> int:
    """Two iterations, and as many more as cost what a Hessian and its factor do."""
    entries, width = engine.entries_per_row, engine.width
    refresh = engine.tally.rows * entries**2 / 4 + width**3 / 3
    return 2 + int(refresh / (32 * engine.tally.rows * entries + 32 * width**2 + 1e7))


def newton_runs(
    engine: BlockEngine,
    problems: Sequence[Problem],
    objectives: Sequence[Objective],
    starts: Sequence[Vector],
    tolerance: float,
    iterations: int,
) -> list[Run]:
    members = {
        objective: _Member(*pair, Curvature())
        for pair in zip(problems, objectives, strict=True)
        if (objective := pair[1])
    }
    whole, patience, runs = problems[0].whole or problems[0], _patience(engine), []
    if whole.gram is not None and patience > EAGER:
        _share(whole, list(members.values()))
    for member, v in zip(members.values(), starts, strict=True):
        objective, enough = member.objective, tolerance * member.objective.reach
        asked = enough if objective.penalty.reg_param else min(enough, FINEST * objective.reach)
        strictness = enough / max(asked, SETTLED_MARGINS * member.problem.curvature**0.5)
        optimizer = newton(v, iterations, member.curvature, patience, strictness, objective.l1)
        runs.append(Run(optimizer, objective, History.until(enough)))
    lock_step(runs, lambda asking, vs: _evaluate(engine, whole, [members[objective] for objective in asking], vs))
    return runs


def _share(whole: Problem, members: Sequence[_Member]) -> None:
    """A fold may borrow the whole's Hessian, since that changes the route and not the solution."""
    root_of = cache(lambda reg_param: damped_root(whole.objective(reg_param).hessian(whole.gram)))
    for member in members:
        member.renew(whole.gram, root_of)


def _evaluate(engine: BlockEngine, whole: Problem, members: list[_Member], vs: list[Vector]) -> list[Evaluation | None]:
    """The same pass measures the curvature: at first once for all, and later for each fold that wants it."""
    is_first, wanting = members[0].curvature.quadratic is None, defaultdict(list)
    for i, member in enumerate(members):
        if member.curvature.is_wanted:
            wanting[whole if is_first else member.problem].append(i)
    measured = {group[len(group) // 2]: problem for problem, group in wanting.items()}
    grams: list[Matrix] = []

    def sums_at(candidates: Candidates) -> LossSums:
        sums = engine.sums(candidates, engine.loss, {i: problem.view.rows for i, problem in measured.items()})
        grams.extend(sums.grams)
        return sums

    answers = evaluate(sums_at, [member.objective for member in members], vs)
    for (i, problem), gram in zip(measured.items(), grams, strict=True):
        cost, before = (answers[i] or [np.inf])[0], members[i].curvature.cost
        if is_first:
            whole.gram = gram / whole.moments.weight
            _share(whole, members)
        elif cost <= before + 0.01 * abs(before):  # Otherwise the line search will turn back from that point.
            for j in wanting[problem]:
                members[j].renew(gram / problem.moments.weight)
    return answers
