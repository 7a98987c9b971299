"""A standalone master and two workers on loopback. The executors have the dependencies, but not this project."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_same, cost_grad, ridge, run
from servers import CONF, standalone

from sparkridge import fit, load

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(sys.platform != "linux", reason="executors are found in /proc")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with standalone(Path(sys.executable).parent, folder := tmp_path_factory.mktemp("cluster")) as url:
        yield url, folder


@pytest.fixture
def submit(cluster, tmp_path):
    def call(script, *arguments):
        done = run("spark-submit", "--master", cluster[0], *CONF, ROOT / script, *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    return call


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
    w, b = ridge(*problem, 0.1, standardize=True)
    for name, (coefficients, holders) in found["fits"].items():
        np.testing.assert_allclose(coefficients, np.append(w, b), atol=1e-8, err_msg=name)
        assert holders
    np.testing.assert_allclose(found["predictions"], problem[0] @ w + b)
    assert not found["importable"] and found["left"] == []
    assert "executors can't see" in found["unseen"] and "lacks the package absent_package" in found["lacking"]
