"""Run the races, each in a process of its own, and print the medians and their ratio.

python -m benchmarks.run [NAME ...]     names from the table below, or "shapes"; by default, those with a target
"""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks import categories, connect, datasets, dense, peers, tables, wide
from benchmarks.race import Race, run_race
from sparkridge.report.style import BLUE, GREY, RED, panels, save_figure

RESULTS = datasets.FOLDER / "results.json"


class Row(NamedTuple):
    work: str
    peer: str
    race: Callable[[], Race]
    at_least: float | None = None
    goal: float | None = None


def _dense(rows: int, width: int) -> Callable[[], Any]:
    return partial(datasets.dense, rows, width)


def _row(work: str, table: Any, loss: str, lambdas: Any, peer: str, *targets: float, share: float = 0) -> Row:
    return Row(work, peer, partial(peers.against, table, loss, lambdas, peer, share), *targets)


ML, LAMBDA, COUNTS = "Spark ML", dense.LAMBDA, partial(tables.claims, counts=True)
THIRTEEN, TWENTY = np.geomspace(1, 1e-6, 13).tolist(), np.geomspace(1e-2, 1e-6, 20).tolist()
ROWS = {
    "parquet": Row("1M x 100 Parquet", ML, partial(dense.from_files, "parquet"), 8, 15),
    "cold": Row("The same, whole process from cold", ML, dense.from_cold, 2, 2.7),
    "csv": Row("1M x 100 CSV", ML, partial(dense.from_files, "csv"), 3, 4.5),
    "frame": Row("1M x 100 cached DataFrame", ML, dense.from_cached_frame, 1.5, 2.5),
    "other-frame": Row("700k x 140 cached DataFrame", ML, partial(dense.from_cached_frame, 700_000, 140), 1.5, 2.5),
    "wide": Row("100k x 1,000 Parquet", ML, partial(dense.from_files, "parquet", 10**5, 1000), 5, 10),
    "selection": Row("5 folds x 10 lambdas, cached DataFrame", "CrossValidator", dense.selection_on_spark, 60, 150),
    "lbfgs": Row("train_lbfgs, 100 iterations, cached RDD", "Spark ML l-bfgs", dense.assignment_lbfgs, 3, 10),
    "sparse": Row("Sparse ridge, 1M x 2^20, from LIBSVM", ML, partial(wide.from_libsvm, "squared"), 5, 15),
    "logistic": Row("Sparse logistic, 1M x 2^20, from LIBSVM", ML, partial(wide.from_libsvm, "logistic"), 5, 15),
    "claims-parquet": Row("Claims from Parquet, ridge", ML, partial(categories.from_parquet, "squared"), 5, 12),
    "poisson-parquet": Row("Claims from Parquet, Poisson", ML, partial(categories.from_parquet, "poisson"), 3, 8),
    "scoring": Row("Scoring 1M x 100, Parquet to Parquet", "Spark ML transform", dense.scoring, 2, 5),
    "folder": Row("Scoring 10M x 20 to a folder", "Spark ML transform", partial(dense.scoring, 10**7, 20, "/"), 2, 5),
    "arrays": _row("1M x 100 arrays", _dense(10**6, 100), "squared", LAMBDA, "Ridge", 2, 3),
    "arrays-cv": _row("The same, 5 folds x 10 lambdas", _dense(10**6, 100), "squared", dense.GRID, "RidgeCV", 30, 100),
    "short": _row("200 x 1,500, no options", _dense(200, 1500), "squared", None, "RidgeCV", 10, 50),
    "search": Row("50k x 1,000, no options", "our own, at one lambda", dense.search_against_one_lambda, 0.35, 0.6),
    "lasso": _row(
        "500k x 100 lasso, 5 folds x 100 lambdas",
        *(_dense(500_000, 100), "squared", np.geomspace(1, 1e-4, 100).tolist(), "ElasticNetCV", 3, 10),
        share=1,
    ),
    "logistic-cv": _row(
        "500k x 100 logistic, 5 folds x 13 lambdas",
        *(_dense(500_000, 100), "logistic", THIRTEEN, "LogisticRegressionCV, lbfgs", 15, 40),
    ),
    "flights": _row("Flights, ridge", tables.flights, "squared", LAMBDA, "glum", 1.5, 3),
    "late": _row("Flights, logistic", tables.flights, "logistic", LAMBDA, "glum", 2, 4),
    "late-cv": _row("Flights, logistic, 5 folds x 13 lambdas", tables.flights, "logistic", THIRTEEN, "glum", 8, 20),
    "claims": _row("Claims from pandas, ridge", tables.claims, "squared", LAMBDA, "glum", 1.5, 3),
    "poisson": _row("Claims from pandas, Poisson", COUNTS, "poisson", LAMBDA, "glum", 1.5, 4),
    "net": _row("The same, L1 share 0.5, 5 folds x 20 lambdas", COUNTS, "poisson", TWENTY, "glum", 4, 15, share=0.5),
    **{
        f"connect-{work}": Row(f"On Connect: {title}", "classic", partial(connect.against_classic, work), least)
        for work, title, least in (
            ("parquet", "1M x 100 Parquet", 0.667),
            ("frame", "1M x 100 cached DataFrame", 0.667),
            ("claims", "claims from Parquet, ridge", 0.667),
            ("squared", "sparse ridge", 0.4),
            ("logistic", "sparse logistic", 0.4),
        )
    },
    "script": Row("The assignment's script, 100k x 100", "an empty job", dense.whole_script, 0.455),
    "small": Row("1,000 x 100 Parquet", ML, partial(dense.from_files, "parquet", 1000, parts=1)),
    "small-arrays": _row("1,000 x 100 arrays", _dense(1000, 100), "squared", LAMBDA, "Ridge"),
    "tall-arrays": _row("10M x 10 arrays", _dense(10**7, 10), "squared", LAMBDA, "Ridge"),
    "tall": Row("10M x 10 Parquet, plain columns", ML, partial(dense.from_files, "columns", 10**7, 10)),
    "float32": Row("1M x 100 float32 Parquet", ML, partial(dense.from_files, "parquet", dtype="float32")),
    "one-file": Row("1M x 100 in one Parquet file", ML, partial(dense.from_files, "parquet", parts=1)),
    "s3": Row("1M x 100 Parquet from S3 on loopback", "our own, from disk", dense.from_s3),
    "many-files": Row("200k x 100 in 500 CSV files", ML, partial(dense.from_files, "csv", 200_000, parts=500)),
    "gzip": Row("200k x 100 gzipped CSV", ML, partial(dense.from_files, "csv.gz", 200_000)),
    "quadratic": Row("1M x 12 Parquet, quadratic", ML, dense.quadratic),
    "hashed": Row("1M x 20 categories, CSV, logistic", ML, wide.from_categories),
    "help": Row("sparkridge --help", "bare Python", dense.command_help),
}


