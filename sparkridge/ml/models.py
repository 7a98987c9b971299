"""Spark's own model classes, around our coefficients and with a summary of the training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pyspark.ml import classification, regression

from sparkridge.errors import SparkRidgeError, require
from sparkridge.model import Model


@dataclass
class TrainingSummary:
    """The metrics are those of the Spark model's `evaluate`, which runs when the first is asked for."""

    spark_model: Any
    rows: Any
    model: Model

    @cached_property
    def _evaluated(self) -> Any:
        return self.spark_model.evaluate(self.rows)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._evaluated, name)

    @property
    def totalIterations(self) -> int:
        """Passes over the data, or like Spark's normal solver 0 if there was no iterating."""
        return self.model.report["passes"] * (self.model.report["engine"] == "block")

    @property
    def objectiveHistory(self) -> list[float]:
        raise SparkRidgeError("objectiveHistory is not kept: lambdas share their passes, and most need no iterations")

    def _tests(self, column: str) -> list[float]:
        columns = self.model.terms().columns
        require(column in columns, "standard errors and tests need regParam=0, squared loss and at most 4,000 features")
        return list(np.roll(columns[column], -self.model.report["has_intercept"]).tolist())  # The intercept goes last.

    @property
    def coefficientStandardErrors(self) -> list[float]:
        return self._tests("std_error")

    @property
    def tValues(self) -> list[float]:
        return self._tests("statistic")

    @property
    def pValues(self) -> list[float]:
        return self._tests("p_value")


# These are saved as their bases, which have no summary once they are loaded.
class LinearRegressionModel(regression.LinearRegressionModel):
    read: Any = regression.LinearRegressionModel.read
    hasSummary: Any = True
    summary: Any = None


class LogisticRegressionModel(classification.LogisticRegressionModel):
    read: Any = classification.LogisticRegressionModel.read
    hasSummary: Any = True
    summary: Any = None


def spark_model(kind: Any, stage: Any, rows: Any, model: Model) -> Any:
    """Spark has no public way to make a model from coefficients, so this function alone uses its internals."""
    jvm, gateway = rows.sparkSession._jvm, rows.sparkSession.sparkContext._gateway
    # Py4J sends bytes in one piece, but a list number by number.
    doubles = gateway.new_array(jvm.double, len(model.coefficients))
    jvm.java.nio.ByteBuffer.wrap(model.coefficients.astype(">f8").tobytes()).asDoubleBuffer().get(doubles)
    java_class = getattr(jvm, f"{kind.__base__.__module__}.{kind.__name__}".replace("pyspark", "org.apache.spark"))
    vector = jvm.org.apache.spark.ml.linalg.DenseVector(doubles)
    fitted = stage._copyValues(kind(java_class(stage.uid, vector, model.intercept)))
    fitted._transfer_params_to_java()
    fitted.summary = TrainingSummary(fitted, rows, model)
    return fitted
