import json
import re
import sys
import zipfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import FORMAT_1, ROOT, cost_grad, csv_text, libsvm_text, ridge, run, run_python, write, write_parquet
from pypdf import PdfReader
from pyspark.ml.linalg import Vectors

import plot_convergence
import train_linear_regression
from data.make_sample import synthetic_reviews
from linear_regression import LinearRegressionModel
from sparkridge import SparkRidgeError
from sparkridge.assignment.training_set import FastPoints
from sparkridge.assignment.write_up import speed_verdict
from sparkridge.numerics.subsets import masks, mini_batch


@pytest.fixture
def script(sc, tmp_path, monkeypatch):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["script", "--out", str(tmp_path / "out"), *map(str, arguments)])
        train_linear_regression.main()
        return json.loads((tmp_path / "out/results.json").read_text(), parse_constant=pytest.fail)

    return call


def pdf_text(path):
    return " ".join(" ".join(page.extract_text() for page in PdfReader(path).pages).split())


def assert_figures_follow_from_the_page(text, results):
    text = re.sub(r" ?\N{MULTIPLICATION SIGN} ?10 ?", "e", text).replace("\N{MINUS SIGN}", "-")
    number = r"(-?\d+(?:\.\d+)?(?:e-?\d+)?)"
    checked = re.findall(rf" \d+ {number} {number} {number} {number} {number}", text.split("Relative error")[1])[:4]
    assert len(checked) == 4
    for _, analytic, numeric, scale, error in np.array(checked, float):
        assert abs(analytic - numeric) / scale == pytest.approx(error, rel=0.05)
    optimum = float(re.search(rf"Optimum {number}", text)[1])
    rows = re.findall(rf"(\d\.\d{{11,12}}) {number} \d\.\d{{11}}", text)
    assert len(rows) > 30
    for final, gap in np.array(rows, float):
        assert final - optimum == pytest.approx(gap, rel=0.05, abs=1e-15)
    quoted = float(re.search(rf"Mini-batch L-BFGS ended {number}", text)[1])
    drawn = plot_convergence.convergence_figure(results).axes[1].lines[-1].get_ydata()[-1]
    assert quoted == pytest.approx(drawn, rel=0.05)


@pytest.mark.slow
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
    assert (done.stdout + done.stderr).count(" INFO ") <= 3  # Spark's opening lines.

    out = tmp_path / "unzipped/results"
    results, text = json.loads((out / "results.json").read_text()), pdf_text(out / "report.pdf")
    table = pq.read_table(ROOT / "data/train.parquet")
    x, t = np.stack(table["features"].to_numpy()).astype(float), table["label"].to_numpy()
    np.testing.assert_allclose(results["closed_form"]["w"], ridge(x, t, 0.001, intercept=False)[0], atol=1e-10)
    assert len(results["gradient_check"]["coordinates"]) == 100
    assert results["gradient_check"]["max_relative_error"] < 1e-5
    assert results["agreement"]["max_relative_difference"] < 1e-12
    assert all(f"Question {number}." in text for number in range(1, 9)) and "synthetic" in text
    assert f"{results['closed_form']['objective']:.12f}" in text and "rounding" not in text + done.stdout
    batch = results["methods"]["batch_lbfgs"]  # Step 0.1 dips lower on the way, but ends higher.
    assert batch["best_step"] == 0.03 and batch["objective"] > min(step["objective"] or 1 for step in batch["steps"])
    for method in results["methods"].values():
        ends = [step["final_objective"] for step in method["steps"] if step["final_objective"]]
        assert method["final_objective"] == method["history"][-1] == pytest.approx(min(ends), rel=1e-12)
        assert method["objective"] == min(method["history"])
    lbfgs = results["methods"]["lbfgs"]
    ties = [step for step in lbfgs["steps"] if abs(step["final_gap"] or 0) < 1e-13 and step["objective"]]
    assert len(ties) > 1 and lbfgs["smallest_at"] == min(step["smallest_at"] for step in ties)
    assert_figures_follow_from_the_page(text, results)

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


def test_the_reviews_optimum(script, reference, tmp_path):
    expected = json.loads((reference / "expected.json").read_text())["reviews"]["closed_form"]
    train, test = (reference / f"reviews/{name}_word2vec_100.parquet" for name in ("train", "test"))
    results = script("--train", train, "--test", test)
    closed = results["closed_form"]
    found = [closed["objective"], closed["test_rmse"], *closed["w"][:5]]
    np.testing.assert_allclose(
        found, [expected["objective"], expected["test_rmse"], *expected["w_first_5"]], rtol=1e-10
    )
    assert results["engine"] == "summary" and results["ranking"][0] == "lbfgs"
    labels = [pq.read_table(path)["label"].to_numpy() for path in (train, test)]
    assert results["baseline"]["test_rmse"] == pytest.approx(np.sqrt(np.mean((labels[1] - labels[0].mean()) ** 2)))
    text = pdf_text(tmp_path / "out/report.pdf")
    assert "Every model loses" in text and "cause is that Eq. 2 has no intercept" in text and "1.049" in text