def measure(name: str) -> None:
    race, row = ROWS[name].race(), ROWS[name]
    ours, peer = run_race(race)
    targets = f" {row.at_least:g}x | {f'{row.goal:g}x' if row.goal else ''} |" if row.at_least else ""
    print(
        f"| {row.work} | {row.peer} | {ours:.3g} | {peer:.3g} | {peer / ours:.3g}x |{targets} {race.note}", flush=True
    )
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.write_text(json.dumps((json.loads(RESULTS.read_text()) if RESULTS.exists() else {}) | {name: peer / ours}))


def draw_chart() -> None:
    measured = json.loads(RESULTS.read_text())
    rows = [(row, measured[name]) for name, row in ROWS.items() if row.goal and name in measured][::-1]
    figure, (axis,) = panels(1, width=9)
    figure.set_figheight(7)
    for place, (row, ratio) in enumerate(rows):
        axis.barh(place, ratio - 1, left=1, color=BLUE if ratio >= 1 else RED, height=0.6)
        axis.text(1.1 * max(ratio, 1), place, f"{ratio:.3g}x {row.peer}", va="center", color=GREY, fontsize=8)
    axis.set_yticks(range(len(rows)), [row.work for row, _ in rows])
    axis.set(xscale="log", xlim=(0.3, 1000), xlabel="Times as fast as the peer")
    axis.xaxis.set_major_formatter("{x:g}")
    save_figure(figure, datasets.FOLDER / "benchmarks.png")


def main(names: list[str]) -> None:
    if names[:1] == ["--one"]:
        return measure(names[1])
    if names in ([], ["shapes"]):
        names = [name for name, row in ROWS.items() if bool(row.at_least) != bool(names)]
    if unknown := set(names) - set(ROWS):
        sys.exit(f"error: no benchmark {unknown.pop()}; there are {', '.join(ROWS)}")
    print("| Work | Peer | Ours, s | Peer, s | Ratio | At least | Goal |", flush=True)
    failed = [name for name in names if subprocess.call([sys.executable, "-m", "benchmarks.run", "--one", name])]
    draw_chart()
    sys.exit(f"error: {', '.join(failed)} failed" if failed else None)


if __name__ == "__main__":
    main(sys.argv[1:])
