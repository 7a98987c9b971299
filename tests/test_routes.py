"""The same rows give the same model, folds, column names and predictions on every route."""

import shutil

import numpy as np
import polars
import pyarrow as pa
import pytest
from helpers import assert_same, csv_text, hadoop_uri, write
from pyspark.sql.pandas.types import from_arrow_schema
from routes import check_route, check_rows, write_parts

from sparkridge import SparkRidgeError, fit
from sparkridge.engines.block_engine import BlockEngine

BY_NAME = {
    "file": lambda folder: next(folder.iterdir()),
    "folder": str,
    "glob": "{}/part-*".format,
    "file URI": lambda folder: folder.as_uri(),
    "Hadoop URI": hadoop_uri,
}
IN_MEMORY = {
    "Arrow": lambda table: table,
    "pandas": lambda table: table.to_pandas(),
    "polars": polars.from_arrow,
}


@pytest.fixture
def on_route(tmp_path_factory):
    def source_of(route, table, form, cuts):
        if route in IN_MEMORY:
            return IN_MEMORY[route](table)
        write_parts(folder := tmp_path_factory.mktemp("rows"), table, form, [] if route == "file" else cuts)
        return BY_NAME[route](folder)

    return lambda route: lambda *rows: source_of(route, *rows)


@pytest.mark.parametrize("name", ["file", "folder", "glob", "file URI", *IN_MEMORY])
def test_on_threads(on_route, name):
    check_route(on_route(name), 8 if name in IN_MEMORY else 25)


@pytest.mark.parametrize("name", BY_NAME)
@pytest.mark.slow
def test_on_spark(spark, on_route, name):
    check_route(on_route(name), 2)


@pytest.mark.parametrize("form", ["txt", "csv.gz", "csv.zst", "zip", "jsonl", "parquet", "orc"])
@pytest.mark.slow
def test_each_kind_of_bytes_through_hadoop(spark, on_route, form):
    if form == "csv.zst" and spark.version < "4.1":
        pytest.skip("this Spark unpacks zstd only with Hadoop's native library")
    check_rows(on_route("Hadoop URI"), 1, 260, form, [0, 30])


def test_a_stream_that_can_be_read_once():
    assert fit(pa.table({"x": [1, 2], "label": [2, 4]}).to_reader(), reg_param=0).coefficients == pytest.approx(2)


@pytest.mark.slow
def test_a_spark_frame(spark):
    def frame(table, *_):
        return spark.createDataFrame(table.to_pylist(), from_arrow_schema(table.schema))

    check_route(frame, 3, same_folds=False)


def test_hadoops_own_compression(spark, tmp_path, problem):
    rows = spark.read.csv(str(write(tmp_path / "t", csv_text(*problem))), header=True)
    rows.write.csv(str(tmp_path / "out"), header=True, compression="snappy")
    for source in (hadoop_uri(tmp_path / "out"), tmp_path / "out"):
        assert_same(fit(source), fit(problem))


@pytest.mark.classic
def test_a_uri_that_leads_nowhere(spark, tmp_path):
    with pytest.raises(SparkRidgeError, match="absent does not exist"):
        fit(hadoop_uri(tmp_path / "absent"))
    with pytest.raises(SparkRidgeError, match='No FileSystem for scheme "nowhere"') as refusal:
        fit("nowhere://user:secret@host/t")
    assert "secret" not in str(refusal.value)
    with pytest.raises(SparkRidgeError, match=r"^the secret in nowhere://host/t holds a /"):
        fit("nowhere://user:abc/def@host/t")


@pytest.mark.parametrize("source", ["Hadoop URI", "DataFrame"])
@pytest.mark.classic
@pytest.mark.slow
def test_a_task_rerun_after_the_cores_changed_reads_the_same_rows(
    spark, tmp_path, problem, monkeypatch, request, source
):
    path, sums, calls = write(tmp_path / "t", csv_text(*problem)), BlockEngine.sums, []
    scratch = spark.sparkContext.parallelize([0], 1).map(lambda _: __import__("os").environ["SPARK_LOCAL_DIRS"]).first()

    def watched(self, *arguments, **keywords):
        calls.append(None)
        if len(calls) == 1:  # Spark plans its splits for this many cores, and the blocks are lost.
            spark.conf.set("spark.sql.files.minPartitionNum", 5)
            (folder,) = type(tmp_path)(scratch).glob("sparkridge-*")
            shutil.rmtree(folder)
        return sums(self, *arguments, **keywords)

    for key, value in (("minPartitionNum", 2), ("openCostInBytes", 1)):
        spark.conf.set(f"spark.sql.files.{key}", value)
        request.addfinalizer(lambda key=key: spark.conf.unset(f"spark.sql.files.{key}"))
    monkeypatch.setattr(BlockEngine, "sums", watched)
    data = hadoop_uri(path) if source == "Hadoop URI" else spark.read.csv(str(path), header=True, inferSchema=True)
    model, expected = fit(data, reg_param=0.1, engine="block"), fit(problem, reg_param=0.1)
    assert_same(model, expected, 1e-8)
    np.testing.assert_allclose(model.predict(hadoop_uri(path)), expected.predict(problem[0]), atol=1e-7)
