"""What a fit reports about itself."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from sparkridge.model import Model
from sparkridge.model.evaluation import sample_predictions
from sparkridge.model.terms import Inference
from sparkridge.numerics.subsets import Indices
from sparkridge.optimize.driver import Vector
from sparkridge.options import APPROXIMATE_SOLVERS
from sparkridge.readers.hashing import bucket_names
from sparkridge.readers.levels import Category
from sparkridge.report.shape import Effect, Report
from sparkridge.training.selection import Selection, solve_path
from sparkridge.training.setup import Setup
from sparkridge.training.solvers import Solution, solver_name

LARGEST_SHOWN = 10


def _effects(setup: Setup, solution: Solution) -> Vector:
    """Each coefficient times its feature's standard deviation, which makes them comparable."""
    return solution.w * np.sqrt(setup.final.moments.variance[:-1])


def _largest(setup: Setup, solution: Solution) -> Indices:
    sizes, keeps_zeros = abs(_effects(setup, solution)), not (setup.engine.layout.categories or setup.options.l1_ratio)
    least = np.partition(sizes, -LARGEST_SHOWN)[-LARGEST_SHOWN] if len(sizes) > LARGEST_SHOWN else 0
    candidates = np.flatnonzero((sizes >= least) & ((sizes > 0) | keeps_zeros))  # Sorting millions takes seconds.
    return candidates[np.argsort(-sizes[candidates], kind="stable")[:LARGEST_SHOWN]]


def _without_empty_levels(setup: Setup, model: Model) -> Model:
    """A level that only dropped or test rows have is unseen."""
    layout, first = model.layout, len(model.coefficients) - model.layout.indicators
    kept = np.ones(len(model.coefficients), bool)
    named = slice(first, first + layout.level_starts[-1])
    kept[named] = setup.engine.spread_out(setup.final.moments.mean[:-1])[named] > 0 if layout.level_starts[-1] else True
    if kept.all():
        return model
    categories = tuple(
        Category(category.name, category.levels and tuple(compress(category.levels, kept[first + start :])))
        for category, start in zip(layout.categories, layout.level_starts, strict=False)
    )
    inference = model.inference and model.inference.of_terms(np.append(True, kept))
    return replace(
        model, coefficients=model.coefficients[kept], layout=replace(layout, categories=categories), inference=inference
    )


def final_model(
    setup: Setup, solution: Solution, reg_param: float, inference: Inference | None = None, selected: bool = True
) -> Model:
    """`selected` tells whether the fits that chose lambda converged."""
    options, engine, tally, table = setup.options, setup.engine, setup.engine.tally, setup.dataset.table
    whole = replace(setup.model(solution, setup.holdout.final, reg_param), inference=inference)
    model = _without_empty_levels(setup, whole)
    layout, largest = model.layout, _largest(setup, solution)
    columns, effects = np.flatnonzero(engine.active)[largest].tolist(), _effects(setup, solution)[largest].tolist()
    first_bucket = len(whole.coefficients) - 2**layout.hash_bits
    buckets = bucket_names(table, layout) if layout.hashed else {}
    converged = solution.converged and selected
    model.report.update(
        Report(
            data=table.name,
            rows=tally.rows,
            dropped_rows=tally.dropped,
            filled_cells=tally.filled,
            named_columns=table.named,
            label=layout.label or "",
            positive=layout.classes.levels[1] if layout.classes and layout.classes.levels else None,
            label_mean=float(setup.final.label_mean + engine.origin[-1]),
            baseline_intercept=float(engine.baseline(setup.holdout.final) + engine.origin[-1]),
            weight=layout.weight,
            offset=None if layout.exposure else layout.offset,
            exposure=layout.offset if layout.exposure else None,
            features=[column.name for column in layout.features],
            inputs=layout.width or 0,
            categorical=list(layout.categorical),
            levels={category.name: len(category.levels) for category in layout.categories if category.levels},
            case_twins={c.name: twins for c in layout.categories if (twins := c.case_twins())},
            width=len(model.coefficients),
            nonzero=int(np.count_nonzero(model.coefficients)),
            loss=model.loss,
            power=layout.loss.power,
            l1_ratio=options.l1_ratio,
            standardized=setup.standardize,
            mostly_zeros=setup.mostly_zeros,
            dense_columns=len(setup.final.standardized) * setup.mostly_zeros,
            runtime=setup.dataset.runtime,
            engine=engine.name,
            solver=solver_name(engine, options, reg_param),
            approximate=options.approximate,
            converged=converged,
            fell_short=not converged and options.solver not in APPROXIMATE_SOLVERS,
            refined=solution.refined,
            tolerance=float(options.tolerance),
            passes=setup.dataset.progress.passes,
            partitions=solution.partitions,
            principal_directions=setup.final.directions_used,
            rank=solution.rank,
            reg_param=reg_param,
            robust=options.robust,
            intercept=model.intercept,
            has_intercept=bool(options.intercept),
            largest_coefficients=[
                Effect(
                    name=buckets.get(column - first_bucket) or whole.feature_name(column),
                    coefficient=float(whole.coefficients[column]),
                    per_sd=effect,
                )
                for column, effect in zip(columns, effects, strict=True)
            ],
        )
    )
    return model


def diagnostics(setup: Setup, solution: Solution, reg_param: float, selection: Selection | None) -> dict[str, Any]:
    """The largest coefficients' path, and a sample of predictions, on held-out rows where there are any."""
    holdout, path = setup.holdout, []
    judged = [((holdout.test or holdout.final).rows, setup.model(solution, holdout.final, reg_param))]
    if selection:
        largest = _largest(setup, solution)
        for group in solve_path([setup.final], list(selection.losses), setup.options):
            path += [_effects(setup, solutions[0])[largest].tolist() for solutions in group.values()]
        if not holdout.test:
            pairs = zip(setup.trials, selection.solutions, strict=True)
            judged = [(trial.held_out.rows, setup.model(own, trial.held_out, reg_param)) for trial, own in pairs]
    loss, tally = setup.engine.loss, setup.engine.tally
    if loss.two_classes or (loss.no_baseline and 2 * tally.zeros > tally.rows):  # The deciles tell more.
        return {"path": path}
    sample = sample_predictions(judged, replace(setup.dataset, layout=setup.engine.layout))
    return {"path": path, "rows": "held-out" if selection or holdout.test else "training"} | sample
