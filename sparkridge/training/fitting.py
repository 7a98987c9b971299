"""`sparkridge.fit`: read, choose lambda, refit, and report."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from sparkridge.errors import ConvergenceWarning, require
from sparkridge.model import Model
from sparkridge.model.evaluation import score
from sparkridge.numerics.objective import candidates_of
from sparkridge.options import Options
from sparkridge.training.findings import diagnostics, final_model
from sparkridge.training.selection import automatic_grid, select
from sparkridge.training.setup import Setup, set_up
from sparkridge.training.solvers import Job, solve


def fit(
    data: Any,
    label: str | int | None = None,
    reg_param: float | Sequence[float] | None = None,
    folds: int = Options.folds,
    intercept: bool = Options.intercept,
    standardize: bool | None = None,
    loss: str = Options.loss,
    **options: Any,
) -> Model:
    """Fit a linear model to a path, a Spark DataFrame, an RDD, a table in memory, (X, y) or (X, y, weights).

    It minimizes the weighted mean of the loss plus reg_param/2 * |w|^2. One `reg_param` fits all rows with it.
    Several, or None for an automatic grid, are chosen among by cross-validation and refitted on all rows.
    `standardize=None` means yes, unless the data is mostly zeros. `options` are the other fields of
    `sparkridge.options.Options`. The model's `report` holds the metrics and how it was fitted.
    """
    options.update(
        label=label, reg_param=reg_param, folds=folds, intercept=intercept, standardize=standardize, loss=loss
    )
    with set_up(data, Options(**options)) as setup:
        model = _select_and_refit(setup)
        if setup.test:
            (model.report["test"],) = score([model], setup.test)
        model.report["passes"] = setup.dataset.progress.passes
    _warn_unless_converged(model)
    return model


def fit_each(data: Any, options: Options, reg_params: Callable[[Setup], Sequence[float]]) -> list[Model]:
    """A model for each lambda, all sharing their passes. The lambdas may depend on the data's moments."""
    with set_up(data, options) as setup:
        values = reg_params(setup)
        solutions = solve([Job(setup.final, value) for value in values], options)
        models = [final_model(setup, solution, value) for solution, value in zip(solutions, values, strict=True)]
    for model in models:
        _warn_unless_converged(model)
    return models


def _warn_unless_converged(model: Model) -> None:
    report = model.report
    if report["fell_short"]:
        warnings.warn(
            f"{report['solver']} did not converge to the tolerance {report['tolerance']:g}; "
            "allow more iterations, or use a larger lambda",
            ConvergenceWarning,
            stacklevel=3,
        )


def _select_and_refit(setup: Setup) -> Model:
    options, engine, plan, final = setup.options, setup.engine, setup.plan, setup.final
    selection, start = None, None
    if options.selects:
        selection = select(*setup.trials(), options.reg_param or automatic_grid(final), options)
        start = selection.solutions[0]
    reg_param = selection.reg_param if selection else options.reg_param[0]
    (solution,) = solve([Job(final, reg_param, start)], options)
    model = final_model(setup, solution, reg_param, not selection or selection.converged)

    judged = {"training": plan.final} | ({"test": plan.test} if plan.test else {})
    all_scores = engine.scores(candidates_of(list(judged.values()), [(solution.w, solution.b)] * len(judged)))
    for name, scores in zip(judged, all_scores, strict=True):
        require(scores.weight, f"{setup.dataset.table.name} has too few rows: the split leaves none to test on")
        model.report[name] = scores.metrics(engine.loss, scores.baseline_loss(engine.loss, final.label_mean))
    if selection:
        model.report["validation"] = selection.scores.metrics(engine.loss, selection.baseline_loss)
        model.report["selection"] = {
            "method": "the validation split"
            if options.split is not None
            else f"{len(selection.held_out)}-fold cross-validation",
            "reg_params": list(selection.losses),
            "losses": list(selection.losses.values()),
        }
    if options.diagnostics:
        model.report["diagnostics"] = diagnostics(setup, model, solution, selection)
    return model
