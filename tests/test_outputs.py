"""Where outputs go, what they hold, and that saved models keep opening."""

import datetime
import gzip
import json
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import FORMAT_1, cli, hadoop_uri, write, write_tree

import sparkridge
from sparkridge import SparkRidgeError, fit, load
from sparkridge.readers import text
from sparkridge.runtime import classic, threads


@pytest.fixture
def model():
    return fit(pd.DataFrame({"x": [1, 2], "label": [2, 4]}), reg_param=0)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("name", ["~/a b/m", "file://{}/a b/m", "file:{}/a%20b/m"])
def test_a_uri_or_a_home_as_output(model, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    model.save(name.format(tmp_path))
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")] == ["a b", "a b/m"]
    assert load(name.format(tmp_path)).coefficients == model.coefficients


@pytest.mark.parametrize(
    ("name", "message"), [("results/", "names a folder"), ("hdfs:///m", "outputs go to"), ("", "empty")]
)
def test_an_output_that_cannot_be_a_file_is_refused(model, saved, tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    data = write(tmp_path / "t", "x\n1\n")
    with pytest.raises(SparkRidgeError, match=message):
        model.save(name)
    for command in (["fit", data], ["predict", saved, data])[: 1 if name.endswith("/") else 2]:
        with pytest.raises(SystemExit, match=message):
            cli(*command, "--out", name)
    assert set(tmp_path.iterdir()) == {saved, data}


def test_no_spelling_of_an_input_lets_an_output_land_on_it(saved, tmp_path):
    data = write_tree(tmp_path / "in", {"a/t.csv": "x / 1"}) / "a/t.csv"
    for source, out in (
        (f"file:{data}", data),
        (data, data.as_uri()),
        (data.with_name("{t,u}.csv"), data),
        (f"{tmp_path}/in/*", data.with_name("p.csv")),
    ):
        with pytest.raises(SystemExit, match="overwrite or join"):
            cli("predict", saved, source, "--out", out)


def test_columns_carried_from_text_get_the_type_that_all_their_cells_have(saved, tmp_path):
    late = {"whole": "9007199254740993", "real": "2,5", "zip": "01234", "code": "A1", "on": "FALSE", "gaps": "NA"}
    text = f"x;{';'.join(late)}\n" + "1;1;1;1;1;true;1\n" * 300 + f"1;{';'.join(late.values())}\n"
    cli("predict", saved, write(tmp_path / "t", text), "--keep", "x", *late, "--out", tmp_path / "p.parquet")
    written = pq.read_table(tmp_path / "p.parquet").drop_columns("prediction")
    assert list(written.to_pylist()[-1].values()) == [1, 9007199254740993, 2.5, "01234", "A1", False, None]
    assert [str(kind) for kind in written.schema.types] == [
        "int64",
        "int64",
        "double",
        "string",
        "string",
        "bool",
        "int64",
    ]


def test_parts_of_different_types_are_carried_as_one(saved, tmp_path):
    (tmp_path / "in").mkdir()
    for i, ids in enumerate([pa.nulls(1), pa.array([1], pa.int8()), pa.array([2.5])]):
        pq.write_table(pa.table({"x": [1], "id": ids}), tmp_path / f"in/{i}")
    cli("predict", saved, tmp_path / "in", "--keep", "id", "--out", tmp_path / "p.parquet")
    assert pq.read_table(tmp_path / "p.parquet")["id"].to_pylist() == [None, 1, 2.5]


@pytest.mark.classic
def test_spark_reads_carried_columns_back_as_they_were(spark, saved, tmp_path):
    rows = spark.sql("select 1 x, timestamp'9999-12-31 23:59:59.123456' end, date'0001-01-01' day, 1.10 price")
    for kind in ("datetime", "int96"):  # As Spark 4 does unasked.
        for way in ("Write", "Read"):
            spark.conf.set(f"spark.sql.parquet.{kind}RebaseModeIn{way}", "CORRECTED")
    rows.write.parquet(str(tmp_path / "spark"))
    for source in (tmp_path / "spark", hadoop_uri(tmp_path / "spark")):
        cli("predict", saved, source, "--keep", "*", "--out", tmp_path / "p.parquet")
        back = spark.read.parquet(str(tmp_path / "p.parquet")).drop("prediction")
        assert back.dtypes == rows.dtypes and back.exceptAll(rows).isEmpty()
    pd.DataFrame({"x": [1], "at": pd.to_datetime(["2024-01-05 12:00"]).as_unit("ns")}).to_parquet(tmp_path / "pandas")
    cli("predict", saved, tmp_path / "pandas", "--keep", "at", "--out", tmp_path / "p.parquet")
    assert spark.read.parquet(str(tmp_path / "p.parquet")).first().at == datetime.datetime(2024, 1, 5, 12)


def test_no_flipped_bit_loads_another_model(saved, model):
    whole, refused = saved.read_bytes(), 0
    for bit in range(0, 8 * len(whole), 3):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            loaded = load(write(saved, bytes(damaged)))
        except SparkRidgeError as error:
            refused += "damaged" in str(error)
        else:
            assert (loaded.coefficients, loaded.report) == (model.coefficients, model.report)
    assert refused > 2 * len(whole)


def test_repeated_flags_add_up(tmp_path, capsys):
    data = write(tmp_path / "t", "a,b,c,x,y,label\n" + "1,2,u,3,1,4\n2,1,v,1,7,5\n" * 3)
    flags = "--categorical a --categorical --categorical b --features x --features c --reg-param 1 --reg-param 2"
    cli("fit", data, *flags.split(), "--json", "--out", tmp_path / "model")
    report = json.loads(capsys.readouterr().out)
    assert (report["categorical"], report["features"]) == (["c", "a", "b"], ["x"])
    assert report["selection"]["reg_params"] == [2, 1]


@pytest.mark.parametrize("name", ["categorical", "drop", "features", "label", "weight"])
def test_true_is_not_a_column(problem, name):
    with pytest.raises(SparkRidgeError, match=f"{name} takes a column's name or position, not True"):
        fit(problem, **{name: True})


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli("--version")
    assert capsys.readouterr().out == f"sparkridge {sparkridge.__version__}\n"


@pytest.mark.parametrize(("name", "recorded"), json.loads((FORMAT_1 / "expected.json").read_text()).items())
def test_models_of_format_1_give_their_recorded_predictions(name, recorded):
    model = load(FORMAT_1 / name)
    np.testing.assert_allclose(model.predict(FORMAT_1 / recorded["data"]), recorded["predictions"], rtol=1e-12)
    assert (model.intercept, model.reg_param, len(model.coefficients)) == tuple(
        recorded[key] for key in ("intercept", "reg_param", "coefficients")
    )


def gzipped_rows(path, count):
    return write(path, gzip.compress(b"x,id\n" + b"".join(b"%d,%032d\n" % (i, i) for i in range(count)), 1))


def test_predictions_from_a_compressed_file_are_streamed(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "PIECE_BYTES", 2**16)
    monkeypatch.setattr(text, "LOOK_AHEAD", 2**10)
    monkeypatch.setattr(threads, "STREAM_BYTES", 2**16)
    data = gzipped_rows(tmp_path / "t.gz", 300_000)
    tracemalloc.start()
    cli("predict", saved, data, "--keep", "id", "--out", tmp_path / "p.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "p.csv").stat().st_size / 3
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv")["prediction"], 2 * np.arange(300_000), atol=1e-6)


def test_spark_hands_a_compressed_files_predictions_over_in_bounded_parts(sc, model, tmp_path, monkeypatch):
    monkeypatch.setattr(classic, "STREAM_BYTES", 3000)
    for i, count in enumerate([500, 2000, 100, 900]):
        gzipped_rows(tmp_path / f"{i}.gz", count)
    expected = np.concatenate([2 * np.arange(count) for count in (500, 2000, 100, 900)])
    np.testing.assert_allclose(model.predict(tmp_path), expected, atol=1e-9)
    write(tmp_path / "4.gz", gzip.compress(b"x,id\n$5,1\n"))
    with pytest.raises(SparkRidgeError, match=r"4.gz, row 2"):
        model.predict(tmp_path)
    assert not sc._jsc.getPersistentRDDs()
