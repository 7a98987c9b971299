"""Seeded synthetic data for the benchmarks, written once to benchmarks/generated/."""

import shutil
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from pyspark.ml.linalg import VectorUDT
from pyspark.sql.types import StructType
from scipy import sparse
from scipy.special import expit

FOLDER = Path(__file__).with_name("generated")
PARTS, NONZEROS = 8, 40


def generated(name: str, write: Callable[[Path], None]) -> Path:
    path, scratch = FOLDER / name, FOLDER / f"{name}.partial"
    if not path.exists():
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        write(scratch)
        scratch.rename(path)
    return path


@cache
def dense(rows: int, width: int) -> tuple[Any, Any]:
    """Correlated features with a power-law spectrum, and a noisy linear label."""
    random = np.random.default_rng(width)
    mixing = np.linalg.qr(random.standard_normal((width, width)))[0] * np.arange(1, width + 1)[:, None] ** -0.5
    x = random.standard_normal((rows, width)) @ mixing + 0.05
    return x, x @ random.standard_normal(width) + 3 + random.standard_normal(rows)


def dense_table(x: Any, t: Any, as_vector: bool) -> Any:
    if not as_vector:
        return pa.table({"label": t} | {f"x{i}": column for i, column in enumerate(x.T)})
    if x.dtype == np.float32:
        return pa.table({"label": t, "features": pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])})
    return vector_table(x, t)


def vector_table(x: Any, t: Any) -> Any:
    """With Spark ML's own vectors, which it reads faster than arrays."""
    if is_sparse := sparse.issparse(x):
        lists = partial(pa.ListArray.from_arrays, x.indptr.astype(np.int32))
        parts = np.full(len(t), x.shape[1], np.int32), lists(x.indices.astype(np.int32)), lists(x.data)
    else:
        values = pa.ListArray.from_arrays(np.arange(0, x.size + 1, x.shape[1], dtype=np.int32), x.ravel())
        parts = pa.nulls(len(t), pa.int32()), pa.nulls(len(t), pa.list_(pa.int32())), values
    kinds = np.full(len(t), not is_sparse, np.int8)
    vectors = pa.StructArray.from_arrays([kinds, *parts], ["type", "size", "indices", "values"])
    schema = StructType().add("label", "double").add("features", VectorUDT())
    table = pa.table({"label": t, "features": vectors})
    return table.replace_schema_metadata({"org.apache.spark.sql.parquet.row.metadata": schema.json()})


