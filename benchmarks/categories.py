"""Races on the synthetic claims table, whose categories have named levels, from Parquet."""

from typing import Any

import numpy as np
from pyspark.ml import Pipeline
from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler
from pyspark.ml.regression import GeneralizedLinearRegression, LinearRegression

import sparkridge
from benchmarks import datasets
from benchmarks.peers import objective_of
from benchmarks.race import Race, session

ROWS, LAMBDA = 10**6, 1e-3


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
        lambda: sparkridge.fit(path, reg_param=LAMBDA, loss=loss),
        lambda: Pipeline(stages=stages).fit(spark.read.parquet(str(path))).stages[-1],
        objective_of(frame.drop(columns="label"), t.to_numpy(), loss, 0, LAMBDA),
    )
