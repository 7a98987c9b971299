"""What is particular to Spark Connect. `make test-connect` also runs the other tests of Spark against its server."""

import importlib.util
import operator
import os

import numpy as np
import pandas as pd
import pytest
import sabotage
from helpers import ROOT, assert_same, ridge, run_python
from servers import free_port

from sparkridge import SparkRidgeError, fit, load
from sparkridge.runtime import cluster
from sparkridge.runtime.progress import Progress
from sparkridge.runtime.session import open_cluster

pytestmark = pytest.mark.connect


def without_java(*arguments, **options):
    return run_python(*arguments, environment={"PATH": "", "JAVA_HOME": "/absent"}, **options)


def test_this_environment_has_only_the_client():
    assert not importlib.util.find_spec("py4j") and not importlib.util.find_spec("pyspark.core")


def test_the_command_line(server, parts, problem, tmp_path):
    for master, runtime in (([], "on threads"), (["--master", f"{server[0]}/;user_id=secret"], "on Spark Connect")):
        done = without_java("-m", "sparkridge", "fit", parts, "--out", "m", *master, cwd=tmp_path, check=True)
        assert runtime in done.stdout and not done.stderr and b"secret" not in (tmp_path / "m").read_bytes()
        assert_same(load(tmp_path / "m"), fit(problem))
    without_java("-m", "sparkridge", "predict", "m", parts, "--out", "p.csv", *master, cwd=tmp_path, check=True)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv")["prediction"], fit(problem).predict(problem[0]))


def test_a_path_stays_on_threads_unless_a_master_is_named(spark, server, parts, monkeypatch):
    monkeypatch.undo()
    runtimes = [fit(parts, reg_param=1, master=master).report["runtime"] for master in (None, server[0])]
    assert runtimes == ["threads", "Spark Connect (127.0.0.1)"] and spark.range(1).count() == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--master", f"sc://127.0.0.1:{free_port()}/;token=secret"], "cannot reach Spark Connect at 127.0.0.1"),
        (["--master", f"sc://127.0.0.1:{free_port()};token=secret"], "cannot reach Spark Connect at 127.0.0.1"),
        (["--master", "local[2]"], "use sc://HOST:PORT"),
    ],
)
def test_a_master_that_cannot_be_used(arguments, message, parts, tmp_path):
    done = without_java("-m", "sparkridge", "fit", parts, "--out", tmp_path / "m", *arguments)
    assert done.returncode == 1 and message in done.stderr and done.stderr.count("\n") == 1
    assert "secret" not in done.stderr


def test_what_needs_a_jvm_says_what_to_use_instead(spark, tmp_path):
    from linear_regression import LinearRegressionModel
    from sparkridge.ml import RidgeClassifier, RidgeRegression

    for action in (
        RidgeRegression().fit,
        RidgeClassifier().fit,
        lambda rows: LinearRegressionModel().train_gd(rows, 1),
    ):
        with pytest.raises(SparkRidgeError, match=r"^\w+ needs classic Spark.*; use sparkridge.fit$"):
            action(spark.range(1))
    with pytest.raises(SparkRidgeError, match="pass it as a DataFrame"):
        fit("viewfs://lake/data")
    done = without_java(ROOT / "train_linear_regression.py", cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "use sparkridge fit" in done.stderr


def test_large_results_come_in_pieces_and_merge_on_the_executors(spark):
    def task(number, _):
        return [cluster.Outcome([(np.arange(2.0**21) * number, [])])]

    def merge(left, right):
        return left[0] + right[0], [*left[1], *right[1], os.getpid()]

    with open_cluster() as connect:
        ((total, merged_by),) = connect.parallelize(range(10)).map(task).gathered(merge, 2**24, Progress()).values
        assert connect.parallelize("abc").map(lambda _, own: [cluster.Outcome(list(own))]).gathered(
            operator.add, 0, Progress()
        ).values == ["abc"]
    np.testing.assert_array_equal(total, np.arange(2.0**21) * 45)
    assert len(merged_by) == 9 and merged_by.count(os.getpid()) <= 3


def test_losing_blocks_or_an_executor_changes_nothing(spark, server, parts, problem, tmp_path):
    w, b = ridge(*problem, 0.1, standardize=True)
    for name, (found, holders) in sabotage.sabotaged_fits(spark, server[1], parts, server[0]).items():
        np.testing.assert_allclose(found, np.append(w, b), atol=1e-8, err_msg=name)
        assert holders
    assert not sabotage.block_folders(server[1])
    fit(problem, reg_param=0.1).save(tmp_path / "m")
    predictions = sabotage.sabotaged_prediction(tmp_path / "m", parts, tmp_path / "out", "--master", server[0])
    np.testing.assert_allclose(predictions, problem[0] @ w + b)
