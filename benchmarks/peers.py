"""scikit-learn's and glum's ways to do what a call of `fit` did: the same lambdas, folds and standardizing."""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV
from scipy import sparse
from sklearn import linear_model

import sparkridge
from benchmarks.race import Race, penalized_objective, same_folds
from benchmarks.tables import labels_for

FAMILIES = {"squared": "normal", "logistic": "binomial", "tweedie": "tweedie(1.5)"}
MATRIX_WIDTH = 5000  # Past this, a solver that forms a square matrix isn't tried.


def as_matrix(x: Any) -> Any:
    """With the columns in the order of our coefficients."""
    if not isinstance(x, pd.DataFrame):
        return x
    numbers, levels = x.select_dtypes(exclude="category"), x.select_dtypes("category")
    if not levels.columns.size:
        return numbers.to_numpy(float)
    rows = np.arange(len(x) + 1, dtype=np.int32)
    indicators = [
        sparse.csr_array((np.ones(len(x)), own.cat.codes.to_numpy(np.int32), rows), (len(x), len(own.cat.categories)))
        for _, own in levels.items()
    ]
    return sparse.hstack([numbers.to_numpy(float), *indicators], "csr")


def standardized(x: Any) -> tuple[Any, Any]:
    """With the numeric columns first. Also returns each column's mean and scale."""
    if sparse.issparse(x):
        x = sparse.csr_array((x.data, x.indices.astype(np.int32), x.indptr.astype(np.int32)), x.shape)
        return x, (np.zeros(x.shape[1]), np.ones(x.shape[1]))
    numbers = x.select_dtypes(exclude="category") if isinstance(x, pd.DataFrame) else x
    mean, scale = np.asarray(numbers.mean(axis=0)), np.asarray(numbers.std(axis=0, ddof=0))
    scaled = (numbers - mean) / scale
    return scaled.join(x.select_dtypes("category")) if isinstance(x, pd.DataFrame) else scaled, (mean, scale)


def _fitted(estimator: Any, convert: Callable[[Any], Any], scaled: Any, units: tuple[Any, Any], t: Any) -> Any:
    model, (mean, scale) = estimator.fit(convert(scaled), t), units
    w = np.array(model.coef_).ravel()
    w[: len(scale)] /= scale
    return SimpleNamespace(coefficients=w, intercept=np.ravel(model.intercept_)[0] - w[: len(mean)] @ mean)


def _scikit(loss: str, share: float, lambdas: Any, rows: int, is_narrow: bool, jobs: int) -> dict[str, Any]:
    search, first = {"cv": same_folds(rows)} if lambdas[1:].size else None, lambdas[0]
    newton = ["newton-cholesky"] * is_narrow + ["lbfgs"]
    if loss == "squared" and share:
        if search:
            return {"ElasticNetCV": linear_model.ElasticNetCV(alphas=lambdas, l1_ratio=share, n_jobs=jobs, **search)}
        return {"ElasticNet": linear_model.ElasticNet(first, l1_ratio=share)}
    if loss == "squared":
        if search:
            return {"RidgeCV": linear_model.RidgeCV(0.8 * rows * lambdas, **search)}
        return {"Ridge": linear_model.Ridge(rows * first)}
    if loss == "logistic":
        kind: Any = partial(linear_model.LogisticRegression, C=1 / (rows * first), l1_ratio=share, max_iter=2000)
        if search:
            search |= {"l1_ratios": [share], "scoring": "neg_log_loss", "max_iter": 2000, "n_jobs": jobs}
            kind = partial(linear_model.LogisticRegressionCV, Cs=1 / (0.8 * rows * lambdas), **search)
        solvers = (["saga"] + ["liblinear"] * (share == 1)) if share else newton
        return {f"{kind.func.__name__}, {solver}": kind(solver=solver) for solver in solvers}
    if search or share:
        return {}
    kind = partial(linear_model.TweedieRegressor, alpha=first, max_iter=2000, link="log")
    power = {"poisson": 1, "tweedie": 1.5, "gamma": 2}[loss]
    return {f"TweedieRegressor, {solver}": kind(power=power, solver=solver) for solver in newton}


def peers(x: Any, t: Any, loss: str, share: float, lambdas: Sequence[float]) -> dict[str, Callable[[], Any]]:
    """By name. Each returns coefficients and an intercept in the input's units. Standardizing isn't timed."""
    (scaled, units), (rows, width) = standardized(x), as_matrix(x).shape
    jobs, is_narrow = 2 if x.size > 10**5 else 1, width <= MATRIX_WIDTH
    found = _scikit(loss, share, np.array(lambdas), rows, is_narrow, jobs)
    ways: dict[str, Any] = {name: partial(_fitted, one, as_matrix, scaled, units, t) for name, one in found.items()}
    settings: Any = {"family": FAMILIES.get(loss, loss), "l1_ratio": share, "solver": "auto" if is_narrow else "lbfgs"}
    if is_narrow or not share:
        glum = (
            GeneralizedLinearRegressorCV(alphas=list(lambdas), cv=same_folds(rows), n_jobs=jobs, **settings)
            if len(lambdas) > 1
            else GeneralizedLinearRegressor(alpha=lambdas[0], **settings)
        )
        ways["glum"] = partial(_fitted, glum, lambda own: own, scaled, units, t)
    return ways


def objective_of(x: Any, t: Any, loss: str, share: float, reg_param: float) -> Callable[[Any], float]:
    matrix, scale = as_matrix(x), standardized(x)[1][1]
    scale = np.pad(scale, (0, matrix.shape[1] - len(scale)), constant_values=1)
    return penalized_objective(matrix, t, reg_param, loss, share, scale)


def against(table: Callable[[], tuple[Any, Any]], loss: str, lambdas: Any, peer: str, share: float = 0) -> Race:
    """A race with one of the peers. None for `lambdas` leaves them to `fit`."""
    x, amount = table()
    t = labels_for(amount, loss)
    ours = partial(sparkridge.fit, (x, t), reg_param=lambdas, loss=loss, l1_ratio=share)
    lambdas = tried(model := ours())
    objective = objective_of(x, t, loss, share, model.reg_param)
    theirs = peers(x, t, loss, share, lambdas)[peer]
    if len(lambdas) == 1:
        return Race(ours, theirs, objective, 1e-9 if peer == "Ridge" else 1e-7)
    # The two lambdas may be neighbours on a flat curve. Wide data is fitted exactly, so there the gap is measured
    # against a model without features.
    flat = SimpleNamespace(coefficients=np.zeros(0), intercept=model.report["baseline_intercept"])
    floor = objective(flat) if len(t) < x.shape[1] else 0
    return Race(ours, theirs, lambda fitted: objective(fitted) + floor, 1e-4)


def tried(model: sparkridge.Model) -> list[float]:
    return model.report["selection"]["reg_params"] if "selection" in model.report else [model.reg_param]
