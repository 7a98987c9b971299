"""The stages, which have every Param of the Spark ML classes that they replace."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from pyspark.ml import Estimator
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.param import Param
from pyspark.ml.regression import LinearRegression
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable

from sparkridge.errors import require
from sparkridge.ml.models import LinearRegressionModel, LogisticRegressionModel, spark_model
from sparkridge.options import Options
from sparkridge.runtime.session import require_jvm
from sparkridge.training.fitting import fit_each
from sparkridge.training.setup import Setup

NORMAL_SOLVER_WIDTH = 4096  # Past it, Spark's solver "auto" means "l-bfgs".
_DEFAULTS = {
    "featuresCol": "features",
    "labelCol": "label",
    "predictionCol": "prediction",
    "regParam": 0.0,
    "elasticNetParam": 0.0,
    "fitIntercept": True,
    "standardization": True,
    "maxIter": 100,
    "tol": 1e-6,
    "aggregationDepth": 2,  # These two tune Spark's own passes, and have no say in the model.
    "maxBlockSizeInMB": 0.0,
}


class _Ridge(Estimator[Any], DefaultParamsReadable[Any], DefaultParamsWritable):
    _loss: ClassVar[str]
    _model_class: ClassVar[Any]
    _defaults: ClassVar[dict[str, Any]]
    _honoured: ClassVar[dict[str, tuple[Any, ...]]]  # The values that a Param may have. None means unset.

    def __init_subclass__(cls, replaces: Any = None) -> None:
        for name in dir(replaces):
            if isinstance(param := getattr(replaces, name, None), Param):
                setattr(cls, name, param)

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(**_DEFAULTS, **self._defaults)
        self.setParams(**params)

    def setParams(self, **params: Any) -> Any:
        unknown = [name for name in params if not self.hasParam(name)]
        require(not unknown, f"{type(self).__name__} has no Param {', '.join(unknown)}")
        return self._set(**{name: value for name, value in params.items() if value is not None})

    def __getattr__(self, name: str) -> Any:
        """Spark's getters and setters, such as setRegParam, for every Param."""
        param = name[3:4].lower() + name[4:]
        if name[:3] not in ("get", "set") or not isinstance(getattr(type(self), param, None), Param):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return partial(self.getOrDefault, param) if name[0] == "g" else lambda value: self.setParams(**{param: value})

    def _value(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None

    def _limits(self) -> dict[str, Any]:
        return {"iterations": max(self.getMaxIter(), 1), "tolerance": max(self.getTol(), 1e-14)}

    def _per_reg_param(self, setup: Setup) -> tuple[float, float]:
        """The weights that a regParam of 1 gives our L1 and our L2 penalty."""
        raise NotImplementedError

    def _penalties(self, reg_params: list[float], setup: Setup) -> tuple[list[float], float]:
        require(not setup.engine.layout.classes, f"column {self.getLabelCol()!r} must hold the labels 0 and 1")
        share, (for_l1, for_l2) = self.getElasticNetParam(), self._per_reg_param(setup)
        total = share * for_l1 + (1 - share) * for_l2
        return [total * value for value in reg_params], share * for_l1 / total

    def _fit(self, dataset: Any) -> Any:
        return self._fit_together(dataset, [self])[0]

    def fitMultiple(self, dataset: Any, paramMaps: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Maps that differ only in regParam share their passes over the data."""
        groups: dict[str, dict[int, _Ridge]] = defaultdict(dict)
        for index, params in enumerate(paramMaps):
            stage = self.copy(params)
            groups[repr([stage._value(one.name) for one in stage.params if one.name != "regParam"])][index] = stage
        models: list[tuple[int, Any]] = []
        for stages in groups.values():
            models += zip(stages, self._fit_together(dataset, list(stages.values())), strict=True)
        return iter(models)  # Threads may share a list's iterator, as CrossValidator's do.

    def _fit_together(self, dataset: Any, stages: list["_Ridge"]) -> list[Any]:
        require_jvm(f"{type(self).__name__} needs", "sparkridge.fit", dataset)
        first, reg_params = stages[0], [stage.getRegParam() for stage in stages]
        for name, values in self._honoured.items():
            value = first._value(name)
            is_honoured = (value.lower() if isinstance(value, str) else None if value is None else True) in values
            require(is_honoured, f"{type(self).__name__} can't honour {name}={value!r:.60}; use Spark ML's own class")
        require(0 <= first.getElasticNetParam() <= 1, "elasticNetParam must be from 0 to 1")
        require(min(reg_params) >= 0, "regParam must be at least 0")
        label = first.getLabelCol()
        sources = {"featuresCol": first.getFeaturesCol(), label: label, "weightCol": first._value("weightCol")}
        options = Options(
            label=label,
            reg_param=min(reg_params),
            intercept=first.getFitIntercept(),
            standardize=first.getStandardization(),
            loss=self._loss,
            l1_ratio=first.getElasticNetParam(),
            weight="weightCol" if sources["weightCol"] else None,
            progress=False,
            **first._limits(),
        )
        columns = dataset.select([dataset[source].alias(name) for name, source in sources.items() if source])
        models = fit_each(columns, options, partial(first._penalties, reg_params))
        return [
            spark_model(self._model_class, stage, dataset, model) for stage, model in zip(stages, models, strict=True)
        ]


def _bessel(setup: Setup) -> float:
    """The sample's variance over the population's, which sparkridge standardizes by."""
    weight = setup.final.moments.weight
    return weight / (weight - setup.engine.tally.squared_weight / weight or weight)


class RidgeRegression(_Ridge, replaces=LinearRegression):
    """Takes the place of LinearRegression, with the same Params and the same model."""

    _loss, _model_class = "squared", LinearRegressionModel
    _defaults: ClassVar = {"solver": "auto", "loss": "squaredError", "epsilon": 1.35}
    _honoured: ClassVar = {"loss": ("squarederror",), "solver": ("auto", "normal", "l-bfgs")}

    def _limits(self) -> dict[str, Any]:
        """It is exact, whatever maxIter and tol are."""
        return {}

    def _per_reg_param(self, setup: Setup) -> tuple[float, float]:
        """Spark ML penalizes a model of the standardized label, or of its size if it is constant."""
        (_, mean, variance), is_wide = setup.final.moments, len(setup.engine.active) > NORMAL_SOLVER_WIDTH
        of_label = _bessel(setup) if self.getSolver() == "l-bfgs" or (self.getSolver() == "auto" and is_wide) else 1.0
        of_features = of_label if setup.standardize else 1.0
        spread = np.sqrt(variance[-1] * of_label) or abs(mean[-1] + setup.engine.origin[-1]) or 1
        return of_features**0.5, float(of_features / spread)


class RidgeClassifier(_Ridge, replaces=LogisticRegression):
    """Takes the place of LogisticRegression for two classes, with the same Params and the same model."""

    _loss, _model_class = "logistic", LogisticRegressionModel
    _defaults: ClassVar = {
        "family": "auto",
        "threshold": 0.5,
        "probabilityCol": "probability",
        "rawPredictionCol": "rawPrediction",
    }
    _honoured: ClassVar = {"family": ("auto", "binomial")} | {
        f"{side}BoundsOn{terms}": (None,) for side in ("lower", "upper") for terms in ("Coefficients", "Intercepts")
    }

    def setParams(self, **params: Any) -> Any:
        """As in Spark, either of threshold and thresholds clears the other."""
        for name, other in (("threshold", "thresholds"), ("thresholds", "threshold")):
            if params.get(name) is not None and params.get(other) is None:
                self.clear(self.getParam(other))
        is_pair = params.get("thresholds") is None or len(params["thresholds"]) == 2
        require(is_pair, "thresholds must have a value for each of the two classes")
        return super().setParams(**params)

    def getThreshold(self) -> float:
        negative, positive = self.getThresholds()
        return float(positive / (negative + positive) if self.isSet("thresholds") else positive)

    def getThresholds(self) -> list[float]:
        return list(self._value("thresholds") or [1 - self._value("threshold"), self._value("threshold")])

    def _per_reg_param(self, setup: Setup) -> tuple[float, float]:
        ratio = _bessel(setup) if setup.standardize else 1.0
        return ratio**0.5, ratio
