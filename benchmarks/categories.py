"""Races on the synthetic claims table, whose categories have named levels."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml import Pipeline
from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler
from pyspark.ml.regression import LinearRegression
from scipy import sparse

import sparkridge
from benchmarks import datasets
from benchmarks.race import Race, ridge_objective, session

ROWS, LAMBDA = 10**6, 1e-3


def _objective(frame: Any) -> Any:
    levels = pd.get_dummies(frame.filter(regex="^c"), sparse=True, dtype=float).sparse.to_coo()
    return ridge_objective(sparse.hstack([frame.filter(regex="^x").to_numpy(), levels], "csr"), frame["label"], LAMBDA)


def _fit(data: Any) -> Any:
    return sparkridge.fit(data, reg_param=LAMBDA, standardize=False, progress=False)


def from_pandas() -> Race:
    from glum import GeneralizedLinearRegressor

    frame = datasets.claims(ROWS)
    x, t = frame.drop(columns="label"), frame["label"].to_numpy()

    def peer() -> Any:
        model = GeneralizedLinearRegressor(alpha=LAMBDA, l1_ratio=0, family="normal").fit(x, t)
        return SimpleNamespace(coefficients=model.coef_, intercept=model.intercept_)

    return Race(lambda: _fit(frame), peer, _objective(frame))


def from_parquet() -> Race:
    frame, path, spark = datasets.claims(ROWS), datasets.claims_files(ROWS), session()
    names = [name for name in frame if name[0] == "c"]
    indices, vectors = ([f"{name}_{kind}" for name in names] for kind in ("index", "vector"))
    stages: list[Any] = [
        StringIndexer(inputCols=names, outputCols=indices, stringOrderType="alphabetAsc"),
        OneHotEncoder(inputCols=indices, outputCols=vectors, dropLast=False),
        VectorAssembler(inputCols=[*frame.filter(regex="^x"), *vectors], outputCol="features"),
        LinearRegression(regParam=LAMBDA * np.std(frame["label"]), standardization=False, solver="normal"),
    ]
    return Race(
        lambda: _fit(path),
        lambda: Pipeline(stages=stages).fit(spark.read.parquet(str(path))).stages[-1],
        _objective(frame),
    )
