"""The coefficient table, and how a model shows itself."""

import json
import shlex
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import FORMAT_1, cli, write
from hypothesis import given
from hypothesis import strategies as st
from pyspark.ml.feature import VectorAssembler
from scipy import linalg, sparse
from scipy.special import expit

from sparkridge import ConvergenceWarning, SparkRidgeError, UnseenLevelWarning, fit, load

COLUMNS = ["estimate", "std_error", "statistic", "p_value", "lower", "upper"]


def shops(rows=400, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(2000, 3, rows), "z": random.exponential(1e-3, rows)})
    frame = frame.assign(shop=random.choice(list("abc"), rows), day=random.choice(["sat", "sun"], rows))
    signal = (frame["x"] - 2000) / 3 + (frame["shop"] == "b")
    amount = signal + random.normal(size=rows) * (1 + 500 * frame["z"])
    return frame.assign(label=amount, sold=random.random(rows) < expit(signal), w=random.integers(0, 4, rows))


@given(
    seed=st.integers(0, 10**6),
    route=st.sampled_from([("squared", "summary"), ("squared", "block"), ("logistic", "block")]),
    intercept=st.booleans(),
    robust=st.booleans(),
    weighted=st.booleans(),
)
def test_the_table_is_that_of_statsmodels(seed, route, intercept, robust, weighted):
    frame, label = shops(seed=seed), "label" if route[0] == "squared" else "sold"
    options = {"loss": route[0], "engine": route[1], "intercept": intercept, "robust": robust, "tolerance": 1e-12}
    model = fit(frame, label, 0, features=["x", "z", "shop", "day"], weight="w" if weighted else None, **options)
    table, kept = model.table(), frame[frame["w"] > 0] if weighted else frame
    assert list(table.index[table["note"] == "reference"]) == ["shop=a"] * intercept + ["day=sat"]
    table = table[table["note"] == ""]
    x = pd.get_dummies(kept, columns=["shop", "day"], prefix_sep="=").assign(intercept=1)[table.index].astype(float)
    t, weights = kept[label].astype(float), kept["w"].to_numpy() if weighted else np.ones(len(kept))
    if route[0] == "squared":
        peer = sm.WLS(t, x, weights).fit("qr", cov_type="HC0" if robust else "nonrobust", use_t=True)
    else:
        peer = sm.GLM(t, x, sm.families.Binomial(), var_weights=weights).fit(
            tol=1e-13, cov_type="HC0" if robust else "nonrobust"
        )
    expected = np.column_stack([peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int()])
    np.testing.assert_allclose(table[COLUMNS], expected, rtol=2e-5, atol=1e-12)


def converged_tweedie(path, entry):
    """The recorded answer is where statsmodels' IRLS stood after 100 rounds of a two-cycle. Newton's method goes on."""
    rows = pd.read_csv(path).query("duration > 0")
    x = pd.get_dummies(rows.iloc[:, :6], columns=["kon", "zon", "mcklass"], prefix_sep="=", drop_first=True)
    x, family = x.assign(intercept=1).astype(float), sm.families.Tweedie(var_power=1.5)
    start = [entry["terms"].get(term, {"estimate": 0})["estimate"] for term in x]
    peer = sm.GLM(rows["skadkost"], x, family, exposure=rows["duration"]).fit(start, method="newton", cov_type="eim")
    assert peer.mle_retvals["converged"] and peer.deviance < 0.995 * entry["deviance"]
    terms = {term: {"estimate": peer.params[term], "std_error": peer.bse[term]} for term in x}
    return entry | {"terms": terms, "deviance": peer.deviance, "dispersion": peer.scale}


