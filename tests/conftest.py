import os
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import csv_text, hadoop_uri, write
from hypothesis import settings
from servers import connect_server

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1"  # Short-lived JVMs never earn back the optimizing compiler.
os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--reference-data", type=Path, help="folder of public reference data (NIST, reviews, tables)")
    parser.addoption("--connect", type=Path, help="test on Spark Connect, served from this bin folder's pyspark")
    parser.addoption("--weed", type=Path, help="SeaweedFS's program, for the tests marked s3")


@pytest.fixture(scope="session")
def reference(request):
    folder = request.config.getoption("--reference-data")
    if not (folder and folder.is_dir()):
        pytest.skip("the public reference data is absent; pass --reference-data=FOLDER")
    return folder.resolve()


@pytest.fixture(scope="session")
def server(request, tmp_path_factory):
    """A Connect server's URL, and its cluster's folder."""
    with connect_server(request.config.getoption("--connect"), folder := tmp_path_factory.mktemp("cluster")) as url:
        yield url, folder


@pytest.fixture(scope="session")
def _session(request):
    from pyspark.sql import SparkSession

    builder, settings = SparkSession.builder, {"sql.shuffle.partitions": "2"}
    if request.config.getoption("--connect"):
        builder = builder.remote(request.getfixturevalue("server")[0])
    else:
        builder = builder.master("local[*]")
        settings |= {"log.level": "OFF", "ui.enabled": "false", "ui.showConsoleProgress": "false"}
        settings["hadoop.fs.viewfs.mounttable.lake.link./root"] = "file:///"
    session = builder.config(map={f"spark.{key}": value for key, value in settings.items()}).getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def spark(_session, request, monkeypatch):
    monkeypatch.setattr("sparkridge.runtime.spark_blocks.DRIVER_BYTES", 0)  # Or small data would test no executor.
    if is_connect := request.config.getoption("--connect"):  # The server is on this machine, so it sees the paths.
        monkeypatch.setattr("sparkridge.runtime.opening._Opener.wants_spark", lambda *_: True)
    yield _session
    _session.catalog.clearCache()
    for rdd in [] if is_connect else _session.sparkContext._jsc.getPersistentRDDs().values():
        rdd.unpersist(True)  # Later tests check that nothing is cached.


@pytest.fixture
def sc(spark):
    return spark.sparkContext


def pytest_ignore_collect(collection_path, config):
    needs_a_jvm = collection_path.stem in ("test_linear_regression", "test_script", "test_ml", "test_docs")
    return True if needs_a_jvm and config.getoption("--connect") else None


def pytest_collection_modifyitems(items, config):
    """An active session sends every fit to Spark, so the tests of the thread runtime go first."""
    items.sort(key=lambda item: "_session" in item.fixturenames or "Hadoop URI" in item.name)
    if config.getoption("--connect"):
        wanted = [item for item in items if "spark" in item.fixturenames or item.get_closest_marker("connect")]
        items[:] = [item for item in wanted if "sc" not in item.fixturenames and "hadoop" not in item.name.lower()]


@pytest.fixture(params=["path", "file URI", "Hadoop URI"])
def route(request):
    """From a local path to the name that it is read by."""
    if request.param == "Hadoop URI":
        request.getfixturevalue("spark")
    return {"path": str, "file URI": "file:{}".format, "Hadoop URI": hadoop_uri}[request.param]


@pytest.fixture
def problem():
    random = np.random.default_rng(0)
    x = random.standard_normal((300, 5)) * [1, 2, 0.5, 1, 3] + [0, 1, -1, 2, 0]
    return x, x @ [1, -2, 0.5, 0, 1] + 3 + random.standard_normal(300)


@pytest.fixture
def parts(tmp_path, problem):
    (tmp_path / "parts").mkdir()
    for i in range(4):
        write(tmp_path / f"parts/{i}.csv", csv_text(*(values[75 * i : 75 * i + 75] for values in problem)))
    return tmp_path / "parts"
