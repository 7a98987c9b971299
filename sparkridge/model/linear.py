"""Coefficients, together with everything needed to apply them to new data."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from sparkridge.locations import PathLike
from sparkridge.model import model_file
from sparkridge.model.applying import open_matched
from sparkridge.numerics.block import Block, Vector
from sparkridge.numerics.features import FeatureMap, product_factors
from sparkridge.numerics.losses import LOSSES
from sparkridge.options import Applying
from sparkridge.readers.table import Layout
from sparkridge.runtime.opening import is_spark_object


@dataclass(frozen=True, eq=False)
class Model:
    """Coefficients are in the input's own units: the numeric features, their products, then the hash buckets."""

    coefficients: Vector
    intercept: float
    layout: Layout = field(repr=False)
    feature_map: FeatureMap = field(repr=False)
    unnamed_columns: int | None = field(repr=False)  # How many columns the training data had, if it had no header.
    loss: str = "squared"
    reg_param: float = 0.0
    report: dict[str, Any] = field(default_factory=dict, repr=False)

    def feature_name(self, index: int) -> str:
        inputs = self.layout.width or 0
        numeric = self.feature_map.width(inputs)
        if index >= numeric:
            return f"hash bucket {index - numeric}"
        if index >= inputs:
            return " * ".join(map(self.feature_name, product_factors(index - inputs, inputs)))
        column, offset = self.layout.column_at(index)
        return f"{column.name}[{offset}]" if column.kind == "vector" else column.name

    @property
    def feature_names(self) -> list[str]:
        return [self.feature_name(index) for index in range(len(self.coefficients))]

    def margins(self, block: Block) -> Vector:
        return np.concatenate([piece.x @ self.coefficients for piece in self.feature_map.apply(block)]) + self.intercept

    def predictions(self, block: Block) -> Vector:
        return np.asarray(LOSSES[self.loss].prediction(self.margins(block)))

    def predict(self, data: Any, **reading: Any) -> Any:
        """Predicted labels, or probabilities under logistic loss, in input order.

        A Spark DataFrame comes back with a `prediction` column, an RDD as an RDD, and anything else as an array.
        `reading` takes `missing`, `header`, `separator`, `decimal`, `encoding` and `index_base`, as `fit` does.
        """
        with open_matched(data, self.layout, self.unnamed_columns, Applying(**reading)) as dataset:
            if is_spark_object(data):
                return dataset.with_predictions(self.predictions)  # type: ignore[attr-defined]
            return np.concatenate([np.empty(0), *dataset.stream(partial(map, self.predictions))])

    def save(self, path: PathLike) -> None:
        model_file.write(path, **vars(self))


def load(path: PathLike) -> Model:
    return Model(**model_file.read(path))
