import json

import numpy as np
import pandas as pd
import pytest
from helpers import assert_model, assert_same, cli, write
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from sparkridge import SparkRidgeError, fit, load
from sparkridge.numerics.losses import LOSSES
from sparkridge.numerics.subsets import Folds


def clicks(rows=2000, base=-1.0, seed=0):
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, 4))
    return x, (random.random(rows) < expit(x @ [1, -0.5, 0.25, 0] + base)).astype(float)


def scikit(x, t, reg_param, weights=None, **options):
    total = len(t) if weights is None else weights.sum()
    peer = LogisticRegression(C=1 / (reg_param * total), solver="newton-cholesky", tol=1e-13, max_iter=200, **options)
    peer.fit(x, t, weights)
    return peer.coef_[0], np.ravel(peer.intercept_)[0]


@pytest.mark.parametrize("kind", ["plain", "rare", "badly scaled", "weighted", "sparse", "no intercept"])
def test_coefficients_match_scikit_learn(kind):
    x, t = clicks(40_000, -7.5) if kind == "rare" else clicks()
    x = {"badly scaled": x * [1e4, 1, 1e-3, 30] + [0, 50, 0, 0], "sparse": sparse.csr_array(x * (x > 0.5))}.get(kind, x)
    weights, intercept = np.arange(len(t)) % 3 + 0.5 if kind == "weighted" else np.ones(len(t)), kind != "no intercept"
    model = fit((x, t, weights), reg_param=1e-4, loss="logistic", standardize=False, intercept=intercept)
    w, b = scikit(x, t, 1e-4, weights, fit_intercept=intercept)
    np.testing.assert_allclose([*model.coefficients, model.intercept], [*w, b], rtol=1e-6, atol=1e-8)
    assert kind != "rare" or t.mean() < 0.0015


def test_timestamps_keep_full_accuracy():
    x, t = clicks()
    x = np.round(x * 4)
    model = fit((x + np.array([1.7e9, 0, 0, 0]), t), reg_param=1e-3, loss="logistic")
    np.testing.assert_allclose(model.coefficients * x.std(axis=0), scikit(x / x.std(axis=0), t, 1e-3)[0], atol=1e-8)


def test_held_out_metrics_match_scikit_learn():
    x, t = clicks()
    model = fit((x, t), reg_param=[1.0, 0.003], loss="logistic", standardize=False)
    folds, predicted, rates = Folds(0, 5).groups(np.arange(len(t)), None), np.zeros(len(t)), np.zeros(len(t))
    for held in (folds == fold for fold in range(5)):
        w, b = scikit(x[~held], t[~held], 0.003)
        predicted[held], rates[held] = expit(x[held] @ w + b), t[~held].mean()
    found = model.report["validation"]
    expected = [log_loss(t, predicted), log_loss(t, rates), roc_auc_score(t, predicted)]
    np.testing.assert_allclose([found["log_loss"], found["baseline_log_loss"], found["auc"]], expected, atol=3e-5)
    top = np.argsort(predicted)[-200:]
    assert found["calibration"][-1] == pytest.approx(
        {"share": 0.1, "predicted": predicted[top].mean(), "observed": t[top].mean()}, abs=0.005
    )
    np.testing.assert_allclose(model.predict(x), expit(x @ model.coefficients + model.intercept))


def test_label_spellings_agree(tmp_path):
    x, t = clicks(300)
    frame, clean = pd.DataFrame(x).add_prefix("x"), fit((x, t), loss="logistic")
    for labels in (2 * t - 1, t > 0, np.where(t > 0, "TRUE", "false")):
        frame.assign(label=labels).to_csv(tmp_path / "t.csv", index=False)
        for source in (tmp_path / "t.csv", frame.assign(label=labels)):
            assert_same(fit(source, loss="logistic"), clean, 1e-7)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 1, 1, 1], "only one class"),
        ([0, 1, 2, 1], "labels '0', '1', '2'.*two classes"),
        ([0, 1, -1, 1], "labels '-1', '0', '1'"),
        ([0, 0, 0, 1], "only one class: the other labels are too rare"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(SparkRidgeError, match=message):
        fit(([[1], [2], [3], [4]], labels), loss="logistic")


def test_a_margin_of_800_and_separable_classes_stay_finite():
    value, slope = LOSSES["logistic"].value_and_slope(np.array([800.0, -800, 800]), np.array([0, 1, 1]))
    assert value.tolist() == [800, 800, 0] and slope.tolist() == [1, -1, 0]
    x = np.array([[-2.0], [-1], [1], [2]])
    for reg_param in (0, 1e-3):
        model = fit((x, [0, 0, 1, 1]), reg_param=reg_param, loss="logistic")
        assert np.isfinite(model.coefficients).all() and model.predict(x * 800).tolist() == [0, 0, 1, 1]


@pytest.fixture
def visits():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"age": random.normal(40, 9, 600), "site": random.choice(["a", "b", "c", None], 600)})
    frame["shop"] = random.choice([7, 12, 10**15, np.nan], 600)
    return frame.assign(label=random.random(600) < expit((frame["site"] == "a") * 2.0 - (frame["shop"] == 7)))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_hashed_categories_are_unscaled_indicators(visits, loss):
    model = fit(visits, categorical=["s*"], hash_bits=18, loss=loss, reg_param=0.01)
    x = pd.get_dummies(visits.drop(columns="label"), columns=["site", "shop"], dummy_na=True).to_numpy(float)
    x[:, 0] /= x[:, 0].std()
    peer = fit((x, visits["label"]), loss=loss, reg_param=0.01, standardize=False)
    np.testing.assert_allclose(model.predict(visits), peer.predict(x), atol=1e-7)
    unseen = model.predict(pd.DataFrame({"age": [30], "site": ["new"], "shop": [1]}))
    assert unseen[0] == pytest.approx(
        (expit if loss == "logistic" else float)(30 * model.coefficients[0] + model.intercept)
    )


