import os
import pickle
import shutil
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_model, assert_same, cli, csv_text, libsvm_text, ridge, run_python, write, write_parquet
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors

from sparkridge import SparkRidgeError, fit, load
from sparkridge.engines.block_engine import BlockEngine
from sparkridge.options import Options
from sparkridge.readers.roles import assign_roles
from sparkridge.runtime import classic, cluster
from sparkridge.runtime.opening import open_dataset


@pytest.fixture
def table(problem):
    return pd.DataFrame(problem[0], columns=["a", "b.x", "c", "d", "e"]).assign(label=problem[1])


@pytest.fixture
def leftovers(sc):
    """Lists our block folders, cached RDDs and broadcast files."""
    folder = Path(sc.parallelize([0], 1).map(lambda _: os.environ["SPARK_LOCAL_DIRS"]).first())

    def find():
        broadcasts = list(Path(sc._temp_dir).iterdir())
        return {*folder.glob("sparkridge-*"), *sc._jsc.getPersistentRDDs(), *broadcasts}

    before = find()
    return lambda: list(find() - before)


def test_files_and_uris_give_the_threads_model_and_folds(spark, tmp_path, problem):
    (x, t), local = problem, fit(problem)
    for name in ("csv", "svm", "parquet"):
        (tmp_path / name).mkdir()
    for i, rows in enumerate([slice(0, 40), slice(40, 230), slice(230, 300)]):
        write(tmp_path / f"csv/part-{i}", "A title\n" + csv_text(x[rows], t[rows]) + "\n")
        write(tmp_path / f"svm/part-{i}", libsvm_text(x[rows], t[rows]))
        write_parquet(tmp_path / f"parquet/part-{i}", x[rows], t[rows])
    for source in (f"{scheme}{tmp_path}/{name}" for name in ("csv", "svm", "parquet") for scheme in ("", "file://")):
        model = fit(source)
        assert_same(model, local)
        assert model.report["validation"] == pytest.approx(local.report["validation"], rel=1e-11)
        assert model.report["runtime"].startswith("Spark")
        np.testing.assert_allclose(model.predict(source), local.predict(x))


def test_sparks_own_csv_output(spark, tmp_path, table, problem):
    spark.createDataFrame(table).repartition(3).write.csv(str(tmp_path / "out"), header=True, compression="gzip")
    assert_same(fit(tmp_path / "out", reg_param=0.1), fit(problem, reg_param=0.1))


@pytest.mark.parametrize("engine", ["summary", "block"])
@pytest.mark.classic
@pytest.mark.slow
def test_frames_and_rdds(spark, table, problem, engine):
    from pyspark.mllib.regression import LabeledPoint

    x, t = problem[0] * (problem[0] > 0.5), problem[1]
    plain = spark.createDataFrame(table.assign(**dict(zip(table, x.T, strict=False)))).repartition(3).cache()
    # The assembler stores each row as dense or sparse, whichever is smaller.
    vectors = VectorAssembler(inputCols=list("abcde"), outputCol="features").transform(plain.toDF(*"abcde", "label"))
    rdd = spark.sparkContext.parallelize([LabeledPoint(*row) for row in zip(t, x, strict=True)], 3)
    w, b = ridge(x, t, 0.1)
    for data in (plain, vectors, rdd):
        model = fit(data, reg_param=0.1, standardize=False, engine=engine)
        assert_model(model, w, b, 1e-7)
        predictions = model.predict(data)
        if data is rdd:
            np.testing.assert_allclose(predictions.collect(), x @ w + b, atol=1e-6)
        else:
            rows = np.array([[*row[:5], row.prediction] for row in predictions.collect()])
            np.testing.assert_allclose(rows[:, 5], rows[:, :5] @ w + b, atol=1e-6)
            assert len(rows) == len(x)
    assert plain.is_cached
    plain.unpersist()


