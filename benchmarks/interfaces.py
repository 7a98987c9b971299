"""The sweep through Spark's interfaces and the command line, at one lambda, each against its own peer.

The peers keep their default limits, and their objectives aren't compared: `make bench` and the tests do that.

python -m benchmarks.interfaces frame | stage | connect | command [TABLE ...]
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.regression import GeneralizedLinearRegression, LinearRegression

import sparkridge
from benchmarks.datasets import vector_table
from benchmarks.peers import as_matrix
from benchmarks.race import best_time, connect_session, session, timed
from benchmarks.tables import TABLES, labels_for
from sparkridge.ml import RidgeClassifier, RidgeRegression

LAMBDA = 0.01
SHAPES = ["tiny", "tall", "wide", "sparse", "ill-conditioned", "flights"]
WORKS = [("squared", 0), ("squared", 1), ("logistic", 0), ("logistic", 1), ("poisson", 0)]
SCRIPT = """
import sys, pandas, glum
x = pandas.read_csv(sys.argv[1]); t = x.pop("label"); x = x.astype(dict.fromkeys(x.select_dtypes(object), "category"))
x = x.assign(**{name: own / own.std(ddof=0) for name, own in x.select_dtypes("number").items()})
glum.GeneralizedLinearRegressor(family=sys.argv[2], alpha=float(sys.argv[3]), l1_ratio=float(sys.argv[4])).fit(x, t)
"""

Sides = Iterator[tuple[str, float, Callable[[], Any], Callable[[], Any]]]


def on_spark(interface: str, x: Any, amount: Any, folder: Path) -> Sides:
    """From a cached DataFrame of vectors."""
    spark = connect_session() if interface == "connect" else session()
    for loss, share in WORKS:
        t = labels_for(amount, loss)
        if loss == "poisson" and (interface == "stage" or x.shape[1] > 4096):  # Neither has such a class.
            continue
        pq.write_table(vector_table(as_matrix(x), t), path := folder / f"{loss}{share}", row_group_size=len(t) // 2 + 1)
        (frame := spark.read.parquet(str(path)).cache()).count()
        scale = t.std() if loss == "squared" and not share else 1 / t.mean() if loss == "poisson" else 1
        params: Any = {"regParam": LAMBDA * scale} | (
            {"family": loss} if loss == "poisson" else {"elasticNetParam": share}
        )
        kinds: Any = {
            "squared": (RidgeRegression, LinearRegression),
            "logistic": (RidgeClassifier, LogisticRegression),
            "poisson": (None, GeneralizedLinearRegression),
        }[loss]
        fit = partial(sparkridge.fit, reg_param=LAMBDA, loss=loss, l1_ratio=share)
        ours = kinds[0](**params).fit if interface == "stage" else fit
        yield loss, share, partial(ours, frame), partial(kinds[1](**params).fit, frame)
        frame.unpersist(blocking=True)


def as_command(_: str, x: Any, amount: Any, folder: Path) -> Sides:
    """From a CSV file, as whole processes. The peer is a script with pandas and glum."""
    frame = pd.DataFrame(x).rename(columns=lambda name: f"x{name}")
    frame = frame.assign(**{name: "level " + own.astype(str) for name, own in frame.select_dtypes("category").items()})
    for loss, share in WORKS:
        frame.assign(label=labels_for(amount, loss)).to_csv(path := folder / "table.csv", index=False)
        ours = ["-m", "sparkridge", "fit", path, "--loss", loss, "--reg-param", LAMBDA, "--l1-ratio", share]
        family = {"squared": "normal", "logistic": "binomial"}.get(loss, loss)
        commands = [*ours, "--out", folder / "model"], ["-c", SCRIPT, path, family, LAMBDA, share]
        first, second = (
            partial(subprocess.run, [sys.executable, *map(str, words)], check=True, capture_output=True)
            for words in commands
        )
        yield loss, share, first, second


def main(interface: str, *tables: str) -> None:
    print("| Interface | Table | Loss | Penalty | Ours, s | Peer, s | Ratio |")
    is_command = interface == "command"
    for table in tables or [name for name in SHAPES if not (is_command and name in ("sparse", "tall"))]:
        with tempfile.TemporaryDirectory() as folder:
            for loss, share, *sides in (as_command if is_command else on_spark)(
                interface, *TABLES[table](), Path(folder)
            ):
                ours, peer = (_warm_time(side, is_command) for side in sides)
                work = f"{interface} | {table} | {loss} | {'lasso' if share else 'ridge'}"
                print(f"| {work} | {ours:.2g} | {peer:.2g} | {peer / ours:.2g}x |", flush=True)


def _warm_time(action: Callable[[], Any], is_cold: bool) -> float:
    first = timed(action)[0]
    # A session's first fit takes several seconds more, and must not pass for a slow one.
    return first if is_cold or first > 10 else min(first, best_time(action)[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
