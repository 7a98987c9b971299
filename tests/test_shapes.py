"""Shapes that take a route of their own: more columns than rows, and enough rows for a block of each fold."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_model, assert_same, csv_text, peak_bytes, ridge, write
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss

from sparkridge import fit
from sparkridge.numerics.subsets import Folds


def wide(rows, width, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width)) + random.normal(size=(rows, 3)) @ random.normal(size=(3, width))
    return x, x[:, :3] @ [3, -2, 1] + random.normal(size=rows)


def folds_of(rows, count=5):
    return Folds(0, count).groups(np.arange(rows), None)


@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(12, 40), (30, 31), (38, 36), (60, 20)]),
    intercept=st.booleans(),
    standardize=st.booleans(),
    oddity=st.sampled_from(["none", "weights", "scales", "repeats", "zeros"]),
    count=st.sampled_from([2, 5]),
)
def test_held_out_losses_and_the_model_on_any_shape(seed, shape, intercept, standardize, oddity, count):
    (x, t), random, grid = wide(*shape, seed), np.random.default_rng(seed), [10, 1, 0.1, 0.01, 1e-4][-count:]
    weights = random.random(len(t)) + 0.1 if oddity == "weights" else np.ones(len(t))
    x *= {"scales": 10 ** random.uniform(-3, 3, shape[1]), "zeros": np.arange(shape[1]) % 3 > 0}.get(oddity, 1)
    x[1::2] = x[::2] if oddity == "repeats" else x[1::2]
    model = fit((x, t, weights), reg_param=grid, intercept=intercept, standardize=standardize)
    expected = np.zeros(len(grid))
    for held in folds_of(len(t)) == np.arange(5)[:, None]:
        for i, value in enumerate(grid):
            w, b = ridge(x[~held], t[~held], value, intercept, standardize, weights[~held])
            expected[i] += weights[held] @ (x[held] @ w + b - t[held]) ** 2 / 2 / weights.sum()
    np.testing.assert_allclose(model.report["selection"]["losses"], expected, rtol=1e-6)
    assert_model(model, *ridge(x, t, model.reg_param, intercept, standardize, weights), 1e-7)


def test_repeated_rows_of_wide_data_cost_no_digits():
    x, t = wide(10, 60)
    x *= np.geomspace(1e-4, 1e4, 60)
    twice = fit((np.vstack([x, x]), np.append(t + 1, t - 1)), reg_param=1e-8, standardize=False)
    assert_model(twice, *ridge(x, t, 1e-8), 1e-7)


def test_a_constant_column_of_wide_data_is_unpenalized_without_an_intercept():
    x, t = wide(15, 50)
    model = fit((np.column_stack([x, np.full(15, 2.0)]), t), reg_param=0.1, intercept=False)
    w, b = ridge(x, t, 0.1, standardize=True)
    assert_model(model, np.append(w, b / 2), 0)


def test_wide_parts_and_levels_give_the_model_of_their_columns(tmp_path):
    x, t = wide(24, 50)
    for i in range(4):
        write(tmp_path / f"{i}.csv", csv_text(x[6 * i : 6 * i + 6], t[6 * i : 6 * i + 6]))
    assert_same(fit(tmp_path), fit((x, t)), 1e-7)
    levels = np.arange(24) % 3
    model = fit(pd.DataFrame(x).assign(kind=pd.Categorical(levels), label=t), reg_param=0.1, standardize=False)
    assert_model(model, *ridge(np.column_stack([x, np.eye(3)[levels]]), t, 0.1))


@pytest.mark.parametrize(("used", "share"), [(5000, 0), (20, 0), (5000, 1), (5000, 0.001)])
def test_wide_data_takes_no_square_matrix(used, share):
    x, t = wide(30, 5000)
    x[:, used:] = 0
    fit((x[:, :99], t), reg_param=0.01, l1_ratio=1)  # Imports don't count.
    with peak_bytes() as peak:
        fit((x, t), reg_param=0.1, l1_ratio=share)
    assert peak[0] < 30 * x.nbytes


def test_a_wide_lasso_agrees_with_scikit_learn():
    x, t = wide(40, 600)
    peer = Lasso(0.05, tol=1e-14, max_iter=10**6).fit(x, t)
    assert_model(fit((x, t), reg_param=0.05, l1_ratio=1, standardize=False), peer.coef_, peer.intercept_, 1e-7)


def test_a_fold_of_wide_data_borrows_no_preconditioner():
    exact, iterated = (fit(wide(30, 120), solver=solver).report["selection"]["losses"] for solver in ("auto", "cg"))
    np.testing.assert_allclose(iterated, exact, rtol=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
def test_blocks_of_one_fold_give_the_held_out_losses(weighted):
    random, grid = np.random.default_rng(0), [0.1, 0.001]
    x, weights = random.normal(size=(8000, 4)), random.random(8000) if weighted else np.ones(8000)
    t = random.random(8000) < expit(x @ [1, -1, 0.5, 0])
    model = fit((x, t, weights) if weighted else (x, t), loss="logistic", reg_param=grid, standardize=False)
    for value, found in zip(grid, model.report["selection"]["losses"], strict=True):
        predictions = np.empty(8000)
        for held in folds_of(8000) == np.arange(5)[:, None]:
            peer = LogisticRegression(C=1 / value / weights[~held].sum(), solver="newton-cholesky", tol=1e-10)
            predictions[held] = peer.fit(x[~held], t[~held], weights[~held]).predict_proba(x[held])[:, 1]
        assert found == pytest.approx(log_loss(t, predictions, sample_weight=weights), rel=1e-6)
    assert model.report["validation"]["log_loss"] == pytest.approx(min(model.report["selection"]["losses"]))


@pytest.mark.parametrize("with_levels", [False, True])
@pytest.mark.parametrize("store", range(5))
def test_a_column_that_only_one_fold_uses(store, with_levels):
    (x, t), stores = wide(400, 4), np.arange(400) // 80
    x[:, 3] = (stores == store) * (x[:, 3] + 9)
    table = pd.DataFrame(x).assign(store=stores, label=t + x[:, 3])
    table = table.assign(kind=pd.Categorical(np.arange(400) % 3)) if with_levels else table
    summary, block = (fit(table, group="store", reg_param=[1, 0.01], engine=one) for one in ("summary", "block"))
    np.testing.assert_allclose(summary.report["selection"]["losses"], block.report["selection"]["losses"], rtol=1e-4)


def test_the_closed_form_takes_a_wide_file_whose_rows_are_not_yet_counted(tmp_path):
    x, t = wide(6, 13_000)
    model = fit(write(tmp_path / "wide.csv", csv_text(x, t)), reg_param=1, solver="closed")
    assert_same(model, fit((x, t), reg_param=1), 1e-7)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_lasso_path_reaches_flags_beside_a_rare_large_amount(loss):
    random = np.random.default_rng(0)
    x = (random.random((3000, 11)) < 0.08) * np.append(np.ones(10), 0)
    x[:240, -1] = random.gamma(4, 1e6, 240)
    margin = x @ np.append(np.resize([2, -2], 10), 5e-7) + random.logistic(size=3000)
    data = x, margin if loss == "squared" else margin > 0
    default, scaled = (fit(data, loss=loss, l1_ratio=1, standardize=one).report for one in (None, True))
    assert default["nonzero"] == 11
    assert min(default["selection"]["losses"]) == pytest.approx(min(scaled["selection"]["losses"]), rel=1e-3)


def test_correlated_wide_columns_go_over_to_newtons_method():
    random = np.random.default_rng(0)
    bumps = np.exp(-100 * (np.linspace(0, 1, 300) - random.random((30, 1))) ** 2)
    x = random.normal(size=(120, 30)) @ bumps
    t = random.poisson(np.exp(3 + x[:, 60] / x[:, 60].std()))
    model = fit((x, t), loss="poisson", reg_param=1e-3, standardize=False)
    peer = PoissonRegressor(alpha=1e-3, solver="newton-cholesky", tol=1e-12).fit(x, t)
    assert model.report["solver"] == "newton" and model.report["passes"] < 100
    assert_model(model, peer.coef_, peer.intercept_, 1e-6)


@pytest.mark.parametrize("share", [0, 1])
def test_a_search_goes_on_past_a_dip_to_useful_columns_in_small_units(share):
    random = np.random.default_rng(3)
    x = random.normal(size=(700, 260))
    t = x[:, :180] @ random.normal(size=180) / 20 + x[:, -5:].sum(axis=1) * 0.7 + 0.3 * random.normal(size=700)
    x[:, 180:] /= 300
    model = fit((x, t), standardize=False, l1_ratio=share, engine="auto" if share else "block")
    assert model.report["validation"]["rmse"] < 0.45


def test_a_search_among_useless_columns_ends_early():
    x, t = wide(60, 600)
    tried = fit((x, t > 0), loss="logistic", l1_ratio=1).report["selection"]
    assert len(tried["losses"]) <= np.argmin(tried["losses"]) + 4


@pytest.mark.slow
def test_a_lasso_on_thousands_of_correlated_columns_converges():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 2100)) + random.normal(size=(300, 1))
    margin = x[:, :40] @ random.normal(size=40)
    t = random.poisson(np.exp(1 + margin / margin.std()))
    model = fit((x, t), loss="poisson", reg_param=1e-3, l1_ratio=1, standardize=False)
    slopes, is_used = (t - model.predict(x)) @ x / 300, model.coefficients != 0
    np.testing.assert_allclose(slopes[is_used], 1e-3 * np.sign(model.coefficients[is_used]), rtol=1e-4)
    assert abs(slopes).max() < 1.0001e-3
