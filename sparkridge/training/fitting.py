"""`sparkridge.fit`: read, choose lambda, refit, and report."""

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from sparkridge.errors import ConvergenceWarning, require
from sparkridge.model import Model
from sparkridge.model.evaluation import evaluate
from sparkridge.numerics.objective import candidates_of
from sparkridge.options import Name, Options
from sparkridge.report.shape import SelectionReport
from sparkridge.training import findings, wild_cells
from sparkridge.training.examining import examine
from sparkridge.training.selection import Selection, choose_lambda
from sparkridge.training.setup import Setup, set_up
from sparkridge.training.solvers import Job, Solution, solve


def fit(
    data: Any,
    label: Name | None = None,
    reg_param: float | Sequence[float] | None = None,
    folds: int = Options.folds,
    intercept: bool = Options.intercept,
    standardize: bool | None = None,
    loss: str = Options.loss,
    *,
    features: Name | Sequence[Name] | None = None,
    drop: Name | Sequence[Name] = (),
    power: float | None = None,
    l1_ratio: float = Options.l1_ratio,
    weight: Name | None = None,
    offset: Name | None = None,
    exposure: Name | None = None,
    group: Name | None = None,
    time: Name | None = None,
    missing: str = Options.missing,
    categorical: Name | Sequence[Name] = (),
    hash_bits: int | None = None,
    reference: Mapping[Name, Any] | None = None,
    positive: Any = None,
    quadratic: bool = False,
    robust: bool = False,
    split: Sequence[float] | None = None,
    test: Any = None,
    seed: int = Options.seed,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = Options.encoding,
    index_base: int | None = None,
    solver: str = Options.solver,
    engine: str = Options.engine,
    rank: int | None = None,
    step: float | None = None,
    tolerance: float = Options.tolerance,
    iterations: int | None = None,
    master: str | None = None,
    progress: bool = Options.progress,
    diagnostics: bool = False,
) -> Model:
    """Fit a linear model: minimize the weighted mean of the loss, plus reg_param times the penalty.

    A column is a name or a position from 0, and lists of columns also take patterns such as "C*".

    Args:
        data: A path, folder, glob or URI; a Spark DataFrame or RDD; a pandas, polars or Arrow table; (X, y); or
            (X, y, weights).
        label: The column to predict. By default, the one called label.
        reg_param: Lambda. One value fits all rows, and 0 gives standard errors. Several, or None for an automatic
            grid, are chosen among on held-out rows.
        folds, split, test, seed: The held-out rows: cross-validation, or three shares for training, validation and
            testing. `test` is a separate test set.
        intercept: Whether to fit one. It is never penalized.
        standardize: Whether to penalize w * sd instead of w. None means yes, but in mostly-zero data only for the
            dense columns. Indicators never are.
        loss: "squared" or "logistic"; or, with the log link, "poisson", "gamma" or "tweedie".
        power: Of tweedie loss, between 1 and 2. By default 1.5.
        l1_ratio: The penalty is l1_ratio * |w|_1 + (1 - l1_ratio)/2 * |w|^2. 0 is ridge, and 1 the lasso.
        offset, exposure: A column that is added to the margin, or one whose logarithm is.
        group, time: A column whose groups are held out whole, or by which later rows are held out.
        features, drop, weight: The columns to use (by default all), those to leave out, and the sample weights.
        missing: On a gap, "error" stops, "drop" leaves the row out, and "mean" fills in the training mean.
        categorical: Columns that are categories, beside the text ones. ":text" takes all text, even ids and dates.
        hash_bits: Hash the categories into 2^hash_bits columns, instead of naming their levels.
        reference: With reg_param=0, the level of each category to hold at 0, instead of its first.
        positive: Under logistic loss, the label whose probability is predicted, instead of the later of the two.
        quadratic: Add the numeric features' squares and pairwise products.
        robust: With reg_param=0, give sandwich (HC0) standard errors.
        header, separator, decimal, encoding, index_base: How a text file is written. None judges from the file.
        solver, engine, rank, step, tolerance, iterations: How to solve; see docs/solvers.md.
        master: Run on Spark, such as "local[*]".
        progress: Show a bar on a terminal during long passes.
        diagnostics: Keep the coefficient path and a sample of predictions in the report, for `Model.plot`.

    Returns:
        The model. Its `report` has the metrics and tells how it was fitted, and `table()` lists its terms.

    Raises:
        SparkRidgeError: For bad input or options. The message names the cause.
    """
    options = Options(**{name: value for name, value in locals().items() if name != "data"})
    with set_up(data, options) as setup:
        model = _select_and_refit(setup)
        if test := setup.test:
            layout = replace(test.layout, categories=model.layout.categories)  # Without the levels that had no rows.
            model.report["test"] = evaluate([model], test.read_as(layout))[0]
        model.report["passes"] = setup.dataset.progress.passes
    _warn_unless_converged(model)
    return model


