import bz2
import gzip
import lzma
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyspark
import pytest
from helpers import assert_model, assert_same, csv_text, libsvm_text, ridge, write, write_parquet, zipped
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from sparkridge import SparkRidgeError, fit
from sparkridge.readers import text as text_reader

SAVED_AS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "aligned": lambda text: "  " + text.replace(",", "  \t ").replace("\n", " \n   "),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "title": lambda text: "Sales report, final\n\n" + text,
    "padded title": lambda text: "Export 2024,,,,,\n,,,,,\n" + text,
    "a year as the title": lambda text: "2024\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n", 5).replace("7\n", "7\n,,,,,\n") + " \n,,,,,",
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "trailing separator on rows": lambda text: text.replace("\n", ",\n").replace("label,", "label"),
    "trailing separator on some": lambda text: text.replace("3\n", "3,\n"),
    "letter case": lambda text: text.replace("label", " Label"),
    "no last line break": str.strip,
    "savetxt": lambda text: "# " + text.replace(",", " "),
    "excel hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("1\n", "1\r").replace("2\n", "2\r\n").replace("3\n", "3\r\r\n"),
    "quoted after spaces": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).replace(",", ", "),
    "details above": lambda text: "Exported by,Ada\nRows,300\nDate,2024-01-05\n\n" + text,
    "write.table": lambda text: "".join(
        f'"{i}" ' * bool(i) + line.replace(",", " ") for i, line in enumerate(text.splitlines(keepends=True))
    ),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zstd": lambda text: pa.compress(text.encode(), "zstd", asbytes=True),
    "lz4": lambda text: pa.compress(text.encode(), "lz4", asbytes=True),
    "zip": lambda text: zipped({"export/t.csv": text, "__MACOSX/._t.csv": "junk"}),
}


@pytest.fixture(params=[False, True], ids=["whole", "in splits"])
def splitting(request, monkeypatch):
    if request.param:
        monkeypatch.setattr("sparkridge.readers.table.SPLIT_BYTES", 5000)
        monkeypatch.setattr(text_reader, "PIECE_BYTES", 1500)
        monkeypatch.setattr(text_reader, "LOOK_AHEAD", 400)


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_however_saved_gives_the_same_folds_and_model(tmp_path, problem, form, splitting):
    model, clean = fit(write(tmp_path / "t", SAVED_AS[form](csv_text(*problem)))), fit(problem)
    assert_same(model, clean)
    assert model.report["validation"] == pytest.approx(clean.report["validation"], rel=1e-11)
    assert model.feature_names == ["x0", "x1", "x2", "x3", "x4"]


@given(
    seed=st.integers(0, 999),
    separator=st.sampled_from(",;\t "),
    header=st.booleans(),
    width=st.integers(1, 4),
    whole=st.booleans(),
)
def test_small_random_tables(tmp_path_factory, seed, separator, header, width, whole):
    random = np.random.default_rng(seed)
    x, t = (np.round(random.standard_normal(shape) * 100, 0 if whole else 3) for shape in ((8, width), 8))
    text = csv_text(x, t, header).replace(",", separator)
    path = write(tmp_path_factory.mktemp("table") / "t", text.replace(".0", "") if whole else text)
    assert_model(fit(path, -1, 0.1, standardize=False), *ridge(x, t, 0.1))


def test_every_container_gives_the_same_model(tmp_path, problem, splitting):
    x, t = problem
    frame = pd.DataFrame(x, columns=list("abcde")).assign(label=t)
    frame.set_axis(np.arange(300)[::-1] ** 2).to_parquet(tmp_path / "plain.parquet")
    parts = tmp_path / "parts"
    parts.mkdir()
    for name in ("_SUCCESS", ".part-0.csv.crc"):
        write(parts / name, b"\0junk")
    frame[:0].to_csv(parts / "part-0.csv", index=False)
    frame[:100].to_csv(parts / "part-1.csv", index=False)
    frame[100:200][frame.columns[::-1]].to_csv(parts / "part-2.csv.gz", index=False)
    frame[200:].to_csv(parts / "part-3.csv", index=False, header=False)
    sources = [frame, (frame.drop(columns="label"), t), tmp_path / "plain.parquet", parts, f"{parts}/part-*"]
    sources += [write_parquet(tmp_path / "vector.parquet", x, t, 50), write(tmp_path / "svm", libsvm_text(x, t))]
    clean = fit(problem)
    for source in sources:
        model = fit(source)
        assert_same(model, clean)
        assert model.report["validation"] == pytest.approx(clean.report["validation"], rel=1e-11)


