"""The L1 penalty, on each of its three solvers."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_model, assert_same, policies, run_python, slopes
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import ElasticNet, LassoCV
from sklearn.model_selection import PredefinedSplit

from sparkridge import SparkRidgeError, fit
from sparkridge.numerics import lasso
from sparkridge.numerics.subsets import Folds

LOSSES = ["squared", "logistic", "poisson", "gamma", "tweedie"]
FEATURES = ["age", "a", "b", "zone"]


def assert_optimal(gradient, w, l1, l2, tolerance):
    smooth = gradient + l2 * w
    np.testing.assert_allclose(np.where(w, smooth + l1 * np.sign(w), 0), 0, atol=tolerance)
    assert (abs(smooth) <= l1 + tolerance)[w == 0].all()


@pytest.mark.parametrize("loss", LOSSES)
@given(
    seed=st.integers(0, 10**6),
    share=st.sampled_from([0, 0.1, 0.5, 1]),
    reg_param=st.sampled_from([1e-4, 0.01, 0.1, 1]),
    route=st.sampled_from([{}, {"engine": "block"}, {"solver": "lbfgs"}]),
    intercept=st.booleans(),
    standardize=st.booleans(),
)
def test_the_optimality_conditions_hold(loss, seed, share, reg_param, route, intercept, standardize):
    frame, options = policies(loss, 200, seed), {"features": FEATURES, "weight": "w", "offset": "shift", **route}
    model = fit(frame, None, reg_param, 5, intercept, standardize, loss, l1_ratio=share, **options)
    x, shares = pd.get_dummies(frame[FEATURES]).to_numpy(float), frame["w"].to_numpy() / frame["w"].sum()
    scale = np.sqrt(shares @ (x - shares @ x) ** 2) ** (standardize * (np.arange(6) < 3))
    slope = shares * slopes(loss, x @ model.coefficients + model.intercept + frame["shift"], frame["label"])
    assert model.report["converged"] and (abs(slope.sum()) < 1e-7 if intercept else model.intercept == 0)
    assert_optimal(slope @ x, model.coefficients, reg_param * share * scale, reg_param * (1 - share) * scale**2, 1e-6)
    assert model.report["nonzero"] == np.count_nonzero(model.coefficients)


@given(seed=st.integers(0, 10**6), rows=st.sampled_from([10, 200]), size=st.sampled_from([1e-4, 0.01, 0.3]))
def test_singular_quadratics_are_minimized_from_any_start(seed, rows, size):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 40)) + random.normal(size=(rows, 1))
    x[:, 1], t, l1 = x[:, 0], random.normal(size=rows), size * random.random(40) * (np.arange(40) < 39)
    start = random.normal(size=40) * random.integers(0, 2)
    w, converged = lasso.minimize(lasso.Hessian.of_rows(x / rows**0.5), x.T @ (x @ start - t) / rows, l1, start, 1e-11)
    assert converged
    assert_optimal(x.T @ (x @ w - t) / rows, w, l1, 0, 1e-10)


@given(seed=st.integers(0, 10**6), share=st.floats(0.05, 1), shape=st.sampled_from([(100, 30), (25, 60)]))
def test_agreement_with_scikit_learn(seed, share, shape):
    random = np.random.default_rng(seed)
    x = random.normal(size=shape) + random.normal(size=(shape[0], 1))
    t = x[:, :3] @ [1, -2, 3] + random.normal(size=shape[0])
    peer, model = (
        ElasticNet(0.1, l1_ratio=share, tol=1e-14, max_iter=10**6).fit(x, t),
        fit((x, t), None, 0.1, standardize=False, l1_ratio=share),
    )
    assert_model(model, peer.coef_, peer.intercept_, 1e-7)
    np.testing.assert_array_equal(model.coefficients == 0, peer.coef_ == 0)


def test_a_whole_search_takes_one_pass_and_matches_scikit_learn():
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 50))
    t = x[:, :5].sum(axis=1) + random.normal(size=500)
    model = fit((x, t), l1_ratio=1, standardize=False)
    selection, folds = model.report["selection"], PredefinedSplit(Folds(0, 5).groups(np.arange(500), None))
    peer = LassoCV(alphas=selection["reg_params"], cv=folds, tol=1e-12).fit(x, t)
    np.testing.assert_allclose(2 * np.array(selection["losses"]), peer.mse_path_.mean(axis=1), rtol=1e-7)
    assert model.reg_param == peer.alpha_ and model.report["passes"] == 1
    remaining = np.count_nonzero(peer.coef_)
    assert f"leaves {remaining} of 50 terms" in model.summary() and selection["nonzeros"][-1] == 50
    assert f"{remaining} of 50 terms remain" in [axis.get_title() for axis in model.plot().axes]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_path_starts_where_the_last_coefficient_vanishes(loss, intercept):
    frame = policies(loss)
    options = {"loss": loss, "l1_ratio": 0.5, "features": FEATURES, "offset": "shift", "intercept": intercept}
    model = fit(frame, **options)
    top = model.report["selection"]["reg_params"][0]
    assert [fit(frame, None, top * share, **options).report["nonzero"] for share in (1, 0.9999)] == [0, 1]
    assert model.report["converged"] and model.reg_param < top / 5


def test_a_label_in_millions_is_not_left_shrunken():
    frame = policies("squared").eval("label = label * 1e6")
    plain, net = (fit(frame, l1_ratio=share, features=FEATURES).report["validation"]["r2"] for share in (0, 0.5))
    assert net == pytest.approx(plain, abs=0.005)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
@pytest.mark.slow
def test_wide_sparse_data(loss):
    random = np.random.default_rng(0)
    x = sparse.hstack(
        [random.random((2000, 5)) < 0.2, sparse.random_array((2000, 30_000), density=5e-4, random_state=0)], "csr"
    )
    t = random.poisson(np.exp(x[:, :5].sum(axis=1) - 1.5)).clip(0, 1 if loss == "logistic" else None)
    model = fit((x, t), loss=loss, l1_ratio=1)
    slope = slopes(loss, x @ model.coefficients + model.intercept, t) / 2000
    assert_optimal(x.T @ slope, model.coefficients, model.reg_param, 0, 1e-8)
    assert model.report["solver"] == "lbfgs" and model.coefficients[:5].all() and model.report["nonzero"] < 200


def test_lambda_0_has_no_penalty_of_either_kind():
    frame = policies("squared")
    assert_same(fit(frame, None, [0, 100], l1_ratio=1, features=FEATURES), fit(frame, None, 0, features=FEATURES))


def test_a_model_without_terms_can_be_read():
    model = fit(policies("poisson"), reg_param=100, l1_ratio=1, loss="poisson", diagnostics=True)
    assert "leaves 0 of" in model.summary(most=2) and model.plot().axes


@pytest.mark.parametrize("options", [{"l1_ratio": 2}, {"l1_ratio": 1, "solver": "cg"}, {"l1_ratio": 1, "rank": 2}])
def test_refusals(options, problem):
    with pytest.raises(SparkRidgeError, match="l1_ratio"):
        fit(problem, **options)


def test_ridge_does_not_import_scikit_learn():
    code = "import sys, sparkridge; sparkridge.fit(([[1], [2], [3]], [1, 2, 4]), reg_param=1, loss='poisson')"
    assert run_python("-c", f"{code}; print('sklearn' in sys.modules)").stdout == "False\n"


def test_the_figure_of_a_model_with_one_term():
    x = np.random.default_rng(0).normal(size=(50, 3))
    assert len(fit((x, x[:, 0]), l1_ratio=1, diagnostics=True).plot().axes) == 5


def test_warm_starts_keep_a_path_to_a_few_passes_for_each_group():
    frame = policies("poisson", 5000)
    report = fit(frame, None, np.geomspace(0.1, 1e-5, 40), loss="poisson", l1_ratio=0.5, features=FEATURES).report
    assert report["passes"] < 55