def dense_files(
    rows: int, width: int, kind: str, parts: int = PARTS, dtype: str = "float64", binary: bool = False
) -> Path:
    """`kind` is parquet, columns (Parquet with plain columns), csv or csv.gz."""

    def write(folder: Path) -> None:
        x, t = dense(rows, width)
        t = 1.0 * (t > 3) if binary else t
        for i in range(parts):
            own = slice(rows * i // parts, rows * (i + 1) // parts)
            table, path = dense_table(x[own].astype(dtype), t[own], kind == "parquet"), folder / f"part-{i:03}.{kind}"
            if kind.startswith("csv"):
                with pa.output_stream(path) as stream:
                    pyarrow.csv.write_csv(table, stream)
            else:
                pq.write_table(table, path, row_group_size=2**24 // width, use_dictionary=False)

    return generated(f"{rows}x{width}-{parts}-{dtype}{'-binary' * binary}-{kind}", write)


def sparse_part(part: int, rows: int, bits: int, loss: str, uniform: bool = False) -> tuple[Any, Any]:
    """Rows of 40 distinct non-zeros, whose columns follow Zipf's law unless `uniform`. Clicks have values of 1."""
    random, width = np.random.default_rng([bits, part]), 2**bits
    draws = random.random((rows, 2 * NONZEROS))
    ranks = np.sort((width * draws if uniform else width**draws - 1).astype(np.int64), axis=1)
    order = random.random(ranks.shape) + np.pad(np.diff(ranks) == 0, ((0, 0), (1, 0)))  # Repeats go last.
    ranks = np.take_along_axis(ranks, order.argsort(axis=1)[:, :NONZEROS], axis=1)
    columns = np.sort(ranks * 2654435761 % width, axis=1).ravel()
    values = np.ones(len(columns)) if loss == "logistic" else random.integers(50, 150, len(columns)) / 100
    x = sparse.csr_array((values, columns, np.arange(0, len(columns) + 1, NONZEROS)), shape=(rows, width))
    x.sum_duplicates()
    signal = x @ _true_coefficients(width)
    return x, 1.0 * (random.random(rows) < expit(signal - 2.5)) if loss == "logistic" else signal + random.normal(
        size=rows
    )


@cache
def _true_coefficients(width: int) -> Any:
    return 0.25 * np.random.default_rng(0).standard_normal(width)


@cache
def sparse_rows(rows: int, loss: str) -> tuple[Any, Any]:
    xs, ts = zip(*(sparse_part(i, rows // PARTS, 20, loss) for i in range(PARTS)), strict=True)
    return sparse.vstack(xs, format="csr"), np.concatenate(ts)


def libsvm_files(rows: int, loss: str, bits: int = 20, parts: int = PARTS, uniform: bool = False) -> Path:
    def write(folder: Path) -> None:
        for i in range(parts):
            x, t = sparse_part(i, rows // parts, bits, loss, uniform)
            pairs = pc.binary_join_element_wise(_text(x.indices + 1), _text(x.data), ":")
            features = pc.binary_join(pa.ListArray.from_arrays(x.indptr.astype(np.int32), pairs), " ")
            lines = pc.binary_join_element_wise(_text(t), features, " ").to_pylist()
            (folder / f"part-{i:03}").write_text("\n".join(lines) + "\n")

    return generated(f"{rows}x2^{bits}-{parts}-{loss}{'-uniform' * uniform}-libsvm", write)


def _text(values: Any) -> Any:
    return pa.array(values).cast(pa.string())


CLAIM_LEVELS = (2, 6, 6, 11, 22, 40, 100, 200)


@cache
def claims(rows: int, counts: bool = False) -> Any:
    """A pandas frame of 6 numeric columns, and 8 categories whose levels' frequencies fall as 1/rank."""
    random = np.random.default_rng(rows)
    x = random.standard_normal((rows, 6))
    frame, signal = pd.DataFrame(x).add_prefix("x"), x @ random.normal(0, 0.2, 6)
    for i, count in enumerate(CLAIM_LEVELS):
        frequencies = 1 / np.arange(1, count + 1)
        codes = random.choice(count, rows, p=frequencies / frequencies.sum())
        frame[f"c{i}"] = pd.Categorical.from_codes(codes, [f"level{code:03}" for code in range(count)])
        signal += random.normal(0, 0.2, count)[codes]
    return frame.assign(label=random.poisson(np.exp(signal - 1)) if counts else signal + random.standard_normal(rows))


def claims_files(rows: int, counts: bool = False) -> Path:
    """With the categories as plain strings, as Spark writes them."""

    def write(folder: Path) -> None:
        table = pa.table(claims(rows, counts))
        table = table.cast(pa.schema((f.name, pa.string() if f.name[0] == "c" else f.type) for f in table.schema))
        for i in range(PARTS):
            pq.write_table(table[rows * i // PARTS : rows * (i + 1) // PARTS], folder / f"part-{i:03}.parquet")

    return generated(f"{rows}-claims{'-counts' * counts}", write)


def category_files(rows: int) -> Path:
    """Clicks as CSV: a label and 20 columns of hexadecimal ids."""

    def write(folder: Path) -> None:
        random = np.random.default_rng(0)
        names = pa.array([f"{i * 2654435761 % 2**32:08x}" for i in range(2**14)])
        ids = (2 ** (14 * random.random((20, rows))) - 1).astype(int)
        clicked = random.random(rows) < expit(
            _true_coefficients(2**20)[ids + 2**14 * np.arange(20)[:, None]].sum(0) - 2
        )
        table = pa.table({"label": clicked * 1} | {f"c{i}": names.take(column) for i, column in enumerate(ids)})
        pyarrow.csv.write_csv(table, folder / "clicks.csv", pyarrow.csv.WriteOptions(quoting_style="none"))

    return generated(f"{rows}-categories", write)
