import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import cost_grad, ridge
from pyspark.ml.linalg import Vectors
from pyspark.mllib.regression import LabeledPoint
from scipy import sparse

from linear_regression import LinearRegressionModel
from sparkridge import SparkRidgeError
from sparkridge.numerics.rows import masks, mini_batch

ENGINES = ["sample", "summary", "block"]
FORMS = {
    "pair": lambda x, t: (x, t),
    "list": lambda x, t: (x.tolist(), t),
    "labeled": lambda x, t: LabeledPoint(t, x),
    "sparse": lambda x, t: (Vectors.sparse(len(x), np.flatnonzero(x), x[x != 0]), t),
    "scipy": lambda x, t: (sparse.csr_array(x[None]), t),
}


def rdd_of(sc, x, t, partitions=2, form="pair"):
    return sc.parallelize([FORMS[form](*row) for row in zip(np.array(x, float), t, strict=True)], partitions)


@pytest.mark.parametrize("form", FORMS)
def test_cost_gradient_and_predictions(sc, problem, form):
    x, t = problem[0] * (problem[0] > 0), problem[1]
    model, points = LinearRegressionModel(0.1, 5, engine="auto"), rdd_of(sc, x, t, form=form)
    model.w = np.arange(5.0)
    for (cost, gradient), expected in [
        (model.cost_grad_sample(FORMS[form](x[0], t[0])), cost_grad(x[:1], t[:1], model.w, 0)),
        (model.cost_grad_rdd(points), cost_grad(x, t, model.w, 0.1)),
    ]:
        np.testing.assert_allclose([cost, *gradient], [expected[0], *expected[1]], rtol=1e-12)
    model.train_lbfgs(points, 1.0)
    w, _ = ridge(x, t, 0.1, intercept=False)
    np.testing.assert_allclose(model.predict_target(points).collect(), np.column_stack([x @ w, t]), atol=1e-8)


@pytest.mark.parametrize("engine", ENGINES)
def test_gradient_descent_and_cg_follow_the_pseudo_code(sc, problem, engine):
    points = rdd_of(sc, *problem)
    for method in ("train_gd", "train_cg"):
        w, expected = np.zeros(5), []
        p = previous = None
        for _ in range(4):
            cost, gradient = cost_grad(*problem, w, 0.001)
            expected.append(cost)
            beta = gradient @ gradient / (previous @ previous) if method == "train_cg" and p is not None else 0
            p, previous = -gradient + (beta * p if beta else 0), gradient
            w = w + 0.05 * p
        model = LinearRegressionModel(num_ftr=5, engine=engine)
        np.testing.assert_allclose(getattr(model, method)(points, 0.05, iterations=3), expected, rtol=1e-12)
        assert cost_grad(*problem, model.w, 0.001)[0] == pytest.approx(min(expected), rel=1e-12)
    assert not sc._jsc.getPersistentRDDs()


def test_all_engines_see_the_same_mini_batches(sc, problem):
    points = rdd_of(sc, *problem, partitions=3).cache()
    arguments = {"step": 0.1, "iterations": 2, "inner_iterations": 3, "fraction": 0.3}
    first, *others = [
        LinearRegressionModel(num_ftr=5, engine=engine).train_batch_lbfgs(points, seed=4, **arguments)
        for engine in ENGINES
    ]
    np.testing.assert_allclose(others, [first, first], rtol=1e-11)
    assert LinearRegressionModel(num_ftr=5, engine="auto").train_batch_lbfgs(points, seed=5, **arguments) != first
    assert list(sc._jsc.getPersistentRDDs()) == [points.id()]
    points.unpersist()


