"""Estimators for pyspark.ml pipelines. Each fits with sparkridge and returns Spark's own model class.

So `transform` runs in the JVM, and a saved model loads wherever Spark does.
"""

from sparkridge.ml.stages import RidgeClassifier, RidgeRegression

# Saved pipelines name a stage by its module.
RidgeClassifier.__module__ = RidgeRegression.__module__ = __name__
__all__ = ["RidgeClassifier", "RidgeRegression"]