def test_quoted_line_breaks_and_separators(tmp_path, problem, splitting):
    frame = pd.DataFrame(problem[0]).add_prefix("x").assign(note='a, "b"\n1;2', label=problem[1])
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert_same(fit(tmp_path / "t.csv", drop=["note"]), fit(problem))


@pytest.mark.parametrize("cell", ["", "NA", "?", "nan", "inf", "1e999", "oops"])
def test_a_bad_cell_is_named_or_dropped_or_filled(tmp_path, problem, cell, splitting):
    x, t = problem
    path = write(tmp_path / "t.csv", "Title\n" + csv_text(x, t).replace(repr(float(x[250, 2])), cell))
    with pytest.raises(SparkRidgeError, match=r"t\.csv, row 253, column 'x2'.*missing='drop'.*missing='mean'"):
        fit(path)
    kept = np.arange(300) != 250
    dropped = fit(path, reg_param=0.1, missing="drop")
    assert_model(dropped, *ridge(x[kept], t[kept], 0.1, standardize=True))
    x[250, 2] = x[kept, 2].mean()
    filled = fit(path, reg_param=0.1, missing="mean")
    assert_model(filled, *ridge(x, t, 0.1, standardize=True))
    assert (dropped.report["dropped_rows"], filled.report["filled_cells"]) == (1, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,4\n", "no column called label.*columns are a, b"),
        ("1,2\n3,4\n", "no header, and columns 0 to 1"),
        ("a,b,label\n1,2,3\n4,5\n6,7,8\n", "row 3 has 2 cells instead of 3"),
        ("a,b,label\n4,5\n1,2,3\n6,7,8\n", "row 2 has 2 cells instead of 3"),
        ("a,b,label\n1,2,3\n4,5,6,7\n6,7,8\n", "row 3 has 4 cells instead of 3"),
        ("a,label\n1,2,3\n4,5,6\n", "header has 2 columns, but the rows have 3"),
        ("a,b,c,label\n1,2,3\n4,5,6\n", "header has 4 columns, but the rows have 3"),
        ("a,a,label\n1,2,3\n4,5,6\n", "repeats the name"),
        ("cost,a,label\n$1,2,3\n$4,5,6\n", r"column 'cost' holds '\$1', and mostly.*drop=.*categorical="),
        (",a,label\n0,2,3\n1,5,6\n", r"no name.*drop=\['0'\]"),
        ("1,oops,3\n4,5,6\n7,8,9\n1,2,3\n", "row 1, column 1 holds 'oops'.*header=False"),
        ('a,label\n"1,234",2\n"2,500",3\n', "column 'a' holds '1,234'"),
        ("a;label\n1,5;2\n1.234;3\n2,5;1\n", "row 3, column 'a' holds '1.234'"),
        ('a,label\n1,2\n2,"4\n3,6\n4,8"\n5,9\n', "row 3 opens a quote"),
        ("a;label\n800;8\n1.000;10\n", "row 3, column 'a' holds '1.000'.*decimal="),
        ("0,1\n1.5,3\n2.5,5\n", "row 1 counts 0, 1.*header=False"),
        ("a,label\ntbd,soon\n1,2\n2,4\n3,5\n", "row 2, column 'label' holds 'soon'"),
        ("a,label\n", "no rows"),
        ('a,label\n1,2\n2,3\n"4,5\n6,7\n', "row 4 opens a quote that is never closed"),
        (zipped({"a.csv": "x", "b.csv": "y"}), "must hold one file, but holds a.csv, b.csv"),
        (zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}), "spreadsheet.*save the table as CSV"),
        ('[{"a": 1, "label": 2}, {"a": 2, "label": 3}]', "save one on each line"),
        ('{"a": 1, "label": 2}\n\n{"a": "x", "label": 3}\n', "row 3.*from number to string"),
        ("", "no rows"),
        ("é,label\n1,2\n".encode("latin-1"), "not UTF-8"),
        (pickle.dumps([([1.0], 2.0)]), "neither Parquet"),
        (gzip.compress(b"a,label\n1,2\n" * 99, mtime=0)[:-9], "damaged.*compressed"),
        (b"PAR1\0 and no more", "damaged.*Parquet"),
        ("1 1:2 2:3\n2 1:1\n0 1:2 2:x\n", "row 3: '2:x' is not index:value"),
        ("1 1:2 2:3\n2 1:1\n0 1:2 7\n", "row 3: '7' is not index:value"),
        ("1 1:2\n0 -1:2\n2 1:1\n", "row 2: '-1:2'"),
        ("1 1:2\n0 1:2 1:3\n", "row 2 gives the same index twice"),
        ("1 1:2\n\n0 3:nan\n", r"row 3, column 'features\[3\]'"),
        ("1 1:2\n0 99999999999:1\n", "row 2: index 99,999,999,999 is past the limit"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, text, message):
    with pytest.raises(SparkRidgeError, match=message):
        fit(write(tmp_path / "t", text), reg_param=1)