def test_empty_partitions_and_bad_cells_in_a_frame(spark):
    frame = spark.createDataFrame([(1.0, 3.0), (2.0, 5.0)], "a double, label double")
    assert_model(fit(frame.repartition(8), reg_param=0), [2], 1)
    with pytest.raises(SparkRidgeError, match="no rows"):
        fit(frame.limit(0))
    with pytest.raises(SparkRidgeError, match="row 3, column 'a' is missing"):
        fit(frame.union(spark.createDataFrame([(None, 1.0)], frame.schema)).coalesce(1))


def test_a_null_vector_is_named_or_dropped(spark):
    rows = [(Vectors.dense([1.0]), 3.0), (Vectors.dense([2.0]), 5.0), (None, 0.0)]
    frame = spark.createDataFrame(rows, ["features", "label"]).coalesce(1)
    with pytest.raises(SparkRidgeError, match="row 3, column 'features"):
        fit(frame)
    assert_model(fit(frame, reg_param=0, missing="drop"), [2], 1)


def test_a_null_among_sparse_vectors_is_filled_in_whole(spark, problem):
    x, t = problem[0][:20], problem[1][:20]
    vectors = [None, Vectors.dense(x[1]), *(Vectors.sparse(5, range(5), row) for row in x[2:])]
    frame = spark.createDataFrame(list(zip(vectors, t.tolist(), strict=True)), ["features", "label"])
    x[0] = x[1:].mean(axis=0)
    assert_model(fit(frame, reg_param=0.1, missing="mean"), *ridge(x, t, 0.1, standardize=True))


def test_small_blocks_come_to_the_driver(spark, table, problem, monkeypatch):
    jobs, gathered = [], cluster.Parts.gathered
    monkeypatch.setattr(cluster.Parts, "gathered", lambda *arguments: jobs.append(None) or gathered(*arguments))
    monkeypatch.setattr("sparkridge.runtime.spark_blocks.DRIVER_BYTES", 2**17)
    model = fit(spark.createDataFrame(table).repartition(3), reg_param=0.1, engine="block")
    assert_model(model, *ridge(*problem, 0.1, standardize=True), 1e-8)
    assert len(jobs) == 2 < model.report["passes"]


@pytest.mark.parametrize("options", [{"reg_param": [0.1, 0.001]}, {"reg_param": 0.1, "solver": "divide"}])
@pytest.mark.slow
def test_the_driver_and_the_executors_agree(spark, table, monkeypatch, options):
    table = table.assign(label=1.0 * (table.label > table.label.median()), kind=list("xyz") * 100)
    frame = spark.createDataFrame(table).repartition(3).cache()
    on_executors = fit(frame, loss="logistic", **options)
    monkeypatch.setattr("sparkridge.runtime.spark_blocks.DRIVER_BYTES", 2**26)
    on_driver = fit(frame, loss="logistic", **options)
    assert_same(on_driver, on_executors, 1e-7)
    assert on_driver.report["partitions"] == on_executors.report["partitions"]


def test_large_results_are_never_collected_whole(sc, problem, monkeypatch):
    def task(blocks):
        return np.arange(2.0**21) * sum(map(len, blocks))

    def watched(self, *arguments, **keywords):
        found = collect(self, *arguments, **keywords)
        sizes.extend(len(pickle.dumps(one)) for one in found)
        return found

    sizes, collect = [], classic.RddParts.collect
    monkeypatch.setattr(classic.RddParts, "collect", watched)
    with open_dataset(sc.parallelize(list(zip(*problem, strict=True)), 2), Options()) as opened:
        total = opened.read_as(assign_roles(opened.table, Options())).aggregate(
            task, result_bytes=cluster.COLLECT_BYTES
        )
    np.testing.assert_array_equal(total, np.arange(2.0**21) * 300)
    assert cluster.PIECE_BYTES < max(sizes) < 1.1 * cluster.PIECE_BYTES


