"""Holding out whole groups, or later rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import assert_same, ridge
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

from sparkridge import SparkRidgeError, fit
from sparkridge.numerics.keyed import KeyedSums
from sparkridge.readers.instants import instants
from sparkridge.readers.numerals import Marks
from sparkridge.training.keys import dealt_groups, periods

GRID = [1, 1e-3]


def patients(count, seed):
    """Each has 10 visits with nearly the same 60 features, and an effect of their own that those don't explain."""
    random, ids = np.random.default_rng(seed), np.repeat(np.arange(count), 10)
    x = random.normal(size=(count, 60))[ids] + random.normal(0, 0.01, (len(ids), 60))
    return pd.DataFrame(x).add_prefix("x").assign(id=ids, label=x[:, 0] + random.normal(size=count)[ids])


def days(count=600, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(size=count), "day": pd.date_range("2020-01-01", periods=count)})
    frame["label"] = frame["x"] + np.arange(count) / 100 + random.normal(0, 0.1, count)
    return frame.assign(shop=random.integers(0, 25, count)).sample(frac=1, random_state=0, ignore_index=True)


def test_repeated_groups_flatter_ordinary_folds():
    seen, new = patients(80, 0), patients(1000, 1)
    ordinary, grouped = fit(seen, drop="id"), fit(seen, group="id")
    assert ordinary.report["validation"]["rmse"] < 0.5 * ordinary.evaluate(new)["rmse"]
    assert grouped.report["validation"]["rmse"] == pytest.approx(grouped.evaluate(new)["rmse"], rel=0.15)
    assert "id" not in grouped.feature_names and grouped.report["passes"] == 2


def test_a_drifting_label_flatters_ordinary_folds():
    frame = days(700).drop(columns="shop").sort_values("day")
    ordinary, forward = fit(frame[:600], drop="day"), fit(frame[:600], time="day")
    assert ordinary.report["validation"]["rmse"] < 0.55 * ordinary.evaluate(frame[600:])["rmse"]
    # Each period is as far ahead of its training rows as 100 new days would be.
    ahead = [fit(frame[:end], drop="day").evaluate(frame[end : end + 100])["rmse"] ** 2 for end in range(100, 600, 100)]
    assert forward.report["validation"]["rmse"] == pytest.approx(np.mean(ahead) ** 0.5, rel=0.01)
    assert forward.report["validation"]["rmse"] > 1.2 * ordinary.report["validation"]["rmse"]


@pytest.mark.parametrize("engine", ["summary", "block"])
def test_forward_folds_are_those_of_scikit_learn(engine):
    frame = days()
    x, t, losses = frame.sort_values("day")[["x"]].to_numpy(), frame.sort_values("day")["label"].to_numpy(), [0, 0]
    for train, test in TimeSeriesSplit(5).split(x):
        for i, (w, b) in enumerate(ridge(x[train], t[train], value, standardize=True) for value in GRID):
            losses[i] += np.sum((x[test] @ w + b - t[test]) ** 2) / 1000
    report = fit(frame, None, GRID, time="day", drop="shop", engine=engine).report
    np.testing.assert_allclose(report["selection"]["losses"], losses, rtol=1e-5)


def test_a_split_tests_on_the_latest_rows_or_on_whole_groups():
    frame = days()
    early = frame.sort_values("day")[:540]
    assert_same(fit(frame, None, 1, time="day", split=(8, 1, 1)), fit(early, None, 1, drop="day"))
    leaky = frame.assign(label=frame["shop"] ** 2, name="s" + frame["shop"].astype(str))[["label", "name", "shop"]]
    report = fit(leaky, None, 1e-6, group="shop", split=(8, 1, 1)).report
    assert report["levels"]["name"] in (22, 23) and report["test"]["rmse"] > 50 > report["training"]["rmse"]


@given(sizes=st.lists(st.integers(1, 1000), min_size=5, max_size=60), seed=st.integers(0, 9))
def test_no_part_is_left_empty(sizes, seed):
    counts = KeyedSums(np.arange(len(sizes)) * 3, np.array(sizes))
    for shares in ([1.0] * 5, [0.8, 0.1, 0.1]):
        by_group, by_time = (
            one.groups(None, counts.keys) for one in (dealt_groups(counts, shares, seed), periods(counts, shares))
        )
        assert set(by_group) == set(by_time) == set(range(len(shares))) and (np.diff(by_time) >= 0).all()
    assert np.ptp(np.bincount(dealt_groups(counts, [1.0] * 5, seed).groups(None, counts.keys), sizes)) <= max(sizes)


def test_few_groups_or_times_make_fewer_folds():
    frame = days().assign(shop=lambda frame: frame["shop"] % 3).drop(columns="day")
    assert fit(frame, group="shop").report["selection"]["method"].startswith("3-fold")
    assert fit(frame, time="shop").report["selection"]["method"].startswith("2-fold")


