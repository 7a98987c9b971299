"""Races on wide sparse data. Each side is stopped as early as it can be while within 1e-6 of the optimum."""

from typing import Any

import numpy as np
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.feature import FeatureHasher
from pyspark.ml.regression import LinearRegression

import sparkridge
from benchmarks import datasets
from benchmarks.race import Race, fit_cached, penalized_objective, session

ROWS, LAMBDA, GAP = 10**6, 1e-5, 1e-6
TOLERANCES = (1e-3, 7e-4, 5e-4, 3e-4, 2e-4, 1e-4, 1e-5)


def _fewest_iterations(stage: Any, frame: Any) -> int:
    history = np.array(fit_cached(stage.setMaxIter(300).setTol(1e-9), frame).summary.objectiveHistory)
    return int(np.argmax(history <= history.min() * (1 + GAP)))


def from_libsvm(loss: str) -> Race:
    (x, t), path = datasets.sparse_rows(ROWS, loss), datasets.libsvm_files(ROWS, loss)
    objective, spark = penalized_objective(x, t, LAMBDA, loss), session()

    def read() -> Any:
        return spark.read.format("libsvm").option("numFeatures", x.shape[1]).load(str(path))

    def fit(tolerance: float) -> Any:
        return sparkridge.fit(path, reg_param=LAMBDA, loss=loss, standardize=False, tolerance=tolerance, progress=False)

    stage: Any = LogisticRegression(regParam=LAMBDA, standardization=False)
    if loss == "squared":
        stage = LinearRegression(regParam=LAMBDA * t.std(ddof=1), standardization=False, solver="l-bfgs")
    stage.setMaxIter(_fewest_iterations(stage, read()))
    optimum = objective(fit(1e-8))
    tolerance = next(value for value in TOLERANCES if objective(model := fit(value)) <= optimum * (1 + GAP))
    note = f"{model.report['passes']} passes at tolerance {tolerance:g}, against {stage.getMaxIter()} iterations"
    return Race(lambda: fit(tolerance), lambda: fit_cached(stage, read()), objective, GAP, note)


def from_categories() -> Race:
    """The hashes differ, and so do their collisions: the objectives agree only roughly."""
    path, names = datasets.category_files(ROWS), [f"c{i}" for i in range(20)]
    spark = session()

    def read() -> Any:
        rows = spark.read.csv(
            str(path), ", ".join(["label double", *(f"{name} string" for name in names)]), header=True
        )
        return FeatureHasher(inputCols=names, outputCol="features").transform(rows).select("label", "features")

    def objective(model: Any) -> float:
        if isinstance(model, sparkridge.Model):
            return float(model.report["training"]["log_loss"] + LAMBDA / 2 * model.coefficients @ model.coefficients)
        return float(model.summary.objectiveHistory[-1])

    stage = LogisticRegression(regParam=LAMBDA, standardization=False)
    stage.setMaxIter(_fewest_iterations(stage, read()))
    options: Any = {
        "reg_param": LAMBDA,
        "loss": "logistic",
        "categorical": ["c*"],
        "hash_bits": 18,
        "tolerance": 1e-4,
        "progress": False,
    }
    return Race(lambda: sparkridge.fit(path, **options), lambda: fit_cached(stage, read()), objective, 5e-3)