def check_public_tables(reference, tmp_path):
    entries = json.loads((reference / "expected.json").read_text())["tables"]
    assert len(entries) == 8
    for key, entry in entries.items():
        name, *flags = shlex.split(key)
        entry = converged_tweedie(reference / "tables" / name, entry) if "tweedie" in flags else entry
        terms = entry.get("terms") or {
            term: {"estimate": value} for term, value in entry.get("not zero", entry).items()
        }
        has_robust = "robust_std_error" in next(iter(terms.values()))
        for column, more in (("std_error", []), ("robust_std_error", ["--robust"]))[: 1 + has_robust]:
            cli("fit", reference / "tables" / name, *flags, *more, "--out", tmp_path / "model")
            table = (model := load(tmp_path / "model")).table()
            for term, known in terms.items():
                known = [known[key] for key in ("estimate", column) if key in known]
                np.testing.assert_allclose(table.loc[term].iloc[: len(known)].astype(float), known, rtol=1e-6)
        if "not zero" in entry:
            assert set(table.index[table["estimate"] != 0]) == {"intercept", *terms}
            assert model.intercept == pytest.approx(entry["intercept"], rel=1e-6)
        elif "deviance" in entry:
            rows, training = model.report["rows"], model.report["training"]
            deviance = training.get("deviance") or 2 * training.get("log_loss", 0) or training["rmse"] ** 2
            found = rows, rows * deviance, model.inference.dispersion
            np.testing.assert_allclose(found, [entry[key] for key in ("rows", "deviance", "dispersion")], rtol=1e-6)


def test_public_tables(reference, tmp_path):
    check_public_tables(reference, tmp_path)
    book = fit(reference / "tables/default.csv.gz", "default", 0, loss="logistic").table()
    assert book["statistic"].dropna().round(2).tolist() == [-22.08, 24.74, 0.37, -2.74]


@pytest.mark.slow
def test_public_tables_on_spark(spark, reference, tmp_path):
    check_public_tables(reference, tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "least_r2"),
    [
        ("ames.csv.gz", {"label": "Sale_Price"}, 0.84),
        ("diamonds.csv.gz", {"label": "price"}, 0.91),
        ("hitters.csv", {"label": "Salary", "drop": "rownames", "missing": "drop"}, 0.35),
        ("penguins.csv", {"label": "Body Mass (g)", "drop": "Date Egg", "missing": "mean"}, 0.85),
    ],
)
def test_public_tables_need_few_options(reference, name, options, least_r2):
    assert fit(reference / "tables" / name, **options).report["validation"]["r2"] > least_r2


def test_standard_errors_take_at_most_one_more_pass():
    frame = shops().drop(columns=["sold", "w"])
    passes = [
        fit(frame, reg_param=value, robust=robust).report["passes"]
        for value, robust in ((1, False), (0, False), (0, True))
    ]
    assert passes == [2, 2, 3]


def test_a_penalized_fit_has_estimates_alone():
    model = fit(shops(), reg_param=0.1, features=["x", "shop"])
    table = model.table()
    assert list(table) == ["estimate"] and list(table.index) == ["intercept", "x", "shop=a", "shop=b", "shop=c"]
    assert table["estimate"].tolist() == [model.intercept, *model.coefficients]
    with pytest.raises(SparkRidgeError, match="robust is for an unpenalized fit"):
        fit(shops(), robust=True)


@pytest.mark.parametrize(("loss", "engine"), [("squared", "summary"), ("squared", "block"), ("logistic", "block")])
def test_collinear_and_constant_terms_are_named(loss, engine):
    frame, label = shops(), "label" if loss == "squared" else "sold"
    frame = frame.assign(twice=2 * frame["z"], town=frame["shop"].map({"a": "n", "b": "s", "c": "n"}), one=0.1)
    options = {"loss": loss, "engine": engine, "tolerance": 1e-12}
    plain = fit(frame, label, 0, features=["x", "z", "shop"], **options).table()
    model = fit(frame, label, 0, features=["x", "z", "twice", "one", "shop", "town"], **options)
    table = model.table()
    assert list(table.index[table["note"] == "collinear"]) == ["z", "twice", "shop=b", "town=s"]
    assert table.loc["one", "note"] == "constant" and table.loc[table["note"] != "", "std_error"].isna().all()
    identified = ["intercept", "x", "shop=c"]
    np.testing.assert_allclose(table.loc[identified, COLUMNS], plain.loc[identified, COLUMNS], rtol=1e-5)
    assert "collinear" in model.summary() and "z, twice, shop=b, town=s" in model.summary()