def test_forward_folds_wait_for_a_rare_label():
    frame = days().assign(label=lambda frame: 1 * (frame["label"] > 4.5))
    assert fit(frame, time="day", loss="logistic").report["selection"]["method"][0] in "234"


SPELLINGS = ["%Y-%m-%d", "%Y/%m/%d %H:%M", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%y %I:%M:%S %p", "%d-%b-%y", "%A, %B %d, %Y"]


@pytest.mark.parametrize("spelling", [*SPELLINGS, "%Y-%m-%dT%H:%M:%SZ", "%Y%m%d"])
def test_dates_may_be_spelled_in_many_ways(spelling, tmp_path):
    frame = days()
    frame.assign(day=frame["day"].dt.strftime(spelling)).to_csv(tmp_path / "t.csv", index=False)
    typed, text = (fit(data, None, GRID, time="day").report["selection"] for data in (frame, tmp_path / "t.csv"))
    assert text["losses"] == pytest.approx(typed["losses"], rel=1e-12)


def test_times_of_day_and_zones_are_read():
    cells = [
        "2024-02-29 13:05:09.5",
        "29 Feb 2024 1:05:09.5 PM",
        "2024-02-29T08:35:09.5-04:30",
        "30.02.2024",
        "1.2.2024 9:99",
    ]
    expected = pd.Timestamp(cells[0]).timestamp()
    np.testing.assert_array_equal(instants(pa.array(cells), Marks()), [[expected] * 3 + [np.nan] * 2] * 3)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1/2/2024", "1/3/2024"] * 3, {"time": "key"}, "the month or the day first"),
        (["21-01-06", "21-01-16"] * 3, {"time": "key"}, "the day or the year first"),
        (["11.2021", "12.2021", "01.2022"] * 2, {"time": "key"}, "row 3, column 'key' holds '01.2022'"),
        ([1, 2, 3, 4, 5, 6], {"time": "key", "features": ["x", "key"]}, "both an input and the time"),
        (
            ["2024-01-01", "2024-01-02", "soon"] * 2,
            {"time": "key"},
            "row 3, column 'key' holds 'soon', which is neither",
        ),
        ([1, 2, 3, 4, 5, None], {"time": "key"}, "row 6, column 'key' is missing"),
        (list("abcabc"), {"time": "key"}, "row 1, column 'key' holds 'a', which is neither"),
        (["a"] * 6, {"group": "key"}, "needs 2 or more groups"),
        (list("ababab"), {"group": "key", "split": (1, 1, 1)}, "needs 3 or more groups"),
        (list("ababab"), {"group": "key", "categorical": "key"}, "both an input and the group"),
        (list("ababab"), {"group": "key", "time": "x"}, "either group or time"),
    ],
)
def test_refusals(cells, options, message):
    with pytest.raises(SparkRidgeError, match=message):
        fit(pd.DataFrame({"x": range(6), "key": cells, "label": range(6)}), **options)


@pytest.mark.parametrize("key", [{"group": "shop", "drop": "day"}, {"time": "day"}])
@pytest.mark.slow
def test_every_route_has_the_same_folds(key, route, spark, tmp_path):
    frame, rows = days(), spark.createDataFrame(days()).repartition(3)
    frame.astype({"shop": float})[::-1].to_csv(tmp_path / "t.csv", index=False)
    rows.write.parquet(str(tmp_path / "p"))
    sources = [route(tmp_path / "t.csv"), route(tmp_path / "p")] + [rows] * (route is str)
    expected = fit(frame, None, GRID, **key).report["selection"]["losses"]
    for data in sources:
        assert fit(data, None, GRID, **key).report["selection"]["losses"] == pytest.approx(expected, rel=1e-10)


def test_a_few_large_groups_keep_to_the_shares_and_the_seed_deals_anew():
    counts = KeyedSums(np.arange(13), np.array([300] * 3 + [10] * 10))
    deals = [dealt_groups(counts, [0.8, 0.1, 0.1], seed).groups(None, counts.keys) for seed in (0, 1)]
    assert np.bincount(deals[0], counts.sums).tolist() == [900, 50, 50] and (deals[0] != deals[1]).any()
    uneven = KeyedSums(np.arange(11), np.array([100] + [10] * 10))
    assert np.bincount(dealt_groups(uneven, [1, 1], 0).groups(None, uneven.keys), uneven.sums).tolist() == [100, 100]


def test_periods_count_only_usable_rows():
    frame = days().sort_values("day").assign(w=np.arange(600) >= 300)
    frame.loc[frame.index[500:], "label"] = np.nan
    options = {"time": "day", "weight": "w", "missing": "drop", "reg_param": GRID}
    for more in ({}, {"split": (8, 1, 1)}):
        whole, usable = (fit(rows, **options, **more).report for rows in (frame, frame[300:500]))
        assert whole["selection"]["losses"] == pytest.approx(usable["selection"]["losses"])
