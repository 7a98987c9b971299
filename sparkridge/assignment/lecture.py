"""The lecture's three methods on the assignment's objective, measured in rounds of communication."""

from functools import partial
from typing import Any

import numpy as np

from sparkridge.assignment.study import Method, Study, method_results
from sparkridge.engines.block import BlockEngine
from sparkridge.engines.choice import open_engine
from sparkridge.engines.engine import Needs
from sparkridge.numerics.block import Vector
from sparkridge.numerics.objective import Objective
from sparkridge.numerics.sums import View
from sparkridge.optimize.solvers import decaying_descent
from sparkridge.optimize.steps import rounded
from sparkridge.training.local import average_local_runs
from sparkridge.training.problem import Problem
from sparkridge.training.solvers import LOCAL_ROUNDS, LOCAL_STEPS, exact_run, local_steps

# With one partition, both local methods would simply be exact.
MIN_PARTITIONS = 4


def compare_lecture_methods(study: Study, iterations: int, optimum: float) -> dict[str, Any]:
    """Each history has the objective after 0, 1, 2, ... rounds. Measuring it is not counted as a round."""
    # Larger steps can end lower still, but only after climbing by many orders of magnitude.
    steps = [rounded(step / study.curvature) for step in (1, 2, 3, 4)]
    trials = study.search({"decaying_gd": Method(partial(decaying_descent, iterations=iterations))}, steps)
    decaying = method_results(trials["decaying_gd"], optimum)
    shards, step = -(-MIN_PARTITIONS // max(len(study.dataset.table.splits), 1)), rounded(1 / study.curvature)
    with open_engine(study.dataset, Needs(maps=[study.feature_map]), "block") as engine:
        assert isinstance(engine, BlockEngine)

        def history(objective: Objective, make_run: Any, rounds: int) -> tuple[list[float], int]:
            vs: list[Vector] = [np.zeros(engine.width)]
            for _ in range(rounds):
                (v,), partitions = average_local_runs(engine, [objective], vs[-1:], make_run, shards)
                vs.append(v)
            return [float(answer[0]) for answer in engine.evaluate([objective] * len(vs), vs) if answer], partitions

        scaled = Problem(engine, View()).objective(study.reg_param)
        divide, partitions = history(scaled, partial(exact_run, "cg", 1e-9, None), 1)
        plain = engine.plain_objective(study.reg_param, View())
        local, _ = history(plain, partial(local_steps, step), min(iterations, LOCAL_ROUNDS))
    methods = {
        "decaying_gd": {"step": decaying["best_step"], "history": decaying["history"]},
        "divide": {"step": None, "history": divide},
        "local": {"step": step, "history": local},
    }
    return {"partitions": partitions, "local_steps": LOCAL_STEPS, "methods": methods}
