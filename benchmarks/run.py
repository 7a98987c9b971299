"""Run the races, each in a process of its own, and print the medians and their ratio.

python -m benchmarks.run [NAME ...]     names from the table below, or "shapes"; by default, those with a target
"""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks import categories, connect, datasets, dense, wide
from benchmarks.race import Race, run_race
from sparkridge.report.style import BLUE, GREY, RED, panels, save_figure

RESULTS = datasets.FOLDER / "results.json"


class Row(NamedTuple):
    work: str
    peer: str
    race: Callable[[], Race]
    at_least: float | None = None
    goal: float | None = None


ML, SCIKIT = "Spark ML", "scikit-learn"
ROWS = {
    "parquet": Row("1M x 100 Parquet to a model", ML, partial(dense.from_files, "parquet"), 6, 10),
    "cold": Row("The same, whole process from cold", ML, dense.from_cold, 2, 2.7),
    "csv": Row("1M x 100 CSV to a model", ML, partial(dense.from_files, "csv"), 3, 4.5),
    "frame": Row("1M x 100 cached DataFrame to a model", ML, dense.from_cached_frame, 1.3, 2),
    "wide": Row("100k x 1,000 Parquet to a model", ML, partial(dense.from_files, "parquet", 10**5, 1000), 3, 10),
    "selection": Row("5 folds x 10 lambdas, cached DataFrame", "CrossValidator", dense.selection_on_spark, 40, 100),
    "lbfgs": Row("train_lbfgs, 100 iterations, cached RDD", "Spark ML l-bfgs", dense.assignment_lbfgs, 3, 10),
    "sparse": Row("Sparse ridge, 1M x 2^20, from LIBSVM", ML, partial(wide.from_libsvm, "squared"), 3, 10),
    "logistic": Row("Sparse logistic, 1M x 2^20, from LIBSVM", ML, partial(wide.from_libsvm, "logistic"), 5, 10),
    "scoring": Row("Scoring 1M x 100, Parquet to Parquet", "Spark ML transform", dense.scoring, 2, 5),
    "arrays": Row("1M x 100 NumPy arrays, no Spark", "Ridge", dense.from_arrays, 1, 2),
    "arrays-cv": Row("The same, 5 folds x 10 lambdas", "RidgeCV", partial(dense.from_arrays, select=True), 30, 100),
    "claims": Row("Claims from pandas, ridge", "glum", partial(categories.from_pandas, "squared"), 1.5, 3),
    "claims-parquet": Row("Claims from Parquet, ridge", ML, partial(categories.from_parquet, "squared"), 5, 12),
    "poisson": Row("Claims from pandas, Poisson", "glum", partial(categories.from_pandas, "poisson"), 1.5, 4),
    "poisson-parquet": Row("Claims from Parquet, Poisson", ML, partial(categories.from_parquet, "poisson"), 3, 8),
    "net": Row("Claims, Poisson, L1 share 0.5, 5 folds x 20 lambdas", "glum", categories.search, 4, 15),
    "lasso": Row("500k x 100 lasso, 5 folds x 100 lambdas", "LassoCV", dense.lasso_search, 3, 10),
    "folder": Row("Scoring 10M x 20 to a folder", "Spark ML transform", partial(dense.scoring, 10**7, 20, "/"), 2, 5),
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
    "small-arrays": Row("1,000 x 100 arrays", "Ridge", partial(dense.from_arrays, 1000)),
    "tall": Row("10M x 10 Parquet, plain columns", ML, partial(dense.from_files, "columns", 10**7, 10)),
    "tall-arrays": Row("10M x 10 arrays", "Ridge", partial(dense.from_arrays, 10**7, 10)),
    "float32": Row("1M x 100 float32 Parquet", ML, partial(dense.from_files, "parquet", dtype="float32")),
    "float32-arrays": Row("1M x 100 float32 arrays", "Ridge", partial(dense.from_arrays, dtype="float32")),
    "one-file": Row("1M x 100 in one Parquet file", ML, partial(dense.from_files, "parquet", parts=1)),
    "s3": Row("1M x 100 Parquet from S3 on loopback", "our own, from disk", dense.from_s3),
    "many-files": Row("200k x 100 in 500 CSV files", ML, partial(dense.from_files, "csv", 200_000, parts=500)),
    "gzip": Row("200k x 100 gzipped CSV", ML, partial(dense.from_files, "csv.gz", 200_000)),
    "quadratic": Row("1M x 12 Parquet, quadratic", ML, dense.quadratic),
    "hashed": Row("1M x 20 categories, CSV, logistic", ML, wide.from_categories),
    "transform": Row("RidgeRegression's transform", "Spark ML transform", dense.stage_transform),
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
    for place, (row, ratio) in enumerate(rows):
        axis.barh(place, ratio - 1, left=1, color=BLUE if ratio >= (row.at_least or 0) else RED, height=0.6)
        axis.plot([row.at_least, row.goal], [place, place], "|", color="black", markersize=14)
        axis.text(
            1.1 * max(ratio, row.goal or 0), place, f"{ratio:.3g}x {row.peer}", va="center", color=GREY, fontsize=9
        )
    axis.set_yticks(range(len(rows)), [row.work for row, _ in rows])
    axis.set(xscale="log", xlim=(0.7, 1000), xlabel="Times faster than the peer; ticks mark the minimum and the goal")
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
    for name in names:
        subprocess.run([sys.executable, "-m", "benchmarks.run", "--one", name], check=True)
    draw_chart()


if __name__ == "__main__":
    main(sys.argv[1:])
