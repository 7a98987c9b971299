import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, cli, csv_text, run_python, write

from sparkridge import SparkRidgeError, fit, load
from sparkridge.model import model_file


@pytest.fixture
def frame(problem):
    return pd.DataFrame(problem[0], columns=list("abcde")).assign(id=[f"{i:04}" for i in range(300)], label=problem[1])


@pytest.fixture
def saved(tmp_path, frame, capsys):
    frame.to_csv(tmp_path / "train.csv", index=False)
    cli("fit", tmp_path / "train.csv", "--drop", "id", "--out", tmp_path / "model")
    return tmp_path / "model"


def test_fit_prints_what_it_took_and_how_it_did(tmp_path, saved, problem, capsys):
    cli("fit", tmp_path / "train.csv", "--drop", "id", "--out", saved, "--figure", tmp_path / "figure.png")
    text, report = capsys.readouterr().out, load(saved).report
    for expected in ("Label     label", "a, b, c, d, e", "baseline RMSE", "R²", f"{report['validation']['rmse']:.5g}"):
        assert expected in text
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG") and "diagnostics" not in report
    cli("fit", tmp_path / "train.csv", "--drop", "id", "--out", saved, "--json")
    assert json.loads(capsys.readouterr().out)["largest_coefficients"][0]["name"] == "b"
    assert_same(load(saved), fit(problem))


def test_names_in_a_figure_stay_text(tmp_path, problem):
    path = write(tmp_path / "t.csv", csv_text(*problem).replace("x1", r"$\oops{$").replace("x4", "_hidden"))
    cli("fit", path, "--out", tmp_path / "model", "--figure", tmp_path / "figure.svg")
    assert r"$\oops{$" in (svg := (tmp_path / "figure.svg").read_text()) and "_hidden" in svg


@pytest.mark.parametrize("name", ["p.csv", "p.tsv", "p.parquet"])
def test_predict_matches_columns_by_name_and_carries_ids(tmp_path, saved, frame, problem, name, capsys):
    frame.assign(extra="x")[["e", "extra", "id", "b", "a", "d", "c"]].to_csv(tmp_path / "new.csv", index=False)
    capsys.readouterr()
    cli("predict", saved, tmp_path / "new.csv", "--keep", "id", "--out", tmp_path / name)
    text_options = {"sep": "\t" if "tsv" in name else ",", "dtype": {"id": str}}
    written = pd.read_parquet(tmp_path / name) if "parquet" in name else pd.read_csv(tmp_path / name, **text_options)
    model = load(saved)
    assert list(written) == ["id", "prediction"] and written["id"].equals(frame["id"])
    np.testing.assert_allclose(written["prediction"], problem[0] @ model.coefficients + model.intercept)
    assert "RMSE" not in capsys.readouterr().out


def test_predict_reports_metrics_when_there_are_labels(tmp_path, saved, capsys):
    capsys.readouterr()
    cli("predict", saved, tmp_path / "train.csv", "--out", tmp_path / "p.csv", "--json")
    assert json.loads(capsys.readouterr().out)["metrics"]["rmse"] == pytest.approx(
        load(saved).report["training"]["rmse"]
    )


def test_rows_with_gaps_keep_their_place(tmp_path, saved, frame):
    frame.loc[5, "b"] = np.nan
    frame.to_csv(tmp_path / "gaps.csv", index=False)
    cli("predict", saved, tmp_path / "gaps.csv", "--out", tmp_path / "p.csv", "--missing", "drop")
    assert np.flatnonzero(pd.read_csv(tmp_path / "p.csv")["prediction"].isna()).tolist() == [5]


def test_carried_text_never_becomes_a_formula(tmp_path, saved, frame):
    frame[:3].assign(id=["=1+1", "-5", "@x"]).to_csv(tmp_path / "new.csv", index=False)
    cli("predict", saved, tmp_path / "new.csv", "--keep", "id", "--out", tmp_path / "p.csv")
    assert pd.read_csv(tmp_path / "p.csv")["id"].tolist() == ["'=1+1", "-5", "'@x"]


def test_without_a_header_the_label_may_be_present_or_absent(tmp_path, problem):
    x, t = problem
    np.savetxt(tmp_path / "train", np.column_stack([t, x]))
    np.savetxt(tmp_path / "bare", x)
    model = fit(tmp_path / "train", 0)
    for source in (tmp_path / "train", tmp_path / "bare", x):
        np.testing.assert_allclose(model.predict(source), x @ model.coefficients + model.intercept)
    with pytest.raises(SparkRidgeError, match="4 features, but the model has 5"):
        model.predict(x[:, :4])