@given(seed=st.integers(0, 10**6), rows=st.integers(3, 30), width=st.integers(2, 40), intercept=st.booleans())
def test_any_rank_gives_the_shortest_solution_and_names_what_is_undetermined(seed, rows, width, intercept):
    random = np.random.default_rng(seed)
    x, t = random.normal(size=(rows, width)) * 10.0 ** random.integers(-2, 3, width), random.normal(size=rows)
    x[: rows // 3, width // 4 :] = 0  # So that few rows can still determine the first terms.
    x[:, -1] = x[:, width // 2] * 3
    model = fit((x, t), reg_param=0, intercept=intercept, standardize=False)
    centred = x - intercept * x.mean(axis=0)
    inverse = np.linalg.pinv(centred, 1e-11)
    np.testing.assert_allclose(model.coefficients, inverse @ t, atol=1e-7 * abs(inverse @ t).max())
    null = linalg.null_space(centred / np.linalg.norm(centred, axis=0), 1e-11)
    assert (model.table()["note"][-width:] == "collinear").tolist() == (abs(null).sum(axis=1) > 1e-9).tolist()


@pytest.mark.parametrize(("loss", "note"), [("logistic", "separated"), ("poisson", "collinear")])
def test_more_columns_than_rows_need_no_square_matrix_to_be_examined(loss, note):
    random = np.random.default_rng(0)
    x, t = random.normal(size=(60, 3000)), random.integers(0, 2, 60)
    x[:40, 2:], t[x[:, 0] > 1] = 0, 0
    x[:, 0], x[40:, 1] = x[:, 0] > 1, 0
    tracemalloc.start()
    table = fit((x, t), reg_param=0, loss=loss).table()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000**2 / 2 and table["note"].tolist() == ["", "separated", ""] + [note] * 2998
    rest = np.flatnonzero(x[:40, 0] == 0)
    family = sm.families.Binomial() if loss == "logistic" else sm.families.Poisson()
    expected = sm.GLM(t[rest], sm.add_constant(x[rest, 1]), family).fit(tol=1e-12)
    np.testing.assert_allclose(table.iloc[[0, 2], :2], np.column_stack([expected.params, expected.bse]), rtol=1e-4)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("width", [80, 600])
def test_a_wide_gamma_fit_is_the_shortest_through_its_labels(width, standardize, intercept):
    random = np.random.default_rng(1)
    x, t = (random.normal(size=(50, width)) + 1) * 10 ** random.uniform(-2, 2, width), random.gamma(3, size=50)
    model = fit((x, t), reg_param=0, loss="gamma", intercept=intercept, standardize=standardize)
    scale = x.std(axis=0) if standardize else 1
    shortest = np.linalg.pinv((x - intercept * x.mean(axis=0)) / scale, 1e-11) @ np.log(t)
    np.testing.assert_allclose(model.coefficients * scale, shortest, atol=1e-6 * abs(shortest).max())
    np.testing.assert_allclose(model.predict(x), t, rtol=1e-6)


@pytest.mark.parametrize("width", [600, 4100])
def test_one_column_in_huge_units_does_not_end_a_wide_fit(width):
    random = np.random.default_rng(1)
    x, t = random.normal(size=(50, width)), random.poisson(2, 50) + 1
    x[:, 2] *= 1e10
    np.testing.assert_allclose(fit((x, t), reg_param=0, loss="poisson", standardize=False).predict(x), t, rtol=1e-5)


def test_no_terms_at_all_predict_even_odds():
    model = fit((sparse.csr_array((4, 3)), [0, 1, 0, 1]), reg_param=0, loss="logistic", intercept=False)
    assert model.predict(np.ones((1, 3))) == 0.5


def test_separation_is_named_and_not_printed():
    frame = shops()
    frame.loc[frame["shop"] == "c", "sold"] = False
    model = fit(frame, "sold", 0, features=["x", "shop"], loss="logistic")
    table = model.table()
    assert list(table.index[table["note"] == "separated"]) == ["shop=c"] and np.isnan(table.loc["shop=c", "estimate"])
    others = fit(frame[frame["shop"] != "c"], "sold", 0, features=["x", "shop"], loss="logistic").table()
    np.testing.assert_allclose(table[COLUMNS][:-1], others[COLUMNS], rtol=1e-4)
    assert (
        "separate off rows that have only one class" in model.summary()
        and model.predict(frame)[frame["shop"] == "c"].max() < 1e-6
    )
    wholly = fit(([[-2.0], [-1], [1], [2]], [0, 0, 1, 1]), reg_param=0, loss="logistic")
    assert wholly.table()["note"].tolist() == ["separated"] * 2 and "errors are classical" not in wholly.summary()


def test_tables_without_errors_say_so():
    x = sparse.random_array((50, 10**4), density=0.02, random_state=0)
    for data in ((x, np.arange(50)), ([[1], [2]], [1, 3])):
        model = fit(data, reg_param=0)
        assert model.table()["std_error"].isna().all() and "No standard errors" in model.summary()


def test_show_prints_what_fit_did_and_writes_the_table(tmp_path, capsys):
    shops().replace({"shop": {"b": "\x1b[2Jb"}}).rename(columns={"x": "=x"}).to_csv(tmp_path / "t", index=False)
    cli("fit", tmp_path / "t", "--drop", "sold", "--reg-param", 0, "--reference", "shop=c", "--out", tmp_path / "m")
    printed = capsys.readouterr().out
    cli("show", tmp_path / "m", "--out", tmp_path / "table.csv")
    assert capsys.readouterr().out.split("Wrote")[0] == printed.split("Wrote")[0] and "\x1b" not in printed
    written, table = pd.read_csv(tmp_path / "table.csv", index_col="term"), load(tmp_path / "m").table()
    np.testing.assert_allclose(written[COLUMNS], table[COLUMNS], rtol=1e-13)
    assert written.index[1] == "'=x" and written.loc["shop=c", "note"] == "reference"


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("*.model")), ids=lambda path: path.stem)
def test_models_of_format_1_are_shown_and_saved_whole(path, tmp_path, capsys):
    cli("show", path)
    old = load(path)
    assert old.report == json.loads(np.load(path)["header"].tobytes())["report"]
    assert old.report["largest_coefficients"][0]["name"] in old.summary(most=0) and "Lambda" in capsys.readouterr().out
    assert old.plot().axes[0].get_yticklabels()[0].get_text() == old.report["largest_coefficients"][0]["name"]
    old.save(tmp_path / "new")
    data = FORMAT_1 / json.loads((FORMAT_1 / "expected.json").read_text())[path.name]["data"]
    assert json.loads(np.load(tmp_path / "new")["header"].tobytes())["version"] == 2
    np.testing.assert_array_equal(load(tmp_path / "new").predict(data), old.predict(data))


