"""Run Newton's method for many folds and lambdas, which share their passes and their Hessians."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress, pairwise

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
SHARED = 2  # So many Hessians serve all folds.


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
    whole, patience, runs = problems[0].whole or problems[0], _patience(engine), []
    members = {
        one: _Member(problem, one, Curvature(patience)) for problem, one in zip(problems, objectives, strict=True)
    }
    if whole.gram is not None:
        _share(whole, members.values())
    for member, v in zip(members.values(), starts, strict=True):
        objective, enough = member.objective, tolerance * member.objective.reach
        asked = enough if objective.penalty.reg_param else min(enough, FINEST * objective.reach)
        strictness = enough / max(asked, SETTLED_MARGINS * member.problem.curvature**0.5)
        trusted = enough if member.problem.whole else 0.0  # A fold's fit only helps to choose lambda.
        optimizer = newton(v, iterations, member.curvature, strictness, objective.l1, trusted)
        runs.append(Run(optimizer, objective, History.until(enough)))
    lock_step(runs, _Passes(engine, whole, members).evaluate)
    return runs


def _share(whole: Problem, members: Iterable[_Member]) -> None:
    """A fold may borrow the whole's Hessian, since that changes the route and not the solution."""
    root_of = cache(lambda reg_param: damped_root(whole.objective(reg_param).hessian(whole.gram)))
    for member in members:
        member.renew(whole.gram, root_of)


def _distinct(candidates: Candidates) -> tuple[Candidates, list[int]]:
    """A fold's lambdas all start from one model. Also returns where each candidate stands among the distinct."""
    views, points = candidates.views, np.column_stack([candidates.w, candidates.b])
    is_same = np.isclose(points[1:], points[:-1], rtol=1e-13, atol=0).all(axis=1)
    is_new = np.append(True, np.array([one != other for one, other in pairwise(views)], bool) | ~is_same)
    distinct = Candidates(list(compress(views, is_new)), candidates.w[is_new], candidates.b[is_new])
    return distinct, (is_new.cumsum() - 1).tolist()


@dataclass
class _Passes:
    """A pass also measures the curvature where it is wanted: at first once for all folds, and later for each."""

    engine: BlockEngine
    whole: Problem
    members: dict[Objective, _Member]
    shared: int = 0

    def evaluate(self, objectives: list[Objective], vs: list[Vector]) -> list[Evaluation | None]:
        members, wanting = [self.members[objective] for objective in objectives], defaultdict(list)
        for i, member in enumerate(members):
            if member.curvature.is_wanted:
                wanting[self.whole if self.shared < SHARED else member.problem].append(i)
        measured = {group[len(group) // 2]: problem for problem, group in wanting.items()}
        grams: list[Matrix] = []

        def sums_at(candidates: Candidates) -> LossSums:
            distinct, places = _distinct(candidates)
            sums = self.engine.sums(
                distinct, self.engine.loss, {places[i]: own.view.rows for i, own in measured.items()}
            )
            grams.extend(sums.grams)
            return LossSums(sums.weight[places], sums.loss[places], sums.gradient[places], sums.slope[places])

        answers = evaluate(sums_at, objectives, vs)
        for (i, problem), gram in zip(measured.items(), grams, strict=True):
            cost, before = (answers[i] or [np.inf])[0], members[i].curvature.cost
            if cost > before + 0.01 * abs(before):  # The line search will turn back from that point.
                continue
            askers, mean = [members[j] for j in wanting[problem]], gram / problem.moments.weight
            if problem is self.whole:
                self.shared, problem.gram = self.shared + 1, mean
                _share(problem, askers)
                for member in self.members.values() if self.shared == SHARED else ():
                    member.curvature.patience *= 3 if member.problem.whole else 1  # Each fold's own costs far more.
            else:
                for member in askers:
                    member.renew(mean)
        return answers
