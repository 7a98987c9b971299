"""The entries of results.json."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparkridge.assignment.steps import Search, Trial
from sparkridge.assignment.training_set import TrainingSet
from sparkridge.errors import require
from sparkridge.model import Model
from sparkridge.model.evaluation import evaluate
from sparkridge.numerics.sums import View
from sparkridge.optimize.driver import Vector
from sparkridge.runtime.dataset import Dataset

# A method has reached the optimum once its gap is this share of the starting gap.
TARGET_GAP = 1e-6
_FIGURES = ("final_objective", "final_gap", "objective", "gap", "smallest_at", "reached_at")


def describe_run(train: TrainingSet, test: Dataset | None, arguments: Namespace, **settings: Any) -> dict[str, Any]:
    layout, tally = train.engine.layout, train.engine.tally
    data = {
        "train": train.dataset.table.name,
        "test": test.table.name if test else None,
        "label": layout.label,
        "columns": [column.name for column in layout.features],
        "rows": tally.rows,
        "features": train.all_features,
        "dropped_rows": tally.dropped,
        "filled_cells": tally.filled,
        "synthetic": arguments.synthetic,
    }
    return {
        "data": data,
        "engine": "sample" if train.literal else train.engine.name,
        "settings": {name: getattr(arguments, name) for name in ("reg_param", "iterations", "seed", "author")}
        | settings,
        "curvature": train.curvature(arguments.reg_param),
    }


def method_results(searches: Mapping[str, Search], optimum: float, settings: Mapping[str, Any]) -> dict[str, Any]:
    smallest = min(trial.step for search in searches.values() for trial in search.trials)
    require(
        any(search.best for search in searches.values()),
        f"every method diverged, even at step {smallest:g}; try smaller --steps, or none",
    )
    planned = dict.fromkeys(searches, settings["iterations"]) | {"batch_lbfgs": settings["batches"]}
    return {
        name: {
            "best_step": best and best.step,
            **_outcome(best, optimum, planned[name]),
            "history": best.costs if best else [],
            "steps": [
                {"step": trial.step} | _outcome(trial, optimum, planned[name])
                for trial in sorted(trials, key=lambda trial: trial.step)
            ],
        }
        for name, (trials, best) in searches.items()
    }


def _outcome(trial: Trial | None, optimum: float, iterations: int) -> dict[str, Any]:
    if not (trial and trial.costs):
        return {"status": "diverged"} | dict.fromkeys(_FIGURES)
    costs = trial.costs
    target = (optimum + TARGET_GAP * (costs[0] - optimum)) * (1 + 1e-14)
    reached = next((k for k, cost in enumerate(costs) if cost <= target), None)
    figures = costs[-1], costs[-1] - optimum, min(costs), min(costs) - optimum, trial.smallest_at, reached
    return {"status": "converged" if len(costs) <= iterations else "finished"} | dict(
        zip(_FIGURES, figures, strict=True)
    )


def add_test_rmse(
    results: dict[str, Any], searches: Mapping[str, Search], train: TrainingSet, test: Dataset | None
) -> None:
    """Score w*, each method's best w and two yardsticks, in one pass. Without a test set, each figure is None."""
    results["baseline"], results["with_intercept"] = {}, {}
    for entry in [results["closed_form"], *results["methods"].values(), results["baseline"], results["with_intercept"]]:
        entry["test_rmse"] = None
    if not test:
        return
    engine = train.engine
    free = train.solve(results["settings"]["reg_param"], intercept=True)
    results["baseline"]["mean"] = mean = float(engine.moments(View()).mean[-1] + engine.origin[-1])
    scored: list[tuple[dict[str, Any], Vector, float]] = [
        (results["closed_form"], np.array(results["closed_form"]["w"]), 0.0),
        (results["baseline"], np.zeros(train.all_features), mean),
        (results["with_intercept"], train.spread_out(free.w), engine.intercept(free.w, free.b)),
    ]
    scored += [(results["methods"][name], train.spread_out(s.best.w), 0.0) for name, s in searches.items() if s.best]
    models = [Model(w, intercept, engine.layout, train.feature_map, None) for _, w, intercept in scored]
    for (entry, *_), metrics in zip(scored, evaluate(models, test), strict=True):
        entry["test_rmse"] = metrics["rmse"]
    results["data"] |= {"test_rows": metrics["rows"], "test_dropped_rows": metrics["dropped_rows"]}