@pytest.mark.parametrize("engine", ENGINES)
def test_tiny_mini_batches_divide_by_their_count_and_empty_ones_are_skipped(sc, engine):
    x, t = np.arange(1.0, 6)[:, None], np.arange(1.0, 6) * 2
    w, expected, sizes = np.zeros(1), [cost_grad(x, t, np.zeros(1), 0.001)[0]], set()
    for index in range(5):
        (mask,) = masks([mini_batch(0, index, 0.1)], np.arange(5)).values()
        sizes.add(mask.sum())
        w = w - 0.01 * cost_grad(x[mask], t[mask], w, 0.001)[1] if mask.any() else w
        expected.append(cost_grad(x, t, w, 0.001)[0])
    assert 0 in sizes and len(sizes) > 1
    model = LinearRegressionModel(num_ftr=1, engine=engine)
    np.testing.assert_allclose(model.train_batch_lbfgs(rdd_of(sc, x, t, 1), 0.01, 5, inner_iterations=1), expected)


@pytest.mark.parametrize("engine", ["sample", "auto"])
def test_a_step_too_large_is_an_error_and_leaves_w(sc, engine):
    model = LinearRegressionModel(num_ftr=1, engine=engine)
    with pytest.raises(SparkRidgeError, match=r"step 1;.*smaller"):
        model.train_gd(rdd_of(sc, [[10]], [1.0], 1), 1, iterations=3 if engine == "sample" else 500)
    assert model.w == [0]


@pytest.mark.parametrize("engine", ENGINES)
def test_empty_partitions_change_nothing_and_no_rows_is_an_error(sc, engine):
    x, t = np.array([[1.0, 2], [3, 1]]), np.array([1.0, 2])
    costs = LinearRegressionModel(num_ftr=2, engine=engine).train_gd(rdd_of(sc, x, t, 8), 0.1, 1)
    assert costs[1] == pytest.approx(cost_grad(x, t, 0.1 * x.T @ t / 2, 0.001)[0])
    with pytest.raises(SparkRidgeError, match="no rows"):
        LinearRegressionModel(num_ftr=2, engine=engine).train_gd(sc.parallelize([], 2), 0.1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (([1.0, np.nan], 1.0), r"row 2, column 'features\[1\]'"),
        (([1.0, 2.0], np.inf), "row 2, column 'label'"),
        (([1.0, 2.0], None), "row 2, column 'label'"),
        (([1.0], 1.0), "row 2.*1 features instead of 2"),
    ],
)
def test_a_bad_cell_is_named(sc, row, message):
    points, model = sc.parallelize([([1.0, 2.0], 1.0), row], 1), LinearRegressionModel(num_ftr=2)
    for call in (model.cost_grad_rdd, lambda points: model.train_gd(points, 0.1)):
        with pytest.raises(SparkRidgeError, match=message):
            call(points)


def test_the_default_engine_trains_through_cost_grad_sample(sc):
    class Doubled(LinearRegressionModel):
        def cost_grad_sample(self, point):
            error = point.features.dot(self.w) - point.label
            return error**2, 2 * error * point.features.toArray()

    assert Doubled(0, 1).train_gd(rdd_of(sc, [[1]], [1.0], 1, "labeled"), 0.25, 1) == [1, 0.25]


def test_the_reviews_histories(sc, reference):
    expected = json.loads((reference / "expected.json").read_text())["reviews"]
    table = pq.read_table(reference / "reviews/train_word2vec_100.parquet")
    points = rdd_of(sc, np.stack(table["features"].to_numpy()), table["label"].to_pylist())
    for name, costs in expected["objective_at_iteration"].items():
        method, _, step = name.split()
        for engine, iterations in (("summary", 100), ("sample", 2)):
            history = getattr(LinearRegressionModel(engine=engine), f"train_{method}")(points, float(step), iterations)
            for k in (k for k in map(int, costs) if k <= iterations):
                assert history[min(k, len(history) - 1)] == pytest.approx(costs[str(k)], abs=1e-9)

    long_run = LinearRegressionModel(engine="summary").train_lbfgs(points, 1, iterations=300)
    assert len(long_run) < 200 and long_run[-1] == pytest.approx(expected["closed_form"]["objective"], abs=1e-13)
    climbing = LinearRegressionModel(engine="summary").train_cg(points, 10)
    assert max(climbing) > 3 * climbing[0] and climbing[-1] == pytest.approx(long_run[-1], abs=1e-9)
