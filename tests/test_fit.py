import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import assert_model, assert_same, csv_text, ridge, write
from hypothesis import given
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures

from sparkridge import SparkRidgeError, fit
from sparkridge.numerics.subsets import Draw, Folds

BOTH_ENGINES = pytest.mark.parametrize("engine", ["summary", "block"])


@given(
    seed=st.integers(0, 10**6),
    rows=st.sampled_from([12, 200, 3000]),
    reg_param=st.sampled_from([0, 1e-3, 5.0]),
    intercept=st.booleans(),
    standardize=st.booleans(),
    engine=st.sampled_from(["summary", "block"]),
)
def test_any_weighted_fit_matches_numpy(seed, rows, reg_param, intercept, standardize, engine):
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, 4)) * 10.0 ** random.integers(-2, 3, 4) + random.standard_normal(4)
    t, weights = random.standard_normal(rows) + x[:, 0], random.random(rows) * (np.arange(rows) % 5 > 0)
    model = fit((x, t, weights), None, reg_param, 5, intercept, standardize, engine=engine, tolerance=1e-12)
    assert_model(model, *ridge(x, t, reg_param, intercept, standardize, weights), tolerance=1e-7)


@pytest.mark.parametrize("closeness", [1, 1e-1, 1e-3, 1e-7])
def test_many_rows_keep_their_digits_however_collinear(closeness):
    random = np.random.default_rng(1)
    x = random.standard_normal((20_000, 3))
    x[5000:, 2] = x[5000:, 1] * 1e3 + closeness * x[5000:, 2]
    x[:5000, 2] *= closeness
    x[:5000, 1] *= closeness
    assert_model(fit((x, x @ [1, 2, 3] + 4), reg_param=0), [1, 2, 3], 4, tolerance=1e-11 / closeness)


def test_nist_problems_split_over_parts(reference, tmp_path):
    def digits(found, certified):
        return float(-np.log10(max(abs(found[certified != 0] / certified[certified != 0] - 1).max(initial=0), 1e-15)))

    results = {}
    for path in sorted((reference / "nist").glob("*.dat")):
        lines = path.read_text().splitlines()
        certified = np.array(
            [m.groups() for line in lines[30:55] if (m := re.match(r"\s*B(\d+)\s+(\S+)\s+(\S+)", line))], float
        )
        data = np.loadtxt(lines[60:])
        x = data[:, 1:] if path.stem == "Longley" else data[:, 1:] ** np.arange(1, certified[-1, 0] + 1)
        (tmp_path / path.stem).mkdir()
        for i, rows in enumerate(np.array_split(np.arange(len(x)), 3)):
            write(tmp_path / path.stem / f"part-{i}.csv", csv_text(x[rows], data[rows, 0]))
        model = fit(tmp_path / path.stem, reg_param=0, intercept=certified[0, 0] == 0)
        found = model.table()[["estimate", "std_error"]].to_numpy().T
        results[path.stem] = *map(digits, found, certified.T[1:]), model.report["passes"]
        assert model.report["rank"] == x.shape[1]
    print(*(f"{name} {a:.1f} {b:.1f} {passes}" for name, (a, b, passes) in results.items()), sep="\n")
    coefficients, deviations, _ = np.array(list(results.values())).T
    assert len(results) == 11 and coefficients.min() >= 7 and deviations.min() >= 6.5
    assert [name for name, (*_, passes) in results.items() if passes > 1] == ["Filip", "Wampler5"]


def test_million_song_and_wine(reference):
    expected, songs = json.loads((reference / "expected.json").read_text()), reference / "tables/millionsong.txt"
    for kind, rmse in (("linear", 15.62), ("quadratic", 14.85)):
        chosen = fit(songs, 0, quadratic=kind == "quadratic").report
        assert chosen["validation"]["rmse"] == pytest.approx(rmse, abs=0.05) and chosen["passes"] == 1
        known = expected["millionsong"][f"{kind}, all rows, reg_param 1e-5, intercept, not standardized"]
        model = fit(songs, 0, 1e-5, standardize=False, quadratic=kind == "quadratic")
        found = [model.intercept, *model.coefficients[:3], model.report["training"]["rmse"]]
        np.testing.assert_allclose(found, [known["intercept"], *known["w_first_3"], known["train_rmse"]], rtol=1e-9)
    (wine,) = expected["winequality-red"].values()
    assert_model(fit(reference / "tables/winequality-red.csv", "quality", 0.01), wine["w"], wine["intercept"])


