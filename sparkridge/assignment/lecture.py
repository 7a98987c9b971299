"""The lecture's three methods on the assignment's objective, measured in rounds of communication."""

from functools import partial
from typing import Any, cast

import numpy as np

from sparkridge.assignment.training_set import TrainingSet
from sparkridge.engines.block_engine import BlockEngine
from sparkridge.engines.choice import open_engine
from sparkridge.engines.engine import Needs
from sparkridge.numerics.objective import Objective
from sparkridge.numerics.sums import View
from sparkridge.optimize.driver import Run, Vector
from sparkridge.optimize.methods import decaying_descent
from sparkridge.training.local import average_local_runs
from sparkridge.training.problem import Problem
from sparkridge.training.selection import rounded
from sparkridge.training.solvers import LOCAL_ROUNDS, LOCAL_STEPS, exact_run, local_steps

# With one partition, both local methods would simply be exact.
MIN_PARTITIONS = 4


def _best_decaying_descent(train: TrainingSet, reg_param: float, iterations: int) -> dict[str, Any]:
    # Larger steps can end lower still, but only after climbing by many orders of magnitude.
    steps = [rounded(step / train.curvature(reg_param)) for step in (1, 2, 3, 4)]
    objective = train.engine.plain_objective(reg_param, View())
    runs = {step: Run(decaying_descent(np.zeros(train.width), step, iterations), objective) for step in steps}
    train.engine.drive(list(runs.values()))
    best = min(steps, key=lambda step: runs[step].history.costs[-1])
    return {"step": best, "history": runs[best].history.costs}


def compare_lecture_methods(train: TrainingSet, reg_param: float, iterations: int) -> dict[str, Any]:
    """Each history has the objective after 0, 1, 2, ... rounds. Measuring it is not counted as a round."""
    shards = -(-MIN_PARTITIONS // max(len(train.dataset.table.splits), 1))
    step = rounded(1 / train.curvature(reg_param))
    with open_engine(train.dataset, Needs(maps=[train.feature_map], partitions=True), "block") as opened:
        engine = cast(BlockEngine, opened)

        def history(objective: Objective, make_run: Any, rounds: int) -> tuple[list[float], int]:
            vs: list[Vector] = [np.zeros(engine.width)]
            for _ in range(rounds):
                (v,), partitions = average_local_runs(engine, [objective], vs[-1:], make_run, shards)
                vs.append(v)
            return [float(answer[0]) for answer in engine.evaluate([objective] * len(vs), vs) if answer], partitions

        scaled = Problem(engine, View()).objective(reg_param)
        divide, partitions = history(scaled, partial(exact_run, "cg", 1e-9, None), 1)
        plain = engine.plain_objective(reg_param, View())
        local, _ = history(plain, partial(local_steps, step), min(iterations, LOCAL_ROUNDS))
    methods = {
        "decaying_gd": _best_decaying_descent(train, reg_param, iterations),
        "divide": {"step": None, "history": divide},
        "local": {"step": step, "history": local},
    }
    return {"partitions": partitions, "local_steps": LOCAL_STEPS, "methods": methods}
