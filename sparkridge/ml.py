"""Estimators for pyspark.ml pipelines. Each fits with sparkridge and returns Spark's own model class.

So `transform` runs in the JVM, and a saved PipelineModel loads wherever Spark does.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from pyspark.ml import Estimator
from pyspark.ml.classification import LogisticRegressionModel
from pyspark.ml.param import shared
from pyspark.ml.regression import LinearRegressionModel
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame

from sparkridge.errors import require
from sparkridge.model import Model
from sparkridge.options import Options
from sparkridge.training.fitting import fit_each
from sparkridge.training.setup import Setup

_FIT_PARAMS = (
    "featuresCol",
    "labelCol",
    "weightCol",
    "fitIntercept",
    "standardization",
    "maxIter",
    "tol",
    "elasticNetParam",
)


class _Ridge(
    Estimator[Any],
    shared.HasFeaturesCol,
    shared.HasLabelCol,
    shared.HasWeightCol,
    shared.HasPredictionCol,
    shared.HasRegParam,
    shared.HasElasticNetParam,
    shared.HasFitIntercept,
    shared.HasStandardization,
    shared.HasMaxIter,
    shared.HasTol,
    DefaultParamsReadable[Any],
    DefaultParamsWritable,
):
    _loss: ClassVar[str]
    _model_class: ClassVar[Any]

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(regParam=0.0, maxIter=100, tol=1e-6)
        self.setParams(**params)

    def setParams(self, **params: Any) -> Any:
        unknown = [name for name in params if not self.hasParam(name)]
        require(not unknown, f"{type(self).__name__} has no Param {', '.join(unknown)}")
        return self._set(**{name: value for name, value in params.items() if value is not None})

    def __getattr__(self, name: str) -> Any:
        """Spark's setters, such as setRegParam, for every Param."""
        param = name[3:4].lower() + name[4:]
        if not (name.startswith("set") and hasattr(type(self), param)):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return lambda value: self._set(**{param: value})

    def _limits(self) -> dict[str, Any]:
        return {"iterations": max(self.getMaxIter(), 1), "tolerance": max(self.getTol(), 1e-14)}

    def _per_reg_param(self, setup: Setup) -> tuple[float, float]:
        """The weights that a regParam of 1 gives our L1 and our L2 penalty."""
        raise NotImplementedError

    def _penalties(self, reg_params: list[float], setup: Setup) -> tuple[list[float], float]:
        share, (for_l1, for_l2) = self.getElasticNetParam(), self._per_reg_param(setup)
        total = share * for_l1 + (1 - share) * for_l2
        return [total * value for value in reg_params], share * for_l1 / total

    def _fit(self, dataset: DataFrame) -> Any:
        return self._fit_together(dataset, [self])[0]

    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Maps that differ only in regParam share their passes over the data."""
        groups: dict[tuple[Any, ...], dict[int, _Ridge]] = defaultdict(dict)
        for index, params in enumerate(paramMaps):
            stage = self.copy(params)
            groups[stage._settings()][index] = stage
        models: list[tuple[int, Any]] = []
        for stages in groups.values():
            models += zip(stages, self._fit_together(dataset, list(stages.values())), strict=True)
        return iter(models)  # Threads may share a list's iterator, as CrossValidator's do.

    def _settings(self) -> tuple[Any, ...]:
        return tuple(self.getOrDefault(name) if self.isDefined(name) else None for name in _FIT_PARAMS)

    def _fit_together(self, dataset: DataFrame, stages: list["_Ridge"]) -> list[Any]:
        features, label, weight, intercept, standardize, *_ = stages[0]._settings()
        reg_params = [stage.getRegParam() for stage in stages]
        require(0 <= stages[0].getElasticNetParam() <= 1, "elasticNetParam must be from 0 to 1")
        options = Options(
            reg_param=min(reg_params),
            intercept=intercept,
            standardize=standardize,
            loss=self._loss,
            weight="weight" if weight else None,
            progress=False,
            **stages[0]._limits(),
        )
        sources = {"features": features, "label": label, "weight": weight}
        columns = dataset.select([dataset[source].alias(name) for name, source in sources.items() if source])
        models = fit_each(columns, options, partial(stages[0]._penalties, reg_params))
        return [stage._spark_model(dataset, model) for stage, model in zip(stages, models, strict=True)]

    def _spark_model(self, dataset: DataFrame, model: Model) -> Any:
        jvm: Any = dataset.sparkSession._jvm
        # Py4J sends bytes in one piece, but a list number by number.
        doubles = dataset.sparkSession.sparkContext._gateway.new_array(jvm.double, len(model.coefficients))  # type: ignore[union-attr]
        jvm.java.nio.ByteBuffer.wrap(model.coefficients.astype(">f8").tobytes()).asDoubleBuffer().get(doubles)
        java_class = getattr(
            jvm, f"{self._model_class.__module__}.{self._model_class.__name__}".replace("pyspark", "org.apache.spark")
        )
        vector = jvm.org.apache.spark.ml.linalg.DenseVector(doubles)
        fitted = self._copyValues(self._model_class(java_class(self.uid, vector, model.intercept)))
        fitted._transfer_params_to_java()
        return fitted


class RidgeRegression(_Ridge, shared.HasSolver):
    """Takes the place of LinearRegression(solver="normal"), with the same Params and the same model."""

    _loss, _model_class = "squared", LinearRegressionModel

    def _limits(self) -> dict[str, Any]:
        """The normal solver is exact, whatever maxIter and tol are."""
        return {}

    def _per_reg_param(self, setup: Setup) -> tuple[float, float]:
        """Spark ML penalizes a model of the standardized label, or of its size if it is constant."""
        _, mean, variance = setup.final.moments
        return 1.0, float(1 / (np.sqrt(variance[-1]) or abs(mean[-1] + setup.engine.origin[-1]) or 1))


class RidgeClassifier(_Ridge, shared.HasProbabilityCol, shared.HasRawPredictionCol, shared.HasThreshold):
    """Takes the place of LogisticRegression for two classes, with the same Params and the same model."""

    _loss, _model_class = "logistic", LogisticRegressionModel

    def _per_reg_param(self, setup: Setup) -> tuple[float, float]:
        """Spark ML standardizes by the sample's standard deviation, and sparkridge by the population's."""
        weight = setup.final.moments.weight
        ratio = weight / (weight - setup.engine.tally.squared_weight / weight) if setup.standardize else 1.0
        return ratio**0.5, ratio
