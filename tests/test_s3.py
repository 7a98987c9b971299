"""Data, models and predictions on a real S3 server. `make test-s3` installs it and runs these."""

import json
import os
import sys
import uuid

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import assert_same, cli, coefficients, csv_text, write, write_parquet, write_tree
from pyarrow import fs
from routes import check_route, write_parts
from seaweed import BUCKET, KEY, SECRET, s3_server

import train_linear_regression
from sparkridge import SparkRidgeError, fit, load
from sparkridge.readers import columnar, filesystems, table
from sparkridge.training import setup

pytestmark = pytest.mark.s3


@pytest.fixture(scope="session", autouse=True)
def server(request):
    """It starts before Spark, whose workers inherit its address."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with s3_server(request.config.getoption("--weed")) as environment:
            for name, value in environment.items():
                patch.setenv(name, value)
            yield


@pytest.fixture
def place():
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


def upload(folder, uri):
    store, root = fs.FileSystem.from_uri(uri)
    for path in (path for path in folder.rglob("*") if path.is_file()):
        fs.copy_files(str(path), f"{root}/{path.relative_to(folder)}", destination_filesystem=store)
    return uri


def download(uri):
    store, path = fs.FileSystem.from_uri(uri)
    return store.open_input_file(path)


@pytest.fixture
def on_s3(tmp_path_factory, place):
    def source_of(table, form, cuts):
        write_parts(folder := tmp_path_factory.mktemp("rows"), table, form, cuts)
        uri = upload(folder, f"{place}/{folder.name}")
        return [f"{uri}/part-0.{form}", uri, f"{uri}/part-?.*"][len(cuts)]

    return source_of


def test_the_same_rows_on_threads(on_s3):
    check_route(on_s3, 25)


def test_the_same_rows_on_spark(spark, on_s3, tmp_path, place):
    check_route(on_s3, 4)
    write_tree(tmp_path, {"t": "x,label / 1,2"})
    assert fit(upload(tmp_path, f"{place}/t"), reg_param=1).report["runtime"].startswith("Spark")


def test_large_objects_are_read_in_ranges(tmp_path, problem, place, monkeypatch):
    for module, name in ((table, "SPLIT_BYTES"), (columnar, "SPLIT_BYTES"), (filesystems, "SMALL_BYTES")):
        monkeypatch.setattr(module, name, 4000)
    write(tmp_path / "t.csv", csv_text(*problem))
    write_parquet(tmp_path / "t.parquet", *problem, 50)
    upload(tmp_path, place)
    for name in ("t.csv", "t.parquet"):
        model = fit(f"{place}/{name}")
        assert_same(model, fit(problem))
        assert model.report["runtime"] == "threads"


def test_partitions_and_delta(tmp_path, place):
    years = {"year=1/a b.csv": "x,label / 1,11 / 2,12", "year=2/a.csv": "x,label / 3,23 / 4,24", "_tmp/a": "junk"}
    assert coefficients(fit(upload(write_tree(tmp_path / "hive", years), f"{place}/hive"), reg_param=0)) == {
        "x": 1,
        "year": 10,
    }
    for slope in (-2, 2):
        deltalake.write_deltalake(
            tmp_path / "delta", pa.table({"x": [1, 2], "label": [slope, 2 * slope]}), mode="overwrite"
        )
    assert coefficients(fit(upload(tmp_path / "delta", f"{place}/delta"), reg_param=0)) == {"x": 2}


def test_models_figures_and_predictions(tmp_path, problem, place, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "t.csv", csv_text(*problem))
    data = upload(tmp_path, f"{place}/in")
    cli("fit", data, "--out", f"{place}/model", "--figure", f"{place}/fit.png")
    cli("predict", f"{place}/model", data, "--out", f"{place}/p.csv")
    assert_same(load(f"{place}/model"), fit(problem))
    assert download(f"{place}/fit.png").read(4) == b"\x89PNG" and os.listdir() == ["t.csv"]

    write(tmp_path / "t.csv", csv_text(*problem) + "1,2,$3,4,5,6\n")
    for source, out, message in (
        (tmp_path, "p.csv", "row 302"),
        (data, "in/p.csv", "join the input"),
        (tmp_path, "in", "a folder"),
    ):
        with pytest.raises(SystemExit, match=message):
            cli("predict", f"{place}/model", source, "--out", f"{place}/{out}")
    np.testing.assert_allclose(pd.read_csv(download(f"{place}/p.csv"))["prediction"], fit(problem).predict(problem[0]))


def test_predictions_to_a_folder(tmp_path, parts, problem, place):
    fit(problem).save(tmp_path / "m")
    for _ in range(2):
        cli("predict", tmp_path / "m", parts, "--out", f"{place}/scored/")
    write(parts / "4.csv", csv_text(*problem) + "1,2,$3,4,5,6\n")
    with pytest.raises(SystemExit, match="row 302"):
        cli("predict", tmp_path / "m", parts, "--out", f"{place}/scored/")
    filesystem, folder = fs.FileSystem.from_uri(f"{place}/scored")
    marker, *names = sorted(entry.base_name for entry in filesystem.get_file_info(fs.FileSelector(folder)))
    found = pd.concat(pd.read_parquet(download(f"{place}/scored/{name}")) for name in names)
    np.testing.assert_allclose(found["prediction"], fit(problem).predict(problem[0]))
    assert marker == "_SUCCESS"
    with pytest.raises(SystemExit, match="not an earlier output"):
        cli("predict", tmp_path / "m", parts, "--out", f"{place}/")


def test_what_is_not_there(place, problem):
    with pytest.raises(SparkRidgeError, match="does not exist"):
        fit(f"{place}/absent")
    with pytest.raises(SparkRidgeError, match="no such file"):
        load(f"{place}/absent")
    with pytest.raises(SparkRidgeError, match="cannot write"):
        fit(problem).save(place.replace("//", "//key:wrong@") + "/m")


def test_a_secret_in_a_uri_is_not_kept(tmp_path, place):
    upload(write_tree(tmp_path, {"t": "x,label / 1,2 / 2,4"}), place)
    model = fit(place.replace("//", f"//{KEY}:{SECRET}@") + "?region=us-east-1", reg_param=0)
    assert model.report["data"] == place and coefficients(model) == {"x": 2}


def test_an_object_that_is_replaced_during_a_fit_is_named(tmp_path, place, monkeypatch):
    hold_out = setup.hold_out
    upload(write_tree(tmp_path, {"t": "x,label / 1,2 / 2,4"}), place)
    write_tree(tmp_path, {"t": "x,label / 1,2 / 2,44"})
    monkeypatch.setattr(setup, "hold_out", lambda *arguments: upload(tmp_path, place) and hold_out(*arguments))
    with pytest.raises(SparkRidgeError, match="/t changed while"):
        fit(place, reg_param=0)


def test_the_assignments_outputs(sc, tmp_path, problem, place, monkeypatch):
    data = write_parquet(tmp_path / "t.parquet", *problem)
    monkeypatch.setattr(sys, "argv", ["script", "--train", str(data), "--iterations", "2", "--out", place])
    train_linear_regression.main()
    assert json.loads(download(f"{place}/results.json").read())["data"]["rows"] == 300


def test_a_uri_that_only_hadoop_can_read(spark, tmp_path, monkeypatch):
    """Arrow's key is refused, while Hadoop, which mounts a local folder as the bucket, has the data."""
    write_tree(tmp_path, {"t": "x,label / 1,2 / 2,4"})
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(SparkRidgeError, match="ACCESS_DENIED"):
        fit(f"s3://{BUCKET}/private/t")
    spark.conf.set("fs.s3.impl", "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme")
    spark.conf.set(f"fs.viewfs.mounttable.{BUCKET}.link./private", tmp_path.as_uri())
    assert coefficients(fit(f"s3://{BUCKET}/private/t", reg_param=0)) == {"x": 2}
