"""Races on wide sparse data. Ours has its default tolerance, and Spark ML stops as soon as it is as low."""

from pathlib import Path
from typing import Any

import numpy as np
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.feature import FeatureHasher
from pyspark.ml.regression import LinearRegression

import sparkridge
from benchmarks import datasets
from benchmarks.race import Race, fit_cached, penalized_objective, session

ROWS, LAMBDA = 10**6, 1e-5
GAP = 1e-9  # Two objectives within this, relatively, are the same.


def _fewest_iterations(stage: Any, frame: Any, name: str) -> int:
    """Finding them takes minutes, so they are kept beside the data."""

    def write(folder: Path) -> None:
        history = np.array(fit_cached(stage.setMaxIter(150).setTol(1e-13), frame).summary.objectiveHistory)
        (folder / "count").write_text(str(np.argmax(history <= history.min() * (1 + GAP / 2))))

    return int((datasets.generated(f"{name}-iterations", write) / "count").read_text())


def from_libsvm(loss: str) -> Race:
    (x, t), path = datasets.sparse_rows(ROWS, loss), datasets.libsvm_files(ROWS, loss)
    objective, spark = penalized_objective(x, t, LAMBDA, loss), session()

    def read() -> Any:
        return spark.read.format("libsvm").option("numFeatures", x.shape[1]).load(str(path))

    def fit() -> Any:
        """Spark ML can't standardize the dense columns alone, so neither side standardizes any."""
        return sparkridge.fit(path, reg_param=LAMBDA, loss=loss, standardize=False)

    stage: Any = LogisticRegression(regParam=LAMBDA, standardization=False)
    if loss == "squared":
        stage = LinearRegression(regParam=LAMBDA * t.std(ddof=1), standardization=False, solver="l-bfgs")
    stage.setMaxIter(_fewest_iterations(stage, read(), path.name)).setTol(0)
    return Race(fit, lambda: fit_cached(stage, read()), objective, GAP, f"{stage.getMaxIter()} iterations")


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
    stage.setMaxIter(_fewest_iterations(stage, read(), path.name)).setTol(0)
    options: Any = {
        "reg_param": LAMBDA,
        "loss": "logistic",
        "categorical": ["c*"],
        "hash_bits": 18,
    }
    return Race(lambda: sparkridge.fit(path, **options), lambda: fit_cached(stage, read()), objective, 5e-3)
