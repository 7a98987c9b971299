import resource
import tempfile
import tracemalloc

import numpy as np
import pytest
from helpers import assert_model, assert_same, csv_text, libsvm_text, ridge, write
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import lsqr
from sklearn.decomposition import PCA

from sparkridge import ConvergenceWarning, SparkRidgeError, fit
from sparkridge.engines import engine as engine_module
from sparkridge.engines.block_engine import BlockEngine


def sparse_problem(rows, width, density, seed=0):
    random = np.random.default_rng(seed)
    x = sparse.random_array((rows, width), density=density, format="csr", random_state=random)
    return x, x @ random.standard_normal(width) + 2 + 0.3 * random.standard_normal(rows)


@given(
    seed=st.integers(0, 10**6),
    solver=st.sampled_from([("closed", "auto"), ("cg", "block"), ("lbfgs", "block"), ("cg", "summary")]),
    intercept=st.booleans(),
    standardize=st.booleans(),
    quadratic=st.booleans(),
)
def test_sparse_and_dense_give_the_same_model(seed, solver, intercept, standardize, quadratic):
    x, t = sparse_problem(150, 6, 0.35, seed)
    weights = np.random.default_rng(seed).random(150)
    options = {"reg_param": 0.01, "intercept": intercept, "standardize": standardize, "quadratic": quadratic}
    model = fit((x, t, weights), solver=solver[0], engine=solver[1], tolerance=1e-11, **options)
    assert_same(model, fit((x.toarray(), t, weights), **options), 1e-8)


def test_mostly_zeros_is_left_unscaled_in_any_format(tmp_path, problem):
    x, t = sparse_problem(200, 8, 0.2)
    dense = x.toarray()
    for source in (
        (x, t),
        (dense, t),
        write(tmp_path / "a", csv_text(dense, t)),
        write(tmp_path / "b", libsvm_text(dense, t)),
    ):
        model = fit(source, reg_param=0.01)
        assert_model(model, *ridge(dense, t, 0.01))
        assert model.report["mostly_zeros"]
    assert fit((sparse.csr_array(problem[0]), problem[1])).report["standardized"]


def test_timestamps_in_a_libsvm_file(tmp_path, problem):
    x, t = np.round(problem[0] * 4), problem[1]
    path = write(tmp_path / "t", libsvm_text(x + np.array([0, 0, 1.7e9, 0, 0]), t))
    model = fit(path, reg_param=0.01, engine="block", tolerance=1e-12)
    np.testing.assert_allclose(model.coefficients, ridge(x, t, 0.01, standardize=True)[0], rtol=1e-9)


