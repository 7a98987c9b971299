"""Whole-process peers, for spark-submit: an empty Python job, or Spark ML from Parquet to a printed model."""

import json
import sys

if not sys.argv[1:]:
    from pyspark import SparkContext

    SparkContext().parallelize(range(2)).map(abs).count()
else:
    from pyspark.ml.regression import LinearRegression
    from pyspark.sql import SparkSession

    rows = SparkSession.builder.getOrCreate().read.parquet(sys.argv[1])
    stage = LinearRegression(regParam=float(sys.argv[2]), solver="normal")
    model = stage.fit(rows)
    print(json.dumps({"coefficients": model.coefficients.toArray().tolist(), "intercept": model.intercept}))
