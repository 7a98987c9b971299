"""Time and memory as the data grows. Run it as: python -m benchmarks.scale

Memory is the peak of anonymous resident memory, which leaves out mapped files. It is read from /proc, so on Linux.
"""

import io
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

import sparkridge
from benchmarks import datasets
from benchmarks.race import SETTINGS, timed
from sparkridge.cli import main

CASES: dict[str, Any] = {
    "400k x 2^20": {"rows": 400_000, "parts": 4},
    "4M x 2^20": {"rows": 4_000_000, "parts": 40},
    "1M x 2^24 in 200 partitions": {"rows": 10**6, "bits": 24, "parts": 200},
    "the same, uniform columns": {"rows": 10**6, "bits": 24, "parts": 200, "uniform": True},
}


def _family(pid: int, depth: int = 0) -> list[tuple[int, int]]:
    """The depth and the megabytes of a process and its descendants."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
        children = [
            int(child) for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()
        ]
        own = int(status.split("RssAnon:")[1].split()[0]) // 1024
    except (OSError, IndexError):  # It has just ended.
        return []
    return [(depth, own), *(member for child in children for member in _family(child, depth + 1))]


def _watch(peaks: Counter[str]) -> None:
    while True:
        family = _family(os.getpid())
        driver, workers = (
            sum(size for depth, size in family if depth <= 1),
            [size for depth, size in family if depth > 1],
        )
        peaks |= Counter(python=family[0][1], driver=driver, task=max(workers, default=0))
        time.sleep(0.05)


def _sparse(name: str) -> Callable[[], Any]:
    path = datasets.libsvm_files(loss="squared", **CASES[name])
    spark = _small_session("1g" if "bits" in CASES[name] else "600m")
    data: Any = path
    if "bits" in CASES[name]:
        spark.conf.set("spark.sql.files.openCostInBytes", str(2**27))  # A partition for each file.
        data = spark.read.format("libsvm").option("numFeatures", 2**24).load(str(path))
        assert data.rdd.getNumPartitions() == 200
    sparkridge.fit(next(path.iterdir()), reg_param=1, tolerance=1, progress=False)  # Starts the Python workers.
    return partial(sparkridge.fit, data, reg_param=1e-4)


def _sparse_on_threads() -> Callable[[], Any]:
    path = datasets.libsvm_files(loss="squared", **CASES["the same, uniform columns"])
    return partial(sparkridge.fit, path, reg_param=1e-4)


def _claims(rows: int) -> Callable[[], Any]:
    path, _ = datasets.claims_files(rows, counts=True), _small_session()
    return partial(sparkridge.fit, path, reg_param=[1e-3, 1e-4], loss="poisson", l1_ratio=0.5, progress=False)


def _scoring(rows: int) -> Callable[[], Any]:
    path, _ = datasets.dense_files(rows, 20, "parquet"), _small_session()
    (model := sparkridge.fit(next(path.iterdir()), reg_param=1, progress=False)).save(f"{SCRATCH.name}/model")

    def score() -> Any:
        with redirect_stdout(io.StringIO()):
            main(["predict", f"{SCRATCH.name}/model", str(path), "--out", f"{SCRATCH.name}/out/"])
        return model

    return score


def _small_session(heap: str = "600m") -> Any:
    return SparkSession.builder.master("local[*]").config(map=SETTINGS | {"spark.driver.memory": heap}).getOrCreate()


SCRATCH = tempfile.TemporaryDirectory()
WORK: dict[str, Any] = {name: partial(_sparse, name) for name in CASES}
WORK["the same, without Spark"] = _sparse_on_threads
WORK |= {f"Claims, {rows}M rows, Poisson, L1, 5 folds x 2 lambdas": partial(_claims, rows * 10**6) for rows in (1, 10)}
WORK |= {f"Scoring {rows}M x 20 to a folder": partial(_scoring, rows * 10**6) for rows in (1, 10)}


def measure(name: str) -> None:
    action, peaks = WORK[name](), Counter[str]()
    threading.Thread(target=_watch, args=(peaks,), daemon=True).start()
    seconds, model = timed(action)
    assert model.report["converged"]
    used, passes = int((model.coefficients != 0).sum()), model.report["passes"]
    print(f"| {name} | {used:,} | {passes} | {seconds:.1f} | {peaks['python']} | {peaks['driver']} | {peaks['task']} |")


if __name__ == "__main__":
    if sys.argv[2:]:  # Its data is made in a process of its own, whose memory then doesn't count.
        WORK[sys.argv[1]]()
    elif sys.argv[1:]:
        measure(sys.argv[1])
    else:
        print("| Data | Columns in use | Passes | Seconds | Driver's Python, MB | With the JVM, MB | A task, MB |")
        for work in WORK:
            for step in (["prepare"], []):
                subprocess.run([sys.executable, "-m", "benchmarks.scale", work, *step], check=True)
