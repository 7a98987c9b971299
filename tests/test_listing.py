"""Which files are the table, and which columns their folders add."""

import json
import os
import sys

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import coefficients, hadoop_uri, write, write_tree
from pyspark.sql.pandas.types import to_arrow_schema

from sparkridge import SparkRidgeError, fit
from sparkridge.readers.partitions import partition_values
from sparkridge.training import setup

YEARS = {"year=1/a.csv": "x,label / 1,11 / 2,12", "year=2/a.csv": "x,label / 3,23 / 4,24"}
NESTED = {"a.csv": "x,label / 1,1 / 2,2", "more/b.csv": "x,label / 3,9"}
JUNK = "x,label / 9,-99"


@pytest.mark.parametrize(
    ("files", "pattern", "expected"),
    [
        (YEARS, "", {"x": 1, "year": 10}),
        (YEARS, "/year={1,2}/*.csv", {"x": 1, "year": 10}),
        (NESTED, "//more/../", {"x": 4}),
        (NESTED | {"_temporary/0/b.csv": JUNK, "b.csv._COPYING_": JUNK, ".b.csv": JUNK}, "/**/*.csv*", {"x": 4}),
        (NESTED | {"_temporary/b.csv": JUNK}, "/*", {"x": 4}),
        ({"a [1] {x} 5%": "x,z,label / 1,0,1 / 2,1,12", "b": "Z;x;label / 1;3;13 / 0;4;4"}, "", {"x": 1, "z": 10}),
    ],
)
@pytest.mark.slow
def test_the_files_of_a_table(tmp_path, route, files, pattern, expected):
    assert coefficients(fit(route(write_tree(tmp_path, files)) + pattern, reg_param=0)) == expected


def test_a_linked_folder_is_read_once(tmp_path):
    write_tree(tmp_path, {"table/a.csv": NESTED["a.csv"], "elsewhere/b.csv": NESTED["more/b.csv"]})
    for name, target in (("more", "elsewhere"), ("latest", "elsewhere"), ("loop", "table")):
        (tmp_path / "table" / name).symlink_to(tmp_path / target)
    model = fit(tmp_path / "table", reg_param=0)
    assert coefficients(model) == {"x": 4} and model.report["rows"] == 3
    (tmp_path / "table/gone").symlink_to(tmp_path / "absent")
    with pytest.raises(SparkRidgeError, match="gone is a broken link"):
        fit(tmp_path / "table")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (YEARS | {"b.csv": JUNK}, "b.csv, row 2, column 'year' is missing"),
        ({"a": "x,label / 1,2", "b": "x,z,label / 1,2,3"}, "b has the columns z.*features"),
        ({"a": "x,z,label / 1,2,3", "b": "x,label / 1,2"}, "b lacks the columns z"),
        ({"a": "x,label / 1,2", "b": "x,x,label / 1,2,3"}, "b repeats the name 'x'"),
        ({"day=2024-01-05/a": JUNK}, "column 'day' holds '2024-01-05', and mostly dates.*drop="),
    ],
)
def test_parts_that_are_not_one_table(tmp_path, files, message):
    with pytest.raises(SparkRidgeError, match=message):
        fit(write_tree(tmp_path, files), reg_param=1)


def test_a_default_partition_is_a_gap(tmp_path):
    write_tree(tmp_path, YEARS | {"year=__HIVE_DEFAULT_PARTITION__/a.csv": "x,label / 5,20"})
    assert coefficients(fit(tmp_path, reg_param=0, missing="mean")) == {"x": 1, "year": 10}
    with pytest.raises(SparkRidgeError, match="row 2, column 'year' is missing"):
        fit(tmp_path)


def test_partition_columns_are_typed_as_spark_types_them(spark, tmp_path):
    columns = {"a": ["01", "-2"], "b": ["1", "3000000000"], "c": ["1", "2.5"], "d": ["2024-01-05", "2024-02-01"]}
    columns |= {"e": ["1", "x%2Fy z"], "f": ["true", "false"], "g": ["7", "__HIVE_DEFAULT_PARTITION__"]}
    paths = ["".join(f"/{key}={values[i]}" for key, values in columns.items()) + "/p.csv" for i in range(2)]
    write_tree(tmp_path, {path[1:]: str(i) for i, path in enumerate(paths)})
    theirs = spark.read.csv(str(tmp_path)).orderBy("_c0").drop("_c0")
    theirs = pa.Table.from_pylist([row.asDict() for row in theirs.collect()], to_arrow_schema(theirs.schema))
    for i, ours in enumerate(partition_values(paths)):
        assert ours == {key: theirs[key][i] for key in columns}


