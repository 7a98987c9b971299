"""Poisson, Gamma and Tweedie loss, and offsets under every loss."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import POWERS, assert_same, cli, policies, slopes
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

from sparkridge import SparkRidgeError, fit, load
from sparkridge.numerics.subsets import Folds

FEATURES = ["age", "a", "zone"]
LOG = sm.families.links.Log()
FAMILIES = {
    "squared": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, 1.5),
}


@pytest.mark.parametrize("loss", FAMILIES)
@given(seed=st.integers(0, 10**6), intercept=st.booleans(), weighted=st.booleans(), offset=st.booleans())
def test_the_fit_is_that_of_statsmodels(loss, seed, intercept, weighted, offset):
    frame, role = policies(loss, seed=seed), {"exposure": "years"} if loss in POWERS else {"offset": "shift"}
    options = {"weight": "w"} if weighted else {}
    model = fit(frame, None, 0, loss=loss, features=FEATURES, intercept=intercept, **options | (role if offset else {}))
    table = model.table().query("note == ''")
    x = pd.get_dummies(frame, columns=["zone"], prefix_sep="=").assign(intercept=1).astype(float)
    same = {"family": FAMILIES[loss], "offset": frame["shift"] * offset, "var_weights": frame["w"] ** weighted}
    peer, null = (sm.GLM(x["label"], x[names], **same).fit(tol=1e-14) for names in (table.index, ["intercept"]))
    np.testing.assert_allclose(table[["estimate", "std_error"]].T, [peer.params, peer.bse], rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(model.predict(frame), peer.fittedvalues, rtol=1e-5, atol=1e-6)
    errors = np.array(list(model.report["training"].values())[:2])
    deviances = {"squared": errors**2, "logistic": 2 * errors}.get(loss, errors) * same["var_weights"].sum()
    np.testing.assert_allclose(deviances, [peer.deviance, null.deviance], rtol=1e-9)
    assert list(model.evaluate(frame).values())[:2] == pytest.approx(errors)
    assert model.report["dispersion"] == (pytest.approx(peer.pearson_chi2 / peer.df_resid) if loss in POWERS else None)
    assert ("exp(estimate)" in table) == (loss != "squared")


@pytest.mark.parametrize(("loss", "power"), [*POWERS.items(), ("tweedie", 1.1), ("tweedie", 1.9)])
def test_cross_validation_matches_scikit_learn(loss, power):
    frame, grid = policies(loss), [1, 0.03]
    x, t, folds = frame[["a", "b"]].to_numpy(), frame["label"].to_numpy(), Folds(0, 5).groups(np.arange(400), None)
    predicted = np.zeros((2, 400))
    for i, fold in np.ndindex(2, 5):
        peer = TweedieRegressor(power=power, alpha=grid[i], link="log", solver="newton-cholesky", tol=1e-12)
        predicted[i, folds == fold] = peer.fit(x[folds != fold], t[folds != fold]).predict(x[folds == fold])
    model = fit((x, t), None, grid, standardize=False, loss=loss, power=power if loss == "tweedie" else None)
    deviances = [mean_tweedie_deviance(t, own, power=power) for own in predicted]
    np.testing.assert_allclose(2 * np.array(model.report["selection"]["losses"]), deviances, rtol=1e-5)
    assert model.report["validation"]["deviance"] == pytest.approx(min(deviances), rel=1e-5)


@pytest.mark.parametrize("loss", POWERS)
@pytest.mark.slow
def test_wide_sparse_data(loss):
    random = np.random.default_rng(0)
    x = sparse.random_array((1500, 20_000), density=1e-3, random_state=0, format="csr")
    t = random.poisson(np.exp(x @ random.normal(0, 0.3, 20_000))) + (loss == "gamma")
    model = fit((x, t), reg_param=1e-3, loss=loss)
    slope = slopes(loss, x @ model.coefficients + model.intercept, t) / 1500
    assert model.report["solver"] == "lbfgs" and abs(slope.sum()) < 1e-8
    np.testing.assert_allclose(x.T @ slope, -1e-3 * model.coefficients, atol=1e-9)


def test_deciles_compare_rates_per_unit_of_exposure():
    frame = policies("poisson", 5000)
    model = fit(frame, reg_param=0, loss="poisson", features=FEATURES, exposure="years")
    ranked = frame.assign(expected=model.predict(frame)).eval("rate = expected / years").sort_values("rate")
    deciles = ((ranked["years"].cumsum() - ranked["years"] / 2) / ranked["years"].sum() * 10).astype(int)
    sums = ranked.groupby(deciles)[["expected", "label", "years"]].sum()
    found = pd.DataFrame(model.report["training"]["calibration"])[["predicted", "observed"]]
    np.testing.assert_allclose(found, sums[["expected", "label"]].div(sums["years"], axis=0))
    assert "per unit of exposure" in model.summary() and "dispersion" in model.summary()
    assert model.table()["exp(estimate)"].tolist() == np.exp(model.table()["estimate"]).tolist()


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("scale", [1e-9, 1e7, 1e12])
@pytest.mark.parametrize("loss", POWERS)
def test_the_unit_of_the_label_moves_only_the_intercept(loss, scale, solver):
    frame, options = policies(loss), {"reg_param": 0, "loss": loss, "features": FEATURES, "solver": solver}
    for intercept in (True, False):  # Without one, the first step from margins of 0 would overflow.
        plain = fit(frame, intercept=intercept, **options)
        scaled = fit(frame.assign(label=frame["label"] * scale), intercept=intercept, **options)
        assert scaled.report["converged"] and scaled.table()["std_error"].notna().sum() == 5
        np.testing.assert_allclose(scaled.predict(frame), scale * plain.predict(frame), rtol=1e-6)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_a_level_without_claims(loss):
    frame = policies(loss)
    frame.loc[frame["zone"] == "w", "label"] = 0
    model, others = (fit(rows, None, 0, loss=loss, features=FEATURES) for rows in (frame, frame.query("zone != 'w'")))
    assert model.report["converged"] and np.isfinite(model.coefficients).all()
    assert model.table().loc["zone=w", "note"] == "separated" and "no label above 0" in model.summary()
    np.testing.assert_allclose(model.coefficients[:-1], others.coefficients, rtol=1e-6)
    assert fit(frame, loss=loss, features=FEATURES).report["converged"]


def test_a_wild_held_out_row_overflows_nothing():
    frame = policies("poisson")
    frame.loc[7, "a"] = 1e6
    model = fit(frame, loss="poisson", features=FEATURES)
    assert model.report["converged"] and model.coefficients[0] == pytest.approx(0.05, abs=0.02)


def test_two_claims_fit_on_every_seed():
    x, t = np.random.default_rng(0).normal(size=(100, 2)), np.isin(np.arange(100), [17, 62]) * 3
    assert all(fit((x, t), loss="poisson", reg_param=[1, 0.1], seed=seed).report["converged"] for seed in range(12))


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        (
            {"label": -1},
            {"loss": "poisson"},
            "row 4, column 'label' holds -1, but this loss needs labels of at least 0",
        ),
        ({"label": 0}, {"loss": "gamma"}, "row 4, column 'label' holds 0, but gamma loss needs labels above 0"),
        (
            {"years": 0},
            {"loss": "poisson", "exposure": "years"},
            "row 4, column 'years' .* must be above 0. Use missing",
        ),
        ({"shift": 365}, {"loss": "poisson", "offset": "shift"}, "row 4, column 'shift' holds 365.* use exposure"),
        ({}, {"exposure": "years"}, "exposure needs poisson"),
        ({}, {"loss": "gamma", "exposure": "zone"}, "the exposure must be a number"),
        ({}, {"loss": "gamma", "exposure": "years", "offset": "shift"}, "either offset or exposure"),
        ({}, {"loss": "gamma", "offset": "label"}, "both the label and the offset"),
        ({}, {"loss": "tweedie", "power": 2}, "between 1"),
        ({}, {"loss": "gamma", "power": 1.5}, "power needs loss='tweedie'"),
        ({}, {"loss": "gamma", "solver": "gd"}, "needs a step"),
    ],
)
def test_refusals(cell, options, message):
    frame = policies("gamma")
    frame.loc[3, list(cell)] = list(cell.values())
    with pytest.raises(SparkRidgeError, match=message):
        fit(frame, reg_param=1, **options)


def test_labels_that_are_all_zero_are_refused():
    with pytest.raises(SparkRidgeError, match="no label above 0"):
        fit(policies("poisson").assign(label=0), loss="poisson")


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_an_exposure_that_is_not_above_0_is_a_gap(missing):
    frame, options = policies("poisson"), {"reg_param": 0.1, "loss": "poisson", "exposure": "years"}
    frame.loc[:2, "years"] = [0, -1, np.nan]
    model = fit(frame, missing=missing, **options)
    assert_same(model, fit(frame[3:], **options), 1e-7)
    assert model.report["dropped_rows"] == 3 and np.isnan(model.predict(frame)).tolist() == [True] * 3 + [False] * 397


def test_a_saved_model_predicts_with_its_exposure_and_not_without(tmp_path):
    frame = policies("tweedie").drop(columns=["shift", "w"])
    frame.to_csv(tmp_path / "t.csv", index=False)
    flags = "--loss", "tweedie", "--power", 1.7, "--exposure", "years", "--figure", tmp_path / "f.png"
    cli("fit", tmp_path / "t.csv", *flags, "--out", tmp_path / "m")
    cli("predict", tmp_path / "m", tmp_path / "t.csv", "--out", tmp_path / "p.csv")
    model, written = load(tmp_path / "m"), pd.read_csv(tmp_path / "p.csv")["prediction"]
    np.testing.assert_allclose(written, model.predict(frame.assign(years=1)) * frame["years"])
    assert model.evaluate(frame)["deviance"] == pytest.approx(mean_tweedie_deviance(frame["label"], written, power=1.7))
    for data in (frame.drop(columns="years"), np.ones((2, 4))):
        with pytest.raises(SparkRidgeError, match="no column 'years', the model's exposure"):
            model.predict(data)


def test_on_a_spark_frame(spark):
    frame, options = policies("poisson"), {"reg_param": 0.01, "loss": "poisson", "exposure": "years", "drop": "shift"}
    rows = spark.createDataFrame(frame)
    model = fit(rows, **options)
    assert_same(model, fit(frame, **options), 1e-7)
    np.testing.assert_allclose(model.predict(rows).toPandas()["prediction"], model.predict(frame))


def test_labels_out_of_range_are_left_out_where_they_do_not_count(tmp_path, capsys):
    frame, options = policies("tweedie"), {"reg_param": 0.1, "loss": "gamma", "features": FEATURES}
    model, has_cost = fit(frame.query("label > 0"), **options), frame["label"] > 0
    assert_same(fit(frame.assign(w=has_cost), weight="w", **options), model, 1e-7)
    assert_same(fit(frame.assign(a=frame["a"].where(has_cost)), missing="drop", **options), model, 1e-7)
    model.save(tmp_path / "m")
    frame.loc[has_cost.idxmin(), "a"] = 1e6
    frame.to_csv(tmp_path / "t", index=False)
    cli("predict", tmp_path / "m", tmp_path / "t", "--out", tmp_path / "p.csv")
    printed = capsys.readouterr().out
    assert f"{has_cost.sum()} labelled rows" in printed and "their prediction is infinite" in printed


def sentinel(loss, value):
    """One cell is far out on the side that the model fits as certain."""
    frame = policies(loss, 2000)[["a", "age", "label"]]
    frame.loc[7, ["a", "label"]] = -value, 0
    return frame, {"loss": loss, "standardize": False}


@pytest.mark.parametrize("value", [1e6, 1e9])
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("penalty", [{"reg_param": 0}, {"reg_param": 1e-9, "l1_ratio": 0.5}])
def test_newtons_method_gets_past_a_sentinel(loss, value, penalty):
    frame, options = sentinel(loss, value)
    model = fit(frame, **options, **penalty)
    assert_same(model, fit(frame.drop(7), **options, **penalty), 1e-4)
    assert model.report["passes"] < 100


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_fold_without_the_sentinel_is_fitted_in_its_own_units(loss):
    frame, options = sentinel(loss, 999_999)
    found, clean = (fit(rows, None, [1, 1e-2], **options) for rows in (frame, frame.replace(-999_999, -5)))
    np.testing.assert_allclose(found.report["selection"]["losses"], clean.report["selection"]["losses"], rtol=2e-3)
