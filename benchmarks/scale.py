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
from contextlib import redirect_stdout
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


def _small_session() -> Any:
    return SparkSession.builder.master("local[*]").config(map=SETTINGS | {"spark.driver.memory": "600m"}).getOrCreate()


def measure_scoring(rows: int) -> None:
    _small_session()
    path, peaks = datasets.dense_files(rows, 20, "parquet"), Counter[str]()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        sparkridge.fit(next(path.iterdir()), reg_param=1, progress=False).save(f"{folder}/model")
        threading.Thread(target=_watch, args=(peaks,), daemon=True).start()
        seconds, _ = timed(lambda: main(["predict", f"{folder}/model", str(path), "--out", f"{folder}/out/"]))
    memory = f"{peaks['python']} | {peaks['driver']} | {peaks['task']}"
    print(f"| Scoring {rows:,} x 20 to a folder | 20 | 1 | {seconds:.1f} | {memory} |")


def measure(name: str) -> None:
    spark = _small_session()
    path = datasets.libsvm_files(loss="squared", **CASES[name])
    data: Any = path
    if "bits" in CASES[name]:
        spark.conf.set("spark.sql.files.openCostInBytes", str(2**27))  # A partition for each file.
        data = spark.read.format("libsvm").option("numFeatures", 2**24).load(str(path))
        assert data.rdd.getNumPartitions() == 200
    sparkridge.fit(next(path.iterdir()), reg_param=1, tolerance=1, progress=False)  # Starts the Python workers.
    peaks: Counter[str] = Counter()
    threading.Thread(target=_watch, args=(peaks,), daemon=True).start()
    seconds, model = timed(lambda: sparkridge.fit(data, reg_param=1e-4, solver="cg", tolerance=1e-4, progress=False))
    assert model.report["converged"]
    used, passes = int((model.coefficients != 0).sum()), model.report["passes"]
    print(f"| {name} | {used:,} | {passes} | {seconds:.1f} | {peaks['python']} | {peaks['driver']} | {peaks['task']} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1]) if sys.argv[1] in CASES else measure_scoring(int(sys.argv[1]))
    else:
        print(
            "| Data | Columns in use | Passes | Seconds | Driver's Python, MB | With the JVM, MB | A task, MB |",
            flush=True,
        )
        for case, shape in CASES.items():
            datasets.libsvm_files(loss="squared", **shape)
            subprocess.run([sys.executable, "-m", "benchmarks.scale", case], check=True)
        for rows in (10**6, 10**7):
            datasets.dense_files(rows, 20, "parquet")
            subprocess.run([sys.executable, "-m", "benchmarks.scale", str(rows)], check=True)
