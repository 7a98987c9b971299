import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import cost_grad, dense_bfgs, ridge
from pyspark.ml.linalg import Vectors
from pyspark.mllib.regression import LabeledPoint
from scipy import sparse

from linear_regression import LinearRegressionModel
from sparkridge import SparkRidgeError
from sparkridge.numerics.subsets import masks, mini_batch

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


def lbfgs_iterates(x, t, w, step, iterations, memory):
    ws, pairs = [w], []
    for _ in range(iterations):
        gradient = cost_grad(x, t, ws[-1], 0.001)[1]
        ws.append(ws[-1] - step * dense_bfgs(pairs[-memory:], len(w)) @ gradient)
        pairs.append((ws[-1] - ws[-2], cost_grad(x, t, ws[-1], 0.001)[1] - gradient))
    return ws


@pytest.mark.parametrize(("engine", "memory"), [("sample", 2), ("summary", 1), ("summary", 3), ("summary", 10)])
def test_lbfgs_is_bfgs_on_the_last_pairs(sc, problem, engine, memory):
    expected = [cost_grad(*problem, w, 0.001)[0] for w in lbfgs_iterates(*problem, np.zeros(5), 0.1, 6, memory)]
    costs = LinearRegressionModel(num_ftr=5, engine=engine).train_lbfgs(rdd_of(sc, *problem), 0.1, 6, memory)
    np.testing.assert_allclose(costs, expected, rtol=1e-11)


@pytest.mark.parametrize("memory", [2, 10])
def test_each_mini_batch_gets_lbfgs_from_an_empty_memory(sc, problem, memory):
    (x, t), ws = problem, [np.zeros(5)]
    for index in range(3):
        (mask,) = masks([mini_batch(7, index, 0.3)], np.arange(300)).values()
        ws.append(lbfgs_iterates(x[mask], t[mask], ws[-1], 0.1, 5, memory)[-1])
    model = LinearRegressionModel(num_ftr=5, engine="summary")
    costs = model.train_batch_lbfgs(rdd_of(sc, x, t, 1), 0.1, 3, 0.3, inner_iterations=5, memory=memory, seed=7)
    np.testing.assert_allclose(costs, [cost_grad(x, t, w, 0.001)[0] for w in ws], rtol=1e-11)


@pytest.mark.parametrize("method", ["train_gd", "train_cg", "train_lbfgs", "train_batch_lbfgs"])
def test_every_iteration_calls_cost_grad_rdd_on_cached_points(sc, problem, method):
    calls = []

    class Shifted(LinearRegressionModel):
        def cost_grad_rdd(self, points):
            calls.append((points.id(), points.is_cached))
            return (self.w - 1) @ (self.w - 1) / 2, self.w - 1

    model, points, batched = Shifted(num_ftr=5), rdd_of(sc, *problem), "batch" in method
    costs = getattr(model, method)(points, 0.5, 2, **({"inner_iterations": 3} if batched else {}))
    assert costs[0] == 2.5 and len(costs) == 3 and np.ptp(model.w) == 0 < model.w[0]
    assert [rdd == points.id() for rdd, _ in calls] == (
        [True, False, False, False] * 2 + [True] if batched else [True] * 3
    )
    assert all(is_cached for _, is_cached in calls) and not sc._jsc.getPersistentRDDs()


def test_training_starts_from_w_and_ends_at_the_best_iterate_or_the_optimum(sc, problem):
    model, points = LinearRegressionModel(num_ftr=5, engine="summary"), rdd_of(sc, *problem)
    costs = model.train_gd(points, 0.22, 4)
    assert min(costs) < costs[-1] and cost_grad(*problem, model.w, 0.001)[0] == pytest.approx(min(costs))
    more = model.train_lbfgs(points, 1, 500)
    assert more[0] == pytest.approx(min(costs)) and len(more) < 100
    np.testing.assert_allclose(model.w, ridge(*problem, 0.001, intercept=False)[0], rtol=1e-10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": 0}, "step"),
        ({"iterations": 1.5}, "iterations"),
        ({"memory": 0}, "memory"),
        ({"fraction": 2}, "fraction"),
    ],
)
def test_bad_arguments(sc, problem, arguments, message):
    with pytest.raises(SparkRidgeError, match=f"{message} must be"):
        LinearRegressionModel(num_ftr=5).train_batch_lbfgs(rdd_of(sc, *problem), **{"step": 0.1} | arguments)


def test_a_model_that_does_not_fit_its_points_is_refused(sc, problem):
    with pytest.raises(SparkRidgeError, match="engine must be one of"):
        LinearRegressionModel(engine="fast")
    with pytest.raises(SparkRidgeError, match="points have 5 features, but the model has 100"):
        LinearRegressionModel().predict_target(rdd_of(sc, *problem))


def test_a_wide_w_leaves_no_file_behind(sc):
    model, before = LinearRegressionModel(0, 2**18), set(Path(sc._temp_dir).rglob("tmp*"))
    model.w[7] = 3
    assert model.cost_grad_rdd(sc.parallelize([(Vectors.sparse(2**18, [7], [1]), 1.0)]))[0] == 2
    assert set(Path(sc._temp_dir).rglob("tmp*")) <= before


@pytest.mark.slow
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
@pytest.mark.slow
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
@pytest.mark.parametrize("step", [1, 1e200])
@pytest.mark.slow
def test_a_step_too_large_is_an_error_and_leaves_w(sc, engine, step):
    model = LinearRegressionModel(num_ftr=1, engine=engine)
    with pytest.raises(SparkRidgeError, match=r"diverged at step 1.*smaller"):
        model.train_gd(rdd_of(sc, [[10]], [1.0], 1), step, iterations=3 if engine == "sample" else 500)
    assert model.w == [0]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.slow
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
@pytest.mark.slow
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


@pytest.mark.slow
def test_the_reviews_histories(sc, reference):
    expected = json.loads((reference / "expected.json").read_text())["reviews"]
    table = pq.read_table(reference / "reviews/train_word2vec_100.parquet")
    points = rdd_of(sc, np.stack(table["features"].to_numpy()), table["label"].to_pylist())
    for name, costs in expected["objective_at_iteration"].items():
        method, _, step = name.split()
        for engine, iterations in (("summary", 100), ("block", 2), ("sample", 2)):
            history = getattr(LinearRegressionModel(engine=engine), f"train_{method}")(points, float(step), iterations)
            for k in (k for k in map(int, costs) if k <= iterations):
                assert history[min(k, len(history) - 1)] == pytest.approx(costs[str(k)], abs=1e-9)

    long_run = LinearRegressionModel(engine="summary").train_lbfgs(points, 1, iterations=300)
    assert len(long_run) < 200 and long_run[-1] == pytest.approx(expected["closed_form"]["objective"], abs=1e-13)
    climbing = LinearRegressionModel(engine="summary").train_cg(points, 10)
    assert max(climbing) > 3 * climbing[0] and climbing[-1] == pytest.approx(long_run[-1], abs=1e-9)
