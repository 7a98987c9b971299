"""The script's data and engine, and the questions that are answered on them."""

import argparse
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sparkridge.assignment.runs import MiniBatches, make_run, named_engine
from sparkridge.engines.choice import open_engine, with_known_width
from sparkridge.engines.engine import Engine, Needs
from sparkridge.engines.sample import SampleSums
from sparkridge.errors import require
from sparkridge.model import Model
from sparkridge.model.scoring import score
from sparkridge.numerics.block import Vector
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.rows import ALL_ROWS, Rows
from sparkridge.numerics.sums import View
from sparkridge.optimize.driver import Optimizer, Run
from sparkridge.optimize.steps import Trials, best_step, rounded, search_steps
from sparkridge.runtime.dataset import Dataset
from sparkridge.runtime.session import run_job, spark_context
from sparkridge.runtime.spark import SparkDataset
from sparkridge.training.holdout import feature_maps
from sparkridge.training.options import Options
from sparkridge.training.problem import Problem
from sparkridge.training.setup import open_test_data, open_training_data
from sparkridge.training.solvers import VECTORS, Job, solve

# In units of 1/L, where L is the Hessian's top eigenvalue. Gradient descent is stable below 2/L.
CURVATURE_STEPS = (0.01, 0.03, 0.1, 0.3, 0.5, 0.75, 1, 1.5, 1.8, 1.9, 1.95, 2.3, 3, 4)
# L-BFGS scales its own direction, so its steps are pure numbers.
QUASI_NEWTON_STEPS = (0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.3, 2)
# A method has reached the optimum once its gap is this share of the starting gap.
TARGET_GAP = 1e-6


class Method(NamedTuple):
    algorithm: Callable[[Vector, float], Optimizer]  # From a start and a step.
    quasi_newton: bool = False
    batched: bool = False