def test_a_failed_command_leaves_the_earlier_output_whole(tmp_path, saved, frame):
    out = write(tmp_path / "p.csv", "earlier")
    frame.drop(columns="c").to_csv(tmp_path / "lacking.csv", index=False)
    write(tmp_path / "late.csv", frame.to_csv(index=False) + "1,2,x,4,5,6,7\n")
    before = set(tmp_path.iterdir())
    for name, message in (("lacking.csv", "no column 'c'"), ("late.csv", "row 302, column 'c'")):
        with pytest.raises(SystemExit, match=message):
            cli("predict", saved, tmp_path / name, "--out", out)
    assert out.read_text() == "earlier" and set(tmp_path.iterdir()) == before


def test_no_command_overwrites_its_input(tmp_path, saved, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    data, link = tmp_path / "train.csv", tmp_path / "link.csv"
    link.symlink_to(data)
    for command in (
        ("fit", data, "--out", link),
        ("fit", tmp_path / "tr*.csv", "--out", data),
        ("fit", "~/train.csv", "--out", data),
        ("fit", tmp_path, "--out", data),
        ("predict", saved, data, "--out", data),
        ("predict", saved, data, "--out", saved),
    ):
        with pytest.raises(SystemExit, match="overwrite"):
            cli(*command)


def test_a_model_keeps_every_transformation_without_pickle(tmp_path, frame):
    frame.loc[::9, "a"] = np.nan
    model = fit(frame, missing="mean", quadratic=True, categorical=["id"], hash_bits=6)
    model.save(tmp_path / "model")
    again = load(tmp_path / "model")
    np.testing.assert_array_equal(again.predict(frame), model.predict(frame))
    assert again.feature_names == model.feature_names and again.report == model.report
    assert all(array.dtype != object for array in np.load(tmp_path / "model", allow_pickle=False).values())


def test_a_file_of_format_1_opens(tmp_path):
    header = {"format": "sparkridge-model", "version": 1, "features": [{"name": "a", "kind": "number", "width": 1}]}
    header |= {"categorical": ["c"], "quadratic": True, "label": "y", "weight": None, "hash_bits": 10}
    header |= {"missing": "mean", "index_base": None, "intercept": 0.5, "loss": "squared", "reg_param": 1.0}
    header |= {"unnamed_columns": None, "report": {}}
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(tmp_path / "m.npz", header=text, indices=np.arange(1026), values=np.arange(1026.0) - 2, means=[3.0])
    found = load(tmp_path / "m.npz").predict(pd.DataFrame({"a": [1, None], "c": ["red", "007"]}))
    # Format 1 fixes the hash: these two categories fall in buckets 571 and 407.
    assert found.tolist() == [0.5 - 2 - 1 + 571, 0.5 - 6 - 9 + 407]


def test_damaged_and_newer_models(tmp_path, saved, monkeypatch):
    whole = saved.read_bytes()
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    flipped = whole[:400] + bytes([whole[400] ^ 1]) + whole[401:]
    for damaged in (b"", b"text", whole[:-30], flipped, (tmp_path / "empty.zip").read_bytes()):
        with pytest.raises(SparkRidgeError, match="damaged"):
            load(write(tmp_path / "damaged", damaged))
    model = load(saved)
    with monkeypatch.context() as future:
        future.setattr(model_file, "VERSION", model_file.VERSION + 1)
        model.save(saved)
    with pytest.raises(SparkRidgeError, match="newer"):
        load(saved)


def test_the_command_fails_in_one_line_and_starts_no_jvm(tmp_path, saved):
    done = run_python("-m", "sparkridge", "fit", tmp_path / "absent.csv", "--out", saved)
    assert done.returncode == 1 and done.stderr.splitlines() == [f"error: {tmp_path}/absent.csv does not exist"]
    code = "import sparkridge, sys; sparkridge.fit(sys.argv[1]).predict(sys.argv[1]); print('pyspark' in sys.modules)"
    assert run_python("-c", code, tmp_path / "train.csv").stdout == "False\n"


def test_a_fit_that_falls_short_does_not_pass_as_converged(tmp_path, saved, capsys):
    with pytest.raises(SystemExit, match="3"):
        cli(
            "fit",
            tmp_path / "train.csv",
            "--out",
            saved,
            "--solver",
            "lbfgs",
            "--tolerance",
            1e-30,
            "--iterations",
            1,
            "--reg-param",
            0.01,
        )
    assert "NOT CONVERGED" in capsys.readouterr().out and not load(saved).report["converged"]


def test_a_name_that_the_terminal_cannot_encode_is_escaped(tmp_path, frame, monkeypatch):
    frame.rename(columns={"a": "面积"}).to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = run_python("-m", "sparkridge", "fit", tmp_path / "t.csv", "--drop", "id", "--out", tmp_path / "m")
    assert done.returncode == 0 and r"\u9762\u79ef" in done.stdout