def test_partition_columns_shift_no_position_and_no_model_needs_them(tmp_path):
    write_tree(tmp_path / "bare", {"year=1/a": "1,11 / 2,12", "year=2/a": "3,23 / 4,24"})
    write_tree(tmp_path / "inputs", {"year=1/a": "1 / 2", "year=2/a": "3 / 4"})
    with_year, without = (fit(tmp_path / "bare", -1, 0, drop=drop) for drop in ([], ["year"]))
    from_arrays = fit((np.arange(1.0, 5)[:, None], [11, 12, 23, 24]), reg_param=0)
    for folder in ("bare", "inputs"):
        np.testing.assert_allclose(with_year.predict(tmp_path / folder), [11, 12, 23, 24])
        np.testing.assert_allclose(without.predict(tmp_path / folder), [10, 15, 20, 25])
    np.testing.assert_allclose(from_arrays.predict(tmp_path / "inputs"), [10, 15, 20, 25])


@pytest.fixture
def delta(tmp_path):
    for slope in (-2, 2):
        rows = pa.table({"shop": ["a b/c", "a b/c", None], "x": [1.0, 2, 3], "label": slope * np.array([1.0, 2, 3])})
        deltalake.write_deltalake(tmp_path / "t 1", rows, mode="overwrite", partition_by=["shop"])
    return tmp_path / "t 1"


def test_a_delta_table_is_its_live_files(delta):
    assert coefficients(fit(delta, reg_param=0, drop="shop")) == {"x": 2}
    rows = pa.table({"shop": ["d"] * 2, "x": [4.0, 5], "label": [9.0, 9], "new": [1.0, -1]})
    deltalake.write_deltalake(delta, rows, mode="append", schema_mode="merge")
    model = fit(delta.as_uri(), reg_param=0, drop="shop", missing="mean")
    assert coefficients(model) == {"x": 2, "new": 1} and model.report["filled_cells"] == 3
    np.testing.assert_allclose(model.predict(delta)[3:], [9, 9])


def test_a_delta_table_that_cannot_be_honoured_is_refused(delta, monkeypatch):
    advice = r"spark.read.format\('delta'\).load\('.*t 1'\)"
    for source in (delta.parent, f"{delta}/*/*.parquet", delta / "shop=__HIVE_DEFAULT_PARTITION__"):
        with pytest.raises(SparkRidgeError, match=advice):
            fit(source)
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features}
    write(delta / f"_delta_log/{2:020}.json", json.dumps(protocol))
    with pytest.raises(SparkRidgeError, match=f"uses deletionVectors.*{advice}"):
        fit(delta)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(SparkRidgeError, match=f"delta extra.*{advice}"):
        fit(delta)


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi"), ("_spark_metadata/0", "sink")],
)
def test_other_table_formats_are_refused_with_the_way_to_read_them(tmp_path, route, marker, kind):
    write_tree(tmp_path, {"data/a.csv": JUNK, marker: "{}"})
    for source in (route(tmp_path), route(tmp_path / "data"), route(tmp_path) + "/*/*.csv"):
        with pytest.raises(SparkRidgeError, match=f"{kind}.*spark.read.format"):
            fit(source)


def test_delta_through_hadoop_is_refused(spark, delta):
    with pytest.raises(SparkRidgeError, match=r"spark.read.format\('delta'\).load\('viewfs:"):
        fit(hadoop_uri(delta))


def test_a_pandas_index_is_no_feature_unless_named(tmp_path):
    frame = pd.DataFrame({"id": [5, 3, 9], "x": [1, 2, 4], "label": [7, 7, 17]}).set_index("id")
    frame.to_parquet(tmp_path / "t")
    for source in (frame, tmp_path / "t"):
        assert fit(source, -1, 0).feature_names == ["x"]
        model = fit(source, reg_param=0, features=["id", "x"])
        assert coefficients(model) == {"id": 1, "x": 2}
        np.testing.assert_allclose(model.predict(source), frame["label"])


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_a_file_that_changes_during_a_fit_is_named(tmp_path, route, monkeypatch, change):
    write_tree(tmp_path, NESTED)
    hold_out, path = setup.hold_out, tmp_path / "more/b.csv"

    def after_the_first_pass(*arguments):
        plan = hold_out(*arguments)
        os.utime(write(path, "x,label\n3,7\n"), (1, 1)) if change == "replaced" else path.unlink()
        return plan

    monkeypatch.setattr(setup, "hold_out", after_the_first_pass)
    with pytest.raises(SparkRidgeError, match=r"more/b.csv (changed while|is no longer there)"):
        fit(route(tmp_path), reg_param=0, missing="mean")