def test_the_command_gives_the_same_model_and_predictions_on_spark(sc, tmp_path, problem):
    data = write(tmp_path / "t.csv", csv_text(*problem))
    cli("fit", data, "--quadratic", "--out", tmp_path / "model", "--master", "local[*]", "--figure", tmp_path / "f.png")
    cli("predict", tmp_path / "model", data, "--out", tmp_path / "p.csv")
    local = fit(problem, quadratic=True)
    assert_same(load(tmp_path / "model"), local)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv")["prediction"], local.predict(problem[0]))


def test_large_results_merge_on_the_executors(sc, problem):
    def task(blocks):
        return {"rows": sum(map(len, blocks)), "merged by": []}

    def merge(left, right):
        return {
            "rows": left["rows"] + right["rows"],
            "merged by": [*left["merged by"], *right["merged by"], os.getpid()],
        }

    with open_dataset(sc.parallelize(list(zip(*problem, strict=True)), 12), Options()) as opened:
        dataset = opened.read_as(assign_roles(opened.table, Options()))
        small, large = (dataset.aggregate(task, merge, size) for size in (100, cluster.COLLECT_BYTES))
    assert small["rows"] == large["rows"] == 300
    assert small["merged by"].count(os.getpid()) == 11 and large["merged by"].count(os.getpid()) <= 3


def on_third_pass(monkeypatch, action):
    calls, sums = [], BlockEngine.sums

    def watched(self, *arguments, **keywords):
        calls.append(None)
        if len(calls) == 3:
            action()
        return sums(self, *arguments, **keywords)

    monkeypatch.setattr(BlockEngine, "sums", watched)


def test_deleted_blocks_are_rebuilt_and_nothing_remains(spark, table, problem, leftovers, monkeypatch):
    expected, deleted = fit(problem, reg_param=0.1), []

    def delete():
        deleted.extend(path for path in leftovers() if isinstance(path, Path) and path.is_dir())
        shutil.rmtree(deleted[0])

    on_third_pass(monkeypatch, delete)
    monkeypatch.setattr(classic, "BROADCAST_BYTES", 0)
    assert_same(fit(spark.createDataFrame(table), reg_param=0.1, engine="block"), expected, 1e-8)
    assert deleted and not leftovers()


def test_nothing_remains_after_an_error(sc, problem, leftovers):
    problem[0][-1, 0] = np.nan
    with pytest.raises(SparkRidgeError, match="partition 1, row 150"):
        fit(sc.parallelize(list(zip(*problem, strict=True)), 2), engine="block")
    assert not leftovers()


@pytest.mark.slow
def test_ctrl_c_cancels_the_job_and_nothing_remains(sc, problem, leftovers):
    def stalling(index, rows):
        time.sleep(60 * index)
        return rows

    def interrupt_once_blocks_exist():
        while not any(isinstance(path, Path) and path.is_dir() for path in leftovers()):
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell ignores it.
    threading.Thread(target=interrupt_once_blocks_exist, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        fit(sc.parallelize(list(zip(*problem, strict=True)), 2).mapPartitionsWithIndex(stalling), engine="block")
    assert not leftovers() and not sc.statusTracker().getActiveJobsIds()


def test_fit_never_unpickles_a_file(sc, tmp_path):
    sc.parallelize([([1.0], 2.0)], 1).saveAsPickleFile(str(tmp_path / "pickles"))
    with pytest.raises(SparkRidgeError, match="holds pickles"):
        fit(tmp_path / "pickles")


@pytest.mark.slow
def test_a_stopped_context_is_not_an_active_session(parts):
    code = f"""if True:
        import pyspark.sql, sparkridge
        pyspark.sql.SparkSession.builder.master("local[1]").getOrCreate().sparkContext.stop()
        print([sparkridge.fit("{parts}", reg_param=1, master=one).report["runtime"] for one in ("", "local[2]", "")])
    """
    assert run_python("-c", code).stdout == "['threads', 'Spark (local[2])', 'threads']\n"
