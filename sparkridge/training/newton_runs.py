"""Run Newton's method for many folds and lambdas, which share their passes and their Hessians."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from sparkridge.engines.block_engine import BlockEngine
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.factors import damped_root
from sparkridge.numerics.objective import Objective, evaluate
from sparkridge.numerics.quadratics import Kinked, Sheared, Smooth
from sparkridge.numerics.sums import Candidates, LossSums
from sparkridge.optimize.driver import Evaluation, History, Run, Vector, lock_step
from sparkridge.optimize.newton import Curvature, newton
from sparkridge.training.problem import Problem

# An unpenalized fit goes on until Newton's step moves margins by less than this, whatever its tolerance: only then
# can a term that separates be told from one that is merely large.
SETTLED_MARGINS, FINEST = 3e-7, 1e-9
LENT_HESSIANS = 2  # So many serve all the folds of a call, before each measures its own.
OWN_PATIENCE = 3  # Which costs so many times more.


@dataclass(eq=False)
class _Member:
    problem: Problem
    objective: Objective
    curvature: Curvature


def _renew(members: Iterable[_Member], owner: Problem) -> None:
    """From the owner's Hessian. Runs with one lambda share its factor."""

    @cache
    def factored(reg_param: float) -> tuple[Matrix, Vector]:
        hessian, shear = owner.objective_as_fold(reg_param).hessian(owner.gram)
        return damped_root(hessian), shear

    for member in members:
        objective = member.objective
        if objective.l1 is None:
            root, shear = factored(objective.penalty.reg_param)
            member.curvature.renew(Sheared(Smooth(root), shear))
        else:
            hessian, shear = objective.hessian(owner.gram)
            member.curvature.renew(Sheared(Kinked(hessian, objective.l1), shear))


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
    patience, runs = _patience(engine), []
    members = {
        one: _Member(problem, one, Curvature(patience)) for problem, one in zip(problems, objectives, strict=True)
    }
    for lender in {problem.lender for problem in problems if problem.lender.gram is not None}:
        _renew((member for member in members.values() if member.problem.lender is lender), lender)
    for member, v in zip(members.values(), starts, strict=True):
        objective, enough = member.objective, tolerance * member.objective.reach
        asked = enough if objective.penalty.reg_param else min(enough, FINEST * objective.reach)
        strictness = enough / max(asked, SETTLED_MARGINS * member.problem.curvature**0.5)
        trusted = enough if member.problem.whole else 0.0  # A fold's fit only helps to choose lambda.
        optimizer = newton(v, iterations, member.curvature, strictness, objective.l1, trusted)
        runs.append(Run(optimizer, objective, History.until(enough)))
    lock_step(runs, _Passes(engine, members).evaluate)
    return runs


@dataclass
class _Passes:
    """A pass also measures the curvature where it is wanted: at first once for all folds, and later for each."""

    engine: BlockEngine
    members: dict[Objective, _Member]
    lent: int = 0

    def evaluate(self, objectives: list[Objective], vs: list[Vector]) -> list[Evaluation | None]:
        members, wanting = [self.members[objective] for objective in objectives], defaultdict(list)
        for i, member in enumerate(members):
            if member.curvature.is_wanted:
                wanting[member.problem.lender if self.lent < LENT_HESSIANS else member.problem].append(i)
        measured = {group[len(group) // 2]: problem for problem, group in wanting.items()}
        grams: list[Matrix] = []

        def sums_at(candidates: Candidates) -> LossSums:
            sums = self.engine.sums(candidates, self.engine.loss, {i: own.view.rows for i, own in measured.items()})
            grams.extend(sums.grams)
            return sums

        answers = evaluate(sums_at, objectives, vs)
        for (i, problem), gram in zip(measured.items(), grams, strict=True):
            cost, before = (answers[i] or [np.inf])[0], members[i].curvature.cost
            if cost <= before + 0.01 * abs(before):  # Otherwise the line search will turn back from that point.
                problem.gram = gram / problem.moments.weight
                _renew((members[j] for j in wanting[problem]), problem)
        if measured:
            self.lent += 1
        if measured and self.lent == LENT_HESSIANS:
            for member in members:
                member.curvature.patience *= OWN_PATIENCE if member.problem.whole else 1
        return answers
