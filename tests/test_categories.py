"""Named levels, and labels in words."""

import datetime
import tracemalloc
import unicodedata
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import assert_model, assert_same, cli, coefficients, ridge, write
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from sparkridge import SparkRidgeError, UnseenLevelWarning, fit, load
from sparkridge.readers import levels


def one_column(values, labels, **options):
    return fit(pa.table({"c": values, "label": labels}), **{"reg_param": 0, "categorical": "c"} | options)


@given(
    seed=st.integers(0, 10**6),
    engine=st.sampled_from(["summary", "block"]),
    reg_param=st.sampled_from([0, 1e-3, 1]),
    intercept=st.booleans(),
    numbers=st.sampled_from(["none", "dense", "sparse", "years"]),
)
def test_any_fit_with_categories_matches_numpy(seed, engine, reg_param, intercept, numbers):
    random = np.random.default_rng(seed)
    x = random.normal(size=(300, 0 if numbers == "none" else 2))
    x = {"sparse": x * (x > 0), "years": (2010 + 3 * x[:, :1]) ** [1, 2]}.get(numbers, x) if x.size else x
    frame = pd.DataFrame({"a": random.choice(list("pqrs"), 300), "b": random.choice(list("uvw"), 300)})
    dummies, weights, t = (
        pd.get_dummies(frame, prefix_sep="=").astype(float),
        random.random(300),
        random.normal(size=300),
    )
    table = pa.table(frame.assign(label=t, w=weights))
    if x.size:
        rows = sparse.csr_array(x)
        vectors = [
            {"type": 0, "size": 2, "indices": row.indices, "values": row.data}
            for row in (rows[[i]] for i in range(300))
        ]
        kind = pa.struct((key, pa.array([cell]).type) for key, cell in vectors[0].items())
        table = table.append_column("v", pa.array(vectors, kind) if numbers == "sparse" else pa.array(list(x)))
    options = {"weight": "w", "intercept": intercept, "standardize": True, "engine": engine, "tolerance": 1e-11}
    model = fit(table, reg_param=reg_param, **options)
    assert model.feature_names[x.shape[1] :] == list(dummies)
    free = dummies if reg_param else dummies.drop(columns=["a=p"] * intercept + ["b=u"])
    scale = np.sqrt(np.average((x - np.average(x, 0, weights)) ** 2, 0, weights)) if x.size else np.ones(0)
    w, b = ridge(np.column_stack([x / scale, free]), t, reg_param, intercept, weights=weights)
    np.testing.assert_allclose(model.predict(table), np.column_stack([x / scale, free]) @ w + b, atol=2e-7)
    np.testing.assert_allclose(model.table().loc[list(free), "estimate"], w[x.shape[1] :], rtol=1e-5, atol=1e-6)


def test_cross_validation_with_categories_is_that_of_their_indicators():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=200), "c": random.zipf(1.5, 200).clip(max=30).astype(str)})
    t, x = frame["x"] + (frame["c"] == "2") + random.normal(size=200), pd.get_dummies(frame).to_numpy(float)
    options = {"reg_param": [1, 0.1, 0.01, 1e-3, 1e-4], "standardize": False}
    expected = fit((x, t), **options).report["selection"]["losses"]
    for engine in ("summary", "block"):
        model = fit((frame, t), categorical="c", engine=engine, **options)
        assert model.report["selection"]["losses"] == pytest.approx(expected, rel=1e-4 if engine == "block" else 1e-10)


def test_a_categorical_of_numbers_is_a_category(tmp_path):
    frame = pd.DataFrame({"c": pd.Categorical([1, 2, 10] * 2), "label": [0, 10, 0] * 2})
    frame.to_parquet(tmp_path / "t")
    for source in (frame, tmp_path / "t", pa.table(frame).replace_schema_metadata()):
        model = fit(source, reg_param=0)
        np.testing.assert_allclose(model.predict(source), frame["label"], atol=1e-12)
        assert model.feature_names == ["c=1", "c=2", "c=10"]


def test_distinct_spellings_are_distinct_levels(tmp_path):
    path = write(tmp_path / "t", "c,label\n250.0,1\n250.00,2\nNA,3\nNone,4\n,5\n é,6\ne\u0301 ,6\n")
    model = fit(path, reg_param=0, categorical="c")
    np.testing.assert_allclose(model.predict(path), [1, 2, 3, 4, 5, 6, 6])
    assert model.feature_names == [f"c={level}" for level in ("(missing)", "250.0", "250.00", "NA", "None", "é")]
    with pytest.warns(UnseenLevelWarning, match="'250'"):  # It has the value of two levels.
        model.predict(pa.table({"c": [250]}))