def test_a_notebook_shows_the_summary_and_the_table_as_text():
    frame = shops().replace({"shop": {"b": "<script>$b$"}}).rename(columns={"x": "<b>x"})
    html = fit(frame, reg_param=0, drop="sold")._repr_html_()
    assert "&lt;script&gt;" in html and "&lt;b&gt;x" in html and "<script" not in html and "<b>" not in html
    assert "std_error" in html and "RMSE" in html and "$b$" not in html


@pytest.mark.parametrize(("loss", "label"), [("squared", "label"), ("logistic", "sold")])
def test_evaluate_gives_the_validation_metrics_on_other_data(loss, label):
    model, new = fit(shops(), label, loss=loss, features=["x", "shop"]), shops(seed=1)
    metrics, predicted, t = model.evaluate(new), model.predict(new), new[label]
    assert metrics.keys() == model.report["validation"].keys()
    expected = np.sqrt(np.mean((predicted - t) ** 2)) if loss == "squared" else -np.log(abs(1 - t - predicted)).mean()
    assert next(iter(metrics.values())) == pytest.approx(expected)
    with pytest.raises(SparkRidgeError, match="no label column"):
        model.evaluate(new.drop(columns=label))


def test_the_figure_shows_the_largest_terms_with_their_intervals(tmp_path):
    frame = shops().rename(columns={"x": r"$\oops$"})
    model = fit(frame, reg_param=0, drop=["sold", "w"])
    figure, row, spread = model.plot(), model.table().loc[r"$\oops$"], frame.iloc[:, 0].std(ddof=0)
    assert figure.axes[0].get_yticklabels()[0].get_text() == r"$\oops$"
    np.testing.assert_allclose(
        figure.axes[0].collections[0].get_segments()[0][:, 0], row[["lower", "upper"]].astype(float) * spread
    )
    figure.savefig(tmp_path / "figure.png")
    assert len(fit(frame, drop="sold", diagnostics=True).plot().axes) == 4