@BOTH_ENGINES
def test_cross_validation_learns_means_and_scales_from_training_folds_alone(problem, engine):
    x, t = problem
    x[::7, 1], x[3, 1] = np.nan, 11
    folds, grid = Folds(3, 4).groups(np.arange(len(t)), None), [10.0, 0.3, 1e-3]
    errors, baseline = np.zeros((len(grid), len(t))), np.zeros(len(t))
    for held in (folds == fold for fold in range(4)):
        filled = SimpleImputer().fit(x[~held]).transform(x)
        baseline[held] = t[held] - t[~held].mean()
        for i, reg_param in enumerate(grid):
            w, b = ridge(filled[~held], t[~held], reg_param, standardize=True)
            errors[i, held] = filled[held] @ w + b - t[held]
    model = fit((x, t), reg_param=grid, folds=4, seed=3, missing="mean", engine=engine)
    losses, held_out = np.mean(errors**2, axis=1) / 2, model.report["validation"]
    np.testing.assert_allclose(model.report["selection"]["losses"], losses, rtol=1e-10 if engine == "summary" else 1e-4)
    assert held_out["baseline_rmse"] == pytest.approx(np.sqrt(np.mean(baseline**2)))
    assert held_out["r2"] == pytest.approx(1 - 2 * losses.min() / t.var(), rel=1e-4)
    assert_model(model, *ridge(SimpleImputer().fit_transform(x), t, grid[losses.argmin()], standardize=True), 1e-7)
    assert model.report["filled_cells"] == 43


def test_the_split_keeps_test_rows_out_of_training(problem):
    x, t = problem
    test = Draw(0, (0.6, 0.8)).groups(np.arange(len(t)), None) == 2
    model = fit((x, t), split=(60, 20, 20))
    assert_model(model, *ridge(x[~test], t[~test], model.reg_param, standardize=True))
    assert model.report["test"]["rmse"] == pytest.approx(np.sqrt(np.mean((model.predict(x[test]) - t[test]) ** 2)))
    assert_same(model, fit((x * np.where(test, 99, 1)[:, None], t + 99 * test), split=(60, 20, 20)))


def test_a_separate_test_set(problem):
    x, t = problem
    model = fit((x[:200], t[:200]), test=(x[200:], t[200:]))
    assert model.report["test"]["rmse"] == pytest.approx(np.sqrt(np.mean((model.predict(x[200:]) - t[200:]) ** 2)))
    assert model.report["test"]["baseline_rmse"] == pytest.approx(np.sqrt(np.mean((t[:200].mean() - t[200:]) ** 2)))


def test_folds_are_seeded_balanced_and_separate_equal_rows(problem):
    assert fit(problem).report == fit(problem).report != fit(problem, seed=1).report
    assert set(np.bincount(Folds(0, 5).groups(np.arange(1003), None))) == {200, 201}


def test_quadratic_terms_match_scikit_learn(problem):
    x, t = problem
    expanded = PolynomialFeatures(2, include_bias=False).fit_transform(x)
    peer = Ridge(alpha=0.1 * len(t)).fit(expanded, t)
    model = fit(
        pd.DataFrame(x, columns=list("abcde")).assign(label=t), reg_param=0.1, standardize=False, quadratic=True
    )
    assert_model(model, peer.coef_, peer.intercept_)
    np.testing.assert_allclose(model.predict(x), peer.predict(expanded))
    assert model.feature_names[4:7] == ["e", "a * a", "a * b"]


def test_the_automatic_grid_reaches_the_lambda_that_squared_years_need():
    years = np.tile(np.arange(2016, 2025.0), 20)[:, None]
    assert fit((years, (years[:, 0] - 2020) ** 2), quadratic=True).report["validation"]["rmse"] < 1e-6