NOON = datetime.datetime(2024, 1, 5, 12, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    ("level", "other", "cells"),
    [
        (12345678.0, 1.0, ["1.2345678E7", "12345678.0"]),
        (7, 8, ["007", "7.0", " 7"]),
        (np.float32(0.1), np.float32(2), ["0.1", "0.10000000149011612"]),
        (True, False, ["TRUE", "True"]),
        ("Zürich", "Oslo", [unicodedata.normalize("NFD", "Zürich"), "ZÜRICH"]),
        (NOON, NOON.replace(hour=1), ["2024-01-05T13:00:00.000+01:00", "2024-01-05 12:00:00"]),
        (NOON.date(), NOON.date().replace(day=9), ["2024-01-05T00:00:00"]),
    ],
)
def test_a_cell_takes_the_only_level_with_its_value(level, other, cells):
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(one_column([level, other], [5, 1]).predict(pa.table({"c": cells})), 5)


@pytest.mark.slow
def test_sparks_csv_of_a_frame_has_the_frames_levels(spark, tmp_path):
    texts = ['say "hi", you', "back\\slash", 'ends in a quote"', "plain"]
    rows = [(12345678.0 * i, NOON + datetime.timedelta(hours=i), text, 2.0**i) for i, text in enumerate(texts)]
    frame = spark.createDataFrame(rows, "n double, at timestamp, text string, label double").coalesce(1)
    frame.write.csv(str(tmp_path / "t"), header=True, timestampFormat="yyyy-MM-dd'T'HH:mm:ss.SSSXXX")
    with warnings.catch_warnings(action="error", category=UnseenLevelWarning):
        model = fit(frame, reg_param=1e-9, categorical=["n", "at"])
        np.testing.assert_allclose(model.predict(tmp_path / "t"), [1, 2, 4, 8], rtol=1e-6)


def test_an_unseen_level_adds_nothing_or_the_mean_and_is_counted(tmp_path, capsys):
    new = write(tmp_path / "t", "c,id\nb,1\nq,2\nq,3\nr,4\n")
    for reg_param in (0, 0.1):
        model = one_column(list("aabc"), [1, 1, 4, 10], reg_param=reg_param)
        with pytest.warns(UnseenLevelWarning, match="column 'c' has 3 cells .*: 'q', 'r'"):
            assert model.predict(new)[1] == pytest.approx(model.intercept if reg_param else 5)
    model.save(tmp_path / "m")
    cli("predict", tmp_path / "m", new, "--out", tmp_path / "p.csv")
    assert capsys.readouterr().err.startswith("warning: column 'c' has 3 cells")


def test_a_level_that_only_dropped_rows_have_is_no_term():
    model = one_column(list("abcc"), [None, 2, 5, 7], missing="drop")
    assert coefficients(model) == {"c=b": 0, "c=c": 4} and model.table()["note"].tolist() == ["", "reference", ""]


def test_levels_that_differ_in_case_stay_apart_and_are_named():
    model = one_column(["red", "Red", "blue"], [1, 2, 3])
    np.testing.assert_allclose(model.predict(pa.table({"c": ["red", "Red"]})), [1, 2])
    assert "differ only in letter case: Red and red" in model.summary()


@pytest.mark.parametrize(
    ("form", "is_taken"),
    [
        *(
            (form, False)
            for form in ("${}.50", "{} €", "{}%", "({}.5)", "{}/3/2024", "2024-01-{:02}", "Mar {}, 2024", "10:{:02}")
        ),
        *((form, True) for form in ("{} months", "A{}", "{}-24", "zone {}")),
    ],
)
def test_text_that_is_numbers_or_dates_is_not_taken_on_its_own(form, is_taken):
    table = pa.table({"c": [form.format(i % 9 + 1) for i in range(45)], "label": np.arange(45) % 9})
    if not is_taken:
        with pytest.raises(SparkRidgeError, match=r"column 'c' holds .* mostly.*drop=\['c'\].*categorical=\['c'\]"):
            fit(table)
    assert fit(table, categorical=() if is_taken else "c").report["levels"] == {"c": 9}


def test_ids_stop_the_run_and_very_many_levels_are_hashed(monkeypatch):
    monkeypatch.setattr(levels, "MAX_LEVELS", 100)
    for count in (21, 3000):
        with pytest.raises(SparkRidgeError, match="a value of its own in most rows"):
            fit(pa.table({"c": [f"id{i}" for i in range(count)], "label": np.arange(count) % 2}))
    table = pa.table(
        {"c": [f"id{i % 1000}" for i in range(3000)], "d": list("ab") * 1500, "label": np.arange(3000) % 2}
    )
    model = fit(table, reg_param=1)
    assert model.report["levels"] == {"d": 2} and len(model.coefficients) == 2 + 2**18
    assert model.feature_names[1:3] == ["d=b", "hash bucket 0"] and "Hashed    c" in model.summary()


def test_50_000_levels_need_no_dense_matrix():
    random = np.random.default_rng(0)
    codes = np.arange(200_000) % 50_000
    table = pa.table({"c": pa.array(codes).cast(pa.string()), "label": codes % 7 + random.normal(size=len(codes))})
    tracemalloc.start()
    model = fit(table, reg_param=1e-5, categorical="c")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    t = table["label"].to_numpy()
    assert_model(model, np.bincount(codes, t - t.mean()) / (4 + 2), t.mean(), 1e-7)
    assert peak < 100e6


