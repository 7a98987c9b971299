import os
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import hadoop_uri
from hypothesis import settings

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1"  # Short-lived JVMs never earn back the optimizing compiler.
os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--reference-data", type=Path, help="folder of public reference data (NIST, reviews, tables)")
    parser.addoption("--weed", type=Path, help="SeaweedFS's program, for the tests marked s3")


@pytest.fixture(scope="session")
def reference(request):
    folder = request.config.getoption("--reference-data")
    if not (folder and folder.is_dir()):
        pytest.skip("the public reference data is absent; pass --reference-data=FOLDER")
    return folder.resolve()


@pytest.fixture(scope="session")
def _session():
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[*]").config("spark.log.level", "OFF")
    settings = {"ui.enabled": "false", "ui.showConsoleProgress": "false", "sql.shuffle.partitions": "2"}
    settings["hadoop.fs.viewfs.mounttable.lake.link./root"] = "file:///"
    session = builder.config(map={f"spark.{key}": value for key, value in settings.items()}).getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def spark(_session):
    yield _session
    _session.catalog.clearCache()
    for rdd in _session.sparkContext._jsc.getPersistentRDDs().values():  # Later tests check that nothing is cached.
        rdd.unpersist(True)


@pytest.fixture
def sc(spark):
    return spark.sparkContext


def pytest_collection_modifyitems(items):
    """An active session sends every fit to Spark, so the tests of the thread runtime go first."""
    items.sort(key=lambda item: "_session" in item.fixturenames or "Hadoop URI" in item.name)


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