@pytest.mark.parametrize("mark", ".,")
def test_decimals_that_start_late_in_a_semicolon_file(tmp_path, mark):
    rows = "".join(f"{i};{2 * i}\n" for i in range(1, 300))
    assert_model(fit(write(tmp_path / "t", f"a;label\n{rows}0{mark}5;1\n"), reg_param=0), [2], 0)


def test_rows_of_nothing_but_gaps_keep_their_place_when_scored(tmp_path):
    one = fit(pd.DataFrame({"a": [1, 2, 6], "label": [2, 4, 12]}), reg_param=0, missing="mean")
    np.testing.assert_allclose(one.predict(write(tmp_path / "one", 'a\n1\n""\n\n4\n\n')), [2, 6, 6, 8])
    bare = fit(write(tmp_path / "bare", "1,2\n2,4\n6,12\n"), 1, 0, missing="mean")
    np.testing.assert_allclose(bare.predict(write(tmp_path / "first", ",\n1,0\n,\n2,1\n")), [6, 2, 6, 4])
    np.testing.assert_allclose(one.predict(write(tmp_path / "two", "a,b\n,\n1,1\n,\n4,4\n")), [6, 2, 6, 8])
    np.testing.assert_allclose(one.predict(write(tmp_path / "uneven", "a,b\n1,1\n,\n4,4,\n1,1\n")), [2, 6, 8, 2])


def test_the_libsvm_base_is_decided_once_and_kept(tmp_path):
    (tmp_path / "parts").mkdir()
    write(tmp_path / "parts/a", "2 1:1 2:1 # a comment\n\n4 qid:3 3:2\n")
    write(tmp_path / "parts/b", "1 0:1 2:3\r\n5\r\n")
    x = np.array([[0, 1, 1, 0], [0, 0, 0, 2], [1, 0, 3, 0], [0, 0, 0, 0.0]])
    model = fit(tmp_path / "parts", reg_param=0.1, standardize=False)
    assert_model(model, *ridge(x, np.array([2, 4, 1, 5]), 0.1))
    narrower_and_wider = model.predict(write(tmp_path / "test", "0 1:2\n0 1:2 9:7\n"))
    np.testing.assert_allclose(narrower_and_wider, 2 * model.coefficients[1] + model.intercept)
    with pytest.raises(SparkRidgeError, match="row 1: index 0 is outside"):
        fit(tmp_path / "parts/a", reg_param=1).predict(tmp_path / "parts/b")


def test_pysparks_own_sample():
    path = Path(pyspark.__file__).parent / "data/mllib/sample_linear_regression_data.txt"
    x, t = load_svmlight_file(str(path))
    model = fit(path, reg_param=0.3)
    assert_model(model, *ridge(x.toarray(), t, 0.3, standardize=True))
    np.testing.assert_allclose(model.predict(path), x @ model.coefficients + model.intercept)


@pytest.mark.parametrize(
    ("name", "options", "rows", "least_r2"),
    [
        ("auto-mpg.data", {"label": 0, "drop": [-1], "missing": "mean"}, 398, 0.8),
        ("bike-day.csv", {"label": "cnt", "drop": ["dteday"]}, 731, 0.999999),
        ("housing_scale", {}, 506, 0.69),
        ("millionsong.txt", {"label": 0}, 6724, 0.46),
        ("winequality-red.csv", {"label": "quality"}, 1599, 0.33),
    ],
)
def test_public_tables_fit_and_predict(reference, name, options, rows, least_r2):
    model = fit(reference / "tables" / name, **options)
    predictions = model.predict(reference / "tables" / name)
    assert model.report["rows"] == len(predictions) == rows and model.report["validation"]["r2"] > least_r2
    assert predictions.mean() == pytest.approx(model.report["label_mean"])
