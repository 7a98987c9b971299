"""Predictions that the tasks write to a folder."""

import os

import numpy as np
import pandas as pd
import pytest
from helpers import cli, csv_text, write
from pyarrow import fs

from sparkridge import fit, output_folder
from sparkridge.model import predictions


@pytest.fixture
def predict(parts, problem, tmp_path):
    """Each file is larger than the one before, so that Hadoop's reader takes them backwards."""
    for i, rows in enumerate(np.split(np.arange(300), [20, 70, 160])):
        write(parts / f"{i}.csv", csv_text(problem[0][rows], problem[1][rows]))
    fit(parts, reg_param=0.1).save(tmp_path / "m")
    return lambda data=parts, out="out": cli(
        "predict", tmp_path / "m", data, "--keep", "x0", "--out", f"{tmp_path}/{out}/"
    )


def assert_whole(folder, problem):
    marker, *names = sorted(os.listdir(folder))
    rows = pd.concat(pd.read_parquet(folder / name) for name in names)
    assert marker == "_SUCCESS" and rows["x0"].tolist() == problem[0][:, 0].tolist()
    np.testing.assert_allclose(rows["prediction"], fit(problem, reg_param=0.1).predict(problem[0]))
    return names


def test_parts_are_in_input_order_and_replace_earlier_ones(predict, route, parts, problem, tmp_path, capsys):
    predict(route(parts))
    first = assert_whole(tmp_path / "out", problem)
    predict(route(parts))
    assert set(assert_whole(tmp_path / "out", problem)).isdisjoint(first) and first[1:]
    assert "300 labelled rows" in capsys.readouterr().out


def test_spark_writes_the_parts_and_reads_them(spark, predict, problem, tmp_path):
    predict()
    assert_whole(tmp_path / "out", problem)
    assert spark.read.parquet(str(tmp_path / "out")).count() == 300


def test_an_attempt_that_was_not_reported_leaves_nothing(predict, problem, tmp_path, monkeypatch):
    def twice(model, finish, staging, blocks, write_parts=predictions._write_parts):
        blocks = list(blocks)
        return [write_parts(model, finish, staging, iter(blocks)) for _ in range(2)][1]

    monkeypatch.setattr(predictions, "_write_parts", twice)
    predict()
    assert_whole(tmp_path / "out", problem)


def test_a_failed_run_leaves_the_earlier_output_whole(predict, parts, problem, tmp_path, monkeypatch):
    class Failing(fs.LocalFileSystem):
        def move(self, source, target):
            if "-00001-" in target:
                raise OSError("the store is down")
            super().move(source, target)

    predict()
    earlier = assert_whole(tmp_path / "out", problem)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"cannot write .*the store is down"):
        patch.setattr(output_folder.fs, "LocalFileSystem", Failing)
        predict()
    write(parts / "4.csv", csv_text(*problem) + "1,2,$3,4,5,6\n")
    for out in ("out", "new"):
        with pytest.raises(SystemExit, match="row 302"):
            predict(out=out)
    assert assert_whole(tmp_path / "out", problem) == earlier and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("theirs", "holds part-0.parquet, so it is not an earlier output"),
        ("m", "overwrite"),
        ("parts", "join"),
        (".", "join"),
    ],
)
def test_nothing_else_is_replaced(predict, out, message, tmp_path):
    (tmp_path / "theirs").mkdir()
    for name in ("_SUCCESS", "part-0.parquet"):
        write(tmp_path / "theirs" / name, "")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(SystemExit, match=message):
        predict(out=out)
    assert sorted(tmp_path.rglob("*")) == before


def test_what_a_killed_run_left_is_cleared(predict, problem, tmp_path):
    (tmp_path / "out/_temporary-predictions-run0123abcd").mkdir(parents=True)
    write(tmp_path / "out/_temporary-predictions-run0123abcd/half", "")
    predict()
    assert_whole(tmp_path / "out", problem)