def test_the_intercept_is_blamed_only_when_it_is_the_cause(script, tmp_path, problem, capsys):
    x, t = problem
    train = write_parquet(tmp_path / "train.parquet", x, t)
    results = script("--train", train, "--test", train, "--iterations", 3)
    w, b = ridge(x, t, 0.001)
    assert results["with_intercept"]["test_rmse"] == pytest.approx(np.sqrt(np.mean((x @ w + b - t) ** 2)))
    assert "loses" not in capsys.readouterr().out
    script("--train", train, "--test", write_parquet(tmp_path / "shuffled.parquet", x, t[::-1]), "--iterations", 3)
    assert "loses" in (printed := capsys.readouterr().out) and "cause" not in printed


def test_the_script_finds_its_answers_by_calling_the_train_methods(script, tmp_path, problem, monkeypatch):
    def stand_in(end):
        def train(model, points, step, *counts, **named):
            model.w = np.zeros(5)
            start = model.cost_grad(points.points())[0]
            return [start, start + 1 + end + abs(np.log(step / end))]

        return train

    ends = {"gd": 0.01, "cg": 0.1, "lbfgs": 1, "batch_lbfgs": 10}
    for name, end in ends.items():
        monkeypatch.setattr(LinearRegressionModel, f"train_{name}", stand_in(end))
    results = script("--train", write_parquet(tmp_path / "t.parquet", *problem), "--steps", *ends.values())
    assert {name: method["best_step"] for name, method in results["methods"].items()} == ends


@pytest.mark.parametrize(("engine", "steps"), [("block", [0.02, 0.05, 9]), ("sample", [0.05])])
@pytest.mark.slow
def test_every_engine_gives_the_same_answers(script, tmp_path, problem, monkeypatch, engine, steps):
    def in_numpy(model, points):
        """Collects each RDD once, which spares the test a Spark job for every iteration."""
        if points.id() not in collected:
            collected[points.id()] = [np.array(column) for column in zip(*points.collect(), strict=True)]
        return cost_grad(*collected[points.id()], model.w, model.reg_param)

    collected = {}
    monkeypatch.setattr(LinearRegressionModel, "cost_grad_rdd", in_numpy)
    monkeypatch.setattr(train_linear_regression, "BATCHES", 3)
    monkeypatch.setattr(train_linear_regression, "INNER_ITERATIONS", 3)
    arguments = "--train", write_parquet(tmp_path / "t.parquet", *problem), "--iterations", 3, "--steps", *steps
    expected, results = script(*arguments), script(*arguments, "--engine", engine)
    assert results["engine"] == engine and (len(collected) > 4) == (engine == "sample")
    np.testing.assert_allclose(results["closed_form"]["w"], expected["closed_form"]["w"], rtol=1e-12)
    for method, found in zip(expected["methods"].values(), results["methods"].values(), strict=True):
        np.testing.assert_allclose(found["history"], method["history"], rtol=1e-11)
        finals = [[step["final_objective"] or 0 for step in one["steps"]] for one in (method, found)]
        assert finals[0] == pytest.approx(finals[1], rel=1e-11)


def test_the_closed_form_keeps_its_digits_on_badly_scaled_data(script, tmp_path):
    years = np.linspace(1990, 2020, 200)
    x, w = np.column_stack([np.ones(200), years, years**2, 1e-9 * np.sin(years)]), np.array([3, -2, 1e-3, 1e9])
    results = script("--train", write_parquet(tmp_path / "t.parquet", x, x @ w), "--reg-param", 0, "--iterations", 2)
    np.testing.assert_allclose(results["closed_form"]["w"], w, rtol=1e-7)


@pytest.mark.slow
def test_data_too_wide_to_factor_and_the_seed(script, tmp_path, monkeypatch):
    monkeypatch.setattr(train_linear_regression, "BATCHES", 1)
    monkeypatch.setattr(train_linear_regression, "INNER_ITERATIONS", 1)
    random = np.random.default_rng(0)
    x, t = random.normal(size=(60, 3000)) * (random.random((60, 3000)) < 0.01), random.normal(size=60)
    x[0, -1] = 1
    data = write(tmp_path / "t.svm", libsvm_text(x, t))
    results = script("--train", data, "--iterations", 1, "--steps", 0.01, "--seed", 3, "--reg-param", 1)
    w = x.T @ np.linalg.solve(x @ x.T + 60 * np.eye(60), t)
    assert results["closed_form"]["method"] == "converged CG"
    np.testing.assert_allclose(results["closed_form"]["w"], w, atol=1e-9)
    (drawn,) = masks([mini_batch(3, 0, 0.1)], np.arange(60)).values()
    after = cost_grad(x, t, 0.01 * x[drawn].T @ t[drawn] / drawn.sum(), 1)[0]
    assert results["methods"]["batch_lbfgs"]["final_objective"] == pytest.approx(after)


