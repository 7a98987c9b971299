"""Categories that arrive as one-hot columns, which are mostly zero and depend on each other."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import assert_model, assert_same, peak_bytes, ridge
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from sparkridge import fit
from sparkridge.numerics import factoring
from sparkridge.numerics.subsets import Folds


def one_hot(rows, seed=0, levels=(40, 57, 3)):
    """Two numbers, then every level of each category."""
    random = np.random.default_rng(seed)
    x = np.hstack([random.normal(size=(rows, 2)), *(np.eye(n)[random.zipf(1.3, rows) % n] for n in levels)])
    return x, x @ random.normal(size=x.shape[1]) + random.normal(size=rows)


def factor(rows, is_sparse, parts=3):
    factorizer = factoring.Factorizer(rows.shape[1])
    for part in np.array_split(rows, parts):
        if is_sparse:
            factorizer.add_sparse(sparse.csr_array(part))
        for own, space in factorizer.spaces(0 if is_sparse else len(part)):
            space[:] = part[own]
    return factorizer.finish()


@given(
    seed=st.integers(0, 10**6),
    count=st.sampled_from([100, 300, 5000]),
    is_sparse=st.booleans(),
    left=st.sampled_from([0, 1e-11, 1e-8, 1e-5, 1e-2]),
    copies=st.sampled_from([1, 5, 70]),
)
def test_a_factor_keeps_even_the_smallest_singular_values(seed, count, is_sparse, left, copies):
    random, (x, _) = np.random.default_rng(seed), one_hot(count, seed)
    nearly = x[:, :9] @ random.normal(size=(9, copies)) + left * random.normal(size=(count, copies))
    rows = np.column_stack([np.ones(count), nearly, x]) * np.sqrt(0.1)
    expected = np.linalg.svd(rows, compute_uv=False)
    found = np.linalg.svd(factor(rows, is_sparse), compute_uv=False)
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=3e-15 * expected[0])


def test_a_chain_of_columns_that_each_look_independent_is_left_to_qr():
    rows = np.eye(200, 60)  # Kahan's matrix, which pivoting leaves in its order.
    for j in range(1, 60):
        above = -0.25 * (1 + 1e-4 * j) * np.sqrt(1 - 0.25**2) ** np.arange(j)
        rows[: j + 1, j] = np.append(above, np.sqrt(1 - above @ above))
    found, expected = (np.linalg.svd(one, compute_uv=False) for one in (factor(rows, True), rows))
    np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_rounding_is_all_that_is_left_of_a_last_level():
    rows = np.column_stack([np.ones(50_000), one_hot(50_000, levels=(5, 3))[0][:, 2:]]) * np.sqrt(0.1)
    assert np.linalg.svd(factor(rows, True) / np.linalg.norm(rows, axis=0), compute_uv=False)[-2] < 2e-15


@given(
    seed=st.integers(0, 10**6),
    form=st.sampled_from([np.asarray, sparse.csr_array]),
    weighted=st.booleans(),
    intercept=st.booleans(),
    offset=st.sampled_from([0, 1e4]),
)
def test_held_out_losses_and_the_model(seed, form, weighted, intercept, offset):
    (x, t), grid = one_hot(1500, seed), [0.1, 1e-5]
    x[:, 0] += offset * intercept
    weights = np.random.default_rng(seed).integers(0, 4, len(t)) / 3 if weighted else np.ones(len(t))
    model = fit((form(x), t, weights), reg_param=grid, intercept=intercept, standardize=False)
    expected = np.zeros(len(grid))
    for held in Folds(0, 5).groups(np.arange(len(t)), None) == np.arange(5)[:, None]:
        for i, value in enumerate(grid):
            w, b = ridge(x[~held], t[~held], value, intercept, False, weights[~held])
            expected[i] += weights[held] @ (x[held] @ w + b - t[held]) ** 2 / 2 / weights.sum()
    np.testing.assert_allclose(model.report["selection"]["losses"], expected, rtol=1e-8)
    assert_model(model, *ridge(x, t, model.reg_param, intercept, False, weights))


def test_many_buffers_give_the_standard_errors_of_statsmodels():
    x, t = one_hot(50_000)
    x = np.delete(x, [2, 42, 99], axis=1)
    x[:, 1] = x[:, 0] + 1e-6 * x[:, 1]
    table, peer = fit((sparse.csr_array(x), t), reg_param=0).table(), sm.OLS(t, sm.add_constant(x)).fit(method="qr")
    np.testing.assert_allclose(table["estimate"], peer.params, rtol=1e-7)
    np.testing.assert_allclose(table["std_error"], peer.bse, rtol=1e-3)


def test_all_levels_without_a_penalty_have_the_rank_and_predictions_of_numpy():
    x, t = one_hot(5000)
    model, with_ones = fit((sparse.csr_array(x), t), reg_param=0), sm.add_constant(x)
    w, _, rank, _ = np.linalg.lstsq(with_ones, t)
    assert model.report["rank"] == rank - 1 == x.shape[1] - 3
    np.testing.assert_allclose(model.predict(x), with_ones @ w, atol=1e-10)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_mostly_zero_rows_fill_no_dense_buffer(form):
    random, x = np.random.default_rng(0), form(np.eye(200)[np.arange(4000) % 200])
    fit((x, t := random.normal(size=4000)), reg_param=1)  # Imports don't count.
    with peak_bytes() as peak:
        fit((x, t), reg_param=1)
    assert peak[0] < 8 * 4000 * 200 / 2


@pytest.mark.parametrize("effect", [1, 1e5])  # The larger takes the summary again, of what the category leaves.
def test_a_sparse_vector_beside_a_category(tmp_path, effect):
    (x, t), kinds, weights = one_hot(3000), np.arange(3000) % 4, np.arange(3000) % 3 + 0.5
    t += effect * kinds
    vectors = [{"type": 0, "size": len(row), "indices": row.nonzero()[0], "values": row[row != 0]} for row in x]
    table = pd.DataFrame({"v": vectors, "kind": pd.Categorical(kinds), "w": weights, "label": t})
    table.to_parquet(tmp_path / "table.parquet")
    model = fit(tmp_path / "table.parquet", weight="w", categorical="kind", reg_param=0.01, standardize=False)
    assert_model(model, *ridge(np.column_stack([x, np.eye(4)[kinds]]), t, 0.01, weights=weights))


def test_newtons_method_on_filled_and_thin_columns():
    x, t = one_hot(3000)
    model = fit((sparse.csr_array(x), t > 0), loss="logistic", reg_param=1e-3, standardize=False)
    peer = LogisticRegression(C=1 / 3, solver="newton-cholesky", tol=1e-12).fit(x, t > 0)
    assert_model(model, peer.coef_[0], peer.intercept_[0], 1e-7)
    assert model.report["passes"] < 20


@pytest.mark.parametrize(("rows", "solver"), [(2000, "cg"), (150_000, "closed")])
def test_a_search_over_many_levels_takes_the_summary_where_rows_are_many(rows, solver):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 6))).assign(kind=pd.Categorical(np.arange(rows) % 520))
    assert fit((table, random.normal(size=rows)), reg_param=[1, 0.1]).report["solver"] == solver


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_dummy_columns_give_the_model_of_their_category(is_sparse, loss):
    random = np.random.default_rng(0)
    kinds, t = pd.Series(np.arange(2000) % 50, dtype="category"), random.random(2000) < 0.3
    found = fit((pd.get_dummies(kinds, sparse=is_sparse), t), loss=loss)
    assert_same(found, fit((kinds.to_frame(), t), loss=loss))


def test_a_sparse_column_of_pandas_keeps_its_gaps_and_infinities():
    x = pd.DataFrame({"a": pd.arrays.SparseArray([1 / 3, np.nan, 2, np.inf, 5], fill_value=np.nan)})
    assert_model(fit((x, [1, 9, 6, 9, 15]), reg_param=0, missing="drop"), [3], 0)


def test_blocks_that_are_mostly_zero_join_those_that_are_not():
    x, t = one_hot(40_000)
    x[:6000] += np.random.default_rng(0).random((6000, x.shape[1]))
    for engine in ("summary", "block"):
        assert_model(fit((x, t), reg_param=0.01, standardize=False, engine=engine), *ridge(x, t, 0.01), 1e-7)