def fit_each(data: Any, options: Options, penalties: Callable[[Setup], tuple[Sequence[float], float]]) -> list[Model]:
    """A model for each lambda, all sharing their passes. The lambdas and their L1 share may depend on the data."""
    with set_up(data, options) as setup:
        values, l1_ratio = penalties(setup)
        setup = replace(setup, options=replace(options, l1_ratio=l1_ratio))
        solutions = solve([Job(setup.final, value) for value in values], setup.options)
        models = []
        for value, solution in zip(values, solutions, strict=True):
            is_free = not setup.engine.takes_passes
            examined, inference = examine(setup.final, value, solution, setup.options) if is_free else (solution, None)
            models.append(findings.final_model(setup, examined, value, inference))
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
    options = setup.options
    selection = choose_lambda(setup) if options.selects else None
    reg_param, start = (selection.reg_param, selection.start) if selection else (options.reg_param[0], None)
    (solution,) = solve([Job(setup.final, reg_param, start)], options)
    solution, inference = examine(setup.final, reg_param, solution, options)
    model = findings.final_model(setup, solution, reg_param, inference, not selection or selection.converged)
    _add_metrics(model, setup, solution, selection)
    if selection:
        model.report["selection"] = _selection_report(setup, solution, selection)
    if options.diagnostics:
        model.report["diagnostics"] = findings.diagnostics(setup, solution, reg_param, selection)
    return model


def _add_metrics(model: Model, setup: Setup, solution: Solution, selection: Selection | None) -> None:
    """One pass scores the final model, and each trial's at the chosen lambda."""
    holdout, loss = setup.holdout, setup.engine.loss
    judged = {"training": [(holdout.final, solution, holdout.final)]}
    if holdout.test:
        judged["test"] = [(holdout.test, solution, holdout.final)]
    if selection:
        judged["validation"] = [
            (t.held_out, own, t.training) for t, own in zip(setup.trials, selection.solutions, strict=True)
        ]
    views, solutions, trained = zip(*(one for group in judged.values() for one in group), strict=True)
    candidates = candidates_of(views, [(own.w, own.b) for own in solutions])
    all_scores = iter(setup.engine.scores(candidates, list(map(setup.engine.baseline, trained))))
    for name, group in judged.items():
        pooled = reduce(operator.add, (next(all_scores) for _ in group))
        require(pooled.weight, f"{setup.dataset.table.name} has too few rows: the split leaves none to test on")
        model.report[name] = loss.metrics(pooled)  # type: ignore[literal-required]
        if name == "training":
            terms = model.report["nonzero"] + setup.options.intercept
            freedom = model.inference.freedom if model.inference else None
            model.report["dispersion"] = loss.dispersion(pooled, pooled.rows - freedom if freedom else terms)


def _selection_report(setup: Setup, solution: Solution, selection: Selection) -> SelectionReport:
    is_split = setup.options.split is not None
    report = SelectionReport(
        method="the validation split" if is_split else f"{len(setup.trials)}-fold cross-validation",
        reg_params=list(selection.losses),
        losses=list(selection.losses.values()),
    )
    if key := setup.dataset.layout.key:
        report["method"] += f", {'with whole groups of' if key.role == 'group' else 'on later rows by'} {key.name}"
    if setup.options.l1_ratio:
        report["nonzeros"] = [selection.nonzeros[value] for value in selection.losses]
    if selection.wild_cells:
        model, active = setup.model(solution, setup.holdout.final, 0), np.flatnonzero(setup.engine.active)
        names = [
            model.layout.label if column == wild_cells.LABEL else model.feature_name(int(active[column]))
            for column in sorted(set(selection.wild_cells.values()))
        ]
        report["wild_cells"] = {"rows": len(selection.wild_cells), "columns": names}
        if setup.dataset.table.splits:  # Elsewhere a position is no row's number.
            report["wild_cells"]["first_row"] = min(selection.wild_cells) + 1
        report["losses_without_wild_cells"] = [selection.tame_losses.get(value) for value in selection.losses]
    return report
