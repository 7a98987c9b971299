"""The rule that the same rows give the same model on every route, for test_routes.py and test_s3.py."""

import bz2
import csv
import gzip
import io
import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from helpers import assert_model, assert_same, ridge, zipped
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkridge import fit

NAMES = ["größe", "a b.c", "digits", "kind", "note", "label"]
OPTIONS = {"drop": ["note"], "missing": "mean"}
TEXTS = ["a", "B c", 'say "hi"', "x,y;z", "two\nlines", "é", "=1", "tab\there"]


def delimited(table, separator=",", mark=".", ending="\n"):
    text = io.StringIO()
    rows = [
        [repr(cell).replace(".", mark) if isinstance(cell, float) else cell for cell in row.values()]
        for row in table.to_pylist()
    ]
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows([table.column_names, *rows])
    return text.getvalue().encode()


def binary(write, table):
    write(table, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


FORMATS = {
    "csv": delimited,
    "tsv": lambda table: delimited(table, "\t", ending="\r\n"),
    "txt": lambda table: b"\xef\xbb\xbfA title\n" + delimited(table, ";", ","),
    "csv.gz": lambda table: gzip.compress(delimited(table)),
    "csv.bz2": lambda table: bz2.compress(delimited(table)),
    "csv.zst": lambda table: pa.compress(delimited(table), "zstd", asbytes=True),
    "zip": lambda table: zipped({"t.csv": delimited(table)}),
    "jsonl": lambda table: "".join(json.dumps(row) + "\n" for row in table.to_pylist()).encode(),
    "parquet": lambda table: binary(pq.write_table, table),
    "orc": lambda table: binary(pyarrow.orc.write_table, table),
}


def awkward_table(seed, rows):
    """Gaps, numbers in a column of strings, whole numbers first, and text that needs quotes."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 3)) * 10.0 ** random.integers(-3, 4, 3)
    x[:, 2] = random.integers(-99, 99, rows)
    x[: rows // 2, 0] = np.round(x[: rows // 2, 0])
    t = x / x.std(axis=0) @ random.normal(size=3) + random.normal(size=rows)
    x[random.random(x.shape) < 0.1] = np.nan
    digits = [random.choice(["NA", "?", ""]) if np.isnan(value) else str(int(value)) for value in x[:, 2]]
    texts = [random.choice([*TEXTS, None], rows).tolist() for _ in range(2)]
    numbers = [pa.array(column, from_pandas=True) for column in x.T[:2]]
    return pa.table([*numbers, list(map(str, digits)), *texts, t], NAMES), x, t


def write_parts(folder, table, form, cuts):
    """The last part has its columns in reverse."""
    ends = [0, *sorted(cut * len(table) // 100 for cut in cuts), len(table)]
    for i, (start, end) in enumerate(pairwise(ends)):
        part = table[start:end].select(NAMES[::-1] if cuts and start and end == len(table) else NAMES)
        (folder / f"part-{i}.{form}").write_bytes(FORMATS[form](part))


def check_route(source_of, examples, same_folds=True):
    """`source_of(table, form, cuts)` puts the rows on a route."""

    @settings(max_examples=examples)
    @given(
        st.integers(0, 10**6),
        st.sampled_from([30, 260]),
        st.sampled_from(list(FORMATS)),
        st.lists(st.integers(0, 99), max_size=2),
    )
    def check(seed, rows, form, cuts):
        check_rows(source_of, seed, rows, form, cuts, same_folds)

    check()


def check_rows(source_of, seed, rows, form, cuts, same_folds=True):
    table, x, t = awkward_table(seed, rows)
    source, reg_param = source_of(table, form, cuts), [1, 0.01] if same_folds else 0.01
    plain = pd.DataFrame(x, columns=NAMES[:3]).assign(kind=table["kind"].to_pylist(), note="", label=t)
    model, expected = (fit(data, reg_param=reg_param, **OPTIONS) for data in (source, plain))
    assert_same(model, expected, 1e-8)
    assert model.feature_names == expected.feature_names and model.report["filled_cells"] == np.isnan(x).sum()
    predictions = model.predict(source)
    if same_folds:
        assert model.report["selection"]["losses"] == pytest.approx(expected.report["selection"]["losses"], rel=1e-8)
    else:
        predictions = [row.prediction for row in predictions.select("prediction").collect()]
    np.testing.assert_allclose(predictions, expected.predict(plain), atol=1e-7)
    filled = np.where(np.isnan(x), np.nanmean(x, axis=0), x)
    assert_model(
        fit(plain, reg_param=0.01, features=NAMES[:3], missing="mean"), *ridge(filled, t, 0.01, standardize=True)
    )
