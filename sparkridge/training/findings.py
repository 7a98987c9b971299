"""What a fit reports about itself."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparkridge.model import Model
from sparkridge.model.evaluation import sample_predictions
from sparkridge.numerics.losses import LOGISTIC
from sparkridge.options import APPROXIMATE_SOLVERS
from sparkridge.readers.categories import bucket_names
from sparkridge.training.selection import Selection, solve_path
from sparkridge.training.setup import Setup
from sparkridge.training.solvers import Solution, solver_name

LARGEST_SHOWN = 10


def _effects(setup: Setup, solution: Solution) -> Any:
    """Each coefficient times its feature's standard deviation, which makes them comparable."""
    return solution.w * np.sqrt(setup.final.moments.variance[:-1])


def _largest(setup: Setup, solution: Solution) -> Any:
    sizes = abs(_effects(setup, solution))
    least = np.partition(sizes, -LARGEST_SHOWN)[-LARGEST_SHOWN] if len(sizes) > LARGEST_SHOWN else 0
    candidates = np.flatnonzero(sizes >= least)  # Sorting millions of coefficients would take seconds.
    return candidates[np.argsort(-sizes[candidates], kind="stable")[:LARGEST_SHOWN]]


def final_model(setup: Setup, solution: Solution, reg_param: float, selected: bool = True) -> Model:
    """`selected` tells whether the fits that chose lambda converged."""
    options, engine, layout, tally = setup.options, setup.engine, setup.engine.layout, setup.engine.tally
    model = setup.model(solution, setup.plan.final, reg_param)
    largest = _largest(setup, solution)
    columns, effects = np.flatnonzero(engine.active)[largest].tolist(), _effects(setup, solution)[largest].tolist()
    categories = bucket_names(setup.dataset.table, layout) if layout.categorical else {}
    first_bucket = model.feature_map.width(layout.width or 0)
    model.report.update(
        data=setup.dataset.table.name,
        rows=tally.rows,
        dropped_rows=tally.dropped,
        filled_cells=tally.filled,
        named_columns=setup.dataset.table.named,
        label=layout.label,
        label_mean=float(setup.final.label_mean + engine.origin[-1]),
        weight=layout.weight,
        features=[column.name for column in layout.features],
        inputs=layout.width,
        categorical=list(layout.categorical),
        width=len(model.coefficients),
        loss=model.loss,
        standardized=setup.standardize,
        mostly_zeros=setup.mostly_zeros,
        runtime=setup.dataset.runtime,
        engine=engine.name,
        solver=solver_name(engine, options),
        approximate=options.approximate,
        converged=solution.converged and selected,
        fell_short=not (solution.converged and selected) and options.solver not in APPROXIMATE_SOLVERS,
        tolerance=float(options.tolerance),
        passes=setup.dataset.progress.passes,
        partitions=solution.partitions,
        principal_directions=setup.final.directions_used,
        rank=solution.rank,
        reg_param=reg_param,
        intercept=model.intercept,
        largest_coefficients=[
            {
                "name": categories.get(column - first_bucket) or model.feature_name(column),
                "coefficient": float(model.coefficients[column]),
                "per_sd": effect,
            }
            for column, effect in zip(columns, effects, strict=True)
        ],
    )
    return model


def diagnostics(setup: Setup, model: Model, solution: Solution, selection: Selection | None) -> dict[str, Any]:
    """The largest coefficients' path, and a sample of predictions, on held-out rows where there are any."""
    path, judged = [], [((setup.plan.test or setup.plan.final).rows, model)]
    if selection:
        largest = _largest(setup, solution)
        for group in solve_path([setup.final], list(selection.losses), setup.options):
            path += [_effects(setup, solutions[0])[largest].tolist() for solutions in group.values()]
        if not setup.plan.test:
            pairs = zip(selection.held_out, selection.solutions, strict=True)
            judged = [(view.rows, setup.model(own, view, model.reg_param)) for view, own in pairs]
    if model.loss == LOGISTIC.name:
        return {"path": path}
    dataset = replace(setup.dataset, layout=model.layout)
    return {"path": path, "rows": "held-out" if selection or setup.plan.test else "training"} | sample_predictions(
        judged, dataset
    )
