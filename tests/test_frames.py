"""Spark DataFrames, on classic Spark and on Connect."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, policies
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as sql
from scipy import sparse

from sparkridge import SparkRidgeError, UnseenLevelWarning, fit


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("squared", {"reg_param": 0, "robust": True, "weight": "w", "quadratic": True}),
        ("squared", {"l1_ratio": 0.5, "group": "w", "offset": "shift", "missing": "mean", "diagnostics": True}),
        ("logistic", {"reg_param": 1, "hash_bits": 20, "tolerance": 1e-7}),
        ("tweedie", {"reg_param": [1, 0.01], "time": "years", "folds": 2}),
    ],
)
@pytest.mark.slow
def test_a_frame_gives_the_model_of_the_threads(spark, loss, options):
    table = policies(loss)
    frame, local = spark.createDataFrame(table).repartition(3), fit(table, loss=loss, **options)
    model = fit(frame, loss=loss, **options)
    assert_same(model, local, 1e-6)
    assert list(model.evaluate(frame).values())[:2] == pytest.approx(list(local.evaluate(table).values())[:2])
    assert model.report["runtime"].startswith("Spark")


def test_predict_is_lazy_and_keeps_the_other_columns(spark):
    model = fit(pd.DataFrame({"x": [1.0, 2, 3], "g": list("aba"), "label": [2, 5, 6]}), reg_param=0, missing="drop")
    doomed = spark.range(1).select(sql.raise_error("ran").cast("double").alias("x"), sql.lit("a").alias("g"))
    assert model.predict(doomed).columns == ["x", "g", "prediction"]
    schema = "x int, g string, extra map<string,long>, `a.b` decimal(30,2)"
    frame = spark.createDataFrame([(4, "b", {"k": 2**62 + 1}, None), (None, "a", None, None)], schema)
    scored = model.predict(frame).collect()
    assert [row[:-1] for row in scored] == [tuple(row) for row in frame.collect()]
    assert [row.prediction for row in scored] == [pytest.approx(9), None]
    with pytest.raises(SparkRidgeError, match="column 'x' holds struct"):
        model.predict(frame.withColumn("x", sql.struct("x")))
    assert model.predict(frame.limit(0)).count() == model.predict(spark.createDataFrame([], schema)).count() == 0


@pytest.mark.slow
def test_predict_on_a_stream(spark, tmp_path):
    model = fit(([[1, 0], [2, 1], [3, 0]], [2, 5, 6]), reg_param=0)
    frame = spark.createDataFrame([(1, [4.0, 1.0]), (2, [0.0, 2.0])], "id int, features array<float>").coalesce(1)
    frame.write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(frame.schema).parquet(str(tmp_path / "in"))
    writer = model.predict(stream).writeStream.option("checkpointLocation", str(tmp_path / "checkpoint"))
    writer.trigger(availableNow=True).start(str(tmp_path / "out")).awaitTermination()
    assert [row.prediction for row in spark.read.parquet(str(tmp_path / "out")).collect()] == pytest.approx([9, 2])
    with pytest.raises(SparkRidgeError, match="streaming DataFrame"):
        fit(stream)


@pytest.mark.parametrize("zone", ["GMT+8", "America/Los_Angeles"])
@pytest.mark.slow
def test_every_kind_of_level_in_any_time_zone(spark, zone, request):
    spark.conf.set("spark.sql.session.timeZone", zone)
    request.addfinalizer(lambda: spark.conf.unset("spark.sql.session.timeZone"))
    cells = {
        "at": "timestamp_seconds(253402214400 - id)",
        "day": "date_add(date'2024-01-01', cast(id as int))",
        "big": "9007199254740992 + id",
        "amount": "cast(id / 4 as decimal(9, 3))",
        "single": "cast(id / 10 as float)",
        "flag": "id = 1",
    }
    columns = [f"if(id = 0, null, {cell}) as {name}" for name, cell in cells.items()]
    frame = spark.range(4, numPartitions=1).selectExpr(*columns, "id * id as label")
    for options in ({}, {"hash_bits": 9}):
        model = fit(frame, reg_param=1e-9, categorical=list(cells), **options)
        assert model.predict(frame).select("prediction").toPandas()["prediction"].tolist() == pytest.approx(
            [0, 1, 4, 9], abs=1e-6
        )
    with warnings.catch_warnings(action="error", category=UnseenLevelWarning):
        last = datetime.datetime(9999, 12, 30, 23, 59, 59, tzinfo=datetime.UTC).isoformat()
        assert fit(frame, reg_param=0, features="at", categorical="at").predict(
            pd.DataFrame({"at": [last]})
        ) == pytest.approx(1)


def test_sparse_and_null_vectors_are_predicted(spark):
    x = sparse.csr_array(([1.0, 2, 3], [0, 2**20 - 1, 5], [0, 1, 2, 3]), shape=(3, 2**20))
    model = fit((x, [1, 2, 4]), reg_param=0.1, missing="drop")
    rows = [(Vectors.sparse(2**20, x[[i]].indices, x[[i]].data),) for i in range(3)] + [(None,)]
    found = [row[0] for row in model.predict(spark.createDataFrame(rows, ["features"])).select("prediction").collect()]
    assert found == [*map(pytest.approx, model.predict(x)), None]
    with pytest.raises(Exception, match="2 features instead of 1048576"):
        model.predict(spark.createDataFrame([(Vectors.dense(np.ones(2)),)], ["features"])).collect()
