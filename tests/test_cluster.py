"""A standalone master and two workers on loopback. The executors have the dependencies, but not this project."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyspark
import pytest
from helpers import ROOT, assert_same, cost_grad, csv_text, ridge, run, write

from sparkridge import fit, load

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(sys.platform != "linux", reason="executors are found in /proc")]


def wait_for(text, log):
    deadline = time.monotonic() + 90
    while text not in log.read_text():
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.2)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, processes = tmp_path_factory.mktemp("cluster"), []
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, home = f"spark://127.0.0.1:{port}", Path(pyspark.__file__).parent
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"SPARK_HOME": str(home), "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}

    def start(name, role, *arguments):
        (folder / name).mkdir()
        command = [
            home / "bin/spark-class",
            f"org.apache.spark.deploy.{role}",
            "--host",
            "127.0.0.1",
            "--webui-port",
            "0",
        ]
        with (folder / f"{name}.log").open("w") as log:
            own = environment | {"SPARK_LOCAL_DIRS": str(folder / name)}
            processes.append(subprocess.Popen([*command, *arguments], stdout=log, stderr=log, env=own, cwd=folder))

    try:
        start("master", "master.Master", "--port", str(port))
        wait_for("ALIVE", folder / "master.log")
        for name in ("one", "two"):
            start(name, "worker.Worker", "--cores", "1", "--memory", "1g", "--work-dir", folder / name / "work", url)
        for name in ("one", "two"):
            wait_for("Successfully registered", folder / f"{name}.log")
        yield url, folder
    finally:
        for process in reversed(processes):
            process.terminate()
        for process in processes:
            process.wait()


@pytest.fixture
def submit(cluster, tmp_path):
    def call(script, *arguments):
        settings = [
            "driver.host=127.0.0.1",
            "ui.enabled=false",
            "cores.max=2",
            "scheduler.minRegisteredResourcesRatio=1",
        ]
        options = [word for setting in settings for word in ("--conf", f"spark.{setting}")]
        done = run("spark-submit", "--master", cluster[0], *options, ROOT / script, *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    return call


@pytest.fixture
def groups(tmp_path, problem):
    (tmp_path / "parts").mkdir()
    for i in range(4):
        write(tmp_path / f"parts/{i}.csv", csv_text(*(values[75 * i : 75 * i + 75] for values in problem)))
    return tmp_path / "parts"


def test_the_assignment_script(submit, parts, problem, tmp_path):
    submit("train_linear_regression.py", "--train", "parts", "--steps", 0.05, "--iterations", 5)
    results, w = json.loads((tmp_path / "results/results.json").read_text()), np.zeros(5)
    np.testing.assert_allclose(results["closed_form"]["w"], ridge(*problem, 0.001, intercept=False)[0], rtol=1e-9)
    for found in results["methods"]["gd"]["history"]:
        cost, gradient = cost_grad(*problem, w, 0.001)
        w = w - 0.05 * gradient
        assert found == pytest.approx(cost, rel=1e-9)


def test_fit_and_predict(submit, parts, problem, tmp_path):
    assert "spark://" in submit("sparkridge/__main__.py", "fit", "parts", "--out", "model")
    submit("sparkridge/__main__.py", "predict", "model", "parts", "--out", "p.csv")
    model, local = load(tmp_path / "model"), fit(problem)
    assert_same(model, local)
    assert model.report["validation"] == pytest.approx(local.report["validation"], rel=1e-9)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv")["prediction"], local.predict(problem[0]), rtol=1e-9)


def test_losing_blocks_or_an_executor_changes_nothing(submit, cluster, parts, problem):
    found = json.loads(submit("tests/cluster_job.py", ROOT, cluster[1], parts).splitlines()[-1])
    expected = np.append(*ridge(*problem, 0.1, standardize=True))
    np.testing.assert_allclose([found["deleted"], found["killed"]], [expected, expected], atol=1e-8)
    assert not found["importable"] and found["sabotaged"] == [2, 2] and found["left"] == []
    assert "executors can't see" in found["unseen"] and "lacks the package absent_package" in found["lacking"]