def test_an_expansion_too_wide_is_refused_with_its_width():
    with pytest.raises(SparkRidgeError, match="2,147,581,952"):
        fit((np.zeros((2, 65_536)), np.zeros(2)), quadratic=True)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("shape", "rank"), [("duplicate", 5), ("constant", 5), ("wide", 3)])
def test_singular_problems_get_the_minimum_norm_solution(problem, shape, rank, intercept):
    x, t = problem
    extra = {"duplicate": 2 * x[:, 1], "constant": np.full(len(t), 0.1), "wide": x[:, 0] ** 2}[shape]
    rows = slice(4 if shape == "wide" else None)
    x, t = np.column_stack([x, extra])[rows], t[rows]
    model = fit((x, t), reg_param=0, intercept=intercept, standardize=False)
    assert_model(model, *ridge(x, t, 0, intercept))
    assert model.report["rank"] == rank + (not intercept and shape != "duplicate")


@BOTH_ENGINES
@pytest.mark.parametrize("standardize", [True, False])
def test_a_hand_added_bias_column(standardize, engine):
    model = fit(([[1, 0], [1, 1]], [1, 2]), reg_param=0, intercept=False, standardize=standardize, engine=engine)
    assert_model(model, [1, 1], 0)


@BOTH_ENGINES
def test_a_constant_label(problem, engine):
    model = fit((problem[0], np.full(300, 17)), engine=engine)
    assert_model(model, np.zeros(5), 17, tolerance=1e-12)
    assert model.report["converged"] and model.report["validation"]["r2"] is None


@BOTH_ENGINES
def test_timestamps_keep_full_accuracy(problem, engine):
    x, t = np.round(problem[0] * 4), np.round(problem[1] * 4)
    w, _ = ridge(x, t, 0.01, standardize=True)
    model = fit((x + np.array([1.7e9, 0, 0, 0, 0]), t + 1.7e9), reg_param=0.01, engine=engine, tolerance=1e-13)
    np.testing.assert_allclose(model.coefficients, w, rtol=1e-11)


def test_glmnets_answer():
    model = fit(([[0, 5], [1, 7], [2, 11], [3, 13]], [17, 19, 23, 29]), reg_param=0.1 / 21**0.5, standardize=False)
    assert_model(model, [2.2362361, 0.6159732], 13.1018870, tolerance=1e-7)


def test_float32_is_summed_in_double_precision(problem):
    x = problem[0].astype(np.float32)
    assert_model(fit((x, problem[1]), reg_param=0.1), *ridge(x.astype(float), problem[1], 0.1, standardize=True), 1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reg_param": -1}, "reg_param must be"),
        ({"reg_param": float("nan")}, "reg_param must be"),
        ({"drop": [1]}, "is the label"),
        ({"test": ([[1e200] * 5], [1])}, "overflows"),
        ({"folds": 1}, "folds must be"),
        ({"solver": "newton"}, "solver must be one of"),
        ({"loss": "logistic", "solver": "cg"}, "needs squared loss"),
        ({"split": (0.8, 0.2)}, "three shares"),
    ],
)
def test_bad_options(problem, options, message):
    with pytest.raises(SparkRidgeError, match=message):
        fit(problem, **options)


@BOTH_ENGINES
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (([[1.0]], [1.0]), "too few rows"),
        ((np.empty((0, 2)), []), "no rows"),
        (([[1], [2]], [1, 2, 3]), "2 rows"),
        (([[1], [2]], [1, 2], [1, -1]), "row 2.*negative"),
        (([[1], [2]], [1, 2], [0, 0]), "weight above zero"),
        (([[1], [np.inf]], [1, 2]), r"row 2, column 'features\[0\]'"),
        (([[1e200], [-1e200]], [1, 2]), "overflow"),
    ],
)
def test_bad_arrays(data, message, engine):
    with pytest.raises(SparkRidgeError, match=message):
        fit(data, engine=engine)
