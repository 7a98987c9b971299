"""Races on the synthetic claims table, whose categories have named levels."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml import Pipeline
from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler
from pyspark.ml.regression import GeneralizedLinearRegression, LinearRegression
from scipy import sparse

import sparkridge
from benchmarks import datasets
from benchmarks.race import Race, penalized_objective, same_folds, session

ROWS, LAMBDA = 10**6, 1e-3
PATH = np.geomspace(1e-2, 1e-6, 20).tolist()


def _objective(frame: Any, loss: str, reg_param: float = LAMBDA, l1_ratio: float = 0) -> Any:
    levels = pd.get_dummies(frame.filter(regex="^c"), sparse=True, dtype=float).sparse.to_coo()
    x = sparse.hstack([frame.filter(regex="^x").to_numpy(), levels], "csr")
    return penalized_objective(x, frame["label"].to_numpy(), reg_param, loss, l1_ratio)


def _fit(data: Any, loss: str, reg_param: Any = LAMBDA, **options: Any) -> Any:
    return sparkridge.fit(data, reg_param=reg_param, loss=loss, standardize=False, progress=False, **options)


def from_pandas(loss: str) -> Race:
    from glum import GeneralizedLinearRegressor

    frame = datasets.claims(ROWS, counts=loss == "poisson")
    x, t, family = frame.drop(columns="label"), frame["label"].to_numpy(), {"squared": "normal"}.get(loss, loss)

    def peer() -> Any:
        model = GeneralizedLinearRegressor(alpha=LAMBDA, l1_ratio=0, family=family).fit(x, t)
        return SimpleNamespace(coefficients=model.coef_, intercept=model.intercept_)

    return Race(lambda: _fit(frame, loss), peer, _objective(frame, loss), 1e-7)


def search() -> Race:
    """Both sides have the same folds, and are judged by their objective at the lambda that ours chooses."""
    from glum import GeneralizedLinearRegressorCV

    frame = datasets.claims(ROWS, counts=True)
    x, t = frame.drop(columns="label"), frame["label"].to_numpy()

    def ours() -> Any:
        return _fit(frame, "poisson", PATH, l1_ratio=0.5)

    def peer() -> Any:
        model = GeneralizedLinearRegressorCV(alphas=PATH, l1_ratio=0.5, family="poisson", cv=same_folds(ROWS), n_jobs=2)
        return SimpleNamespace(coefficients=model.fit(x, t).coef_, intercept=model.intercept_)

    return Race(ours, peer, _objective(frame, "poisson", ours().reg_param, 0.5), 1e-4)


def from_parquet(loss: str) -> Race:
    frame, path = datasets.claims(ROWS, loss == "poisson"), datasets.claims_files(ROWS, loss == "poisson")
    names, spark = [name for name in frame if name[0] == "c"], session()
    indices, vectors = ([f"{name}_{kind}" for name in names] for kind in ("index", "vector"))
    t = frame["label"]
    stages: list[Any] = [
        StringIndexer(inputCols=names, outputCols=indices, stringOrderType="alphabetAsc"),
        OneHotEncoder(inputCols=indices, outputCols=vectors, dropLast=False),
        VectorAssembler(inputCols=[*frame.filter(regex="^x"), *vectors], outputCol="features"),
        # Its IRLS divides the loss by the sum of its working weights, which at the optimum is that of the labels.
        GeneralizedLinearRegression(family="poisson", regParam=LAMBDA / np.mean(t), tol=1e-4)
        if loss == "poisson"
        else LinearRegression(regParam=LAMBDA * np.std(t), standardization=False, solver="normal"),
    ]
    return Race(
        lambda: _fit(path, loss),
        lambda: Pipeline(stages=stages).fit(spark.read.parquet(str(path))).stages[-1],
        _objective(frame, loss),
    )