def test_wide_data_is_solved_without_densifying():
    x, t = sparse_problem(5000, 2**20, 20 / 2**20)
    tracemalloc.start()
    model = fit((x, t), reg_param=1e-4, intercept=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_model(model, lsqr(x, t, damp=np.sqrt(1e-4 * 5000), atol=1e-13, btol=1e-13)[0], 0, 1e-7)
    assert (model.report["engine"], model.report["solver"], model.report["converged"]) == ("block", "cg", True)
    assert peak < 50e6


def test_lambdas_and_folds_share_passes_within_the_memory_budget(monkeypatch):
    data, options = sparse_problem(400, 300, 0.05), {"reg_param": [0.1, 0.01, 1e-3, 1e-4], "engine": "block"}
    shared = fit(data, **options)
    monkeypatch.setattr(engine_module, "RUN_BUDGET_BYTES", 1)
    alone = fit(data, **options)
    assert_same(shared, alone, 1e-7)
    assert shared.report["passes"] * 4 < alone.report["passes"]


def test_the_automatic_grid_finds_the_same_lambda_on_both_engines():
    data = sparse_problem(600, 300, 0.05)
    assert_same(fit(data, engine="block"), fit(data, engine="summary"), 1e-7)


@pytest.fixture
def no_preconditioner(monkeypatch):
    monkeypatch.setattr(BlockEngine, "covariance", lambda *_: None)


def test_stopping_short_warns(no_preconditioner):
    with pytest.warns(ConvergenceWarning):
        assert not fit(sparse_problem(400, 300, 0.1), reg_param=1e-4, engine="block", iterations=2).report["converged"]


def test_a_lambda_that_lost_by_stalling_does_not_pass_as_converged(no_preconditioner):
    random = np.random.default_rng(0)
    z = random.standard_normal((2000, 300))
    x = z * np.logspace(0, -3, 300) @ np.linalg.qr(random.standard_normal((300, 300)))[0]
    with pytest.warns(ConvergenceWarning):
        assert fit((x, z[:, -1]), engine="block", reg_param=[1, 1e-9], iterations=20).reg_param == 1


@pytest.mark.parametrize("solver", ["cg", "lbfgs"])
def test_nearly_collinear_narrow_data_takes_few_passes(solver):
    z = np.random.default_rng(0).standard_normal((2000, 2))
    x = np.column_stack([z[:, 0], z[:, 0] + 1e-5 * z[:, 1]])
    model = fit((x, z[:, 1]), reg_param=[1e-6, 1e-16], engine="block", solver=solver)
    assert model.report["validation"]["rmse"] < 1e-3 and model.report["passes"] < 40


def standardized(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def test_decaying_descent_is_the_lectures_loop(problem):
    x, t = problem
    z, v = standardized(x), np.zeros(5)
    for i in range(1, 8):
        v -= 0.5 / (len(t) * np.sqrt(i)) * z.T @ (z @ v + t.mean() - t)
    model = fit(problem, reg_param=0, solver="gd", step=0.5, iterations=7)
    np.testing.assert_allclose(model.coefficients, v / x.std(axis=0))
    assert model.report["approximate"] and not model.report["converged"]


@pytest.mark.parametrize("solver", ["gd", "local"])
def test_a_step_too_large_is_an_error_and_the_default_step_works(problem, solver):
    with pytest.raises(SparkRidgeError, match=r"diverged at step 1000.*smaller"):
        fit(problem, reg_param=0, solver=solver, step=1000)
    assert_same(fit(problem, reg_param=0.1, solver=solver), fit(problem, reg_param=0.1), 1e-3)


@pytest.fixture
def parts(tmp_path, problem):
    pieces = [slice(0, 50), slice(50, 170), slice(170, 300)]
    for i, rows in enumerate(pieces):
        write(tmp_path / f"part-{i}", csv_text(problem[0][rows], problem[1][rows]))
    return tmp_path, pieces


def test_divide_and_conquer_averages_the_partitions_solutions(problem, parts):
    (x, t), (folder, pieces) = problem, parts
    solutions = [np.append(*ridge(x[rows], t[rows], 0.1)) for rows in pieces]
    *w, b = np.average(solutions, axis=0, weights=[50, 120, 130])
    model = fit(folder, reg_param=0.1, standardize=False, solver="divide")
    assert_model(model, w, b, 1e-7)
    assert model.report["approximate"] and model.report["partitions"] == 3


def test_local_updates_average_ten_steps_a_round(problem, parts):
    (x, t), (folder, pieces) = problem, parts
    z, v = np.column_stack([standardized(x), np.ones(300)]), np.append(np.zeros(5), t.mean())
    for _ in range(2):
        ends = []
        for rows in pieces:
            ends.append(v.copy())
            for _ in range(10):
                ends[-1] -= 0.1 * z[rows].T @ (z[rows] @ ends[-1] - t[rows]) / len(t[rows])
        v = np.average(ends, axis=0, weights=[50, 120, 130])
    model = fit(folder, reg_param=0, solver="local", step=0.1, iterations=2)
    np.testing.assert_allclose(model.coefficients, v[:5] / x.std(axis=0))


@pytest.mark.parametrize("engine", ["summary", "block"])
def test_rank_is_ridge_on_the_top_principal_components(engine):
    random = np.random.default_rng(0)
    x = random.standard_normal((400, 3)) @ random.standard_normal((3, 40)) + 0.1 * random.standard_normal((400, 40)) + 1
    t = x[:, 0] + random.standard_normal(400)
    directions = PCA(3, svd_solver="full").fit(standardized(x)).components_.T / x.std(axis=0)[:, None]
    z, b = ridge(x @ directions, t, 0.1)
    model = fit((x, t), reg_param=0.1, rank=3, engine=engine)
    assert_model(model, directions @ z, b, 1e-7)
    assert model.report["approximate"]


@pytest.mark.parametrize(
    ("width", "options", "message"),
    [
        (2**26 + 1, {}, "limit is 67,108,864"),
        (10**5, {"solver": "closed", "reg_param": 0}, "GB of factors"),
        (10**5, {"rank": 5000}, "limit is 8 GB"),
    ],
)
def test_input_past_a_limit_is_refused(width, options, message):
    x = sparse.eye_array(10**5, width, format="csr")
    with pytest.raises(SparkRidgeError, match=message):
        fit((x, np.arange(10**5)), **{"reg_param": 1} | options)


def test_a_full_disk_is_a_clear_error_and_no_blocks_remain(tmp_path, problem, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(SparkRidgeError, match="disk is full"):
            fit(problem, engine="block")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    fit(problem, engine="block")
    assert not list(tmp_path.iterdir())
