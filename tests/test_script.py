import json
import sys
import zipfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, cost_grad, csv_text, ridge, run, run_python, write, write_parquet
from pypdf import PdfReader
from pyspark.ml.linalg import Vectors

import train_linear_regression
from data.make_sample import synthetic_reviews
from linear_regression import LinearRegressionModel
from sparkridge import SparkRidgeError


@pytest.fixture
def script(sc, tmp_path, monkeypatch):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["script", "--out", str(tmp_path / "out"), *map(str, arguments)])
        train_linear_regression.main()
        return json.loads((tmp_path / "out/results.json").read_text(), parse_constant=pytest.fail)

    return call


def pdf_text(path):
    return " ".join(" ".join(page.extract_text() for page in PdfReader(path).pages).split())


def test_the_unzipped_submission_runs_and_answers_every_question(tmp_path):
    copy = tmp_path / "checkout"
    copy.mkdir()
    for path in ROOT.iterdir():
        if path.suffix in (".py", ".txt") or path.name in ("Makefile", "sparkridge", "data"):
            run("cp", "-r", path, copy, check=True)
    run("make", "submission", f"PYTHON={sys.executable}", cwd=copy, check=True)
    zipfile.ZipFile(copy / "submission.zip").extractall(tmp_path / "unzipped")
    done = run("spark-submit", "train_linear_regression.py", cwd=tmp_path / "unzipped")
    assert done.returncode == 0, done.stdout
    assert " INFO " not in done.stdout + done.stderr

    out = tmp_path / "unzipped/results"
    results, text = json.loads((out / "results.json").read_text()), pdf_text(out / "report.pdf")
    table = pq.read_table(ROOT / "data/train.parquet")
    x, t = np.stack(table["features"].to_numpy()).astype(float), table["label"].to_numpy()
    np.testing.assert_allclose(results["closed_form"]["w"], ridge(x, t, 0.001, intercept=False)[0], atol=1e-10)
    assert len(results["gradient_check"]["coordinates"]) == 100
    assert results["gradient_check"]["max_relative_error"] < 1e-5
    assert results["agreement"]["max_relative_difference"] < 1e-12
    assert all(f"Question {number}." in text for number in range(1, 9)) and "synthetic" in text
    assert f"{results['closed_form']['objective']:.10f}" in text

    code = (
        "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__'); assert 'pyspark' not in sys.modules"
    )
    run_python(
        "-c", code, ROOT / "plot_convergence.py", out / "results.json", "--out", tmp_path / "again.png", check=True
    )
    assert (tmp_path / "again.png").read_bytes() == (out / "convergence.png").read_bytes()


def test_the_committed_sample_is_what_its_generator_makes():
    made, kept = synthetic_reviews(6000)[:5000], pq.read_table(ROOT / "data/train.parquet")
    np.testing.assert_allclose(np.stack(made["features"].to_numpy()), np.stack(kept["features"].to_numpy()), atol=1e-6)
    assert set(kept["label"].to_pylist()) == {1, 2, 3, 4, 5}


def test_the_reviews_optimum(script, reference):
    expected = json.loads((reference / "expected.json").read_text())["reviews"]["closed_form"]
    train, test = (reference / f"reviews/{name}_word2vec_100.parquet" for name in ("train", "test"))
    results = script("--train", train, "--test", test)
    closed = results["closed_form"]
    found = [closed["objective"], closed["test_rmse"], *closed["w"][:5]]
    np.testing.assert_allclose(
        found, [expected["objective"], expected["test_rmse"], *expected["w_first_5"]], rtol=1e-10
    )
    assert results["engine"] == "summary" and results["ranking"][0] == "lbfgs"


@pytest.mark.parametrize("scale", [1e-5, 1e4])
def test_the_default_grid_suits_any_scale(script, tmp_path, problem, scale):
    results = script("--train", write_parquet(tmp_path / "t.parquet", problem[0] * scale, problem[1]), "--reg-param", 0)
    for method in results["methods"].values():
        assert method["steps"][0]["step"] < method["best_step"] < method["steps"][-1]["step"]
        assert method["gap"] < 0.05 * method["history"][0] and method["test_rmse"] is None


def test_a_wrong_gradient_fails_the_run(script, tmp_path, problem, monkeypatch):
    class Wrong(LinearRegressionModel):
        def cost_grad_sample(self, point):
            cost, gradient = super().cost_grad_sample(point)
            return cost, gradient * [1, 1, 1.01, 1, 1]

    monkeypatch.setattr(train_linear_regression, "LinearRegressionModel", Wrong)
    with pytest.raises(SparkRidgeError, match="gradient check failed: in coordinate 2"):
        script("--train", write_parquet(tmp_path / "t.parquet", *problem))
    assert not (tmp_path / "out").exists()


def test_pickles_and_ml_vectors_and_singular_problems(script, spark, tmp_path, problem):
    x, t = np.column_stack([problem[0], problem[0][:, 0]]), problem[1]
    spark.sparkContext.parallelize(list(zip(x, t, strict=True)), 3).saveAsPickleFile(str(tmp_path / "pickles"))
    rows = [(Vectors.dense(row), label) for row, label in zip(x, t.tolist(), strict=True)]
    spark.createDataFrame(rows, ["features", "label"]).write.parquet(str(tmp_path / "vectors"))
    results = script(
        "--train", tmp_path / "pickles", "--test", tmp_path / "vectors", "--reg-param", 0, "--steps", 0.05, 5
    )
    closed, w = results["closed_form"], np.linalg.pinv(x) @ t
    np.testing.assert_allclose(closed["w"], w, atol=1e-10)
    assert closed["rank"] == 5
    assert closed["test_rmse"] == pytest.approx(np.sqrt(2 * cost_grad(x, t, w, 0)[0]))
    assert [step["status"] for step in results["methods"]["gd"]["steps"]] == ["finished", "diverged"]


def test_the_lectures_methods_and_users_text(script, tmp_path, problem):
    path = write(tmp_path / "#strong[a] $b_.csv", csv_text(*problem))
    results = script("--train", path, "--lecture", "--iterations", 4)
    methods, optimum = results["lecture"]["methods"], results["closed_form"]["objective"]
    x, t = problem
    averaged = np.mean([ridge(x[i::4], t[i::4], 0.001, intercept=False)[0] for i in range(4)], axis=0)
    assert methods["divide"]["history"][1] == pytest.approx(cost_grad(x, t, averaged, 0.001)[0])
    assert optimum < methods["local"]["history"][4] < results["methods"]["gd"]["history"][4]
    assert "#strong[a]$b_.csv" in pdf_text(tmp_path / "out/report.pdf").replace(" ", "")
    assert (tmp_path / "out/communication.png").exists()


def test_bad_steps_and_bad_cells_stop_the_script(script, tmp_path, problem):
    with pytest.raises(SparkRidgeError, match=r"diverged, even at step 1e\+06"):
        script("--train", write_parquet(tmp_path / "t.parquet", *problem), "--steps", 1e6)
    problem[0][7, 3] = np.nan
    with pytest.raises(SparkRidgeError, match=r"bad.parquet, row 8, column 'features\[3\]'"):
        script("--train", write_parquet(tmp_path / "bad.parquet", *problem))


def test_missing_java_gets_one_line(tmp_path):
    done = run(sys.executable, "-I", ROOT / "sparkridge/runtime/java.py", env={"JAVA_HOME": str(tmp_path)})
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "install" in done.stderr