@dataclass
class Study:
    dataset: SparkDataset
    test: Dataset | None
    feature_map: FeatureMap
    engine: Engine
    reg_param: float
    batches: MiniBatches
    chose_engine: bool
    best_runs: dict[str, Run] = field(default_factory=dict)

    @property
    def seed(self) -> int:
        return self.batches.seed

    @property
    def width(self) -> int:
        return len(self.engine.active)

    @cached_property
    def curvature(self) -> float:
        return self.engine.top_curvature(self.engine.plain_objective(self.reg_param, View()))

    def collect(self, rows: Rows) -> list[Any]:
        return run_job(self.dataset.context, self.dataset.points(rows, self.feature_map).collect)

    def describe(self) -> dict[str, Any]:
        layout, tally = self.engine.layout, self.engine.tally
        return {
            "train": self.dataset.table.name,
            "test": self.test.table.name if self.test else None,
            "label": layout.label,
            "columns": [column.name for column in layout.features],
            "rows": tally.rows,
            "features": self.width,
            "dropped_rows": tally.dropped,
            "filled_cells": tally.filled,
        }

    def closed_form(self) -> dict[str, Any]:
        """w* from one pass that merges QR factors, or from converged CG when the data is too wide for those."""
        reuse = self.engine.name == "summary" or not self.chose_engine
        with nullcontext(self.engine) if reuse else open_engine(self.dataset, Needs(maps=[self.feature_map])) as engine:
            (solution,) = solve([Job(Problem(engine, View()), self.reg_param)], Options(tolerance=1e-10))
            require(solution.converged, "the optimum is out of CG's reach on this data; use a larger --reg-param")
            (answer,) = engine.evaluate([engine.plain_objective(self.reg_param, View())], [solution.w])
            assert answer
            return {
                "method": "closed form" if engine.name == "summary" else "converged CG",
                "w": engine.spread_out(solution.w).tolist(),
                "objective": float(answer[0]),
                "rank": solution.rank,
            }

    def search(self, methods: Mapping[str, Method], steps: list[float] | None) -> dict[str, Trials]:
        """Run each algorithm from zeros at each step, all in lock-step."""
        zeros = np.zeros(self.engine.width)

        def start(name: str, step: float) -> Run:
            return make_run(
                self.engine, methods[name].algorithm(zeros, step), self.reg_param, zeros, not methods[name].batched
            )

        grids = {name: steps or self._grid(method.quasi_newton) for name, method in methods.items()}
        drive = lambda runs: self.engine.drive(runs, VECTORS["lbfgs"], self.batches.rows)  # noqa: E731
        return search_steps(grids, start, drive, extend=not steps)

    def _grid(self, quasi_newton: bool) -> list[float]:
        scaled = [rounded(step / self.curvature) for step in CURVATURE_STEPS]
        # Its first direction is the plain gradient, so large features may call for a gradient-sized step too.
        return [*(step for step in scaled[2::4] if step < 0.01), *QUASI_NEWTON_STEPS] if quasi_newton else scaled

    def compare(self, candidates: Mapping[str, Method], steps: list[float] | None, optimum: float) -> dict[str, Any]:
        methods = {}
        for name, trials in self.search(candidates, steps).items():
            methods[name] = method_results(trials, optimum)
            if (best := methods[name]["best_step"]) is not None:
                self.best_runs[name] = trials[best]
        smallest = min(step["step"] for method in methods.values() for step in method["steps"])
        require(self.best_runs, f"every method diverged, even at step {smallest:g}; try smaller --steps, or none")
        return methods

    def add_test_rmse(self, results: dict[str, Any]) -> None:
        """Score w* and each method's best w in one pass. Without a test set, each test_rmse is None."""
        entries = [results["closed_form"], *(results["methods"][name] for name in self.best_runs)]
        for entry in [*entries, *results["methods"].values()]:
            entry["test_rmse"] = None
        if self.test:
            ws = [np.array(entries[0]["w"]), *(self.engine.spread_out(run.w) for run in self.best_runs.values())]
            models = [Model(w, 0.0, self.engine.layout, self.feature_map, None) for w in ws]
            for entry, metrics in zip(entries, score(models, self.test), strict=True):
                entry["test_rmse"] = metrics["rmse"]
            results["data"] |= {"test_rows": metrics["rows"], "test_dropped_rows": metrics["dropped_rows"]}


def method_results(trials: Trials, optimum: float) -> dict[str, Any]:
    def reached(run: Run) -> int | None:
        target = optimum + TARGET_GAP * (run.history[0] - optimum)
        return next((k for k, cost in enumerate(run.history) if cost <= target * (1 + 1e-14)), None)

    def outcome(run: Run | None) -> dict[str, Any]:
        if run is None or run.stop == "diverged":
            return {"status": "diverged", "objective": None, "gap": None, "reached_at": None}
        return {"status": run.stop, "objective": run.cost, "gap": run.cost - optimum, "reached_at": reached(run)}

    best = best_step(trials)
    run = None if best is None else trials[best]
    steps = [{"step": step} | outcome(tried) for step, tried in trials.items()]
    return {"best_step": best, **outcome(run), "history": run.history if run else [], "steps": steps}


@contextmanager
def open_study(arguments: argparse.Namespace, sample_sums: SampleSums) -> Iterator[Study]:
    reading = {name: getattr(arguments, name) for name in ("label", "drop", "missing", "header", "test", "seed")}
    options, batches = Options(**reading), MiniBatches(seed=arguments.seed)
    with spark_context(), open_training_data(arguments.train, options, trust_pickles=True) as opened:
        dataset = with_known_width(opened)
        assert isinstance(dataset, SparkDataset)
        with open_test_data(dataset, options, trust_pickles=True) as test:
            needs = Needs(others=batches.views, maps=feature_maps(dataset, [ALL_ROWS]))
            with named_engine(dataset, needs, arguments.engine, sample_sums) as engine:
                dataset.progress.close()
                yield Study(
                    dataset, test, needs.maps[0], engine, arguments.reg_param, batches, arguments.engine != "auto"
                )
