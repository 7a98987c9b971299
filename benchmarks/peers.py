"""scikit-learn's and glum's ways to do what a call of `fit` did: the same lambdas, folds and standardizing."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV
from scipy import sparse
from sklearn import linear_model

from benchmarks.race import same_folds

FAMILIES = {"squared": "normal", "logistic": "binomial", "tweedie": "tweedie(1.5)"}
MATRIX_WIDTH = 5000  # Past this, a solver that forms a square matrix isn't tried.


def as_matrix(x: Any) -> Any:
    """With the columns in the order of our coefficients."""
    if not isinstance(x, pd.DataFrame):
        return x
    numbers, levels = x.select_dtypes(exclude="category"), x.select_dtypes("category")
    if not levels.columns.size:
        return numbers.to_numpy(float)
    rows = np.arange(len(x) + 1)
    indicators = [
        sparse.csr_array((np.ones(len(x)), own.cat.codes, rows), (len(x), len(own.cat.categories)))
        for _, own in levels.items()
    ]
    return sparse.hstack([numbers.to_numpy(float), *indicators], "csr")


def standardized(x: Any) -> tuple[Any, Any]:
    """With the numeric columns first. Also returns each column's mean and scale."""
    if sparse.issparse(x):
        return x, (np.zeros(x.shape[1]), np.ones(x.shape[1]))
    numbers = x.select_dtypes(exclude="category") if isinstance(x, pd.DataFrame) else x
    mean, scale = np.asarray(numbers.mean(axis=0)), np.asarray(numbers.std(axis=0, ddof=0))
    scaled = (numbers - mean) / scale
    return scaled.join(x.select_dtypes("category")) if isinstance(x, pd.DataFrame) else scaled, (mean, scale)


def _fitted(estimator: Any, convert: Callable[[Any], Any], x: Any, t: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        scaled, (mean, scale) = standardized(x)
        model = estimator.fit(convert(scaled), t)
    w = np.array(model.coef_).ravel()
    w[: len(scale)] /= scale
    return SimpleNamespace(coefficients=w, intercept=np.ravel(model.intercept_)[0] - w[: len(mean)] @ mean)


def _scikit(loss: str, share: float, lambdas: Any, rows: int, is_narrow: bool) -> dict[str, Any]:
    search, first = {"cv": same_folds(rows)} if lambdas[1:].size else None, lambdas[0]
    newton = ["newton-cholesky"] * is_narrow + ["lbfgs"]
    if loss == "squared" and share:
        if search:
            return {"ElasticNetCV": linear_model.ElasticNetCV(alphas=lambdas, l1_ratio=share, n_jobs=2, **search)}
        return {"ElasticNet": linear_model.ElasticNet(first, l1_ratio=share)}
    if loss == "squared":
        if search:
            return {"RidgeCV": linear_model.RidgeCV(0.8 * rows * lambdas, **search)}
        return {"Ridge": linear_model.Ridge(rows * first)}
    if loss == "logistic":
        kind: Any = partial(linear_model.LogisticRegression, C=1 / (rows * first), l1_ratio=share, max_iter=2000)
        if search:
            search |= {"l1_ratios": [share], "scoring": "neg_log_loss", "max_iter": 2000}
            kind = partial(linear_model.LogisticRegressionCV, Cs=1 / (0.8 * rows * lambdas), **search)
        solvers = (["saga"] + ["liblinear"] * (share == 1)) if share else newton
        return {f"{kind.func.__name__}, {solver}": kind(solver=solver) for solver in solvers}
    if search or share:
        return {}
    kind = partial(linear_model.TweedieRegressor, alpha=first, max_iter=2000, link="log")
    power = {"poisson": 1, "tweedie": 1.5, "gamma": 2}[loss]
    return {f"TweedieRegressor, {solver}": kind(power=power, solver=solver) for solver in newton}


def peers(x: Any, t: Any, loss: str, share: float, lambdas: Sequence[float]) -> dict[str, Callable[[], Any]]:
    """By name. Each returns coefficients and an intercept in the input's units."""
    found = _scikit(loss, share, np.array(lambdas), len(t), as_matrix(x).shape[1] <= MATRIX_WIDTH)
    ways = {name: partial(_fitted, estimator, as_matrix, x, t) for name, estimator in found.items()}
    settings: Any = {"family": FAMILIES.get(loss, loss), "l1_ratio": share}
    if x.shape[1] > MATRIX_WIDTH:
        if share:
            return ways
        settings["solver"] = "lbfgs"
    glum = (
        GeneralizedLinearRegressorCV(alphas=list(lambdas), cv=same_folds(len(t)), n_jobs=2, **settings)
        if lambdas[1:]
        else GeneralizedLinearRegressor(alpha=lambdas[0], **settings)
    )
    return ways | {"glum": partial(_fitted, glum, lambda scaled: scaled, x, t)}