@pytest.mark.parametrize("first", [1e-7, 1e3])
def test_the_grid_grows_until_the_best_step_is_inside(script, tmp_path, problem, monkeypatch, first):
    monkeypatch.setattr(train_linear_regression, "gradient_steps", lambda _: [first, 10 * first])
    gd = script("--train", write_parquet(tmp_path / "t.parquet", *problem), "--iterations", 20)["methods"]["gd"]
    assert gd["steps"][0]["step"] < gd["best_step"] < gd["steps"][-1]["step"] and 0.05 < gd["best_step"] < 0.25


@pytest.mark.parametrize(
    ("reached", "verdict"),
    [
        ((9, 4, None), "Conjugate gradient converged fastest."),
        ((4, 4, 5), "Gradient descent and Conjugate gradient converged equally fast."),
        ((None, None, None), "No method converged; L-BFGS ended lowest."),
    ],
)
def test_the_verdict_on_speed(reached, verdict):
    ends = zip(("gd", "cg", "lbfgs"), reached, (3, 2, 1), strict=True)
    methods = {name: {"reached_at": k, "final_objective": end, "history": [9, end]} for name, k, end in ends}
    assert speed_verdict({"methods": methods}) == verdict


def test_a_perfect_fit_is_not_judged_by_its_rounding(script, tmp_path, problem):
    x = problem[0][:, :1]
    results = script("--train", write_parquet(tmp_path / "t.parquet", x, 3 * x[:, 0]), "--reg-param", 0)
    assert results["methods"]["batch_lbfgs"]["best_step"] == 1
    assert "a gap of \N{MINUS SIGN}" not in pdf_text(tmp_path / "out/report.pdf")


def test_a_fast_route_that_disagrees_fails_the_run(script, tmp_path, problem, monkeypatch):
    true = FastPoints.cost_grad
    monkeypatch.setattr(FastPoints, "cost_grad", lambda self, w, reg_param: true(self, w, 2 * reg_param))
    with pytest.raises(SparkRidgeError, match="summary engine and cost_grad_rdd differ"):
        script("--train", write_parquet(tmp_path / "t.parquet", *problem), "--iterations", 3)


def test_results_of_format_1_are_drawn(tmp_path, monkeypatch):
    results = json.loads((FORMAT_1 / "results.json").read_text())
    objective, gap = plot_convergence.convergence_figure(results).axes
    assert objective.get_yscale() == gap.get_yscale() == "log"
    for line, left, method in zip(objective.lines, gap.lines, results["methods"].values(), strict=False):
        np.testing.assert_allclose(line.get_ydata(), method["history"])
        np.testing.assert_allclose(left.get_ydata() + results["closed_form"]["objective"], method["history"])
    assert len(gap.lines) == 4 and objective.get_legend().get_texts()[0].get_text() == "Gradient descent, step 8.29"
    assert objective.lines[-1].get_ydata()[0] == results["closed_form"]["objective"]
    assert len(plot_convergence.communication_figure(results).axes[0].lines) == 6
    assert plot_convergence.gaps([9, 0.5], 0.5).tolist() == [8.5, 1e-12]
    for text, message in (("[]", "damaged"), ('{"version": 1}', "damaged"), ('{"version": 2}', "newer")):
        monkeypatch.setattr(sys, "argv", ["plot", str(write(tmp_path / "results.json", text))])
        with pytest.raises(SparkRidgeError, match=message):
            plot_convergence.main()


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


@pytest.mark.slow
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
    results = script("--train", path, "--lecture", "--iterations", 4, "--author", "Zoë *Ng* #x")
    methods, optimum = results["lecture"]["methods"], results["closed_form"]["objective"]
    x, t = problem
    averaged = np.mean([ridge(x[i::4], t[i::4], 0.001, intercept=False)[0] for i in range(4)], axis=0)
    assert methods["divide"]["history"][1] == pytest.approx(cost_grad(x, t, averaged, 0.001)[0])
    assert optimum < methods["local"]["history"][4] < results["methods"]["gd"]["history"][4]
    assert "#strong[a]$b_.csv" in pdf_text(tmp_path / "out/report.pdf").replace(" ", "")
    assert "Zoë *Ng* #x" in pdf_text(tmp_path / "out/report.pdf")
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
