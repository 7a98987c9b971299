"""What a column holds and how its cells become numbers, when the first rows mislead."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_model, assert_same, cli, coefficients, csv_text, hadoop_uri, write
from hypothesis import given
from hypothesis import strategies as st

from sparkridge import SparkRidgeError, fit, load
from sparkridge.readers import memory, text
from sparkridge.runtime import hadoop

WHOLE = "".join(f"{i};{i}\n" for i in range(1, 301))


def late_words(start):
    note = np.array([start] * 300 + ["a", "b"] * 150, object)
    return pd.DataFrame({"x": np.arange(600) % 7, "note": note, "label": np.arange(600) % 7 + 10 * (note == "b")})


def assert_is_text(source):
    for missing in ("error", "mean"):
        model = fit(source, reg_param=1e-9, missing=missing)
        assert model.report["levels"] == {"note": 3} and model.report["training"]["rmse"] < 1e-6


@pytest.mark.parametrize("start", [None, "7"])
@pytest.mark.parametrize("form", ["csv", "parquet", "json", "frame"])
def test_a_column_that_turns_to_words_is_text(tmp_path, start, form):
    frame, options = late_words(start), {"orient": "records", "lines": True} if form == "json" else {"index": False}
    if form != "frame":
        getattr(frame, f"to_{form}")(tmp_path / "t", **options)
    assert_is_text(frame if form == "frame" else tmp_path / "t")


@pytest.mark.slow
def test_a_spark_column_that_turns_to_words_is_text(spark):
    assert_is_text(spark.createDataFrame(late_words("7")))


def test_a_column_that_starts_empty_may_hold_numbers(tmp_path):
    frame = late_words(None).replace({"a": "0", "b": "1"})
    frame.to_csv(tmp_path / "t", index=False)
    assert coefficients(fit(tmp_path / "t", reg_param=0, missing="drop", categorical=":text")) == {"x": 1, "note": 10}


@pytest.mark.parametrize("missing", ["mean", "drop"])
@pytest.mark.parametrize(("separator", "cell"), [(",", '"2,015"'), (",", "$5"), ("\t", "1,5"), (";", "12 kg")])
def test_a_cell_with_digits_is_never_a_gap(tmp_path, separator, cell, missing):
    path = write(tmp_path / "t", f"x;label\n{WHOLE}".replace(";", separator) + f"{cell}{separator}4\n")
    with pytest.raises(SparkRidgeError, match=r"row 302, column 'x' holds '\$?\d"):
        fit(path, missing=missing)
    with pytest.raises(SparkRidgeError, match="row 302, column 'x'"):
        fit(pd.DataFrame({"x": [1, 2], "label": [1, 2]}), reg_param=0, missing=missing).predict(path)


@pytest.mark.parametrize("rows", ['"-1,250.5",-2501\n1,2', "-1.250,5;-2501\n1;2", "\N{MINUS SIGN}1 250,5;-2501\n1;2"])
def test_a_spelling_that_can_mean_one_number_only_is_read(tmp_path, rows):
    path = write(tmp_path / "t", f"x{rows[-2]}label\n{rows}\n")
    assert coefficients(fit(path, reg_param=0)) == {"x": 2}


@pytest.mark.parametrize("cell", ["#DIV/0!", "#VALUE!", "unknown", ".", "\\N"])
def test_words_for_no_number_are_gaps_however_many(tmp_path, cell):
    path = write(tmp_path / "t", "x,label\n1,2\n2,4\n" + f"{cell},9\n" * 20)
    assert coefficients(fit(path, reg_param=0, missing="drop")) == {"x": 2}


@pytest.mark.parametrize(("cell", "mark"), [("1.500", ","), ("1,500", "."), ("1 500,0", ",")])
def test_an_ambiguous_mark_is_asked_for_and_remembered(tmp_path, cell, mark):
    path = write(tmp_path / "t", f"x;label\n{WHOLE}{cell};1500\n")
    with pytest.raises(SystemExit, match=f"row 302, column 'x' holds '{cell}'.*--decimal ,"):
        cli("fit", path, "--out", tmp_path / "model")
    cli("fit", path, "--decimal", mark, "--reg-param", 0, "--out", tmp_path / "model")
    model = load(tmp_path / "model")
    assert_model(model, [1], 0)
    for new in (f"x;id\n{cell};1\n", f"x\n{cell}\n"):
        assert model.predict(write(tmp_path / "new", new)) == pytest.approx(1500)
    for new in ("x,id\n1.500,1\n", "x;id\n1.5;1\n", "x;id\n1,5;1\n"):
        assert model.predict(write(tmp_path / "new", new)) == pytest.approx(1.5)


@pytest.mark.parametrize("options", [{"drop": ["list"]}, {"features": ["x"]}])
def test_a_column_that_is_not_used_has_no_say_in_the_mark(tmp_path, options):
    path = write(tmp_path / "t", "list\tx\tlabel\n1,2\t1.500\t3\n3,45\t2.250\t4.500\n5,6\t4\t8\n")
    assert coefficients(fit(path, reg_param=0, **options)) == {"x": 2}


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("form", ["file", "rounded", "large file", "part", "parts", "frame"])
def test_a_row_of_totals_is_named(tmp_path, problem, monkeypatch, form, signed):
    rows = pd.DataFrame(problem[0]).add_prefix("x").assign(label=problem[1])
    rows = (rows if signed else rows.abs()).round(6 if form == "rounded" else 2)
    table = pd.concat([rows, rows.sum().to_frame().T]).round(2)
    if form in ("large file", "frame"):
        monkeypatch.setattr("sparkridge.readers.table.SPLIT_BYTES", 2000)
        monkeypatch.setattr(memory, "block_rows", lambda *_: 50)
    parts = {"part": [table, rows], "large file": [table, rows], "parts": [table[:100], table[100:]]}.get(form, [table])
    for i, part in enumerate(parts):
        part.to_csv(tmp_path / f"{i}.csv", index=False)
    with pytest.raises(SparkRidgeError, match=r"(0\.csv, row 302|data row 301) is a row of totals"):
        fit(table if form == "frame" else tmp_path, reg_param=0)
    assert len(fit(rows).predict(table)) == 301


@pytest.mark.parametrize(
    ("layout", "row"),
    [("{0}{1}Source: ERP,,\n", 14), ("{0}{1}Average,6.5,24\n", 14), ("{1}{0}", 2), ("{0}{1}{0}{1}All,156,576\n", 14)],
)
def test_totals_among_other_rows(tmp_path, layout, row):
    rows = "".join(f"s{i},{i},{10 + 2 * i + i % 3}\n" for i in range(1, 13))
    with pytest.raises(SparkRidgeError, match=f"row {row} is a row of totals"):
        fit(write(tmp_path / "t", "s,x,label\n" + layout.format(rows, "Total,78,288\n")), drop="s", missing="drop")


@pytest.mark.parametrize("above", ["# export", "```json"])
def test_a_line_above_json_lines_is_named(tmp_path, above):
    (path := tmp_path / "rows.jsonl").write_text(above + '\n{"x": 1, "label": 2}\n{"x": 2, "label": 4}\n')
    with pytest.raises(SparkRidgeError, match="row 1 is not a whole JSON object"):
        fit(path, reg_param=0)


def test_a_column_of_json_leaves_a_table_delimited(tmp_path):
    (path := tmp_path / "rows.tsv").write_text('note\tx\tlabel\n{"a": 1}\t1\t2\n{"a": 2}\t2\t4\n{"a": 3}\t3\t6\n')
    assert fit(path, drop="note", reg_param=0).coefficients == pytest.approx([2])


def test_odd_json(tmp_path):
    rows = '{"x": 1, "label": 2, "id": 1}\n{"x": 2, "label": 4, "id": 2}\n'
    gaps = write(tmp_path / "t", rows + '{"x": NaN, "label": -Infinity, "id": 12345678901234567890}')
    assert coefficients(fit(gaps, reg_param=0, missing="drop", drop="id")) == {"x": 2}
    with pytest.raises(SparkRidgeError, match="row 3, column 'id' holds a number too long"):
        fit(gaps, missing="drop", categorical="id")
    for last, message in (('{"X": 9, "label": 18}', "spelled 'x' and 'X'"), ('{"x": 9, "la', "row 3 is not a whole")):
        with pytest.raises(SparkRidgeError, match=message):
            fit(write(tmp_path / "t", rows + last), missing="mean")


@given(seed=st.integers(0, 10**6), rows=st.integers(4, 40), kind=st.sampled_from(["signs", "counts", "doubling"]))
def test_ordinary_rows_are_not_taken_for_totals(seed, rows, kind):
    random = np.random.default_rng(seed)
    x = {"signs": random.choice([-1, 1], rows), "counts": random.poisson(0.3, rows), "doubling": 2.0 ** np.arange(rows)}
    assert fit(pd.DataFrame({"x": x[kind], "label": 2 * x[kind]}), reg_param=1).report["rows"] == rows


def test_a_model_from_arrays_needs_libsvms_base_from_the_file_or_the_user(tmp_path):
    model = fit((np.eye(3), [1, 2, 3]), reg_param=0, intercept=False, standardize=False)
    unclear = write(tmp_path / "unclear", "2 1:1\n3 2:1\n")
    with pytest.raises(SparkRidgeError, match="index_base=0"):
        model.predict(unclear)
    np.testing.assert_allclose([model.predict(unclear, index_base=base) for base in (0, 1)], [[2, 3], [1, 2]])
    np.testing.assert_allclose(model.predict(write(tmp_path / "zero", "2 1:1\n" * 300 + "1 0:1\n"))[-2:], [2, 1])
    np.testing.assert_allclose(model.predict(write(tmp_path / "one", "1 1:1\n3 3:1\n")), [1, 3])
    assert fit(unclear, reg_param=1, index_base=0).feature_names == ["features[0]", "features[1]", "features[2]"]
    with pytest.raises(SparkRidgeError, match=r"row 301: index 0 is outside.*index_base=0"):
        fit(tmp_path / "zero", index_base=1)


def test_a_blank_line_in_one_column_is_a_gap(tmp_path, route):
    model, path = fit(pd.DataFrame({"x": [1, 2, 6], "label": [2, 4, 12]}), reg_param=0, missing="mean"), tmp_path / "t"
    np.testing.assert_allclose(model.predict(route(write(path, "x\r\n1\r\n\r\n3\r\n\r\n"))), [2, 6, 6])
    with pytest.raises(SparkRidgeError, match="row 3, column 'x' is missing"):
        model.predict(route(path), missing="error")


@pytest.mark.parametrize(
    "title", ["Sales report,,", "Sales report,2024,", "Sales,2024,2025", ",Sales report,", "Sales,,\n,,\nby shop,,"]
)
def test_a_title_with_separators(tmp_path, title):
    path = write(tmp_path / "t", f"{title}\nshop,x,label\nA,1,2\nB,2,4\n")
    assert coefficients(fit(path, reg_param=0, drop="shop")) == {"x": 2}


def notes_table(notes, problem):
    return pd.DataFrame(problem[0]).add_prefix("x").assign(note=notes, label=problem[1]).to_csv(index=False)


@given(
    notes=st.lists(st.text('a1 ,"\n\x1e', max_size=12).map("a{}".format), min_size=1, max_size=9),
    cut=st.integers(500, 9000),
)
@pytest.mark.slow
def test_quoted_line_breaks_anywhere_in_a_file_that_is_cut(tmp_path_factory, notes, cut):
    x = np.random.default_rng(0).normal(size=(300, 6))
    data = notes_table(["plain"] * 210 + (notes * 90)[:90], (x[:, :5], x[:, 5]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sparkridge.readers.table.SPLIT_BYTES", cut // 4)
        patch.setattr(text, "PIECE_BYTES", cut // 7)
        assert_same(fit(write(tmp_path_factory.mktemp("t") / "t", data), drop="note"), fit((x[:, :5], x[:, 5])))


@pytest.mark.parametrize(("note", "cut"), [("plain", True), ("two\nlines" * 300, False)])
@pytest.mark.slow
def test_hadoop_cuts_a_large_file_unless_a_cut_is_inside_quotes(spark, tmp_path, problem, monkeypatch, note, cut):
    monkeypatch.setattr(hadoop, "SPLIT_BYTES", 5000)
    cuts, split = [], text.TextSplit.cut
    monkeypatch.setattr(text.TextSplit, "cut", lambda self, offsets: cuts.append(offsets) or split(self, offsets))
    write(tmp_path / "a", "A title\n" + notes_table(["plain"] * 210 + [note] * 80, [part[:290] for part in problem]))
    write(tmp_path / "b", notes_table("plain", [part[290:] for part in problem]))
    model, expected = fit(hadoop_uri(tmp_path), drop="note"), fit(problem)
    assert_same(model, expected)
    assert model.report["validation"] == pytest.approx(expected.report["validation"]) and bool(cuts) == cut
    np.testing.assert_allclose(model.predict(hadoop_uri(tmp_path)), expected.predict(problem[0]))


def test_an_address_is_no_stray_quote(tmp_path):
    path = write(tmp_path / "t", 'n,x,label\n"1 Main St\nSpringfield, IL, 62701",1,2\nc,2,4\nd,3,6\n')
    assert coefficients(fit(path, reg_param=0, drop="n")) == {"x": 2}


def test_a_cut_inside_the_only_quoted_cell(tmp_path, problem, monkeypatch):
    monkeypatch.setattr("sparkridge.readers.table.SPLIT_BYTES", 30_000)
    path = write(tmp_path / "t", notes_table(["a"] * 250 + ["word\n" * 12_000] + ["a"] * 49, problem))
    assert_same(fit(path, drop="note"), fit(problem))


def test_a_very_long_cell_and_very_many_columns(tmp_path, problem):
    long = write(tmp_path / "long", notes_table(["some words " * 20_000] + ["a"] * 299, problem))
    assert_same(fit(long, drop="note"), fit(problem))
    x = np.random.default_rng(0).normal(size=(12, 8000))
    model = fit(write(tmp_path / "wide", csv_text(x, x[:, 0])), reg_param=1)
    assert_same(model, fit((x, x[:, 0]), reg_param=1), 1e-7)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_told_and_never_guessed(tmp_path, route, encoding):
    path = route(write(tmp_path / "t", "größe\tlabel\r\n1\t2\r\n2\t4\r\n".encode(encoding)))
    with pytest.raises(SystemExit, match="--encoding cp1252 or --encoding utf-16"):
        cli("fit", path, "--out", tmp_path / "model")
    assert coefficients(fit(path, reg_param=0, encoding=encoding)) == {"größe": 2}


def test_a_separator_can_be_told(tmp_path):
    assert coefficients(fit(write(tmp_path / "t", "x:label\n1:2\n2:4\n"), reg_param=0, separator=":")) == {"x": 2}


@pytest.mark.parametrize(
    ("name", "value"),
    [("separator", ";;"), ("encoding", "klingon"), ("folds", 1), ("hash_bits", 99), ("reg_param", -1)],
)
def test_python_names_the_keyword_and_the_command_the_flag(tmp_path, name, value):
    flag = "--" + name.replace("_", "-")
    with pytest.raises(SparkRidgeError, match=f"^{name} must"):
        fit(tmp_path, **{name: value})
    with pytest.raises(SystemExit, match=f"^error: {flag} must"):
        cli("fit", tmp_path / "t", flag, value, "--out", tmp_path / "model")