def test_assembled_vectors_keep_their_column_names(spark, tmp_path):
    rows = spark.createDataFrame(shops()[["x", "z", "label"]])
    assembled, reordered = (
        VectorAssembler(inputCols=names, outputCol="features").transform(rows) for names in (["z", "x"], ["x", "z"])
    )
    assembled.write.parquet(str(tmp_path / "t"))
    for source in (assembled, tmp_path / "t"):
        fit(source, reg_param=0).save(tmp_path / "m")
        assert load(tmp_path / "m").feature_names == ["z", "x"]
    with pytest.raises(SparkRidgeError, match="holds x, z, but the model has z, x"):
        load(tmp_path / "m").predict(reordered)


def test_a_wrong_reference_is_refused(tmp_path):
    for reference, message in (({"shop": "q"}, "no level 'q', but a, b, c"), ({"x": 1}, "no named levels")):
        with pytest.raises(SparkRidgeError, match=message):
            fit(shops(), reg_param=0, reference=reference)
    with pytest.raises(SystemExit, match="COLUMN=LEVEL"):
        cli("fit", write(tmp_path / "t", "x"), "--reference", "shop", "--out", tmp_path / "m")


@pytest.mark.parametrize("large", [7, 999, 99_999, 9_999_999])
def test_a_row_that_is_fitted_as_certain_is_no_separation(large):
    x, t = np.array([[1.0, 2, 3, 4, 5, 6, large]]).T, np.array([0, 0, 1, 0, 1, 1, 1])
    rows = 7 if large == 7 else 6
    peer, table = sm.Logit(t[:rows], sm.add_constant(x[:rows])).fit(), fit((x, t), reg_param=0, loss="logistic").table()
    np.testing.assert_allclose(table[COLUMNS[:2]], np.column_stack([peer.params, peer.bse]), rtol=1e-5)


@pytest.mark.parametrize("tolerance", [1e-9, 1e-3])
def test_separation_is_found_in_one_row_of_many_and_across_a_narrow_gap(tolerance):
    random, options = np.random.default_rng(0), {"reg_param": 0, "loss": "logistic", "tolerance": tolerance}
    frame = pd.DataFrame({"x": random.normal(size=20_000), "g": ["b"] + ["a"] * 19_999})
    rare = fit(frame.assign(label=random.random(20_000) < expit(frame["x"])), **options).table()
    assert rare["note"].tolist() == ["", "", "reference", "separated"]
    assert fit(frame[["x"]].assign(label=frame["x"] > 0.3), **options).table()["note"].tolist() == ["separated"] * 2


@pytest.mark.parametrize("levels", ["aabbc", "bbcca"])
def test_a_level_that_separates_has_no_say_in_an_unseen_one(levels):
    model = fit(pd.DataFrame({"g": list(levels), "label": [1, 0, 1, 0, 0]}), reg_param=0, loss="logistic")
    with pytest.warns(UnseenLevelWarning):
        assert model.predict(pd.DataFrame({"g": ["z"]})) == pytest.approx(0.5, abs=1e-4)
    assert ("its reference level is the cause" in model.summary()) == (levels[-1] == "a")
    assert "(separated)" in model.plot().axes[0].get_yticklabels()[0].get_text()


def test_unfinished_and_exact_fits_have_no_tests():
    frame = shops().assign(label=lambda frame: frame["z"] + (frame["shop"] == "b"))
    with pytest.warns(ConvergenceWarning):
        unfinished = fit(frame, "sold", 0, features=["x"], loss="logistic", iterations=1)
    exact = [fit(frame, reg_param=0, drop="sold", engine=engine) for engine in ("summary", "block")]
    for model in (unfinished, *exact):
        assert model.table()["p_value"].isna().all() and "No standard errors" in model.summary()


def test_a_large_offset_without_an_intercept_is_not_collinear():
    frame = shops().assign(x=lambda frame: frame["x"] + 1.7e6)
    options = {"features": ["x", "shop"], "intercept": False}
    summary, block = (fit(frame, reg_param=0, engine=engine, **options).table() for engine in ("summary", "block"))
    assert not any(block["note"]) and block.loc["x", "std_error"] == pytest.approx(summary.loc["x", "std_error"], 1e-3)


def test_a_column_may_be_called_intercept():
    table = fit(shops().rename(columns={"x": "intercept"}), reg_param=1, features=["intercept"]).table()
    assert list(table.index) == ["(intercept)", "intercept"]