def test_a_category_hashes_alike_in_every_format(tmp_path, visits):
    options = {"categorical": ["site", "shop"], "hash_bits": 18, "loss": "logistic", "reg_param": 0.01}
    model = fit(visits, **options)
    visits.astype({"shop": "Int64", "site": "category"}).to_parquet(tmp_path / "ints.parquet")
    visits.to_parquet(tmp_path / "floats.parquet")
    text = visits.to_csv(index=False)
    sources = [tmp_path / "ints.parquet", tmp_path / "floats.parquet", write(tmp_path / "floats.csv", text)]
    sources += [write(tmp_path / "padded.csv", text.replace(",7.0,", ", 007,"))]
    sources += [write(tmp_path / "commas.csv", text.replace(",", ";").replace(".", ","))]
    for source in sources:
        assert_model(fit(source, **options), model.coefficients, model.intercept, 1e-7)
        np.testing.assert_allclose(model.predict(source), model.predict(visits))


@pytest.mark.parametrize("hashing", [[], ["--hash-bits", 18]])
@pytest.mark.slow
def test_criteo(reference, tmp_path, capsys, hashing):
    options = ["--drop", "Id", "--categorical", "C*", "--missing", "mean", "--loss", "logistic", "--json", *hashing]
    cli("fit", reference / "tables/criteo.csv", *options, "--out", tmp_path / "model", "--figure", tmp_path / "roc.png")
    held_out = json.loads(capsys.readouterr().out)["validation"]
    assert held_out["log_loss"] <= 0.475 and held_out["auc"] > 0.7
    assert held_out["baseline_log_loss"] == pytest.approx(0.513, abs=0.002)
    assert load(tmp_path / "model").predict(reference / "tables/criteo.csv").mean() == pytest.approx(
        held_out["observed_rate"]
    )


def test_the_search_goes_past_a_rise_caused_by_large_noisy_features():
    random = np.random.default_rng(0)
    x = np.column_stack(
        [random.normal(0, 1000, (1000, 30)) * (random.random((1000, 30)) < 0.2), random.random(1000) < 0.4]
    )
    model = fit((x, random.random(1000) < np.where(x[:, -1], 0.9, 0.1)), loss="logistic")
    assert model.report["validation"]["log_loss"] < 0.4


def test_dates_truth_values_and_bins_are_categories_in_any_format(tmp_path):
    kinds = np.arange(30) % 3
    frame = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(kinds * 12, "h"), "on": kinds > 0})
    frame = frame.assign(bin=pd.cut(kinds, 3), label=kinds * 5.0)
    model = fit(frame, categorical=["day", "on", "bin"], hash_bits=18, reg_param=1e-3)
    frame.to_csv(tmp_path / "t.csv", index=False)
    for source in (tmp_path / "t.csv", frame.astype({"day": "datetime64[s]", "on": int})):
        np.testing.assert_allclose(model.predict(source), model.predict(frame))
    assert "day=2020-01-01" in [entry["name"] for entry in model.report["largest_coefficients"]]


def test_divide_refuses_a_partition_with_one_class(tmp_path):
    write(tmp_path / "a", "x,label\n1,0\n2,1\n")
    write(tmp_path / "b", "x,label\n1,0\n2,0\n")
    with pytest.raises(SparkRidgeError, match="partition has only one class"):
        fit(tmp_path, loss="logistic", reg_param=0.1, solver="divide")


def test_predict_does_not_look_at_the_label(problem):
    model = fit((problem[0], problem[1] > 3), reg_param=1, loss="logistic")
    np.testing.assert_array_equal(model.predict(problem), model.predict(problem[0]))