def test_a_saved_model_keeps_its_levels_classes_and_table(tmp_path):
    frame = pd.DataFrame({"c": list("abcab") * 8, "x": np.arange(40) % 7, "label": ["no", "yes", "yes"] * 13 + ["no"]})
    model = fit(frame, reg_param=0, loss="logistic", reference={"c": "b"}, positive="no")
    model.save(tmp_path / "m")
    again = load(tmp_path / "m")
    pd.testing.assert_frame_equal(again.table(), model.table())
    assert again.evaluate(frame) == model.evaluate(frame) and again.summary() == model.summary()


@pytest.mark.parametrize("pair", [("no", "yes"), (1, 2), (-1, 0), (2, 10), ("bad", "Good"), ("None", "Some")])
def test_any_two_labels_are_classes(tmp_path, problem, pair):
    x, t = problem[0], (problem[1] > 1).astype(int)
    t[:250] = 0  # The first rows show one class alone.
    labels, options = np.array(pair)[t], {"loss": "logistic", "reg_param": 0.01}
    pd.DataFrame(x).add_prefix("x").assign(label=labels).to_csv(tmp_path / "t", index=False)
    expected = fit((x, t), **options)
    for source in ((x, labels), tmp_path / "t"):
        model = fit(source, **options)
        assert_same(model, expected, 1e-7)
        assert model.evaluate(source)["auc"] == pytest.approx(expected.report["training"]["auc"])
    np.testing.assert_allclose(
        fit(tmp_path / "t", positive=pair[0], **options).predict(x), 1 - expected.predict(x), atol=1e-8
    )


def test_gaps_and_strangers_among_labels_in_words(tmp_path):
    path = write(tmp_path / "t", "x,label\n1,no\n2,Yes\n3,NA\n4,no\n5,yes\n6,\n")
    model = fit(path, loss="logistic", reg_param=1, missing="drop")
    assert (model.report["rows"], model.report["positive"]) == (4, "Yes")
    with pytest.raises(SparkRidgeError, match="row 2, column 'label' holds 'maybe', but the labels are"):
        model.evaluate(write(tmp_path / "new", "x,label\n1,maybe\n"))
    for options, message in (
        ({"loss": "logistic", "positive": "oui"}, "neither of the labels"),
        ({}, "loss='logistic'"),
    ):
        with pytest.raises(SparkRidgeError, match=message):
            fit(path, **options)


@pytest.mark.parametrize("gap", [1e3, 3e6, 1e9])
@pytest.mark.parametrize("shifted", ["x", "label"])
def test_a_column_that_its_category_almost_explains_keeps_its_digits(gap, shifted):
    random = np.random.default_rng(0)
    codes, x = random.integers(0, 3, 300), random.normal(size=300)
    frame = pd.DataFrame({"x": x, "g": np.array(list("abc"))[codes], "label": 2 * x + random.normal(size=300)})
    plain = fit(frame, reg_param=0)
    frame[shifted] += gap * codes
    model = fit(frame, reg_param=0)
    np.testing.assert_allclose(*(one.table().loc["x"][:2].astype(float) for one in (model, plain)), rtol=1e-6)
    assert model.report["training"]["rmse"] == pytest.approx(plain.report["training"]["rmse"], rel=1e-6)
    assert plain.report["passes"] == 2


def test_a_test_set_may_hold_a_level_that_only_dropped_rows_had():
    frame = pd.DataFrame({"x": [1, 2, 3, 4, None], "g": list("bcbca"), "label": [1, 3, 2, 5, 1.0]})
    report = fit(frame, reg_param=0, missing="drop", test=frame[:4]).report
    assert report["test"]["rmse"] == pytest.approx(report["training"]["rmse"])


def test_libsvm_labels_may_be_any_two_values(tmp_path):
    path = write(tmp_path / "t", "1 1:0.5\n2 1:0.7\n1 1:0.8\n2 1:0.9\n")
    later, first = (fit(path, reg_param=0.1, loss="logistic", positive=label) for label in (None, 1))
    assert later.report["positive"] == "2" and later.coefficients[0] == pytest.approx(-first.coefficients[0])


def test_quadratic_terms_of_categories_alone_add_nothing():
    frame = pd.DataFrame({"g": list("abab"), "label": [1, 2, 3, 4]})
    np.testing.assert_allclose(fit(frame, reg_param=0, quadratic=True).predict(frame), [2, 3, 2, 3])


@pytest.mark.parametrize(
    "cells", [("2024-31-01", "2024-13-02"), ("Jan-24", "Feb-24"), ("31/Jan/2024", "1/Feb/2024"), ("9:30 am", "13:05")]
)
def test_more_spellings_of_dates_are_no_levels(cells):
    with pytest.raises(SparkRidgeError, match="mostly dates"):
        fit(pd.DataFrame({"when": cells * 3, "label": range(6)}))


def test_seasons_are_levels():
    model = fit(pd.DataFrame({"season": ["2019/20", "2020/21"] * 3, "label": range(6)}))
    assert model.feature_names == ["season=2019/20", "season=2020/21"]
